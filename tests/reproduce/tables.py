"""A tiny table on the synthetic corpus, which uses all that a table can."""

import contextlib
from unittest import mock

import yaml

from s2sjax.demo.grammar import make_pairs
from s2sjax.tables.run import TableOptions, reproduce
from s2sjax.tables.table_file import read_table
from tests.jobs import STACK, write_pairs


def tiny_table(folder, **changes):
    write_pairs(folder / "train.tsv", make_pairs(600))
    data = {
        "train": {"path": "train.tsv", "header": False},
        "test": write_pairs(folder / "test.tsv", make_pairs(32, seed=1)),
        "drop_overlap": False,
    }
    train = {"steps": 40, "batch_tokens": 400, "learning_rate": 0.02, "warmup_steps": 10}
    return {
        "title": "A toy",
        "paper": "A paper, Table 1",
        "recipe": {
            "data": data,
            "tokenizer": {"kind": "word"},
            "model": {"width": 32, "encoder": STACK, "decoder": STACK, "dropout": 0},
            "train": train | {"checkpoint_every": 20},
            "decode": {"strategy": "greedy", "max_length": 20},
        },
        "columns": {"bleu": {"title": "BLEU"}},
        "baseline": "copy",
        "rows": {
            "copy": {"title": "The source", "recipe": {"system": "lead"}, "unchecked": {"bleu": 1.5}},
            "model": {"title": "A model", "published": {"bleu": 12.25}},
            "mean": {"title": "Its last two checkpoints", "recipe": {"checkpoint": "last:2"}},
            "pair": {"title": "Two models", "recipe": {"ensemble": 2}},
            "other": {"title": "Another system", "quoted": True, "published": {"bleu": 33.3}},
        },
        "plots": {"length": {"y": "bleu", "band": 3}},
        "small": {"recipe": {"test_pairs": 8}},
    } | changes


def saved(table, folder, name="toy.yaml"):
    (folder / name).write_text(yaml.safe_dump(table, sort_keys=False), "utf-8")
    return folder / name


def run(path, out, scale="full", *, pictures=False, **options):
    with contextlib.ExitStack() as stack:
        # Freeing memory takes a third of a second a cell, and every later test would compile anew.
        stack.enter_context(mock.patch("s2sjax.tables.runner._free_memory"))
        if not pictures:
            stack.enter_context(mock.patch("s2sjax.tables.plots.draw", return_value=()))
        return reproduce(read_table(path, scale), path, str(out), TableOptions(**options))
