"""Which cache folders are trusted, and what becomes of a damaged entry."""

import logging
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from s2sjax import UserError, disk_cache, machine
from s2sjax.cloud.launch.job import launch_folder
from s2sjax.data import catalog, spool

JAX_CACHE, XLA_CACHES = "JAX_COMPILATION_CACHE_DIR", "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"


@pytest.fixture
def home(tmp_path, monkeypatch):
    """Its cache is reached through a link, and holds one entry."""
    for name in ("home", "disk/cache"):
        (tmp_path / name).mkdir(parents=True, mode=0o700)
    (tmp_path / "home/.cache").symlink_to("../disk/cache")
    monkeypatch.setattr(machine, "cache_folder", lambda: tmp_path / "home/.cache/s2sjax")
    own = (JAX_CACHE, XLA_CACHES, "S2SJAX_DATA")
    monkeypatch.setattr(os, "environ", {k: v for k, v in os.environ.items() if k not in own})
    disk_cache.write("entry", b"code")
    assert is_used()
    yield tmp_path
    logging.captureWarnings(False)


def is_used():
    return (kept := disk_cache.read("entry")) is not None and kept.tobytes() == b"code"


def with_group(monkeypatch, group_id, *members):
    """Gives every file and the user that group, which bears the user's name."""
    lstat = os.lstat

    def regrouped(path):
        status = lstat(path)
        return os.stat_result((*status[:5], group_id, *status[6:]))

    monkeypatch.setattr("pathlib.Path.lstat", regrouped)
    monkeypatch.setattr("pwd.getpwuid", lambda _: SimpleNamespace(pw_name="ada", pw_gid=group_id))
    monkeypatch.setattr("grp.getgrgid", lambda _: SimpleNamespace(gr_name="ada", gr_mem=members))


@pytest.mark.parametrize(
    ("name", "mode"),
    [
        *((name, 0o757) for name in ("home", "disk", "disk/cache", "disk/cache/s2sjax")),
        ("disk", 0o770),
        ("disk/cache/s2sjax", 0o1777),
    ],
)
def test_no_cache_is_used_where_others_can_write_and_one_line_says_so(home, monkeypatch, caplog, name, mode):
    with_group(monkeypatch, 1000, "bob")
    (home / name).chmod(mode)
    before = set(home.rglob("*"))
    disk_cache.write("other", b"code")
    machine._set_compilation_cache(training=True)
    assert not is_used() and JAX_CACHE not in os.environ
    assert not any(folder.is_relative_to(home) for folder in (spool.cache_folder(), catalog.data_folder()))
    with pytest.raises(UserError, match="another user can write"):
        launch_folder()
    assert set(home.rglob("*")) == before
    [line] = caplog.messages
    assert "not used, since other users can write to" in line and f"{name} " in line


def test_another_users_cache_is_not_used(home, monkeypatch, caplog):
    user = os.geteuid()
    monkeypatch.setattr(os, "geteuid", lambda: user + 1)
    assert not is_used() and "another user owns" in caplog.text


def test_an_open_folder_or_entry_inside_the_cache_is_not_read(home):
    entry = home / "disk/cache/s2sjax/decoding/entry"
    entry.chmod(0o666)
    assert not is_used()
    disk_cache.write("entry", b"code")
    assert is_used()
    entry.parent.chmod(0o1777)
    assert not is_used()


def test_a_sticky_parent_and_a_group_of_one_are_safe(home, monkeypatch):
    (home / "disk/cache").chmod(0o1777)
    (home / "disk/cache/s2sjax").chmod(0o775)
    with_group(monkeypatch, 1000)
    assert is_used()
    with_group(monkeypatch, 0)
    assert not is_used()


def test_a_cache_made_under_an_open_umask_is_used(home, monkeypatch):
    monkeypatch.setattr(machine, "cache_folder", lambda: home / "new/s2sjax")
    before = os.umask(0)
    try:
        disk_cache.write("entry", b"code")
    finally:
        os.umask(before)
    assert is_used()


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda _: bytes(4), lambda x: bytes(len(x)), lambda x: x[:-1], lambda x: x[:-1] + b"E"],
)
def test_a_damaged_entry_is_missing(home, damage):
    entry = home / "disk/cache/s2sjax/decoding/entry"
    entry.with_name("other").write_bytes(entry.read_bytes())
    entry.write_bytes(damage(entry.read_bytes()))
    assert disk_cache.read("entry") is None and disk_cache.read("other") is None


def test_xlas_fatal_cache_stays_off_and_a_home_that_cannot_be_written_gets_no_cache(home, monkeypatch):
    machine._set_compilation_cache(training=True)
    assert os.environ.pop(JAX_CACHE).endswith("training") and os.environ[XLA_CACHES] == "none"
    (home / "file").touch()
    monkeypatch.setattr(machine, "cache_folder", lambda: home / "file/s2sjax")
    machine._set_compilation_cache(training=True)
    assert JAX_CACHE not in os.environ


@pytest.mark.parametrize(("mode", "kept"), [(0o755, True), (0o777, False)])
def test_a_compilation_cache_that_the_user_names_must_be_safe_too(home, mode, kept):
    (home / "disk").chmod(mode)
    os.environ[JAX_CACHE] = str(home / "disk")
    machine._set_compilation_cache(training=False)
    assert (JAX_CACHE in os.environ) == kept


def test_a_compiled_step_that_is_damaged_is_replaced_and_other_warnings_still_show(tmp_path):
    program = """
import os, pathlib, warnings
from s2sjax import machine
machine.prepare_process()
import jax
def compiled():
    jax.jit(lambda x: x + 1)(1)
    [entry] = pathlib.Path(os.environ["JAX_COMPILATION_CACHE_DIR"]).glob("*-cache")
    return entry
compiled().write_bytes(b"damaged")
print(compiled().stat().st_size)
warnings.warn("another matter")
"""
    variables = {JAX_CACHE: str(tmp_path), "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    done = subprocess.run(
        [sys.executable, "-c", program],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=True,
    )
    assert int(done.stdout) > len("damaged")
    assert "another matter" in done.stderr and "Error reading" not in done.stderr
