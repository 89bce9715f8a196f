"""Writes an export's folder, whole or not at all."""

import contextlib
import json
import logging
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from s2sjax.drafts import draft_in, remove_abandoned_drafts
from s2sjax.errors import UserError
from s2sjax.export import for_ctranslate2, for_transformers, stablehlo, tokenizer
from s2sjax.files import explain_write_faults
from s2sjax.inference.config import HARDWARE_KEYS, DecodeConfig
from s2sjax.inference.loading import is_run, open_models
from s2sjax.inference.task import Task
from s2sjax.models.weights import named_weights
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.hub import find_folder
from s2sjax.pretrained.weights import as_safetensors
from s2sjax.runs.folder import RunFolder
from s2sjax.waiting import waiting

_log = logging.getLogger(__name__)

_DRAFT = "export"
# The settings that every format carries, or that say only how fast to get an output.
_NEVER_MISSED = {
    *("prefix", "source_language", "target_language", "keep_special_tokens"),
    *(*HARDWARE_KEYS, "fast", "early_stop", "transformers_stop", "raw"),
}
_VALUES_NEVER_MISSED = {
    "strategy": ("greedy", "sample"),
    "length_penalty": ("none",),
    "beam_rule": ("transformers",),
    "split_sentences": (False,),
    "translation": (False,),
}


def export_models(
    names: Sequence[str], out: Path, runtime: str = "transformers", checkpoint: str = "best", **options: Any
) -> None:
    """Exports a model or an ensemble to `out`. `options` override the model's own decoding options."""
    with _drafting(out) as draft:
        bundle = open_models(names, checkpoint)
        task = Task(bundle, Task.of(bundle, options).config)  # with a checkpoint's limits as they stand
        with waiting(f"Exporting for {runtime}"):
            if runtime == "transformers" and (description := _description(names)):
                _write_as_it_came(task, draft, description, [*bundle.defaults[1:], options])
            else:
                convert(task, draft, runtime)
    task.bundle.tagged.warn(task.config.prefix)


def convert(task: Task, folder: Path, runtime: str) -> None:
    vocabulary, prefix = tokenizer.write(task, folder), task.bundle.tagged("", task.config.prefix)
    if runtime == "transformers":
        for_transformers.write(task, folder, prefix)
        if prefix:
            _log.warning(f"The model expects {prefix!r} before every source. It is in model.config.prefix.")
        return _name_missing(task.config, for_transformers.CARRIED)
    if runtime == "ctranslate2":
        settings, carried = for_ctranslate2.write(task, folder, vocabulary), for_ctranslate2.CARRIED
    else:
        settings, carried = stablehlo.write(task, folder), stablehlo.CARRIED
    (folder / "decoding.json").write_text(json.dumps({"prefix": prefix, **settings}, indent=2))
    _name_missing(task.config, carried)


def _description(names: Sequence[str]) -> Description | None:
    """Returns the description of a lone model in the Hugging Face format, or None for any other."""
    name, *others = names
    if others or (is_run(name) and not RunFolder(name).is_described()):
        return None
    return Description(RunFolder(name).pretrained if is_run(name) else find_folder(name))


def _write_as_it_came(
    task: Task, folder: Path, description: Description, chosen: Sequence[Mapping[str, Any]]
) -> None:
    """Writes a pretrained model in its own architecture, with the `chosen` options over its own."""
    keys = sorted({key for layer in chosen for key in layer} - HARDWARE_KEYS)
    files = description.exported_files(task.config.model_dump(mode="json"), keys)
    files["model.safetensors"] = as_safetensors(description, named_weights(task.bundle.model))
    for name, content in files.items():
        (folder / name).write_bytes(content)


def _name_missing(config: DecodeConfig, carried: Collection[str]) -> None:
    changed = config.model_dump(exclude_defaults=True, exclude={*carried, *_NEVER_MISSED})
    if missing := [key for key, value in changed.items() if value not in _VALUES_NEVER_MISSED.get(key, ())]:
        _log.warning(f"These decode settings are not in the export: {', '.join(missing)}")


@contextlib.contextmanager
def _drafting(out: Path) -> Iterator[Path]:
    """Gives a hidden folder on the same disk, whose files move to `out` once all are written."""
    with explain_write_faults(out):
        existing = [folder for folder in (out, *out.absolute().parents) if folder.exists()]
        for folder in existing:  # a killed export's draft is in whichever was the nearest then
            remove_abandoned_drafts(folder, _DRAFT)
        if out.is_file() or (out.is_dir() and any(out.iterdir())):
            raise UserError(f"{out} is in use; name a new or empty folder")
        with draft_in(existing[0], _DRAFT) as draft:
            draft.mkdir()
            yield draft
            if not out.exists():
                out.parent.mkdir(parents=True, exist_ok=True)
                draft.rename(out)
                return
            # The folder itself stays, since it may be a mount or a shell's own.
            files = list(draft.iterdir())
            if any((out / file.name).exists() for file in files):
                raise UserError(f"{out} came into use during the export; name a new or empty folder")
            for file in files:
                file.rename(out / file.name)
