"""All of a checkpoint but its weights."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from s2sjax.data.files import read_bytes
from s2sjax.errors import UserError
from s2sjax.models.config import ModelConfig
from s2sjax.pretrained.families import family_of
from s2sjax.pretrained.generation import decode_options
from s2sjax.pretrained.hub import DESCRIPTION_FILES, read_json
from s2sjax.pretrained.tokenizers import read_tokenizer


class Description:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._config = config = read_json(folder / "config.json")
        self._family = family_of(config, folder)
        # Older checkpoints keep their generation settings in config.json.
        separate = folder / "generation_config.json"
        generation = read_json(separate) if separate.exists() else config
        self.decode_options = decode_options(generation)
        try:
            self._shape, self.vocab_size = self._family.shape(config), config["vocab_size"]
            stated = {
                key: value for key, value in (*config.items(), *generation.items()) if value is not None
            }
            self.tokenizer = read_tokenizer(folder, stated)
        except KeyError as error:
            raise UserError(f"the description of the model in {folder} lacks {error}") from None

    def model_config(self, *, own_output: bool, dropout: float | None = None) -> ModelConfig:
        """As in transformers, the weights say whether the output layer has a table of its own."""
        shape = self._shape if dropout is None else _with_dropout(self._shape, dropout)
        return ModelConfig.parse(shape | {"tie": "inputs" if own_output else "all"})

    def stored_names(self, ours: str) -> Sequence[str]:
        return self._family.stored_names(ours, self._config)

    def files(self) -> dict[str, bytes]:
        paths = [self.folder / name for name in DESCRIPTION_FILES]
        return {path.name: read_bytes(str(path)) for path in paths if path.exists()}


def _with_dropout(shape: dict[str, Any], rate: float) -> dict[str, Any]:
    """Wherever the model has dropout at all."""
    halves = {
        half: shape[half]
        | {key: rate for key, old in shape[half].items() if key.endswith("_dropout") and old}
        for half in ("encoder", "decoder")
    }
    return shape | halves | {"dropout": rate}
