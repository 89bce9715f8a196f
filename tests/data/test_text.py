import bz2
import gzip
import io
import lzma
import os
import sys

import pytest

from s2sjax.data.text import read_lines
from s2sjax.errors import UserError


@pytest.mark.parametrize(
    "content", [b"a\n\nb\n", b"a\n\nb", b"a\r\n\r\nb\r\n", b"\xef\xbb\xbfa\n\nb\n", b"a\r\n\nb\n"]
)
def test_line_ends_and_a_bom_do_not_change_the_lines(tmp_path, content):
    (tmp_path / "text").write_bytes(content)
    assert list(read_lines(tmp_path / "text")) == ["a", "", "b"]


def test_only_a_line_feed_ends_a_line(tmp_path):
    line = "a\x85b\u2028c\x0cd\re"
    (tmp_path / "text").write_bytes(f"{line}\nf\n".encode())
    assert list(read_lines(tmp_path / "text")) == [line, "f"]


@pytest.mark.parametrize(("suffix", "module"), [("gz", gzip), ("bz2", bz2), ("xz", lzma)])
def test_a_compressed_file_reads_whole_or_is_refused(tmp_path, suffix, module):
    path = tmp_path / f"text.{suffix}"
    path.write_bytes(module.compress("é\nb\n".encode()))
    assert list(read_lines(path)) == ["é", "b"]
    path.write_bytes(path.read_bytes()[:-6])
    with pytest.raises(UserError, match="cut off"):
        list(read_lines(path))
    path.write_bytes(b"this was never compressed\n")
    with pytest.raises(UserError, match="cannot be read"):
        list(read_lines(path))


def test_a_bad_byte_is_reported_with_its_line(tmp_path):
    (tmp_path / "text").write_bytes(b"plain\n" * 5000 + "café\n".encode("cp1252"))
    with pytest.raises(UserError, match=r"line 5001: .*--encoding"):
        list(read_lines(tmp_path / "text"))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_is_refused_until_it_is_named(tmp_path, encoding):
    (tmp_path / "text").write_bytes("a\r\n“é”\r\n".encode(encoding))
    assert list(read_lines(tmp_path / "text", encoding)) == ["a", "“é”"]
    with pytest.raises(UserError, match="--encoding"):
        list(read_lines(tmp_path / "text"))


def test_bare_carriage_returns_are_not_read_as_one_line(tmp_path):
    (tmp_path / "text").write_bytes(b"a\rb\r")
    with pytest.raises(UserError, match="bare CR"):
        list(read_lines(tmp_path / "text"))


def test_a_wrong_path_or_encoding_is_refused_before_the_first_line(tmp_path):
    with pytest.raises(UserError, match="no such file"):
        read_lines(tmp_path / "absent")
    with pytest.raises(UserError, match="folder"):
        read_lines(tmp_path)
    with pytest.raises(UserError, match="unknown"):
        read_lines(__file__, "utf-9")


def test_standard_input_gives_each_line_as_it_arrives_and_stays_open(monkeypatch):
    read_end, write_end = os.pipe()
    # A reader that waited for more would fail here, not hang.
    os.set_blocking(read_end, False)
    with open(read_end, "rb") as pipe, open(write_end, "wb", buffering=0) as writer:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe))
        lines = read_lines("-")
        for word in ("first", "second"):
            writer.write(f"{word}\n".encode())
            assert next(lines) == word
        lines.close()
        assert not pipe.closed
