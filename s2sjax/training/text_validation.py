"""Measures a model's loss on held-out raw text."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from s2sjax.data.text_batches import cut_rows, encode_documents
from s2sjax.data.text_splits import HeldText
from s2sjax.errors import UserError
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.generator import Generator
from s2sjax.inference.inspection import inspect_pairs
from s2sjax.inference.task import Task
from s2sjax.training.preparation import denoising_for

_ROWS_AT_ONCE = 256  # whose attention comes back to the host


def distinct_names(names: Sequence[str]) -> list[str]:
    """Adds its place to each held-out set's name that another has too."""
    return [name + f" ({place})" * (names.count(name) > 1) for place, name in enumerate(names)]


class HeldOutText:
    """The text of a validation or test set, as rows whose noise is the same for every seed and step."""

    def __init__(self, split: str, sets: Sequence[HeldText], bundle: Bundle) -> None:
        self.split = split
        names = distinct_names([os.path.basename(each.config.name.rstrip("/")) for each in sets])
        self.rows = {name: _rows(each, bundle) for name, each in zip(names, sets, strict=True)}
        self._signatures = {
            name: f"objective:{config.objective}|length:{config.length}|rows:{len(self.rows[name])}"
            for name, (config, _) in zip(names, sets, strict=True)
        }

    def figures(self, generator: Generator, *, alone: bool) -> dict[str, float]:
        """Gives a validation's figures. Text has the plain name `loss` if it is `alone`, with no pairs."""
        whole, own = self._losses(generator)
        named = {f"loss {name}": loss for name, loss in own.items() if len(own) > 1 or not alone}
        return {"loss": whole, **named} if alone else named

    def with_results(self, results: dict[str, Any], generator: Generator) -> dict[str, Any]:
        """Adds the losses to a run's results, as a set's own scores if the split has any other set."""
        whole, own = self._losses(generator)
        sets = {name: {"loss": {"score": own[name], "signature": self._signatures[name]}} for name in own}
        signature = " ".join(dict.fromkeys(self._signatures.values()))
        if self.split in results or len(sets) > 1:
            results = results | {(key := f"{self.split}_sets"): results.get(key, {}) | sets}
        return {self.split: {"loss": {"score": whole, "signature": signature}}} | results

    def _losses(self, generator: Generator) -> tuple[float, dict[str, float]]:
        """Measures the loss for each target token: of all sets, and of each."""
        task = Task.of(generator.bundle, {"raw": True, "precision": "float32"})
        engine, rows = generator.engine(task), [row for own in self.rows.values() for row in own]

        def measure(own: slice) -> list[float]:
            parts = (rows[own][at : at + _ROWS_AT_ONCE] for at in range(0, len(rows[own]), _ROWS_AT_ONCE))
            views = (view for part in parts for view in inspect_pairs(engine, *zip(*part, strict=True)))
            return [-float(view.log_probs.sum()) for view in views]

        losses = iter(generator.divided(task, measure, rows))
        sums = {name: np.sum([(next(losses), len(t)) for _, t in own], 0) for name, own in self.rows.items()}
        loss, tokens = np.sum([*sums.values()], 0)
        return float(loss / tokens), {name: float(loss / tokens) for name, (loss, tokens) in sums.items()}


def _rows(held: HeldText, bundle: Bundle) -> list[tuple[list[int], list[int]]]:
    """Joins the documents into rows, takes as many as are wanted at even steps, and adds their noise."""
    denoising = denoising_for(held.config, bundle)
    texts = cut_rows(encode_documents(bundle.tokenizer, held.documents), denoising.text_length)
    if not (count := min(held.config.rows, len(texts))):
        raise UserError(f"{held.config.name} holds no text")
    pairs = (denoising(texts[row * len(texts) // count], np.random.default_rng(row)) for row in range(count))
    return [(source.tolist(), target.tolist()) for source, target in pairs]
