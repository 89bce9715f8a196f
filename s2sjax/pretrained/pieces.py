"""The tokenizers that have no tokenizer.json: Marian's, M2M100's and ByT5's. And what all of them share."""

import abc
import re
from collections.abc import Mapping, Sequence
from typing import Any

import sentencepiece

from s2sjax.data.tokenizers.base import Source, Tokenizer
from s2sjax.interface import Specials
from s2sjax.pretrained.generation import OWN_KEY
from s2sjax.pretrained.hub import parse_json
from s2sjax.pretrained.languages import BUILT_IN, TAG

Files = Mapping[str, bytes]
Added = dict[str, dict[str, Any]]  # for each whole token, its id and transformers' flags, such as `special`

# What `clean_up_tokenization_spaces` strips of its spaces, in transformers' order.
CLOSED_UP = (" .", " ?", " !", " ,", " ' ", " n't", " 'm", " 's", " 've", " 're")
_FIRST_BYTE = 3


def stated_in(files: Files, name: str = "tokenizer_config.json") -> dict[str, Any]:
    return parse_json(files.get(name, b"{}"), name)


def added_tokens(files: Files) -> Added:
    """The whole tokens that the tokenizer's settings add to its vocabulary."""
    config = stated_in(files)
    if (described := config.get("added_tokens_decoder")) is not None:
        return {token["content"]: token | {"id": int(i)} for i, token in described.items()}
    named = config | stated_in(files, "special_tokens_map.json")
    special = named.get("additional_special_tokens") or named.get("extra_special_tokens") or ()
    ids = stated_in(files, "added_tokens.json")
    return {token: {"id": i, "special": token in special} for token, i in ids.items()}


class CheckpointTokenizer(Tokenizer):
    """The base of a checkpoint's tokenizer. Like transformers, it leaves special tokens out of outputs."""

    remedies = {"unknown": "fine-tuning adds them, unless model.add_characters is false"}  # noqa: RUF012

    def __init__(
        self, files: Files, settings: Mapping[str, Any], ids: Mapping[str, int], added: Added
    ) -> None:
        ends, pad = settings["eos_token_id"], settings["pad_token_id"]
        end, *others = ends if isinstance(ends, list) else [ends]
        self.specials = Specials(pad, ids.get("<unk>", 0), settings.get("decoder_start_token_id", pad), end)
        self.files, self.vocab_size, self.added = files, max(ids.values()) + 1, added
        languages = filter(TAG.fullmatch, {piece.removeprefix("▁") for piece in ids})
        self.tags = tuple(sorted({*languages, *settings.get(OWN_KEY, {}).get("tags", ())}))
        self.closes_up = bool(stated_in(files).get("clean_up_tokenization_spaces"))
        self._frame = {pad, self.specials.start, end, *others, *self.encode_targets([""])[0]}
        self._special = {
            token["id"]: text
            for text, token in added.items()
            if token.get("special") and token["id"] not in self._frame
        }
        written = settings.get(OWN_KEY, {}).get("written_tokens", ())
        self._hidden = {i for i, token in self._special.items() if token not in written}
        self.hidden_tokens = [token for token in self._special.values() if token not in written]

    @abc.abstractmethod
    def _encode(self, text: str, *, target: bool) -> list[int]: ...

    def encode_sources(self, texts: Sequence[str]) -> list[Source]:
        return [Source(self._encode(text, target=False)) for text in texts]

    def encode_targets(
        self, texts: Sequence[str], copied_from: Sequence[Source] | None = None
    ) -> list[list[int]]:
        return [self._encode(text, target=True) for text in texts]

    def decode(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> str:
        text = self._shown([i for i in ids if i not in self._hidden])
        for spaced in CLOSED_UP if self.closes_up else ():
            text = text.replace(spaced, spaced.strip())
        return text.strip()

    def _shown(self, ids: Sequence[int]) -> str:
        return self.spell(ids)


class PieceTokenizer(CheckpointTokenizer):
    """Cuts a text at its added tokens, splits what lies between into pieces, and looks each one up."""

    def __init__(self, files: Files, settings: Mapping[str, Any]) -> None:
        self._ids, added = self.numbering(files)
        self._pieces = {i: piece for piece, i in self._ids.items()}

        def pattern(token: str) -> str:
            before, after = (r"\s*" if added[token].get(side) else "" for side in ("lstrip", "rstrip"))
            return before + re.escape(token) + after

        self._whole = re.compile(f"({'|'.join(map(pattern, sorted(added, key=len, reverse=True)))})")
        super().__init__(files, settings, self._ids, added)

    @classmethod
    def numbering(cls, files: Files) -> tuple[dict[str, int], Added]:
        """The id of every token, and the added ones among them."""
        ids, added = cls._built_in(files)
        special = {token: ids[token] for token in ("<s>", "<pad>", "</s>", "<unk>") if token in ids}
        added = {token: {"id": i, "special": True} for token, i in special.items()} | added
        added |= added_tokens(files)
        return ids | {token: described["id"] for token, described in added.items()}, added

    @staticmethod
    @abc.abstractmethod
    def _built_in(files: Files) -> tuple[dict[str, int], Added]:
        """The vocabulary, and the tokens that this kind of tokenizer adds to it unasked."""

    @abc.abstractmethod
    def _split(self, text: str, *, target: bool) -> list[str]: ...

    def _tokens(self, text: str, *, target: bool) -> list[str]:
        return [
            token
            for place, part in enumerate(self._whole.split(text))
            for token in ([part.strip() or part] if place % 2 else self._split(part, target=target))
        ]

    def _encode(self, text: str, *, target: bool) -> list[int]:
        ids = [self._ids.get(token, self.specials.unknown) for token in self._tokens(text, target=target)]
        return [*ids, self.specials.end]

    def pieces(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> list[str]:
        return [self._pieces.get(i, "") for i in ids]


class ByteTokenizer(PieceTokenizer):
    """ByT5's: a token for each byte of UTF-8, whose piece is the character of that number."""

    @staticmethod
    def _built_in(files: Files) -> tuple[dict[str, int], Added]:
        flags, first = {"special": True, "lstrip": True, "rstrip": True}, _FIRST_BYTE + 256
        added: Added = {token: {"id": i, **flags} for i, token in enumerate(("<pad>", "</s>", "<unk>"))}
        for i in range(stated_in(files).get("extra_ids", 125)):
            added[f"<extra_id_{i}>"] = {"id": first + i, "special": True}
        return {chr(byte): _FIRST_BYTE + byte for byte in range(256)}, added

    def _split(self, text: str, *, target: bool) -> list[str]:
        return list(map(chr, text.encode()))

    def spell(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> str:
        return self._bytes(ids).decode(errors="replace")

    def _shown(self, ids: Sequence[int]) -> str:
        return self._bytes(ids).decode(errors="ignore")  # as in transformers

    def _bytes(self, ids: Sequence[int]) -> bytes:
        return b"".join(
            self._pieces.get(i, "").encode("latin-1" if i < _FIRST_BYTE + 256 else "utf-8")
            for i in ids
            if i not in self._frame
        )

    def lacking(self, text: str, *, target: bool) -> list[str]:
        return []


class MarianTokenizer(PieceTokenizer):
    """A SentencePiece model for each language, and one numbering for the pieces of both."""

    models: tuple[str, ...] = ("source.spm", "target.spm")

    def __init__(self, files: Files, settings: Mapping[str, Any]) -> None:
        self._models = [sentencepiece.SentencePieceProcessor(model_proto=files[name]) for name in self.models]
        super().__init__(files, settings)

    @staticmethod
    def _built_in(files: Files) -> tuple[dict[str, int], Added]:
        return parse_json(files["vocab.json"], "vocab.json"), {}

    def _split(self, text: str, *, target: bool) -> list[str]:
        tag = re.findall(r"^>>.*?<<", text) if len(self.models) > 1 else []  # such as >>fr<<
        return tag + self._models[-target].encode(text.removeprefix("".join(tag)), out_type=str)

    def spell(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> str:
        return "".join(self.pieces([i for i in ids if i not in self._frame])).replace("▁", " ").strip()

    def lacking(self, text: str, *, target: bool) -> list[str]:
        model = self._models[-target]
        unknown = [piece for piece in self._tokens(text, target=target) if piece not in self._ids]
        # SentencePiece makes one piece of a run of characters that it lacks.
        return [
            part
            for piece in unknown
            for part in (piece if model[piece] == model.unk_id() and piece[:2] != ">>" else [piece])
        ]


class M2M100Tokenizer(MarianTokenizer):
    """One SentencePiece model serves all languages, whose codes are numbered after its pieces."""

    models = ("sentencepiece.bpe.model",)
    remedies = {}  # noqa: RUF012

    @staticmethod
    def _built_in(files: Files) -> tuple[dict[str, int], Added]:
        ids = parse_json(files["vocab.json"], "vocab.json")
        codes = BUILT_IN[stated_in(files).get("language_codes", "m2m100")]
        return ids, {code: {"id": i, "special": True} for i, code in enumerate(codes, len(ids))}


def leading_tags(tokenizer: Tokenizer) -> list[str]:
    """The tags that must come before any prefix, since Marian finds its own only at the very start."""
    return [tag for tag in tokenizer.tags if type(tokenizer) is MarianTokenizer and tag.startswith(">>")]
