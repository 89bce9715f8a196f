"""Sorts a window of inputs into batches, searches them, and reads the outputs back."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from s2sjax.data.encoded import padded
from s2sjax.data.tokenizers.base import Source
from s2sjax.inference.engine import Engine, Job
from s2sjax.inference.results import Input, Output, Result
from s2sjax.inference.shapes import Group, group_by_length, round_up, rows_for
from s2sjax.inference.task import Constraints, Task
from s2sjax.search.problem import Hypotheses, Request, Terms
from s2sjax.search.rules import opening

_PART_STRIDE = 0x9E3779B9  # odd, so that each sentence of a line has a seed of its own


class _Row(NamedTuple):
    """An input as the search takes it."""

    input: Input
    source: Source
    constraints: Constraints


def decode(engine: Engine, task: Task, inputs: Sequence[Input], batch_size: int) -> list[Result]:
    """Searches each input that is not blank. `batch_size` is for one device."""
    rows = list(map(_Row, inputs, task.sources(inputs), map(task.constraints, inputs)))
    places = [place for place, row in enumerate(rows) if row.input.text.strip()]
    outputs = dict(zip(places, _search(engine, task, [rows[i] for i in places], batch_size), strict=True))
    if roomier := task.with_stated_limit():
        cut = [place for place in places if any(not output.complete for output in outputs[place])]
        batch_size = rows_for(len(cut), engine.devices, batch_size)
        outputs |= zip(cut, _search(engine, roomier, [rows[i] for i in cut], batch_size), strict=True)
    return [Result(row.input, row.source, outputs.get(place, [])) for place, row in enumerate(rows)]


def warm_up(engine: Engine, task: Task, source_length: int) -> None:
    """Runs an empty batch of each shape that sources of up to that length can come in."""
    most = task.config.batch_size
    lengths = {round_up(length, fine=engine.fine_shapes) for length in range(1, source_length + 1)}
    counts = {rows_for(count, engine.devices, most) for count in range(1, engine.devices * most + 1)}
    for length, count in itertools.product(lengths, counts):
        [group] = batches([length], count, engine.devices, engine.fine_shapes, task)
        engine.run([make_job(task, group, [], 0)])


def batches(lengths: Sequence[int], rows: int, devices: int, fine: bool, task: Task) -> list[Group]:
    """Groups sources by length, with fewer rows where the outputs take much memory."""

    def footprint(length: int) -> int:
        return max(length, task.config.beams * task.limit(length) // 8)

    return group_by_length(lengths, rows, devices=devices, fine=fine, footprint=footprint)


def _search(engine: Engine, task: Task, rows: Sequence[_Row], batch_size: int) -> list[list[Output]]:
    """Each row's outputs. The rows of a batch share their minimum length."""
    minimums = [task.min_length(row.source) for row in rows]
    members, jobs = [], []
    for minimum in set(minimums):
        places = [place for place, own in enumerate(minimums) if own == minimum]
        lengths = [len(rows[place].source.ids) for place in places]
        for group in batches(lengths, batch_size, engine.devices, engine.fine_shapes, task):
            members.append([places[member] for member in group.members])
            jobs.append(make_job(task, group, [rows[place] for place in members[-1]], minimum))
    outputs: list[list[Output]] = [[] for _ in rows]
    for places, found in zip(members, engine.run(jobs), strict=True):
        for index, place in enumerate(places):
            outputs[place] += _outputs(task, found, index, rows[place])
    return outputs


def make_job(task: Task, group: Group, rows: Sequence[_Row], min_length: int) -> Job:
    """Lays the rows out as one batch of the group's shape. With no rows, the batch is all padding."""
    limits, seeds = np.zeros(group.rows, np.int32), np.zeros((group.rows, 2), np.uint32)
    for index, row in enumerate(rows):
        limits[index] = task.limit(len(row.source.ids), row.constraints.size)
        seeds[index] = (task.config.seed + row.input.part * _PART_STRIDE) % 2**32, row.input.line - 1
    pad = task.bundle.tokenizer.specials.pad
    source = padded([row.source.ids for row in rows] or [[0]], group.rows, group.length, pad)
    request = Request(source, limits, seeds)  # type: ignore[arg-type]
    asked = [row.constraints for row in rows]
    rules = task.rules(group.length, max((own.size for own in asked), default=0), min_length)
    # Both get all the room of an output, so that no term or prefix changes a shape.
    if task.config.glossary is not None:
        request = request._replace(terms=Terms.of([own.terms for own in asked], group.rows, rules.max_length))
    if any(own.prefix is not None for own in asked):
        prefixes = [own.prefix for own in asked] + [None] * (group.rows - len(asked))
        openings = zip(*(opening(task.search, rules.max_length, prefix) for prefix in prefixes), strict=True)
        request = request._replace(openings=tuple(map(np.stack, openings)))  # type: ignore[arg-type]
    return Job(request, rules)


def _outputs(task: Task, found: Hypotheses, index: int, row: _Row) -> Iterator[Output]:
    end, limit = task.bundle.tokenizer.specials.end, task.limit(len(row.source.ids), row.constraints.size)
    # An end token that was forced at the limit is a cut all the same.
    forced_at = None if task.search.forced_last_token is None else limit
    for tokens, length, log_prob, score in zip(*(field[index] for field in found), strict=True):
        if ids := tokens[:length].tolist():
            complete = ids[-1] == end and len(ids) != forced_at
            yield Output(task.text(ids, row.source), ids, float(score), float(log_prob), complete)
