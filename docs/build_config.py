"""Writes the tables of config.md from the fields of the config's sections: `make docs`."""

import json
import re
from pathlib import Path

from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from s2sjax.data.config import DataConfig
from s2sjax.data.corpus import CorpusConfig
from s2sjax.data.text_config import TextConfig
from s2sjax.data.tokenizers.config import TokenizerConfig
from s2sjax.inference.config import DecodeConfig
from s2sjax.models.config import (
    ModelConfig,
    PretrainedConfig,
    RecurrentDecoderConfig,
    RecurrentEncoderConfig,
    TransformerConfig,
)
from s2sjax.parallel.config import ParallelConfig
from s2sjax.settings import Settings, choices
from s2sjax.training.config import TrainConfig
from s2sjax.training.run_config import ScoreConfig

PAGE = Path(__file__).with_name("config.md")
SECTIONS: dict[str, type[Settings]] = {
    "data": DataConfig,
    "A corpus": CorpusConfig,
    "A corpus of text": TextConfig,
    "tokenizer": TokenizerConfig,
    "model": ModelConfig,
    "A pretrained model": PretrainedConfig,
    "A Transformer half": TransformerConfig,
    "A recurrent encoder": RecurrentEncoderConfig,
    "A recurrent decoder": RecurrentDecoderConfig,
    "train": TrainConfig,
    "parallel": ParallelConfig,
    "decode": DecodeConfig,
    "score": ScoreConfig,
}


def row(key: str, field: FieldInfo) -> str:
    if not field.description:
        raise ValueError(f"the field {key} has no docstring")
    default = ""
    if not field.is_required() and not isinstance(field.default, TransformerConfig):
        written = json.dumps(to_jsonable_python(field.default))
        default = "`" + re.sub(r'"([^"]+)"', r"\1", written) + "` "
    values = ", ".join(f"`{value}`" for value in choices(field.annotation))
    meaning = " ".join(field.description.split()) + f" Values: {values}." * bool(values)
    return f"| `{key}` | {default}| {meaning} |\n"


def page() -> str:
    """The page as it stands, with each section's table made anew."""
    text = PAGE.read_text("utf-8")
    for title, section in SECTIONS.items():
        rows = "".join(row(key, field) for key, field in section.model_fields.items())
        table = re.search(rf"\n## {title}\n(?s:.*?)\|---\|\n((?:\|.*\n)*)", text)
        text = text[: table.start(1)] + rows + text[table.end(1) :]
    return text


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
