"""Tells the files that s2sjax wrote in a run folder from a user's own, which it never removes or replaces.

A `config.yaml` proves nothing, since users copy it. A run begins by marking its empty folder, and then
writes the hashes of its pairs, or for a student the record of its teacher.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from s2sjax.errors import UserError
from s2sjax.files import read_bytes

MARK = ".s2sjax-run"

# What a run writes anew each time that it starts from step 0.
_RENEWED = re.compile(
    r"tokenizer\.model|vocabulary\.json|seen\.npz|metrics\.jsonl|tensorboard/events\.out\.tfevents\.\d+\.\d{6}"
    r"|(valid|test)/(source|reference(-\d+)?|output)\.txt"
    r"|pretrained/((generation_|tokenizer_)?config|tokenizer|vocab|added_tokens|special_tokens_map|origin)\.json"
    r"|pretrained/(merges\.txt|chat_template\.jinja|(spiece|sentencepiece\.bpe)\.model|(source|target)\.spm)"
)
_KEPT = re.compile(r"config\.yaml|data\.json|(report|comparison)\.html|checkpoints/(unreadable-)?\d.*")
_TRANSLATIONS = re.compile(r"distilled/(teacher\.json|\d+-\d{9}\.jsonl)")
_FOLDERS = ("checkpoints", "distilled", "pretrained", "tensorboard", "test", "valid")


def leftovers(folder: Path) -> list[Path]:
    """Lists what an attempt that reached no checkpoint has left, and refuses a folder with others' files.

    In a marked folder, those may lie at the top, where they are in no run's way.
    """
    if folder.is_file():
        raise UserError(f"{folder} is a file; name a new or empty folder for the run")
    names = sorted(_names(folder)) if folder.is_dir() else []
    has_begun = "data.json" in names and _holds_hashes(folder / "data.json")
    is_student = "distilled/teacher.json" in names
    marked = (has_begun or is_student) and (folder / MARK).exists()
    for name in names:
        if is_student and (_TRANSLATIONS.fullmatch(name) or name == "config.yaml"):
            allowed = True
        elif _RENEWED.fullmatch(name) or _KEPT.fullmatch(name):
            allowed = has_begun
        else:
            allowed = marked and name.partition("/")[0] not in _FOLDERS
        if not allowed:
            raise UserError(
                f"{folder} holds other files, such as {name}, and no checkpoint of a run; "
                "name a new or empty folder with --out"
            )
    return [folder / name for name in names if _RENEWED.fullmatch(name)]


def _names(folder: Path) -> Iterator[str]:
    """Lists a folder, with the contents of a run's own subfolders in their place."""
    for entry in _visible(folder):
        if entry.name in _FOLDERS and entry.is_dir():
            yield from (f"{entry.name}/{inner.name}" for inner in _visible(entry))
        else:
            yield entry.name


def _visible(folder: Path) -> list[Path]:
    # A bucket may list a folder inside itself.
    return [entry for entry in folder.iterdir() if entry != folder and not entry.name.startswith(".")]


def _holds_hashes(path: Path) -> bool:
    try:
        return bool(re.fullmatch("[0-9a-f]{32,64}", json.loads(read_bytes(path))["train"]))
    except (ValueError, KeyError, TypeError, RecursionError):
        return False
