"""The encoder, the search and the ranking as one program of `jax.export`, for a batch of any shape.

A search has fixed shapes. So the program holds one for each length that `generate` pads to, and takes a
batch through it some rows at a time. The batch's length is known when the program is compiled, and only
that search is.
"""

import contextlib
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from s2sjax.inference.shapes import closed_rows, round_up
from s2sjax.inference.task import Task
from s2sjax.interface import Seq2Seq, Tokens
from s2sjax.models.weights import Weights, named_weights, with_weights
from s2sjax.search.config import SearchConfig
from s2sjax.search.problem import Hypotheses, Request
from s2sjax.search.run import search

PLATFORMS = ("cpu", "cuda", "tpu")
CARRIED = {*SearchConfig.model_fields, "max_length", "seed", "target_prefix", "banned_words", "truncate"}

Rows = Int[Array, "batch source"]


def write(task: Task, folder: Path) -> dict[str, object]:
    """Writes the program and returns its settings. The weights are apart, as a program's limit is 2 GB."""
    weights, limit = named_weights(task.bundle.model), task.bundle.source_limit
    shape = jax.export.symbolic_shape("batch, source", constraints=[f"source <= {limit}"])
    rows = jax.ShapeDtypeStruct(shape, jnp.int32)

    @jax.jit
    def generate(weights: Weights, ids: Rows, mask: Rows, seed: Int[Array, ""]) -> dict[str, Array]:
        with jax.default_matmul_precision("highest"):
            return _search_any(task, with_weights(task.bundle.model, weights), Tokens(ids, mask), seed)

    seed = jax.ShapeDtypeStruct((), jnp.uint32)
    with _without_tracebacks():
        program = jax.export.export(generate, platforms=PLATFORMS)(weights, rows, rows, seed)
    (folder / "program.bin").write_bytes(program.serialize())
    np.savez(folder / "weights.npz", **weights)  # type: ignore[arg-type]
    return {
        "seed": task.config.seed,
        "source_limit": limit,
        "pad_to_multiple_of": math.gcd(32, limit),  # so that padding never takes a source past the limit
        "jax_version": jax.__version__,
    }


@contextlib.contextmanager
def _without_tracebacks() -> Iterator[None]:
    """Leaves out source locations, which would put this machine's paths in the program."""
    before = jax.config.values["jax_traceback_in_locations_limit"]
    jax.config.update("jax_traceback_in_locations_limit", 0)
    try:
        yield
    finally:
        jax.config.update("jax_traceback_in_locations_limit", before)


def _search_any(task: Task, model: Seq2Seq, source: Tokens, seed: Int[Array, ""]) -> dict[str, Array]:
    limit = task.bundle.source_limit
    lengths = sorted({round_up(length, fine=False) for length in range(1, limit + 1)})
    searches = [partial(_search_padded, task, length, task.limit(limit)) for length in lengths]
    shortest_that_fits = (jnp.array(lengths) < jnp.array(source.ids.shape[1])).sum()
    return jax.lax.switch(shortest_that_fits, searches, model, source, seed)._asdict()


def _search_padded(
    task: Task, length: int, longest: int, model: Seq2Seq, source: Tokens, seed: Int[Array, ""]
) -> Hypotheses:
    """Searches from sources of up to `length` tokens, and pads the outputs to `longest`."""
    specials, rules, batch = (
        task.bundle.tokenizer.specials,
        task.rules(task.room(length)),
        source.ids.shape[0],
    )
    rows = closed_rows(task.config.batch_size, length, rules.beams * task.limit(length))
    limits = jnp.array([0, *map(task.limit, range(1, length + 1))])  # by a source's length

    def search_rows(first: Int[Array, ""]) -> Hypotheses:
        lines = first + jnp.arange(rows)
        places = (lines[:, None], jnp.arange(length))
        part = Tokens(*(each.at[places].get(mode="fill", fill_value=0) for each in source))
        seeds = jnp.stack([jnp.full(rows, seed), lines.astype(jnp.uint32)], axis=1)
        return search(model, Request(part, limits[part.mask.sum(1)], seeds), rules, specials)

    parts = jax.lax.map(search_rows, jnp.arange((batch + rows - 1) // rows) * rows)
    found = jax.tree.map(lambda leaf: leaf[jnp.divmod(jnp.arange(batch), rows)], parts)
    tokens = jnp.pad(found.tokens, ((0, 0), (0, 0), (0, longest)), constant_values=specials.pad)
    return found._replace(tokens=tokens[..., :longest])
