"""What is compiled, converted and kept."""

import logging
import os

import numpy as np
import pytest

import s2sjax
from s2sjax import disk_cache
from s2sjax.inference import engine, programs
from s2sjax.kernels import library, packing
from tests.inference.test_generator import SOURCES, TARGETS
from tests.models.zoo import CONFIGS, randomised


@pytest.fixture
def cache(tmp_path, monkeypatch):
    library.load()
    monkeypatch.setattr("s2sjax.machine.cache_folder", lambda: tmp_path)
    monkeypatch.setattr(programs, "_programs", type(programs._programs)())
    return tmp_path / "decoding"


@pytest.fixture
def traces(monkeypatch):
    """The name of each function that is traced."""
    seen, real = [], engine.on_mesh

    def on_mesh(function, mesh):
        seen.append(function.func.__name__)
        return real(function, mesh)

    monkeypatch.setattr(engine, "on_mesh", on_mesh)
    return seen


def test_after_warming_up_no_number_token_or_count_of_lines_compiles_anything(trained, cache, traces):
    model = s2sjax.load(trained, batch_size=3, max_length=20, raw=True)
    model.warm_up(32)
    assert traces.count("_advance") == traces.count("_search") == 2  # for one line, and for three
    assert "_resize" in traces
    traces.clear()
    for options in (
        {"alpha": 0.123, "beam_threshold": 2.0},
        {"min_length": 3, "max_length": 17},
        {"target_prefix": "La reine", "banned_words": ["pas"]},
        {"forced_first_token": 5, "forced_last_token": 3},
    ):
        for count in (1, 2, 40):
            model.generate(SOURCES[:count], **options)
    assert not traces
    for temperature, k, p in ((0.5, 5, 0.9), (1.5, 7, 0.3)):
        model.generate(TARGETS[:1], temperature=temperature, top_k=k, top_p=p)
    assert traces == ["_search"]


def test_a_second_start_neither_traces_nor_converts_and_damage_is_mended(trained, cache, traces, monkeypatch):
    def start():
        programs._programs.clear()
        return s2sjax.load(trained, precision="int8", raw=True).generate(SOURCES[:3])

    first, each = start(), len(traces)
    with monkeypatch.context() as patch:
        patch.delattr(packing, "_fill")
        assert start() == first and len(traces) == each
    entries = {path: path.read_bytes() for path in cache.iterdir()}
    assert sorted(path.name.partition("-")[0] for path in entries) == ["program"] * each + ["weights"]
    for path in entries:
        path.write_bytes(bytes(4))  # which is the CRC of nothing
    assert start() == first and len(traces) == 2 * each
    assert start() == first and len(traces) == 2 * each
    for path, content in entries.items():
        disk_cache.write(path.name, content[4 : len(content) // 2])
    assert start() == first and len(traces) == 3 * each


def test_other_weights_or_settings_are_not_mistaken_for_those_that_were_kept(cache):
    def packed(seed):
        matrix = packing.Matrix(np.random.default_rng(seed).normal(size=(4, 4)).astype("f"), None, False)
        return packing.pack([matrix], "float32", keep=True)[0].weight

    assert (packed(0) == packed(0)).all() and (packed(0) != packed(1)).any()
    config = CONFIGS["transformer"]
    variants = [config, config | {"scale_embeddings": False}]
    variants += [
        config | {"decoder": config["decoder"] | keys} for keys in ({"heads": 4}, {"activation": "silu"})
    ]
    assert len({engine._describe(randomised(variant)) for variant in [*variants, config]}) == len(variants)


def test_what_is_kept_is_bounded_and_the_least_recently_used_goes_first(trained, cache, monkeypatch):
    monkeypatch.setattr(disk_cache, "MOST_BYTES", 350)
    for age, key in enumerate("abc"):
        disk_cache.write(key, bytes(100))
        os.utime(cache / key, (age, age))
    disk_cache.read("a")
    disk_cache.write("d", bytes(100))
    assert sorted(path.name for path in cache.iterdir()) == ["a", "c", "d"]

    monkeypatch.setattr(programs, "MOST_IN_MEMORY", 1)
    s2sjax.load(trained, strategy="greedy", batch_size=1).warm_up()
    assert len(programs._programs) == 1


def test_with_no_compiler_and_no_cache_the_plain_path_runs_and_one_line_says_so(
    trained, tmp_path, monkeypatch, caplog
):
    expected = s2sjax.load(trained).generate(SOURCES)
    (tmp_path / "file").touch()
    monkeypatch.setattr("s2sjax.machine.cache_folder", lambda: tmp_path / "file")
    monkeypatch.setattr(library, "_load", library.functools.cache(library._load.__wrapped__))
    monkeypatch.setenv("CXX", "no-such-compiler")
    with caplog.at_level(logging.INFO, "s2sjax"):
        assert s2sjax.load(trained).generate(SOURCES) == expected
    [line] = [message for message in caplog.messages if "kernels" in message]
    assert "no-such-compiler" in line and "\n" not in line
