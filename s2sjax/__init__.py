"""Sequence-to-sequence models in JAX.

`load`, the methods of what it returns, and `UserError` are the public Python interface.
"""

import os
from typing import TYPE_CHECKING, Any

from s2sjax.errors import UserError

if TYPE_CHECKING:
    from s2sjax.inference.generator import Generator

__all__ = ["UserError", "load"]


def load(*models: str | os.PathLike[str], checkpoint: str | int = "best", **options: Any) -> "Generator":
    """Opens a run folder, a Hugging Face model id or a folder in that format. Several make an ensemble.

    `checkpoint` is `best`, `last`, a step, or `last:N` for the mean of the latest N. `options` are
    keys of a config's `decode` section; they become the defaults of every call.
    """
    # Imported here so that `s2sjax --help` does not wait for JAX.
    from s2sjax.inference.generator import Generator
    from s2sjax.inference.loading import open_models

    return Generator(open_models([os.fspath(model) for model in models], str(checkpoint)), **options)
