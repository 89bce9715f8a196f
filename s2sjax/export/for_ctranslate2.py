"""A Transformer, ours or pretrained, as a CTranslate2 model. Its specs write the files."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from s2sjax.errors import UserError
from s2sjax.export.architecture import TYPICAL_SOURCE, Transformer
from s2sjax.inference.task import Task

CARRIED = {
    *("n_best", "alpha", "beam_size", "samples", "temperature", "top_k", "top_p", "min_length", "max_length"),
    *("no_repeat_ngram", "repetition_penalty", "banned_tokens", "banned_phrases", "banned_words"),
    *("forced_first_token", "forced_prefix", "target_prefix", "coverage_penalty", "replace_unknown"),
    "truncate",
}
_ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu-tanh": "GELUTanh", "silu": "SWISH"}


def write(task: Task, folder: Path, vocabulary: Sequence[str]) -> dict[str, object]:
    """Writes the model, and returns the arguments of `translate_batch`."""
    model = Transformer(task.bundle, "CTranslate2")
    model.require_alike("norm_epsilon")
    try:
        from ctranslate2 import specs
    except ImportError:
        raise UserError("this format is written by CTranslate2 itself: pip install -U ctranslate2") from None

    spec = specs.TransformerSpec(_stack(specs, model, "encoder"), _stack(specs, model, "decoder"))
    spec.decoder.projection.weight = model.tables["output"]
    if model.config.output_bias:
        spec.decoder.projection.bias = model.weights["output_bias"]
    if model.config.scale_output:
        spec.decoder.scale_outputs = model.config.width**-0.5
    spec.register_source_vocabulary(list(vocabulary))
    spec.register_target_vocabulary(list(vocabulary))
    _, unknown, start, end = (vocabulary[i] for i in task.bundle.tokenizer.specials)
    spec.config.unk_token, spec.config.eos_token = unknown, end
    spec.config.bos_token = spec.config.decoder_start_token = start
    spec.config.layer_norm_epsilon = model.stacks["encoder"].norm_epsilon
    spec.validate()
    spec.optimize()  # stores a tied table once
    spec.save(str(folder))
    return _decoding(task, vocabulary)


def _stack(specs: Any, model: Transformer, name: str) -> Any:
    half, is_encoder = model.stacks[name], name == "encoder"
    stack = (specs.TransformerEncoderSpec if is_encoder else specs.TransformerDecoderSpec)(
        half.layers,
        half.heads,
        pre_norm=half.norm == "pre",
        activation=specs.Activation[_ACTIVATIONS[half.activation]],
        layernorm_embedding=half.embedding_norm,
        relative_attention_bias=half.positions == "relative",
        rotary_dim=0 if half.positions == "rotary" else None,  # 0 turns every feature
        rotary_interleave=False,
        rotary_base=half.rotary_base,
        ffn_glu=half.gated,
        rms_norm=half.rms_norm,
        num_heads_kv=half.key_value_heads,
        head_dim=half.key_size,
    )
    (stack.embeddings[0] if is_encoder else stack.embeddings).weight = model.tables[name]
    stack.scale_embeddings = model.config.scale_embeddings
    if half.positions not in ("relative", "rotary"):
        stack.position_encodings.encodings = model.positions(name)
    if half.embedding_norm:
        _norm(stack.layernorm_embedding, model, f"{name}.positions.norm")
    if half.norm == "pre":
        _norm(stack.layer_norm, model, f"{name}.final_norm")
    for depth, layer in enumerate(stack.layer):
        _attention(layer.self_attention, model, name, f"{name}.layers.{depth}.self")
        if half.positions == "relative":
            owner = f"layers.{depth}" if half.relative_per_layer else "positions"
            table = model.weights[f"{name}.{owner}.relative.embedding.table"]
            layer.self_attention.relative_attention_bias = table
            layer.self_attention.relative_attention_max_distance = np.int32(half.relative_reach)
        if not is_encoder:
            _attention(layer.attention, model, name, f"{name}.layers.{depth}.cross")
        _feedforward(layer.ffn, model, f"{name}.layers.{depth}.feedforward")
    return stack


def _attention(spec: Any, model: Transformer, half: str, name: str) -> None:
    """Fills in an attention layer. CTranslate2 fuses the projections of one input into one matrix."""
    query, key, value, output = (f"{name}_attention.{part}" for part in ("query", "key", "value", "output"))
    fused = [[query, key, value]] if name.endswith("self") else [[query], [key, value]]
    for linear, parts in zip(spec.linear, [*fused, [output]], strict=True):
        _linear(linear, model, *parts)
    _norm(spec.layer_norm, model, f"{name}_residual.norm")
    stack = model.stacks[half]
    assert stack.key_size
    spec.queries_scale = stack.score_scale(stack.key_size)


def _feedforward(spec: Any, model: Transformer, name: str) -> None:
    _norm(spec.layer_norm, model, f"{name}.residual.norm")
    for theirs, ours in (("linear_0", "up"), ("linear_0_noact", "gate"), ("linear_1", "down")):
        if hasattr(spec, theirs):
            _linear(getattr(spec, theirs), model, f"{name}.{ours}")


def _linear(spec: Any, model: Transformer, *names: str) -> None:
    for part in ("weight", "bias"):
        if f"{names[0]}.{part}" in model.weights:
            setattr(spec, part, np.concatenate([model.weights[f"{name}.{part}"] for name in names]))


def _norm(spec: Any, model: Transformer, name: str) -> None:
    spec.gamma = model.weights[f"{name}.scale"]
    if f"{name}.bias" in model.weights:
        spec.beta = model.weights[f"{name}.bias"]


def _decoding(task: Task, vocabulary: Sequence[str]) -> dict[str, object]:
    config, search = task.config, task.search
    first = () if search.forced_first_token is None else (search.forced_first_token,)
    banned = [*zip(search.banned_tokens, strict=True), *search.banned_phrases]
    options = {
        "beam_size": search.beam_size if search.strategy == "beam" else 1,
        "num_hypotheses": search.n_best,
        "length_penalty": 0 if search.length_penalty == "none" else search.alpha,
        "coverage_penalty": search.coverage_penalty,
        "repetition_penalty": search.repetition_penalty,
        "no_repeat_ngram_size": search.no_repeat_ngram,
        "suppress_sequences": [[vocabulary[i] for i in ids] for ids in banned],
        "min_decoding_length": search.min_length,
        "max_decoding_length": task.limit(TYPICAL_SOURCE),
        "max_input_length": task.bundle.source_limit if config.truncate else 0,  # 0 cuts nothing
        "replace_unknowns": config.replace_unknown,
    }
    if search.strategy == "sample":
        options |= {"sampling_topk": search.top_k or 0, "sampling_topp": search.top_p}
        options |= {"sampling_temperature": search.temperature}
    return {"target_prefix": [vocabulary[i] for i in (*first, *search.forced_prefix)], "options": options}
