"""BART (Lewis et al. 2020) and Marian (Junczys-Dowmunt et al. 2018), which transformers lays out alike."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from s2sjax.errors import UserError
from s2sjax.pretrained.family import Family, activation

_TABLES = ("model.shared.weight", "model.decoder.embed_tokens.weight", "model.encoder.embed_tokens.weight")
_WHOLE_NAMES = {
    "embedding.table": (*_TABLES, "shared.weight", "lm_head.weight"),
    "output.weight": ("lm_head.weight",),
    "output_bias": ("final_logits_bias",),
}


def _shape(config: Mapping[str, Any], **positions: Any) -> dict[str, Any]:
    if not config.get("share_encoder_decoder_embeddings", True):
        raise UserError("models with separate source and target vocabularies are not supported")

    def stack(half: str) -> dict[str, Any]:
        return {
            "layers": config[f"{half}_layers"],
            "heads": config[f"{half}_attention_heads"],
            "feedforward": config[f"{half}_ffn_dim"],
            "activation": activation(config.get("activation_function", "gelu")),
            "norm": "post",
            "max_positions": config["max_position_embeddings"],
            "attention_dropout": config.get("attention_dropout", 0.0),
            "activation_dropout": config.get("activation_dropout", 0.0),
            **positions,
        }

    return {
        "width": config["d_model"],
        "encoder": stack("encoder"),
        "decoder": stack("decoder"),
        "dropout": config.get("dropout", 0.1),
        "scale_embeddings": config.get("scale_embedding", False),
        "output_bias": True,
    }


def _stored_names(ours: str, config: Mapping[str, Any]) -> Sequence[str]:
    if ours in _WHOLE_NAMES:
        return _WHOLE_NAMES[ours]
    half, part, *rest = ours.split(".")
    if part == "positions":
        inner = "embed_positions" if rest[0] == "learned" else "layernorm_embedding"
    else:
        depth, sublayer, piece = rest[:3]
        projection = "out_proj" if piece == "output" else f"{piece[0]}_proj"
        module = {
            "self_attention": f"self_attn.{projection}",
            "self_residual": "self_attn_layer_norm",
            "cross_attention": f"encoder_attn.{projection}",
            "cross_residual": "encoder_attn_layer_norm",
            "feedforward": {"up": "fc1", "down": "fc2"}.get(piece, "final_layer_norm"),
        }[sublayer]
        inner = f"layers.{depth}.{module}"
    name = f"model.{half}.{inner}.{'bias' if rest[-1] == 'bias' else 'weight'}"
    return name, name.removeprefix("model.")


BART = Family(partial(_shape, positions="learned", embedding_norm=True), _stored_names)
MARIAN = Family(partial(_shape, positions="sinusoidal"), _stored_names)
