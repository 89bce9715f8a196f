"""Builds or opens the model that a run starts from. Nothing here writes to the run folder."""

import base64
import itertools
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax

from s2sjax.data.config import DataConfig
from s2sjax.data.corpus import Pair
from s2sjax.data.locator import Locator
from s2sjax.data.pairs import Pairs
from s2sjax.data.text_corpus import TextCorpus
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.data.tokenizers.config import TOKENIZERS
from s2sjax.errors import UserError
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import DecodeConfig
from s2sjax.inference.loading import built_in_bundle, is_run, open_run, pretrained_bundle
from s2sjax.interface import Seq2Seq
from s2sjax.models.build import abstract_model, build_model
from s2sjax.models.config import ModelConfig, PretrainedConfig
from s2sjax.models.contract import Builder, check_packing, custom_model
from s2sjax.models.lora import with_lora
from s2sjax.models.weights import Weights, named_weights, with_weights
from s2sjax.parallel import hosts
from s2sjax.parallel.shards import Onto
from s2sjax.pretrained.adaptation import adapted, extended
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.hub import find_folder
from s2sjax.pretrained.languages import CODE, TAG, Coded, listed, matching
from s2sjax.pretrained.weights import read_weights
from s2sjax.runs import checkpoints
from s2sjax.runs.folder import PRETRAINED, RESULTS, Origin, RunFolder
from s2sjax.training.capacity import check_capacity
from s2sjax.training.limits import fitted_limits
from s2sjax.training.run_config import RunConfig
from s2sjax.training.vocabulary import new_tokenizer, objective_tokens
from s2sjax.waiting import waiting

_log = logging.getLogger(__name__)


class Start(NamedTuple):
    bundle: Bundle  # with the weights of step 0
    files: Mapping[str, bytes]  # what the run folder must hold to open it again


def first_model(
    config: RunConfig,
    pairs: Iterable[Pair],
    folder: RunFolder,
    build: Builder | None = None,
    texts: Sequence[TextCorpus] = (),
    locator: Locator | None = None,
    onto: Onto | None = None,
) -> Start:
    """Returns the model of step 0, with the limits on its outputs fitted to the pairs.

    With `onto`, its weights are made or read in shards, by all hosts together.
    """
    pairs, model = Pairs.of(pairs), config.model
    if isinstance(model, PretrainedConfig):
        (bundle, files), origin = _pretrained_start(config, model, pairs, folder, onto)
    else:
        new = partial(new_tokenizer, config, pairs, texts, locator)
        (bundle, files), origin = _new_start(config, model, new, folder, build, onto), Origin()
    if not folder.holds_work():
        with waiting("Comparing the targets with the limits on outputs"):
            limits = fitted_limits(bundle, config.decode, pairs, config.data.max_length)
        if limits:
            origin = origin._replace(decode=[*origin.decode, limits])
            bundle = bundle._replace(defaults=[*bundle.defaults, limits])
        files = {**files, **(origin.files() if origin != Origin() else {})}
    bundle = bundle._replace(defaults=[*bundle.defaults, config.decode])
    decode = bundle.decoding
    _check_tags(config.data, bundle.tokenizer, decode, pairs)
    if isinstance(model, PretrainedConfig):
        in_file = decode.target_language and _opens_with_language(pairs, 0, bundle.tokenizer)
        bundle = bundle.for_fine_tuning(tagged=bool(_training_tags(config.data) or in_file))
    return Start(bundle, files)


def to_train(config: RunConfig, model: Seq2Seq) -> Seq2Seq:
    """Adds LoRA's factors, if the config asks for them. `lora.merged` gives back the weights of `model`."""
    section = config.model
    if not isinstance(section, PretrainedConfig) or not section.lora:
        return model
    grows = bool(section.add_characters or section.add_tokens or _training_tags(config.data))
    return with_lora(model, section.lora.rank, config.train.seed, train_vocabulary=grows)


def _new_start(
    config: RunConfig,
    shape: ModelConfig,
    new: Callable[[], Tokenizer],
    folder: RunFolder,
    build: Builder | None,
    onto: Onto | None,
) -> Start:
    """Builds a model from scratch, by the config or by the caller's `build`."""
    fitted = folder.read_origin().decode if folder.holds_work() else ()
    # Until it has a checkpoint, a folder's tokenizer may be that of an attempt with another config.
    if not (tokenizer := folder.read_tokenizer() if folder.holds_work() else None):
        tokenizer = _shared_tokenizer(new)
    if build is not None:
        custom, member = custom_model(build, tokenizer.vocab_size, config.train.seed)
        if config.train.pack:
            check_packing(custom)
        return Start(Bundle(custom, tokenizer, [member], fitted), tokenizer.files)
    check_capacity(shape, config.train, tokenizer.vocab_size, in_shards=onto is not None)
    with waiting("Drawing the first weights"):
        model = _drawn(shape, tokenizer, config.train.seed, onto)
    return Start(Bundle(model, tokenizer, [shape], fitted), tokenizer.files)


def _shared_tokenizer(new: Callable[[], Tokenizer]) -> Tokenizer:
    """Trains the tokenizer on the first host, and sends it to the others."""

    def train() -> dict[str, str]:
        return {name: base64.b64encode(content).decode() for name, content in new().files.items()}

    files = hosts.on_first(train)
    return next(
        kind(base64.b64decode(files[kind.file_name])) for kind in TOKENIZERS if kind.file_name in files
    )


def _drawn(shape: ModelConfig, tokenizer: Tokenizer, seed: int, onto: Onto | None) -> Seq2Seq:
    """Draws the first weights. With `onto`, each device draws only its own shards of them."""
    sizes = (shape, tokenizer.vocab_size, tokenizer.specials.unknown)
    if onto is None:
        return build_model(*sizes, seed)
    abstract = abstract_model(*sizes)
    shardings = {name: onto(name, weight.shape) for name, weight in named_weights(abstract).items()}
    draw = jax.jit(lambda: named_weights(build_model(*sizes, seed)), out_shardings=shardings)
    return with_weights(abstract, draw())


def _pretrained_start(
    config: RunConfig, model: PretrainedConfig, pairs: Pairs, folder: RunFolder, onto: Onto | None
) -> tuple[Start, Origin]:
    """Opens the model to fine-tune. A run that has begun opens its own, as the named one may be gone."""
    if folder.holds_work():
        own = open_run(folder, "last", layout=lambda *_: onto)
        # Without the layer of the run's own options, which may change.
        start, origin = Start(own._replace(defaults=own.defaults[:-1]), {}), Origin()
    elif is_run(model.pretrained):
        start, origin = _continued(config, model, pairs, RunFolder(model.pretrained), onto)
    else:
        description = Description(find_folder(model.pretrained))
        start, origin = _fitted(config, model, pairs, description, read_weights(description, onto)), Origin()
    bundle = start.bundle
    (shape,) = bundle.members
    assert isinstance(shape, ModelConfig)
    shape = shape.with_dropout(model.dropout)
    abstract = abstract_model(shape, bundle.model.vocab_size, bundle.tokenizer.specials.unknown)
    tuned = with_weights(abstract, named_weights(bundle.model))
    return Start(bundle._replace(model=tuned, members=[shape]), start.files), origin


def _opens_with_language(pairs: Pairs, place: int, tokenizer: Tokenizer) -> bool:
    """Whether the source at `place` opens with a language's tag, as a file may hold its own."""
    source, _ = next(itertools.islice(pairs, place, None), ("", ""))
    return source.startswith(tuple(filter(TAG.fullmatch, tokenizer.tags)))


def _training_tags(data: DataConfig) -> list[str]:
    return list(dict.fromkeys(direction.tag for direction in data.directions("train") if direction.tag))


def _check_tags(data: DataConfig, tokenizer: Tokenizer, decode: DecodeConfig, pairs: Pairs) -> None:
    """Refuses tags by which training would tell the model other languages than decoding will."""
    for split in ("valid", "test"):
        for name, tag, *_ in data.directions(split):
            if tag and tag not in tokenizer.tags:
                raise UserError(
                    f"data.{split}: {name} has the tag {tag}, which data.train and the model lack"
                )
    if isinstance(tokenizer, Coded):
        asked = [f"the tag {tag}" for tag in data.tags if TAG.fullmatch(tag) or CODE.fullmatch(tag)]
        if decode.source_language != decode.target_language:
            asked += ["direction: both" for corpus in data.corpora() if corpus.direction == "both"]
        if asked:
            raise UserError(
                "a fine-tune of this model has one pair of languages, which decode.source_language and "
                f"decode.target_language name; remove {asked[0]}"
            )
        return
    languages, language = tuple(filter(TAG.fullmatch, tokenizer.tags)), decode.target_language
    if not languages or any(tag in decode.prefix for tag in languages):
        return
    chosen, start = matching(language, languages) if language else [], 0
    for (name, tag, *_), size, _ in pairs.parts if pairs else ():
        if not tag and not _opens_with_language(pairs, start, tokenizer):
            if chosen and _training_tags(data):
                raise UserError(
                    f"data.train: {name} has no tag, but decode.target_language would put {chosen[0]} before "
                    "its sources in decoding; give it a tag, or set that key to null"
                )
            if not chosen and len(languages) > 1:
                _log.warning(
                    f"data.train: {name} has no tag, so it trains none of this model's languages "
                    f"({listed(languages)}); give it one, as in tag: '{languages[0]}'"
                )
        start += size


def _continued(
    config: RunConfig, model: PretrainedConfig, pairs: Pairs, run: RunFolder, onto: Onto | None
) -> tuple[Start, Origin]:
    """Starts from the best checkpoint of an earlier run, whose decoding options carry over."""
    stored, origin = run.read_config(), run.read_origin()
    if "model" in stored.get("custom", ()):
        raise UserError(f"model.pretrained needs a built-in model, and that of {run} was built in Python")
    if run.holds_work() and not run.read_json(RESULTS):
        _log.warning(f"{run} has not finished training, so this run begins with its best checkpoint so far")
    inherited = {key: value for key, value in stored["decode"].items() if key != "shards"}  # of its machine
    origin = origin._replace(decode=[*origin.decode, inherited])
    if run.is_described():
        description, weights = Description(run.pretrained), checkpoints.read_weights(run, onto=onto)
        bundle, files = _fitted(config, model, pairs, description, weights, origin.decode)
    else:
        earlier = open_run(run, layout=lambda *_: onto)
        origin = origin._replace(model=origin.model or stored["model"])
        tokenizer, weights = extended(
            earlier.tokenizer,
            named_weights(earlier.model),
            pairs,
            tokens=[*model.add_tokens, *objective_tokens(config.data)],
            tags=_training_tags(config.data),
            add_characters=bool(model.add_characters),
        )
        bundle = built_in_bundle(ModelConfig.parse(origin.model or {}), tokenizer, weights)
        files = tokenizer.files
    return Start(bundle._replace(defaults=[*bundle.defaults, *origin.decode]), files), origin


def _fitted(
    config: RunConfig,
    model: PretrainedConfig,
    pairs: Pairs,
    description: Description,
    weights: Weights,
    inherited: Sequence[Mapping[str, Any]] = (),
) -> Start:
    """Starts from a model in the Hugging Face format, with its vocabulary grown to suit the pairs."""
    chosen = {key for options in (*inherited, config.decode) for key in options}
    if pairs and not any(corpus.prefix for corpus in config.data.corpora("train")):
        _suggest_prefix(chosen, description, pairs)
    description.warn_before_training()
    with waiting("Comparing the corpus with the model's vocabulary"):
        description, described, weights = adapted(
            description,
            weights,
            pairs,
            tokens=model.add_tokens,
            tags=_training_tags(config.data),
            add_characters=bool(model.add_characters),
        )
    bundle = pretrained_bundle(description, weights)
    return Start(bundle, {f"{PRETRAINED}/{name}": content for name, content in described.items()})


def _suggest_prefix(chosen: set[str], description: Description, pairs: Pairs) -> None:
    known, (source, _) = description.task_prefixes, next(iter(pairs))
    if (
        known
        and "prefix" not in chosen | description.decode_options.keys()
        and not source.startswith(tuple(known))
    ):
        _log.warning(
            f"This model was trained with a prefix that names the task ({', '.join(map(repr, known))}); "
            "one that fits helps: --set 'decode.prefix=TEXT'"
        )
