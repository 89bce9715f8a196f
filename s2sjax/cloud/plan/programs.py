"""The real train step and search, traced on shapes alone. No corpus is read and no weight is made."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from s2sjax.cloud.plan.costs import held_bytes
from s2sjax.data.batches import Batch
from s2sjax.data.denoising import row_shape
from s2sjax.data.locator import Locator
from s2sjax.data.pairs import Pairs
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.data.tokenizers.config import TokenizerConfig
from s2sjax.data.tokenizers.trained import TrainedTokenizer
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.jobs import as_request
from s2sjax.inference.loading import is_run, run_bundle
from s2sjax.inference.placement import (
    decoding_mesh,
    on_mesh,
    possible_shards,
    row_shardings,
    weight_shardings,
)
from s2sjax.inference.precision import abstract_for_accelerator, number_bytes
from s2sjax.inference.shapes import Capacity, is_large, round_up
from s2sjax.inference.task import Task
from s2sjax.interface import Tokens
from s2sjax.models.build import abstract_model
from s2sjax.models.config import ModelConfig, PretrainedConfig
from s2sjax.models.weights import named_weights
from s2sjax.parallel.strategy import Replicated, Sharded
from s2sjax.pretrained.adaptation import adapted
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.hub import find_folder, read_json
from s2sjax.runs.checkpoints import read_shapes
from s2sjax.runs.folder import RunFolder
from s2sjax.search.run import search
from s2sjax.training.flops import matmul_flops
from s2sjax.training.preparation import row_lengths
from s2sjax.training.run_config import RunConfig
from s2sjax.training.start import to_train
from s2sjax.training.step import Learner
from s2sjax.training.vocabulary import given_tokenizer


class Program(NamedTuple):
    lowered: jax.stages.Lowered
    held: Any  # the shapes and shardings of what stays on the chips between calls
    sizes: dict[str, Any]


def abstract_bundle(config: RunConfig) -> Bundle:
    """Builds the model that a run would start from, with shapes in place of weights."""
    config.check_custom()
    section, tags = config.model, config.data.tags
    if isinstance(section, PretrainedConfig):
        bundle = abstract_pretrained(
            section.pretrained, tokens=section.add_tokens, tags=tags, dropout=section.dropout
        )
        return bundle._replace(defaults=[*bundle.defaults, config.decode]).for_fine_tuning(tagged=bool(tags))
    size = config.tokenizer.vocab_size
    tokenizer = config.tokenizer.updated(kind="word").train((f"w{number}" for number in range(size)), tags)
    # These cannot be spelt before there is a vocabulary. Only whether there is a glossary changes the search.
    unspelt: dict[str, Any] = {"banned_words": (), "target_prefix": ""}
    unspelt |= {"glossary": {}} if config.decode.get("glossary") is not None else {}
    model = abstract_model(section, size, tokenizer.specials.unknown)
    return Bundle(model, tokenizer, [section], [config.decode, unspelt])


def abstract_pretrained(
    name: str, *, tokens: Sequence[str] = (), tags: Sequence[str] = (), dropout: float | None = None
) -> Bundle:
    """Opens a run or a Hugging Face model with shapes in place of weights, and adds these tokens and tags."""
    run = RunFolder(name) if is_run(name) else None
    earlier = run and run_bundle(run, read_shapes(run))
    if earlier and isinstance(earlier.tokenizer, TrainedTokenizer):
        tokenizer: Tokenizer = earlier.tokenizer.with_tokens(tokens, tags)
        size = tokenizer.vocab_size
    else:
        described = Description(run.pretrained if run else find_folder(name, weights=False))
        grown, *_ = adapted(described, {}, Pairs.of([]), tokens=[*tokens, *tags], add_characters=False)
        tokenizer, size = grown.tokenizer, grown.vocab_size
    if earlier:
        (shape,), defaults = earlier.members, earlier.defaults
    else:
        stated = read_json(described.folder / "config.json")
        # transformers 5 calls every T5 tied, and marks the untied ones by their unscaled output.
        tied = stated.get("tie_word_embeddings", True) and stated.get("scale_decoder_outputs", True)
        shape, defaults = described.model_config(own_output=not tied), [described.decode_options]
    assert isinstance(shape, ModelConfig)
    shape = shape.with_dropout(dropout)
    return Bundle(abstract_model(shape, size, tokenizer.specials.unknown), tokenizer, [shape], defaults)


def with_sized_vocabulary(config: RunConfig, locator: Locator) -> RunConfig:
    """Puts the size of `tokenizer.file` in its place, which is all that a plan needs of it."""
    if not config.tokenizer.file:
        return config
    sized = TokenizerConfig(vocab_size=given_tokenizer(config, locator).vocab_size)
    return config.model_copy(update={"tokenizer": sized})


def batch_rows(config: RunConfig, bundle: Bundle) -> tuple[int, int, int]:
    """The rows of the batch with the most tokens, and the lengths of its sources and targets."""
    lengths = [row_shape(text) for text in config.data.texts("train")]
    if config.data.corpora("train"):
        longest = config.data.max_length
        lengths.append((min(longest, bundle.source_limit), min(longest, bundle.target_limit)))
    shapes = ((max(1, config.train.batch_tokens // max(each)), *each) for each in lengths)
    return max(shapes, key=lambda shape: (shape[0] * (shape[1] + shape[2]), shape[1]))


def train_step(config: RunConfig, bundle: Bundle, devices: Sequence[Any]) -> Program:
    """Lowers the train step, for rows as long as the config allows."""
    sharded = Sharded(config.parallel, devices)  # which also tells how `pmap` divides things: by rows alone
    strategy = sharded if config.parallel.strategy == "mesh" else Replicated(devices)
    rows, source, target = batch_rows(config, bundle)
    rows += -rows % (strategy.shards * config.train.accumulate)
    source, target = row_lengths(bundle, devices[0].platform, source, target)
    batch = Batch(_tokens(rows, source), _tokens(rows, target), jax.ShapeDtypeStruct((rows,), np.uint32))  # type: ignore[arg-type]

    model = jax.eval_shape(partial(to_train, config), bundle.model)
    learner = Learner(model, config.train, start=bundle.tokenizer.specials.start)
    state = jax.eval_shape(learner.init, named_weights(model))
    sizes = {
        "mesh": dict(sharded.mesh.shape),
        "rows": rows,
        "source_length": source,
        "target_length": target,
        "flops": matmul_flops(jax.make_jaxpr(learner.step)(state, batch).jaxpr),
    }
    state = jax.tree.map(_placed, state, sharded.shardings(state))
    sizes["state_bytes"] = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))
    sizes["weight_bytes_per_chip"] = held_bytes(state.weights)
    sizes |= config.train.model_dump(include={"optimizer", "precision", "remat", "scan_layers", "accumulate"})
    return Program(strategy.lower(learner.step, state, batch), state, sizes)


def decoding(
    config: RunConfig, bundle: Bundle, devices: Sequence[Any], memory: float, beside: int = 0, hosts: int = 1
) -> Program:
    """Lowers a search of the longest sources on the hosts' devices, which hold so many bytes `beside` it."""
    task, per_host = Task.of(bundle), len(devices) // hosts
    options, longest = task.config, min(config.data.max_length, bundle.source_limit)
    mesh = decoding_mesh(bundle.model, options.precision, devices, per_host, memory - beside, options.shards)
    if mesh.shape["tensor"] <= per_host:  # each host then searches by itself
        mesh = Mesh(mesh.devices[: per_host // mesh.shape["tensor"]], mesh.axis_names)
    (copies, shards), length = mesh.devices.shape, round_up(longest, fine=is_large(bundle.model))
    capacity = Capacity.of(bundle.model, "accelerator", memory, number_bytes(options.precision) / shards)
    rules = task.rules(task.room(length))
    rows = copies * capacity.rows(options.batch_size, rules.beams, length, rules.max_length)
    request = as_request(task, [None] * rows, length, rules.max_length)

    model = abstract_for_accelerator(bundle.model, options.precision, divided=shards > 1)
    model = jax.tree.map(_placed, model, weight_shardings(model, mesh))
    request = jax.tree.map(_placed, request, row_shardings(request, mesh))
    rules = jax.tree.map(partial(_placed, sharding=NamedSharding(mesh, PartitionSpec())), rules)
    program = jax.jit(on_mesh(partial(search, specials=task.bundle.tokenizer.specials), mesh))
    sizes = {"strategy": task.search.strategy, "beams": options.beams, "rows": rows, "shards": shards}
    most_shards = possible_shards(bundle.model, len(devices), per_host)[-1]
    sizes |= {"precision": options.precision, "most_shards": most_shards, "hosts": -(-shards // per_host)}
    sizes |= {"source_length": length, "target_length": rules.max_length}
    return Program(program.lower(model, request, rules), model, sizes)


def _tokens(rows: int, length: int) -> Tokens:
    shape: Any = jax.ShapeDtypeStruct((rows, length), np.int32)
    return Tokens(shape, shape)


def _placed(leaf: Any, sharding: NamedSharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)
