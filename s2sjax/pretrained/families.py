"""The architectures that can be loaded: the shape of each, and the names of its weights."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

from s2sjax.errors import UserError


class Family(NamedTuple):
    # From its config.json to the keys of our `model` section.
    shape: Callable[[Mapping[str, Any]], dict[str, Any]]
    # From the name of one of our weights to theirs. A tied table may be stored under any of several.
    stored_names: Callable[[str, Mapping[str, Any]], Sequence[str]]
    # What its config.json leaves unsaid, where that is not as in T5 or BART.
    defaults: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda _: {}
    vocab_size: Callable[[Mapping[str, Any]], int] = itemgetter("vocab_size")


_ACTIVATIONS = {
    "relu": "relu",
    "gelu": "gelu",
    "gelu_new": "gelu-tanh",
    "gelu_pytorch_tanh": "gelu-tanh",
    "silu": "silu",
    "swish": "silu",
}


def _activation(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise UserError(f"the activation {name!r} is not supported; these are: {', '.join(_ACTIVATIONS)}")
    return _ACTIVATIONS[name]


# T5 (Raffel et al. 2020), whose layout its later forms share.

_T5_NAMES = {
    "embedding.table": ("shared.weight", "decoder.embed_tokens.weight", "encoder.embed_tokens.weight"),
    "output.weight": ("lm_head.weight",),
}


def _t5_is_gated(config: Mapping[str, Any]) -> bool:
    return config.get("is_gated_act", config.get("feed_forward_proj", "").startswith("gated-"))


def _t5_shape(config: Mapping[str, Any], **variant: Any) -> dict[str, Any]:
    dropout, feedforward = config.get("dropout_rate", 0.1), config.get("feed_forward_proj", "relu")
    implied = "gelu_new" if feedforward == "gated-gelu" else feedforward.split("-")[-1]
    stack = {
        "heads": config["num_heads"],
        "key_size": config["d_kv"],
        "feedforward": config["d_ff"],
        "activation": _activation(config.get("dense_act_fn", implied)),
        "gated": _t5_is_gated(config),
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
        **variant,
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


def _t5_names(ours: str, config: Mapping[str, Any]) -> Sequence[str]:
    if ours in _T5_NAMES:
        return _T5_NAMES[ours]
    half, part, *rest = ours.split(".")
    if part == "final_norm":
        return (f"{half}.final_layer_norm.weight",)
    if "relative" in rest:
        depth = rest[0] if part == "layers" else "0"
        return (f"{half}.block.{depth}.layer.0.SelfAttention.relative_attention_bias.weight",)
    depth, sublayer, piece = rest[:3]
    last, gated = 2 if half == "decoder" else 1, _t5_is_gated(config)
    dense = {"up": "wi_0" if gated else "wi", "gate": "wi_1", "down": "wo"}.get(piece)
    inner = {
        "self_attention": f"0.SelfAttention.{piece[0]}",
        "self_residual": "0.layer_norm",
        "cross_attention": f"1.EncDecAttention.{piece[0]}",
        "cross_residual": "1.layer_norm",
        "feedforward": f"{last}.DenseReluDense.{dense}" if dense else f"{last}.layer_norm",
    }[sublayer]
    return (f"{half}.block.{depth}.layer.{inner}.weight",)


# BART (Lewis et al. 2020), whose layout transformers gives to fairseq's and Marian's models too.

_BART_TABLES = (
    "model.shared.weight",
    "model.decoder.embed_tokens.weight",
    "model.encoder.embed_tokens.weight",
)
_BART_NAMES = {
    "embedding.table": (*_BART_TABLES, "shared.weight", "lm_head.weight"),
    "output.weight": ("lm_head.weight",),
    "output_bias": ("final_logits_bias",),
}


def _bart_shape(config: Mapping[str, Any], output_bias: bool = True, **variant: Any) -> dict[str, Any]:
    if not config.get("share_encoder_decoder_embeddings", True):
        raise UserError("models with separate source and target vocabularies are not supported")

    def stack(half: str) -> dict[str, Any]:
        return {
            "layers": config[f"{half}_layers"],
            "heads": config[f"{half}_attention_heads"],
            "feedforward": config[f"{half}_ffn_dim"],
            "activation": _activation(config.get("activation_function", "gelu")),
            "norm": "post",
            "max_positions": config["max_position_embeddings"],
            "attention_dropout": config.get("attention_dropout", 0.0),
            "activation_dropout": config.get("activation_dropout", 0.0),
            **variant,
        }

    return {
        "width": config["d_model"],
        "encoder": stack("encoder"),
        "decoder": stack("decoder"),
        "dropout": config.get("dropout", 0.1),
        "scale_embeddings": config.get("scale_embedding", False),
        "output_bias": output_bias,
    }


def _bart_names(ours: str, config: Mapping[str, Any]) -> Sequence[str]:
    if ours in _BART_NAMES:
        return _BART_NAMES[ours]
    half, part, *rest = ours.split(".")
    if part == "final_norm":
        inner = "layer_norm"
    elif part == "positions":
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


# T5Gemma (Zhang et al. 2025), whose halves are each a Gemma 2, with a config of its own.

_GEMMA_HALF = {  # transformers' defaults, which are those of the 2B model
    "vocab_size": 256000,
    "hidden_size": 2304,
    "intermediate_size": 9216,
    "num_hidden_layers": 26,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "head_dim": 256,
    "hidden_activation": "gelu_pytorch_tanh",
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-6,
    "query_pre_attn_scalar": 256,
    "sliding_window": 4096,
    "final_logit_softcapping": 30.0,
    "attn_logit_softcapping": 50.0,
    "pad_token_id": 0,
    "eos_token_id": 1,
    "bos_token_id": 2,
}
_GEMMA_NAMES = {
    "source_embedding.table": ("model.encoder.embed_tokens.weight",),
    "embedding.table": ("model.decoder.embed_tokens.weight", "lm_head.out_proj.weight"),
    "output.weight": ("lm_head.out_proj.weight",),
}


def _gemma_half(config: Mapping[str, Any], half: str) -> dict[str, Any]:
    if not isinstance(stated := config.get(half) or {}, dict):
        raise UserError(f"{half} in the model's config.json should hold a JSON object")
    return _GEMMA_HALF | stated


def _gemma_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    decoder = _gemma_half(config, "decoder")
    ids = {key: decoder[key] for key in ("pad_token_id", "eos_token_id", "bos_token_id")}
    return ids | {"decoder_start_token_id": decoder["bos_token_id"]}


def _gemma_stack(config: Mapping[str, Any], name: str) -> dict[str, Any]:
    half = _gemma_half(config, name)
    rotary = half.get("rope_scaling") or half.get("rope_parameters") or {}
    if (kind := rotary.get("rope_type", rotary.get("type", "default"))) != "default":
        raise UserError(f"the {name}'s rope_type {kind!r} is not supported; only 'default' is")
    if half.get("attention_bias"):
        raise UserError(f"the {name}'s attention_bias is not supported")
    # A decoder's window counts the token itself. An encoder's is how far it sees each way.
    window = half["sliding_window"] and half["sliding_window"] - (name == "decoder")
    kinds = half.get("layer_types") or ("sliding_attention", "full_attention")
    return {
        "layers": half["num_hidden_layers"],
        "heads": half["num_attention_heads"],
        "key_value_heads": half["num_key_value_heads"],
        "key_size": half["head_dim"],
        "feedforward": half["intermediate_size"],
        "activation": _activation(half["hidden_activation"]),
        "gated": True,
        "bias": False,
        "norm": "sandwich",
        "rms_norm": True,
        "zero_centred_norm": True,
        "norm_epsilon": half["rms_norm_eps"],
        "positions": "rotary",
        "rotary_base": rotary.get("rope_theta", half.get("rope_theta", 10000.0)),
        "max_positions": half["max_position_embeddings"],
        "attention_scale": half["query_pre_attn_scalar"] ** -0.5,
        "attention_cap": half["attn_logit_softcapping"],
        "windows": [window if kind == "sliding_attention" else None for kind in kinds],
        "attention_dropout": config.get("attention_dropout", 0.0),
        "activation_dropout": config.get("dropout_rate", 0.0),
    }


def _gemma_shape(config: Mapping[str, Any]) -> dict[str, Any]:
    encoder, decoder = _gemma_half(config, "encoder"), _gemma_half(config, "decoder")
    if not config.get("is_encoder_decoder", True):
        raise UserError("this T5Gemma is an encoder alone, so it cannot write")
    if encoder["vocab_size"] != decoder["vocab_size"]:
        raise UserError("models with separate source and target vocabularies are not supported")
    return {
        "width": decoder["hidden_size"],
        "encoder_width": encoder["hidden_size"],
        "encoder": _gemma_stack(config, "encoder"),
        "decoder": _gemma_stack(config, "decoder"),
        "dropout": config.get("dropout_rate", 0.0),
        "logit_cap": decoder["final_logit_softcapping"],
        "tie": "target",
    }


def _gemma_names(ours: str, config: Mapping[str, Any]) -> Sequence[str]:
    if ours in _GEMMA_NAMES:
        return _GEMMA_NAMES[ours]
    half, part, *rest = ours.split(".")
    if part == "final_norm":
        return (f"model.{half}.norm.weight",)
    depth, sublayer, piece = rest[:3]
    module = "feedforward" if sublayer == "feedforward" else f"{sublayer.split('_')[0]}_attn"
    if rest[-1] == "scale":
        inner = f"{'post' if 'output_norm' in rest else 'pre'}_{module}_layernorm"
    elif sublayer == "feedforward":  # their gate is the projection that is activated
        inner = "mlp." + {"up": "gate_proj", "gate": "up_proj", "down": "down_proj"}[piece]
    else:
        inner = f"{module}.{piece[0]}_proj"
    return (f"model.{half}.layers.{depth}.{inner}.weight",)


# By their `model_type`. ByT5 (Xue et al. 2022) calls itself t5, and NLLB (NLLB Team 2022) m2m_100.
_FAMILIES = {
    "t5": Family(_t5_shape, _t5_names),
    "mt5": Family(  # Xue et al. 2021
        lambda config: _t5_shape(config) | {"scale_output": False},
        _t5_names,
        lambda _: {"feed_forward_proj": "gated-gelu"},
    ),
    "umt5": Family(  # Chung et al. 2023
        partial(_t5_shape, relative_per_layer=True),
        _t5_names,
        lambda _: {"feed_forward_proj": "gated-gelu"},
    ),
    "t5gemma": Family(
        _gemma_shape,
        _gemma_names,
        _gemma_defaults,
        lambda config: _gemma_half(config, "decoder")["vocab_size"],
    ),
    "bart": Family(partial(_bart_shape, positions="learned", embedding_norm=True), _bart_names),
    "mbart": Family(  # Liu et al. 2020
        partial(_bart_shape, positions="learned", embedding_norm=True, norm="pre"), _bart_names
    ),
    "marian": Family(  # Junczys-Dowmunt et al. 2018
        partial(_bart_shape, positions="sinusoidal"), _bart_names
    ),
    "m2m_100": Family(  # Fan et al. 2021
        partial(_bart_shape, positions="fairseq", norm="pre", output_bias=False),
        _bart_names,
        lambda _: {"activation_function": "relu", "scale_embedding": True, "attention_dropout": 0.1},
    ),
}


def model_type(config: Mapping[str, Any]) -> Any:
    """A config's `model_type`. One that names UMT5's class is a UMT5, though it states mT5's type or none."""
    is_umt5 = config.get("architectures") == ["UMT5ForConditionalGeneration"]
    return "umt5" if is_umt5 else config.get("model_type")


def family_of(config: Mapping[str, Any], name: object) -> Family:
    kind = model_type(config)
    if not isinstance(kind, str) or kind not in _FAMILIES:
        raise UserError(
            f"{name} has the architecture {kind!r}; the supported ones are {', '.join(_FAMILIES)}"
        )
    if config.get("quantization_config"):
        raise UserError(f"{name} holds quantised weights; name the original, and ask for --precision int8")
    return _FAMILIES[kind]
