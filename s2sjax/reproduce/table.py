"""What a table's YAML file holds. A cell's recipe is the table's, then its column's, then its row's."""

from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Field, PositiveInt

from s2sjax.settings import Settings

Scale = Literal["full", "small"]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.+-]*$", max_length=60)]  # it goes into file names
Changes = Annotated[dict[str, Any], Field(default_factory=dict)]  # to a recipe
Figures = Annotated[dict[str, float], Field(default_factory=dict)]  # by column


class Column(Settings):
    title: str
    metric: str = "bleu"
    recipe: Changes


class Row(Settings):
    title: str
    like: str | None = None  # an earlier row, whose recipe this one starts from
    recipe: Changes
    cells: dict[str, dict[str, Any]] = Field(default_factory=dict)  # further changes, by column
    published: Figures
    unchecked: Figures  # published figures that have not been compared with the paper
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
    notes: tuple[str, ...] = ()
    departures: tuple[str, ...] = ()  # of the recipe from the paper's
    recipe: Changes
    columns: dict[Name, Column] = Field(min_length=1)
    rows: dict[Name, Row] = Field(min_length=1)
    baseline: str | None = None  # the row that the others are tested against
    plots: dict[Name, Plot] = Field(default_factory=dict)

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
