import re
from pathlib import Path
from typing import Literal

import pytest
import typer.main
from typer.testing import CliRunner

from docs import build_config
from s2sjax.cli.main import app
from s2sjax.cli.options import with_options
from s2sjax.inference.config import DecodeConfig

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "experiments/README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_config_reference_is_the_one_that_the_fields_make():
    assert build_config.PAGE.read_text("utf-8") == build_config.page(), "run make docs"


def test_a_new_option_gets_its_flag_its_help_and_its_row_from_its_declaration_alone():
    class Extended(DecodeConfig):
        wariness: Literal["low", "high"] = "low"
        """How [wary](decoding.md) the `search` is."""

    given, program = [], typer.Typer()
    program.command()(with_options(Extended, "options")(lambda options: given.append(options)))
    assert "--wariness low|high How wary the search is." in " ".join(
        re.sub("[│<>]", "", CliRunner().invoke(program, "--help", env={"COLUMNS": "200"}).output).split()
    )
    CliRunner().invoke(program, "--wariness high --banned-tokens 3 --banned-tokens 4 --no-raw")
    assert given == [{"wariness": "high", "banned_tokens": [3, 4], "raw": False}]
    row = build_config.row("wariness", Extended.model_fields["wariness"])
    assert row == "| `wariness` | `low` | How [wary](decoding.md) the `search` is. Values: `low`, `high`. |\n"


def flags_by_command(command, name=""):
    found = {name: {"--help", *(flag for each in command.params for flag in each.opts + each.secondary_opts)}}
    for word, inner in getattr(command, "commands", {}).items():
        found |= flags_by_command(inner, f"{name} {word}".strip())
    return found


FLAGS = flags_by_command(typer.main.get_command(app))
COMMAND = "|".join(sorted(filter(None, FLAGS), key=len, reverse=True))
# A command line is `s2sjax train ...` anywhere, or `train --...` in backticks. `launch` carries a second.
COMMAND_LINE = re.compile(
    rf"(?:s2sjax | -- |`(?=(?:{COMMAND}) --))({COMMAND})(?![\w-])((?:(?! -- |s2sjax )[^`\n#|])*)"
)


def stray_flags(text):
    """Those in a command line that its command lacks, and the others if no command on the page has them."""
    text, flag = text.replace("\\\n", ""), re.compile(r"(?<![\w-])--[a-z][a-z-]*")
    lines = COMMAND_LINE.findall(text)
    in_lines = {f"{name} {each}" for name, rest in lines for each in set(flag.findall(rest)) - FLAGS[name]}
    known = FLAGS[""].union(*(FLAGS[name] for name, _ in lines))
    return in_lines | set(flag.findall(COMMAND_LINE.sub("", text))) - known


@pytest.mark.parametrize(
    ("text", "stray"),
    [
        ("s2sjax bench decode MODEL \\\n  --seeds 2\ns2sjax reproduce --seeds 2", {"bench decode --seeds"}),
        ("`s2sjax score` takes `--stem` and `--beam-size`.", {"--beam-size"}),
        ("`s2sjax evaluate` takes `--stem`, and so does `generate --stem`.", {"generate --stem"}),
        ("s2sjax launch --dry-run -- generate --raw --dry-run", {"generate --dry-run"}),
    ],
)
def test_a_flag_of_another_command_is_found(text, stray):
    assert stray_flags(text) == stray


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_page_names_only_its_commands_flags_and_files_that_exist(page):
    text = page.read_text("utf-8")
    assert not stray_flags(text)
    assert all((page.parent / link).exists() for link in re.findall(r"\]\(([\w./-]+)[)#]", text))
    for link, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", text):
        titles = re.findall(r"^#+ (.*)", (page.parent / (link or page.name)).read_text("utf-8"), re.MULTILINE)
        assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    assert all((ROOT / config).exists() for config in re.findall(r"experiments/[\w/-]+\.yaml", text))
