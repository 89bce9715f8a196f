"""The data that a table's cells will read, for `prepare` and `launch`."""

import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from s2sjax.data.config import SPLITS, DataConfig, HoldOut
from s2sjax.data.locator import Locator
from s2sjax.data.splits import read_sets, read_splits
from s2sjax.models.config import PretrainedConfig
from s2sjax.runs.folder import RunFolder
from s2sjax.tables.corpora import Preparation, rewritten
from s2sjax.tables.plan import Cell, parts_of
from s2sjax.tables.recipe import Training
from s2sjax.training.needs import Need, run_need, tokenize_corpus
from s2sjax.training.run_config import RunConfig
from s2sjax.training.stand_in import write_stand_in
from s2sjax.training.vocabulary import objective_tokens


def needs_of(cells: Sequence[Cell]) -> list[Need]:
    """Lists the data that the cells will read. Seeds change no corpus, so one repeat stands for all."""
    needs: list[Need] = []
    for cell in parts_of(cells):
        recipe = cell.recipe
        for training in cell.trial(0).trainings[:1]:
            needs += map(_of_training, training.stages)
        if corpus := recipe.corpus(cell.split):
            needs.append(Need([corpus], "test", partial(read_sets, [corpus])))
        elif not recipe.trains:
            data = DataConfig.parse(recipe.data)
            settings = ["held out", _settings(recipe.prepare)]
            needs.append(Need(data.corpora(), settings, partial(_read, data, recipe.prepare)))
    return needs


def _of_training(training: Training) -> Need:
    def make(locator: Locator) -> None:
        with _ahead(training, locator) as run:
            tokenize_corpus(run, locator)

    need = run_need(training.run)._replace(make=make)
    if training.prepare != Preparation():
        need = need._replace(settings=[need.settings, _settings(training.prepare)])
    if training.earlier is None:
        return need
    first = _of_training(training.earlier)  # which decides the tokenizer
    return Need(
        [*need.corpora, *first.corpora], [need.settings, first.settings], make, [*need.texts, *first.texts]
    )


@contextlib.contextmanager
def _ahead(training: Training, locator: Locator) -> Iterator[RunConfig]:
    """Gives the run's config. If it continues a model, that is a stand-in, since none is trained yet."""
    run = training.run.model_copy(update={"data": rewritten(training.run.data, training.prepare, locator)})
    if run.data.texts() and (run.tokenizer.file or isinstance(run.model, PretrainedConfig)):
        run = _without_text(run)
    if training.earlier is None:
        yield run
        return
    with tempfile.TemporaryDirectory() as folder, _ahead(training.earlier, locator) as earlier:
        write_stand_in(earlier, RunFolder(folder), locator)
        yield run.changed("model", pretrained=folder)


def _without_text(run: RunConfig) -> RunConfig:
    """Leaves out raw text that no tokenizer is trained on, so that it need not be on this machine."""
    if isinstance(run.model, PretrainedConfig):
        run = run.changed("model", add_tokens=(*run.model.add_tokens, *objective_tokens(run.data)))
    pairs = {split: tuple(run.data.corpora(split)) for split in (*SPLITS, "avoid")}
    return run.changed("data", **pairs, hold_out=run.data.hold_out if pairs["train"] else HoldOut())


def _settings(preparation: Preparation) -> dict[str, Any]:
    return preparation.rewriting | preparation.model_dump(include={"train_pairs"}, exclude_none=True)


def _read(data: DataConfig, preparation: Preparation, locator: Locator) -> None:
    read_splits(rewritten(data, preparation, locator), locator)
