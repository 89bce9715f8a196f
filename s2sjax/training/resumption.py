"""Decides whether a run folder may be resumed with a given config and data."""

from collections.abc import Iterator, Mapping
from typing import Any

from s2sjax.data.config import SPLITS
from s2sjax.data.corpus import CorpusConfig
from s2sjax.data.filters import Seen
from s2sjax.data.locator import Locator
from s2sjax.data.splits import Splits, read_splits
from s2sjax.data.text_config import LOCATION_KEYS
from s2sjax.errors import UserError
from s2sjax.inference.config import HARDWARE_KEYS
from s2sjax.models.config import PretrainedConfig
from s2sjax.parallel import hosts
from s2sjax.runs.folder import DATA_HASHES, RunFolder
from s2sjax.training.history import new_splits, read_seen
from s2sjax.training.run_config import RunConfig

# These change no result of a run that has begun, but for rounding.
_FREE_TO_CHANGE = (
    "parallel.",
    "model.init",
    "tokenizer.file",
    "train.log_every",
    "train.checkpoint_every",
    "train.keep_checkpoints",
    "train.accumulate",
    "train.remat",
    "train.scan_layers",
    "train.fused_attention",
    *(f"decode.{key}" for key in HARDWARE_KEYS),
)


def stored_config(folder: RunFolder) -> RunConfig | None:
    """Returns the config of the run to resume, or None for a new run. It refuses a folder of other files."""
    stored = hosts.on_first(lambda: folder.read_config() if folder.holds_work() else folder.check_unused())
    return RunConfig.parse(stored) if stored else None


def as_stored(config: RunConfig, stored: RunConfig, *, is_settled: bool = True) -> RunConfig:
    """Takes from a stored run each unset key that `settled` would choose, or whose default has changed.

    A student's stored config is not settled while its teacher is still translating.
    """
    keys = [("data", "drop_overlap"), ("score", "by_script")]
    if is_settled:
        is_tuned = isinstance(config.model, PretrainedConfig)
        keys += [
            ("data", "max_length"),
            ("model", "add_characters") if is_tuned else ("tokenizer", "normalize"),
        ]
        if is_tuned and not config.sets("train", "steps"):
            keys += [("train", key) for key in ("steps", "warmup_steps", "learning_rate")]
        chosen = {key: value for key, value in stored.decode.items() if key in ("translation", "strategy")}
        config = config.changed("decode", **chosen | config.decode)
    for section, key in keys:
        if not config.sets(section, key):
            config = config.changed(section, **{key: getattr(getattr(stored, section), key, None)})
    return config


def check_resumable(
    folder: RunFolder, stored: RunConfig, config: RunConfig, hashes: Mapping[str, str] | None = None
) -> None:
    """Refuses a config that differs from the stored one, or pairs with other `hashes`."""
    changes = [
        (key, old, new)
        for key, old, new in _differences(_compared(stored), _compared(config))
        if not _may_change(stored, key, old, new)
    ]
    # Changed pairs are named first, unless a key changed them, since a config may be sized to them.
    if hashes is not None and not any(key.startswith("data.") for key, _, _ in changes):
        _check_pairs(folder, hashes)
    for key, old, new in changes:
        raise UserError(
            f"{folder} was made with another config: {key} is {_shown(old)} there "
            f"and {_shown(new)} here; name a new folder with --out"
        )


def splits_of(folder: RunFolder, config: RunConfig, locator: Locator) -> Splits:
    """Splits the corpora as the run first did, whatever has become of the run that it continues."""
    if not folder.holds_work():
        return new_splits(config, locator)
    seen = read_seen(folder)
    return read_splits(config.data, locator, before=(seen or Seen()).before, legacy=seen is None)


def _check_pairs(folder: RunFolder, hashes: Mapping[str, str]) -> None:
    stored = folder.read_json(DATA_HASHES) or {}
    if not isinstance(stored, dict):
        raise UserError(f"{folder.path / DATA_HASHES} is damaged")
    for split, earlier in stored.items():
        if hashes.get(split) != earlier:
            raise UserError(
                f"{_named(split)} have changed since {folder} was started; "
                "restore them, or name a new folder with --out"
            )


def check_hosts(config: RunConfig, hashes: Mapping[str, str]) -> None:
    """Refuses hosts whose configs or pairs differ, which would hang or train on a mixture."""
    (first_config, first_hashes), *_ = shown = hosts.gather((_compared(config), hashes))
    own_config, own_hashes = shown[hosts.index()]
    for key, first, own in _differences(first_config, own_config):
        raise UserError(f"{key} is {_shown(own)} here and {_shown(first)} on the first host")
    for split, _, _ in _differences(first_hashes, own_hashes):
        raise UserError(f"{_named(split)} are not those that the first host has")
    hosts.wait_for_all()


def _named(hashed: str) -> str:
    """Words a key of the hashes, such as `train` or `train text`."""
    split, _, text = hashed.partition(" ")
    return f"the {'text files' if text else 'pairs'} of data.{split}"


def _compared(config: RunConfig) -> dict[str, Any]:
    """Returns the keys to compare. A corpus may move, so its content is hashed in place of its name."""
    stored = config.stored()
    del stored["data"]["avoid"]  # whose effect is hashed
    for split in SPLITS:
        keys = [
            corpus.model_dump(mode="json", include={"weight", "metrics"})
            if isinstance(corpus, CorpusConfig)
            else corpus.model_dump(mode="json", exclude=set(LOCATION_KEYS))
            for corpus in config.data.listed(split)
        ]
        stored["data"][split] = {str(place): own for place, own in enumerate(keys)} or None
    return stored


def _may_change(stored: RunConfig, key: str, old: Any, new: Any) -> bool:
    if key == "train.steps":  # if the steps so far would have been the same in the longer run
        is_open_ended = stored.train.schedule in ("inverse-sqrt", "constant")
        return new > old and is_open_ended and not stored.train.scheduled_sampling
    if key == "score.tokenize":  # older folders wrote out 13a
        return {old, new} == {"13a", None}
    return key.startswith(_FREE_TO_CHANGE)


def _differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{key}.{name}".lstrip("."))
    elif old != new:
        yield key, old, new


def _shown(value: Any) -> str:
    return "not set" if value is None else "set" if isinstance(value, dict) else repr(value)
