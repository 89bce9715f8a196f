"""What people call the columns of a corpus."""

import re
import unicodedata
from collections.abc import Sequence

SOURCE_AND_TARGET = (
    ("source", "target"),
    ("src", "tgt"),
    ("src", "trg"),
    ("source text", "target text"),
    ("input", "output"),
    ("input", "target"),
    ("question", "answer"),
    ("prompt", "response"),
    ("prompt", "completion"),
    ("article", "highlights"),
    ("article", "summary"),
    ("document", "summary"),
    ("text", "summary"),
    ("original", "compressed"),
)
"""Names that say which column is which, whatever their order."""

_ROLES = """
    abstract complex compression context corrected correction headline id language paraphrase phrase query
    reference reply segment sentence simple simplification simplified string title translated translation
    utterance verse word words
"""
_LANGUAGES = """
    arabic bengali bulgarian catalan chinese croatian czech danish deutsch dutch english español estonian
    finnish français french german greek hebrew hindi hungarian indonesian italian italiano japanese korean
    latin mandarin norwegian persian polish portuguese romanian russian serbian slovak spanish swahili
    swedish tamil telugu thai turkish ukrainian urdu vietnamese yoruba
    ar bg bn ca cs da de el en es et fa fi fr he hi hr hu it ja ko nl pl pt ro ru sk sv sw ta th tr uk vi zh
    ara ces cmn deu eng fra hin ita jpn kor nld pol por ron rus spa tur zho
"""
_USUAL_WORDS = {
    *_ROLES.split(),
    *_LANGUAGES.split(),
    *(word for names in SOURCE_AND_TARGET for name in names for word in name.split()),
}


def normalized(name: str) -> str:
    """`Source_Text`, ` source text ` and `SOURCE-TEXT` are one name."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", name)).strip().casefold()


def matches(wanted: str, names: Sequence[str]) -> list[int]:
    """The columns that fit `wanted` best: exactly, in any spelling, or as `en` fits `translation.en-GB`."""
    exact = [index for index, name in enumerate(names) if name == wanted]
    respelled = [index for index, name in enumerate(names) if normalized(name) == normalized(wanted)]
    short = [
        index
        for index, name in enumerate(names)
        if normalized(name.rpartition(".")[2].partition("-")[0]) == normalized(wanted)
    ]
    return exact or respelled or short


def could_be_name(cell: str) -> bool:
    """Whether the cell is too short and bare to be a sentence."""
    return len(cell.split()) <= 4 and len(cell) <= 40 and not cell.strip().endswith(tuple(".!?…。！？؟।"))


def is_usual_name(cell: str) -> bool:
    words = re.findall(r"[^\W\d]+", normalized(cell))
    return could_be_name(cell) and bool(words) and _USUAL_WORDS.issuperset(words)


def is_number(cell: str) -> bool:
    return re.fullmatch(r"\s*[-+]?\d[\d.,]*\s*", cell) is not None
