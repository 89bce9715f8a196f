"""Writes api.md from the docstrings of the public names, and the notebook from its script: `make docs`."""

import inspect
import json
import re
from pathlib import Path
from typing import Any

import s2sjax
from s2sjax.documents.model import TextModel

PAGE = Path(__file__).with_name("api.md")
NOTEBOOK = PAGE.parent / "examples" / "new_model.ipynb"
INSTALL = """# In Colab, first upload a copy of the repository as s2sjax.zip, or put its Git address here.
%pip install -q s2sjax.zip"""
HEAD = """# API reference

`make docs` writes this page from the docstrings. [python.md](python.md) shows the parts at work together.
`s2sjax.__version__` is the installed version.
"""
# A class's other members are not public.
MEMBERS = {
    "Learner": ["init", "step", "model"],
    "Noise": ["key", "split", "dropout"],
    "Seq2Seq": ["vocab_size", "encode", "teacher_force", "init_state", "step", "reorder"],
    "Tokens": ["mask", "positions", "shifted"],
}


def public() -> dict[str, Any]:
    """Each public name with what it names. `model` stands for what `load` returns."""
    found = {}
    for name in sorted(set(s2sjax.__all__) - {"__version__"}, key=str.lower):
        found[f"s2sjax.{name}"] = thing = getattr(s2sjax, name)
        found |= {f"s2sjax.{name}.{member}": getattr(thing, member) for member in MEMBERS.get(name, ())}
        if name == "load":
            found |= {f"model.{key}": value for key, value in vars(TextModel).items() if key[0] != "_"}
    return found


def parameters(thing: Any) -> list[inspect.Parameter] | None:
    """None for what a user never calls."""
    if not callable(thing) or thing in (s2sjax.Seq2Seq, s2sjax.UserError):
        return None
    found = inspect.signature(thing).parameters.values()
    return [each.replace(annotation=each.empty) for each in found if each.name != "self"]


def explained(thing: Any) -> tuple[str, dict[str, str]]:
    """A docstring's text, and what its `Args:` section says of each argument."""
    text, _, rest = (inspect.getdoc(thing) or "").partition("\nArgs:\n")
    section, after = re.fullmatch(r"((?: {4}.*\n?)*)(?s:(.*))", rest).groups()
    entries = re.findall(r"^ {4}\**(\w+): (.*(?:\n {8}.*)*)", section, re.MULTILINE)
    return (text + after).strip(), {name: " ".join(words.split()) for name, words in entries}


def page() -> str:
    parts = [HEAD]
    for name, thing in public().items():
        is_member = name.count(".") > 1 or name.startswith("model.")
        parts.append(f"{'###' if is_member else '##'} {name.removeprefix('s2sjax.')}\n")
        if (listed := parameters(thing)) is not None:
            signature = str(inspect.Signature(listed)).replace("'", '"')  # as ruff would have it
            parts.append(f"```python\n{name}{signature}\n```\n")
        text, arguments = explained(thing)
        parts.append(text + "\n")
        if arguments:
            rows = (
                f"| `{argument}` | {words.replace('|', '&#124;')} |" for argument, words in arguments.items()
            )
            parts.append("\n".join(["| Argument | Meaning |", "|---|---|", *rows]) + "\n")
    return "\n".join(parts)


def notebook() -> str:
    """The script's docstring is the first cell, and each of its top-level parts is another."""
    _, title, code = NOTEBOOK.with_suffix(".py").read_text("utf-8").split('"""', 2)
    cells: list[dict[str, Any]] = [{"cell_type": "markdown", "source": f"# A new model\n\n{title}"}]
    for part in (INSTALL, *code.strip().split("\n\n\n")):
        cells.append({"cell_type": "code", "execution_count": None, "outputs": [], "source": part})
    whole = {
        "cells": [cell | {"metadata": {}, "source": cell["source"].splitlines(True)} for cell in cells],
        "metadata": {"kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}},
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    return json.dumps(whole, indent=1) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
    NOTEBOOK.write_text(notebook(), "utf-8")
