import functools
import json
import shutil

import pytest


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Gives a family's folder, and transformers' model and tokenizer for it."""
    from tests.pretrained.checkpoints import make_checkpoint

    @functools.cache
    def of(family):
        folder = tmp_path_factory.mktemp("checkpoint")
        return folder, *make_checkpoint(family, folder)

    return of


@pytest.fixture
def copy(checkpoint, tmp_path):
    """Gives a copy of a family's folder, with keys changed in the JSON files that the arguments name."""

    def of(family, **changes):
        folder = shutil.copytree(checkpoint(family)[0], tmp_path / "model")
        for name, keys in changes.items():
            path = folder / f"{name}.json"
            path.write_text(json.dumps(json.loads(path.read_text()) | keys))
        return folder

    return of
