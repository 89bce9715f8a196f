"""Reads the files of a test set, which must match line by line."""

from collections.abc import Iterable


def read_aligned(paths: Iterable[str | None], encoding: str) -> dict[str, list[str]]:
    """The lines of each path that is given."""
    from s2sjax.data.files import display_name
    from s2sjax.data.text import read_lines
    from s2sjax.metrics.scoring import check_aligned

    lines = {path: list(read_lines(path, encoding)) for path in dict.fromkeys(paths) if path is not None}
    check_aligned([(display_name(path), texts) for path, texts in lines.items()])
    return lines
