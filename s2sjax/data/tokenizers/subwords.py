"""BPE, unigram and character vocabularies, through SentencePiece: trained here, or from a user's file."""

import io
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Self

import sentencepiece
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from s2sjax.data.text import TAG_FORM
from s2sjax.data.tokenizers.base import SENTINEL, sentinel_names, tidy
from s2sjax.data.tokenizers.trained import ADDING, NORMALIZING, SPECIALS, TrainedTokenizer
from s2sjax.errors import UserError
from s2sjax.interface import Specials

# The trainer skips text that spells a special token, and so would not learn its characters.
_SPECIAL = re.compile(r"(<(pad|unk|/?s))>")
# A tag is a user-defined piece that starts a word, so SentencePiece alone reads it as one token too.
_USER_DEFINED = ModelProto.SentencePiece.USER_DEFINED
_WHITE_SPACE = ["\t", "\n", "\r"]
# A sentinel starts a word too, as in T5's own code, so the space before it is no token.
_TOUCHING_SENTINEL = re.compile(rf"(?<=[^ ])(?={SENTINEL})")
_BYTES = re.compile("(?:<0x[0-9A-F]{2}>)+")
_MULTIPLE = 128  # of T5's vocabulary, which a mesh then divides


class SubwordTokenizer(TrainedTokenizer):
    file_name = "tokenizer.model"
    tab = "\t"
    remedies = NORMALIZING | {"unknown": f"a run with model.pointer: true can copy them, and {ADDING}"}

    def __init__(self, saved: bytes) -> None:
        self._processor = sentencepiece.SentencePieceProcessor(model_proto=saved)
        model, processor = ModelProto.FromString(saved), self._processor
        pieces, pad, start = model.pieces, processor.pad_id(), processor.bos_id()
        self.specials = Specials(pad, processor.unk_id(), pad if start < 0 else start, processor.eos_id())
        tags = {
            each.piece[1:]: i
            for i, each in enumerate(pieces)
            if each.type == _USER_DEFINED and each.piece.startswith("▁") and _is_tag(each.piece[1:])
        }
        super().__init__(saved, [each.piece for each in pieces], tags)
        idle = (i for i, each in enumerate(pieces) if each.type in (each.CONTROL, each.UNUSED))
        self.unwritten += tuple(i for i in idle if i not in self.specials)
        self.normalizes &= model.normalizer_spec.remove_extra_whitespaces
        self._has_bytes, self._has_sentinels = model.trainer_spec.byte_fallback, "▁<extra_id_0>" in self._ids
        self._adds_space = model.normalizer_spec.add_dummy_prefix
        self._spellings = ["" if i == self.specials.end else piece for i, piece in enumerate(self._pieces)]

    @classmethod
    def from_file(cls, saved: bytes, sentinels: int) -> Self:
        """Opens a user's model. Its ids stay, and whatever it lacks follows them.

        That is a token for padding, an end token, and sentinels, after which unused tokens round the size up.
        """
        processor = sentencepiece.SentencePieceProcessor(model_proto=saved)
        model = ModelProto.FromString(saved)
        known = {each.piece: each for each in model.pieces}
        for role, found in (("pad", processor.pad_id()), ("eos", processor.eos_id())):
            if found < 0:
                piece = getattr(model.trainer_spec, f"{role}_piece")
                (known.get(piece) or model.pieces.add(piece=piece)).type = ModelProto.SentencePiece.CONTROL
        own = cls(model.SerializeToString())
        if own.sentinels or not sentinels:
            return own
        model = ModelProto.FromString(own.with_tokens(sentinel_names(sentinels)).files[cls.file_name])
        for i in range(len(model.pieces), len(model.pieces) + -len(model.pieces) % _MULTIPLE):
            model.pieces.add(piece=f"<unused_{i}>", type=ModelProto.SentencePiece.CONTROL)
        return cls(model.SerializeToString())

    @classmethod
    def train(cls, texts: Iterable[str], kind: str, vocab_size: int, normalize: bool = True) -> Self:
        saved = io.BytesIO()
        # SentencePiece learns no piece for these three, and by default it too joins runs of spaces.
        verbatim: dict = {"user_defined_symbols": _WHITE_SPACE, "remove_extra_whitespaces": False}
        try:
            sentencepiece.SentencePieceTrainer.train(
                sentence_iterator=(
                    _SPECIAL.sub(r"\1 >", tidy(text) if normalize else text) for text in texts
                ),
                model_writer=saved,
                model_type=kind,
                vocab_size=vocab_size,
                hard_vocab_limit=False,  # a small corpus gets a smaller vocabulary
                character_coverage=1.0,
                normalization_rule_name="identity",  # NFKC would rewrite text that a model should copy
                max_sentence_length=1 << 16,
                pad_id=SPECIALS.pad,
                unk_id=SPECIALS.unknown,
                bos_id=SPECIALS.start,
                eos_id=SPECIALS.end,
                minloglevel=2,
                **({} if normalize else verbatim),
            )
        except (RuntimeError, ValueError) as error:
            needed = re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error))
            reason = f"the corpus's characters alone need {needed[1]}" if needed else str(error)
            raise UserError(
                f"tokenizer.vocab_size cannot be trained with {vocab_size} pieces: {reason}"
            ) from None
        return cls(saved.getvalue())

    def _extended(self, tokens: Sequence[str], tags: Sequence[str]) -> Self:
        model = ModelProto.FromString(self.files[self.file_name])
        spaced = (f" {token}" if re.fullmatch(SENTINEL, token) else token for token in tokens)
        for piece in [*(token.replace(" ", "▁") for token in spaced), *(f"▁{tag}" for tag in tags)]:
            entry = model.pieces[self._ids[piece]] if piece in self._ids else model.pieces.add(piece=piece)
            entry.type, entry.score = _USER_DEFINED, 0
        return type(self)(model.SerializeToString())

    def keeping_white_space(self) -> Self:
        model = ModelProto.FromString(self._extended(_WHITE_SPACE, ()).files[self.file_name])
        model.normalizer_spec.remove_extra_whitespaces = False
        return type(self)(model.SerializeToString())

    def prepared(self, text: str) -> str:
        if self._has_sentinels and "<extra_id_" in text:
            text = _TOUCHING_SENTINEL.sub(" ", text)
        return super().prepared(text)

    def encode_text(self, text: str) -> list[int]:
        """Encodes line by line where that is the same, since a unigram model's sums lose digits otherwise."""
        lines = text.split("\n") if self.normalizes else [text]
        encoded = self._processor.encode([*map(self.prepared, lines)], num_threads=1)
        return list(itertools.chain.from_iterable(encoded))

    def known_ids(self, texts: Sequence[str]) -> list[list[int] | None]:
        """Encodes straight to ids, which saves two fifths of the time."""
        encoded = self._processor.encode([*map(self.prepared, texts)], add_eos=True)
        return [None if self.specials.unknown in ids else ids for ids in encoded]

    def split(self, text: str) -> list[str]:
        return self._processor.encode(self.prepared(text), out_type=str)

    def decode(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> str:
        """Decodes by table look-up, since every training text is decoded once to check it."""
        if own_words:
            return super().decode(ids, own_words)
        return self.join([*map(self._spellings.__getitem__, ids)])

    def join(self, pieces: Sequence[str]) -> str:
        text = "".join(pieces).replace("▁", " ")
        if self._has_bytes:
            text = _BYTES.sub(
                lambda run: bytes.fromhex(re.sub("<0x|>", "", run[0])).decode(errors="replace"), text
            )
        if not self.normalizes:
            return text.removeprefix(" " * self._adds_space)
        return " ".join(text.split()) if "  " in text else text.strip()

    def lacking(self, text: str, *, target: bool) -> list[str]:
        return list("".join(super().lacking(text, target=target)))  # a run of them is one piece


def _is_tag(token: str) -> bool:
    return bool(TAG_FORM.fullmatch(token)) and not re.fullmatch(SENTINEL, token)
