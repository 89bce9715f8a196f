"""`jax.jit` over a mesh. `data` divides the batch, `tensor` each layer's work, and `fsdp` both the
batch and the stored state. The step is written for one device, and XLA adds the collectives."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import AxisType, NamedSharding

from s2sjax.errors import UserError
from s2sjax.parallel.axes import BATCH, partition
from s2sjax.parallel.config import ParallelConfig


class Sharded:
    def __init__(self, config: ParallelConfig, among: Sequence[Any] | None = None) -> None:
        """`among` are the devices to use, if not all. They may be a topology's, which can only compile."""
        devices, each_copy = len(among or jax.devices()), config.fsdp * config.tensor
        data = config.data or max(1, devices // each_copy)
        if data * each_copy != devices:
            hint = " (JAX_NUM_CPU_DEVICES simulates more)" if jax.default_backend() == "cpu" else ""
            raise UserError(
                f"a mesh of data {data} x fsdp {config.fsdp} x tensor {config.tensor} needs "
                f"{data * each_copy} devices, and there are {devices}{hint}"
            )
        self.shards = data * config.fsdp
        sizes = (data, config.fsdp, config.tensor)
        self.mesh = jax.make_mesh(sizes, ("data", "fsdp", "tensor"), (AxisType.Auto,) * 3, devices=among)

    def place(self, state: Any) -> Any:
        # Through the host, so that no two leaves share a buffer that the step would reuse twice.
        return jax.device_put(jax.device_get(state), self.shardings(state), may_alias=False)

    def fetch(self, tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.copy(), jax.device_get(tree))

    def compile(self, step: Callable[..., Any]) -> Callable[[Any, Any], Any]:
        def in_place(state: Any, batch: Any) -> Any:
            state, report = step(state, batch)
            return jax.lax.with_sharding_constraint(state, self.shardings(state)), report

        return jax.jit(in_place, in_shardings=(None, NamedSharding(self.mesh, BATCH)), donate_argnums=0)

    def shardings(self, state: Any) -> Any:
        def of(path: tuple[Any, ...], leaf: Any) -> NamedSharding:
            name = jax.tree_util.keystr(path, simple=True, separator=".")
            return NamedSharding(self.mesh, partition(name, leaf.shape, self.mesh.shape))

        return jax.tree.map_with_path(of, state)
