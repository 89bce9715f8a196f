"""The tokenizers that come with checkpoints. Like transformers, they write out no special token."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers

from s2sjax.data.files import read_bytes
from s2sjax.data.tokenizers.base import Source, Tokenizer
from s2sjax.errors import UserError
from s2sjax.interface import Specials
from s2sjax.pretrained.hub import read_json

# What `clean_up_tokenization_spaces` strips of its spaces, in transformers' order.
_CLOSED_UP = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")


class JsonTokenizer(Tokenizer):
    """tokenizer.json, which T5 and BART have."""

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        self._inner = tokenizers.Tokenizer.from_buffer(read_bytes(str(folder / "tokenizer.json")))
        self._inner.no_truncation()
        self._inner.no_padding()
        self.vocab_size = self._inner.get_vocab_size()
        self.specials = _specials(settings, self._inner.token_to_id("<unk>") or 0)
        # transformers ignores the setting for BPE, whose spaces are the text's own.
        self._closes_up = _asks_to_close_up(folder) and not isinstance(
            self._inner.model, tokenizers.models.BPE
        )

    def encode_sources(self, texts: Sequence[str]) -> list[Source]:
        return [Source(ids) for ids in self.encode_targets(texts)]

    def encode_targets(
        self, texts: Sequence[str], copied_from: Sequence[Source] | None = None
    ) -> list[list[int]]:
        return [self._inner.encode(text).ids for text in texts]

    def encode_phrase(self, text: str) -> list[int]:
        return self._inner.encode(text, add_special_tokens=False).ids

    def pieces(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> list[str]:
        return [self._inner.id_to_token(i) or "" for i in ids]  # T5 has more rows than tokens

    def decode(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> str:
        text = self._inner.decode(ids)
        return (_closed_up(text) if self._closes_up else text).strip()


class MarianTokenizer(Tokenizer):
    """A SentencePiece model for each language, and one numbering for the pieces of both."""

    def __init__(self, folder: Path, settings: Mapping[str, Any]) -> None:
        self._source, self._target = (
            sentencepiece.SentencePieceProcessor(model_proto=read_bytes(str(folder / name)))
            for name in ("source.spm", "target.spm")
        )
        self._ids = read_json(folder / "vocab.json")
        self._pieces = {i: piece for piece, i in self._ids.items()}
        self.vocab_size, self.specials = len(self._ids), _specials(settings, self._ids["<unk>"])
        self._closes_up = _asks_to_close_up(folder)

    def encode_sources(self, texts: Sequence[str]) -> list[Source]:
        return [Source(self._encode(self._source, text)) for text in texts]

    def encode_targets(
        self, texts: Sequence[str], copied_from: Sequence[Source] | None = None
    ) -> list[list[int]]:
        return [self._encode(self._target, text) for text in texts]

    def pieces(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> list[str]:
        return [self._pieces.get(i, "") for i in ids]

    def decode(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> str:
        text = "".join(self.pieces([i for i in ids if i not in self.specials])).replace("▁", " ").strip()
        return _closed_up(text) if self._closes_up else text

    def _encode(self, processor: sentencepiece.SentencePieceProcessor, text: str) -> list[int]:
        language = re.findall(r"^>>.*?<<", text)  # as in ">>fr<<", which picks a multilingual model's target
        pieces = language + processor.encode(text.removeprefix("".join(language)), out_type=str)
        return [*(self._ids.get(piece, self.specials.unknown) for piece in pieces), self.specials.end]


def read_tokenizer(folder: Path, settings: Mapping[str, Any]) -> Tokenizer:
    kind = MarianTokenizer if settings["model_type"] == "marian" else JsonTokenizer
    if kind is JsonTokenizer and not (folder / "tokenizer.json").exists():
        raise UserError(f"{folder} has no tokenizer.json; transformers' tokenizer.save_pretrained writes one")
    try:
        return kind(folder, settings)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"the tokenizer in {folder} is damaged: {error}") from None


def _specials(settings: Mapping[str, Any], unknown: int) -> Specials:
    ends, pad = settings["eos_token_id"], settings["pad_token_id"]
    end, *others = ends if isinstance(ends, list) else [ends]
    if others:
        raise UserError(f"models with several end tokens are not supported, and this one has {ends}")
    return Specials(pad, unknown, settings.get("decoder_start_token_id", pad), end)


def _asks_to_close_up(folder: Path) -> bool:
    path = folder / "tokenizer_config.json"
    return path.exists() and bool(read_json(path).get("clean_up_tokenization_spaces"))


def _closed_up(text: str) -> str:
    for spaced in _CLOSED_UP:
        text = text.replace(spaced, spaced.strip())
    return text
