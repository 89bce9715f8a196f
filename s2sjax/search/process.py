"""A caller's own constraint, fitted to the search's step."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from s2sjax.errors import UserError
from s2sjax.interface import shown
from s2sjax.search.constraints import History, Scores
from s2sjax.search.problem import Request, Step

# From log-probabilities, the outputs so far and their length, to new log-probabilities.
Process = Callable[
    [Float[Array, "rows vocab"], Int[Array, "rows max_length"], Int[Array, ""]], Float[Array, "rows vocab"]
]


class Sentence(NamedTuple):
    """The sentence whose outputs a constraint is looking at."""

    index: Int[Array, ""]  # type: ignore[assignment]  # of its line among the caller's texts
    ids: Int[Array, " source"]  # as the model reads it, and then padding
    mask: Bool[Array, " source"]


@dataclass(frozen=True, eq=False)
class _Wrapper:
    """Is the same as another, and so shares its compiled search, only if it wraps the very same function.

    A caller's object may have no hash, and may hold arrays, which cannot be compared.
    """

    function: Callable[..., Array]

    @property
    def _identity(self) -> tuple[Any, ...]:
        own = self.function  # a method is a new object whenever it is looked up
        return type(self), *map(id, (own.__self__, own.__func__) if inspect.ismethod(own) else (own,))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Wrapper) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)


class BatchProcess(_Wrapper):
    """Shows a constraint all rows of a closed batch at once."""

    def __call__(self, log_probs: Scores, history: History, step: Step, request: Request) -> Scores:
        rows = log_probs.reshape(-1, log_probs.shape[-1])
        position = step.max()  # that of every sentence that is not done
        return _checked(self.function, rows, history.reshape(len(rows), -1), position).reshape(
            log_probs.shape
        )


@dataclass(frozen=True, eq=False)
class SentenceProcess(_Wrapper):
    """Shows a constraint one sentence's beams, since each sentence of an open batch is at its own step."""

    takes_sentence: bool

    @staticmethod
    def of(function: Any) -> "SentenceProcess":
        """Wraps a function of three arguments, or of four if it needs its `Sentence`."""
        for count in (3, 4) if callable(function) else ():
            try:
                inspect.signature(function).bind(*range(count))
            except TypeError:
                continue
            return SentenceProcess(function, count == 4)
        raise UserError("process should be a function of (log_probs, tokens, position), or of a sentence too")

    def __call__(self, log_probs: Scores, history: History, step: Step, request: Request) -> Scores:
        sentences = Sentence(request.indices, request.source.ids, request.source.mask)  # type: ignore[arg-type]
        arguments = (log_probs, history, step, sentences)[: 3 + self.takes_sentence]
        return jax.vmap(lambda *own: _checked(self.function, *own))(*arguments)


def _checked(process: Callable[..., Any], log_probs: Array, *others: Any) -> Array:
    result = process(log_probs, *others)
    if getattr(result, "shape", None) != log_probs.shape:
        raise UserError(f"process should return {shown(log_probs)}, not {shown(result)}")
    return result.astype(jnp.float32)
