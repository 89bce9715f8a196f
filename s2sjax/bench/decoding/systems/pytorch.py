"""transformers' `generate`, on PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import torch

from s2sjax import machine
from s2sjax.bench.decoding.workload import System, Workload
from s2sjax.bench.devices import peer_device
from s2sjax.bench.timing import core_splits
from s2sjax.bench.transformers_model import TransformersModel


class Transformers(System):
    def __init__(self, model: str, precision: str) -> None:
        device = peer_device(has_gpu=torch.cuda.is_available())
        torch.set_float32_matmul_precision("highest")  # as ours is
        self._model = TransformersModel(model, precision, device)
        self.arrangements = core_splits(1 if device == "cuda" else machine.cores())

    def arrange(self, arrangement: str) -> None:
        workers, threads = self.arrangements[arrangement]
        self._pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads,))

    def generate(self, workload: Workload) -> list[str]:
        texts = [workload.prefix + line for line in workload.lines]
        search = {"do_sample": False, "num_beams": workload.beam_size}
        limits = {"max_new_tokens": workload.max_length, "min_new_tokens": workload.min_length}
        return self._model.generate(texts, workload.batch_size, search | limits, self._pool.map)
