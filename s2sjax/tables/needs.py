"""The data that a table's cells will read, for `prepare` and `launch`."""

from collections.abc import Sequence
from functools import partial

from s2sjax.data.config import DataConfig
from s2sjax.data.locator import Locator
from s2sjax.data.splits import read_sets, read_splits
from s2sjax.errors import UserError
from s2sjax.tables.corpora import Preparation, rewritten
from s2sjax.tables.plan import Cell, parts_of
from s2sjax.training.needs import Need, run_need, tokenize_corpus
from s2sjax.training.run_config import RunConfig


def needs_of(cells: Sequence[Cell]) -> list[Need]:
    """Lists the data that the cells will read. Seeds change no corpus, so one repeat stands for all."""
    needs = []
    for cell in parts_of(cells):
        recipe = cell.recipe
        if cell.stage.earlier:
            raise UserError(
                f"row {cell.row} continues a model that is not trained yet, so its data cannot be prepared "
                "ahead; choose other rows with --row"
            )
        needs += [_of_training(training.run, recipe.prepare) for training in cell.trial(0).trainings[:1]]
        if corpus := recipe.corpus(cell.split):
            needs.append(Need([corpus], "test", partial(read_sets, [corpus])))
        else:
            data = DataConfig.parse(recipe.data)
            settings = ["held out", recipe.prepare.model_dump(mode="json")]
            needs.append(Need(data.corpora(), settings, partial(_read, data, recipe.prepare)))
    return needs


def _of_training(run: RunConfig, preparation: Preparation) -> Need:
    need = run_need(run)

    def make(locator: Locator) -> None:
        tokenize_corpus(run.model_copy(update={"data": rewritten(run.data, preparation, locator)}), locator)

    if preparation == Preparation():
        return need
    return Need(need.corpora, [need.settings, preparation.model_dump(mode="json")], make)


def _read(data: DataConfig, preparation: Preparation, locator: Locator) -> None:
    read_splits(rewritten(data, preparation, locator), locator)
