"""The same training in PyTorch: eager or compiled, with the cores shared out in every even way."""

import os
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from torch import Tensor

from s2sjax import machine
from s2sjax.bench.devices import peer_device
from s2sjax.bench.timing import core_splits
from s2sjax.bench.training.torch_models import AttentionGRU, Side, Transformer
from s2sjax.bench.training.workload import Rows, System, Workload


class Torch(System):
    def __init__(self, workload: Workload) -> None:
        self.workload, self._config = workload, workload.settings["train"]
        self._device = peer_device(has_gpu=torch.cuda.is_available())
        torch.set_float32_matmul_precision("highest")  # as in our step
        modes = ["eager", "compiled"] if shutil.which(os.environ.get("CXX", "g++")) else ["eager"]
        splits = core_splits(1 if self._device == "cuda" else machine.cores())
        self._settings = {f"{mode}, {name}": (mode, *splits[name]) for mode in modes for name in splits}
        self.arrangements = list(self._settings)
        self._compiled: dict[tuple[str, str], Any] = {}
        self._weights = {
            name: torch.empty(weight.shape, device=self._device, requires_grad=True)
            for name, weight in workload.weights.items()
        }

    def arrange(self, arrangement: str) -> None:
        mode, self._workers, threads = self._settings[arrangement]
        self._pool = ThreadPoolExecutor(self._workers, initializer=torch.set_num_threads, initargs=(threads,))
        config, model = self._config, self.workload.settings["model"]
        for name, weight in self._weights.items():
            weight.data.copy_(torch.tensor(self.workload.weights[name]))
        kind = Transformer if model["decoder"]["kind"] == "transformer" else AttentionGRU
        self._model = kind(model, self._weights)
        for name in (*kind.compiled, "summed_loss") if mode == "compiled" else ():
            compiled = torch.compile(getattr(self._model, name))
            setattr(self._model, name, self._compiled.setdefault((arrangement, name), compiled))
        matrices = [weight for weight in self._weights.values() if weight.ndim == 2]
        others = [weight for weight in self._weights.values() if weight.ndim != 2]
        groups = [
            {"params": matrices, "weight_decay": config["weight_decay"]},
            {"params": others, "weight_decay": 0},
        ]
        self._optimizer = torch.optim.AdamW(groups, betas=config["betas"], eps=config["epsilon"], fused=True)
        self._done, self._seen = 0, set[Any]()

    def train(self, batches: Sequence[Rows]) -> list[float]:
        return [loss.item() for loss in [self._update(rows) for rows in batches]]

    def device_bytes(self) -> int | None:
        return torch.cuda.max_memory_allocated() if self._device == "cuda" else None

    def _update(self, rows: Rows) -> Tensor:
        """Makes one update. Each worker takes a share of the rows, as under DistributedDataParallel."""
        tokens, shape = int((rows.target_segments > 0).sum()), (rows.source.shape, rows.target.shape)
        shares = [Rows(*(part[at :: self._workers] for part in rows)) for at in range(self._workers)]
        jobs = []
        for share in shares:
            jobs.append(self._pool.submit(self._gradients, share, tokens))
            if shape not in self._seen:
                jobs[-1].result()  # two threads must not compile at once
        self._seen.add(shape)
        sums, *others = (job.result() for job in jobs)
        for other in others:
            torch._foreach_add_(sums, other)
        for weight, gradient in zip(self._weights.values(), sums[1:], strict=True):
            weight.grad = gradient
        if self._config["clip_norm"]:
            torch.nn.utils.clip_grad_norm_(self._weights.values(), self._config["clip_norm"], foreach=True)
        rates = self.workload.settings["learning_rates"]
        for group in self._optimizer.param_groups:
            group["lr"] = rates[min(self._done, len(rates) - 1)]
        self._optimizer.step()
        self._done += 1
        return sums[0]

    def _gradients(self, rows: Rows, tokens: int) -> list[Tensor]:
        """Returns the loss, and then its gradients. The output layer skips the padding."""
        source, target = self._side(*rows[:2]), self._side(*rows[2:4])
        shifted = torch.where(target.positions == 0, self.workload.settings["start"], target.ids.roll(1, 1))
        real = torch.as_tensor(np.flatnonzero(rows.target_segments), device=self._device)
        with torch.autocast(self._device, torch.bfloat16, self._config["precision"] == "bfloat16"):
            features = self._model.features(source, target._replace(ids=shifted))
            features, targets = features.flatten(0, 1).index_select(0, real), target.ids.flatten()[real]
            for each in (features, targets):
                torch._dynamo.maybe_mark_dynamic(each, 0)
            loss = self._model.summed_loss(features, targets, self._config["label_smoothing"]) / tokens
        return [loss.detach(), *torch.autograd.grad(loss, list(self._weights.values()))]

    def _side(self, ids: np.ndarray, segments: np.ndarray) -> Side:
        places = np.arange(ids.shape[1])
        starts = np.maximum.accumulate(np.where(segments != np.roll(segments, 1, 1), places, 0), 1)
        arrays = (ids, segments, places - starts)
        return Side(*(torch.tensor(array, dtype=torch.long, device=self._device) for array in arrays))
