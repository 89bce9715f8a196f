"""What a paper does to its text before any model sees it."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pydantic import Field, PositiveInt

from s2sjax.data.corpus import CorpusConfig, Pair
from s2sjax.data.output import replacing
from s2sjax.data.tokenizers.words import first_words
from s2sjax.settings import Settings

# A sentence ends at a line's end, or at a mark that no initial or title comes before.
_SENTENCE_END = re.compile(
    r"""(?<!\b\w)(?<!\b(?:mr|ms|dr|st))(?<!\bmrs)[.!?]+["'’”)]*(?=\s)|\n""", re.IGNORECASE
)


class Preparation(Settings):
    lowercase: bool = False
    join: tuple[PositiveInt, ...] = Field((1,), min_length=1)  # so many pairs make one, in turn
    source_words: PositiveInt | None = None  # the rest is cut off; a punctuation mark counts as a word
    target_words: PositiveInt | None = None  # in training only: a reference stays whole

    def apply(self, pairs: Iterable[Pair], *, training: bool) -> Iterator[Pair]:
        pairs, sizes = iter(pairs), itertools.cycle(self.join)
        while group := list(itertools.islice(pairs, next(sizes))):
            source, target = (" ".join(side) for side in zip(*group, strict=True))
            if self.lowercase:
                source, target = source.lower(), target.lower()
            yield Pair(
                first_words(source, self.source_words) if self.source_words else source,
                first_words(target, self.target_words) if self.target_words and training else target,
            )


def write_corpus(pairs: Iterable[Pair], path: Path) -> CorpusConfig:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as stream:
        stream.writelines(json.dumps(pair._asdict()).encode() + b"\n" for pair in pairs)
    return CorpusConfig(path=str(path.absolute()), columns=("source", "target"))


def sentences(text: str) -> list[str]:
    cuts = [0, *(end.end() for end in _SENTENCE_END.finditer(text)), len(text)]
    return [sentence for start, end in itertools.pairwise(cuts) if (sentence := text[start:end].strip())]
