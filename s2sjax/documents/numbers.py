"""Tells whether the long numbers of a source have come through with every digit."""

import re
from collections.abc import Iterator, Sequence

# With its separators. Spaces part only groups of three.
NUMBER = r"(?:\d{1,3}(?:[ \xa0\u202f]\d{3})+(?!\d)|\d+)(?:[.,]\d+)*"
_LONG = 4  # digits
# A translation may rightly change the digits of a time of day, a date or a decade.
_SOURCE_NUMBER = re.compile(
    rf"(?i)\d\d?[.:]\d\d ?(?:[ap]\.?m\b|uhr\b|h\b)|\d\d?\.\d\d?\.(?=\d{{4}}\b)"
    rf"|\d{{3}}0(?:['’]?s|er)|({NUMBER})"
)
_OUTPUT_NUMBER = re.compile(
    rf"({NUMBER})(\s?(?:[万萬億亿千만억]|(?i:mi[lo]|mrd|billi|тыс|млн|млрд|lakh|crore)))?"
)


def long_numbers(source: str) -> Iterator[re.Match[str]]:
    """The numbers that an output must have."""
    return (match for match in _SOURCE_NUMBER.finditer(source) if match[1] and len(digits(match[1])) >= _LONG)


def missing(wanted: Sequence[str], output: str) -> list[int]:
    """Which of the numbers the output lacks. One that is wanted twice must come twice."""
    found, lacking = _OUTPUT_NUMBER.findall(output), []
    for place, number in enumerate(wanted):
        # A word such as "million" may stand for zeros.
        same = (
            (text, scale)
            for text, scale in found
            if agree(text, number) or (scale and digits(text).rstrip("0") == digits(number).rstrip("0"))
        )
        if (match := next(same, None)) is None:
            lacking.append(place)
        else:
            found.remove(match)
    return lacking


def agree(one: str, other: str) -> bool:
    """Whether two numbers have the same digits and decimals, whatever their separators."""
    return digits(one) == digits(other) and _decimals(one) == _decimals(other)


def _decimals(number: str) -> int | None:
    """How many digits follow the decimal mark. None if the same mark also parts thousands."""
    *marks, last = ["", *re.findall(r"\D", number)]
    size = len(re.split(r"\D", number)[-1])
    if not last or (size == 3 and {*marks[1:]} <= {last}):
        return 0
    return None if last in marks else size


def digits(text: str) -> str:
    """The text's digits, of whatever script, as 0 to 9."""
    return "".join(str(int(character)) for character in text if character.isdecimal())


def punctuated_like(number: str, attempt: str) -> str:
    """The number with its points and commas swapped, if the model's attempt at it has them so."""
    own, theirs = (re.search("[.,]", text) for text in (number, attempt))
    is_swapped = own and theirs and own.start() == theirs.start() and own[0] != theirs[0]
    return number.translate(str.maketrans(".,", ",.")) if is_swapped else number
