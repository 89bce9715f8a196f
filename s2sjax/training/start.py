"""The model that a run starts from. Nothing here writes to the run folder."""

import logging
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from s2sjax.data.corpus import Pair
from s2sjax.data.pairs import Pairs
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.loading import pretrained_bundle
from s2sjax.models.build import build_model
from s2sjax.models.config import PretrainedConfig
from s2sjax.models.contract import Builder, check_packing, custom_model
from s2sjax.parallel import hosts
from s2sjax.pretrained.adaptation import adapted
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.hub import find_folder
from s2sjax.pretrained.weights import read_weights
from s2sjax.runs.folder import RunFolder
from s2sjax.training.capacity import check_capacity
from s2sjax.training.preparation import new_tokenizer
from s2sjax.training.run_config import RunConfig
from s2sjax.waiting import waiting

_log = logging.getLogger(__name__)


_log = logging.getLogger(__name__)


class Start(NamedTuple):
    bundle: Bundle  # with the weights of step 0
    files: Mapping[str, bytes]  # what the run folder must hold to open it again


def first_model(
    config: RunConfig, pairs: Iterable[Pair], folder: RunFolder, build: Builder | None = None
) -> Start:
    if isinstance(config.model, PretrainedConfig):
        return _pretrained_start(config, config.model, Pairs.of(pairs), folder)
    # Until it has a checkpoint, a folder's tokenizer may be that of an attempt with another config.
    if not (tokenizer := folder.read_tokenizer() if folder.holds_work() or not hosts.is_first() else None):
        tokenizer = new_tokenizer(config, Pairs.of(pairs))
    if build is not None:
        custom, member = custom_model(build, tokenizer.vocab_size, config.train.seed)
        if config.train.pack:
            check_packing(custom)
        return Start(Bundle(custom, tokenizer, [member], [config.decode]), tokenizer.files)
    check_capacity(config.model, config.train, tokenizer.vocab_size)
    with waiting("Drawing the first weights"):
        model = build_model(config.model, tokenizer.vocab_size, tokenizer.specials.unknown, config.train.seed)
    return Start(Bundle(model, tokenizer, [config.model], [config.decode]), tokenizer.files)


def _pretrained_start(config: RunConfig, model: PretrainedConfig, pairs: Pairs, folder: RunFolder) -> Start:
    """A run that has begun keeps what it began with, whatever has since become of the model that it names."""
    if folder.holds_work():
        weights, description = folder.read_weights("last"), Description(folder.pretrained)
        described, files = description.files(), {}
    else:
        description = Description(find_folder(model.pretrained))
        _suggest_prefix(config, description, pairs)
        weights = read_weights(description)
        with waiting("Comparing the corpus with the model's vocabulary and settings"):
            description, described, weights = adapted(
                description, weights, pairs, chosen=config.decode, add_characters=model.add_characters
            )
        files = {f"{folder.pretrained.name}/{name}": content for name, content in described.items()}
    bundle = pretrained_bundle(description, weights, model.dropout)
    bundle.tokenizer.files = described  # by which the cache of tokens knows it
    return Start(bundle._replace(defaults=[*bundle.defaults, config.decode]), files)


def _suggest_prefix(config: RunConfig, description: Description, pairs: Pairs) -> None:
    known, (source, _) = description.task_prefixes, next(iter(pairs))
    if (
        known
        and "prefix" not in config.decode | description.decode_options
        and not source.startswith(tuple(known))
    ):
        _log.warning(
            f"This model was trained with a prefix that names the task ({', '.join(map(repr, known))}); "
            "one that fits helps: --set 'decode.prefix=TEXT'"
        )
