import itertools
import random
import re
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest

from s2sjax.documents.alignments import WORD, Word
from s2sjax.documents.markup import find_markup
from s2sjax.documents.restoration import Restoration
from s2sjax.documents.sentence import Sentence

PLACEHOLDERS = ["{name%d}", "{{x%d}}", "%%%d$s", "${v%d}", "%%(n%d)s", "`f(%d)`", "https://a.org/%d/(b)?c=d"]
PLACEHOLDERS += ["me%d@b.org", "&#x25a%d;"]


def marked(line, can_copy=lambda text: True):
    spelling = SimpleNamespace(can_copy=can_copy, can_read=lambda text: True)
    return Sentence(line, find_markup(line), spelling, respell=False)


def restored(line, output, links, **keys):
    """`links` has a source word's number for each word of the output."""
    source = marked(line, **keys)
    rows = 0.9 * np.eye(len(source.words))[links] + 0.1 / len(source.words)
    words = [Word(*word, 0.5, row) for word, row in zip(WORD.findall(output), rows, strict=True)]
    restoration = Restoration(source, words, keep_numbers=True)
    return restoration.text, set(restoration.faults)


def random_text(draw, words, placeholders=PLACEHOLDERS):
    """Well-formed XML in which no two pieces of markup are alike, and those pieces."""
    numbers, pieces, tags = itertools.count(10), [], ["b", "i", "a", "span"]

    def content(depth):
        items = []
        for _ in range(draw.randint(0 if depth else 2, 4)):
            kind, number = draw.random(), next(numbers)
            if kind < 0.25 and depth < 3:
                name = f"{draw.choice(tags)}{number}"
                pieces.extend(pair := [f'<{name} title="a. B > c">', f"</{name}>"])
                items.append(pair[0] + content(depth + 1) + pair[1])
            elif kind < 0.45:
                pieces.append(draw.choice([*placeholders, '<x id="%d"/>']) % number)
                items.append(f" {pieces[-1]} " if "org" in pieces[-1] else pieces[-1])
            else:
                items.append(draw.choice(words))
        return "".join(item + draw.choice([" ", " ", " ", ", ", ""]) for item in items)

    return f"{draw.choice(words)} {content(0)}".strip(), pieces


def assert_keeps(source, output, pieces):
    def parents(text):
        root = ElementTree.fromstring(f"<root>{text}</root>")
        return {(child.tag, child.get("id")): parent.tag for parent in root.iter() for child in parent}

    assert [output.count(piece) for piece in pieces] == [1] * len(pieces), (source, output)
    assert parents(output) == parents(source)
    for address in (piece for piece in pieces if "org" in piece):  # a reader must find its ends
        assert re.search(rf"(?<![\w.-]){re.escape(address)}[.!]*(?:[\s,<`{{]|$)", output), (source, output)


@pytest.mark.parametrize(
    "pieces",
    [
        """<a href="x>y" b='<'>|</a>|<br/>|<0>|</0>|<xliff:g id="n">%d</xliff:g>|<code>a <b> c</code>""",
        "<!-- a <b> -->|<script>if (a<b) x()</script>|<!DOCTYPE html>|<?xml a?>|{% if a %}|{{#each a}}|\\n",
        "{}|{0}|{name:>8}|{{ user.name }}|${HOME}|$HOME|%{n}|{n, plural, one {a} other {# b}}|<%= a %>",
        "%s|%1$s|%(name)s|%-5.2f|%lld|%@|%1|%%|%PATH%|`ls -l`|&amp;|&#39;|&#x1F600;|&product;",
        "https://a.org/b_(c)?d=1&amp;e=%20#f|www.a.org|<https://a.org>|a.b+c@d-e.co.uk|C:\\new\\table.txt",
        r"C:\Program Files\new folder\a.txt|\\host\my share\b|%TEMP%\a|/usr/bin/env|~/a.txt|@me|max_size",
        "10<sup>6</sup>|H<sub>2</sub>O|report.pdf|my_file.tar.gz|a.example.com/a?b=1",
        "%color%|$2|<extra_id_0>",
        """<b translate="no">Save <b>and</b> go</b>|<i class='a notranslate'>Go</i>""",
        "&nbsp;&nbsp;&#160;",
    ],
)
def test_each_kind_of_markup_is_found_whole(pieces):
    line = "See " + ", (or ".join(pieces := pieces.split("|")) + ")."
    assert [line[piece.start : piece.end] for piece in find_markup(line)] == pieces


def test_prose_is_no_markup():
    assert not find_markup("100% sure, 50%ig, 5 % off, $50 or US$m, a < b > c, <3, R&D [sic] (a) 1<2")
    assert not find_markup("$2.50 or $1 million, 2*3*4, a * b * c, a note*, and/or km/h, 10%-20%, f*** off")
    assert not find_markup("x<y and y>z, e.g. at 5 p.m.")


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("Hi <b>{a}</b>, see <img/> www.a.org.", "Hi X, see Y."),
        ("Press <Enter> or run ls --all and /help", "Press X or run ls Y and Z"),
        ("X and {a}{b} file%d", "X and Y Z file XA"),
        ("caf&eacute; &amp; 10&nbsp;km Do&shy;nau un<b>wise</b>", "café & 10 km Donau unwise"),
    ],
)
def test_the_model_reads_plain_text(line, read):
    assert marked(line).read == read


@pytest.mark.parametrize(
    ("line", "output", "links", "expected", "faults"),
    [
        ("a <b>red</b> <i>car</i>", "une voiture rouge", [0, 2, 1], "une <i>voiture</i> <b>rouge</b>", ""),
        ("i<b>Phone </b>{a}", "iPhone X", [0, 2], "i<b>Phone </b>{a}", ""),
        ("the <b>man</b>.", "l'homme.", [0, 0, 1, 2], "l'<b>homme</b>.", ""),
        ("see [it](a.md) <img> now", "vois le donc", [0, 1, 2], "vois [le](a.md) <img> donc", ""),
        ("it</i> is <b>mine", "es ist meins", [0, 1, 2], "es</i> ist <b>meins", ""),
        ("<b>a <i>b</b> c</i>", "x y z", [0, 1, 2], "<b>x <i>y</b> z</i>", ""),
        ("{a} saw {b}", "Y sah X X", [2, 1, 0, 0], "{b} sah {a}", ""),
        ("{a}'s {b}px", "Xs Y px", [0, 3, 4], "{a}s {b}px", ""),
        ("hi {a}, go", "hallo, geh", [0, 2, 3], "hallo {a}, geh", "placed"),
        ("&quot;hi&quot; 1&nbsp;m", "„hallo“ 1 m", [0, 1, 2, 3, 5], "&quot;hallo&quot; 1&nbsp;m", ""),
        ("&quot;hi&quot; you", "hallo du", [1, 3], "&quot;hallo&quot; du", "placed"),
        ("www.a.org page", "X-Seite", [0, 0, 1], "www.a.org -Seite", ""),
        ("you **cannot** _go_", "geh nicht du", [2, 1, 0], "_geh_ **nicht** du", ""),
        ("pay 1,250,000.75", "zahl 1.250,75", [0, 1], "zahl 1.250.000,75", ""),
        ("pay 1,250,000.75", "paie 1 250 000,75", [0, 1], "paie 1 250 000,75", ""),
        ("12,345 or 12,345", "12.345 oder 12.45", [0, 1, 2], "12.345 oder 12.345", ""),
        ("pay 1,000,000.25", "zahl 1,000,000,25", [0, 1], "zahl 1,000,000.25", ""),
        ("pay 2,000,000 now", "zahl 2 Millionen", [0, 1, 1], "zahl 2 Millionen", ""),
        ("at 10.30 pm", "um 22.30", [0, 1], "um 22.30", ""),
        ("7 of 123456 go.", "7 von gehen.", [0, 1, 3, 4], "7 von 123456 gehen.", "placed"),
        ("hi <b>Bo</b>", "salut <unk>", [0, 1], "salut <b>Bo</b>", "unknown"),
        ("hi %s", "<b>salut X %s", [0, 0, 0, 0, 1, 1, 1], "salut %s", "invented"),
    ],
)
def test_markup_goes_where_its_words_went(line, output, links, expected, faults):
    assert restored(line, output, links) == (expected, {*faults.split()})


def test_tags_follow_their_words_through_any_reordering_that_lets_them():
    draw = random.Random(0)

    def both(names, depth=0):
        """A text, and the same with the parts of each element shuffled."""
        pairs = []
        for name in itertools.islice(names, draw.randint(1, 4)):
            wraps = depth < 3 and draw.random() < 0.4
            pairs.append(
                [f"<{name}>{text}</{name}>" for text in both(names, depth + 1)] if wraps else [name] * 2
            )
        return [" ".join(pair[side] for pair in draw.sample(pairs, len(pairs))) for side in (0, 1)]

    for _ in range(100):
        line, expected = both("q" + "".join(each) for each in itertools.product("abcdefgh", repeat=3))
        source, output = (re.sub("<.*?>", "", text) for text in (line, expected))
        assert restored(line, output, [*map(source.split().index, output.split())])[0] == expected


def test_whatever_a_model_writes_each_piece_comes_once_and_tags_nest_as_they_did():
    draw, generator = random.Random(1), np.random.default_rng(1)
    said = ["un", "chien", "X", "Y", "Z", "XA", "Xs", ".", ",", "-", "<unk>", "<b>", "{name11}", "犬", "7"]
    for _ in range(400):
        line, pieces = random_text(draw, ["a", "dog", "runs.", "and Y", "犬"])
        if any(piece.kind == "block" for piece in find_markup(line)):  # then it is not one sentence
            continue
        source = marked(line, lambda text, spells=draw.random() < 0.7: spells)  # noqa: B008
        output = "".join(
            word + draw.choice(["", " ", " "]) for word in draw.choices(said, k=draw.randint(0, 9))
        )
        weights = generator.dirichlet([0.3] * len(source.words), 99) * [bool(w.read) for w in source.words]
        words = [Word(*word, 0.5, row) for word, row in zip(WORD.findall(output), weights, strict=False)]
        restoration = Restoration(source, words)
        text, faults = restoration.text, restoration.faults
        assert_keeps(line, text, pieces)
        assert "invented" in faults or text.count("chien") >= output.count("chien") - output.count("Xchien")
