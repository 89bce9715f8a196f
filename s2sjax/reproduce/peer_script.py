"""The other end of `peer.py`: a JSON request in, a JSON line out for each text. It needs no s2sjax."""

import json
import os
import sys
from collections.abc import Iterator
from importlib import metadata
from typing import Any

_BATCHES_IN_WINDOW = 16  # sorted by length together, and answered together


def generate(model: str, texts: list[str], batch_size: int, arguments: dict[str, Any]) -> Iterator[str]:
    import torch
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    network: Any = transformers.AutoModelForSeq2SeqLM.from_pretrained(model, dtype="float32")
    network.to("cuda" if torch.cuda.is_available() else "cpu")
    window = batch_size * _BATCHES_IN_WINDOW
    for start in range(0, len(texts), window):
        sources = tokenizer(texts[start : start + window]).input_ids
        order = [place for _, place in sorted((-len(ids), place) for place, ids in enumerate(sources))]
        outputs: dict[int, str] = {}
        for at in range(0, len(order), batch_size):
            places = order[at : at + batch_size]
            batch = tokenizer.pad({"input_ids": [sources[place] for place in places]}, return_tensors="pt")
            found = network.generate(**batch.to(network.device), **arguments).tolist()
            outputs.update(zip(places, tokenizer.batch_decode(found, skip_special_tokens=True), strict=True))
        yield from (outputs[place].strip() for place in range(len(order)))


def main() -> None:
    # Whatever a library prints goes to standard error, and not among the answers.
    out = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    request = json.load(sys.stdin)
    versions = {package: metadata.version(package) for package in ("transformers", "torch")}
    for answer in generate(**request) if request else [versions]:
        print(json.dumps(answer), file=out, flush=True)


if __name__ == "__main__":
    main()
