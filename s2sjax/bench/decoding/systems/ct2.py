"""CTranslate2, used as its guide to transformers' models shows."""

import ctypes
import subprocess
import sys
import tempfile
from importlib import metadata
from typing import Any

import ctranslate2
import transformers

from s2sjax import machine
from s2sjax.bench.decoding.workload import System, Workload
from s2sjax.bench.devices import peer_device
from s2sjax.bench.timing import core_splits
from s2sjax.errors import UserError

_CUBLAS = ("libcublasLt.so.12", "libcublas.so.12")  # the second needs the first


def load_cublas() -> None:
    """Loads the cuBLAS 12 that CTranslate2 will ask for by name. pip puts it where no loader looks."""
    wheels = metadata.distributions(name="nvidia-cublas-cu12")
    paths = {file.name: str(file.locate()) for wheel in wheels for file in wheel.files or ()}
    try:
        for name in _CUBLAS:
            ctypes.CDLL(paths.get(name, name))
    except OSError:
        raise UserError("CTranslate2 needs cuBLAS 12 on a GPU: pip install nvidia-cublas-cu12") from None


class CTranslate2(System):
    def __init__(self, model: str, precision: str) -> None:
        self._tokenizer, self._precision = transformers.AutoTokenizer.from_pretrained(model), precision
        self._converted = tempfile.TemporaryDirectory()
        # In another process, so that converting does not count towards this one's memory.
        convert = [sys.executable, "-m", "ctranslate2.converters.transformers", "--force"]
        subprocess.run([*convert, "--model", model, "--output_dir", self._converted.name], check=True)
        self._device = peer_device(has_gpu=ctranslate2.get_cuda_device_count() > 0)
        if self._device == "cuda" and sys.platform == "linux":
            load_cublas()
        self.arrangements = core_splits(machine.cores() if self._device == "cpu" else 2)

    def arrange(self, arrangement: str) -> None:
        workers, threads = self.arrangements[arrangement]
        self._translator = None  # frees the last one first
        self._translator = ctranslate2.Translator(
            self._converted.name,
            self._device,
            compute_type=self._precision,
            inter_threads=workers,
            intra_threads=threads,
        )

    def generate(self, workload: Workload) -> list[str]:
        assert self._translator is not None
        tokenizer = self._tokenizer
        sources = tokenizer([workload.prefix + line for line in workload.lines]).input_ids
        search: dict[str, Any] = {"beam_size": workload.beam_size}
        if workload.samples > 1:
            search = {
                "beam_size": 1,
                "num_hypotheses": workload.samples,
                "sampling_topk": workload.top_k or 0,
            }
        results = self._translator.translate_batch(
            [tokenizer.convert_ids_to_tokens(ids) for ids in sources],
            max_batch_size=workload.batch_size,  # it sorts by length itself
            **search,
            length_penalty=workload.alpha,
            no_repeat_ngram_size=workload.no_repeat_ngram,
            max_input_length=0,
            max_decoding_length=workload.max_length,
            min_decoding_length=workload.min_length,
        )
        outputs: list[Any] = [
            tokenizer.convert_tokens_to_ids(each) for result in results for each in result.hypotheses
        ]
        return [text.strip() for text in tokenizer.batch_decode(outputs, skip_special_tokens=True)]
