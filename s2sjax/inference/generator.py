"""The one way from texts to a model's outputs."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax

from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import LENGTH_KEYS
from s2sjax.inference.decoding import decode
from s2sjax.inference.engine import Engine
from s2sjax.inference.inspection import inspected
from s2sjax.inference.results import Input, Output, Result
from s2sjax.inference.shapes import rows_for
from s2sjax.inference.task import Task
from s2sjax.inference.unknowns import with_unknowns_filled
from s2sjax.waiting import waiting

_BATCHES_IN_WINDOW = 32

_log = logging.getLogger(__name__)


class Generator:
    """Decodes with one model, under any options.

    Args:
        bundle: The model and its tokenizer.
        cached: Whether converted weights are kept on disk, for a model that will be opened again.
        one_precision: Whether to let go of the original weights once they are converted, to save memory.
        engine: The class that runs the searches.
    """

    def __init__(
        self,
        bundle: Bundle,
        *,
        cached: bool = True,
        one_precision: bool = False,
        engine: type[Engine] = Engine,
    ) -> None:
        # Tasks get the model's shapes alone, so that none of them keeps the weights alive.
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), bundle.model)
        self.bundle, self.model = bundle._replace(model=shapes) if one_precision else bundle, bundle.model
        self._cached, self._engine_class = cached, engine
        self._engines: dict[str, Engine] = {}
        self._dropped: set[str] = set()  # inherited limits, of which the user has been told

    def task(self, *options: Mapping[str, Any]) -> Task:
        """Resolves layers of options over the model's own, and says which earlier ones they set aside."""
        task, layers = Task.of(self.bundle, *options), [*self.bundle.defaults, *options]
        config = task.config
        for key in LENGTH_KEYS - config.model_fields_set - self._dropped:
            if given := [layer[key] for layer in layers if layer.get(key)]:
                self._dropped.add(key)
                [other] = LENGTH_KEYS - {key}
                _log.warning(
                    f"The model's {key} of {given[-1]} is dropped, since {other} is {getattr(config, other)}"
                )
        if "glossary" not in config.model_fields_set and any(layer.get("glossary") for layer in layers):
            _log.warning(f"The glossary is set aside, since the strategy is {config.strategy} and not beam")
        return task

    def run(self, task: Task, inputs: Iterable[Input]) -> Iterator[Result]:
        """Yields each input's result, in order, reading one window of inputs ahead.

        At a batch size of 1, each input of a stream is answered before the next is read.
        """
        engine, batch_size = self.engine(task), task.config.batch_size
        is_interactive = batch_size == 1 and not isinstance(inputs, Sequence)
        size = 1 if is_interactive else batch_size * engine.devices * _BATCHES_IN_WINDOW
        inputs, rows = iter(inputs), 0
        while window := list(itertools.islice(inputs, size)):
            rows = rows or rows_for(len(window), engine.devices, batch_size)  # so that windows share shapes
            first, last = window[0].line, window[-1].line
            with waiting(f"Decoding line {first:,}" + f" to {last:,}" * (last > first)):
                results = with_unknowns_filled(engine, task, decode(engine, task, window, rows))
                results = [result._replace(outputs=_chosen(task, result.outputs)) for result in results]
                results = inspected(engine, results)
            yield from results

    def engine(self, task: Task) -> Engine:
        """The weights in the task's precision, on the devices."""
        precision = task.config.precision
        if precision not in self._engines:
            specials = self.bundle.tokenizer.specials
            self._engines[precision] = self._engine_class(self.model, specials, precision, keep=self._cached)
            self.model = self.bundle.model
        return self._engines[precision].with_specials(task.bundle.tokenizer.specials)


def _chosen(task: Task, outputs: list[Output]) -> list[Output]:
    """The outputs to show, best first."""
    if task.config.mbr and outputs:
        from s2sjax.metrics.sacre import most_agreed

        best = most_agreed([output.text for output in outputs])
        outputs = [outputs[best], *outputs[:best], *outputs[best + 1 :]]
    return outputs[: task.config.n_best]
