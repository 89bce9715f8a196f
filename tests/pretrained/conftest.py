import functools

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
