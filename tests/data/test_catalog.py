import functools
import hashlib
import http.server
import os
import threading
from pathlib import Path

import pytest

from s2sjax.data import catalog
from s2sjax.data.catalog import Download, locate
from s2sjax.errors import UserError


@pytest.fixture
def folders(tmp_path, monkeypatch):
    """The config's folder, the working folder and the data folder."""
    made = [tmp_path / name for name in ("config", "work", "data")]
    for folder in made:
        folder.mkdir()
    monkeypatch.chdir(made[1])
    monkeypatch.setenv("S2SJAX_DATA", str(made[2]))
    return made


@pytest.fixture
def published(tmp_path, monkeypatch):
    """The file that a server on loopback offers as the known corpus `toy/a.txt`."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/a.txt"
        monkeypatch.setattr(
            catalog, "DOWNLOADS", {"toy/a.txt": Download(url, hashlib.sha256(b"hi").hexdigest())}
        )
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / "a.txt"
        server.shutdown()


def test_the_config_folder_comes_first_and_the_data_folder_last(folders):
    for folder in reversed(folders):
        (folder / "a.txt").touch()
        assert locate("a.txt", folders[0] / "run.yaml") == str(folder / "a.txt")
        assert locate("a.txt", folders[0]) == str(folder / "a.txt")


@pytest.mark.parametrize("name", ["/absent/a.txt", "gs://bucket/a.txt", "-"])
def test_absolute_paths_and_urls_are_left_alone(name):
    assert locate(name) == name


def test_a_missing_file_is_answered_with_every_place_searched(folders):
    with pytest.raises(UserError) as raised:
        locate("a.txt", folders[0])
    assert all(str(folder) in str(raised.value) for folder in folders)


def test_a_missing_derived_corpus_is_answered_with_its_recipe(folders):
    with pytest.raises(UserError, match="manythings"):
        locate("tatoeba-en-fr/pairs.tsv.gz")


def test_a_known_file_is_downloaded_once(folders, published):
    published.write_bytes(b"hi")
    assert locate("toy/a.txt") == str(folders[2] / "toy/a.txt")
    published.unlink()
    assert Path(locate("toy/a.txt")).read_bytes() == b"hi"


def test_a_failed_download_leaves_nothing_behind(folders, published):
    with pytest.raises(UserError, match="cannot download"):
        locate("toy/a.txt")
    published.write_bytes(b"altered")
    with pytest.raises(UserError, match="SHA-256"):
        locate("toy/a.txt")
    assert not list(folders[2].glob("toy/*"))


def test_the_known_hashes_match_the_real_files():
    folder = Path(os.environ.get("S2SJAX_DATA", "absent"))
    present = [name for name in catalog.DOWNLOADS if (folder / name).exists()]
    if not present:
        pytest.skip("S2SJAX_DATA has no known corpus")
    for name in present:
        assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == catalog.DOWNLOADS[name].sha256
