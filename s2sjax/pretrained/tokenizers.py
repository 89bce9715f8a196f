"""Reads the tokenizer that comes with a checkpoint, and adds to its vocabulary."""

import functools
import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import sentencepiece
import tokenizers
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from tokenizers import AddedToken, decoders, models, normalizers, pre_tokenizers, processors

from s2sjax.data.tokenizers.base import Tokenizer, sentinel_names
from s2sjax.errors import UserError
from s2sjax.pretrained.hub import read_description
from s2sjax.pretrained.languages import BUILT_IN, CODE, TAG, Coded
from s2sjax.pretrained.pieces import (
    Added,
    ByteTokenizer,
    CheckpointTokenizer,
    Files,
    M2M100Tokenizer,
    MarianTokenizer,
    PieceTokenizer,
    added_tokens,
    stated_in,
)

# A kind is the name of transformers' class, less "Tokenizer". These are for checkpoints that name none.
_USUAL_KINDS = {
    "t5": "T5",
    "mt5": "T5",
    "bart": "Bart",
    "mbart": "MBart",
    "marian": "Marian",
    "m2m_100": "M2M100",
}
_BY_PIECES: dict[str, type[PieceTokenizer]] = {
    "Marian": MarianTokenizer,
    "M2M100": M2M100Tokenizer,
    "ByT5": ByteTokenizer,
}
_CODED = ("MBart", "MBart50", "M2M100", "Nllb")
_OLDER_FORMS = ("spiece.model", "sentencepiece.bpe.model", "vocab.json", "merges.txt")  # of a tokenizer.json
_USUAL_SPECIALS = ("<s>", "<pad>", "</s>", "<unk>", "<mask>")
_FLAGS = ("special", "lstrip", "rstrip", "single_word", "normalized")


def read_tokenizer(folder: Path, settings: Mapping[str, Any]) -> Tokenizer:
    """Opens a checkpoint's tokenizer. `settings` are from config.json and generation_config.json."""
    files = read_description(folder)
    kind = _kind(files)
    try:
        plain = _BY_PIECES[kind](files, settings) if kind in _BY_PIECES else JsonTokenizer(files, settings)
    except (RuntimeError, ValueError) as error:
        raise UserError(f"the tokenizer in {folder} is damaged: {error}") from None
    codes = {token: described["id"] for token, described in plain.added.items() if CODE.fullmatch(token)}
    return Coded(plain, kind, codes, {**stated_in(files), **settings}) if kind in _CODED and codes else plain


def _kind(files: Files) -> str:
    config = stated_in(files, "config.json")
    named = stated_in(files).get("tokenizer_class") or config.get("tokenizer_class")
    usual = _USUAL_KINDS.get(config.get("model_type", ""), "")
    return "Marian" if "source.spm" in files else re.sub("Tokenizer(Fast)?$", "", named or usual)


class JsonTokenizer(CheckpointTokenizer):
    """tokenizer.json, or the older files that it is made from."""

    def __init__(self, files: Files, settings: Mapping[str, Any]) -> None:
        self._inner = inner = as_json(files)
        inner.no_truncation()
        inner.no_padding()
        ids = inner.get_vocab()
        added: Added = {
            code: {"id": ids[code], "special": True} for code in BUILT_IN.get(_kind(files), ()) if code in ids
        }
        for i, token in inner.get_added_tokens_decoder().items():
            added[token.content] = {"id": i, "special": token.special}
        super().__init__(files, settings, ids, added)
        # transformers ignores the setting for BPE, whose spaces are the text's own.
        self.closes_up &= not isinstance(inner.model, models.BPE)
        # These swallow the space before them, as T5's sentinels do, and get it back when written.
        self._spaced = {
            i: token
            for i, token in self._special.items()
            if i != self.specials.unknown
            and self.encode_phrase(f"a {token}") == self.encode_phrase(f"a{token}")
        }

    @functools.cached_property
    def _is_ended(self) -> bool:
        return self.specials.end in self._inner.encode("").ids

    def _encode(self, text: str, *, target: bool) -> list[int]:
        if target and not self._is_ended:  # Gemma's template has only the decoder's start token
            return [*self.encode_phrase(text), self.specials.end]
        return self._inner.encode(text).ids

    def encode_phrase(self, text: str) -> list[int]:
        return self._inner.encode(text, add_special_tokens=False).ids

    def encode_text(self, text: str) -> list[int]:
        return self._inner.encode_batch_fast([text], add_special_tokens=False)[0].ids

    def pieces(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> list[str]:
        return [self._inner.id_to_token(i) or "" for i in ids]  # T5 has more rows than tokens

    def spell(self, ids: Sequence[int], own_words: Sequence[str] = ()) -> str:
        text = self._inner.decode([i for i in ids if i not in self._frame], skip_special_tokens=False)
        for i in self._spaced.keys() & ids:
            text = re.sub(f"(?<=\\S)(?={re.escape(self._spaced[i])})", " ", text)
        return text

    def lacking(self, text: str, *, target: bool) -> list[str]:
        if self._inner.normalizer:  # first, since offsets do not cover all of what it joins
            text = self._inner.normalizer.normalize_str(text)
        encoded = self._inner.encode(text)
        spans = zip(encoded.ids, encoded.offsets, strict=True)
        unknown = [text[start:end] for i, (start, end) in spans if i == self.specials.unknown]
        characters = "".join(span for span in unknown if span != "<unk>")
        return [char for char in characters if char != " " and self._inner.token_to_id(char) is None]


def as_json(files: Files) -> tokenizers.Tokenizer:
    """Loads tokenizer.json, or where there is none, builds what transformers would in its place."""
    if "tokenizer.json" in files:
        return tokenizers.Tokenizer.from_buffer(files["tokenizer.json"])
    kind = _kind(files)
    if kind in ("T5", "MT5") and "spiece.model" in files:
        model = _parsed(files["spiece.model"])
        own = [(piece.piece, piece.score) for piece in model.pieces]
        last = sentinel_names(stated_in(files).get("extra_ids", 100))
        inner = _unigram(model, own, last)
        inner.post_processor = processors.TemplateProcessing(
            "$A </s>", special_tokens=[("</s>", inner.token_to_id("</s>"))]
        )
    elif kind in ("MBart", "MBart50") and "sentencepiece.bpe.model" in files:
        model = _parsed(files["sentencepiece.bpe.model"])
        own = [(token, 0.0) for token in ("<s>", "<pad>", "</s>", "<unk>")]  # in fairseq's order
        own += [(piece.piece, piece.score) for piece in model.pieces[3:]]
        inner = _unigram(model, own, [*BUILT_IN[kind], "<mask>"])
    elif kind in ("Bart", "Roberta") and files.keys() >= {"vocab.json", "merges.txt"}:
        merges = re.findall(r"(?m)^(?!#version)(\S+) (\S+)", files["merges.txt"].decode("utf-8-sig"))
        inner = tokenizers.Tokenizer(models.BPE(ids := stated_in(files, "vocab.json"), merges))
        spaced = bool(stated_in(files).get("add_prefix_space"))
        inner.pre_tokenizer, inner.decoder = pre_tokenizers.ByteLevel(spaced), decoders.ByteLevel()
        inner.post_processor = processors.RobertaProcessing(("</s>", ids["</s>"]), ("<s>", ids["<s>"]))
    else:
        raise UserError("the model has no tokenizer.json; transformers' tokenizer.save_pretrained writes one")
    special = [token for token in _USUAL_SPECIALS if inner.token_to_id(token) is not None]
    inner.add_special_tokens([AddedToken(token, lstrip=token == "<mask>") for token in special])
    for token, described in sorted(added_tokens(files).items(), key=lambda item: item[1]["id"]):
        inner.add_tokens([AddedToken(token, **{key: described[key] for key in _FLAGS if key in described})])
    return inner


def _unigram(model: Any, own: list[tuple[str, float]], last: list[str]) -> tokenizers.Tokenizer:
    """Builds a unigram tokenizer from the scored pieces `own`, and then the special tokens `last`."""
    unknown = [piece for piece, _ in own].index("<unk>")
    inner = tokenizers.Tokenizer(models.Unigram([*own, *((token, 0.0) for token in last)], unknown))
    if rules := model.normalizer_spec.precompiled_charsmap:
        inner.normalizer = normalizers.Precompiled(rules)
    inner.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    inner.decoder = decoders.Metaspace()
    inner.add_special_tokens(last)
    return inner


def _parsed(saved: bytes) -> Any:
    sentencepiece.SentencePieceProcessor(model_proto=saved)  # which refuses a damaged one
    return ModelProto.FromString(saved)


def with_pieces(files: Files, pieces: Sequence[str]) -> tuple[dict[str, bytes], int]:
    """A tokenizer's files with these pieces after all its others, and how many ids that adds."""
    if _kind(files) == "M2M100":
        raise UserError("M2M100's vocabulary cannot take new characters, since its language codes follow it")
    if _kind(files) == "Marian":
        return _marian_with(files, pieces, [piece for piece in pieces if len(piece) == 1], whole=False)
    return _with_json(files, _in_model(as_json(files), pieces, whole=False)), len(pieces)


def with_tokens(files: Files, tokens: Sequence[str]) -> tuple[dict[str, bytes], int]:
    """A tokenizer's files with these whole tokens after all its others, and how many ids that adds.

    Each goes into the subword model where that is possible, since an added token gets a space put after it.
    In a model that has language codes, a token of their form is one more.
    """
    kind = _kind(files)
    inner = None if kind in _BY_PIECES else as_json(files)
    ids, added = (inner.get_vocab(), added_tokens(files)) if inner else _BY_PIECES[kind].numbering(files)
    whole = {token.content for token in inner.get_added_tokens_decoder().values()} if inner else added
    if inner and inner.normalizer:
        tokens = [inner.normalizer.normalize_str(token).strip(" ▁") for token in tokens]
    elif kind in ("Marian", "M2M100"):
        tokens = [unicodedata.normalize("NFKC", token) for token in tokens]
    codes = [token for token in tokens if kind in _CODED and CODE.fullmatch(token)]
    unigram = bool(inner and isinstance(inner.model, models.Unigram))

    def forms(token: str) -> list[str]:
        """The pieces that a token needs: one for after a space, and another for elsewhere."""
        if token in codes or token in whole or (kind == "Marian" and token.startswith(">>")):
            return [token]
        if inner and isinstance(inner.decoder, decoders.ByteLevel) and not TAG.fullmatch(token):
            # With no space in it, an accented token would be decoded as if its letters were bytes.
            return [f" {token}", token] if inner.decoder.decode([token]) == token else [f" {token}"]
        if not (unigram or kind in ("Marian", "M2M100")):
            return [token]
        # M2M100's vocab.json cannot grow, so a piece is numbered as an added token, which no text may spell.
        return [f"▁{token}"] if TAG.fullmatch(token) or kind == "M2M100" else [f"▁{token}", token]

    lacking = [token for token in tokens if not ids.keys() & {forms(token)[0], f"Ġ{token}"}]
    new = list(dict.fromkeys(form for token in lacking for form in forms(token) if form not in ids))
    if not new:
        return dict(files), 0
    if kind == "Marian":
        return _marian_with(files, new, [piece for piece in new if not piece.startswith(">>")], whole=True)

    changed, numbered = dict(files), {token: i for i, token in enumerate(new, max(ids.values()) + 1)}
    if kind == "M2M100":
        [name] = M2M100Tokenizer.models
        changed[name] = _model_with(files[name], [piece for piece in new if piece not in codes], whole=True)
    elif inner:
        if unigram:
            inner = _in_model(inner, new, whole=True)
            numbered = {token: i for token, i in numbered.items() if token in codes}
        inner.add_tokens([AddedToken(token, special=token in codes, normalized=False) for token in numbered])
        changed = _with_json(files, inner)
    config = stated_in(files)
    if not inner or "added_tokens_decoder" in config:  # which transformers then trusts alone
        added |= {
            token: {"id": i, "special": token in codes, "normalized": False} for token, i in numbered.items()
        }
        config["added_tokens_decoder"] = {
            described["id"]: {"content": token} | {key: described[key] for key in _FLAGS if key in described}
            for token, described in added.items()
        }
        changed["tokenizer_config.json"] = json.dumps(config, indent=2).encode()
    return changed, len(new)


def _in_model(inner: tokenizers.Tokenizer, pieces: Sequence[str], *, whole: bool) -> tokenizers.Tokenizer:
    """Adds pieces to the subword model: as likely as can be if `whole`, and otherwise the rarest."""
    described = json.loads(inner.to_str())
    vocabulary = described["model"]["vocab"]
    added = sorted((token["id"], token["content"]) for token in described["added_tokens"])
    following = [*(token for i, token in added if i >= len(vocabulary)), *pieces]
    if isinstance(vocabulary, dict):
        vocabulary |= {piece: i for i, piece in enumerate(following, len(vocabulary))}
    else:
        score = 0.0 if whole else min(score for _, score in vocabulary)
        vocabulary += [[piece, score] for piece in following]
    return tokenizers.Tokenizer.from_str(json.dumps(described))


def _with_json(files: Files, inner: tokenizers.Tokenizer) -> dict[str, bytes]:
    """Replaces tokenizer.json, and drops the vocabulary's other forms, which would be out of date."""
    kept = {name: content for name, content in files.items() if name not in _OLDER_FORMS}
    return kept | {"tokenizer.json": inner.to_str().encode()}


def _marian_with(
    files: Files, tokens: Sequence[str], pieces: Sequence[str], *, whole: bool
) -> tuple[dict[str, bytes], int]:
    """Numbers new `tokens` in Marian's vocabulary, and teaches SentencePiece the `pieces` among them."""
    ids, _ = MarianTokenizer.numbering(files)
    new = {token: i for i, token in enumerate((token for token in tokens if token not in ids), len(ids))}
    taught = {name: _model_with(files[name], pieces, whole=whole) for name in MarianTokenizer.models}
    return {**files, **taught, "vocab.json": json.dumps(ids | new).encode()}, len(new)


def _model_with(saved: bytes, pieces: Sequence[str], *, whole: bool) -> bytes:
    model = _parsed(saved)
    known, rarest = {piece.piece for piece in model.pieces}, min(piece.score for piece in model.pieces)
    for piece in pieces:
        if piece not in known:
            model.pieces.add(piece=piece, **{"type": "USER_DEFINED"} if whole else {"score": rarest})
    return model.SerializeToString()
