"""Each export in its own runtime, by the manual's code."""

import json
import subprocess
import sys
import traceback

import jax
import numpy as np
import pytest
import torch
import typer.main

import s2sjax
from s2sjax.cli.main import app
from s2sjax.data.encoded import padded
from s2sjax.documents.model import TextModel
from s2sjax.errors import UserError
from s2sjax.export.folder import convert, export_models
from s2sjax.inference.generator import Generator
from tests.export.models import LINES, bundle, task, transformer
from tests.models import zoo
from tests.pretrained.checkpoints import FAMILIES, SOURCES

T5 = {"positions": "relative", "relative_buckets": 8, "relative_reach": 9, "rms_norm": True, "bias": False}
HOMES = {
    "pegasus": transformer({"activation": "silu", "key_value_heads": 1}, decoder={"positions": "learned"}),
    "marian": transformer({"norm": "post", "bias": False}, tie="none", output_bias=True),
    "mbart": transformer({"embedding_norm": True, "scale_attention": False}, scale_output=True),
    "bart": transformer(
        {"embedding_norm": True, "norm": "post", "positions": "learned", "activation": "gelu"},
        decoder={"layers": 1, "heads": 4, "max_positions": 32},
        scale_embeddings=False,
        tie="target",
    ),
    "t5": transformer(T5 | {"gated": True, "activation": "gelu-tanh", "key_size": 3}),
    "umt5": transformer(T5 | {"relative_per_layer": True, "attention_scale": 0.8}),
}
ONLY_IN_CTRANSLATE2 = {
    "rotary": transformer(
        zoo.ROTARY | {"layers": 2, "qk_norm": False, "rotary_base": 30},
        decoder={"key_value_heads": 1},
        tie="none",
    ),
}


@jax.jit
def log_probs(model, source, target, start):
    logits = model.teacher_force(model.encode(source), target.shifted(start)).logits
    return jax.nn.log_softmax(logits)


def our_log_probs(ours, targets):
    pad, _, start, _ = ours.tokenizer.specials
    sources = [source.ids for source in ours.tokenizer.encode_sources(LINES)]
    return np.asarray(log_probs(ours.model, *(padded(ids, 5, 24, pad) for ids in (sources, targets)), start))


@pytest.mark.parametrize("name", HOMES | ONLY_IN_CTRANSLATE2)
def test_ctranslate2_scores_the_outputs_of_its_beam_as_we_do(name, out, example):
    ours = bundle((HOMES | ONLY_IN_CTRANSLATE2)[name])
    convert(task(ours, beam_size=3, max_length=20, length_penalty="none"), out, "ctranslate2")
    run = example("ctranslate2", LINES)
    options = run["settings"]["options"] | {"suppress_sequences": None, "return_end_token": True}
    results = run["translator"].translate_batch(run["sources"], return_scores=True, **options)
    targets = [[run["tokenizer"].token_to_id(token) for token in result.hypotheses[0]] for result in results]
    table = our_log_probs(ours, targets)
    totals = [table[row, np.arange(len(ids)), ids].sum() for row, ids in enumerate(targets)]
    np.testing.assert_allclose([result.scores[0] for result in results], totals, rtol=1e-4)


@pytest.mark.parametrize("kind", HOMES)
def test_transformers_gives_our_probabilities(kind, out, example):
    ours = bundle(HOMES[kind])
    convert(task(ours, max_length=2), out, "transformers")
    run = example("transformers", LINES)
    targets = np.random.default_rng(0).integers(4, ours.model.vocab_size, (5, 24))
    inputs = np.insert(targets[:, :-1], 0, ours.tokenizer.specials.start, axis=1)
    with torch.no_grad():
        logits = run["model"](**run["sources"], decoder_input_ids=torch.tensor(inputs)).logits
    assert run["model"].config.model_type == kind
    np.testing.assert_allclose(logits.log_softmax(-1), our_log_probs(ours, targets), atol=2e-4)


@pytest.mark.parametrize("runtime", ["transformers", "ctranslate2"])
def test_a_run_decodes_there_with_its_settings(trained, runtime, out, example, caplog, monkeypatch):
    monkeypatch.setattr("s2sjax.machine.prepare_process", lambda: None)
    plain = s2sjax.load(trained, strategy="greedy", raw=True)
    first, second = plain.generate(LINES[:2], prefix="the ")
    word, phrase = first.split()[1], " ".join(second.split()[1:3])
    options = {"banned_words": [word, phrase], "prefix": "the ", "min_length": 3, "max_length": 9}
    flags = [f"--banned-words={word}", f"--banned-words={phrase}", "--prefix=the ", "--min-length=3"]
    flags += ["--max-length=9", "--strategy=greedy", "--split-sentences"]
    flags += ["--format=ctranslate2"] * (runtime != "transformers")
    typer.main.get_command(app).main(
        ["export", str(trained), "--out", str(out), *flags], standalone_mode=False
    )
    assert "not in the export: translation, split_sentences\n" in caplog.text
    outputs = example(runtime, LINES)["outputs"]
    assert outputs == plain.generate(LINES, **options) and phrase not in outputs[1]


@pytest.mark.parametrize("family", sorted({*FAMILIES} - {"t5-1.1", "mt5", "byt5", "mbart-50", "nllb"}))
def test_a_pretrained_model_decodes_alike_in_ctranslate2_and_transformers(checkpoint, family, out, example):
    options = {"source_language": "de", "target_language": "fr", "forced_last_token": None}
    options |= {"min_length": 4, "max_length": 8, "no_repeat_ngram": 2 * (family == "m2m100")}
    outputs = []
    for runtime in ("transformers", "ctranslate2"):
        export_models([str(checkpoint(family)[0])], out, runtime, **options)
        run = example(runtime, [text[:30] for text in SOURCES])
        outputs.append([text.strip() for text in run["outputs"]])
        out.rename(runtime)
    assert outputs[0] == outputs[1] and any(outputs[0])


@pytest.fixture
def short_sources(monkeypatch):
    """A program holds a search for each length up to the limit, and every one is traced."""
    monkeypatch.setattr("s2sjax.inference.bundle.MAX_SOURCE_LENGTH", 32)


def test_the_program_runs_without_s2sjax_on_a_batch_of_any_shape(checkpoint, out, examples):
    name, lines = str(checkpoint("marian")[0]), [*SOURCES[:4], " ".join(SOURCES[:2])]
    options = {"beam_size": 2, "batch_size": 2, "target_language": "fr"}
    export_models([name], out, "stablehlo", **options)
    program = jax.export.deserialize(bytearray((out / "program.bin").read_bytes()))
    assert program.platforms == ("cpu", "cuda", "tpu") and "stablehlo.py" not in program.mlir_module()
    script = (
        f"import sys\nsys.modules.update(s2sjax=None, flax=None)\nlines = {lines!r}\n{examples['stablehlo']}"
    )
    script += "print(json.dumps([len(sources[0]), outputs]))"
    printed = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(printed) == [64, s2sjax.load(name, raw=True, **options).generate(lines)]


def test_a_program_samples_from_an_ensemble_that_copies_unknown_words(out, example, short_sources):
    ours = bundle(zoo.CONFIGS["recurrent pointer"], zoo.CONFIGS["transformer pointer"])
    lines = ["Zork (Frobozz) Zork", *LINES[:2], "Quendor!"]
    options = {"strategy": "sample", "seed": 7, "batch_size": 3, "max_length": 12, "target_language": "de"}
    convert(task(ours, **options), out, "stablehlo")
    run = example("pointer", lines)
    assert run["outputs"] == TextModel(Generator(ours), options).generate(lines)
    assert "Zork" in run["outputs"][0]
    with pytest.raises(ValueError) as refusal:
        run["search"]([[5] * 33], [[1] * 33])
    assert "source <= 32" in "".join(traceback.format_exception(refusal.value))


@pytest.mark.parametrize(
    ("runtime", "configs", "message"),
    [
        ("transformers", [zoo.CONFIGS["bahdanau"]], "model.encoder.kind is gru, and transformers needs tr"),
        ("ctranslate2", [zoo.CONFIGS["transformer to gru, mean"]], "model.decoder.kind is gru"),
        ("ctranslate2", [transformer(pointer=True)], "model.pointer is true, and CTranslate2 needs false"),
        ("ctranslate2", [transformer()] * 2, "no ensembles"),
        ("ctranslate2", [transformer(decoder={"value_size": 3})], "model.decoder.value_size is 3"),
        ("ctranslate2", [transformer(decoder={"norm_epsilon": 0.1})], "decoder.norm_epsilon is 0.1"),
        ("ctranslate2", [transformer({"qk_norm": True})], "model.encoder.qk_norm is true"),
        ("ctranslate2", [transformer(logit_cap=30)], "model.logit_cap is 30.0, and CTranslate2 needs null"),
        ("ctranslate2", [transformer({"attention_cap": 5})], "model.encoder.attention_cap is 5"),
        ("ctranslate2", [transformer({"windows": [3, None]})], r"windows is \[3, null\], .* needs \[null\]"),
        ("transformers", [transformer({"norm": "sandwich"})], "model.encoder.norm is sandwich"),
        ("transformers", [transformer({"zero_centred_norm": True})], "encoder.zero_centred_norm is true"),
        ("transformers", [transformer(encoder_width=4, tie="none")], "model.encoder_width is 4"),
        ("transformers", [transformer({"positions": "rotary"})], "model.encoder.positions is rotary"),
        ("transformers", [transformer(T5, tie="none")], "model.tie is none"),
        ("transformers", [transformer({"key_size": 3})], "model.encoder.key_size is 3, and .* needs 4,"),
        ("transformers", [transformer(decoder={"norm": "post"})], "model.decoder.norm is post"),
        ("transformers", [transformer(decoder={"gated": True})], "model.decoder.gated is true"),
        ("transformers", [transformer(T5 | {"bias": True})], "bias is true, .* with relative positions"),
        ("transformers", [transformer(T5, decoder={"heads": 4})], "model.decoder.heads is 4"),
    ],
)
def test_what_a_runtime_lacks_is_refused_by_its_key(runtime, configs, message, tmp_path):
    with pytest.raises(UserError, match=message):
        convert(task(bundle(*configs)), tmp_path, runtime)


def test_a_failed_export_leaves_nothing_and_a_folder_in_use_is_left_alone(checkpoint, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    names = [str(checkpoint("t5")[0])]
    monkeypatch.setattr("s2sjax.export.stablehlo.write", full)
    for out in (tmp_path, tmp_path / "new/folder"):
        with pytest.raises(UserError, match="cannot be written: No space"):
            export_models(names, out, "stablehlo")
        assert not list(tmp_path.iterdir())
    (tmp_path / "notes").write_text("mine")
    for out in (tmp_path, tmp_path / "notes"):
        with pytest.raises(UserError, match="is in use"):
            export_models(names, out)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
