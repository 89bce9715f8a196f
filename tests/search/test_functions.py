"""The public searches, on a step function that knows nothing of s2sjax."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import s2sjax
from tests import toys
from tests.models.test_contract import SOURCE, SOURCES
from tests.search.test_beam import ranked
from tests.toys import END, ROWS, SPECIALS

TOY, SUMS = toys.make_toy(0), np.array([9, 20, 31, 5], np.int32)
ENDS = {"start": SPECIALS.start, "end": END, "max_length": 4}


def step(state, tokens):
    row = (state["row"] * 31 + tokens + 1) % ROWS
    return jnp.asarray(TOY.logits)[row], {"row": row, "position": state["position"] + 1}


def begin(sums):
    return {"row": sums, "position": 0}


def pairs(found):
    rows = zip(found.tokens.tolist(), found.lengths.tolist(), found.scores.tolist(), strict=True)
    return [[(tuple(ids[:n]), s) for ids, n, s in zip(*row, strict=True) if n] for row in rows]


def test_a_wide_beam_under_the_callers_constraint_and_jit_equals_brute_force():
    def never_twice_running(log_probs, tokens, position):
        repeats = (position > 0) & (jnp.arange(4) == tokens[:, position - 1, None])
        return jnp.where(repeats, -jnp.inf, log_probs)

    @jax.jit
    def run(sums, alpha):
        options = {"beam_size": 64, "n_best": 5, "alpha": alpha, "process": never_twice_running}
        return s2sjax.beam_search(step, begin(sums), **ENDS, **options)

    allowed = [ids for ids in toys.all_outputs(4, 4) if all(np.diff(ids))]
    for total, ours in zip(SUMS, pairs(run(SUMS, 1.3)), strict=True):
        toys.assert_same(ours, ranked(TOY, [total], allowed, 5, alpha=1.3))


@pytest.mark.parametrize(
    "search",
    [s2sjax.beam_search, s2sjax.greedy_search, partial(s2sjax.sample, key=jax.random.key(0), top_k=1)],
    ids=["beam", "greedy", "sample"],
)
def test_vmap_pmap_and_shard_map_give_what_one_call_gives(search):
    def run(sums):
        return search(step, begin(sums), **ENDS)

    expected, rows = jax.device_get(jax.jit(run)(SUMS)), jax.sharding.PartitionSpec("rows")
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), "rows")
    for found in (
        jax.jit(jax.vmap(run))(SUMS.reshape(2, 2)),
        jax.pmap(run)(SUMS[None]),
        jax.jit(jax.shard_map(run, mesh=mesh, in_specs=rows, out_specs=rows))(SUMS),
    ):
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(np.asarray(ours).reshape(theirs.shape), theirs, rtol=1e-5)
    for total, [(ids, _)], [log_prob] in zip(SUMS, pairs(expected), expected.log_probs, strict=True):
        assert log_prob == pytest.approx(toys.log_prob(TOY, [total], ids), abs=1e-4)


def test_each_row_may_have_a_start_of_its_own():
    found = s2sjax.greedy_search(step, begin(SUMS), **ENDS | {"start": np.arange(4)})
    np.testing.assert_array_equal(
        found.tokens[:, 0, 0], TOY.logits[(SUMS * 31 + np.arange(4) + 1) % ROWS].argmax(-1)
    )


@pytest.mark.parametrize(
    ("search", "batch", "make_key"),
    [
        (s2sjax.beam_search, 4, lambda: jax.random.key(7)),
        (s2sjax.beam_search, 2, lambda: jax.random.PRNGKey(7)),
        (s2sjax.beam_search, 4, lambda: jnp.stack([jax.random.key(7)] * 4)),
        (s2sjax.greedy_search, 4, lambda: jax.random.PRNGKey(7)),
        (
            partial(s2sjax.sample, key=jax.random.key(0), samples=2),
            4,
            lambda: jnp.stack([jax.random.key(7)] * 4),
        ),
    ],
)
def test_a_state_may_hold_a_prng_key_or_one_for_each_row(search, batch, make_key):
    for_each_row = make_key().shape == (4,)

    def split(key):
        key, used = jax.random.split(key)
        return key, 3 * jax.random.normal(used, (4,))

    def noisy(state, tokens):
        key, noise = (jax.vmap(split) if for_each_row else split)(state[0])
        logits, inner = step(state[1], tokens)
        return logits + noise, (key, inner)

    _, noises = jax.lax.scan(lambda key, _: split(key), jax.random.key(7), length=4)

    def with_known_noise(state, tokens):
        logits, after = step(state, tokens)
        return logits + noises[state["position"]], after

    found, expected = (
        jax.jit(partial(search, function, **ENDS))(state)
        for function, state in (
            (noisy, (make_key(), begin(SUMS[:batch]))),
            (with_known_noise, begin(SUMS[:batch])),
        )
    )
    np.testing.assert_array_equal(found.tokens, expected.tokens)
    np.testing.assert_allclose(found.scores, expected.scores, rtol=1e-5)


def test_two_rows_of_unsigned_numbers_are_not_taken_for_a_key():
    def counting(state, tokens):
        return jax.nn.one_hot(state["next"], 4) + state["zeros"], state

    state = {"next": np.array([2, 3], np.uint32), "zeros": np.zeros((2, 1), np.float32)}
    found = jax.jit(partial(s2sjax.beam_search, counting, **ENDS | {"max_length": 1}))(state)
    assert found.tokens.ravel().tolist() == [2, 3]


def test_a_seq2seq_is_searched_from_its_source():
    found = jax.jit(partial(s2sjax.beam_search, **ENDS))(TOY, SOURCE)
    for ours, expected in zip(pairs(found), toys.find(TOY, SOURCES, 4), strict=True):
        toys.assert_same(ours, expected)


@pytest.mark.parametrize(
    ("function", "state", "options", "message"),
    [
        (lambda s, t: jnp.zeros((16, 4)), SUMS, {}, r"return \(logits, state\), not float32\[16, 4\]"),
        (
            lambda s, t: (jnp.zeros((16, 1, 4)), s),
            SUMS,
            {},
            r"logits of shape \[16, vocab\], not float32\[16, 1, 4",
        ),
        (lambda s, t: (jnp.zeros((16, 4)), s[1:]), SUMS, {}, r"like its own, int32\[16\], not int32\[15\]"),
        (step, [SUMS, SUMS[1:]], {}, "the batch as their first axis"),
        (step, begin(SUMS), {"process": lambda x, *_: x[0]}, r"process should return float32\[16, 4\]"),
        (step, begin(SUMS), {"n_best": 5}, "above beam_size"),
        (step, begin(SUMS), {"max_length": 0}, "1 or more"),
        (step, begin(SUMS), {"start": [1, 1]}, "one for each row"),
        (step, begin(SUMS), {"end": 4}, "end should be a token from 0 to 3, not 4"),
        (step, begin(SUMS), {"end": -1}, "end should be a token from 0 to 3, not -1"),
        (step, begin(SUMS), {"start": np.array([0, 1, 9, 1])}, "start should be a token from 0 to 3, not 9"),
        (TOY, SOURCE, {"end": 4}, "end should be a token from 0 to 3, not 4"),
    ],
)
def test_a_broken_step_or_option_gets_a_message_with_the_shapes(function, state, options, message):
    with pytest.raises(s2sjax.UserError, match=message):
        s2sjax.beam_search(function, state, **ENDS | options)
