"""A whole run, from top to bottom: from raw text to scored outputs in a run folder."""

import contextlib
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax

from s2sjax import machine
from s2sjax.data.batches import Batches, BatchSource
from s2sjax.data.filters import Seen
from s2sjax.data.locator import Locator
from s2sjax.data.splits import Splits
from s2sjax.documents.model import TextModel
from s2sjax.errors import UserError
from s2sjax.inference.generator import Generator
from s2sjax.inference.loading import for_decoding
from s2sjax.inference.placement import head_counts
from s2sjax.interface import Seq2Seq
from s2sjax.models.config import PretrainedConfig
from s2sjax.models.contract import Builder
from s2sjax.models.modes import has_layer_stacks
from s2sjax.models.weights import (
    Weights,
    frozen_weights,
    hidden_matrices,
    named_weights,
    with_weights,
    without_weights,
)
from s2sjax.parallel import hosts
from s2sjax.parallel.strategy import Strategy, build_strategy
from s2sjax.runs.checkpoints import read_weights
from s2sjax.runs.folder import DATA_HASHES, RESULTS, TEACHER, RunFolder
from s2sjax.training.history import write_seen
from s2sjax.training.inferred import settled
from s2sjax.training.loop import Loop, OnRecord
from s2sjax.training.objectives import Loss, Objective
from s2sjax.training.preparation import training_batches
from s2sjax.training.resumption import as_stored, check_hosts, check_resumable, splits_of, stored_config
from s2sjax.training.run_config import RunConfig
from s2sjax.training.start import first_model, to_train
from s2sjax.training.step import Learner, Optimizer
from s2sjax.training.text_validation import HeldOutText
from s2sjax.training.validation import HeldOut, evaluate, validate

# The keys of `train` that each of the caller's own parts stands in for.
_REPLACED = {
    "optimizer": (
        *("optimizer", "learning_rate", "schedule", "warmup_steps", "decay_from"),
        *("halve_after", "halve_every", "betas", "epsilon", "weight_decay", "clip_norm"),
    ),
    "loss": ("label_smoothing",),
    "objective": ("label_smoothing", "z_loss", "rdrop", "rdrop_from", "scheduled_sampling", "coverage_loss"),
}

_log = logging.getLogger(__name__)


class Custom(NamedTuple):
    """The caller's own parts, in place of those that a config describes."""

    model: Builder | None = None
    optimizer: Optimizer | None = None
    loss: Loss | None = None
    objective: Objective | None = None

    @property
    def given(self) -> list[str]:
        return [name for name, part in self._asdict().items() if part is not None]


def train(
    config: RunConfig,
    folder: RunFolder,
    locator: Locator | None = None,
    custom: Custom | None = None,
    splits: Splits | None = None,
    on_record: OnRecord | None = None,
) -> dict[str, Any]:
    """Starts or resumes the run, and returns its results. All input is checked before anything is written.

    `locator` finds its corpora. `splits` stand in for those, as a teacher's translations do.
    """
    if splits is None and folder.read_json(TEACHER):
        raise UserError(f"{folder} holds a student; carry it on with s2sjax distill, or name a new folder")
    config, custom = config.with_terms(), custom or Custom()
    config.check_custom(custom.given)
    devices = build_strategy(config.parallel)

    # The data, and the keys that the config leaves unset: as the run stored them, or to suit the data.
    if stored := stored_config(folder):
        _check_shared(folder)
        config = as_stored(config, stored)
    locator = locator or Locator()
    splits = splits or splits_of(folder, config, locator)
    hashes = splits.hashes()
    check_hosts(config, hashes)
    if stored:
        hosts.on_first(partial(check_resumable, folder, stored, config, hashes))
        results = hosts.on_first(lambda: folder.read_json(RESULTS))
        if results and results["planned_steps"] == config.train.steps:
            _log.info(f"{folder} is already finished")
            return results
    else:
        config = settled(config, splits.train)
    sets = {split: splits.by_reference(split) for split in ("valid", "test") if getattr(splits, split)}
    held_out = {split: HeldOut(split, pairs, config, splits.parts[split]) for split, pairs in sets.items()}
    valid = held_out.get("valid")

    # The model and its batches.
    with _in_host_memory():
        onto = devices.sharding if config.parallel.divides_weights else None
        bundle, files = first_model(
            config, splits.train, folder, custom.model, splits.texts.train, locator, onto
        )
        model = to_train(config, bundle.model)
        weights, model = named_weights(model), without_weights(model)
    bundle = bundle._replace(model=without_weights(bundle.model))
    for each in held_out.values():
        each.check(bundle)
    texts = {split: HeldOutText(split, sets, bundle) for split, sets in splits.texts.held_out.items()}
    batches = training_batches(config, splits.train, bundle, devices.shards, splits.texts.train)
    learner = Learner(
        model,
        valid.selecting(config.train) if valid else config.train,
        start=bundle.tokenizer.specials.start,
        optimizer=custom.optimizer,
        loss=custom.loss,
        objective=custom.objective,
    )
    if custom.given:
        _trace_step(learner, weights, batches)

    with folder.locked() if hosts.is_first() else contextlib.nullcontext():
        if hosts.is_first():
            _begin(folder, config, stored, hashes, splits.seen, files)
            if valid:  # now, so that a report of an unfinished run has sentences to show
                valid.save(folder)
        hosts.wait_for_all()
        _check_shared(folder)
        _announce(splits, model, batches, config.train.steps)
        _warn_of_unused_keys(config, bundle.model, devices)

        text = texts.get("valid")
        on_valid = partial(validate, learner.config, bundle, valid, text=text) if valid or text else None
        loop = Loop(learner, weights, devices, folder, on_valid, on_record)
        del weights
        loop.run(batches, validate_first=isinstance(config.model, PretrainedConfig))
        results = {"planned_steps": config.train.steps, **loop.progress.summary()}
        results["parameters"] = sum(weight.size for weight in named_weights(bundle.model).values())
        del loop  # decoding needs the devices' memory

        # The scores of the best checkpoint.
        layout = for_decoding({}, across_hosts=True)
        best = read_weights(folder, onto=layout(bundle.model, bundle.defaults) if layout else None)
        bundle = bundle._replace(model=with_weights(bundle.model, best))
        trained = TextModel(generator := Generator(bundle, across_hosts=True), {"raw": True})
        for each in held_out.values():
            results |= evaluate(trained, each, folder)
        for text in texts.values():
            results = text.with_results(results, generator)
        results |= {"raw": True, "data": hashes, "machine": machine.describe()}
        if hosts.is_first():
            folder.write_json(RESULTS, results)
    return results


def _check_shared(folder: RunFolder) -> None:
    if not folder.holds_run():
        raise UserError(f"{folder} is not shared with the first host; use gs:// or a shared file system")


def _trace_step(learner: Learner, weights: Weights, batches: BatchSource) -> None:
    """Traces one step, so that an error in the caller's code shows before anything is written."""
    with batches.reading([0], 1, {}) as read:
        batch, _ = read(0)
    state, _ = jax.eval_shape(
        lambda weights, batch: learner.step(learner.init(weights), batch), weights, batch
    )
    if any(jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in jax.tree.leaves(state)):
        raise UserError("the optimiser keeps a PRNG key in its state, which a run folder cannot store")


def _in_host_memory() -> contextlib.AbstractContextManager[None]:
    """Makes the CPU the default device, for whatever is made whole before it goes to the devices."""
    try:
        return jax.default_device(jax.local_devices(backend="cpu")[0])
    except RuntimeError:  # JAX_PLATFORMS leaves the CPU out
        return contextlib.nullcontext()


def _begin(
    folder: RunFolder,
    config: RunConfig,
    stored: RunConfig | None,
    hashes: Mapping[str, str],
    seen: Seen,
    files: Mapping[str, bytes],
) -> None:
    """Writes what a locked folder must hold before the first step."""
    if stored != (RunConfig.parse(folder.read_config()) if folder.holds_work() else None):
        raise UserError(f"another process has trained in {folder} meanwhile; run the command again")
    folder.claim()
    folder.write_json(DATA_HASHES, hashes)  # first, since it shows whose the other files are
    folder.write_config(config.stored())
    if not stored:
        write_seen(folder, seen)
    for name, content in files.items():
        folder.write(name, content)


def _announce(splits: Splits, model: Seq2Seq, batches: BatchSource, steps: int) -> None:
    for reason, count in splits.left_out.items():
        if count:
            _log.warning(f"Training pairs left out, those {reason}: {count:,}")
    for warning in splits.warnings:
        _log.warning(warning)
    devices = f"{jax.device_count()} x {jax.devices()[0].device_kind}"
    devices += f" of {hosts.count()} hosts" if hosts.count() > 1 else ""
    sizes = {name: weight.size for name, weight in named_weights(model).items()}
    frozen = sum(sizes[name] for name in frozen_weights(model))
    weights = f"{sum(sizes.values()) - frozen:,} weights" + (f", beside {frozen:,} frozen," if frozen else "")
    data = "raw text" + f" and {len(splits.train):,} pairs" * bool(splits.train)
    if isinstance(batches, Batches):
        data = f"{len(splits.train):,} pairs, {steps / batches.per_epoch:.1f} epochs"
    _log.info(f"Training {weights} on {data}, on {devices}")


def _warn_of_unused_keys(config: RunConfig, model: Seq2Seq, devices: Strategy) -> None:
    """Warns of whatever the config asks for and this run cannot do."""
    train = config.train
    changed = train.model_dump(exclude_defaults=True)
    for part in config.custom:
        keys = [f"train.{key}" for key in _REPLACED.get(part, ()) if key in changed]
        if part == "model" and config.model != RunConfig.model_fields["model"].default:
            keys = ["the model section"]
        if keys:
            _log.warning(f"Not used, since {part}= is given: {', '.join(keys)}")
    keys = [f"train.{key}" for key in ("remat", "scan_layers", "fused_attention") if getattr(train, key)]
    if keys and not has_layer_stacks(model):
        _log.warning(
            f"Not used, since the model has none of the built-in layers that they act on: {', '.join(keys)}"
        )
    matrices = {name: weight.shape for name, weight in named_weights(model).items() if weight.ndim > 1}
    if train.optimizer == "muon" and "model" in config.custom and "optimizer" not in config.custom:
        others = ", ".join(sorted(matrices.keys() - hidden_matrices(model)))
        _log.warning(f"Left to Adam, since Muon takes only matrices between layers: the vectors, {others}")
    for count in sorted(count for count in head_counts(model) if count % config.parallel.tensor):
        _log.warning(
            f"parallel.tensor {config.parallel.tensor} does not divide the model's {count} heads, so devices "
            "must exchange activations in every attention; choose one that does"
        )
    if config.parallel.divides_weights:
        shardings = {
            name: devices.sharding(name, shape)
            for name, shape in matrices.items()
            if ".relative." not in name
        }
        if whole := [
            name for name, sharding in shardings.items() if sharding and sharding.is_fully_replicated
        ]:
            _log.warning(f"Whole on every device, since the mesh does not divide them: {', '.join(whole)}")
