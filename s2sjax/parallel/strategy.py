"""The two ways to spread the step over devices: `pmap`, and `jit` over a mesh."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, Sharding

from s2sjax.errors import UserError
from s2sjax.parallel.axes import AXES, BATCH, partition
from s2sjax.parallel.config import ParallelConfig
from s2sjax.parallel.shards import arranged, divided

_AXIS = "devices"
_without_device_axis = jax.jit(lambda shards: jax.tree.map(lambda shard: shard[0], shards))
_copied = jax.jit(lambda tree: jax.tree.map(jax.numpy.copy, tree))


class Strategy(Protocol):
    """How the training loop uses the devices. All hosts must call each method together, but for `feed`."""

    shards: int  # the parts that a batch's rows are split into

    @property
    def own_shards(self) -> Sequence[int]:
        """The shards that this host's devices read."""

    def place(self, state: Any, init: Callable[[Any], Any] | None = None) -> Any:
        """Puts the state on the devices; or puts weights there, and makes the state by `init`."""

    def sharding(self, name: str, shape: tuple[int, ...]) -> Sharding | None:
        """How an array of the state is divided, or None if each host handles it whole."""

    def snapshot(self, state: Any) -> Any:
        """The state as `sharding` describes it, for Orbax to write while the steps go on."""

    def fetch(self, report: Any) -> Any:
        """Brings a step's report to every host."""

    def one_copy(self, weights: Any) -> Any:
        """The weights without an axis of devices, to decode with before the next step."""

    def feed(self, rows: Any) -> Any:
        """Makes a batch of the rows of `own_shards`. On a lone host, a step also takes them as they are."""

    def compile(self, step: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        """Makes `step(state, batch)` run on a placed state, whose buffers it reuses."""


def build_strategy(config: ParallelConfig) -> Strategy:
    return Sharded(config) if config.strategy == "mesh" else Replicated()


class Replicated:
    """Data parallelism with `jax.pmap`: every device holds the whole state and a slice of the batch."""

    def __init__(self, among: Sequence[Any] | None = None) -> None:
        """Uses all devices, or those `among` a topology, which can only compile."""
        self.shards, self._local = len(among or jax.devices()), len(among or jax.local_devices())
        self._among = among
        if self._local * jax.process_count() != self.shards:
            raise UserError(
                f"pmap needs as many devices on each host, and this one has {self._local} of {self.shards}"
            )
        self.own_shards = range(jax.process_index() * self._local, (jax.process_index() + 1) * self._local)

    def place(self, state: Any, init: Callable[[Any], Any] | None = None) -> Any:
        copies = jax.tree.map(
            lambda leaf: np.broadcast_to(leaf, (self._local, *leaf.shape)), jax.device_get(state)
        )
        # Under another name for the axis, the step would compile again once it is given its own output.
        return jax.pmap(init or (lambda leaves: leaves), _AXIS)(copies)

    def sharding(self, name: str, shape: tuple[int, ...]) -> None:
        return None

    def snapshot(self, state: Any) -> Any:
        return self.fetch(state)

    def fetch(self, report: Any) -> Any:
        """Brings one device's copy to the host."""
        return jax.tree.map(lambda leaf: np.array(leaf.addressable_data(0)).reshape(leaf.shape[1:]), report)

    def one_copy(self, weights: Any) -> Any:
        return _without_device_axis(jax.tree.map(lambda leaf: leaf.addressable_data(0), weights))

    def feed(self, rows: Any) -> Any:
        return rows

    def compile(self, step: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        mapped = self._mapped(step)
        return lambda state, batch: mapped(state, jax.tree.map(self._split, batch))

    def lower(self, step: Callable[..., Any], state: Any, batch: Any) -> jax.stages.Lowered:
        """Lowers what `compile` runs, from the shapes of one copy of the state and of a batch."""
        copies = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((self._local, *leaf.shape), leaf.dtype), state
        )
        return self._mapped(step).lower(copies, jax.eval_shape(partial(jax.tree.map, self._split), batch))

    def _mapped(self, step: Callable[..., Any]) -> Any:
        """Maps the step over the devices, and names the axis over which it is to sum."""
        return jax.pmap(partial(step, axis_name=_AXIS), _AXIS, devices=self._among, donate_argnums=0)

    def _split(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(self._local, -1, *rows.shape[1:])


class Sharded:
    """`jax.jit` over a mesh. The step is written for one device, and XLA adds the collectives.

    `data` divides the batch, `tensor` each layer's work, and `fsdp` both the batch and the stored state.
    """

    def __init__(self, config: ParallelConfig, among: Sequence[Any] | None = None) -> None:
        """Uses the devices `among`, or all. They may be a topology's, which can only compile."""
        devices = among or jax.devices()
        advice = " (JAX_NUM_CPU_DEVICES simulates more)" if jax.default_backend() == "cpu" else ""
        data, fsdp, _ = shape = config.mesh_shape(len(devices), advice=advice)
        self.shards, self.mesh = data * fsdp, Mesh(arranged(shape, devices), AXES, (AxisType.Auto,) * 3)
        self._rows = NamedSharding(self.mesh, BATCH)

    @property
    def own_shards(self) -> Sequence[int]:
        """The shards that this host reads. Where `tensor` spans hosts, several read the same."""
        slices = self._rows.addressable_devices_indices_map((self.shards,)).values()
        return sorted({rows.start or 0 for (rows,) in slices})  # type: ignore[misc]

    def place(self, state: Any, init: Callable[[Any], Any] | None = None) -> Any:
        placed = jax.tree.map(divided, state, self.shardings(state))
        if init is None:
            return placed
        return jax.jit(init, out_shardings=self.shardings(jax.eval_shape(init, placed)))(placed)

    def sharding(self, name: str, shape: tuple[int, ...]) -> NamedSharding:
        return NamedSharding(self.mesh, partition(name, shape, self.mesh.shape))

    def snapshot(self, state: Any) -> Any:
        # Orbax first moves shards to the host. On a CPU that is a view of a buffer that the step reuses.
        return _copied(state) if jax.default_backend() == "cpu" else state

    def fetch(self, report: Any) -> Any:
        return jax.tree.map(lambda leaf: np.array(leaf.addressable_data(0)), report)

    def one_copy(self, weights: Any) -> Any:
        return weights

    def feed(self, rows: Any) -> Any:
        own = len(self.own_shards)

        def whole(part: np.ndarray) -> jax.Array:
            shape = (len(part) // own * self.shards, *part.shape[1:])
            return jax.make_array_from_process_local_data(self._rows, part, shape)

        return jax.tree.map(whole, rows)

    def compile(self, step: Callable[..., Any]) -> Any:
        def in_place(state: Any, batch: Any) -> Any:
            with jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh):
                state, report = step(state, batch)
            return jax.lax.with_sharding_constraint(state, self.shardings(state)), report

        return jax.jit(in_place, in_shardings=(None, self._rows), donate_argnums=0)

    def lower(self, step: Callable[..., Any], state: Any, batch: Any) -> jax.stages.Lowered:
        """Lowers what `compile` runs, from the shapes of a placed state and of a batch."""
        return self.compile(step).lower(state, batch)

    def shardings(self, state: Any) -> Any:
        def of(path: tuple[Any, ...], leaf: Any) -> NamedSharding:
            return self.sharding(jax.tree_util.keystr(path, simple=True, separator="."), leaf.shape)

        return jax.tree.map_with_path(of, state)
