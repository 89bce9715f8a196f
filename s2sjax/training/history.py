"""What a run's model has been trained on, so that a run that continues it holds none of that out."""

import dataclasses
import io
import itertools
import logging
import os
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from s2sjax.data.catalog import config_folder, data_folder
from s2sjax.data.config import DataConfig
from s2sjax.data.corpus import CorpusConfig
from s2sjax.data.filters import NO_HASHES, Hashes, Seen
from s2sjax.data.locator import Locator
from s2sjax.data.splits import Splits, read_splits
from s2sjax.errors import UserError
from s2sjax.files import read_bytes, split_zip
from s2sjax.inference.loading import is_run
from s2sjax.models.config import PretrainedConfig
from s2sjax.runs.folder import DATA_HASHES, RunFolder
from s2sjax.training.run_config import RunConfig

_SEEN = "seen.npz"
_MOST_GUESSES = 12  # at which of the new corpora are an earlier run's under other names

_log = logging.getLogger(__name__)


def read_seen(folder: RunFolder) -> Seen | None:
    """Reads the hashes of the run's training texts. Older runs have none."""
    if not (path := folder.path / _SEEN).exists():
        return None
    try:
        with np.load(io.BytesIO(read_bytes(path))) as arrays:
            return Seen(arrays["before"], arrays["own"])
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError, TypeError):
        raise UserError(f"{path} is damaged") from None


def is_legacy(folder: RunFolder) -> bool:
    """Whether it holds a run with no record, which goes on by the rules of splitting that it began with."""
    return folder.holds_work() and not (folder.path / _SEEN).exists()


def write_seen(folder: RunFolder, seen: Seen) -> None:
    np.savez(content := io.BytesIO(), **seen._asdict())
    folder.write(_SEEN, content.getvalue())


def new_splits(config: RunConfig, locator: Locator) -> Splits:
    """Splits a new run's corpora, given what the run that it continues has been trained on."""
    before = NO_HASHES
    if isinstance(config.model, PretrainedConfig) and is_run(config.model.pretrained):
        before = _trained_on([RunFolder(config.model.pretrained)], config.data, locator)
    return read_splits(config.data, locator, before=before)


def _trained_on(chain: Sequence[RunFolder], new: DataConfig, locator: Locator) -> Hashes:
    """Hashes the texts of the chain's last run and its ancestors. Each run continues the one after it."""
    run = chain[-1]
    if seen := read_seen(run):
        return seen.texts()
    stored, before = run.read_config(), NO_HASHES
    if name := stored["model"].get("pretrained"):
        places = (RunFolder(place) for place in (name, str(run.path.parent / Path(name).name)))
        known = {str(each.path.resolve()) for each in chain}
        local = (place for place in places if "://" not in str(place))
        if earlier := next((p for p in local if p.holds_run() and str(p.path.resolve()) not in known), None):
            before = _trained_on([*chain, earlier], new, locator)
        elif run.read_origin().decode:
            _log.warning(f"{name}, which {run} continues, is gone, so held-out pairs may be among its own")
    return Seen(before, _read_again(run, DataConfig.parse(stored["data"]), new, locator)).texts()


def _read_again(run: RunFolder, old: DataConfig, new: DataConfig, locator: Locator) -> Hashes:
    """Hashes the texts of a run with no record, from whichever files give the hash that it stored."""
    own = [locator.located(corpus) for corpus in new.corpora("train")]
    folders = [
        config_folder(locator.beside).absolute(),
        Path.cwd(),
        data_folder(),
        *Path(str(run)).absolute().parents[:2],
    ]
    found = {corpus: _at_hand(corpus, folders, own) for corpus in old.corpora()}
    sets = {split: tuple(filter(None, map(found.get, old.corpora(split)))) for split in ("valid", "test")}

    def read(train: Sequence[CorpusConfig]) -> Splits | None:
        try:
            data = old.model_copy(update={"train": tuple(train), **sets})
            return read_splits(data, dataclasses.replace(locator, beside=None), legacy=True)
        except UserError:
            return None

    digest = (run.read_json(DATA_HASHES) or {}).get("train")
    for guess in itertools.islice(_guesses(old.corpora("train"), found, own), _MOST_GUESSES):
        if (splits := read(guess)) and splits.hashes()["train"] == digest:
            return splits.seen.own
    if new.hold_out.valid or new.hold_out.test:
        _log.warning(
            f"The training pairs of {run} ({', '.join(corpus.name for corpus in old.corpora('train'))}) are "
            "gone or changed, and it has no record of them, so held-out pairs may be among them"
        )
    # A corpus that has grown or been edited still has most of what it had.
    present = list(filter(None, map(found.get, old.corpora("train"))))
    return splits.seen.own if present and (splits := read(present)) else NO_HASHES


def _guesses(
    old: Sequence[CorpusConfig], found: dict[CorpusConfig, CorpusConfig | None], own: Sequence[CorpusConfig]
) -> Iterator[Sequence[CorpusConfig]]:
    """Yields guesses at the old corpora: for each, the files of its name, or else one of the new corpora."""

    def candidates(corpus: CorpusConfig) -> list[CorpusConfig]:
        way = corpus.model_dump(include={"tag", "direction", "reverse_tag"})
        return list(filter(None, [found[corpus], *(each.model_copy(update=way) for each in own)]))

    missing = [candidates(corpus)[: 1 if found[corpus] and len(old) > 1 else None] for corpus in old]
    return itertools.product(*missing)


def _at_hand(
    corpus: CorpusConfig, folders: Sequence[Path], own: Sequence[CorpusConfig]
) -> CorpusConfig | None:
    """Returns the corpus with its files' full names, if it can be read with no download and from no pipe."""
    if corpus.tfds:
        from s2sjax.data.tfds import is_prepared

        if corpus.data_dir and "://" in corpus.data_dir:
            return corpus if any(each.data_dir == corpus.data_dir for each in own) else None
        try:
            return corpus if is_prepared(corpus.tfds, corpus.data_dir) else None
        except UserError:
            return None

    def find(name: str) -> str | None:
        if any(name in (each.source, each.target, each.path) for each in own):
            return name
        names = (os.path.expanduser(name), Path(name).name)
        paths = (str(folder / each) for each in names for folder in folders if "://" not in name)
        return next((path for path in paths if os.path.isfile(split_zip(path)[0])), None)

    files = {key: find(name) for key, name in corpus.files.items()}
    return corpus.model_copy(update=files | {"references": ()}) if all(files.values()) else None
