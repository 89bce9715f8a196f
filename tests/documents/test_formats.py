"""Whole files, with stand-ins for the model whose outputs are known."""

import gettext
import random
import re
import shutil
import subprocess

import pytest
from lxml import etree
from markdown_it import MarkdownIt

import s2sjax
from s2sjax import UserError
from s2sjax.documents.formats.document import Document
from s2sjax.documents.formats.segments import MASK, edited, reflowed
from s2sjax.documents.markup import find_markup
from tests.inference.test_generator import SOURCES
from tests.jobs import run

# In these samples, «» enclose all that is to be translated, and ¦ marks where a segment goes on.
SAMPLES = {
    "a.html": """<!DOCTYPE html>
<html lang=en><meta charset=utf-8><title>«my page»</title>
<style>p { color: red }</style><script>if (a<b) say("hello there")</script>
<nav><a href="/">«home»</a> | <a href="/more">«more»</a></nav><!-- a note -->
<p class='wide'>«the» <b>«old»</b> «man reads¦
   a book» &amp; «runs» <code>git <var>your</var>
 log</code> <TT
>and ls</TT
> «daily.»<br><code>a<br>b</code><span translate=no>c<br>d</span><br>«next line»
<pre>keep <b>this</b></i>
too</pre><div translate="no"><div>a name</div><p>and this</div>
<ul><li>«one item»<li><a title="two
lines">«other»</a> <span translate=no>brand</span></ul><textarea>typed</textarea>«the end»""",
    "a.md": """---
title: front matter
---
# «the title» {#anchor}

> [!NOTE]
> «the old man» [«reads¦
> a book»](https://a.test/b 'tip') «and» ``runs ` far`` «at» **«home»**[^note].

1. «first item»\\
   «after a break» ![logo](a.png)
   - «see» [«the docs»][docs] «or» [docs]«, for» $x_i$ «and» \\*

| «name» | «use» |
|---|---|
| `a\\|b` | «a pipe» |

```sh
echo not this
```

    nor this

<p align="center">«in html»</p>

[docs]: https://a.test/docs
[^note]: «note»
""",
    "a.srt": """1
00:00:01,000 --> 00:00:02,000
<i>«the old man»</i>¦
<i>«reads a book»</i>¦

2
00:00:02,100 --> 00:00:03,000  X1:1 X2:2
{\\an8}«in the garden.»

3
00:00:04,000 --> 00:00:05,000
- «are you there»
- «yes, but» <b>«not»</b> «now»

4
00:00:06,000 --> 00:00:07,000
«before a silence»

5
00:01:00,000 --> 00:01:01,000
«after it.»
""",
    "a.vtt": """WEBVTT with a title

STYLE
::cue { color: red }

NOTE not this

intro
00:01.000 --> 00:02.000 align:start
<v Narrator>«the old man»¦<00:01.500><c> «reads»</c>¦

00:02.000 --> 00:03.000
«a book»

00:03.000 --> 00:04.000
[«door slams»]

00:04.000 --> 00:05.000
♪ «a song» ♪
""",
    "a.txt": """«A title»
=======

  «The old man reads a book in the garden, while¦
  his dog sleeps under the tree by the house of Mr.¦
  Doe. It is a warm day, and nobody has to work.»
- «a first item that is long enough to fill its line»
- «short»
«apples»    «pears»
""",
}
CATALOGUE = r"""# A comment that stays.
#, fuzzy
msgid ""
msgstr ""
"Language: \n"
"Content-Type: text/plain; charset=CHARSET\n"
"Plural-Forms: nplurals=INTEGER; plural=EXPRESSION;\n"

#: main.c:1
msgid   "done"
msgstr  "fertig"

#, c-format
msgctxt "menu"
msgid "say \"%s\"\tto %-5d people\n"
msgstr ""

#, c-format
msgid "one file"
msgid_plural "%d files"
msgstr[0] ""
msgstr[1] ""

#~ msgid "gone"
#~ msgstr ""
"""
XLIFF_1 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2" version="1.2">
<file source-language="en"><body>
<trans-unit id="1"><source>a <g id="1">b</g> &lt; <ph id="2">&lt;br&gt;</ph><x id="3"/></source>
<note/></trans-unit>
<trans-unit id="2"><source>done</source><target>fertig</target></trans-unit>
<trans-unit id="3"><source>held</source><target state="new">held</target></trans-unit>
<trans-unit id="4"><source>same</source><target state="final">same</target></trans-unit>
<group translate="no"><trans-unit id="5"><source>locked</source></trans-unit></group>
<trans-unit id="6"><source><![CDATA[<b>c</b>]]></source><target/></trans-unit>
</body></file></xliff>"""
XLIFF_2 = """<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" version="2.0" srcLang="en"><file id="f">
<unit id="1"><segment><source>a <pc id="1">b</pc> <mrk id="m" translate="no">c</mrk></source></segment></unit>
</file></xliff>"""


def shout(segment):
    """Puts all but the markup in capitals."""
    edges = [0, *(edge for piece in find_markup(segment) for edge in piece[:2]), len(segment)]
    return edited(
        segment, [(a, b, segment[a:b].upper()) for a, b in zip(edges[::2], edges[1::2], strict=True)]
    )


def translated(name, text, model=shout, language="de"):
    document = Document(name, text.encode(), language)
    return document.content(map(model, document.segments)).decode()


def plain(sample):
    return re.sub("[«»¦]", "", sample)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize(("start", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_the_prose_changes_and_no_other_character_does(name, start, line_end):
    sample = start + SAMPLES[name].replace("\n", line_end)
    expected = re.sub("«[^»]*»", lambda prose: prose[0].upper(), sample)
    assert translated(name, plain(sample)) == plain(expected)
    assert translated(name, plain(sample), str) == plain(sample)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sentence_is_one_segment_however_many_lines_or_cues_it_takes(name):
    segments = Document(name, plain(SAMPLES[name]).encode(), None).segments
    segments = [" ".join(re.sub("<.*?>", "", MASK.sub("", each)).split()) for each in segments]
    assert sum("he old man reads a book" in each for each in segments) == 1
    apart = (
        "home more",
        "home | more",
        "there - yes",
        "there yes",
        "silence after",
        "book [door",
        "line - short",
    )
    assert not any(words in each for words in apart for each in segments)


def test_an_output_of_any_length_is_spread_over_the_lines_in_order_and_opens_no_block():
    draw, parser = random.Random(0), MarkdownIt()
    for _ in range(200):
        lines = [" ".join(["word"] * draw.randint(1, 6)) for _ in range(draw.randint(1, 5))]
        words = ["1.", *draw.choices(["ab", "cde,", "-", "1.", "#", "`a b`", "fghij"], k=draw.randint(1, 20))]
        output = translated("a.md", "> " + "\n> ".join(lines), lambda _: " ".join(words))  # noqa: B023
        assert output.count("\n") < len(lines)
        html = re.sub("</?code>", "`", parser.render(output))
        assert html.split() == f"<blockquote> <p>{' '.join(words)}</p> </blockquote>".split()


def test_lines_break_at_a_pause_as_the_source_did_and_between_chinese_characters():
    def spread(text, output):
        run = [found.span() for found in re.finditer(".+", text)]
        return edited(text, reflowed(text, [run], lambda _: output))

    assert spread("If it rains,\nwe stay", "Wenn es regnet, bleiben wir alle zu Hause").startswith(
        "Wenn es regnet,\n"
    )
    assert spread("we\nstay", "我们留在家里") == "我们\n留在家里"


def test_no_cue_is_left_empty():
    cues = "1\n00:00:01,000 --> 00:00:02,000\n{}\n\n2\n00:00:02,000 --> 00:00:03,000\n{}\n"
    assert translated("a.srt", cues.format("good\nbye", "for now"), lambda _: "Ade") == cues.format(
        "Ade", "Ade"
    )


def test_what_the_model_writes_into_a_page_stays_text():
    assert (
        translated("a.xhtml", "<p>R &amp; D</p>", lambda _: "F&E &amp; < 5") == "<p>F&amp;E &amp; &lt; 5</p>"
    )


def test_a_page_gets_entities_for_letters_that_its_encoding_lacks():
    page = '<html><meta charset="iso-8859-1"><p>{}'
    assert translated("a.html", page.format("door"), lambda _: "Tür") == page.format("T&#252;r")
    assert Document("a.html", b"caf\xe9", None, "cp1252").content(["é Ж"]) == b"\xe9 &#1046;"


@pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs gettext's tools")
@pytest.mark.parametrize(("language", "one"), [("de", "ONE FILE"), ("ru", "%d FILES"), ("ja", "%d FILES")])
def test_a_catalogue_gets_its_header_and_plural_forms_and_compiles(tmp_path, language, one):
    output = translated("a.pot", CATALOGUE, language=language)
    kept = (
        "# A comment that stays.\n",
        'msgid   "done"\nmsgstr  "fertig"\n',
        '#~ msgid "gone"\n#~ msgstr ""\n',
    )
    assert all(lines in output for lines in kept) and output.count("# Translated by s2sjax\n") == 2
    subprocess.run(["msgfmt", "--check", "-o", tmp_path / "a.mo", "-"], input=output.encode(), check=True)
    with open(tmp_path / "a.mo", "rb") as compiled:
        messages = gettext.GNUTranslations(compiled)
    assert messages.info()["language"] == language
    assert messages.pgettext("menu", 'say "%s"\tto %-5d people\n') == 'SAY "%s"\tTO %-5d PEOPLE\n'
    assert [messages.ngettext("one file", "", count) for count in (1, 5)] == [one, "%d FILES"]
    assert translated("a.po", output, language=language) == output


@pytest.mark.parametrize(
    ("message", "is_kept"),
    [
        ("%s of %s", False),
        ("{} of {}", False),
        ("%1$s of %2$s", True),
        ("%(a)s of %(b)d", True),
        ("%s of %%", True),
    ],
)
def test_a_message_whose_arguments_would_change_places_stays_untranslated(message, is_kept, caplog):
    output = translated("a.po", f'msgid "{message}"\nmsgstr ""\n', lambda text: " ".join(text.split()[::-1]))
    assert output.endswith('msgstr "{}"\n'.format(" ".join(message.split()[::-1]) * is_kept))
    assert ("mixes up arguments" in caplog.text) != is_kept


def test_xliff_gets_the_targets_that_it_lacks_with_their_inline_elements():
    def targets(text):
        written = re.sub(' xmlns="[^"]*"', "", translated("a.xlf", text))
        etree.fromstring(written.encode())
        assert re.findall("<source>.*?</source>", written) == re.findall("<source>.*?</source>", text)
        assert re.search('(target-language|trgLang)="de"', written)
        return re.findall(r"</source>\s*<target[^>]*>(.*?)</target>", written)

    first = 'A <g id="1">B</g> &lt; <ph id="2">&lt;br&gt;</ph><x id="3"/>'
    assert targets(XLIFF_1) == [first, "fertig", "HELD", "same", "&lt;b&gt;C&lt;/b&gt;"]
    assert targets(XLIFF_2) == ['A <pc id="1">B</pc> <mrk id="m" translate="no">c</mrk>']


def test_a_file_cannot_bring_in_another_one(tmp_path):
    (secret := tmp_path / "secret").write_text('msgid "secret"\nmsgstr ""\n')
    entity = f'<!DOCTYPE xliff [<!ENTITY e SYSTEM "{secret.as_uri()}">]>' + XLIFF_2.replace(">a ", ">&e;")
    for name, text in (("a.xlf", entity), ("a.po", str(secret))):
        with pytest.raises(UserError, match=f"{name}: line"):
            translated(name, text)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.po", CATALOGUE.replace('"fertig"', '"fertig'), "line 11: a string has no closing"),
        ("a.po", CATALOGUE.replace("msgctxt", "context"), "line 14: not gettext's syntax"),
        ("a.po", CATALOGUE.replace("Language: ", "Language: pt_BR"), "in pt_BR, but the model writes de"),
        ("a.xlf", XLIFF_1.replace("done</source>", "done"), "line 5: Opening and ending tag mismatch"),
        ("a.xlf", "<html/>", "line 1: the outermost element"),
        ("a.srt", plain(SAMPLES["a.srt"]).replace("00:00:04,000", "four"), "line 11: this cue's times"),
        (
            "a.srt",
            plain(SAMPLES["a.srt"]).replace("00:00:04,000 -->", "00:00:04,000 to"),
            "line 10: neither",
        ),
        ("a.srt", "Just a text.", "line 1: neither a cue"),
        ("a.vtt", plain(SAMPLES["a.vtt"]).replace("00:02.000 -->", "2 -->"), "line 12: this cue's times"),
        ("a.vtt", plain(SAMPLES["a.vtt"]).replace("00:02.000 -->", "00:00:61.000 -->"), "line 12: this cue"),
        ("a.md", "a\ncaf\udce9", "line 2: not utf-8 text"),
        ("a.txt", "a\0b\0", "line 1: not utf-8 text"),
        ("a.docx", "", "no format that can be translated: .html"),
    ],
    ids=lambda value: value[:20].strip().encode("ascii", "replace").decode(),
)
def test_a_file_that_does_not_parse_gets_its_name_and_line(name, content, message):
    with pytest.raises(UserError, match=f"^{name}.*{message}"):
        Document(name, content.encode(errors="surrogateescape"), "de")


def test_the_command_keeps_folders_and_writes_nothing_unless_every_file_parses(trained, tmp_path):
    for name, text in {
        "a/index.md": f"# {SOURCES[0]}\n",
        "b/index.md": SOURCES[1],
        "b/bad.srt": "\nno",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    command = ["translate", trained, "--translation", "a/index.md", "b/index.md"]
    _, err = run(*command, "b/bad.srt", "--out", "fr", cwd=tmp_path, status=2)
    assert err.startswith("s2sjax: b/bad.srt: line") and not (tmp_path / "fr").exists()
    assert "is also an input" in run(*command, "--out", ".", cwd=tmp_path, status=2)[1]
    (tmp_path / "fr.po").write_text("work")
    assert "would be lost" in run(*command[:-1], "--out", "fr.po", cwd=tmp_path, status=2)[1]
    assert "s2sjax translate" in run("generate", trained, "--input", "a/index.md", cwd=tmp_path, status=2)[1]
    run(*command, "--out", "fr", cwd=tmp_path)
    first, second = s2sjax.load(trained, translation=True).generate(SOURCES[:2])
    assert [(tmp_path / "fr" / name).read_text() for name in command[-2:]] == [f"# {first}\n", second]
