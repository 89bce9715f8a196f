"""What the commands that decode share: their arguments, and how they load a model."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from s2sjax import machine
from s2sjax.cli.options import with_options
from s2sjax.inference.config import DecodeConfig

if TYPE_CHECKING:
    from s2sjax.documents.model import TextModel

Models = Annotated[
    list[str],
    typer.Argument(
        metavar="MODEL...", help="A run folder, a Hugging Face id or such a folder. Several make an ensemble."
    ),
]
Checkpoint = Annotated[str, typer.Option(help="best, last, a step, or last:N for the mean of the latest N.")]
TargetPrefixes = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="A line for each source: the text that its output starts with."),
]

# Only `generate` writes records, so it alone has a flag for their alignments.
with_decode_options = with_options(DecodeConfig, "options", omit=["alignments"])


def load_model(
    models: list[str], checkpoint: str, options: dict[str, Any], encoding: str = "utf-8"
) -> "TextModel":
    machine.prepare_process()
    from s2sjax.data.glossary import read_glossary
    from s2sjax.data.text import read_lines
    from s2sjax.documents.model import TextModel
    from s2sjax.inference.generator import Generator
    from s2sjax.inference.loading import for_decoding, open_models

    layout = for_decoding(options, across_hosts=True, members=len(models))
    generator = Generator(
        open_models(models, checkpoint, layout=layout), one_precision=True, across_hosts=True
    )
    if path := options.get("allowed"):  # read once, as it may be a pipe
        options = options | {"allowed": tuple(read_lines(path, encoding))}
    if path := options.get("glossary"):
        source, target = generator.task(options).languages
        terms = read_glossary(path, encoding, source_language=source, target_language=target)
        options = options | {"glossary": terms}
    return TextModel(generator, options)
