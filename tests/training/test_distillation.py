import json
import shutil
from unittest import mock

import pytest
import sacrebleu
from typer.testing import CliRunner

import s2sjax
from s2sjax.cli.main import app
from s2sjax.data.config import DataConfig
from s2sjax.data.pairs import Pairs
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.demo.grammar import make_pairs
from s2sjax.documents.model import TextModel
from s2sjax.errors import UserError
from s2sjax.pretrained.languages import Coded
from s2sjax.report.history import read_history
from s2sjax.report.page import build_page
from s2sjax.runs.folder import TEACHER, RunFolder
from s2sjax.training import distillation, job
from s2sjax.training.run_config import RunConfig
from tests import jobs
from tests.report.test_page import having, parsed, text

PAIRS = make_pairs(70, seed=9)
FIRST, SECOND, VALID = PAIRS[:40], PAIRS[40:64], PAIRS[64:]
OPTIONS = {"temperature": 2.0, "max_length": 8}  # a sample shows whether each source kept its number


@pytest.fixture(scope="module", autouse=True)
def _small_shards():
    with mock.patch.object(distillation, "_SHARD", 16), mock.patch("s2sjax.machine.prepare_process"):
        yield


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpora")
    first, second, valid = (
        jobs.write_pairs(folder / name, pairs)
        for name, pairs in (("a.tsv", FIRST), ("b.tsv", SECOND), ("$\\frac$.tsv", VALID))
    )
    data = {"train": [first | {"tag": "<a>", "weight": 3}, second], "valid": [valid | {"tag": "<a>"}, valid]}
    decode = {"strategy": "greedy", "max_length": 4}
    return jobs.small_config(folder, train={"steps": 2}, decode=decode) | {"data": data}


def distill(teachers, config, out, **options):
    """The pairs that a student would be given."""
    with mock.patch.object(job, "train", lambda *_, splits: splits):
        names = [str(teacher) for teacher in teachers]
        return distillation.distill(names, RunConfig.parse(config), RunFolder(out), **OPTIONS | options)


def record(output, tokens=()):
    return {"text": output, "hypotheses": [{"tokens": tokens}] if output else []}


@pytest.fixture(scope="module")
def student(trained, config, tmp_path_factory):
    """Stopped after its first shard, and then finished by the command."""
    out, write = tmp_path_factory.mktemp("student") / "run", RunFolder.write

    def write_and_stop(folder, name, content):
        write(folder, name, content)
        if name.endswith(".jsonl"):
            raise KeyboardInterrupt

    with mock.patch.object(RunFolder, "write", write_and_stop), pytest.raises(KeyboardInterrupt):
        distill([trained], config, out)
    [shard] = out.glob("distilled/*.jsonl")
    written = shard.stat().st_ino
    words = [
        "distill",
        trained,
        jobs.saved(config, out.parent),
        "--out",
        out,
        "--temperature=2",
        "--max-length=8",
    ]
    printed = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout
    assert "valid <a> " in printed and shard.stat().st_ino == written
    return out


@pytest.fixture
def copy(student, tmp_path):
    return shutil.copytree(student, tmp_path / "run")


def test_a_student_trains_on_the_teachers_outputs_under_its_own_tags_and_is_scored_on_real_ones(
    trained, config, student
):
    expected = []
    for tag, pairs in (("<a> ", FIRST), ("", SECOND)):
        outputs = s2sjax.load(trained).generate([source for source, _ in pairs], **OPTIONS)
        expected += [
            (tag + source, output) for (source, _), output in zip(pairs, outputs, strict=True) if output
        ]
    splits = distill([trained], config, student)
    assert list(splits.train) == expected and [part.weight for part in splits.train.parts] == [3, None]
    assert json.loads((student / "data.json").read_text()) == splits.hashes()
    outputs, references = (
        (student / f"valid/{name}.txt").read_text("utf-8") for name in ("output", "reference")
    )
    assert references.splitlines() == [target for _, target in VALID] * 2
    assert (
        s2sjax.load(student, raw=True).generate([pair.source for pair in splits.valid])
        == outputs.splitlines()
    )


def test_a_students_report_names_its_teacher_and_scores_each_tagged_set(trained, student, monkeypatch):
    from s2sjax.report.charts import as_image

    def draw(chart, *size):
        return as_image(chart, *size) if "each set" in chart.title else ""

    monkeypatch.setattr("s2sjax.report.charts.as_image", draw)
    monkeypatch.setattr("s2sjax.report.page.open_probe", lambda *_, **__: (None, "not needed"))
    page = parsed(build_page(RunFolder(student)))
    outputs = (student / "valid/output.txt").read_text("utf-8").splitlines()[: len(VALID)]
    chrf = sacrebleu.corpus_chrf(outputs, [[target for _, target in VALID]]).score
    [(_, tagged, _)] = having(page, "sets")
    assert [text(tagged[0]), text(tagged[2])] == ["<a> $\\frac$.tsv", f"{chrf:.2f}"]
    assert f"distilled from {trained}" in text(page) and any(each.get("src") for each in page.iter("img"))
    assert read_history(RunFolder(student)).held_out.untagged == [source for source, _ in VALID] * 2


def test_a_moved_teacher_and_copied_translations_need_no_decoding(trained, config, student, tmp_path):
    moved = shutil.copytree(trained, tmp_path / "teacher")
    shutil.copytree(student / "distilled", tmp_path / "other/distilled")
    with mock.patch.object(TextModel, "records", None):
        again = distill([moved], config | {"model": {"width": 16}}, tmp_path / "other", batch_size=7)
    assert again.hashes() == json.loads((student / "data.json").read_text())


def test_what_would_mix_two_teachers_translations_is_refused_and_changes_nothing(trained, config, copy):
    before, first = jobs.contents(copy), config["data"]["train"][0]
    other = config | {"data": config["data"] | {"train": [first, first | {"tag": None, "weight": None}]}}
    for teachers, values, options, message in (
        ([trained, trained], config, {}, "made by other weights"),
        ([trained], config, {"checkpoint": "last:2"}, "made by other weights"),
        ([trained], config, {"top_k": 3}, "top_k is the default there and 3 here"),
        ([trained], other, {}, "from other pairs of data.train"),
        ([trained], config, {"n_best": 2}, "n_best must be 1"),
    ):
        with pytest.raises(UserError, match=message):
            distill(teachers, values, copy, **options)
    with pytest.raises(UserError, match="holds a student"):
        jobs.train(config, copy)
    with pytest.raises(UserError, match="is no student"):
        distill([trained], config, trained)
    assert jobs.contents(copy) == before


def test_a_glossary_is_known_by_its_terms_and_not_by_its_file(trained, config, tmp_path):
    source, target = (text.split()[0] for text in FIRST[0])
    options = {"strategy": "beam", "temperature": 1.0, "glossary": str(tmp_path / "terms.tsv")}
    (tmp_path / "terms.tsv").write_text(f"{source}\t{target}\n", "utf-8")
    with mock.patch.object(TextModel, "records", lambda _, sources: map(record, sources)):
        distill([trained], config, tmp_path / "run", **options)
    (tmp_path / "terms.tsv").write_text(f"{source}\t{target} {target}\n", "utf-8")
    with pytest.raises(UserError, match="with other options: glossary is"):
        distill([trained], config, tmp_path / "run", **options)


def test_a_damaged_shard_is_named_and_made_again_once_it_is_removed(trained, config, copy):
    shard = sorted(copy.glob("distilled/*.jsonl"))[1]
    whole = shard.read_bytes()
    shard.write_bytes(whole.partition(b"\n")[2])
    with pytest.raises(UserError, match=f"{shard.name} is damaged; remove it"):
        distill([trained], config, copy)
    shard.unlink()
    distill([trained], config, copy)
    assert shard.read_bytes() == whole


def test_a_pair_with_no_output_is_counted_and_a_source_too_long_is_refused_first(trained, config, tmp_path):
    def records(_, sources):
        return (record(source if number % 4 else "") for number, source in enumerate(sources))

    with mock.patch.object(TextModel, "records", records):
        splits = distill([trained], config, tmp_path / "run")
    assert [part.size for part in splits.train.parts] == [30, 18] and 16 in splits.left_out.values()
    data = {"train": jobs.write_pairs(tmp_path / "long.tsv", [*FIRST, ("a " * 3000, "b")])}
    with pytest.raises(UserError, match=r"long\.tsv: line 41 has 3,001 tokens"):
        distill([trained], config | {"data": data}, tmp_path / "new")
    assert not (tmp_path / "new").exists()


def test_no_target_with_an_unknown_token_is_trained_on_whether_or_not_its_text_shows_it(
    trained, config, tmp_path
):
    outputs = [record("le <unk>", ["le", "<unk>"]), record("ffnen", ["<unk>", "ffnen"]), record("le chat")]

    def records(_, sources):
        return (outputs[number % 3] for number, _ in enumerate(sources))

    with mock.patch.object(TextModel, "records", records):
        splits = distill([trained], config, tmp_path / "run")
        assert [target for _, target in splits.train] == ["le chat"] * (13 + 8)
        assert splits.left_out["for which the teacher wrote the unknown token"] == 64 - 21
        outputs[2] = outputs[0]
        with pytest.raises(UserError, match="nothing or the unknown token"):
            distill([trained], config, tmp_path / "other")


def test_a_stored_student_resumes_with_the_targets_and_the_decoding_that_it_began_with(trained, config, copy):
    shard, folder = min(copy.glob("distilled/*.jsonl")), RunFolder(copy)
    pairs = list((splits := distill([trained], config, copy)).train)
    pairs[0] = pairs[0]._replace(target="le <unk>")
    lines = list(map(json.loads, shard.read_bytes().splitlines()))
    next(line for line in lines if line["target"])["target"] = "le <unk>"
    shard.write_text("".join(json.dumps(line) + "\n" for line in lines))
    folder.write_json("data.json", splits._replace(train=Pairs(pairs, splits.train.parts)).hashes())
    stored = folder.read_json(TEACHER)
    del stored["decode"]["translation"]
    folder.write_json(TEACHER, stored)
    assert list(distill([trained], config, copy).train) == pairs
    assert folder.read_json(TEACHER)["decode"]["translation"] is False


def readings(corpora, known=(), kind=Tokenizer):
    data = DataConfig.parse({"train": [{"path": "pairs.tsv"} | corpus for corpus in corpora]})
    return distillation.readings_of(data, mock.Mock(kind, tags=known))


def test_a_teacher_reads_the_tags_that_it_knows_and_is_told_the_languages_of_others():
    german, french = {"tag": "<2de>"}, {"tag": "<2fr>"}
    both = german | {"direction": "both", "reverse_tag": "<2en>"}
    assert readings([german, french], known=("<2de>", "<2fr>")) == [(0, {}), (0, {})]
    assert readings([german, german, {"tag": "<web>"}, {}]) == [(6, {}), (6, {}), (6, {}), (0, {})]
    assert readings([french], known=(">>deu<<", ">>fra<<")) == [(6, {"target_language": "fr"})]
    assert readings([both], kind=Coded) == [
        (6, {"target_language": "de", "source_language": "en"}),
        (6, {"target_language": "en", "source_language": "de"}),
    ]
    for corpora in ([german, french], [both], [both | {"tag": "<there>", "reverse_tag": "<back>"}]):
        with pytest.raises(UserError, match="cannot be told to write"):
            readings(corpora)
    with pytest.raises(UserError, match="cannot be told to write <2en>;"):
        readings([both], known=("<2de>",))
