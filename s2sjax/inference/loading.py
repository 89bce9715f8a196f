"""Opens whatever a user may name as a model."""

from collections.abc import Sequence

from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.errors import UserError
from s2sjax.files import is_remote
from s2sjax.inference.bundle import Bundle
from s2sjax.models.build import abstract_model
from s2sjax.models.config import ModelConfig
from s2sjax.models.contract import Builder, CustomModel, custom_model
from s2sjax.models.ensemble import Ensemble
from s2sjax.models.weights import Weights, with_weights
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.hub import find_folder
from s2sjax.pretrained.weights import read_weights
from s2sjax.runs.folder import RunFolder


def open_models(names: Sequence[str], checkpoint: str = "best", build: Builder | None = None) -> Bundle:
    """Opens one model, or several as an ensemble that decodes with the options of the first."""
    if not names:
        raise UserError("name a model to load")
    first, *others = bundles = [_open(name, checkpoint, build) for name in names]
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


def open_run(folder: RunFolder, checkpoint: str = "best", build: Builder | None = None) -> Bundle:
    from s2sjax.runs import checkpoints  # Orbax takes a second to import

    stored, weights = folder.read_config(), checkpoints.read_weights(folder, checkpoint)
    origin = folder.read_origin()
    if folder.is_described():
        bundle = pretrained_bundle(Description(folder.pretrained), weights)
    elif not (tokenizer := folder.read_tokenizer()):
        raise UserError(f"{folder} has lost its tokenizer")
    elif "model" in stored.get("custom", ()):
        if build is None:
            raise UserError(
                f"{folder} holds the weights of a model that was built in Python, but none of its code; "
                "open it with s2sjax.load(RUN, model=build)"
            )
        model, member = custom_model(build, tokenizer.vocab_size, stored["train"]["seed"])
        bundle = Bundle(with_weights(model, weights), tokenizer, [member])
    else:
        bundle = built_in_bundle(ModelConfig.parse(origin.model or stored["model"]), tokenizer, weights)
    # A run translates only if it says so, whatever model it began as.
    own = [{"translation": False}, *origin.decode, stored["decode"]]
    return bundle._replace(defaults=[*bundle.defaults, *own])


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


def _open(name: str, checkpoint: str, build: Builder | None) -> Bundle:
    if is_run(name):
        return open_run(RunFolder(name), checkpoint, build)
    description = Description(find_folder(name))
    if checkpoint != "best":
        raise UserError(f"{name} is not a run folder, so it has no checkpoint {checkpoint!r}")
    return pretrained_bundle(description, read_weights(description))


def _vocabulary(bundle: Bundle) -> object:
    tokenizer = bundle.tokenizer
    return tokenizer.specials, bundle.model.vocab_size, tokenizer.pieces(range(tokenizer.vocab_size))
