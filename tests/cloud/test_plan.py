import importlib.util
import json
import os
from unittest import mock

import jax
import numpy as np
import pytest
import tokenizers

from s2sjax.cloud.hardware import GIB, SLICES, find_hardware, find_slice
from s2sjax.cloud.plan import costs, programs, report, smallest
from s2sjax.cloud.plan.costs import collectives, kernels_per_step, loops
from s2sjax.cloud.plan.devices import compile_devices, topology_options
from s2sjax.cloud.plan.wording import _search_advice, format_plan
from s2sjax.data.corpus import Pair
from s2sjax.errors import UserError
from s2sjax.inference.task import Task
from s2sjax.models.config import ModelConfig
from s2sjax.models.weights import named_weights
from s2sjax.runs.folder import RunFolder
from s2sjax.training.capacity import _count_weights
from s2sjax.training.run_config import RunConfig
from s2sjax.training.start import first_model, to_train
from s2sjax.training.step import Learner
from tests.jobs import STACK, run, saved

HAS_LIBTPU = bool(importlib.util.find_spec("libtpu"))
WIDTH, LENGTH, VOCAB, TOKENS = 32, 16, 256, 512
SMALL = {
    "data": {"train": {"path": "nowhere.tsv"}, "max_length": LENGTH},
    "tokenizer": {"vocab_size": VOCAB},
    "model": {"width": WIDTH, "encoder": STACK, "decoder": STACK, "dropout": 0},
    "train": {"batch_tokens": TOKENS},
}
# Three attentions, two feed-forward layers and the output layer, then attention's own two products.
MATRICES = 3 * 4 * WIDTH**2 + 2 * 2 * WIDTH * STACK["feedforward"] + VOCAB * WIDTH
FLOPS = 6 * TOKENS * (MATRICES + 3 * 2 * LENGTH * WIDTH)


def test_an_estimate_says_what_it_is_and_shows_the_state_divided(tmp_path):
    config = saved(SMALL | {"parallel": {"strategy": "mesh", "fsdp": 4}}, tmp_path)
    plan = json.loads(run("plan", config, "--hardware=v4-8", "--cpu-estimate", "--json", devices=4)[0])
    assert (plan["fits"], plan["estimate"], plan["compiler"], plan["chips"]) == (True, True, "cpu", 4)
    vectors, state = plan["parameters"] - MATRICES, plan["train"]["state_bytes_per_chip"]
    assert state == pytest.approx(3 * 4 * (MATRICES / 4 + vectors), abs=16)  # weights, and Adam's two moments
    assert plan["train"]["bytes_per_chip"] > state + 4 * VOCAB * TOKENS / 4  # the logits
    assert plan["bytes_per_chip"] >= plan["decode"]["bytes_per_chip"] > state + 4 * plan["parameters"]
    assert "all-gather" in plan["train"]["collectives"] and plan["decode"]["collectives"] == {}
    # Weights and gradients travel, and no activations.
    assert sum(kind["bytes"] for kind in plan["train"]["collectives"].values()) < 3 * 4 * plan["parameters"]
    assert (plan["flops_per_step"], plan["decode"]["beams"]) == (FLOPS, 4)
    assert plan["min_step_seconds"] == pytest.approx(max(FLOPS / 4 / 275e12, 2 * state / 1.2e12))
    text = format_plan(plan)
    assert text.startswith("ESTIMATE from the CPU compiler") and "Estimated to fit" in text


def test_the_planned_step_has_aligned_rows_and_its_micro_batches_all_count(h100s):
    odd = {"data": SMALL["data"] | {"max_length": LENGTH - 1}}
    config = RunConfig.parse(SMALL | odd | {"train": {"batch_tokens": TOKENS - 32, "accumulate": 4}})
    step = programs.train_step(config, programs.abstract_bundle(config), h100s[:2])
    assert (step.sizes["rows"], step.sizes["target_length"], step.sizes["flops"]) == (32, LENGTH, FLOPS)
    assert "stablehlo.all_reduce" in step.lowered.as_text()  # pmap's own, where a mesh would leave it to XLA


def test_a_corpus_of_text_is_planned_with_its_own_lengths():
    config = RunConfig.parse(SMALL | {"data": {"train": {"text": "c4"}}, "train": {"batch_tokens": 4096}})
    rows, source, target = programs.batch_rows(config, programs.abstract_bundle(config))
    assert (rows, source) == (8, 512) and target == pytest.approx(114, abs=2)  # as in T5


def test_a_model_too_large_for_a_chip_is_searched_in_the_fewest_shards_that_fit_and_the_advice_suits(h100s):
    halves = dict.fromkeys(("encoder", "decoder"), STACK | {"heads": 4})
    config = RunConfig.parse(SMALL | {"model": SMALL["model"] | halves})
    bundle = programs.abstract_bundle(config)
    whole = 4 * sum(weight.size for weight in jax.tree.leaves(bundle.model))
    search = programs.decoding(config, bundle, h100s, memory=2 * whole, beside=whole)
    assert (search.sizes["shards"], search.sizes["most_shards"]) == (2, 4)
    assert whole / 2 < costs.held_bytes(search.held) < 0.55 * whole
    compiled = search.lowered.compile().as_text()
    assert costs.loops(compiled) == 1 and costs.collectives_per_step(compiled)["all-reduce"] >= 3  # a layer's
    spread = programs.decoding(config, bundle, h100s, memory=whole, beside=whole // 4, hosts=4).sizes
    assert (spread["shards"], spread["hosts"]) == (4, 2)

    def advice(state, weights, rest):
        sizes = {"weight_bytes_per_chip": weights, "bytes_per_chip": state + weights + rest}
        train = {"state_bytes_per_chip": state, "mesh": {"data": 8}, "optimizer": "sgd"}
        return _search_advice({"train": train}, search.sizes | sizes)

    assert "parallel.fsdp" in advice(3, 2, 1) and "decode.batch_size" in advice(1, 2, 3)
    assert advice(1, 3, 2).endswith("memory; set decode.shards: 4.")


@pytest.mark.parametrize(("size", "weights"), [("small", 76_961_152), ("xxl", 11_135_332_352)])
def test_a_t5_preset_has_as_many_weights_as_the_published_t5_1_1(size, weights):
    assert _count_weights(ModelConfig.parse({"preset": f"t5-{size}"}), 32128) == weights


def test_the_planned_search_has_room_for_terms_if_there_is_a_glossary():
    config = RunConfig.parse(SMALL | {"decode": {"glossary": {"dog": "Hund"}}})
    lowered, _, sizes = programs.decoding(config, programs.abstract_bundle(config), jax.devices()[:1], 1e9)
    _, request, rules = lowered.args_info[0]
    assert request.terms.tokens.shape == (sizes["rows"], sizes["target_length"]) and rules.joining.shape == (
        VOCAB,
    )


def planned_with(monkeypatch, compiler):
    """Both programs hold 1 GiB."""
    held = jax.ShapeDtypeStruct((GIB,), "int8", sharding=jax.sharding.SingleDeviceSharding(jax.devices()[0]))
    sizes = {
        "mesh": {"data": 1, "fsdp": 1},
        "strategy": "beam",
        "rows": 1,
        "source_length": 1,
        "target_length": 1,
        "flops": 0,
    }
    sizes |= {"shards": 1, "most_shards": 1, "hosts": 1, "precision": "float32", "weight_bytes_per_chip": GIB}
    sizes |= {"optimizer": "adam", "remat": False, "scan_layers": False, "accumulate": 1}
    for name in ("train_step", "decoding"):
        monkeypatch.setattr(
            report, name, lambda *_: programs.Program(mock.Mock(compile=compiler), held, sizes)
        )
    monkeypatch.setattr(report, "abstract_bundle", lambda _: mock.Mock(model={}))
    return report.plan(RunConfig.parse(SMALL), find_slice("v5e-1"), [mock.Mock(platform="tpu")])


@pytest.mark.parametrize(("gibs", "fits"), [(14, True), (15, False)])
def test_a_search_must_fit_beside_the_training_state(monkeypatch, gibs, fits):
    doubling = jax.jit(lambda x: 2 * x, donate_argnums=0).lower(jax.ShapeDtypeStruct((gibs, GIB), "int8"))
    plan = planned_with(monkeypatch, doubling.compile)
    assert (plan["train"]["fits"], plan["fits"]) == (True, fits)
    assert plan["bytes_per_chip"] == pytest.approx((gibs + 1) * GIB, rel=1e-3)


@pytest.mark.parametrize(
    ("words", "gibs"),
    [
        ("Ran out of memory in memory space hbm. Used 21.50G of 15.75G hbm. Exceeded hbm capacity.", 21.5),
        ("the total memory required for HLO temporaries (22.25G) exceeds available HBM (15.75G).", 23.25),
        ("Allocation (size=21474836480) would exceed memory (size=17179869184)", 20),
        ("in words that are new to us", None),
    ],
)
def test_a_program_that_libtpu_refuses_does_not_fit(monkeypatch, words, gibs):
    refusal = jax.errors.JaxRuntimeError(f"RESOURCE_EXHAUSTED: {words}\n\nLargest allocations: ...")
    plan = planned_with(monkeypatch, mock.Mock(side_effect=refusal))
    assert (plan["fits"], plan["train"]["bytes_per_chip"]) == (False, gibs and gibs * GIB)
    text = format_plan(plan)
    assert "Does not fit" in text and words in text and "Largest" not in text and "ESTIMATE" not in text


@pytest.mark.parametrize(
    ("state", "fixed", "tried", "found"),
    [
        (100, 10, [8, 16, 32], ("v5e-32", {"strategy": "mesh", "fsdp": 32})),
        (240, 10, [16, 32, 64], ("v5e-64", {"strategy": "mesh", "fsdp": 32, "tensor": 2})),  # for 32 rows
        (10, 0, [1], ("v5e-1", {})),
        (10, 200, [1, 16], None),
    ],
)
def test_the_smallest_slice_is_the_first_that_fits_of_those_that_could(
    monkeypatch, state, fixed, tried, found
):
    asked = []

    def plan(config, hardware, devices):
        hardware.check_mesh(config.parallel)
        asked.append(hardware.chips)
        needed = {"bytes_per_chip": (state / hardware.chips + fixed) * GIB}
        return needed | {"train": needed, "fits": needed["bytes_per_chip"] <= hardware.chip.memory}

    monkeypatch.setattr(smallest, "plan", plan)
    planned = {"hardware": "v5e-4", "train": {"state_bytes": state * GIB}}
    answer = smallest.smallest(RunConfig.parse(SMALL), planned, SLICES["v5e-4"].sizes(), lambda _: None)
    assert (asked, answer and (answer["hardware"], answer["parallel"])) == (tried, found)


def test_another_fault_of_the_compiler_is_not_taken_for_a_lack_of_memory(monkeypatch):
    with pytest.raises(jax.errors.JaxRuntimeError):
        planned_with(monkeypatch, mock.Mock(side_effect=jax.errors.JaxRuntimeError("INTERNAL: oops")))


def test_collectives_are_counted_once_each_in_a_tpus_notation():
    hlo = """
      %all-reduce.1 = (f32[8,4]{1,0:T(8,128)}, s32[]{:T(128)}) all-reduce(%a, %b), to_apply=%add
      %all-gather-start = (bf16[2]{0}, bf16[16]{0}) all-gather-start(%c), dimensions={0}
      %all-gather-done = bf16[16]{0:T(1024)(128)(2,1)S(1)} all-gather-done(%all-gather-start)
      %x = f32[8,4]{1,0} get-tuple-element(%all-reduce.1), index=0
      ROOT %all-reduce.2 = pred[3]{0} all-reduce(%d), to_apply=%or
    """
    assert collectives(hlo) == {
        "all-gather": {"count": 1, "bytes": 32},
        "all-reduce": {"count": 2, "bytes": 135},
    }


def test_loops_are_counted_and_so_are_the_kernels_of_the_largest():
    hlo = """
%fused (p: f32[2]) -> f32[2] {
  %a = f32[2]{0} add(%p, %p)
  ROOT %b = f32[2]{0} add(%a, %a)
}
%one (p: f32[2]) -> pred[] {
  ROOT %f = pred[] fusion(%p), kind=kLoop, calls=%fused
}
%two (p: f32[2]) -> f32[2] {
  %start = (f32[2]{0}, f32[4]{0}) all-gather-start(%p), dimensions={0}
  %done = f32[4]{0} all-gather-done(%start)
  ROOT %c = (f32[2]{0}, /*index=1*/s8[9]{0}) custom-call(%p), custom_call_target="__cublas$gemm"
}
%body (p: (s32[], f32[2])) -> (s32[], f32[2]) {
  %x = f32[2]{0} get-tuple-element(%p), index=1
  %y = f32[2]{0} conditional(%i, %x, %x), branch_computations={%one, %two}
  %z = f32[2]{0} while(%y), condition=%one, body=%two, metadata={op_name="jit(f) while(g)"}
  ROOT %t = (s32[], f32[2]{0}) tuple(%i, %z)
}
ENTRY %main (p: f32[2]) -> f32[2] {
  %c = f32[2]{0} copy(%p)
  ROOT %w = (s32[], f32[2]{0}) while(%c), condition=%one, body=%body
}"""
    assert (loops(hlo), kernels_per_step(hlo)) == (2, 1 + 2 + (1 + 2))
    assert costs.collectives_per_step(hlo) == {"all-gather": 2}


def test_a_tiny_model_compiles_for_eight_h100s_and_gathers_one_layer_at_a_time(h100s):
    config = SMALL | {"parallel": {"strategy": "mesh", "fsdp": 8}}
    # Each kind of kernel takes the compiler a tenth of a second, so this has few.
    plain = STACK | {"bias": False, "rms_norm": True}
    halves = {"encoder": plain | {"layers": 4, "feedforward": 512}, "decoder": plain}
    config |= {"model": SMALL["model"] | halves, "decode": {"strategy": "greedy"}}
    train = {"precision": "bfloat16", "scan_layers": True, "optimizer": "sgd", "clip_norm": None}
    config |= {"train": SMALL["train"] | train}
    plan = report.plan(RunConfig.parse(config), find_hardware("h100-8"), h100s)
    assert (plan["compiler"], plan["estimate"], plan["fits"], plan["chips"]) == ("cuda", False, True, 8)
    # A gather in a loop counts once, so this is one layer each way, and less than the weights in bfloat16.
    assert 0 < plan["train"]["collectives"]["all-gather"]["bytes"] < 1.5 * plan["parameters"]
    assert plan["decode"]["collectives"] == {}
    assert plan["decode"]["loops"] == 1 and 10 < plan["decode"]["kernels_per_step"] < 150
    assert f"{plan['decode']['kernels_per_step']} kernels a step" in format_plan(plan)


@pytest.mark.parametrize(("name", "topology"), [("h100", "1x1"), ("a100-4", "1x4"), ("h100-32", "4x8")])
def test_gpus_are_named_by_their_number(name, topology):
    assert find_hardware(name).topology == topology


@pytest.mark.parametrize("name", ["h100-0", "h100-12", "h100-x", "h100-8-8", "h900"])
def test_other_gpus_are_refused_with_a_name_that_works(name):
    with pytest.raises(UserError, match=r"unknown hardware.*h100"):
        find_hardware(name)


def test_a_pretrained_model_is_planned_without_its_weights(tmp_path):
    t5 = {"model_type": "t5", "d_model": 8, "d_kv": 4, "d_ff": 16, "num_heads": 2, "num_layers": 1}
    t5 |= {"vocab_size": 100, "pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
    (tmp_path / "config.json").write_text(json.dumps(t5 | {"tie_word_embeddings": False}))
    words = tokenizers.models.WordLevel({"<pad>": 0, "</s>": 1, "<unk>": 2}, "<unk>")
    tokenizers.Tokenizer(words).save(str(tmp_path / "tokenizer.json"))
    config = RunConfig.parse({"data": SMALL["data"], "model": {"pretrained": str(tmp_path)}})
    weights = named_weights(programs.abstract_bundle(config).model)
    assert weights["embedding.table"].shape == weights["output.weight"].shape == (100, 8)
    (tmp_path / "config.json").write_text(json.dumps(t5 | {"vocab_size": 3}))
    assert programs.abstract_pretrained(str(tmp_path), tokens=["new"], tags=["<2de>"]).model.vocab_size == 5


def test_a_continued_run_is_planned_with_the_very_state_that_it_trains(trained, tmp_path):
    corpora = [{"path": "a.tsv", "tag": "<2de>"}, {"path": "b.tsv", "tag": "<2fr>"}]
    section = {"pretrained": str(trained), "lora": {"rank": 2}, "add_tokens": ["Zyx"]}
    config = RunConfig.parse(
        {"data": {"train": corpora, "max_length": 8}, "model": section, "decode": {"target_language": "fr"}}
    )
    real, _ = first_model(config, [Pair("<2de> a", "b")], RunFolder(tmp_path))
    state = jax.eval_shape(Learner(to_train(config, real.model), config.train, start=0).init)
    bundle = programs.abstract_bundle(config)
    planned = programs.train_step(config, bundle, jax.devices()[:1]).held
    assert jax.tree.map(np.shape, planned) == jax.tree.map(np.shape, state)
    assert any("lora_a" in name for name in planned.weights)
    assert Task.of(bundle).config == Task.of(real).config


@pytest.mark.parametrize(
    ("name", "topology", "chip_config", "wrap", "workers"),
    [
        ("v4-8", "v4:2x2x1", "megacore", (False, False, False), 1),
        ("v5litepod-32", "v5e:4x8", "default", (False, False, False), 8),
        ("v5p-128", "v5:4x4x4", "megacore", (True, True, True), 16),
        ("v6e-128", "v6e:8x16", "default", (False, True, False), 32),
    ],
)
def test_a_slice_is_described_as_maxtext_describes_it(name, topology, chip_config, wrap, workers):
    options = topology_options(find_slice(name))
    assert (options["topology_name"], options["chip_config_name"]) == (topology, chip_config)
    assert (options["wrap"], find_slice(name).workers) == (wrap, workers)


def test_without_libtpu_the_extra_is_named_and_nothing_is_estimated_unasked(monkeypatch):
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr("importlib.util.find_spec", lambda name: None)
    with pytest.raises(UserError, match=r"needs libtpu: install the tpu extra.*--cpu-estimate"):
        compile_devices(SLICES["v5e-8"])
    assert not os.environ


@pytest.mark.skipif(not HAS_LIBTPU, reason="needs libtpu, from the tpu extra")
@pytest.mark.parametrize(
    ("hardware", "width", "fits"),
    [("v4-8", 32, True), ("v5e-8", 32, True), ("v5e-32", 32, True), ("v5e-8", 16384, False)],
)
def test_libtpu_compiles_for_a_slice_that_is_not_there(tmp_path, hardware, width, fits):
    arguments = (saved(SMALL, tmp_path), f"--hardware={hardware}", f"--set=model.width={width}", "--json")
    plan = json.loads(run("plan", *arguments)[0])
    assert (plan["compiler"], plan["estimate"], plan["fits"]) == ("libtpu", False, fits)
    assert not fits or plan["train"]["collectives"]
