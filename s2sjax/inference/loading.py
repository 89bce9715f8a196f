"""Opens whatever a user may name as a model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.errors import UserError
from s2sjax.files import is_remote
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import DecodeConfig
from s2sjax.inference.placement import onto, reading_mesh
from s2sjax.interface import Seq2Seq
from s2sjax.models.build import abstract_model
from s2sjax.models.config import ModelConfig
from s2sjax.models.contract import Builder, CustomModel, custom_model
from s2sjax.models.ensemble import Ensemble
from s2sjax.models.weights import Weights, with_weights
from s2sjax.parallel.shards import Onto
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.hub import find_folder
from s2sjax.pretrained.weights import read_weights
from s2sjax.runs.folder import RunFolder

Options = Mapping[str, Any]
# From a model's shapes and its own decoding options, where its weights go as they are read.
Layout = Callable[[Seq2Seq, Sequence[Options]], Onto | None]

_DECIDE_LAYOUT = ("precision", "fast", "shards")


def for_decoding(options: Options, *, across_hosts: bool = False, members: int = 1) -> Layout | None:
    """Lays a model out as a `Generator` will under these options. One that needs no shards is read whole."""

    def layout(shapes: Seq2Seq, own: Sequence[Options]) -> Onto | None:
        layers = ({key: layer[key] for key in _DECIDE_LAYOUT if key in layer} for layer in (*own, options))
        config = DecodeConfig.layered(*layers)
        mesh = reading_mesh(shapes, config.precision, config.shards, across_hosts=across_hosts, like=members)
        return onto(mesh) if mesh else None

    return layout if jax.device_count() > 1 else None  # which spares tracing the model


def open_models(
    names: Sequence[str], checkpoint: str = "best", build: Builder | None = None, layout: Layout | None = None
) -> Bundle:
    """Opens one model, or several as an ensemble that decodes with the options of the first."""
    if not names:
        raise UserError("name a model to load")
    first, *others = bundles = [_open(name, checkpoint, build, layout) for name in names]
    if build is not None and not any(isinstance(bundle.members[0], CustomModel) for bundle in bundles):
        raise UserError(f"model= is for a run that was trained with it, and {names[0]} has a built-in model")
    for name, other in zip(names[1:], others, strict=True):
        if _vocabulary(other) != _vocabulary(first):
            raise UserError(
                f"{names[0]} and {name} have different vocabularies, so they cannot be an ensemble"
            )
    if not others:
        return first
    members = [member for bundle in bundles for member in bundle.members]
    return first._replace(model=Ensemble([bundle.model for bundle in bundles]), members=members)


def open_run(
    folder: RunFolder, checkpoint: str = "best", build: Builder | None = None, layout: Layout | None = None
) -> Bundle:
    from s2sjax.runs import checkpoints  # Orbax takes a second to import

    def shapes() -> Seq2Seq:
        described = folder.is_described()
        return _shapes(Description(folder.pretrained)) if described else _unweighted(folder, build).model

    places = layout(shapes(), _own_options(folder)) if layout else None
    return run_bundle(folder, checkpoints.read_weights(folder, checkpoint, places), build)


def run_bundle(folder: RunFolder, weights: Weights, build: Builder | None = None) -> Bundle:
    if folder.is_described():
        bundle = pretrained_bundle(Description(folder.pretrained), weights)
    else:
        bundle = _unweighted(folder, build)
        bundle = bundle._replace(model=with_weights(bundle.model, weights))
    return bundle._replace(defaults=[*bundle.defaults, *_own_options(folder)])


def _own_options(folder: RunFolder) -> list[Options]:
    """Lists a run's layers of decoding options. It translates only if it says so, whatever it began as."""
    own = folder.read_config()["decode"]
    if isinstance(shards := own.get("shards"), int) and jax.device_count() % max(shards, 1):
        own = own | {"shards": None}  # it was trained on a larger machine
    return [{"translation": False}, *folder.read_origin().decode, own]


def _unweighted(folder: RunFolder, build: Builder | None) -> Bundle:
    """Makes the model of a run that has a tokenizer of ours, without reading its weights."""
    stored = folder.read_config()
    if not (tokenizer := folder.read_tokenizer()):
        raise UserError(f"{folder} has lost its tokenizer")
    if "model" not in stored.get("custom", ()):
        config = ModelConfig.parse(folder.read_origin().model or stored["model"])
        return Bundle(
            abstract_model(config, tokenizer.vocab_size, tokenizer.specials.unknown), tokenizer, [config]
        )
    if build is None:
        raise UserError(
            f"{folder} holds the weights of a model that was built in Python, but none of its code; "
            "open it with s2sjax.load(RUN, model=build)"
        )
    model, member = custom_model(build, tokenizer.vocab_size, stored["train"]["seed"])
    return Bundle(model, tokenizer, [member])


def _shapes(description: Description) -> Seq2Seq:
    """The model at its largest, since only its weights will tell whether its output layer is tied."""
    config = description.model_config(own_output=True)
    return abstract_model(config, description.vocab_size, description.tokenizer.specials.unknown)


def built_in_bundle(config: ModelConfig, tokenizer: Tokenizer, weights: Weights) -> Bundle:
    abstract = abstract_model(config, tokenizer.vocab_size, tokenizer.specials.unknown)
    return Bundle(with_weights(abstract, weights), tokenizer, [config])


def pretrained_bundle(description: Description, weights: Weights) -> Bundle:
    description.warn_before_use()
    config = description.model_config(own_output="output.weight" in weights)
    abstract = abstract_model(config, description.vocab_size, description.tokenizer.specials.unknown)
    model, defaults = with_weights(abstract, weights), [description.decode_options]
    return Bundle(model, description.tokenizer, [config], defaults, description.model_type)


def is_run(name: str) -> bool:
    """Tells a run folder from a model in the Hugging Face format, which cannot be in a bucket."""
    if not (found := RunFolder(name).holds_run()) and is_remote(name):
        raise UserError(f"{name} is not a run folder: it has no config.yaml")
    return found


def _open(name: str, checkpoint: str, build: Builder | None, layout: Layout | None) -> Bundle:
    if is_run(name):
        return open_run(RunFolder(name), checkpoint, build, layout)
    description = Description(find_folder(name))
    if checkpoint != "best":
        raise UserError(f"{name} is not a run folder, so it has no checkpoint {checkpoint!r}")
    weights = read_weights(description, layout(_shapes(description), []) if layout else None)
    return pretrained_bundle(description, weights)._replace(languages=description.languages)


def _vocabulary(bundle: Bundle) -> object:
    tokenizer = bundle.tokenizer
    return tokenizer.specials, bundle.model.vocab_size, tokenizer.pieces(range(tokenizer.vocab_size))
