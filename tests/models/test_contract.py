"""What every model owes the trainer and the searches."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax

from s2sjax.data.batches import Batch
from s2sjax.data.encoded import Ragged, padded
from s2sjax.data.tokenizers.trained import SPECIALS
from s2sjax.inference.precision import with_kernels
from s2sjax.interface import put_rows, take_rows
from s2sjax.kernels import library
from s2sjax.models.build import build_model
from s2sjax.models.config import ModelConfig
from s2sjax.models.weights import named_weights, with_weights
from s2sjax.noise import NO_NOISE
from s2sjax.search import run
from s2sjax.training.config import TrainConfig
from s2sjax.training.step import Learner
from tests import toys
from tests.models.zoo import CONFIGS, NAMES, ROTARY, VOCAB, build, randomised

# Ids from VOCAB up are the source's own unknown words.
SOURCES = [[5, VOCAB, 6, VOCAB + 1, 5, 7, 3], [8, 3], [9, 4, 10, 3]]
TARGETS = [[6, 5, 7, 8, 9, 4, 4, 10, 11, 6, 3], [7, 7, 3], [4, 3]]
SOURCE, TARGET = padded(SOURCES, 3, 8, 0), padded(TARGETS, 3, 11, 0)

every_model = pytest.mark.parametrize("name", NAMES)


@jax.jit
def forced(model, source, inputs):
    return model.teacher_force(model.encode(source), inputs)


def teacher_forced(model, source, inputs):
    return jax.device_get(forced(model, source, inputs))


def log_probs(model, target):
    every = log_softmax(teacher_forced(model, SOURCE, target.shifted(2)).logits, -1)
    return np.where(target.mask, np.take_along_axis(every, target.ids[..., None], -1)[..., 0], 0)


@jax.jit
def stepped(model, source, tokens, parents):
    """`tokens` and `parents` are indexed by step, sentence and beam."""
    memory = model.encode(source)

    def advance(state, inputs):
        prediction, state = model.step(memory, model.reorder(state, inputs[1]), inputs[0])
        return state, prediction

    return jax.lax.scan(advance, model.init_state(memory, tokens.shape[2], len(tokens)), (tokens, parents))[1]


def assert_close(ours, theirs):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=2e-4, rtol=1e-4), ours, theirs)


@every_model
@pytest.mark.parametrize("reordered", [False, True])
def test_stepping_and_reordering_equal_teacher_forcing_on_each_beams_history(name, reordered):
    random, shape = np.random.default_rng(0), (11, 3, 2)
    tokens = random.integers(2, VOCAB, shape)
    parents = random.integers(0, 2, shape) if reordered else np.broadcast_to(np.arange(2), shape)
    predictions, rows = stepped(build(name), SOURCE, tokens, parents), np.arange(3)
    for last_beam in range(2):
        beams = [np.full(3, last_beam)]
        for step in range(10, 0, -1):
            beams.insert(0, parents[step, rows, beams[0]])
        path = (np.arange(11), rows[:, None], np.array(beams).T)
        whole = teacher_forced(build(name), SOURCE, padded(tokens[path].tolist(), 3, 11, 0))
        assert_close(jax.tree.map(lambda leaf, path=path: np.asarray(leaf)[path], predictions), whole)


@jax.jit
def stepped_after_refilling(model, tokens):
    """Sentence 2 takes over row 1 of a smaller batch, passes its ring's end, and is moved to a larger one."""

    def steps(memory, state, tokens):
        return jax.lax.scan(lambda state, token: model.step(memory, state, token)[::-1], state, tokens)

    memory, new = model.encode(padded(SOURCES[:2], 2, 8, 0)), model.encode(padded(SOURCES[2:], 1, 4, 0))
    state, _ = steps(memory, model.init_state(memory, 2, 4), jnp.full((3, 2, 2), 5))
    state, memory = (
        model.refill(state, jnp.array([1]), model.init_state(new, 2, 4)),
        put_rows(memory, jnp.array([1]), new),
    )
    state, early = steps(memory, state, tokens[:3, None].repeat(2, 1))
    memory = take_rows(memory, jnp.array([1]), jax.tree.map(jnp.zeros_like, new))
    state = model.resize(state, jnp.array([1]), model.init_state(memory, 2, 11))
    return jnp.concatenate(
        [early.logits[:, 1, :, :VOCAB], steps(memory, state, tokens[3:, None])[1].logits[:, 0, :, :VOCAB]]
    )


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        *(
            (name, False)
            for name in ("post-norm, learned positions", "luong, monotonic", "lstm to transformer")
        ),
        *((name, False) for name in ("see", "transformer pointer")),
        *(("ensemble", kernels) for kernels in (False, True)),
    ],
)
def test_a_sentence_in_a_refilled_row_that_is_then_resized_gets_what_teacher_forcing_gives(name, kernels):
    model = with_kernels(build(name), "float32") if kernels and library.load() else build(name)
    tokens = np.random.default_rng(0).integers(2, VOCAB, (11, 2))
    found = stepped_after_refilling(model, tokens)
    for beam in range(2):
        whole = teacher_forced(build(name), SOURCE, padded([tokens[:, beam].tolist()] * 3, 3, 11, 0))
        assert_close(found[:, beam], whole.logits[2, :, :VOCAB])


@pytest.mark.parametrize("name", [*list(CONFIGS)[:4], "transformer pointer"])  # each kind of output layer
def test_the_factors_that_training_uses_multiply_to_the_logits(name):
    inputs = TARGET.shifted(2)
    factors = jax.jit(lambda model: model.factors(model.encode(SOURCE), inputs, NO_NOISE))(build(name))
    assert (factors is None) == ("pointer" in name)
    if factors is not None:
        features, table = jax.device_get(factors[:2])
        assert_close(features @ table.T, teacher_forced(build(name), SOURCE, inputs).logits)


@every_model
def test_padding_and_batch_mates_change_nothing(name):
    together = teacher_forced(build(name), SOURCE, TARGET.shifted(2))
    alone = teacher_forced(build(name), padded(SOURCES[2:], 1, 4, 0), padded(TARGETS[2:], 1, 2, 0).shifted(2))
    assert_close(together.logits[2, :2, :VOCAB], alone.logits[0, :, :VOCAB])
    if together.attention is not None:
        assert_close(together.attention[2, :2], np.pad(alone.attention[0], ((0, 0), (0, 4))))


@pytest.mark.parametrize(
    "config", [*list(CONFIGS.values())[:3], {"width": 8, "encoder": ROTARY, "decoder": ROTARY}]
)
def test_sentences_packed_in_one_row_do_not_see_each_other(config):
    model, rescore = randomised(config), jax.jit(run.rescore)
    row = np.array([[0, 1, 2, -1]])
    source, target = Ragged.of(SOURCES).lay_out(row, 14, 0), Ragged.of(TARGETS).lay_out(row, 17, 0)
    together = np.asarray(rescore(model, source, target, 2).log_probs)
    assert_close(together[target.mask], log_probs(model, TARGET)[TARGET.mask])


@pytest.mark.parametrize("name", CONFIGS)
def test_the_gradient_lowers_the_loss_and_survives_an_empty_row_and_a_saturated_gate(name):
    model, batch = (
        build(name),
        Batch(padded(SOURCES, 4, 8, 0), padded(TARGETS, 4, 11, 0), np.arange(4, dtype=np.uint32)),
    )
    precision = "bfloat16" if list(CONFIGS).index(name) % 3 == 0 else "float32"
    learner = Learner(model, TrainConfig(precision=precision), start=2)
    gradient, first = jax.jit(jax.value_and_grad(learner.summed_loss)), named_weights(model)
    weights, losses = first, []
    for _ in range(40):
        loss, grads = jax.device_get(gradient(weights, batch, 0))
        weights = {name: weight - 0.03 * np.sign(grads[name]) for name, weight in weights.items()}
        losses.append(loss)
    assert losses[-1] < 0.6 * losses[0]
    for bias in (1e4, -1e4) if "pointer.gate.bias" in weights else ():
        found = gradient(first | {"pointer.gate.bias": np.float32([bias])}, batch, 0)
        assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(found))


STRATEGIES = [
    {"beam_size": 3, "n_best": 3},
    {"beam_size": 2, "n_best": 2, "beam_rule": "textbook"},
    {"strategy": "greedy"},
    {"strategy": "sample", "samples": 2, "top_p": 0.9},
    {"strategy": "exhaustive", "n_best": 2},
]


# A search sees a model only through `step` and `reorder`, which are checked above for each. So the models
# take turns, and one that copies, and so has ids beyond its vocabulary, meets every strategy.
@pytest.mark.parametrize(
    ("name", "options"),
    [*zip(NAMES, itertools.cycle(STRATEGIES)), *itertools.product(["transformer pointer"], STRATEGIES[:-1])],
)
def test_the_scores_of_every_strategy_equal_teacher_forced_rescoring(name, options):
    limit = 2 if options.get("strategy") == "exhaustive" else 11
    for ranked in zip(*toys.find(build(name), SOURCES, limit, specials=SPECIALS, **options), strict=True):
        outputs, scores = zip(*ranked, strict=True)
        rescored = log_probs(build(name), padded(outputs, 3, 11, 0)).sum(1)
        assert_close(rescored / np.array([len(output) ** 0.75 for output in outputs]), np.array(scores))


def test_an_unknown_word_outside_a_pointers_window_has_a_finite_loss_and_gradient():
    decoder = {"kind": "gru", "hidden": 8, "attention": "luong", "window": "monotonic", "radius": 1}
    config = ModelConfig.parse(
        {"width": 8, "encoder": {"kind": "gru", "hidden": 4}, "decoder": decoder, "pointer": True}
    )
    model = build_model(config, VOCAB, SPECIALS.unknown, 0)
    batch = Batch(padded(SOURCES[:1], 1, 8, 0), padded([[VOCAB + 1, 3]], 1, 2, 0), np.zeros(1, np.uint32))
    learner = Learner(model, TrainConfig(scheduled_sampling=0.5), start=SPECIALS.start)
    _, report = jax.jit(learner.step)(learner.init(named_weights(model)), batch)
    assert 10 < report.loss < 50 and np.isfinite(report.gradient_norm)


def test_a_tied_table_is_one_weight():
    tables = {
        name: [k for k, w in named_weights(build(name)).items() if len(w) == VOCAB and "feed" not in k]
        for name in list(CONFIGS)[:2]
    }
    assert list(tables.values()) == [
        ["embedding.table"],
        ["embedding.table", "output.weight", "output_bias", "source_embedding.table"],
    ]


def test_weights_of_another_shape_are_refused():
    from s2sjax import UserError

    model = build("transformer")
    with pytest.raises(UserError, match=r"embedding\.table"):
        with_weights(model, named_weights(model) | {"embedding.table": np.zeros((3, 8))})
