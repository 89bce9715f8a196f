"""Exchanges values among the hosts of one run. Each function also works on a lone host.

Every host must make the same calls in the same order. Values go as JSON through the coordinator's
key-value store, which unlike a collective may wait for hours while one host trains a tokenizer.
"""

import collections
import functools
import itertools
import json
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, SupportsInt, TypeVar

import jax
import jax.extend.backend
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from s2sjax.errors import UserError

Value = TypeVar("Value")

_rounds: dict[str, Iterator[int]] = collections.defaultdict(itertools.count)


def store() -> Any:
    """The coordinator's key-value store. JAX gives it no public name, and Orbax keeps up with its moves."""
    import orbax.checkpoint as ocp

    return ocp.multihost.get_jax_distributed_client()


def count() -> int:
    return jax.process_count() if jax.distributed.is_initialized() else 1


def index() -> int:
    """The number that the launcher gave this host. The CPU's backend has it; a TPU's may have another."""
    if count() == 1:
        return 0
    return jax.process_index("cpu" if "cpu" in jax.extend.backend.backends() else None)


def is_first() -> bool:
    return index() == 0


def gather(value: Value, topic: str = "main") -> list[Value]:
    """Collects the value of each host, in order. Another thread needs a `topic` of its own."""
    if count() == 1:
        return [value]
    turn, place = next(_rounds[topic]), f"s2sjax/{topic}"
    store().key_value_set(f"{place}/{turn}/{index()}", json.dumps(value))
    values = [json.loads(_wait_for(f"{place}/{turn}/{host}")) for host in range(count())]
    store().key_value_delete(f"{place}/{turn - 1}/{index()}")  # all have read it, or none were here
    return values


def wait_for_all() -> None:
    gather(None)


def on_first(work: Callable[[], Value]) -> Value:
    """Does the work on the first host, and gives its result to all."""
    return gather(work() if is_first() else None)[0]  # type: ignore[return-value]


def check_same(value: object, fault: str) -> None:
    """Refuses a value whose `repr` differs from that of the first host's."""
    own = zlib.crc32(repr(value).encode())
    if gather(own)[0] != own:
        raise UserError(fault)


def divided(work: Callable[[slice], Sequence[Value]], size: int) -> list[Value]:
    """Gives each host a slice of `size` items to work on, and returns all their results in order."""
    own = slice(size * index() // count(), size * (index() + 1) // count())
    return list(itertools.chain.from_iterable(gather(work(own) if own.start < own.stop else [])))


def greatest(number: int) -> SupportsInt:
    """The maximum of all hosts' numbers. It runs on the devices and blocks only when read, to suit a step."""
    if count() == 1:
        return number
    spread, maximum = _maximum()
    own = np.array([number], np.int32)
    return maximum(jax.make_array_from_callback((jax.device_count(),), spread, lambda _: own))


def is_lost_host(error: BaseException) -> bool:
    """Whether the error says that another host is gone. JAX has no class for that."""
    return bool(re.search(r"Gloo|NCCL|coordination.service", f"{error} {error.__cause__}"))


@functools.cache
def _maximum() -> tuple[NamedSharding, Any]:
    mesh = Mesh(np.array(jax.devices()), "devices")
    everywhere = NamedSharding(mesh, PartitionSpec())
    return NamedSharding(mesh, PartitionSpec("devices")), jax.jit(jax.numpy.max, out_shardings=everywhere)


def _wait_for(key: str) -> str:
    """Waits for a key, a second at a time, since Python handles signals only between calls."""
    while True:
        try:
            return store().blocking_key_value_get(key, 1000)
        except jax.errors.JaxRuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise
