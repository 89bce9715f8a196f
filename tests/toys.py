"""A toy model whose every prediction depends on the whole source and history, and its plain twin."""

import dataclasses
import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from s2sjax.data.encoded import padded
from s2sjax.interface import Prediction, Specials, put_rows, take_beams, take_rows
from s2sjax.search.config import SearchConfig
from s2sjax.search.problem import Request, Terms
from s2sjax.search.rules import Options, Rules
from s2sjax.search.run import search
from s2sjax.search.trie import Trie

SPECIALS = Specials(pad=0, unknown=0, start=1, end=2)
END = SPECIALS.end
ROWS = 1009


class Toy(NamedTuple):
    """Looks its logits and attention up by a hash of all that it has seen."""

    logits: jax.Array
    attention: jax.Array

    @property
    def vocab_size(self):
        return self.logits.shape[1]

    def encode(self, source):
        return source

    def init_state(self, source, beams, max_length):
        return (source.ids * source.mask).sum(1, keepdims=True).repeat(beams, axis=1)

    def step(self, source, state, tokens):
        state = (state * 31 + tokens + 1) % ROWS
        energies = jnp.where(source.mask[:, None], self.attention[state, : source.ids.shape[1]], -1e9)
        return Prediction(self.logits[state], jax.nn.softmax(energies)), state

    def reorder(self, state, parents):
        return take_beams(state, parents)

    def refill(self, state, rows, fresh):
        return put_rows(state, rows, fresh)

    def resize(self, state, rows, empty):
        return take_rows(state, rows, empty)


def make_toy(seed, vocab=4, end_bias=0.0):
    random = np.random.default_rng(seed)
    logits = 1.5 * random.normal(size=(ROWS, vocab)) + end_bias * (np.arange(vocab) == END)
    return Toy(logits.astype(np.float32), random.normal(size=(ROWS, 16)).astype(np.float32))


def log_softmax(x):
    x = np.asarray(x, float) - np.max(x, axis=-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def _row(source, output):
    state = sum(source)
    for token in (SPECIALS.start, *output):
        state = (state * 31 + token + 1) % ROWS
    return state


def next_log_probs(toy, source, output):
    return log_softmax(toy.logits[_row(source, output)])


def log_prob(toy, source, output):
    return sum(next_log_probs(toy, source, output[:i])[token] for i, token in enumerate(output))


def score(toy, source, output, length_penalty="power", alpha=0.75, coverage_penalty=0.0):
    length = len(output)
    divisor = {"power": length**alpha, "gnmt": ((5 + length) / 6) ** alpha, "none": 1}[length_penalty]
    rows = [_row(source, output[:i]) for i in range(length)]
    covered = np.exp(log_softmax(toy.attention[rows, : len(source)])).sum(0)
    return log_prob(toy, source, output) / divisor + coverage_penalty * np.log(np.minimum(covered, 1)).sum()


def all_outputs(vocab, limit):
    others = [token for token in range(vocab) if token != END]
    ended = [(*body, END) for length in range(limit) for body in itertools.product(others, repeat=length)]
    return ended + list(itertools.product(others, repeat=limit))


def random_sources(seed, count, vocab=50):
    random = np.random.default_rng(seed)
    return [random.integers(4, vocab, random.integers(1, 7)).tolist() for _ in range(count)]


def request(sources, limits, rows=None, length=8, seed=0):
    rows = rows or len(sources)
    limits = np.pad(np.broadcast_to(limits, len(sources)), (0, rows - len(sources))).astype(np.int32)
    seeds = np.array([(seed, row) for row in range(rows)], np.uint32)
    return Request(padded(sources, rows, length, 0), limits, seeds)


compiled_search = jax.jit(search, static_argnums=3)


def rules(model, max_length, **options):
    return Rules.of(SearchConfig.parse(options), model.vocab_size, max_length)


def job(
    model,
    sources,
    limits,
    *,
    rows=None,
    length=8,
    terms=None,
    joining=(),
    prefixes=None,
    allowed=None,
    width=None,
    **options,
):
    """A request and its rules. `terms` and `prefixes` have an entry for each source."""
    asked, room = request(sources, limits, rows, length), int(np.max(limits))
    given = rules(model, room, **options)
    if terms is not None:
        asked = asked._replace(terms=Terms.of(terms, len(asked.limits), 12))
        given = dataclasses.replace(given, joining=np.isin(np.arange(model.vocab_size), joining))
    if allowed is not None:
        given = dataclasses.replace(given, allowed=Trie.of(allowed, model.vocab_size))
    if width is not None:
        given = dataclasses.replace(given, beams=width)
    if prefixes is not None:
        each = [Options.of(SearchConfig.parse(options), room, prefix) for prefix in prefixes]
        asked = asked._replace(options=jax.tree.map(lambda *rows: np.stack(rows), *each))
    return asked, given


def find(model, sources, limits, *, specials=SPECIALS, **options):
    """For each source, its (output, score) pairs."""
    found = jax.device_get(compiled_search(model, *job(model, sources, limits, **options), specials))
    return [
        [(tuple(tokens[:n].tolist()), float(s)) for tokens, n, _, s in zip(*row[:4], strict=True) if n]
        for row in itertools.islice(zip(*found, strict=True), len(sources))
    ]


def assert_same(found, expected):
    assert [output for output, _ in found] == [output for output, _ in expected]
    np.testing.assert_allclose([s for _, s in found], [s for _, s in expected], atol=1e-4)
