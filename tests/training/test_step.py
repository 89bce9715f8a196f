import re

import jax
import numpy as np
import optax
import pytest

from s2sjax.data.batches import Batch
from s2sjax.data.encoded import padded
from s2sjax.interface import Tokens
from s2sjax.models.build import build_model
from s2sjax.models.config import ModelConfig
from s2sjax.models.modes import for_training
from s2sjax.models.weights import named_weights
from s2sjax.noise import NO_NOISE, Noise
from s2sjax.training.config import TrainConfig
from s2sjax.training.loss import cross_entropy, summed_cross_entropy
from s2sjax.training.objectives import (
    ObjectiveBatch,
    build_objective,
    coverage_loss,
    mixed_inputs,
    symmetric_divergence,
)
from s2sjax.training.optimizer import build_optimizer, learning_rate, scale_by_muon
from s2sjax.training.step import Learner
from tests.models.papers import softmax
from tests.models.test_contract import SOURCES, TARGETS, assert_close, teacher_forced
from tests.models.zoo import build

BATCH = Batch(padded(SOURCES, 4, 8, 0), padded(TARGETS, 4, 11, 0), np.arange(4, dtype=np.uint32))


def states(name, steps, weights=(), **keys):
    learner = Learner(build(name), TrainConfig(warmup_steps=0, **keys), start=2)
    step, history = jax.jit(learner.step), [learner.init(named_weights(build(name)) | dict(weights))]
    for _ in range(steps):
        history.append(step(history[-1], BATCH)[0])
    return history


@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_the_loss_and_its_gradient_equal_optax_on_one_hot_labels(smoothing):
    random = np.random.default_rng(0)
    logits, targets, scale = (
        random.normal(size=(2, 3, 9)),
        random.integers(9, size=(2, 3)),
        random.normal(size=(2, 3)),
    )
    labels = optax.smooth_labels(np.eye(9)[targets], smoothing)
    ours = jax.value_and_grad(lambda x: (scale * cross_entropy(x, targets, smoothing, 9)).sum())
    theirs = jax.value_and_grad(lambda x: (scale * optax.softmax_cross_entropy(x, labels)).sum())
    assert_close(ours(logits), theirs(logits))


@pytest.mark.parametrize(("smoothing", "most_logits"), [(0.0, 54), (0.2, 54), (0.2, 16)])
def test_the_factored_loss_and_its_gradients_equal_optax_whole_or_in_chunks(smoothing, most_logits):
    random = np.random.default_rng(0)
    features, table = (random.normal(size=shape) for shape in [(2, 3, 4), (9, 4)])
    targets = Tokens(random.integers(9, size=(2, 3)), np.array([[1, 1, 2], [1, 1, 0]]))
    labels = optax.smooth_labels(np.eye(9)[targets.ids], smoothing)
    ours, theirs = (
        jax.jit(jax.value_and_grad(lambda x, w, f=loss: 0.3 * f(x, w), (0, 1)))(features, table)
        for loss in (
            lambda x, w: summed_cross_entropy(x, w, targets, smoothing, most_logits),
            lambda x, w: (targets.mask * optax.softmax_cross_entropy(x @ w.T, labels)).sum(),
        )
    )
    assert_close(ours, theirs)


def deep_learner(**keys):
    half = {"layers": 2, "heads": 4, "key_value_heads": 2, "feedforward": 16, "positions": "relative"}
    config = ModelConfig.parse({"width": 8, "encoder": half, "decoder": half, "pointer": True})
    model = build_model(config, 12, 1)
    learner = Learner(model, TrainConfig(**keys), start=2)
    return lambda weights: learner.summed_loss(weights, BATCH, 0), named_weights(model)


def test_remat_scanned_layers_and_fused_attention_change_no_gradient(monkeypatch):
    monkeypatch.setattr("s2sjax.layers.multihead._QUERY_BLOCK", 4)  # which does not divide the 11 targets
    plain, arranged = deep_learner(), deep_learner(remat=True, scan_layers=True, fused_attention=True)
    assert_close(*(jax.jit(jax.value_and_grad(loss))(weights) for loss, weights in (plain, arranged)))


def test_remat_keeps_less_for_the_backward_pass_and_a_scan_is_a_shorter_program():
    def kept(loss, weights):
        saved = jax.eval_shape(lambda weights: jax.tree.leaves(jax.vjp(loss, weights)[1]), weights)
        return sum(leaf.size for leaf in saved)

    def layers_traced(loss, weights):
        return str(jax.make_jaxpr(loss)(weights)).count("name=read_target")

    assert kept(*deep_learner(remat=True)) < kept(*deep_learner()) / 2
    assert [layers_traced(*deep_learner(scan_layers=scan)) for scan in (False, True)] == [2, 1]


def test_in_bfloat16_a_token_that_fills_half_of_a_large_batch_keeps_its_gradient():
    random, half = np.random.default_rng(0), {"layers": 1, "heads": 2, "feedforward": 32}
    ids = np.where(random.random((2, 2000, 16)) < 0.5, 5, random.integers(4, 64, (2, 2000, 16)))
    batch = Batch(*(Tokens(side, np.ones_like(side)) for side in ids), np.arange(2000, dtype=np.uint32))
    model = build_model(
        ModelConfig.parse({"width": 32, "encoder": half, "decoder": half, "dropout": 0}), 64, 1
    )
    learners = (Learner(model, {"precision": precision}, start=2) for precision in ("float32", "bfloat16"))
    exact, narrow = (jax.jit(jax.grad(each.summed_loss))(named_weights(model), batch, 0) for each in learners)
    for name, part in (("embedding.table", 5), ("decoder.layers.0.feedforward.down.bias", ...)):
        assert (
            0 < np.linalg.norm((narrow[name] - exact[name])[part]) < 0.01 * np.linalg.norm(exact[name][part])
        )


@pytest.mark.parametrize(("precision", "asked"), [("float32", "HIGHEST"), ("bfloat16", "DEFAULT")])
def test_the_step_lowers_for_a_tpu_with_true_float32_and_no_barrier_meant_for_a_cpu(precision, asked):
    learner = Learner(build("relative positions"), {"precision": precision}, start=2)
    with jax.default_matmul_precision(None):  # as outside the tests
        lowered = jax.jit(learner.step).trace(learner.init(), BATCH).lower(lowering_platforms=("tpu",))
    products = re.findall(r"dot_general.*", lowered.as_text())
    assert products and all(asked in line for line in products) and "barrier" not in lowered.as_text()


@pytest.mark.parametrize(
    "loss", [None, optax.softmax_cross_entropy_with_integer_labels], ids=["factored", "own"]
)
def test_the_z_loss_adds_the_squared_log_normaliser(loss):
    model, source, target = build("transformer"), padded(SOURCES, 3, 8, 0), padded(TARGETS, 3, 11, 0)
    batch, config = (
        ObjectiveBatch(source, target.shifted(2), target, 0),
        TrainConfig(z_loss=0.3, label_smoothing=0),
    )
    logits = teacher_forced(model, source, batch.inputs).logits.astype(float)
    log_z = np.log(np.exp(logits).sum(-1))
    expected = log_z - np.take_along_axis(logits, target.ids[..., None], -1)[..., 0] + 0.3 * log_z**2
    assert_close(jax.jit(build_objective(config, loss))(model, batch, NO_NOISE), expected[target.mask].sum())


def test_the_coverage_loss_is_the_overlap_with_earlier_attention():
    attention = softmax(np.random.default_rng(0).normal(size=(5, 4)))
    expected = [np.minimum(attention[t], attention[:t].sum(0)).sum() for t in range(5)]
    assert_close(coverage_loss(attention[None])[0], np.array(expected))


@pytest.mark.parametrize("name", ["transformer", "recurrent pointer"])
def test_rdrop_is_the_mean_of_two_passes_and_their_divergence_in_value_and_gradient(name):
    def one_pass(weights, seeds):
        model = for_training(build(name), weights, Noise(seeds), dtype="float32")
        encoding, decoding = Noise(seeds).fork(0).split(2)
        logits = model.teacher_force(model.encode(BATCH.source, encoding), BATCH.target.shifted(2), decoding)[
            0
        ]
        return jax.nn.log_softmax(logits)

    def papers(weights, alpha):
        p, q = (one_pass(weights, seeds) for seeds in (BATCH.seeds, Noise(BATCH.seeds).fork(3).seeds))
        losses = sum(optax.softmax_cross_entropy_with_integer_labels(x, BATCH.target.ids) for x in (p, q))
        losses += alpha / 2 * sum(optax.losses.kl_divergence_with_log_targets(*x) for x in ((p, q), (q, p)))
        return (losses * BATCH.target.mask).sum() / 2

    learner = Learner(build(name), {"rdrop": 5, "label_smoothing": 0, "coverage_loss": 0}, start=2)
    weights = named_weights(build(name))
    ours, theirs = jax.jit(jax.value_and_grad(learner.summed_loss)), jax.jit(jax.value_and_grad(papers))
    assert_close(ours(weights, BATCH, 0), theirs(weights, 5.0))
    assert theirs(weights, 5.0)[0] > 1.01 * theirs(weights, 0.0)[0]  # so the two passes do differ


def test_rdrop_stays_off_until_its_step():
    keys = {"optimizer": "sgd", "learning_rate": 0.5, "warmup_steps": 0}
    plain, always, late = (
        jax.jit(Learner(build("sutskever"), keys | more, start=2).step)
        for more in ({}, {"rdrop": 5}, {"rdrop": 5, "rdrop_from": 2})
    )
    state = Learner(build("sutskever"), keys, start=2).init()
    for same, other in [(plain, always), (plain, always), (always, plain)]:
        after, report = late(state, BATCH)
        assert_close((after, report), same(state, BATCH))
        assert not np.isclose(report.gradient_norm, other(state, BATCH)[1].gradient_norm, rtol=1e-3)
        state = after


def test_a_token_that_a_model_rules_out_adds_nothing_to_the_divergence():
    first, second = np.array([[[1.0, 2.0, -np.inf]]]), np.array([[[0.5, 0.0, -np.inf]]])
    assert_close(symmetric_divergence(first, second), symmetric_divergence(first[..., :2], second[..., :2]))


@pytest.mark.parametrize("rdrop", [0, 5])
def test_micro_batches_add_up_to_the_whole_batch_dropout_included(rdrop):
    keys = {"optimizer": "sgd", "learning_rate": 0.5, "rdrop": rdrop}
    whole, parts = (states("transformer", 2, accumulate=n, **keys)[-1] for n in (1, 2))
    assert_close(whole.weights, parts.weights)


def test_clipping_bounds_the_update_and_the_average_trails_the_weights():
    keys = {"optimizer": "sgd", "learning_rate": 1.0, "schedule": "constant", "clip_norm": 0.01}
    first, second, third = states("sutskever", 2, average_decay=0.15, **keys)
    assert optax.tree.norm(optax.tree.sub(second.weights, first.weights)) == pytest.approx(0.01, rel=1e-3)
    a, b, c = (state.weights["embedding.table"] for state in (first, second, third))
    np.testing.assert_allclose(
        third.average["embedding.table"], 0.15 * (0.1 * a + 0.9 * b) + 0.85 * c, atol=1e-6
    )


def test_coverage_stays_off_until_its_step():
    name = "decoder.attention.coverage_weight"
    history = states("recurrent pointer", 3, {name: np.zeros(8, np.float32)}, coverage_from=2)
    assert [bool(state.weights[name].any()) for state in history] == [False, False, False, True]


@pytest.mark.parametrize(
    ("schedule", "at_step_55"),
    [("linear", 1 - 45 / 90), ("cosine", 0.5), ("inverse-sqrt", (10 / 55) ** 0.5), ("constant", 1)],
)
def test_a_schedule_warms_up_and_then_decays(schedule, at_step_55):
    config = TrainConfig(steps=99, warmup_steps=10, learning_rate=2, schedule=schedule)
    assert [learning_rate(config, step - 1) / 2 for step in (1, 10, 55)] == pytest.approx(
        [0.1, 1, at_step_55]
    )


@pytest.mark.parametrize(
    ("schedule", "decay"),
    [("linear", optax.linear_schedule(2, 0, 40)), ("cosine", optax.cosine_decay_schedule(2, 40))],
)
def test_the_rate_can_stay_at_its_peak_before_it_decays(schedule, decay):
    config = TrainConfig(steps=99, warmup_steps=10, decay_from=60, learning_rate=2, schedule=schedule)
    whole = optax.join_schedules([optax.linear_schedule(0, 2, 10), decay], [60])
    assert_close(learning_rate(config, np.arange(99)), whole(np.arange(1, 100)))


@pytest.mark.parametrize("optimizer", ["adam", "muon", "sgd", "adagrad", "adadelta", "adafactor"])
def test_every_optimiser_goes_downhill(optimizer):
    weights = {"a.weight": np.eye(3, dtype=np.float32) + 1, "a.bias": np.ones(3, np.float32)}
    transform = build_optimizer(TrainConfig(optimizer=optimizer, weight_decay=0.01), {"a.weight"})
    updates, _ = transform.update(weights, transform.init(weights), weights)
    assert all((updates[name] * weights[name]).sum() < 0 for name in weights)


def test_muon_on_stacks_equals_optax_on_each_matrix():
    random = np.random.default_rng(0)
    grads = {
        name: random.normal(size=shape).astype(np.float32)
        for name, shape in zip("abc", [(4, 6), (6, 4), (4, 6)], strict=True)
    }
    numbers = lambda tree: dict.fromkeys(tree, optax.contrib.MuonDimensionNumbers())  # noqa: E731
    ours, theirs = (
        transform.update(grads, transform.init(grads))[0]
        for transform in (scale_by_muon(), optax.contrib.scale_by_muon(weight_dimension_numbers=numbers))
    )
    assert_close(ours, optax.tree.scale(0.2 * 6**0.5, theirs))


@pytest.mark.parametrize("share", [0.0, 0.4, 1.0])
def test_scheduled_sampling_feeds_the_models_own_token_as_often_as_asked(share):
    model, rows = build("bahdanau"), 4000
    source, inputs = padded([SOURCES[0]] * rows, rows, 8, 0), padded([[2, 7]] * rows, rows, 2, 0)
    noise = Noise(np.arange(rows, dtype=np.uint32))
    mixed = jax.jit(lambda m: mixed_inputs(m, m.encode(source), inputs, share, noise))(model)
    expected = (
        share * softmax(teacher_forced(model, source, inputs).logits[0, 0]) + (1 - share) * np.eye(12)[7]
    )
    assert (mixed.ids[:, 0] == 2).all()
    np.testing.assert_allclose(np.bincount(mixed.ids[:, 1], minlength=12) / rows, expected, atol=0.03)


def test_dropout_masks_have_the_right_rate_and_are_independent():
    noise, ones = Noise(np.arange(50, dtype=np.uint32)), np.ones((50, 4000), np.float32)
    a, b = (np.asarray(part.dropout(ones, 0.3)) for part in noise.split(2))
    assert (a == 0).mean() == pytest.approx(0.3, abs=0.005) and a.mean() == pytest.approx(1, abs=0.01)
    for x, y in ((a, b), (a[1:], a[:-1]), (a[:, 1:], a[:, :-1])):
        assert abs(np.corrcoef(x.ravel(), y.ravel())[0, 1]) < 0.01
