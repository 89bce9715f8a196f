"""A run's curves, as `metrics.jsonl` and as TensorBoard events."""

import json
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import SummaryWriter

from s2sjax.data.output import explain_write_faults, write_whole
from s2sjax.errors import UserError


class Journal:
    def __init__(self, run: Path, from_step: int) -> None:
        """Forgets the records after `from_step`: a resumed run makes those steps again."""
        self._path = run / "metrics.jsonl"
        # What follows the last line feed was cut off as it was being written.
        lines = self._path.read_bytes().split(b"\n")[:-1] if self._path.exists() else []
        try:
            kept = [line + b"\n" for line in lines if json.loads(line)["step"] <= from_step]
        except (ValueError, KeyError, TypeError):
            raise UserError(f"{self._path} has a line that is no record; mend or remove that line") from None
        write_whole(self._path, b"".join(kept))
        self._events = SummaryWriter(str(run / "tensorboard"), purge_step=from_step + 1)

    def add(self, step: int, figures: Mapping[str, float]) -> None:
        with explain_write_faults(self._path), self._path.open("a") as stream:
            stream.write(json.dumps({"step": step, **figures}) + "\n")
        for name, value in figures.items():
            self._events.add_scalar(name, value, step)
        self._events.flush()

    def close(self) -> None:
        self._events.close()
