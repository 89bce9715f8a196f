"""The keys of a corpus of raw text."""

import os
from typing import Any, Literal, Self

import pydantic
from pydantic import Field, PositiveFloat, PositiveInt

from s2sjax.data.corpus import TfdsName
from s2sjax.settings import Settings

LOCATION_KEYS = frozenset({"text", "tfds", "split", "data_dir"})


class TextConfig(Settings):
    """Raw text, which is streamed, and the noise that makes pairs of it."""

    text: tuple[str, ...] = ()
    """A [file, folder or pattern](pretraining.md#corpora), or a list of them, on a disk or a bucket."""
    tfds: TfdsName | None = None
    """In its place, a data set of TensorFlow Datasets, which needs an `objective` to be read as text."""
    split: str | None = None
    """The split of `tfds`."""
    data_dir: str | None = None
    """The folder of TensorFlow Datasets. By default, `TFDS_DATA_DIR`."""
    column: str = "text"
    """The field that holds a document, in a format that has fields."""
    encoding: str = "utf-8"
    """The encoding of its text files."""
    objective: Literal["span-corruption", "prefix-lm", "ul2"] = "span-corruption"
    """[What the model learns](pretraining.md#objectives) to write."""
    length: int = Field(512, ge=8, le=2**16)
    """The tokens of a source, once it has its noise."""
    noise_density: float = Field(0.15, gt=0, le=0.75)
    """The share of the tokens that span corruption hides."""
    mean_span: float = Field(3.0, ge=1)
    """The mean length of its spans."""
    prefix: str = ""
    """Text that opens each source."""
    weight: PositiveFloat | None = None
    """Its share of the steps, whatever its size."""
    rows: PositiveInt = 256
    """In `valid` and `test`, the most rows that are scored."""

    @pydantic.field_validator("text", mode="before")
    @classmethod
    def _parse_names(cls, given: Any) -> Any:
        names = given if isinstance(given, list | tuple) else [given]
        return [os.fspath(name) if isinstance(name, os.PathLike) else name for name in names]

    @pydantic.field_validator("data_dir", mode="before")
    @classmethod
    def _accept_path_objects(cls, path: Any) -> Any:
        return os.fspath(path) if isinstance(path, os.PathLike) else path

    @pydantic.field_validator("encoding")
    @classmethod
    def _check_encoding(cls, encoding: str) -> str:
        try:
            keeps_line_feeds = b"a\n".decode(encoding, "replace") == "a\n"
        except LookupError:
            raise ValueError(f"{encoding!r} is unknown; try utf-8 or cp1252") from None
        if not keeps_line_feeds:
            raise ValueError(f"{encoding} cannot be read from the middle of a file; save the text as UTF-8")
        return encoding

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.text) == bool(self.tfds) or not all(self.text):
            raise ValueError("give either text (a file, a folder or a pattern) or tfds")
        if "-" in self.text:
            raise ValueError("text is read many times, so it cannot come from standard input; name a file")
        if (self.tfds is None) != (self.split is None):
            raise ValueError("tfds and split go together, as in {tfds: c4/en, split: train}")
        if self.data_dir is not None and self.tfds is None:
            raise ValueError("data_dir names the folder of TensorFlow Datasets, so it needs tfds")
        for key in ("noise_density", "mean_span") if self.objective != "span-corruption" else ():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key} is for span-corruption, and {self.objective} has its own noise")
        if self.mean_span * (1 - self.noise_density) < self.noise_density:
            raise ValueError("so much noise leaves no token between spans so short; raise mean_span")
        if 2 * self.mean_span > self.length:
            raise ValueError(f"spans of {self.mean_span:g} tokens need a length of at least twice that")
        return self

    @property
    def name(self) -> str:
        if self.tfds:
            return f"{self.split} of {self.tfds}"
        return self.text[0] + f" and {len(self.text) - 1} more" * (len(self.text) > 1)
