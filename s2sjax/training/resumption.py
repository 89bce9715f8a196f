"""Whether a run folder may be carried on with a given config and data."""

from collections.abc import Iterator, Mapping
from typing import Any

from s2sjax.data.config import SPLITS
from s2sjax.data.leaks import Seen
from s2sjax.data.locator import Locator
from s2sjax.data.splits import Splits, read_splits
from s2sjax.errors import UserError
from s2sjax.parallel import hosts
from s2sjax.runs.folder import DATA_HASHES, RunFolder
from s2sjax.training.history import new_splits, read_seen
from s2sjax.training.inferred import as_stored
from s2sjax.training.run_config import RunConfig

# These change no result, but for rounding.
_FREE_TO_CHANGE = (
    "parallel.",
    "train.log_every",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.accumulate",
    "train.remat",
    "train.scan_layers",
    "train.fused_attention",
    "decode.batch_size",
)


def check_config(folder: RunFolder, config: RunConfig, section: str = "") -> None:
    if not folder.holds_work():
        folder.check_unused()
        return
    earlier = RunConfig.parse(folder.read_config())
    for key, old, new in _differences(_compared(earlier), _compared(as_stored(config, earlier))):
        free = key.startswith(_FREE_TO_CHANGE) or (key == "train.steps" and _only_extends(earlier, new))
        free |= key == "score.tokenize" and {old, new} == {"13a", None}  # older folders wrote out 13a
        if key.startswith(section) and not free:
            raise UserError(
                f"{folder} was made with another config: {key} is {_shown(old)} there "
                f"and {_shown(new)} here; name a new folder with --out"
            )


def as_begun(folder: RunFolder, config: RunConfig) -> RunConfig:
    """Gives a run that has begun its stored value of each unset key whose default was once false."""
    translating = folder.holds_run() and any((folder.path / "distilled").glob("*.jsonl"))
    if not (folder.holds_work() or translating):
        return config
    stored = folder.read_config()
    for name, key in (("data", "drop_overlap"), ("score", "by_script")):
        if key not in (section := getattr(config, name)).model_fields_set:
            config = config.model_copy(update={name: section.updated(**{key: stored[name].get(key, False)})})
    return config


def splits_of(folder: RunFolder, config: RunConfig, locator: Locator) -> Splits:
    """Splits the corpora as the run first did, whatever has become of the run that it continues."""
    if not folder.holds_work():
        return new_splits(config, locator)
    seen = read_seen(folder)
    return read_splits(config.data, locator, before=(seen or Seen()).before, legacy=seen is None)


def _stored_hashes(folder: RunFolder) -> dict[str, str]:
    stored = (folder.read_json(DATA_HASHES) or {}) if folder.holds_work() else {}
    if not isinstance(stored, dict):
        raise UserError(f"{folder.path / DATA_HASHES} is damaged")
    return stored


def check_data(folder: RunFolder, hashes: Mapping[str, str]) -> None:
    for split, earlier in _stored_hashes(folder).items():
        if hashes.get(split) != earlier:
            raise UserError(
                f"the pairs of data.{split} have changed since {folder} was started; "
                "restore them, or name a new folder with --out"
            )


def check_hosts(config: RunConfig, hashes: Mapping[str, str]) -> None:
    """Hosts that differ would wait for each other for ever, or train on a muddle."""
    (first_config, first_hashes), *_ = shown = hosts.gather((_compared(config), hashes))
    own_config, own_hashes = shown[hosts.index()]
    for key, first, own in _differences(first_config, own_config):
        raise UserError(f"{key} is {_shown(own)} here and {_shown(first)} on the first host")
    for split, _, _ in _differences(first_hashes, own_hashes):
        raise UserError(f"the pairs of data.{split} are not those that the first host has")
    hosts.wait_for_all()


def _compared(config: RunConfig) -> dict[str, Any]:
    """Of a corpus, only its weight. Its pairs and tags are compared by their hash, so that it may move."""
    stored = config.stored()
    for split in SPLITS:
        corpora = enumerate(config.data.corpora(split))
        stored["data"][split] = {place: {"weight": corpus.weight} for place, corpus in corpora} or None
    return stored


def _only_extends(earlier: RunConfig, steps: int) -> bool:
    """True if the steps so far would have been the same in the longer run."""
    train = earlier.train
    return (
        steps > train.steps
        and train.schedule in ("inverse-sqrt", "constant")
        and not train.scheduled_sampling
    )


def _differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, old, new


def _shown(value: Any) -> str:
    return "not set" if value is None else "set" if isinstance(value, dict) else repr(value)
