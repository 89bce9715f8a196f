"""Texts as lines."""

from s2sjax.data.text import as_lines, json_line, one_line

__all__ = ["as_lines", "json_line", "one_line"]
