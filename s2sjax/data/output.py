"""Refuses an output file that would destroy an input or a part of a model."""

import itertools
import re
from collections.abc import Iterable
from pathlib import Path

from s2sjax.errors import UserError
from s2sjax.files import absolute, explain_write_faults, file_identity, split_zip

_HUB_FILES = (
    r"(generation_|tokenizer_)?config\.json|(tokenizer|vocab|added_tokens|special_tokens_map)\.json"
    r"|merges\.txt|spiece\.model|(source|target)\.spm|model.*\.safetensors(\.index\.json)?"
)
_RUN_FILES = (
    r"config\.yaml|tokenizer\.model|(vocabulary|data|results)\.json|metrics\.jsonl|seen\.npz"
    r"|(checkpoints|pretrained)/.+|(valid|test)/(source|reference).*\.txt"
)
# The files by which a model's folder is known, and those that belong to it. Others may be kept beside them.
_MODEL_FOLDERS = (
    (("config.yaml", "data.json"), _RUN_FILES),
    (("config.json", "model.safetensors"), _HUB_FILES),
    (("config.json", "model.safetensors.index.json"), _HUB_FILES),
)


def check_apart(output: str | None, inputs: Iterable[str | None]) -> None:
    """Refuses an output that would destroy an input or a model. `-` is standard input or output."""
    if not output:
        return
    written = file_identity(output, stream=1)
    if written and any(name and file_identity(split_zip(name)[0], stream=0) == written for name in inputs):
        shown = "standard output" if output == "-" else output
        raise UserError(f"{shown} is also an input, and would be lost; name another file for the output")
    if output != "-" and (model := _model_holding(output)):
        raise UserError(f"{output} is a part of the model in {model}; name another file for the output")


def _model_holding(name: str) -> Path | None:
    """Finds the model's folder of which `name` is a part."""
    paths = [absolute(name), absolute(name, follow_links=True)]  # the files of the Hub's cache are links
    for path, (signs, own) in itertools.product(paths, _MODEL_FOLDERS):
        folder = path
        while (folder := folder.parent) != folder.parent:
            inner = str(path).removeprefix(f"{folder}/")
            with explain_write_faults(name):
                if re.fullmatch(own, inner) and all((folder / sign).exists() for sign in signs):
                    return folder
    return None
