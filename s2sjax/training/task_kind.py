"""Tells from a sample of its pairs whether a corpus is one of translations."""

import enum
import html
import itertools
import statistics
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import regex

from s2sjax.data import sentences
from s2sjax.data.corpus import Pair
from s2sjax.data.pairs import Pairs
from s2sjax.pretrained.languages import TAG

_SAMPLE = 600  # pairs of each corpus and direction
_LONGEST = 2000  # characters of a text that are looked at
_FEWEST = 8  # pairs, from which a language can be told
_MOST = 2 / 3
_FREQUENT = 20  # words
# The share of their frequent words that two languages may have in common, and that two named ones may.
_SHARED, _SHARED_IF_NAMED = 0.5, 0.85
_FEW, _SHARED_IF_FEW = 40, 0.25  # a few texts in one language share few words too
_LENGTH_RATIO = 2.5

_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}"
_WORD = regex.compile(rf"[{_UNSPACED}]|[[\p{{L}}\p{{M}}]--[{_UNSPACED}]]+", regex.V1)
_LATIN_ACCENTS = regex.compile(r"(?<=\p{Latin})\p{M}+")
_MARKUP = regex.compile(r"</?\w[^<>]{0,200}>|\{\{?\w*\}\}?|https?://\S+")
_CODE = regex.compile(
    r"[_=<>{}\[\]|\\*^$#/(]|(?<=\s)--?(?=[a-z])|(?<=[a-z])\.(?=[a-z])|(?i:^select .* from )"
)
_CAPITALS = regex.compile(r"\b\p{Lu}{2,}\b")
_ENDED = regex.compile(r"\p{Sentence_Terminal}\W*$")
_SYLLABLE = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Ethiopic}]")
# Few other languages have these. They tell where templates keep two English sides' frequent words apart.
_ENGLISH = regex.compile(
    r"(?i)\b(the|you|your|and|that|this|with|what|how|where|it is|it's|i am|i'm|from|please|they|there)\b"
)


class TaskKind(enum.Enum):
    SENTENCES = "translations of single sentences"
    PARAGRAPHS = "translations of longer texts"
    OTHER = "no translations"


def task_kind(
    pairs: Pairs, source_language: str | None = None, target_language: str | None = None
) -> TaskKind:
    """Classifies the pairs. Each corpus is judged alone, as a mixture's two sides may share languages."""
    if source_language and source_language == target_language:
        return TaskKind.OTHER
    named = bool(source_language and target_language)
    samples = [(tagged or named, sample) for tagged, sample in _samples(pairs)]
    judged = [(is_named, sample) for is_named, sample in samples if is_named or len(sample) >= _FEWEST]
    if not judged or not all(_is_translation(sample, is_named) for is_named, sample in judged):
        return TaskKind.OTHER
    sources = [_MARKUP.sub(" ", source) for _, sample in judged for source, _ in sample]
    single = [len(sentences.split(source, source_language).sentences) <= 1 for source in sources]
    return TaskKind.SENTENCES if statistics.mean(single) >= _MOST else TaskKind.PARAGRAPHS


def _samples(pairs: Pairs) -> Iterator[tuple[bool, list[Pair]]]:
    """Yields whether a tag names each part's language, and evenly spaced pairs of it without their tags."""
    unread = iter(pairs)
    for direction, size, _ in pairs.parts:
        by_tag = defaultdict(list)  # a file may hold its own tags
        for source, target in itertools.islice(unread, 0, size, max(1, size // _SAMPLE)):
            first, _, rest = source.partition(" ")
            tag = first if first == direction.tag or TAG.fullmatch(first) else ""
            by_tag[tag].append(Pair(_plain(rest if tag else source), _plain(target)))
        yield from ((bool(TAG.fullmatch(tag)), sample) for tag, sample in by_tag.items())


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", html.unescape(text[:_LONGEST])).split())


def _is_translation(sample: Sequence[Pair], named: bool) -> bool:
    sources, targets = zip(*sample, strict=True)
    ratio = statistics.median(_length(target) / _length(source) for source, target in sample)
    most_shared = _SHARED_IF_NAMED if named else _SHARED_IF_FEW if len(sample) < _FEW else _SHARED
    return (
        statistics.mean(map(_is_prose, sources, targets)) >= _MOST
        and 1 / _LENGTH_RATIO < ratio < _LENGTH_RATIO
        and 10 * len(set(targets)) > len(set(sources))  # or they are labels
        and not (_is_english(sources) and _is_english(targets))
        and _shared_words(sources, targets) < most_shared
    )


def _is_prose(source: str, target: str) -> bool:
    """Whether both are sentences in words, and not numbers, code, labels, or one text's letters shuffled.

    A translation may hold signs and markup too, but then both of its sides do.
    """
    sides = [_MARKUP.sub(" ", text) for text in (source, target)]
    words = [_words(text) for text in sides]
    letters = [sorted("".join(each)) for each in words]
    signs = [set(_CODE.findall(text)) for text in (source, target)]
    capitals = [len(_CAPITALS.findall(text)) for text in sides]
    return (
        all(
            2 * len(own) >= len("".join(text.split())) and own
            for own, text in zip(letters, sides, strict=True)
        )
        and (len(words[0]) > 1 or bool(_ENDED.search(source)))
        and not any(len(own) > 2 and all(len(w) == 1 and w.isascii() for w in own) for own in words)
        and letters[0] != letters[1]
        and signs[0] == signs[1]
        and (min(capitals) > 0 or max(capitals) < 2)
    )


def _words(text: str) -> list[str]:
    """Splits into case-folded words. In a script with no spaces, each character is one."""
    bare = _LATIN_ACCENTS.sub("", unicodedata.normalize("NFD", text.casefold()))
    return _WORD.findall(unicodedata.normalize("NFC", bare))


def _length(text: str) -> float:
    """Counts letters, where a character that stands for a syllable counts as two and a half."""
    return 1 + len(text) + 1.5 * len(_SYLLABLE.findall(text))


def _is_english(texts: Sequence[str]) -> bool:
    return statistics.mean(bool(_ENGLISH.search(text)) for text in texts) > 0.3


def _shared_words(sources: Sequence[str], targets: Sequence[str]) -> float:
    """The share of each side's frequent words that the other uses at least a fifth as often."""

    def share(own: Counter[str], other: Counter[str]) -> float:
        frequent, scale = dict(own.most_common(_FREQUENT)), own.total() / other.total()
        return sum(n for word, n in frequent.items() if 5 * scale * other[word] >= n) / sum(frequent.values())

    one, two = (
        Counter(w for text in texts for w in _words(_MARKUP.sub(" ", text))) for texts in (sources, targets)
    )
    return (share(one, two) + share(two, one)) / 2
