import itertools

import yaml

from s2sjax.data.yaml_values import dump_yaml, load_yaml, plain

WORDS = ["no", "On", "y", "null", "~", "true", "1e-3", "042", "0o7", "0x1F", "1_000", "1:30", "190:20:30.15"]
MARKS = [
    "",
    ".inf",
    "2016-01-02",
    "=",
    "<<",
    "a: b",
    "#",
    " a ",
    "a\nb\n",
    "\x85",
    "\u2028",
    "é😀",
]


def test_what_is_written_reads_the_same_as_yaml_1_1_and_as_1_2():
    texts = [*WORDS, *MARKS, "a  b " * 40, *map("".join, itertools.product(["-", "."], WORDS))]
    values = {"z": texts, "numbers": [1e-05, -1e22, 0.5, 3, True, None], "a": dict.fromkeys(WORDS, 1)}
    written = dump_yaml(values)
    for read in (yaml.safe_load(written), plain(load_yaml(written))):
        assert read == values and list(read) == list(values)
