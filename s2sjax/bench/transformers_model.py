"""transformers' `generate`, for the benchmarks and for tables. It needs none of our own dependencies."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
import transformers


class TransformersModel:
    def __init__(self, model: str, dtype: str = "float32", device: str | None = None) -> None:
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        self._model: Any = transformers.AutoModelForSeq2SeqLM.from_pretrained(model, dtype=dtype)
        self._model.to(device or ("cuda" if torch.cuda.is_available() else "cpu"))

    def generate(
        self, texts: list[str], size: int, options: dict[str, Any], map_: Callable[..., Iterable[Any]] = map
    ) -> list[str]:
        """Decodes in batches of `size`, sorted by length. `map_` may spread them over threads."""
        sources = self._tokenizer(texts).input_ids
        order = sorted(range(len(sources)), key=lambda place: -len(sources[place]))
        rows = ([sources[i] for i in order[at : at + size]] for at in range(0, len(order), size))
        batches = [self._tokenizer.pad({"input_ids": ids}, return_tensors="pt") for ids in rows]

        @torch.inference_mode()
        def search(batch: Any) -> list[list[int]]:
            return self._model.generate(**batch.to(self._model.device), **options).tolist()

        found = [ids for batch in map_(search, batches) for ids in batch]
        outputs = dict(zip(order, self._tokenizer.batch_decode(found, skip_special_tokens=True), strict=True))
        return [outputs[place].strip() for place in range(len(order))]
