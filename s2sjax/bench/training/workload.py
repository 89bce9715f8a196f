"""What every trainer in the benchmark is given, through a folder, and what it must offer."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from safetensors.numpy import load_file, save_file


class Rows(NamedTuple):
    """A batch, as plain arrays. `Tokens` says what segments are."""

    source: np.ndarray
    source_segments: np.ndarray
    target: np.ndarray
    target_segments: np.ndarray
    seeds: np.ndarray


class Workload(NamedTuple):
    settings: dict[str, Any]  # the config's model, train and parallel sections, and the vocabulary
    weights: Mapping[str, Any]
    batches: Sequence[Rows]

    def save(self, folder: Path) -> None:
        (folder / "settings.json").write_text(json.dumps(self.settings))
        save_file({name: np.asarray(weight) for name, weight in self.weights.items()}, folder / "weights")
        np.savez(folder / "batches.npz", *(part for rows in self.batches for part in rows))

    @staticmethod
    def load(folder: Path) -> "Workload":
        parts, width = list(np.load(folder / "batches.npz").values()), len(Rows._fields)
        batches = [Rows(*parts[at : at + width]) for at in range(0, len(parts), width)]
        return Workload(
            json.loads((folder / "settings.json").read_text()), load_file(folder / "weights"), batches
        )

    def one_of_each_shape(self) -> list[Rows]:
        return list({(rows.source.shape, rows.target.shape): rows for rows in self.batches}.values())


class Trainer(Protocol):
    def arrangements(self) -> Sequence[str]:
        """The ways in which it can use the machine. The benchmark tries each, and keeps the fastest."""

    def arrange(self, arrangement: str) -> None:
        """Also goes back to the first weights."""

    def train(self, batches: Sequence[Rows]) -> list[float]:
        """An update on each. Returns their losses, once all the work is done."""

    def device_bytes(self) -> int | None:
        """The most memory that it has used on one accelerator."""
