"""For each token of given outputs: its probability, its attention and whether it is copied."""

from collections.abc import Sequence
from typing import Any

import jax
from flax import nnx
from jaxtyping import Array

from s2sjax.data.encoded import padded
from s2sjax.inference.engine import Engine
from s2sjax.inference.results import Inspected, Result
from s2sjax.inference.shapes import group_by_length, rows_for
from s2sjax.interface import Seq2Seq, Specials, Tokens
from s2sjax.models.transformer.stack import TransformerDecoder
from s2sjax.parallel.shards import on_host
from s2sjax.search.run import rescore

_ROWS = 16


def inspected(engine: Engine, results: Sequence[Result]) -> list[Result]:
    """The results, with `inspected` set in the outputs of each input that asks for it."""
    pairs = [(r.source.ids, output.ids) for r in results if _asks(r) for output in r.outputs]
    aligning = any(result.input.align for result in results)
    views = iter(inspect_pairs(engine, *zip(*pairs, strict=True), aligning=aligning) if pairs else ())
    return [
        result._replace(outputs=[output._replace(inspected=next(views)) for output in result.outputs])
        if _asks(result)
        else result
        for result in results
    ]


def _asks(result: Result) -> bool:
    return result.input.inspect or result.input.align


def inspect_pairs(
    engine: Engine, sources: Sequence[list[int]], targets: Sequence[list[int]], *, aligning: bool = False
) -> list[Inspected]:
    """Teacher-forces each pair. Its result has no batch axis and no padding."""
    lengths = [max(len(source), len(target)) for source, target in zip(sources, targets, strict=True)]
    aligning = aligning and any(map(_is_deep, jax.tree.leaves(engine.model, _is_deep)))
    results: dict[int, Inspected] = {}
    rows, pad = rows_for(len(lengths), engine.copies, _ROWS), engine.specials.pad
    for group in group_by_length(lengths, rows, engine.copies):
        source, target = (
            padded([side[place] for place in group.members], group.rows, group.length, pad)
            for side in (sources, targets)
        )
        with engine.occupying():
            if aligning:
                found = on_host(engine.call(_rescore_with_first, (source, target)))
            else:
                found = (*engine.rescore(source, target), None)
        log_probs, attention, copy, first = found
        for row, place in enumerate(group.members):
            written, read = len(targets[place]), len(sources[place])
            results[place] = Inspected(
                log_probs[row, :written],
                None if attention is None else attention[row, :written, :read],
                None if copy is None else copy[row, :written],
                None if first is None else first[row, :written, :read],
            )
    return [results[place] for place in range(len(lengths))]


def _rescore_with_first(
    model: Seq2Seq, pairs: tuple[Tokens, Tokens], shared: None, specials: Specials
) -> tuple[Array | None, ...]:
    """Rescores, and adds the first layer's attention, which a copy with no other layer shows."""
    shallow = jax.tree.map(_first_layer, model, is_leaf=_is_deep)
    return *rescore(model, *pairs, specials.start), rescore(shallow, *pairs, specials.start).attention


def _is_deep(node: Any) -> bool:
    return isinstance(node, TransformerDecoder) and len(node.layers) > 1


def _first_layer(node: Any) -> Any:
    if _is_deep(node):
        node = jax.tree.map(lambda leaf: leaf, node)
        node.layers = nnx.List([node.layers[0]])
    return node
