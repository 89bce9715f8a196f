"""Trains a small Transformer on the synthetic corpus."""

from pathlib import Path
from typing import Any, NamedTuple

from s2sjax.data.locator import Locator
from s2sjax.data.text import read_lines
from s2sjax.demo.grammar import make_pairs
from s2sjax.files import write_whole
from s2sjax.runs.folder import RunFolder
from s2sjax.training.job import train
from s2sjax.training.run_config import RunConfig

_PAIRS = 20_000
_STACK = {"layers": 1, "feedforward": 128}
_CONFIG = {
    "data": {"train": {"path": "synthetic.tsv", "header": False}, "hold_out": {"test": 300}},
    "tokenizer": {"kind": "word"},
    "model": {"width": 64, "encoder": _STACK, "decoder": _STACK, "dropout": 0.0},
    "train": {
        "steps": 350,
        "batch_tokens": 768,
        "optimizer": "muon",
        "learning_rate": 0.01,
        "warmup_steps": 50,
    },
}


class Outcome(NamedTuple):
    translations: list[tuple[str, str]]  # of sentences that training never saw
    scores: dict[str, Any]


def run_demo(folder: RunFolder, scratch: Path) -> Outcome:
    write_whole(scratch / "synthetic.tsv", "".join(f"{a}\t{b}\n" for a, b in make_pairs(_PAIRS)).encode())
    results = train(RunConfig.parse(_CONFIG), folder, Locator(scratch))
    sources, outputs = (read_lines(folder.path / "test" / name) for name in ("source.txt", "output.txt"))
    return Outcome(list(dict.fromkeys(zip(sources, outputs, strict=True))), results["test"])
