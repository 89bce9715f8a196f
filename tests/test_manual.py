"""Runs the manual's examples, on small stand-ins for the files and models that they name."""

import os
import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import pytest
import typer.main
import yaml

from s2sjax.cli.main import app
from s2sjax.demo.grammar import make_pairs
from s2sjax.documents.model import TextModel
from s2sjax.kernels import library
from s2sjax.tables.plan import plan
from s2sjax.tables.table_file import read_table
from s2sjax.training.run_config import RunConfig
from tests import jobs
from tests.test_docs import PAGES, ROOT

PAIRS = make_pairs(120, seed=3)
SHORT = {"train.steps": 2, "train.decay_from": 0, "train.rdrop_from": 0}
QUICK = SHORT | {"model.width": 8, "model.encoder.layers": 1, "model.decoder.layers": 1}
# These need a cluster, a download or minutes, so they are only parsed, as is work on a bucket.
TOO_MUCH = {"--distributed", "--coordinator", "bench", "prepare", "distill", "--fetch"}
TOO_MUCH |= {"experiments/raffel2020/table1.yaml"}  # which fetches T5's vocabulary


def blocks(language):
    pattern = rf"^```{language}\n(.*?)^```"
    # test_examples.py runs the excerpts that the first two show, and test_laboratory.py the third's.
    apart = ("api.md", "python.md", "papers.md")
    pages = [page for page in PAGES if language != "python" or page.name not in apart]
    return [block for page in pages for block in re.findall(pattern, page.read_text("utf-8"), re.M | re.S)]


def commands(block):
    lines = re.findall(r"^\s*(?:\w+=\S+ )?s2sjax (.*?)(?: [|>&].*)?$", block.replace("\\\n", ""), re.M)
    return [shlex.split(line.replace("$id", "0"), comments=True) for line in lines]


@pytest.fixture(scope="module")
def hub_model(tmp_path_factory):
    from tests.pretrained.checkpoints import make_checkpoint

    make_checkpoint("t5", folder := tmp_path_factory.mktemp("hub"))
    return folder


@pytest.fixture
def home(tmp_path, monkeypatch, trained, hub_model):
    """The working folder. No program is on the path, so that no example can reach gcloud."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gcsfs.core.GCSFileSystem.__init__", lambda *_, **__: pytest.fail("a real bucket"))
    library.load()  # while the compiler can be found, since a process tries only once
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("s2sjax.machine.prepare_process", lambda **_: None)
    monkeypatch.setattr("platformdirs.user_cache_path", lambda name: tmp_path / "cache")
    for side, names in enumerate(
        (
            "test.en test2016.en sources.txt articles.txt FILE",
            "test.de test2016.de references.txt outputs.txt",
        )
    ):
        for name in names.split():
            Path(name).write_text("".join(f"{pair[side]}\n" for pair in PAIRS[:2]), "utf-8")
        Path(("train.en", "train.de")[side]).write_text("".join(f"{pair[side]}\n" for pair in PAIRS), "utf-8")
    for name in ("pairs.csv", "test.csv"):
        Path(name).write_text("English,German\n" + "".join(f'"{s}","{t}"\n' for s, t in PAIRS), "utf-8")
    Path("terms.tsv").write_text("dog\tchien\nthe queen\tla reine\n")
    for name in ("MODEL", "RUN", "run1", "run2"):
        shutil.copytree(trained, name)
    config = Path("run1/config.yaml")
    config.write_text(config.read_text().replace("keep_checkpoints: 2", "keep_checkpoints: 3"))
    shutil.copytree("run1/checkpoints/100", "run1/checkpoints/99")
    for name in ("google-t5/t5-small", "facebook/bart-large-cnn"):
        shutil.copytree(hub_model, name)
    for name in ("config.yaml", "wmt.yaml"):
        Path(name).write_text(yaml.safe_dump(jobs.small_config(tmp_path)))
    Path("finetune.yaml").write_text(next(block for block in blocks("yaml") if "t5-small}" in block))
    Path("experiments").symlink_to(ROOT / "experiments")


def additions(words):
    """The options that make an example small, or keep it on this machine."""
    if words[0] == "train":
        adapts = re.search(r"finetune\.yaml|en-de-best\.yaml|model\.pretrained", " ".join(words))
        changes = SHORT if adapts else QUICK
        corpus = ["--data=pairs.csv", "--set=data.valid=null", "--set=data.test=null"]
        small = [f"--set={key}={value}" for key, value in changes.items()]
        return small + corpus * words[1].startswith("experiments/")
    if words[0] == "reproduce" or (words[0] == "launch" and "--write" not in words):
        return ["--dry-run"]
    if "jobset" in words:  # only written into the manifest
        return ["--set=data.train.path=gs://my-bucket/pairs.tsv", "--skip-checks"]
    if "slurm" in words:
        return ["--skip-checks"]
    return ["--cpu-estimate", "--set=data.max_length=16"] if words[0] == "plan" else []


@pytest.mark.parametrize(
    "block", [*filter(commands, blocks("sh"))], ids=lambda b: " ".join(commands(b)[0][:3])
)
def test_a_block_of_commands_runs(block, home):
    program = typer.main.get_command(app)
    for words in commands(block):
        on_a_bucket = words[0] != "launch" and any("gs://" in word for word in words)
        if on_a_bucket or TOO_MUCH.intersection(words):
            command, rest = program, list(words)
            while hasattr(command, "commands"):
                command = command.commands[rest.pop(0)]
            command.make_context(command.name, rest)
        elif words[0] == "plan":  # it chooses its devices before JAX starts
            jobs.run(*words, *additions(words))
        else:
            if words[0] == "train":
                shutil.rmtree(words[words.index("--out") + 1], ignore_errors=True)
            if "experiments/raffel2020/table1.yaml" in words:  # it takes only this file from the model
                Path("google-t5/t5-small/spiece.model").touch()
            with mock.patch.dict(os.environ):
                own = words.index("--") if "--" in words else len(words)  # the rest is a carried command
                given = [*words[:own], *additions(words), *words[own:]]
                assert not program.main(given, standalone_mode=False)


@pytest.mark.parametrize(
    "block",
    [block for block in blocks("python") if "s2sjax" in block],
    ids=lambda block: re.search(r'load\("(.*?)"', block)[1],
)
def test_a_block_of_python_gives_outputs_with_the_terms_prefixes_and_markup_that_it_asks_for(block, home):
    decoded, generate, generate_async = [], TextModel.generate, TextModel.generate_async

    async def recorded_async(model, sources, **options):
        return noted(await generate_async(model, sources, **options), sources, options)

    def recorded(model, sources, **options):
        return noted(generate(model, sources, **options), sources, options)

    def noted(outputs, sources, options):
        prefixes = options.get("target_prefixes", [""] * len(sources))
        decoded.extend(
            zip(sources, outputs, prefixes, [options.get("glossary", {})] * len(sources), strict=True)
        )
        return outputs

    os.rename("RUN", "run")
    with mock.patch.multiple(TextModel, generate=recorded, generate_async=recorded_async):
        exec(block, {"lines": ["A dog runs."]})
    assert decoded
    for source, output, prefix, terms in decoded:
        assert output.strip() or 'load("run")' not in block  # a hub model's stand-in has random weights
        assert output.startswith(prefix)
        assert all(terms[term].lower() in output.lower() for term in terms if term in source.lower())
        assert all(output.count(markup) == 1 for markup in re.findall(r"<.*?>|\{.*?\}", source))


@pytest.mark.parametrize("block", blocks("yaml"), ids=lambda block: block.split(":")[0])
def test_a_block_of_yaml_is_a_config_or_a_table(block, tmp_path):
    if "rows" in (values := yaml.safe_load(block)):
        (tmp_path / "table.yaml").write_text(block)
        for scale in ("full", "small"):
            table = read_table(tmp_path / "table.yaml", scale)
            cells = {(table.swept_by(cell.row), cell.column) for cell in plan(table)}
            assert len(cells) == len(values["rows"]) * len(values["columns"])
    else:
        config = RunConfig.parse({"data": {"train": {"path": "pairs.tsv"}}} | values)
        assert config.model_fields_set >= values.keys()
