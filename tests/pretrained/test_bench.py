import contextlib
import io
import json
import pkgutil
from types import SimpleNamespace

import pytest
import sacrebleu
from typer.testing import CliRunner

from s2sjax.bench.decoding.load import plot_load, under_load
from s2sjax.bench.decoding.race import Measurement
from s2sjax.bench.decoding.sweep import beams, plot_beams, plot_sweep, sweep
from s2sjax.bench.decoding.workload import System, Workload
from s2sjax.bench.display import format_decoding
from s2sjax.bench.process import Process
from s2sjax.cli.main import app
from tests import warm
from tests.jobs import run


def in_this_process(name, target, *arguments, **_):
    served = pkgutil.resolve_name(target)(*arguments)
    process = SimpleNamespace(name=name, call=lambda method, *given: getattr(served, method)(*given))
    return contextlib.nullcontext(process)


def png(figure):
    figure.savefig(picture := io.BytesIO(), format="png")
    return picture.getvalue()


@pytest.fixture
def peers_here(monkeypatch):
    """The peers that need PyTorch run in this process, which has spent its seconds on importing it."""
    pytest.importorskip("ctranslate2")
    from ctranslate2.converters import transformers as converter

    def process(*arguments, **options):
        return (in_this_process if "python" in options else Process)(*arguments, **options)

    def convert(command, check):
        monkeypatch.setattr("sys.argv", command[2:])
        converter.main()

    warm.everywhere(monkeypatch)
    monkeypatch.setattr("s2sjax.bench.decoding.run.Process", process)
    monkeypatch.setattr("s2sjax.bench.decoding.systems.ct2.subprocess", SimpleNamespace(run=convert))


def test_all_systems_get_the_same_work_and_the_figures_follow_from_their_outputs(
    checkpoint, tmp_path, monkeypatch, peers_here
):
    from tests.pretrained.checkpoints import SOURCES, their_outputs

    folder, model, tokenizer = checkpoint("marian")
    found = their_outputs(model, tokenizer, SOURCES[:6], num_beams=2, max_new_tokens=8)
    expected = [text.strip() for text in tokenizer.batch_decode(found, skip_special_tokens=True)]
    references = [*expected[:3], *SOURCES[3:6]]
    for name, lines in (("source", SOURCES[:6]), ("reference", references)):
        (tmp_path / name).write_text("\n".join(lines), "utf-8")
    peers = ["transformers", "ctranslate2", "python-loop"]
    options = "--input source --reference reference --beam-size 2 --batch-size 4 --max-length 8 --repeats 2"
    options += " --latency-lines 2 --rate 40 --load-seconds 0.1 --json" + "".join(
        f" --peer {peer}" for peer in peers
    )
    monkeypatch.chdir(tmp_path)
    done = CliRunner().invoke(app, ["bench", "decode", str(folder), *options.split()], catch_exceptions=False)
    report = json.loads(done.stdout)

    ours, *others = report["systems"].values()
    assert ours["bleu"] == sacrebleu.corpus_bleu(expected, [references]).score
    assert ours["tokens"] == sum(map(len, tokenizer(text_target=expected).input_ids))
    assert (
        report["systems"]["transformers"]["identical"] == report["systems"]["python-loop"]["identical"] == 1
    )
    for peer, theirs in zip(peers, others, strict=True):
        ratio = ours["tokens_per_second"] / theirs["tokens_per_second"]
        assert report["ratio"][peer] == pytest.approx(ratio, rel=0.02, abs=1e-3)
        assert theirs["latency_ms"]["p50"] <= theirs["latency_ms"]["p95"]
        assert 0 < report["load"][peer][0]["p50"] <= report["load"][peer][0]["p95"]
    assert 0 < ours["live_rows"] <= 1 and png(plot_load(report["load"])).startswith(b"\x89PNG")
    assert f"{report['ratio']['ctranslate2']:.2f}x" in format_decoding(report)


def test_the_languages_reach_our_systems(checkpoint, monkeypatch):
    def generate(self, lines, **options):
        told.add((options["source_language"], options["target_language"]))
        return lines

    told = set()
    monkeypatch.setattr("s2sjax.bench.decoding.run.Process", in_this_process)
    monkeypatch.setattr("s2sjax.documents.model.TextModel.generate", generate)
    options = "--input - --source-language fr --target-language de --repeats 1 --latency-lines 0"
    command = ["bench", "decode", str(checkpoint("nllb")[0]), *options.split()]
    CliRunner().invoke(app, command, input="cat\n", catch_exceptions=False)
    assert told == {("fr", "de")}


def test_latency_under_load_counts_from_each_arrival():
    def serve(work, arrivals):
        assert work.lines == ["a", "b"] * 10 and arrivals == sorted(arrivals) and 0 <= arrivals[-1] <= 2
        return [arrival + 0.25 for arrival in arrivals[:-2]] + [arrivals[-2] + 1, 5]

    system = SimpleNamespace(name="toy", call=lambda method, *given: method == "serve" and serve(*given))
    [point] = under_load([system], Workload(["a", "b"], "", 4, 32, 64, 0, 1.0, 0), [10], 2)["toy"]
    assert (point["throughput"], point["p50"]) == (4, 250) and point["p95"] > 1000


def test_a_peer_under_load_takes_what_is_waiting_up_to_a_batch_and_each_line_once():
    class Peer(System):
        def generate(self, workload):
            batches.append(workload.lines)

    batches, lines = [], list("abcdefg")
    assert all(Peer().serve(Workload(lines, "", 4, 3, 64, 0, 1.0, 0), [0] * 7))
    assert sum(batches, []) == lines and max(map(len, batches)) <= 3  # noqa: RUF017


def test_a_sweep_changes_one_setting_at_a_time_and_is_drawn():
    def race(work):
        tokens = work.beam_size + 10 * work.batch_size + 1000 * work.min_length
        return {"toy": Measurement("default", None, [], tokens, [1.0], None)}

    points = sweep(race, Workload(["a"], "", 4, 32, 64, 0, 1.0, 0))
    firsts = {axis: row[0]["tokens_per_second"]["toy"] for axis, row in points.items()}
    assert firsts == {"beam_size": 321, "batch_size": 14, "length": 16324}
    assert png(plot_sweep(points)).startswith(b"\x89PNG")


def test_bleu_and_speed_are_measured_at_each_beam_size_and_drawn():
    def race(work):
        outputs = ["a b c d e"[: work.beam_size + 6]]
        return {"toy": Measurement("default", None, outputs, 80, [work.beam_size], None)}

    work = Workload(["a"], "", 4, 32, 64, 0, 1.0, 0)
    points = beams(race, work, ["a b c d e"], known=race(work))
    expected = [(80, 78), (40, 78), (20, 100), (10, 100)]
    assert [(point["tokens_per_second"], round(point["bleu"])) for point in points["toy"]] == expected
    assert png(plot_beams(points)).startswith(b"\x89PNG")


def test_every_sample_counts_as_work_and_choosing_among_them_is_timed_apart(
    checkpoint, tmp_path, monkeypatch, peers_here
):
    from tests.pretrained.checkpoints import SOURCES

    monkeypatch.setattr("s2sjax.bench.decoding.run.Process", in_this_process)
    (tmp_path / "source").write_text("\n".join(SOURCES[:2]), "utf-8")
    options = f"--input {tmp_path}/source --max-length 8 --repeats 1 --latency-lines 0 --json --top-k 2 --mbr"
    command = [
        "bench",
        "decode",
        str(checkpoint("marian")[0]),
        *options.split(),
        "--samples=3",
        "--peer=ctranslate2",
    ]
    systems = json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)["systems"]
    assert list(systems) == ["s2sjax-float32", "s2sjax-float32-mbr", "ctranslate2"]
    ours, choosing, theirs = systems.values()
    assert ours["tokens"] == choosing["tokens"] > 2 * 9 < theirs["tokens"]  # more than one output a line has


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("a", ["--peer", "marian"], "unknown peer 'marian'"),
        ("a", ["--peer", "transformers"], "cannot open a run folder"),
        ("a", ["--peer", "ctranslate2", "--target-language", "de"], "is not told the languages"),
        ("a", ["--plot-bleu", "x.png"], "needs --reference"),
        ("a", ["--plot-load", "x.png"], "needs --rate"),
        ("a\n\nb", [], "line 2 is blank"),
    ],
)
def test_a_benchmark_that_cannot_be_fair_is_refused(checkpoint, tmp_path, text, options, cause):
    (tmp_path / "config.yaml").touch()
    model = tmp_path if "run folder" in cause else checkpoint("marian")[0]
    assert cause in run("bench", "decode", model, "--input", "-", *options, stdin=text, status=2)[1]
