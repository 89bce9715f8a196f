import pytest

from s2sjax.data import spool
from s2sjax.data.formats import json_records


@pytest.fixture
def as_if_large(tmp_path, monkeypatch):
    """Every corpus goes to disk, in many chunks. Returns the cache's folder."""
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache" / name)
    monkeypatch.setattr(spool, "_MOST_BYTES_IN_MEMORY", 0)
    monkeypatch.setattr(spool, "_CHUNK_ITEMS", 3)
    monkeypatch.setattr(json_records, "_LINES_AT_ONCE", 1)
    return tmp_path / "cache/s2sjax/corpora"
