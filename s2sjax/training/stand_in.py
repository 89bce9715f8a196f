"""A stand-in for a run that is not trained yet, so that one which will continue it can be prepared."""

from s2sjax.data.locator import Locator
from s2sjax.models.config import ModelConfig
from s2sjax.models.weights import named_weights
from s2sjax.runs.checkpoints import Checkpoint, Checkpoints
from s2sjax.runs.folder import DATA_HASHES, RESULTS, RunFolder
from s2sjax.runs.saver import Saver
from s2sjax.training.history import new_splits, write_seen
from s2sjax.training.inferred import settled
from s2sjax.training.run_config import RunConfig
from s2sjax.training.start import first_model

_HALF = {"layers": 1, "heads": 1, "feedforward": 2}


def write_stand_in(config: RunConfig, folder: RunFolder, locator: Locator) -> None:
    """Writes a run with the tokenizer, the options and the record of texts that the config's will have.

    Its weights are untrained. A new model has as few as it can, since the real ones may not fit here.
    """
    splits = new_splits(config, locator)
    config = settled(config, splits.train)
    if isinstance(config.model, ModelConfig):
        tiny = {"width": 2, "encoder": _HALF, "decoder": _HALF, "pointer": config.model.pointer}
        config = config.model_copy(update={"model": ModelConfig.parse(tiny)})
    bundle, files = first_model(config, splits.train, folder, texts=splits.texts.train, locator=locator)
    folder.write_json(DATA_HASHES, splits.hashes())
    folder.write_config(config.stored())
    write_seen(folder, splits.seen)
    for name, content in files.items():
        folder.write(name, content)
    checkpoints = Checkpoints(folder.path)
    checkpoints.directory.mkdir()
    saver = Saver(checkpoints, keep=1)
    saver.start(0, Checkpoint({"weights": named_weights(bundle.model)}, {"step": 0, "best_step": None}))
    saver.wait()
    folder.write_json(RESULTS, {"planned_steps": 0})
