"""Reads a table's YAML file at one scale. A cell's recipe is the table's, its column's and its row's."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, PositiveInt

from s2sjax.data.catalog import carried
from s2sjax.errors import UserError
from s2sjax.inference.config import DecodeConfig
from s2sjax.settings import Settings
from s2sjax.tables.column_metric import column_metric
from s2sjax.training.config_file import read_config_file

_PAPERS_OWN = ("published", "unchecked", "parameters")
# Stands in for a model's own decoding options until it is loaded. Every ranking option can apply under it.
ANY_MODEL = {"beam_rule": "transformers"}

Scale = Literal["full", "small"]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.+-]*$", max_length=60)]  # it goes into file names
Changes = Annotated[dict[str, Any], Field(default_factory=dict)]  # to a recipe
Figures = Annotated[dict[str, float], Field(default_factory=dict)]  # by column


class Column(Settings):
    title: str
    metric: str  # in the file it may be left out, if the key or the title names it
    recipe: Changes


class Row(Settings):
    title: str
    like: str | None = None  # an earlier row, whose recipe this one starts from
    recipe: Changes
    cells: dict[str, dict[str, Any]] = Field(default_factory=dict)  # further changes, by column
    published: Figures
    unchecked: Figures  # published figures that have not been compared with the paper
    published_as: str | None = None  # the system's name in the paper, if that is not the title
    parameters: PositiveInt | None = None  # as published
    quoted: bool = False  # another's system, which is only there for its published figures
    series: str | None = None  # the rows of one series are joined in a plot


class Plot(Settings):
    """One column against another, or against the source's length."""

    y: str
    x: str = "length"
    band: PositiveInt = 10  # source words


class Table(Settings):
    title: str
    paper: str
    scale: Scale
    caption: str | None = None  # by default, the title and the paper
    label: str | None = Field(None, pattern=r"^[A-Za-z0-9][A-Za-z0-9:._-]*$")  # for \ref, and for a link
    notes: tuple[str, ...] = ()
    departures: tuple[str, ...] = ()  # of the recipe from the paper's
    recipe: Changes
    columns: dict[Name, Column] = Field(min_length=1)
    rows: dict[Name, Row] = Field(min_length=1)
    baseline: str | None = None  # the row that the others are tested against
    plots: dict[Name, Plot] = Field(default_factory=dict)

    @pydantic.field_validator("columns", mode="before")
    @classmethod
    def _fill_in_metrics(cls, columns: Any) -> Any:
        if not isinstance(columns, Mapping):
            return columns
        filled = dict(columns)
        for key, column in columns.items():
            if isinstance(column, Mapping) and "title" in column:
                try:
                    Column.check_keys(column)
                    metric = column_metric(str(key), str(column["title"]), str(column.get("metric") or ""))
                except ValueError as error:
                    raise ValueError(f"{key}: {error}") from None
                filled[key] = {**column, "metric": metric}
        return filled

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if self.baseline and (self.baseline not in self.rows or self.rows[self.baseline].quoted):
            raise ValueError(f"baseline: {self.baseline!r} is not a row that can be run")
        for place, (name, row) in enumerate(self.rows.items()):
            if row.like and row.like not in list(self.rows)[:place]:
                raise ValueError(f"rows.{name}.like: {row.like!r} is not an earlier row")
            if both := row.published.keys() & row.unchecked.keys():
                raise ValueError(f"rows.{name}: {min(both)} is under both published and unchecked")
            self._check_columns(f"rows.{name}", [*row.cells, *row.published, *row.unchecked])
        for name, plot in self.plots.items():
            self._check_columns(f"plots.{name}", [plot.y] if plot.x == "length" else [plot.x, plot.y])
        return self

    def _check_columns(self, where: str, names: list[str]) -> None:
        for name in names:
            if name not in self.columns:
                raise ValueError(f"{where}: no column is {name!r}; they are {', '.join(self.columns)}")


def read_table(path: Path, scale: Scale, within: tuple[Path, ...] = ()) -> Table:
    """Reads a table, over the recipe of the one that `like:` names. `within` holds those that led here."""
    values = read_config_file(str(path))
    small, like = values.pop("small", None), values.pop("like", None)
    try:
        table = Table.parse(values | {"scale": "full"})
        if scale == "small":
            table = _scaled_down(table, small)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if like is None:
        return table
    if (other := Path(carried(like_name(len(within))) or path.parent / str(like))).resolve() in within:
        raise UserError(f"{path}: like: {like} leads in a circle")
    base = read_table(other, scale, (*within, other.resolve()))
    inherited = {
        "recipe": overlaid(base.recipe, table.recipe),
        "departures": base.departures + table.departures,
    }
    return table.model_copy(update=inherited)


def like_name(depth: int) -> str:
    """Returns the name under which a launch carries the `like:` table of that depth to its workers."""
    return f"like:{depth}"


def ancestors(path: Path) -> list[Path]:
    """Lists the tables that a valid table inherits from, the nearest first."""
    if (like := read_config_file(str(path)).get("like")) is None:
        return []
    other = path.parent / str(like)
    return [other, *ancestors(other)]


def recipe_of(table: Table, row: str, column: str) -> dict[str, Any]:
    lineage = [table.rows[row]]
    while lineage[0].like:
        lineage.insert(0, table.rows[lineage[0].like])
    changes = [change for each in lineage for change in (each.recipe, each.cells.get(column, {}))]
    return functools.reduce(overlaid, _for_one_model([table.recipe, table.columns[column].recipe, *changes]))


def _for_one_model(layers: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Drops the `model` and `tokenizer` of a new model from a continued one, and the other way round."""
    _, *rows = itertools.accumulate(layers, lambda row, layer: layer.get("continues", row), initial="")
    for layer, row in zip(layers, rows, strict=True):
        applies = bool(row) == bool(rows[-1])
        yield {key: layer[key] for key in layer if applies or key not in ("model", "tokenizer")}


def trains(table: Table) -> bool:
    recipes = [table.recipe, *(row.recipe for row in table.rows.values())]
    recipes += [column.recipe for column in table.columns.values()]
    return any(isinstance(recipe.get("data"), Mapping) and "train" in recipe["data"] for recipe in recipes)


def overlaid(base: Any, top: Any, key: str = "") -> Any:
    """Lays `top` over `base` key by key, except that a corpus is replaced whole."""
    corpus = key in ("data.train", "data.valid", "data.test")
    if corpus or not (isinstance(base, Mapping) and isinstance(top, Mapping)):
        return top
    if key == "decode":
        return _decode_options(base, top)
    inner = {name: overlaid(base.get(name), top[name], f"{key}.{name}".lstrip(".")) for name in top}
    return {**base, **inner}


def _decode_options(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """Lays `top` over `base` as `generate` lays a caller's options over a model's."""
    config = DecodeConfig.layered(base, DecodeConfig.in_effect(top, [ANY_MODEL, base]))
    kept = config.model_fields_set & {"strategy", *base, *top}
    return config.model_dump(mode="json", include=kept if config.strategy == "beam" else kept - {"beam_size"})


def _scaled_down(table: Table, small: Any) -> Table:
    """Applies the `small` section, and removes all published figures, so no output can show both."""
    if not isinstance(small, Mapping):
        raise UserError("there is no section small:, so this table has no small scale")
    values = table.model_dump(exclude={"caption", "notes", "departures"})
    values["rows"] = {name: row for name, row in values["rows"].items() if not row["quoted"]}
    values = _replaced(values, small) | {"scale": "small"}
    for row in values["rows"].values() if isinstance(values.get("rows"), dict) else ():
        for key in _PAPERS_OWN if isinstance(row, dict) else ():
            row.pop(key, None)
    try:
        return Table.parse(values)
    except UserError as error:
        raise UserError(f"small: {error}") from None


def _replaced(base: Any, top: Any, whole: bool = False) -> Any:
    """Lays `top` over `base`. A section of a recipe is replaced whole, and null removes a key."""
    if not (isinstance(base, Mapping) and isinstance(top, Mapping)):
        return top
    inner = top if whole else {key: _replaced(base.get(key), top[key], key == "recipe") for key in top}
    return {key: value for key, value in {**base, **inner}.items() if value is not None}
