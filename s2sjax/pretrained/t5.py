"""T5 1.0, T5 1.1 and Flan-T5 (Raffel et al. 2020; Chung et al. 2022)."""

from collections.abc import Mapping, Sequence
from typing import Any

from s2sjax.pretrained.family import Family, activation

_WHOLE_NAMES = {
    "embedding.table": ("shared.weight", "decoder.embed_tokens.weight", "encoder.embed_tokens.weight"),
    "output.weight": ("lm_head.weight",),
}


def _shape(config: Mapping[str, Any]) -> dict[str, Any]:
    dropout, feedforward = config.get("dropout_rate", 0.1), config.get("feed_forward_proj", "relu")
    stack = {
        "heads": config["num_heads"],
        "key_size": config["d_kv"],
        "feedforward": config["d_ff"],
        "activation": "gelu-tanh" if feedforward == "gated-gelu" else activation(feedforward.split("-")[-1]),
        "gated": feedforward.startswith("gated-"),
        "norm": "pre",
        "rms_norm": True,
        "norm_epsilon": config.get("layer_norm_epsilon", 1e-6),
        "bias": False,
        "scale_attention": False,
        "positions": "relative",
        "relative_buckets": config.get("relative_attention_num_buckets", 32),
        "relative_reach": config.get("relative_attention_max_distance", 128),
        "attention_dropout": dropout,
        "activation_dropout": dropout,
    }
    return {
        "width": config["d_model"],
        "encoder": stack | {"layers": config["num_layers"]},
        "decoder": stack | {"layers": config.get("num_decoder_layers") or config["num_layers"]},
        "dropout": dropout,
        "scale_embeddings": False,
        # Before transformers 5, only the tying told 1.0 from 1.1.
        "scale_output": config.get("scale_decoder_outputs", config.get("tie_word_embeddings", True)),
    }


def _stored_names(ours: str, config: Mapping[str, Any]) -> Sequence[str]:
    if ours in _WHOLE_NAMES:
        return _WHOLE_NAMES[ours]
    half, part, *rest = ours.split(".")
    if part == "final_norm":
        return (f"{half}.final_layer_norm.weight",)
    if part == "positions":
        return (f"{half}.block.0.layer.0.SelfAttention.relative_attention_bias.weight",)
    depth, sublayer, piece = rest[:3]
    last, gated = 2 if half == "decoder" else 1, config.get("feed_forward_proj", "").startswith("gated-")
    dense = {"up": "wi_0" if gated else "wi", "gate": "wi_1", "down": "wo"}.get(piece)
    inner = {
        "self_attention": f"0.SelfAttention.{piece[0]}",
        "self_residual": "0.layer_norm",
        "cross_attention": f"1.EncDecAttention.{piece[0]}",
        "cross_residual": "1.layer_norm",
        "feedforward": f"{last}.DenseReluDense.{dense}" if dense else f"{last}.layer_norm",
    }[sublayer]
    return (f"{half}.block.{depth}.layer.{inner}.weight",)


T5 = Family(_shape, _stored_names)
