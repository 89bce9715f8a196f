"""From lines of text to their outputs, a window of lines at a time, so that any amount streams through."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from s2sjax.data.encoded import padded
from s2sjax.data.tokenizers.base import Source
from s2sjax.inference.engine import Engine, Job
from s2sjax.inference.inspection import inspect_pairs
from s2sjax.inference.shapes import Group, group_by_length, round_up
from s2sjax.inference.task import Demands, Task
from s2sjax.inference.terms import Line
from s2sjax.search.problem import Hypotheses, Request, Terms
from s2sjax.waiting import waiting

_BATCHES_IN_WINDOW = 32


class Output(NamedTuple):
    text: str
    ids: list[int]
    score: float
    log_prob: float
    complete: bool  # false if the length limit cut it


class Result(NamedTuple):
    """The outputs for one line, best first. A blank line has none."""

    line: str
    source: Source
    outputs: list[Output]

    @property
    def text(self) -> str:
        return self.outputs[0].text if self.outputs else ""


def decode_windows(engine: Engine, task: Task, lines: Iterable[str]) -> Iterator[list[Result]]:
    """At a batch size of 1, each line of a stream is answered before the next is read."""
    rows, first = task.config.batch_size, 0
    size = 1 if rows == 1 and not isinstance(lines, Sequence) else rows * engine.devices * _BATCHES_IN_WINDOW
    lines = iter(lines)
    while window := list(itertools.islice(lines, size)):
        if first == 0:
            rows = _rows_for(len(window), engine, task)
        yield _decode_window(engine, task, window, first, rows)
        first += len(window)


def warm_up(engine: Engine, task: Task, source_length: int) -> None:
    """Runs an empty batch of each shape that sources of up to that length can come in."""
    lengths = {round_up(length, fine=engine.minds_padding) for length in range(1, source_length + 1)}
    counts = {
        _rows_for(count, engine, task) for count in range(1, engine.devices * task.config.batch_size + 1)
    }
    for length, rows in itertools.product(lengths, counts):
        [group] = batches([length], rows, engine.devices, engine.minds_padding, task)
        engine.run([_job(task, group._replace(members=[]), [], [], 0, False)])


def batches(lengths: Sequence[int], rows: int, devices: int, fine: bool, task: Task) -> list[Group]:
    def footprint(length: int) -> int:
        return max(length, task.config.beams * task.limit(length) // 8)

    return group_by_length(lengths, rows, devices=devices, fine=fine, footprint=footprint)


def _rows_for(lines: int, engine: Engine, task: Task) -> int:
    """On each device: 1, 4, 16 and so on for a few lines, up to the batch size."""
    doublings = ((lines - 1) // engine.devices).bit_length()
    return min(task.config.batch_size, 1 << (doublings + doublings % 2))


def _decode_window(engine: Engine, task: Task, lines: Sequence[str], first: int, rows: int) -> list[Result]:
    sources = task.encode(lines, first + 1)
    demands = [task.demands(line, number) for number, line in enumerate(lines, first + 1)]
    own_prefixes = any(isinstance(line, Line) for line in lines)
    places = [place for place, line in enumerate(lines) if line.strip()]
    groups = batches(
        [len(sources[place].ids) for place in places], rows, engine.devices, engine.minds_padding, task
    )
    groups = [group._replace(members=[places[member] for member in group.members]) for group in groups]
    with waiting(f"Decoding line {first + 1:,}" + f" to {first + len(lines):,}" * (len(lines) > 1)):
        found = engine.run([_job(task, group, sources, demands, first, own_prefixes) for group in groups])

    results = [Result(line, source, []) for line, source in zip(lines, sources, strict=True)]
    for group, hypotheses in zip(groups, found, strict=True):
        for row, place in enumerate(group.members):
            results[place].outputs.extend(_outputs(task, hypotheses, row, sources[place], demands[place]))
    return results


def _job(
    task: Task,
    group: Group,
    sources: Sequence[Source],
    demands: Sequence[Demands],
    first: int,
    own_prefixes: bool,
) -> Job:
    ids, asked = [sources[place].ids for place in group.members], [demands[place] for place in group.members]
    limits, seeds = np.zeros(group.rows, np.int32), np.zeros((group.rows, 2), np.uint32)
    limits[: len(ids)] = [task.limit(len(source), own.size) for source, own in zip(ids, asked, strict=True)]
    seeds[:, 0], seeds[: len(ids), 1] = task.config.seed, [first + place for place in group.members]
    source = padded(ids or [[0]], group.rows, group.length, task.bundle.tokenizer.specials.pad)
    request = Request(source, limits, seeds)  # type: ignore[arg-type]
    rules = task.rules(group.length, max((own.size for own in asked), default=0))
    # Both get all the room of an output, so that no term or prefix changes a shape.
    if task.glossary:
        request = request._replace(terms=Terms.of([own.terms for own in asked], group.rows, rules.max_length))
    if own_prefixes:
        prefixes = [own.prefix for own in asked] + [None] * (group.rows - len(asked))
        openings = zip(*(task.search.opening(rules.max_length, prefix) for prefix in prefixes), strict=True)
        request = request._replace(openings=tuple(map(np.stack, openings)))  # type: ignore[arg-type]
    return Job(request, rules)


def _outputs(task: Task, found: Hypotheses, row: int, source: Source, demands: Demands) -> Iterator[Output]:
    end = task.bundle.tokenizer.specials.end
    # An end token that was forced at the limit is a cut all the same.
    forced_at = (
        task.limit(len(source.ids), demands.size) if task.search.forced_last_token is not None else None
    )
    for tokens, length, log_prob, score in zip(*(field[row] for field in found), strict=True):
        if ids := tokens[:length].tolist():
            complete = ids[-1] == end and len(ids) != forced_at
            yield Output(task.text(ids, source.own_words), ids, float(score), float(log_prob), complete)


def refined(engine: Engine, task: Task, results: Sequence[Result]) -> list[Result]:
    """After the search, unknown words are replaced, and the outputs to show are chosen."""
    if task.config.replace_unknown:
        results = _with_unknown_words_replaced(engine, task, results)
    return [result._replace(outputs=_chosen(task, result.outputs)) for result in results]


def _chosen(task: Task, outputs: list[Output]) -> list[Output]:
    if task.config.mbr and outputs:
        from s2sjax.metrics.consensus import most_agreed

        best = most_agreed([output.text for output in outputs])
        outputs = [outputs[best], *outputs[:best], *outputs[best + 1 :]]
    return outputs[: task.config.n_best]


def _with_unknown_words_replaced(engine: Engine, task: Task, results: Sequence[Result]) -> list[Result]:
    """Jean et al. 2015, section 3.3: each becomes the source word that had the most attention."""
    tokenizer, unknown = task.bundle.tokenizer, task.bundle.tokenizer.specials.unknown
    results = [result._replace(outputs=list(result.outputs)) for result in results]
    gaps = [
        (result, rank) for result in results for rank, out in enumerate(result.outputs) if unknown in out.ids
    ]
    sources, targets = [r.source.ids for r, _ in gaps], [r.outputs[rank].ids for r, rank in gaps]
    for (result, rank), seen in zip(
        gaps, inspect_pairs(engine, sources, targets, tokenizer.specials), strict=True
    ):
        assert seen.attention is not None
        output, words = result.outputs[rank], result.source.ids[:-1] or [unknown]
        attended = seen.attention[:, : len(words)].argmax(-1)
        ids = [words[place] if i == unknown else i for i, place in zip(output.ids, attended, strict=True)]
        result.outputs[rank] = output._replace(text=task.text(ids, result.source.own_words))
    return results
