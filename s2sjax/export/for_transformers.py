"""One of our own Transformers, as the model of transformers that computes the same.

What their layers have no setting for is multiplied into the weights, where that is exact.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from s2sjax.export.architecture import TYPICAL_SOURCE, Transformer
from s2sjax.inference.task import Task
from s2sjax.pretrained.families import family_of
from s2sjax.pretrained.generation import OWN_KEY, generation_settings

CARRIED = {
    *("beam_size", "alpha", "temperature", "top_k", "top_p", "min_length", "max_length"),
    *("no_repeat_ngram", "repetition_penalty", "banned_tokens", "banned_words", "renormalize"),
    *("banned_phrases", "forced_first_token", "forced_last_token"),
}
# By `norm` and `embedding_norm`: the model's type, its class, and the unused rows of its table of positions.
_HOMES = {
    ("pre", False): ("pegasus", "PegasusForConditionalGeneration", 0),
    ("post", False): ("marian", "MarianMTModel", 0),
    ("pre", True): ("mbart", "MBartForConditionalGeneration", 2),
    ("post", True): ("bart", "BartForConditionalGeneration", 2),
}
_ABSOLUTE = ("sinusoidal", "fairseq", "learned")
_ACTIVATIONS = {"relu": "relu", "gelu": "gelu", "gelu-tanh": "gelu_new", "silu": "silu"}

Tensors = dict[str, np.ndarray]


def write(task: Task, folder: Path, prefix: str) -> None:
    model = Transformer(task.bundle, "transformers")
    model.require_of_both("positions", *_ABSOLUTE, "relative")
    model.require_alike("norm", "embedding_norm", "activation")
    is_relative = model.stacks["encoder"].positions == "relative"
    config, tensors = _as_t5(model) if is_relative else _as_bart(model)

    pad, _, start, end = task.bundle.tokenizer.specials
    ids = {"pad_token_id": pad, "bos_token_id": start, "decoder_start_token_id": start, "eos_token_id": end}
    config |= ids | {"vocab_size": task.bundle.model.vocab_size, "d_model": model.config.width}
    config |= {"is_encoder_decoder": True, "dtype": "float32", "prefix": prefix}
    config[OWN_KEY] = {"translation": task.translates}  # which the architecture alone would not tell
    options = task.config.model_dump() | task.search.model_dump() | {"max_length": task.limit(TYPICAL_SOURCE)}
    options["alpha"] *= task.search.length_penalty != "none"
    generation, _ = generation_settings(ids, options, sorted(CARRIED))
    if task.search.banned_phrases:
        generation["bad_words_ids"] = task.search.banned_phrases
    for name, content in {"config.json": config, "generation_config.json": generation}.items():
        (folder / name).write_text(json.dumps(content, indent=2))
    tensors = {name: np.ascontiguousarray(tensor, np.float32) for name, tensor in tensors.items()}
    (folder / "model.safetensors").write_bytes(safetensors.numpy.save(tensors, metadata={"format": "pt"}))


def _as_bart(model: Transformer) -> tuple[dict[str, Any], Tensors]:
    """Converts the model to BART, or to mBART, Marian or Pegasus, which have the same layout."""
    first, width, when = model.stacks["encoder"], model.config.width, " unless positions are relative"
    kind, architecture, unused = _HOMES[first.norm, first.embedding_norm]
    model.require_of_both("positions", *_ABSOLUTE, when=", unless the encoder's are relative")
    for key, value in {"gated": False, "rms_norm": False, "norm_epsilon": 1e-5}.items():
        model.require_of_both(key, value, when=when)
    if kind == "marian":  # which would load learned ones, and then leave them out of what it saves
        model.require_of_both("positions", "sinusoidal", when=" with post-norm and no embedding_norm")

    positions = {name: model.positions(name) for name in model.stacks}
    places = max(map(len, positions.values()))
    config = {
        "model_type": kind,
        "architectures": [architecture],
        "activation_function": _ACTIVATIONS[first.activation],
        "scale_embedding": model.config.scale_embeddings,
        "max_position_embeddings": places,
        "dropout": model.config.dropout,
        "attention_dropout": first.attention_dropout,
        "activation_dropout": first.activation_dropout,
    }
    divisors = [count for count in range(1, width + 1) if width % count == 0]
    bias = model.weights.get("output_bias", np.zeros(len(model.tables["output"])))
    tensors = {"final_logits_bias": bias[None]}
    for name, half in model.stacks.items():
        model.require(f"{name}.key_size", half.key_size, width // half.heads, when=f", width / heads,{when}")
        model.require(f"{name}.heads", half.heads, *divisors, when=f", which divide the width,{when}")
        sizes = {"layers": half.layers, "attention_heads": half.heads, "ffn_dim": half.feedforward}
        config |= {f"{name}_{key}": size for key, size in sizes.items()}
        rows = (unused, places - len(positions[name]))
        tensors[f"model.{name}.embed_positions.weight"] = np.pad(positions[name], (rows, (0, 0)))
    layers = _layers(model, scaled=True)
    zeros = {
        name.removesuffix("weight") + "bias": np.zeros(len(weight))
        for name, weight in layers.items()
        if name.endswith(".weight")
    }
    tensors |= _renamed(zeros | layers, {"model_type": "bart"})
    if model.config.tie == "all" and not model.config.scale_output:
        return config, tensors | {"model.shared.weight": model.tables["decoder"]}
    tensors |= _untied_tables(model, "model.")
    if model.config.tie in ("target", "none"):
        config["share_encoder_decoder_embeddings"] = False
        if kind == "marian":  # the others keep the shared table, and leave it unused
            del tensors["model.shared.weight"]
    return config | {"tie_word_embeddings": False}, tensors


def _as_t5(model: Transformer) -> tuple[dict[str, Any], Tensors]:
    half, when = model.stacks["encoder"], " with relative positions"
    for key, value in {"norm": "pre", "rms_norm": True, "bias": False, "embedding_norm": False}.items():
        model.require_of_both(key, value, when=when)
    model.require("tie", model.config.tie, "all", "inputs", when=when)
    model.require("output_bias", model.config.output_bias, False, when=when)
    model.require_alike("positions", "heads", "key_size", "feedforward", "gated", "norm_epsilon")
    model.require_alike("relative_buckets", "relative_reach", "relative_per_layer")
    if half.gated:  # T5 takes gated-gelu for the tanh form
        model.require_of_both("activation", "relu", "gelu-tanh", "silu", when=" in a gated layer")
    kind = "UMT5" if half.relative_per_layer else "T5"
    config = {
        "model_type": kind.lower(),
        "architectures": [f"{kind}ForConditionalGeneration"],
        "num_layers": half.layers,
        "num_decoder_layers": model.stacks["decoder"].layers,
        "num_heads": half.heads,
        "d_kv": half.key_size,
        "d_ff": half.feedforward,
        "feed_forward_proj": "gated-" * half.gated + _ACTIVATIONS[half.activation],
        "layer_norm_epsilon": half.norm_epsilon,
        "relative_attention_num_buckets": half.relative_buckets,
        "relative_attention_max_distance": half.relative_reach,
        "dropout_rate": model.config.dropout,
        "scale_decoder_outputs": False,
        "tie_word_embeddings": False,
    }
    tensors = _renamed(_layers(model, scaled=False), config)
    scale = model.config.width**0.5 if model.config.scale_embeddings else 1.0
    return config, tensors | _untied_tables(model, "", scale)


def _layers(model: Transformer, *, scaled: bool) -> Tensors:
    """Converts the layers' weights so that each head has its own keys, and scores are `scaled` or not."""
    layers = {}
    for name, weight in model.weights.items():
        if (half := model.stacks.get(name.split(".")[0])) is None or ".learned." in name:
            continue
        assert half.key_size and half.key_value_heads
        if "attention.query." in name:
            weight = weight * (half.score_scale(half.key_size) / half.key_size ** (-scaled / 2))
        if "attention.key." in name or "attention.value." in name:
            by_head = weight.reshape(half.key_value_heads, half.key_size, -1)
            weight = by_head.repeat(half.heads // half.key_value_heads, 0).reshape(-1, *weight.shape[1:])
        layers[name] = weight
    return layers


def _renamed(layers: Tensors, config: dict[str, Any]) -> Tensors:
    family = family_of(config, "the export")
    return {family.stored_names(name, config)[0]: weight for name, weight in layers.items()}


def _untied_tables(model: Transformer, scope: str, scale: float = 1.0) -> Tensors:
    """Writes out each embedding table, as transformers ties all or none. `scale` is for the inputs'."""
    inputs = {f"{scope}{half}.embed_tokens.weight": model.tables[half] * scale for half in model.stacks}
    output = model.tables["output"] * (model.config.width**-0.5 if model.config.scale_output else 1.0)
    return inputs | {f"{scope}shared.weight": model.tables["decoder"] * scale, "lm_head.weight": output}
