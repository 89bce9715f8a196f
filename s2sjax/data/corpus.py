"""Reads a corpus of sentence pairs from parallel files, a file with columns or TensorFlow Datasets."""

import itertools
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, NamedTuple, Self

import pydantic

from s2sjax.data.columns import Column, select_columns, split_header
from s2sjax.data.formats.by_suffix import parallel_members, read_grid
from s2sjax.data.formats.grid import Ambiguous, AsCell, Grid, Rows, as_cell, as_written
from s2sjax.data.prepared import NOT_PREPARED, Prepared
from s2sjax.data.text import TAG_FORM, read_lines
from s2sjax.errors import UserError
from s2sjax.files import STANDARD_INPUT, check_file, display_name, zip_members
from s2sjax.settings import Settings

_log = logging.getLogger(__name__)

_PADDING = " \t\r\n"
# What a spreadsheet exports for a formula that has failed, as a look-up or a machine translation may.
_FAILED_FORMULAS = frozenset(
    ["#N/A", "#VALUE!", "#REF!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#ERROR!", "#SPILL!", "#CALC!"]
)
# TFDS also takes `namespace:name`, which fetches code and runs it, and arguments for a builder.
_TFDS_NAME = re.compile(r"[A-Za-z]\w*(/\w[\w+.-]*)?(:[\d*]+\.[\d*]+\.[\d*]+)?")


def _check_tfds_name(name: str) -> str:
    if not _TFDS_NAME.fullmatch(name):
        raise ValueError(f"give NAME[/CONFIG][:VERSION], such as wmt14_translate/de-en, not {name!r}")
    return name


TfdsName = Annotated[str, pydantic.AfterValidator(_check_tfds_name)]


class Pair(NamedTuple):
    source: str
    target: str


class Direction(NamedTuple):
    """One way in which a corpus is read."""

    name: str
    tag: str | None = None
    reverse: bool = False
    prefix: str = ""
    metrics: tuple[str, ...] = ()

    def turned(self, pairs: Iterable[tuple[str, str]]) -> Iterable[tuple[str, str]]:
        return (pair[::-1] for pair in pairs) if self.reverse else pairs

    def tagged(self, source: str, target: str) -> Pair:
        """Opens the source with the tag, and then the prefix."""
        return Pair(f"{self.tag} {self.prefix}{source}" if self.tag else self.prefix + source, target)


class CorpusConfig(Settings):
    """Where a corpus is: `source` and `target`, which match line by line, the file at `path`, or `tfds`."""

    source: str | None = None
    """A file with a source on each line."""
    target: str | None = None
    """A file that matches it line by line."""
    path: str | None = None
    """In place of those two, one [file with columns](data.md#formats)."""
    tfds: TfdsName | None = None
    """In place of those, a data set of [TensorFlow Datasets](data.md#tensorflow-datasets)."""
    split: str | None = None
    """The split of `tfds`."""
    data_dir: str | None = None
    """The folder of TensorFlow Datasets, on a disk or a bucket. By default, `TFDS_DATA_DIR`."""
    encoding: str = "utf-8"
    """The encoding of its text files."""
    columns: tuple[Column, Column] | None = None
    """The columns that hold the source and the target, by name or by position from 1."""
    header: bool | None = None
    """Whether the first row is a header, where the file leaves that in doubt."""
    delimiter: str | None = None
    """What separates the cells, where the file leaves that in doubt."""
    sheet: str | None = None
    """The sheet of a workbook that has several."""
    references: tuple[str, ...] = ()
    """[Further references](metrics.md#several-references) for `valid` and `test`: files, or columns."""
    tag: str | None = None
    """One token that opens each source, such as `"<2de>"`."""
    direction: Literal["forward", "reverse", "both"] = "forward"
    """Which way its pairs are read."""
    reverse_tag: str | None = None
    """With both directions, the tag of the reversed pairs."""
    prefix: str = ""
    """Text that opens each source and [names its task](data.md#several-tasks), such as `"summarize: "`."""
    metrics: tuple[str, ...] = ()
    """The scores of its validation or test pairs, in place of `score.metrics`."""
    weight: pydantic.PositiveFloat | None = None
    """Its share of the pairs drawn, whatever its size. Beside corpora that have one, the default is 1."""

    @pydantic.field_validator("tag", "reverse_tag", mode="before")
    @classmethod
    def _check_tag(cls, tag: Any) -> Any:
        if tag is None:
            return None
        if not isinstance(tag, str) or not TAG_FORM.fullmatch(
            tag := unicodedata.normalize("NFC", tag.strip())
        ):
            raise ValueError(f"give one word between marks, in quotes, such as '<2de>', not {tag!r}")
        from s2sjax.data.tokenizers.trained import SPECIAL_PIECES  # here, since it brings JAX along

        if tag in SPECIAL_PIECES:
            raise ValueError(f"{tag} is a special token; choose another tag")
        return tag

    @pydantic.field_validator("source", "target", "path", "data_dir", mode="before")
    @classmethod
    def _accept_path_objects(cls, path: Any) -> Any:
        if isinstance(path, list):
            raise ValueError("name one file; a validation or test set lists further targets under references")
        return os.fspath(path) if isinstance(path, os.PathLike) else path

    @pydantic.field_validator("references", mode="before")
    @classmethod
    def _parse_references(cls, given: Any) -> Any:
        names = given if isinstance(given, list | tuple) else [given]
        return [str(name) if isinstance(name, int | os.PathLike) else name for name in names]

    @pydantic.field_validator("metrics")
    @classmethod
    def _check_metrics(cls, metrics: tuple[str, ...]) -> tuple[str, ...]:
        if metrics:
            from s2sjax.metrics.scoring import check_metrics  # here, since it brings sacreBLEU along

            check_metrics(metrics)
        return metrics

    @pydantic.field_validator("columns", mode="before")
    @classmethod
    def _parse_columns(cls, columns: Any) -> Any:
        if columns is None:
            return None
        parts = columns.split(",") if isinstance(columns, str) else columns
        if not isinstance(parts, list | tuple) or len(parts) != 2:
            more = "; further targets go under references" * (isinstance(parts, list) and len(parts) > 2)
            raise ValueError(f"give two names or positions, as SOURCE,TARGET, not {columns!r}{more}")
        if any(isinstance(part, bool) for part in parts):
            raise ValueError("YAML reads a bare true or false as a truth value; put the name in quotes")
        texts = [str(part).strip() for part in parts]
        parsed = tuple(int(text) if text.isdecimal() else text for text in texts)
        if 0 in parsed:
            raise ValueError("positions count from 1")
        return parsed

    @pydantic.field_validator("delimiter")
    @classmethod
    def _parse_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", r"\t"):
            return "\t"
        if delimiter is not None and (len(delimiter) != 1 or delimiter in ' "\r\n'):
            raise ValueError(f"give one character, such as ';', or the word tab, not {delimiter!r}")
        return delimiter

    @pydantic.model_validator(mode="after")
    def _check_layout(self) -> Self:
        given = {key for key in ("source", "target", "path", "tfds") if getattr(self, key) is not None}
        if given not in ({"source", "target"}, {"path"}, {"tfds"}):
            raise ValueError(
                "give either source and target (parallel files), path (one file with columns) or tfds"
            )
        if (self.tfds is None) != (self.split is None):
            raise ValueError("tfds and split go together, as in {tfds: cnn_dailymail, split: train}")
        if self.data_dir is not None and self.tfds is None:
            raise ValueError("data_dir names the folder of TensorFlow Datasets, so it needs tfds")
        if self.source == self.target == STANDARD_INPUT:
            raise ValueError("standard input cannot be both source and target")
        if self.source is not None and self.columns:
            raise ValueError("columns applies to path or to tfds, not to parallel files")
        for key in ("header", "delimiter", "sheet"):
            if self.path is None and getattr(self, key) is not None:
                raise ValueError(f"{key} applies to path, not to parallel files or tfds")
        if self.references and self.source is None and not self.columns:
            raise ValueError(
                "references names further columns, so columns must name the source and the first"
            )
        if self.references and self.direction != "forward":
            raise ValueError("references are further targets, so they need direction: forward")
        if self.prefix and self.direction == "both":
            raise ValueError("a prefix names one task; list the corpus once for each direction")
        if self.reverse_tag and self.direction != "both":
            raise ValueError("reverse_tag needs direction: both; a single direction takes tag")
        if self.tag and self.direction == "both" and not self.reverse_tag:
            raise ValueError("direction: both needs a reverse_tag beside its tag")
        return self

    @property
    def name(self) -> str:
        return f"{self.split} of {self.tfds}" if self.tfds else display_name(self.path or self.target or "")

    @property
    def files(self) -> dict[str, str]:
        """The names of its files by their keys, without further references."""
        return {key: name for key in ("source", "target", "path") if (name := getattr(self, key))}

    def directions(self) -> list[Direction]:
        forward = Direction(self.name, self.tag, prefix=self.prefix, metrics=self.metrics)
        reverse = forward._replace(
            name=f"{self.name} reversed", tag=self.reverse_tag or self.tag, reverse=True
        )
        return {"forward": [forward], "reverse": [reverse], "both": [forward, reverse]}[self.direction]

    def by_reference(self) -> list[Self]:
        """Repeats the corpus for each of its references, with that one as its target."""
        changes: list[dict[str, Any]] = [
            {"columns": (self.columns[0], name)} if self.columns else {"target": name}
            for name in self.references
        ]
        return [self.updated(references=(), **change) for change in ({}, *changes)]


def read_pairs(
    corpus: CorpusConfig, prepared: Prepared = NOT_PREPARED, *, legacy: bool = False
) -> Iterator[Pair]:
    """Yields every pair, in order and without surrounding spaces. A pair with an empty side is kept.

    A fault may come to light only at the last row, so read to the end before trusting any pair.
    `legacy` reads NaN and failed formulas as words, for a run that began with them.
    """
    pairs: Iterable[tuple[str, str]]
    if corpus.path is not None:
        pairs = _grid_pairs(corpus.path, corpus, as_written if legacy else as_cell)
        if not legacy:
            pairs = ((_unless_failed(source), _unless_failed(target)) for source, target in pairs)
    elif corpus.tfds is not None:
        from s2sjax.data.tfds import prepared_pairs

        assert corpus.split is not None
        pairs = prepared_pairs(prepared, corpus.tfds, corpus.split, corpus.columns, corpus.data_dir)
    else:
        assert corpus.source is not None and corpus.target is not None
        pairs = _parallel_pairs(corpus.source, corpus.target, corpus.encoding)
    return (Pair(source.strip(_PADDING), target.strip(_PADDING)) for source, target in pairs)


def _unless_failed(cell: str) -> str:
    return "" if cell in _FAILED_FORMULAS else cell


def _parallel_pairs(source_path: str, target_path: str, encoding: str) -> Iterator[tuple[str, str]]:
    """Pairs the lines of two files. One may end in more blank lines, if their last texts are on one line."""
    source_count = target_count = source_end = target_end = 0
    lines = itertools.zip_longest(read_lines(source_path, encoding), read_lines(target_path, encoding))
    for number, (source, target) in enumerate(lines, start=1):
        if source is not None:
            source_count, source_end = number, number if source.strip() else source_end
        if target is not None:
            target_count, target_end = number, number if target.strip() else target_end
        if source_count == target_count:
            yield source, target
    source_name, target_name = display_name(source_path), display_name(target_path)
    if source_count != target_count and not source_end == target_end > 0:
        raise UserError(
            f"{source_name} has {source_count} lines but {target_name} has {target_count}; "
            "parallel files must match line by line"
        )
    if source_count == 0:
        raise UserError(f"{source_name} and {target_name} are empty")


def _grid_pairs(path: str, corpus: CorpusConfig, as_cell: AsCell) -> Iterator[tuple[str, str]]:
    check_file(path)
    if path.lower().endswith(".zip"):
        if len(members := zip_members(path)) != 1:
            return _zipped_pairs(path, parallel_members(path, members), corpus)
        path = f"{path}/{members[0]}"
    try:
        grid = read_grid(path, corpus.encoding, corpus.delimiter, corpus.sheet, as_cell)
    except Ambiguous as error:
        raise UserError(f"{error}, or give --{error.option} (in a config, {error.option})") from None
    if grid.names is None:
        wanted = [column for column in corpus.columns or () if isinstance(column, str)]
        grid = split_header(grid, wanted, corpus.header)
    if not grid.first():
        raise UserError(f"{grid.path} holds no pairs")
    return select_columns(grid, corpus.columns)


def _zipped_pairs(path: str, files: dict[str, str], corpus: CorpusConfig) -> Iterator[tuple[str, str]]:
    (first, first_file), (second, second_file) = files.items()
    if not corpus.columns:
        _log.warning(
            f"{path}: reading {first} as the source and {second} as the target "
            f"(--columns {second},{first} turns them round)"
        )
    rows = Rows.numbered(lambda: _parallel_pairs(first_file, second_file, corpus.encoding))
    return select_columns(Grid(path, "line", rows, [first, second]), corpus.columns or (1, 2))
