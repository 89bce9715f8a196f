import contextlib
import copy
import errno
import json
import operator
import os
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

from s2sjax import UserError, machine
from s2sjax.data import tokenized as cache
from s2sjax.data.pairs import Pairs
from s2sjax.data.tokenizers.config import TokenizerConfig
from s2sjax.data.workers import map_in_workers
from s2sjax.demo.grammar import make_pairs

PAIRS = [*make_pairs(40), ("Zoë waits.", "Zoë attend.")]
TEXTS = [text for pair in PAIRS[:-1] for text in pair]
WORDS = TokenizerConfig(kind="word").train(TEXTS)


@pytest.fixture(autouse=True)
def one_core(as_if_large, monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 1)


def cached(pairs=PAIRS, tokenizer=WORDS, copying=True, prefix=""):
    corpus = cache.tokenized(Pairs(pairs), tokenizer, copying=copying, prefix=prefix)
    return [[ids.tolist() for ids in np.split(side.ids, side.offsets[1:-1])] for side in corpus]


def plain(pairs=PAIRS, tokenizer=WORDS, copying=True, prefix=""):
    sources = tokenizer.encode_sources([prefix + source for source, _ in pairs])
    targets = tokenizer.encode_targets([target for _, target in pairs], sources if copying else None)
    return [[source.ids for source in sources], targets]


def test_a_corpus_is_tokenised_only_once_by_what_can_be_sent_to_a_worker(monkeypatch):
    tokenizer = TokenizerConfig(vocab_size=100).train(TEXTS)
    monkeypatch.setattr(
        cache, "map_in_workers", lambda work, items: map(pickle.loads(pickle.dumps(work)), items)
    )
    assert cached(tokenizer=tokenizer) == plain(tokenizer=tokenizer)
    monkeypatch.delattr(cache, "map_in_workers")
    assert cached(tokenizer=type(tokenizer)(*tokenizer.files.values())) == plain(tokenizer=tokenizer)


def test_workers_answer_in_order_and_one_that_dies_is_reported(monkeypatch):
    monkeypatch.setattr(machine, "cores", lambda: 2)
    tasks = [partial(time.sleep, 0.05), *(partial(abs, -n) for n in range(20))]
    assert list(map_in_workers(operator.call, tasks)) == [None, *range(20)]
    with pytest.raises(UserError, match="died"):
        list(map_in_workers(os._exit, [1]))


@pytest.mark.parametrize(
    "change",
    [
        {"pairs": PAIRS[::-1]},
        {"tokenizer": TokenizerConfig(kind="word", vocab_size=20).train(TEXTS)},
        {"copying": False},
        {"prefix": "translate: "},
    ],
    ids=lambda change: next(iter(change)),
)
def test_whatever_changes_the_ids_gets_a_cache_of_its_own(change):
    assert cached() == plain() != plain(**change) == cached(**change)


def test_a_tokenizer_that_frames_its_texts_otherwise_gets_a_cache_of_its_own():
    coded = copy.copy(WORDS)
    coded.encode_targets = lambda *given: [[5, *ids] for ids in WORDS.encode_targets(*given)]
    assert cached() != cached(tokenizer=coded) == plain(tokenizer=coded)


def test_what_was_lost_is_reported_from_the_cache_too(caplog):
    for _ in range(2):
        caplog.clear()
        cached(copying=False)
        assert "vocabulary lacks: 2, such as 'Zoë waits.' -> '<unk>" in caplog.text


def test_ids_past_two_bytes_are_kept():
    tokenizer = type(WORDS)(json.dumps([*map(str, range(66_000))]).encode())
    pairs = [("7 8", "9"), ("65999 5", "65998")]
    assert cached(pairs, tokenizer) == [[[7, 8, 3], [65999, 5, 3]], [[9, 3], [65998, 3]]]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b"", lambda b: b[:-40], lambda b: b[:-40] + b"\xff" + b[-39:]],
    ids=["empty", "cut", "byte"],
)
def test_a_damaged_cache_is_made_again(as_if_large, damage):
    cached()
    [path] = as_if_large.glob("*.tokens")
    path.write_bytes(damage(whole := path.read_bytes()))
    assert cached() == plain() and path.read_bytes() == whole


def test_builders_that_no_lock_keeps_apart_all_succeed(as_if_large, monkeypatch):
    all_writing, with_checksum = threading.Barrier(3), cache._with_checksum

    def in_step(arrays):
        for array in arrays:
            all_writing.wait(60)
            yield array

    monkeypatch.setattr(cache, "one_at_a_time", contextlib.nullcontext)
    monkeypatch.setattr(cache, "_with_checksum", lambda arrays: with_checksum(in_step(arrays)))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(cached, [PAIRS] * 3)) == [plain()] * 3
    assert [path.suffix for path in as_if_large.iterdir()] == [".tokens"]


def test_a_full_disk_is_explained_and_leaves_no_cache(as_if_large, monkeypatch):
    def fill_up(*_):
        yield np.zeros(9)
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(cache, "_contents", fill_up)
    with pytest.raises(UserError, match=r"No space left.*XDG_CACHE_HOME"):
        cached()
    assert {path.suffix for path in as_if_large.iterdir()} <= {".lock"}


def test_a_cache_folder_that_cannot_be_made_is_done_without(tmp_path, caplog):
    (tmp_path / "cache").touch()
    assert cached() == plain() and "nothing is cached" in caplog.text
