"""The caller's own systems and metrics. A table's file only names them, so it runs no code."""

import re
import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from s2sjax.documents.model import TextModel
from s2sjax.errors import UserError, suggestion
from s2sjax.metrics.scoring import Measurement
from s2sjax.metrics.significance import SentenceStats
from s2sjax.tables.column_metric import METRICS
from s2sjax.tables.plan import Cell, parts_of
from s2sjax.tables.recipe import SYSTEMS, Recipe
from s2sjax.tables.table_file import NAME, Column, Row, Table, recipe_of

System = Callable[..., Iterable[str]]  # system(model, sources, **arguments)
Measure = Callable[[list[str], Any, list[str]], Any]  # measure(outputs, references, sources)


class Custom(NamedTuple):
    systems: Mapping[str, System] = {}
    metrics: Mapping[str, Measure] = {}

    def added_to(self, table: Table) -> Table:
        """Gives a row to each system, and a column to each metric, that the table does not name."""
        _check_functions("systems", self.systems, SYSTEMS)
        _check_functions("metrics", self.metrics, METRICS)
        recipes = (recipe_of(table, row, column) for row in table.rows for column in table.columns)
        named = [recipe.get("system") for recipe in recipes]
        named += [name for row in table.rows.values() for name in row.sweep.get("system", ())]
        proofs = tuple(name for name, column in table.columns.items() if column.metric == "proved")
        for name in (name for name in self.systems if name not in named):
            if name in table.rows:
                raise UserError(f"the table has a row {name}, whose recipe lacks system: {name}")
            row = Row.parse({"title": name, "recipe": {"system": name}, "skip": proofs})
            table = table.model_copy(update={"rows": table.rows | {name: row}})
        for name in self.metrics:
            if all(column.metric != name for column in table.columns.values()):
                table = _with_columns(table, name)
        return table

    def check(self, cells: Sequence[Cell]) -> None:
        """Refuses a cell that names a system or a metric which is neither built in nor given."""
        for cell in parts_of(cells):
            for kind, name, known in (
                ("system", cell.recipe.system, [*SYSTEMS, *self.systems]),
                ("metric", cell.metric, [*METRICS, *self.metrics]),
            ):
                if name not in known:
                    raise UserError(
                        f"row {cell.row}, column {cell.column}: no {kind} is called {name!r}; "
                        f"{suggestion(name, known, kind + 's')} (s2sjax.reproduce takes yours as {kind}s=)"
                    )

    def decode(self, recipe: Recipe, model: TextModel | None, sources: Sequence[str]) -> list[str]:
        """Runs the recipe's system, and refuses anything but one text for each source."""
        given = self.systems[recipe.system](model, list(sources), **recipe.arguments)
        outputs = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
        if len(outputs) != len(sources) or not all(isinstance(output, str) for output in outputs):
            raise UserError(
                f"the system {recipe.system} should give one string for each of {len(sources):,} sources, "
                f"and gave {f'these {len(outputs):,}: ' * bool(outputs)}{reprlib.repr(outputs or given)}"
            )
        return outputs

    def measure(
        self, name: str, outputs: list[str], references: list[list[str]], sources: list[str]
    ) -> Measurement:
        """Runs a metric. One that scores each sentence gets their mean, and so intervals and tests."""
        given = self.metrics[name](outputs, references if len(references) > 1 else references[0], sources)
        try:
            scores = np.asarray(given, float)
        except (TypeError, ValueError):
            scores = np.array(np.nan)
        if scores.shape not in ((), (len(outputs),)) or not np.isfinite(scores).all():
            raise UserError(
                f"the metric {name} should give one finite number, or one for each of {len(outputs):,} "
                f"outputs, and gave {reprlib.repr(given)}"
            )
        if not scores.ndim:
            return Measurement(float(scores), f"metric:{name}|per:corpus")
        stats = SentenceStats.of_mean(scores)
        return Measurement(stats.score(), f"metric:{name}|per:sentence", stats)


def _check_functions(argument: str, functions: Any, built_in: Sequence[str]) -> None:
    if not isinstance(functions, Mapping) or not all(map(callable, functions.values())):
        raise UserError(
            f"{argument}= takes a dictionary from names to functions, not {reprlib.repr(functions)}"
        )
    for name in functions:
        if name in built_in:
            raise UserError(f"{argument}=: {name} is built in; give yours another name")
        if not (isinstance(name, str) and re.fullmatch(NAME, name)):
            raise UserError(
                f"{argument}=: a name is up to 60 letters, digits and marks such as -, not {name!r}"
            )


def _with_columns(table: Table, metric: str) -> Table:
    """Adds a column of the metric for each different recipe, such as a test set, that the columns have."""
    recipes = {name: [recipe_of(table, row, name) for row in table.rows] for name in table.columns}
    distinct = [name for name in recipes if name == next(n for n in recipes if recipes[n] == recipes[name])]
    columns, rows = dict(table.columns), dict(table.rows)
    for beside in distinct:
        key, other = f"{metric}-{beside}" if len(distinct) > 1 else metric, table.columns[beside]
        if key in columns:
            raise UserError(f"the table has a column {key}, which lacks metric: {metric}")
        title = f"{metric}, beside {other.title}" if len(distinct) > 1 else metric
        columns[key] = Column(title=title, metric=metric, best="highest", recipe=other.recipe)
        alike = {name for name in recipes if recipes[name] == recipes[beside]}
        for name, row in rows.items():
            skip = (*row.skip, key) if alike <= set(row.skip) else row.skip
            cells = row.cells | {key: row.cells.get(beside, {})}
            rows[name] = row.model_copy(update={"cells": cells, "skip": skip})
    return table.model_copy(update={"columns": columns, "rows": rows})
