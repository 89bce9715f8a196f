"""The options of the commands that decode. Each is a key of the config's `decode` section."""

import functools
import inspect
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from s2sjax import machine

if TYPE_CHECKING:
    from s2sjax.documents.model import TextModel

Models = Annotated[
    list[str],
    typer.Argument(
        metavar="MODEL...", help="A run folder, a Hugging Face id or such a folder. Several make an ensemble."
    ),
]

TargetPrefixes = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="A line for each source: the text that its output starts with."),
]

_OPTIONS: dict[str, tuple[Any, str]] = {
    "checkpoint": (str, "best, last, a step, or last:N for the mean of the latest N."),
    "prefix": (str, "Text to put before every source, such as 'summarize: '."),
    "truncate": (bool, "Cut a source that is past the model's limit, instead of refusing it."),
    "raw": (bool, "Give the model's own output for each line, as transformers does."),
    "translation": (bool, "Treat the model as one that translates. By default its family or prefix tells."),
    "split_sentences": (bool, "Decode a line's sentences one by one, and join their outputs."),
    "keep_markup": (bool, "Carry tags, URLs and placeholders through unchanged, each exactly once."),
    "source_language": (str, "A code such as de, for a multilingual model and for finding sentences."),
    "target_language": (str, "A code such as ja, for a multilingual model and for BLEU's tokenizer."),
    "batch_size": (int, "Sentences that a device decodes together."),
    "precision": (str, "float32, bfloat16, int8 or auto."),
    "fast": (bool, "The quickest precision, and a beam threshold chosen to cost no BLEU."),
    "strategy": (str, "beam, greedy, sample or exhaustive."),
    "n_best": (int, "Outputs for each line."),
    "beam_size": (int, "Up to 256."),
    "beam_rule": (str, "default, textbook or transformers."),
    "beam_threshold": (float, "Drop a hypothesis whose log-probability is more than this below the best."),
    "length_penalty": (str, "power, gnmt or none."),
    "alpha": (float, "The length penalty's exponent."),
    "coverage_penalty": (float, "The weight of the penalty for source words left unattended."),
    "temperature": (float, "Of sampling."),
    "top_k": (int, "Sample among this many of the likeliest tokens."),
    "top_p": (float, "Sample among the fewest tokens whose mass passes this."),
    "samples": (int, "How many to draw for each line."),
    "mbr": (bool, "Choose the sample that agrees most with the others, by chrF."),
    "seed": (int, "Of sampling."),
    "max_length": (int, "The most tokens in an output, up to 4096."),
    "min_length": (int, "The fewest tokens before the end token."),
    "no_repeat_ngram": (int, "Forbid any n-gram of this size to come twice."),
    "repetition_penalty": (float, "Above 1, discourages tokens that are already written."),
    "target_prefix": (str, "Text that every output starts with."),
    "banned_words": (list[str], "A word or phrase that no output may hold. Repeatable."),
    "glossary": (str, "A TSV file of source and target terms. Each takes the place of the model's own word."),
    "forced_first_token": (int, "A token id."),
    "forced_last_token": (int, "A token id, written at the length limit."),
    "keep_special_tokens": (bool, "Write a pretrained model's special tokens, such as T5's <extra_id_0>."),
    "replace_unknown": (bool, "Replace each unknown word by the source word with the most attention."),
}


def with_decode_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options to a command that takes `**options`. It gets only those given, as the model has
    its own defaults."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind != p.VAR_KEYWORD]
    added = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=None,
            annotation=Annotated[
                kind | None, typer.Option(help=text, metavar="FILE" if name == "glossary" else None)
            ],
        )
        for name, (kind, text) in _OPTIONS.items()
    ]

    @functools.wraps(command)
    def wrapped(**values: Any) -> None:
        given = {name: value for name, value in values.items() if name not in _OPTIONS or value is not None}
        try:
            command(**given)
        except KeyboardInterrupt:
            os._exit(130)  # a search cannot be stopped halfway, and Python would wait for its thread

    wrapped.__signature__ = inspect.Signature([*own, *added])  # type: ignore[attr-defined]
    wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in (*own, *added)}
    return wrapped


def load_model(models: list[str], options: dict[str, Any], encoding: str = "utf-8") -> "TextModel":
    machine.prepare_process()
    from s2sjax.data.glossary import read_glossary
    from s2sjax.documents.model import TextModel
    from s2sjax.inference.generator import Generator
    from s2sjax.inference.loading import open_models

    decoding = {name: value for name, value in options.items() if name != "checkpoint"}
    generator = Generator(open_models(models, options.get("checkpoint", "best")), one_precision=True)
    if path := options.get("glossary"):  # read once, as it may be a pipe
        source, target = generator.task(decoding).languages
        decoding["glossary"] = read_glossary(path, encoding, source_language=source, target_language=target)
    return TextModel(generator, decoding, across_hosts=True)
