"""What the suite runs on each kind of machine, and which of its parts may start together."""

from collections.abc import Sequence
from typing import NamedTuple

COMMAND_BUFFERS = "command buffers"
FUSED_ATTENTION = "fused attention"
COMPILED = "compiled"
VARIED = "varied lengths"

BEAM_SIZE = 4
SENTENCE = 32  # tokens, in every source and every output
CHECKED_SENTENCES = 8
CHECKED_ROWS, CHECKED_STEPS = 4, 3


class Size(NamedTuple):
    """The sizes of the models and batches. The decoding model is a T5, and the training model a preset."""

    width: int
    layers: int
    vocab_size: int
    preset: str
    row_length: int  # in training, where a row is packed with sentences and padded
    steps: int  # in a timed pass
    sentences: tuple[int, ...]  # batch sizes in decoding, the main one first
    rows: tuple[int, ...]  # and in training


# Both have rows that end in half a tile of 128 keys, which is where cuDNN's backward pass is fragile.
FULL = Size(512, 6, 32128, "transformer-base", 192, 10, sentences=(32, 1, 256), rows=(40, 160))
# Its rows can be shared out evenly among one to four cores.
SMALL = Size(256, 2, 4096, "transformer-tiny", 64, 3, sentences=(16, 1), rows=(12, 24))


class Part(NamedTuple):
    """One process, and one row of the results."""

    task: str  # decoding or training
    system: str
    precision: str
    batch: int
    option: str = ""

    @property
    def name(self) -> str:
        return ", ".join(
            filter(None, (self.task, self.system, self.option, self.precision, f"batch {self.batch}"))
        )

    @property
    def packages(self) -> tuple[str, ...]:
        """The packages that a peer needs. Our own systems need none."""
        return _PACKAGES.get(self.system, ())

    @property
    def device_bytes(self) -> float:
        """A generous estimate of the accelerator's memory that it takes, at the full size."""
        return 4e9 if self.task == "decoding" else 3e9 + 0.16e9 * self.batch


_PACKAGES = {
    "transformers": ("torch", "transformers"),
    "ctranslate2": ("ctranslate2", "torch", "transformers"),  # the last two convert the model
    "torch": ("torch",),
}


def parts_for(platform: str, size: Size) -> list[Part]:
    """Lists the parts to run, the most important first, in case the time runs out."""
    narrow = "int8" if platform == "cpu" else "bfloat16"

    def decoding(precision: str, batch: int) -> list[Part]:
        systems = [("s2sjax", "")]
        if precision == narrow:
            systems += [("s2sjax", COMMAND_BUFFERS)] * (platform == "gpu") + [("python-loop", "")]
        systems += [("transformers", "")] * (precision != "int8") + [("ctranslate2", "")]
        return [Part("decoding", system, precision, batch, option) for system, option in systems]

    def training(precision: str, batch: int, *others: tuple[str, str]) -> list[Part]:
        systems = [("s2sjax", ""), *others, ("torch", "")]
        return [Part("training", system, precision, batch, option) for system, option in systems]

    fused = ("s2sjax", FUSED_ATTENTION)
    if platform == "cpu":  # where PyTorch takes minutes to compile, and bfloat16 is seldom a gain
        main, other, options = "float32", "bfloat16", [fused]
    else:
        main, other, options = "bfloat16", "float32", [fused, ("torch", COMPILED)]
    return [
        *decoding("float32", size.sentences[0]),
        *decoding(narrow, size.sentences[0]),
        *(
            Part("decoding", system, narrow, max(size.sentences), VARIED)
            for system in ("s2sjax", "closed-batches")
        ),
        *training(main, size.rows[0], *options),
        *training(other, size.rows[0]),
        *(part for batch in size.sentences[1:] for part in decoding(narrow, batch)),
        *(part for batch in size.rows[1:] for part in training(main, batch)),
    ]


def in_waves(parts: Sequence[Part], most: int, device_bytes: float) -> list[list[Part]]:
    """Groups parts that can compile side by side. Those of one task are ready at about the same time."""
    waves: list[list[Part]] = []
    for part in parts:
        for wave in waves:
            fits = len(wave) < most and sum(each.device_bytes for each in (*wave, part)) <= device_bytes
            if fits and wave[0].task == part.task:
                wave.append(part)
                break
        else:
            waves.append([part])
    return waves
