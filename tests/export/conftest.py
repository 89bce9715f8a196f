import re
from pathlib import Path

import pytest

from tests.pretrained.conftest import checkpoint  # noqa: F401

PAGE = Path(__file__).parents[2] / "docs/export.md"


@pytest.fixture
def out(tmp_path, monkeypatch):
    """The folder that the manual's examples read."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "exported").mkdir()
    return tmp_path / "exported"


@pytest.fixture(scope="session")
def examples():
    """The manual's code for each runtime."""
    blocks = re.findall(r"^```python\n(.*?)^```", PAGE.read_text("utf-8"), re.M | re.S)
    named = dict(zip(("stablehlo", "pointer", "ctranslate2", "transformers"), blocks, strict=True))
    return named | {"pointer": named["stablehlo"] + named["pointer"]}


@pytest.fixture
def example(examples):
    """Runs one on some lines, and gives its variables."""

    def run(name, lines):
        exec(examples[name], variables := {"lines": lines})
        return variables

    return run
