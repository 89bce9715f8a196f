"""Reads a table's YAML file at one scale. A cell's recipe is the table's, its column's and its row's."""

import functools
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import Field, PositiveInt

from s2sjax.data.catalog import carried
from s2sjax.errors import UserError
from s2sjax.inference.config import DecodeConfig
from s2sjax.search.config import For
from s2sjax.settings import Settings
from s2sjax.tables.column_metric import Best, best_of, column_metric
from s2sjax.tables.sweep import Point, as_changes, check_sweep, in_words, points, row_names, value_at
from s2sjax.training.config_file import read_config_file

_PAPERS_OWN = ("published", "unchecked", "parameters")
# Stands in for a model's own decoding options until it is loaded. Every ranking option can apply under it.
ANY_MODEL = {"beam_rule": "transformers"}
NAME = r"[A-Za-z0-9][\w.+-]{0,59}"  # it goes into file names

Scale = Literal["full", "small"]
Name = Annotated[str, Field(pattern=f"^{NAME}$")]
Changes = Annotated[dict[str, Any], Field(default_factory=dict)]  # to a recipe
Figures = Annotated[dict[str, float], Field(default_factory=dict)]  # by column


class Column(Settings):
    title: str
    metric: str  # in the file it may be left out, if the key or the title names it
    best: Best  # in the file it may be left out, for the metric's own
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
    skip: tuple[str, ...] = ()  # columns that do not apply to it
    sweep: dict[str, list[Any]] = Field(default_factory=dict)  # values to try, by a key such as decode.alpha
    choose: str | None = None  # the column whose score on the validation set picks one point of the sweep

    @pydantic.field_validator("sweep")
    @classmethod
    def _check_sweep(cls, sweep: dict[str, list[Any]]) -> dict[str, list[Any]]:
        check_sweep(sweep)
        return sweep


class SweptRow(Row):
    """The row of one point, of a sweep that does not choose."""

    swept_by: str
    point: Point


class Plot(Settings):
    """One column against another, against a key of the recipes, or against the source's length."""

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
    stages: dict[Name, dict[str, Any]] = Field(default_factory=dict)  # recipes of models for rows to continue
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
                filled[key] = {"best": best_of(metric), **column, "metric": metric}
        return filled

    def swept_by(self, name: str) -> str:
        """Names the row of the file that this row came from."""
        return row.swept_by if isinstance(row := self.rows[name], SweptRow) else name


def read_table(path: Path, scale: Scale, within: tuple[Path, ...] = ()) -> Table:
    """Reads a table, over the recipe of the one that `like:` names. `within` holds those that led here."""
    values = read_config_file(str(path))
    small, like = values.pop("small", None), values.pop("like", None)
    try:
        table = _expanded(written := Table.parse(values | {"scale": "full"}))
        if scale == "small":
            table = _scaled_down(written, small)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if like is not None:
        if (other := Path(carried(like_name(len(within))) or path.parent / str(like))).resolve() in within:
            raise UserError(f"{path}: like: {like} leads in a circle")
        base = read_table(other, scale, (*within, other.resolve()))
        inherited = {
            "recipe": overlaid(base.recipe, table.recipe),
            "stages": base.stages | table.stages,
            "departures": base.departures + table.departures,
        }
        table = table.model_copy(update=inherited)
    for name, plot in table.plots.items():
        if plot.x not in ("length", *table.columns) and not any(
            _sets(table, row, plot) for row in table.rows
        ):
            raise UserError(
                f"{path}: plots.{name}: no column is {plot.x!r}, and no row's recipe has such a key; "
                f"the columns are {', '.join(table.columns)}"
            )
    return table


def _sets(table: Table, row: str, plot: Plot) -> bool:
    return plot.x in table.rows[row].sweep or value_at(recipe_of(table, row, plot.y), plot.x) is not None


def _expanded(table: Table) -> Table:
    """Replaces each row that sweeps and does not choose by a row for each point, and checks all the names."""
    rows: dict[str, Row] = {}
    for name, row in table.rows.items():
        _check_row(table, f"rows.{name}", row, rows)
        for own, each in _rows_of(name, row):
            if own in rows or own in table.stages:
                raise UserError(f"rows.{name}: another row or a stage is called {own} too")
            rows[own] = each
    if table.baseline and (table.baseline not in rows or rows[table.baseline].quoted):
        raise UserError(
            f"baseline: {table.baseline!r} is not a row that can be run{_hint(table.baseline, rows)}"
        )
    for name, plot in table.plots.items():
        _check_columns(table, f"plots.{name}", [plot.y])
    return table.model_copy(update={"rows": rows})


def _rows_of(name: str, row: Row) -> Iterator[tuple[str, Row]]:
    if row.choose or not row.sweep:
        yield name, row
        return
    for key, point in zip(row_names(name, row.sweep), points(row.sweep), strict=True):
        own = {"title": f"{row.title}, {in_words(point)}", "series": row.series or row.title, "sweep": {}}
        yield key, SweptRow(**dict(row) | own, swept_by=name, point=point)


def _check_row(table: Table, where: str, row: Row, earlier: Mapping[str, Row]) -> None:
    if row.like and row.like not in earlier:
        raise UserError(f"{where}.like: {row.like!r} is not an earlier row{_hint(row.like, earlier)}")
    if row.like and earlier[row.like].choose:
        raise UserError(f"{where}.like: {row.like} has no one recipe until it has chosen")
    if both := row.published.keys() & row.unchecked.keys():
        raise UserError(f"{where}: {min(both)} is under both published and unchecked")
    chooser = [row.choose] if row.choose else []
    _check_columns(table, where, [*row.cells, *row.published, *row.unchecked, *row.skip, *chooser])
    if row.choose and not row.sweep:
        raise UserError(f"{where}: choose needs a sweep to choose from")
    if row.choose and (column := table.columns[row.choose]).best == "neither":
        raise UserError(f"{where}.choose: neither end of {column.title} is the best; give that column a best")
    if row.choose and table.columns[row.choose].metric == "search-errors":
        raise UserError(
            f"{where}.choose: search errors are counted on the test set; choose by the model score"
        )
    if row.sweep and not row.choose and (row.published or row.unchecked):
        raise UserError(f"{where}: a published figure is of one point of a sweep; give that a row of its own")


def _hint(name: str, rows: Mapping[str, Row]) -> str:
    own = [key for key, row in rows.items() if isinstance(row, SweptRow) and row.swept_by == name]
    return f"; it sweeps, so name one of {', '.join(own)}" if own else ""


def _check_columns(table: Table, where: str, names: list[str]) -> None:
    for name in names:
        if name not in table.columns:
            raise UserError(f"{where}: no column is {name!r}; they are {', '.join(table.columns)}")


def like_name(depth: int) -> str:
    """Returns the name under which a launch carries the `like:` table of that depth to its workers."""
    return f"like:{depth}"


def ancestors(path: Path) -> list[Path]:
    """Lists the tables that a valid table inherits from, the nearest first."""
    if (like := read_config_file(str(path)).get("like")) is None:
        return []
    other = path.parent / str(like)
    return [other, *ancestors(other)]


def recipe_of(table: Table, row: str, column: str, point: Point | None = None) -> dict[str, Any]:
    """Returns a cell's recipe. For a row that chooses, `point` is the one of its sweep to take."""
    lineage = [table.rows[row]]
    while lineage[0].like:
        lineage.insert(0, table.rows[lineage[0].like])
    layers = [table.recipe, table.columns[column].recipe]
    for each in lineage:
        own = each.point if isinstance(each, SweptRow) else point if each is lineage[-1] else None
        layers += _with_point(each.recipe, each.cells.get(column, {}), own or {})
    return functools.reduce(overlaid, _for_one_model(layers))


def _with_point(recipe: dict[str, Any], cell: dict[str, Any], point: Point) -> list[dict[str, Any]]:
    """Writes a point into its row's recipe, and into its cell where that has the same key.

    As a layer of its own, a swept `beam_size` would turn the row's exact search into beam search.
    """
    for key, value in point.items():
        recipe = overlaid(recipe, as_changes(key, value), as_written=True)
        if value_at(cell, key) is not None:
            cell = overlaid(cell, as_changes(key, value), as_written=True)
    return [recipe, cell]


def stage_recipe(table: Table, name: str) -> dict[str, Any]:
    """Returns a stage's recipe. It has nothing from any column, so one model serves them all.

    Its data is all its own, and avoids the sets on which the models that continue it will be scored.
    """
    shared = {key: section for key, section in table.recipe.items() if key != "data"}
    recipe = functools.reduce(overlaid, _for_one_model([shared, {"continues": None} | table.stages[name]]))
    if not isinstance(data := recipe.get("data"), Mapping) or data.get("drop_overlap") is False:
        return recipe
    cells = (recipe_of(table, row, column) for row in table.rows for column in table.columns)
    sets = (
        value_at(cell, f"data.{split}")
        for cell in cells
        if cell.get("continues")
        for split in ("valid", "test")
    )
    avoided: list[Any] = []
    for given in filter(None, [data.get("avoid"), *sets]):
        avoided += [each for each in (given if isinstance(given, list) else [given]) if each not in avoided]
    return recipe | {"data": {**data, "avoid": avoided}} if avoided else recipe


def _for_one_model(layers: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Drops the `model` and `tokenizer` of a new model from a continued one, and the other way round."""
    _, *rows = itertools.accumulate(layers, lambda row, layer: layer.get("continues", row), initial="")
    for layer, row in zip(layers, rows, strict=True):
        applies = bool(row) == bool(rows[-1])
        yield {key: layer[key] for key in layer if applies or key not in ("model", "tokenizer")}


def trains(table: Table) -> bool:
    recipes = [table.recipe, *(row.recipe for row in table.rows.values())]
    recipes += [*table.stages.values(), *(column.recipe for column in table.columns.values())]
    return any(isinstance(recipe.get("data"), Mapping) and "train" in recipe["data"] for recipe in recipes)


def overlaid(base: Any, top: Any, key: str = "", *, as_written: bool = False) -> Any:
    """Lays `top` over `base` key by key, except that a corpus is replaced whole.

    Decoding options set aside those of another strategy, unless they are to stay `as_written`.
    """
    corpus = key in ("data.train", "data.valid", "data.test", "data.avoid")
    if corpus or not (isinstance(base, Mapping) and isinstance(top, Mapping)):
        return top
    if key == "decode" and not as_written:
        return _decode_options(base, top)
    inner = {
        name: overlaid(base.get(name), top[name], f"{key}.{name}".lstrip("."), as_written=as_written)
        for name in top
    }
    return {**base, **inner}


def _decode_options(base: Mapping[str, Any], top: Mapping[str, Any]) -> dict[str, Any]:
    """Lays `top` over `base` as `generate` lays a caller's options over a model's."""
    config = DecodeConfig.layered(base, DecodeConfig.in_effect(top, [ANY_MODEL, base]))
    implied = ["strategy", "mbr", "utility", *["samples"] * (config.strategy == "stochastic-beam")]
    kept = config.model_fields_set & {*implied, *base, *top}
    has_beam = config.purpose in (For.BEAM, For.EXACT)
    return config.model_dump(mode="json", include=kept if has_beam else kept - {"beam_size"})


def _scaled_down(table: Table, small: Any) -> Table:
    """Applies the `small` section, and removes all published figures, so no output can show both."""
    if not isinstance(small, Mapping):
        raise UserError("there is no section small:, so this table has no small scale")
    values = table.model_dump(exclude={"caption", "notes", "departures"})
    for column in values["columns"].values():
        if column["best"] == best_of(column["metric"]):  # so that it follows another metric
            del column["best"]
    values["rows"] = {name: row for name, row in values["rows"].items() if not row["quoted"]}
    values = _replaced(values, small) | {"scale": "small"}
    for row in values["rows"].values() if isinstance(values.get("rows"), dict) else ():
        for key in _PAPERS_OWN if isinstance(row, dict) else ():
            row.pop(key, None)
    try:
        return _expanded(Table.parse(values))
    except UserError as error:
        raise UserError(f"small: {error}") from None


def _replaced(base: Any, top: Any, place: tuple[str, ...] = ()) -> Any:
    """Lays `top` over `base`. A section of a recipe is replaced whole, and null removes a key."""
    if not (isinstance(base, Mapping) and isinstance(top, Mapping)):
        return top
    is_recipe = place[-1:] == ("recipe",) or place[:-1] == ("stages",)
    inner = top if is_recipe else {key: _replaced(base.get(key), top[key], (*place, key)) for key in top}
    return {key: value for key, value in {**base, **inner}.items() if value is not None}
