"""The `data` section of a config."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import Discriminator, Field, NonNegativeInt, PositiveFloat, Tag

from s2sjax.data.corpus import CorpusConfig, Direction
from s2sjax.data.languages import language_of
from s2sjax.data.text_config import TextConfig
from s2sjax.files import format_suffix
from s2sjax.settings import Settings

SPLITS = ("train", "valid", "test")


class HoldOut(Settings):
    """How many distinct sources to take out of the training corpus, each with all its targets."""

    valid: NonNegativeInt = 0
    test: NonNegativeInt = 0


def _form(corpora: Any) -> str:
    return "<list>" if isinstance(corpora, list | tuple) else "<one>"


def _kind(corpus: Any) -> str:
    has_text = isinstance(corpus, Mapping) and corpus.keys() & {"text", "objective"}
    return "<text>" if has_text or isinstance(corpus, TextConfig) else "<pairs>"


Corpus = Annotated[
    Annotated[CorpusConfig, Tag("<pairs>")] | Annotated[TextConfig, Tag("<text>")], Discriminator(_kind)
]
Corpora = Annotated[
    Annotated[Corpus, Tag("<one>")] | Annotated[tuple[Corpus, ...], Tag("<list>")],
    Discriminator(_form),
]


class DataConfig(Settings):
    train: Corpora
    """A corpus of pairs or of [raw text](pretraining.md), or [a list of them](data.md#several-corpora)."""
    valid: Corpora | None = None
    """The validation set, given in the same way. Each set of a list is also scored alone."""
    test: Corpora | None = None
    """The test set, given in the same way."""
    avoid: Corpora | None = None
    """Sets that are kept out of training as those two are, but never scored, such as a later fine-tune's."""
    hold_out: HoldOut = HoldOut()
    """Distinct sources to take out of `train` for `valid` and `test`, or documents if it is all text."""
    temperature: PositiveFloat = 1.0
    """Each corpus is drawn in proportion to its size to the power of 1 / `temperature`."""
    subword_dropout: float = Field(0.0, ge=0, lt=1)
    """The chance that training [splits a token in two](data.md#subword-dropout)."""
    drop_overlap: bool | Literal["texts"] = "texts"
    """Leave out training pairs that [share a text](data.md#splits) with those sets; if true, both texts."""
    drop_duplicates: bool = False
    """Leave out training pairs that repeat an earlier one."""
    drop_copies: bool = False
    """Leave out training pairs whose target is their source."""
    max_length_ratio: float | None = Field(None, gt=1)
    """Leave out training pairs whose ratio of lengths is this many times off their corpus's median."""
    max_length: int = Field(256, ge=2)
    """Leave out training pairs with a longer side, in tokens."""

    @pydantic.field_validator("drop_overlap", mode="wrap")
    @classmethod
    def _name_choices(cls, given: Any, check: pydantic.ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(given)
        except pydantic.ValidationError:
            raise ValueError(f"give texts, true or false, not {given!r}") from None

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if not (train := self.listed("train")):
            raise ValueError("train lists no corpus")
        if any(corpus.references for corpus in self.corpora("train")):
            raise ValueError("references is for valid and test; in train, give each target a pair of its own")
        if self.temperature != 1 and any(corpus.weight for corpus in train):
            raise ValueError("temperature and weight both say how often a corpus is drawn; keep one")
        for split in ("valid", "test"):
            if getattr(self, split) and getattr(self.hold_out, split):
                raise ValueError(f"{split} and hold_out.{split} both give a {split} set; keep one")
            if any(corpus.weight for corpus in self.listed(split)):
                raise ValueError(f"weight is for train; in {split}, every pair counts once")
        return self

    def listed(self, *splits: str) -> list[CorpusConfig | TextConfig]:
        """Lists the corpora of the given splits, or else of train, valid and test."""
        given = (getattr(self, split) or () for split in splits or SPLITS)
        return [corpus for each in given for corpus in (each if isinstance(each, tuple) else [each])]

    def corpora(self, *splits: str) -> list[CorpusConfig]:
        """Lists those that hold pairs."""
        return [corpus for corpus in self.listed(*splits) if isinstance(corpus, CorpusConfig)]

    def texts(self, *splits: str) -> list[TextConfig]:
        """Lists those that hold raw text."""
        return [corpus for corpus in self.listed(*splits) if isinstance(corpus, TextConfig)]

    def directions(self, *splits: str) -> list[Direction]:
        return [direction for corpus in self.corpora(*splits) for direction in corpus.directions()]

    @property
    def languages(self) -> tuple[str | None, str | None]:
        """The source and target languages, if all training corpora's columns or suffixes name the same."""
        named: set[tuple[str | None, str | None]] = set()
        for corpus in self.corpora("train"):
            names = corpus.columns or [
                format_suffix(name or "")[1:] for name in (corpus.source, corpus.target)
            ]
            source, target = (language_of(str(name)) for name in names)
            named |= {(target, source) if way.reverse else (source, target) for way in corpus.directions()}
        (source, target), *others = named or {(None, None)}
        return (source, target) if source and target and source != target and not others else (None, None)

    @property
    def tags(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(direction.tag for direction in self.directions() if direction.tag))
