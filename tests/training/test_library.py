"""Training through the public Python interface, on models that s2sjax has never seen."""

import functools
import json
import re
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import sacrebleu
from flax import nnx

import s2sjax
from s2sjax import Batch, Learner, Prediction, Tokens, UserError
from s2sjax.models.modes import for_training
from s2sjax.models.weights import hidden_matrices, named_weights
from s2sjax.parallel.axes import partition
from tests.jobs import last_checkpoint, records, small_config
from tests.strangers import Bigram, Stock

VOCAB = 12
IDS = np.random.default_rng(0).integers(3, VOCAB, (4, 6)).astype(np.int32)
ROWS = Tokens(IDS, (np.arange(6) < np.array([6, 5, 3, 0])[:, None]).astype(np.int32))


def stock(kind=Stock):
    return kind(VOCAB, nnx.Rngs(0))


def test_importing_loads_no_jax_and_changes_no_setting():
    code = "import os, sys; e = dict(os.environ); import s2sjax; s2sjax.__version__; "
    subprocess.run(
        [sys.executable, "-c", code + "assert 'jax' not in sys.modules and e == os.environ"], check=True
    )


def test_the_step_is_optax_on_the_mean_of_the_callers_loss():
    model = Bigram(jax.random.normal(jax.random.key(0), (VOCAB, VOCAB)))
    loss = lambda logits, targets: optax.softmax_cross_entropy_with_integer_labels(logits, targets) ** 2  # noqa: E731
    inputs = np.pad(IDS[:, :-1], ((0, 0), (1, 0)), constant_values=1)
    mean, grad = jax.value_and_grad(lambda w: loss(w[inputs], IDS)[ROWS.mask].mean())(model.logits)
    learner = Learner(model, start=1, optimizer=optax.sgd(0.5), loss=loss)
    state, report = jax.jit(learner.step)(learner.init(), Batch(ROWS, ROWS, jax.random.key(0)))
    assert (report.loss, report.tokens) == (pytest.approx(float(mean), rel=1e-5), 14)
    np.testing.assert_allclose(learner.model(state).logits, model.logits - 0.5 * grad, atol=1e-5)


def weighted_by_step(model, batch, noise):
    encoding, decoding = noise.split(2)
    logits = model.teacher_force(model.encode(batch.source, encoding), batch.inputs, decoding).logits
    losses = optax.softmax_cross_entropy_with_integer_labels(logits, batch.target.ids)
    return (2 + batch.step) * jnp.where(batch.target.mask, losses, 0).sum()


def test_the_step_is_optax_on_the_callers_objective_for_each_target_token():
    weights = jax.random.normal(jax.random.key(0), (VOCAB, VOCAB))
    inputs = np.pad(IDS[:, :-1], ((0, 0), (1, 0)), constant_values=1)
    mean = jax.value_and_grad(
        lambda w: optax.softmax_cross_entropy_with_integer_labels(w[inputs], IDS)[ROWS.mask].mean()
    )
    learner = Learner(
        Bigram(weights), {"accumulate": 2}, start=1, optimizer=optax.sgd(0.5), objective=weighted_by_step
    )
    state, step = learner.init(), jax.jit(learner.step)
    for factor in (2, 3):
        state, report = step(state, Batch(ROWS, ROWS, jax.random.key(0)))
        loss, grad = mean(weights)
        weights -= 0.5 * factor * grad
        assert report.loss == pytest.approx(factor * float(loss), rel=1e-5)
        np.testing.assert_allclose(learner.model(state).logits, weights, atol=1e-5)


def bigram(vocab_size, rngs):
    return Bigram(np.zeros((vocab_size, vocab_size), np.float32))


def test_a_run_trains_on_the_callers_objective_and_resumes_only_with_one(tmp_path, caplog):
    keys = {"steps": 1, "buckets": 1, "rdrop": 1}
    config = small_config(tmp_path, data={"hold_out": {}}, train=keys)
    s2sjax.train(config, tmp_path / "run", model=bigram, objective=weighted_by_step)
    vocab_size = s2sjax.load(tmp_path / "run", model=bigram).model.vocab_size
    assert records(tmp_path / "run")[0]["loss"] == pytest.approx(2 * np.log(vocab_size), rel=1e-5)
    assert "since objective= is given: train.rdrop" in caplog.text
    with pytest.raises(UserError, match=r"another config: custom is \['model', 'objective'\] there"):
        s2sjax.train(config, tmp_path / "run", model=bigram)


def test_multi_steps_applies_the_mean_of_its_gradients_at_every_second_step():
    model = Bigram(jax.random.normal(jax.random.key(0), (VOCAB, VOCAB)))

    def after(optimizer, steps):
        learner = Learner(model, start=1, optimizer=optimizer)
        state, step = learner.init(), jax.jit(learner.step)
        for _ in range(steps):
            state, _ = step(state, Batch(ROWS, ROWS, jax.random.key(0)))
        return learner.model(state).logits

    every_second = optax.MultiSteps(optax.sgd(0.5), 2)
    np.testing.assert_array_equal(after(every_second, 1), model.logits)
    np.testing.assert_allclose(after(every_second, 2), after(optax.sgd(0.5), 1), atol=1e-6)


@pytest.mark.parametrize("other", ["holds_keys", "takes_a_key"])
def test_stock_dropout_follows_the_batchs_key_and_is_off_for_decoding(other):
    model = stock()
    getattr(model, other).rate = 0.0
    learner = Learner(model, start=1)
    state, loss = learner.init(), jax.jit(lambda state, batch: learner.step(state, batch)[1].loss)
    first, again, second = (loss(state, Batch(ROWS, ROWS, jax.random.key(seed))) for seed in (0, 0, 1))
    assert first == again != second
    assert learner.model(state).holds_keys.deterministic and not model.holds_keys.deterministic


def test_stock_layers_are_narrowed_sharded_and_given_muon():
    model, mesh = stock(), {"data": 1, "fsdp": 4, "tensor": 2}
    weights = named_weights(model)
    assert hidden_matrices(model) == {"query.kernel", "mix.kernel"} and "places" not in weights
    cuts = {name: tuple(partition(name, w.shape, mesh)) for name, w in weights.items() if w.ndim > 1}
    assert cuts.pop("embed.embedding") == ("tensor", "fsdp") and set(cuts.values()) == {("fsdp", "tensor")}
    narrow = for_training(model, weights, s2sjax.Noise(np.zeros(4, np.uint32)), dtype="bfloat16")
    assert jax.eval_shape(narrow.query, narrow.embed(IDS)).dtype == jnp.bfloat16


@pytest.mark.parametrize("layer", [nnx.Linear, nnx.LinearGeneral, functools.partial(nnx.Conv, kernel_size=1)])
def test_in_bfloat16_a_stock_layers_bias_gradient_is_summed_in_float32(layer):
    model, x = layer(2, 3, rngs=nnx.Rngs(0)), np.ones((1, 3001, 2), np.float32)

    def total(weights):
        output = for_training(model, weights, s2sjax.Noise(np.zeros(1, np.uint32)), dtype="bfloat16")(x)
        assert output.dtype == jnp.bfloat16
        return output.astype(jnp.float32).sum()

    gradient = jax.jit(jax.grad(total)).trace(named_weights(model))
    np.testing.assert_allclose(gradient.lower().compile()(named_weights(model))["bias"], 3001, rtol=2**-8)
    assert not re.search(r":bf16\S* = reduce_sum", str(gradient.jaxpr))


def test_a_run_of_the_callers_own_parts_learns_and_resumes_to_the_same_bits(tmp_path, caplog):
    keys = {"schedule": "constant", "buckets": 1, "remat": True}
    config = small_config(tmp_path, train=keys, decode={"strategy": "greedy"})
    config["data"]["hold_out"] = {"valid": 4}
    parts = {
        "model": Stock,
        "optimizer": optax.lion(0.01),
        "loss": optax.softmax_cross_entropy_with_integer_labels,
    }
    tracked = []
    results = s2sjax.train(config, tmp_path / "whole", **parts, on_record=tracked.append)
    assert tracked == records(tmp_path / "whole") and "valid_bleu" in tracked[-1]
    assert results == json.loads((tmp_path / "whole/results.json").read_text())
    assert records(tmp_path / "whole")[-1]["loss"] < 0.9 * records(tmp_path / "whole")[0]["loss"]
    assert "learning_rate" not in records(tmp_path / "whole")[0]
    for unused in ("the model section", "train.learning_rate", "train.remat"):
        assert unused in caplog.text

    opened, source = s2sjax.load(tmp_path / "whole", model=Stock), tmp_path / "whole/valid/source.txt"
    assert (
        opened.generate(source.read_text().splitlines())
        == source.with_stem("output").read_text().splitlines()
    )
    np.testing.assert_array_equal(
        opened.model.mix.kernel[...], last_checkpoint(tmp_path / "whole").parts["weights"]["mix.kernel"]
    )
    with pytest.raises(UserError, match=r"none of its code; open it with s2sjax.load\(RUN, model=build\)"):
        s2sjax.load(tmp_path / "whole")
    with pytest.raises(
        UserError, match=r"embed.embedding is \(\d+, 16\) in them and \(\d+, 8\) in the model"
    ):
        s2sjax.load(tmp_path / "whole", model=functools.partial(Stock, width=8))

    s2sjax.train(config | {"train": config["train"] | {"steps": 10}}, tmp_path / "halves", **parts)
    with pytest.raises(UserError, match="another optimiser"):
        s2sjax.train(config, tmp_path / "halves", **parts | {"optimizer": optax.adam(0.01)})
    with pytest.raises(UserError, match=r"needs s2sjax.train with model=\.\.\., optimizer=\.\.\., loss="):
        s2sjax.train(tmp_path / "halves/config.yaml", tmp_path / "halves")
    s2sjax.train(config, tmp_path / "halves", **parts)
    whole, halves = (last_checkpoint(tmp_path / name).parts for name in ("whole", "halves"))
    jax.tree.map(np.testing.assert_array_equal, whole, halves)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"model": lambda: None}, r"called as build\(vocab_size, rngs=rngs\)"),
        ({"model": Bigram(np.eye(3))}, "takes a function or a class"),
        ({"model": lambda vocab_size, rngs: Stock(7, rngs)}, "vocab_size is 7, and the tokenizer has"),
        ({"optimizer": optax.lion}, r"such as optax.lion\(3e-4\)"),
        ({"optimizer": optax.noisy_sgd(0.1, key=0)}, "keeps a PRNG key"),
        ({"loss": lambda logits, targets: logits.mean()}, r"targets \(\d+, \d+\)\) returned \(\)"),
        (
            {"objective": lambda model, batch, noise: batch.target.ids},
            r"returned \(\d+, \d+\), .* the summed",
        ),
        ({"objective": lambda model, batch: 0}, r"objective\(model, batch, noise\) raised TypeError"),
        ({"objective": weighted_by_step, "loss": optax.l2_loss}, "give one of them"),
        ({"on_record": []}, "on_record= takes a function"),
    ],
)
def test_a_part_that_cannot_serve_is_refused_before_anything_is_written(tmp_path, parts, message):
    with pytest.raises(UserError, match=message):
        s2sjax.train(small_config(tmp_path), tmp_path / "run", **{"model": bigram} | parts)
    assert not (tmp_path / "run").exists()


def test_the_contract_passes_sound_models_and_knows_which_can_be_packed():
    s2sjax.check_model(Bigram(jnp.eye(VOCAB)), packed=True)
    with pytest.raises(UserError, match="lets sentences in one row see each other"):
        s2sjax.check_model(stock(), packed=True)


def with_batch_norm(self, vocab_size, rngs):
    Stock.__init__(self, vocab_size, rngs)
    self.takes_a_key = nnx.Sequential(nnx.BatchNorm(16, rngs=rngs))


def with_one_weight_twice(self, vocab_size, rngs):
    Stock.__init__(self, vocab_size, rngs)
    self.again = self.query


BREACHES = [
    (
        {"step": lambda self, m, s, t: (Prediction(jnp.zeros((3, 12))), s)},
        r"step .* \(3, 12\); .* is \(3, 2, 12\)",
    ),
    (
        {"step": lambda self, m, s, t: self.predict(m, s)},
        r"step returned .* should return \(Prediction, state\)",
    ),
    (
        {"step": lambda self, m, s, t: (self.predict(m, s), s[0])},
        r"step .* float32\[2, 16\], .* float32\[3, 2, 16\]",
    ),
    ({"step": lambda self, m, s, t: s + t}, r"step\(.*float32\[3, 2, 16\], int32\[3, 2\]\) raised"),
    ({"teacher_force": lambda self, m, x: x.ids}, r"teacher_force returned int32\[3, 5\]"),
    (
        {"encode": lambda self, source: (self.embed(source.ids), source.mask)},
        r"encode\(.*Noise.*\) raised TypeError",
    ),
    ({"__init__": with_batch_norm}, r"changes takes_a_key.layers.0.mean"),
    ({"__init__": with_one_weight_twice}, r"one weight as again.bias and as query.bias"),
    ({"step": lambda self, m, s, t: (self.predict(m, s), s)}, "step and teacher_force disagree"),
    ({"reorder": lambda self, state, parents: state}, "reorder does not give each beam its parent's state"),
    ({"encode": lambda self, x, noise=None: (self.embed(x.ids), x.ids >= 0)}, "when it is padded"),
]


@pytest.mark.parametrize(("methods", "message"), BREACHES)
def test_a_breach_of_the_protocol_is_named_with_its_method_and_shapes(methods, message):
    with pytest.raises(UserError, match=f"^Broken.*{message}") as fault:
        s2sjax.check_model(stock(type("Broken", (Stock,), methods)))
    assert "\n" not in str(fault.value)


def test_score_is_sacrebleu_with_one_reference_or_several():
    outputs, first, second = (
        ["A dog runs in the park."],
        ["a dog runs in the rain."],
        ["It runs in the park."],
    )
    for references, sets in ((first, [first]), ([first, second], [first, second])):
        expected = sacrebleu.corpus_bleu(outputs, sets, lowercase=True).score
        assert s2sjax.score(outputs, references, lowercase=True)["bleu"]["score"] == pytest.approx(expected)
