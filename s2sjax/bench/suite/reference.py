"""Makes the suite's random models, and works out on the CPU's plain path what they should give."""

import json
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers

from s2sjax.bench.decoding.systems import ours as decoding
from s2sjax.bench.suite.plan import CHECKED_ROWS, CHECKED_SENTENCES, CHECKED_STEPS, SENTENCE, Size
from s2sjax.bench.suite.workers import FIRST_WORD, TRAINING_FILE, sentences
from s2sjax.bench.training.ours import Ours, count_work
from s2sjax.bench.training.workload import Rows, Workload
from s2sjax.interface import Tokens
from s2sjax.models.build import abstract_model
from s2sjax.models.config import ModelConfig
from s2sjax.models.weights import named_weights
from s2sjax.pretrained.description import Description
from s2sjax.pretrained.weights import as_safetensors
from s2sjax.training.config import TrainConfig

_SPECIALS = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
_HEAD_SIZE = 64
_LEARNING_RATE = 3e-4


class Reference:
    def __init__(self, folder: Path, size: Size) -> None:
        self._folder, self._sentences = str(folder), sentences(size, CHECKED_SENTENCES, CHECKED_SENTENCES)
        _write_t5(folder, size)
        self._training = _training_workload(size)
        (folder / TRAINING_FILE).write_bytes(pickle.dumps(self._training))

    def expected(self, task: str) -> dict[str, Any]:
        if task == "decoding":
            self._decoder = decoding.Ours(self._folder, "float32")
            return {"outputs": self._decoder.generate(self._sentences)}
        trainer, work = Ours(self._training), count_work(self._training)
        trainer.arrange()
        return {
            "losses": trainer.train([*self._training.batches] * CHECKED_STEPS),
            "parameters": work["parameters"],
            "token_flops": work["flops"] / work["tokens"],
        }

    def log_probs(self, outputs: list[list[int]]) -> list[float]:
        """Scores a part's outputs by teacher forcing, so a near tie broken the other way does no harm."""
        generator = self._decoder.generator
        task = generator.task({"raw": True})
        sources = task.encode(self._sentences.lines)
        sides = (np.array(ids, np.int32) for ids in ([source.ids for source in sources], outputs))
        pair = (Tokens(ids, np.ones_like(ids)) for ids in sides)  # type: ignore[arg-type]
        return generator.engine(task).rescore(*pair).log_probs.sum(1).tolist()


def _random_weights(config: ModelConfig, vocab_size: int) -> dict[str, Any]:
    random = np.random.default_rng(0)

    def drawn(name: str, shape: tuple[int, ...]) -> np.ndarray:
        if len(shape) == 1:
            return np.full(shape, name.endswith(".scale"), np.float32)
        return random.standard_normal(shape, np.float32) * shape[-1] ** -0.5

    abstract = named_weights(abstract_model(config, vocab_size, 0))
    return {name: drawn(name, weight.shape) for name, weight in abstract.items()}


def _write_t5(folder: Path, size: Size) -> None:
    """Writes a random T5 in transformers' format, which every peer reads. A word is a token."""
    words = [*_SPECIALS.values(), *(f"w{i}" for i in range(FIRST_WORD, size.vocab_size))]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({w: i for i, w in enumerate(words)}, "<unk>")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", 1)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    shape = {"d_model": size.width, "d_ff": 4 * size.width, "d_kv": _HEAD_SIZE, "num_layers": size.layers}
    shape |= {"num_heads": size.width // _HEAD_SIZE, "vocab_size": size.vocab_size}
    ids = {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
    files = {
        "config.json": {"model_type": "t5", "is_encoder_decoder": True, **shape, **ids},
        "tokenizer_config.json": {"tokenizer_class": "PreTrainedTokenizerFast", **_SPECIALS},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))

    description = Description(folder)
    weights = _random_weights(description.model_config(own_output=False), size.vocab_size)
    for name in weights:
        if name.endswith(".query.weight"):
            weights[name] *= _HEAD_SIZE**-0.5  # T5 does not scale its scores
    weights["embedding.table"] *= size.width**0.5
    weights["embedding.table"][:FIRST_WORD] *= 0.1  # so that no output has a special token
    weights["decoder.final_norm.scale"][::2] = -1  # or else a tied model only repeats its input
    (folder / "model.safetensors").write_bytes(as_safetensors(description, weights))


def _training_workload(size: Size) -> Workload:
    """A random model and the one batch that is checked. Without dropout, all systems have one loss curve."""
    model = ModelConfig.parse({"preset": size.preset, "dropout": 0})
    train = {"schedule": "constant", "warmup_steps": 0, "learning_rate": _LEARNING_RATE}
    settings = {
        "model": model.model_dump(mode="json"),
        "train": TrainConfig.parse(train).model_dump(mode="json"),
        "parallel": {},
        "vocab_size": size.vocab_size,
        "unknown": 2,
        "start": 0,
        "learning_rates": [_LEARNING_RATE],
    }
    return Workload(settings, _random_weights(model, size.vocab_size), [packed_rows(size)])


def packed_rows(size: Size) -> Rows:
    """Packs sentences of many lengths into rows, which end in padding on neither side, on one or on both.

    Where only the target does, its padding finds no key of its own segment in the source.
    """
    random, length = np.random.default_rng(0), size.row_length
    count = max(2, length // SENTENCE)

    def segments(padded: bool) -> np.ndarray:
        used = int(length - padded * random.integers(1, SENTENCE // 2))
        starts = random.choice(np.arange(2, used, 2), count - 1, replace=False)
        return np.pad(1 + (np.arange(used)[:, None] >= starts).sum(1), (0, length - used))

    padding = np.resize([(False, True), (True, False), (True, True), (False, False)], (CHECKED_ROWS, 2))
    sides = np.array([[segments(padded) for padded in side] for side in padding.T], np.int32)
    ids = random.integers(FIRST_WORD, size.vocab_size, sides.shape, np.int32) * (sides > 0)
    return Rows(ids[0], sides[0], ids[1], sides[1], np.zeros(CHECKED_ROWS, np.uint32))
