"""A search whose rows come and go (after Yang et al. 2020).

A pool is a search that has been paused. `advance` runs its one loop until enough rows are done, and `admit`
puts new sentences in their places. The host knows which rows hold a sentence, and the pool does not.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from s2sjax.interface import Memory, Specials, put_rows, take_rows
from s2sjax.search.problem import Hypotheses, Problem, Request, SearchState, Step
from s2sjax.search.rules import Rules
from s2sjax.search.run import STRATEGIES


class Pool(NamedTuple):
    """Every leaf has the batch as its first axis."""

    request: Request
    memory: Memory
    progress: Any  # its strategy's


class Pause(NamedTuple):
    """When the loop hands back to the host. It also does when no row is live, or one has no more room."""

    finished: Int[Array, ""]  # once so many sentences are done
    steps: Int[Array, ""]  # or after so many steps


class Report(NamedTuple):
    done: Bool[Array, " batch"]
    step: Step
    outputs: Hypotheses  # of the rows that are done
    taken: Int[Array, " 1"]  # how many steps the loop has just taken


def empty_pool(model: Any, blank: Request, rules: Rules, specials: Specials) -> Pool:
    """A pool in the shape of a request that holds no sentence."""
    memory = jax.tree.map(jnp.zeros_like, jax.eval_shape(lambda: model.encode(blank.source)))
    return Pool(
        blank, memory, STRATEGIES[rules.strategy].begin(Problem(model, memory, blank, rules, specials))
    )


def admit(pool: Pool, rows: Int[Array, " new"], new: Problem) -> Pool:
    """Starts the new sentences in these rows. Their sources may be shorter than the pool's."""
    old, fresh = pool.progress, STRATEGIES[new.rules.strategy].begin(new)
    progress = put_rows(old._replace(state=None), rows, fresh._replace(state=None))
    return Pool(
        put_rows(pool.request, rows, new.request),
        put_rows(pool.memory, rows, new.memory),
        progress._replace(state=new.refill(old.state, rows, fresh.state)),
    )


def resize(model: Any, pool: Pool, rows: Int[Array, " batch"], empty: Pool) -> Pool:
    """Moves these rows into an empty pool of another shape, where their searches go on."""
    old, fresh = pool.progress, empty.progress
    progress = take_rows(old._replace(state=None), rows, fresh._replace(state=None))
    state = model.resize(old.state.model, rows, fresh.state.model)
    nodes = take_rows(old.state.nodes, rows, fresh.state.nodes)
    return Pool(
        take_rows(pool.request, rows, empty.request),
        take_rows(pool.memory, rows, empty.memory),
        progress._replace(state=SearchState(state, nodes)),
    )


def advance(
    model: Any, pool: Pool, vacant: Bool[Array, " batch"], pause: Pause, rules: Rules, specials: Specials
) -> tuple[Pool, Report]:
    """Searches on in the rows that are not `vacant`, until the pause."""
    problem, strategy = Problem(model, pool.memory, pool.request, rules, specials), STRATEGIES[rules.strategy]

    def going_on(loop: tuple[Array, Any]) -> Array:
        taken, now = loop
        has_room = (now.done | (now.step < rules.max_length)).all()
        is_early = ((now.done & ~vacant).sum() < pause.finished) & (taken < pause.steps)
        return is_early & has_room & ~now.done.all()

    start = (jnp.int32(0), pool.progress._replace(done=pool.progress.done | vacant))
    taken, last = problem.loop(
        going_on, lambda loop: (loop[0] + 1, strategy.advance(problem, loop[1])), start
    )
    report = Report(last.done, last.step, strategy.outputs(problem, last), taken[None])
    return pool._replace(progress=last), report
