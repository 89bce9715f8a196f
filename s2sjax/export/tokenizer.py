"""Any of our tokenizers as a tokenizer.json, with which the tokenizers library gives our ids and our text."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import tokenizers
from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]
from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors

from s2sjax.data.tokenizers.base import SENTINEL, Source
from s2sjax.data.tokenizers.trained import TrainedTokenizer, longest_first
from s2sjax.data.tokenizers.words import GLUE, WordTokenizer
from s2sjax.inference.task import Task
from s2sjax.interface import Specials
from s2sjax.pretrained.languages import Coded
from s2sjax.pretrained.pieces import CLOSED_UP, Added, ByteTokenizer, CheckpointTokenizer
from s2sjax.pretrained.tokenizers import JsonTokenizer, as_json

_END = "\uffff"  # of a word. Unicode sets it aside for such uses, so no text has it.
_SPACES = r"[\s\x1c-\x1f]+"  # as `str.split` finds them
_ONE_SPACE = [(" +", " "), (r"\A | \z", "")]
_T5_SPECIALS = Specials(pad=0, unknown=2, start=0, end=1)
_NEVER = -1e9  # the score of a piece that no text is to be split into


def write(task: Task, folder: Path) -> list[str]:
    """Writes tokenizer.json and its config, and returns the token of each of the model's ids."""
    ours = task.bundle.tokenizer
    theirs = _trained(ours) if isinstance(ours, TrainedTokenizer) else _pretrained(task)
    theirs.post_processor = _frame(task, theirs)
    theirs.no_padding()
    theirs.enable_truncation(task.bundle.source_limit) if task.config.truncate else theirs.no_truncation()
    (folder / "tokenizer.json").write_text(theirs.to_str(), "utf-8")
    if isinstance(ours, TrainedTokenizer):
        (folder / ours.file_name).write_bytes(ours.files[ours.file_name])

    # T5 has more rows than tokens.
    tokens = [theirs.id_to_token(i) or f"<unused_{i}>" for i in range(task.bundle.model.vocab_size)]
    for_transformers = {
        "tokenizer_class": "PreTrainedTokenizerFast",  # the one that takes tokenizer.json as it is
        "pad_token": tokens[ours.specials.pad],
        "eos_token": tokens[ours.specials.end],
        # transformers' class for T5 makes the sentinels special, so it must not split those.
        "split_special_tokens": not (theirs.get_added_tokens_decoder() or ours.specials == _T5_SPECIALS),
        "model_input_names": ["input_ids", "attention_mask"],
        "model_max_length": task.bundle.source_limit,
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(for_transformers, indent=2))
    return tokens


def _frame(task: Task, theirs: tokenizers.Tokenizer) -> processors.PostProcessor:
    """Makes the template around a source: the end token, and whatever opens it or names its language."""
    [source] = task.bundle.tokenizer.encode_sources(["a"])
    inner = theirs.encode("a", add_special_tokens=False)
    start = source.ids.index(inner.ids[0]) if not source.own_words else 0
    opening, closing = source.ids[:start], source.ids[start + len(inner) :]
    special = [{"id": f"t{i}", "ids": [i], "tokens": [theirs.id_to_token(i)]} for i in {*opening, *closing}]
    template = [*(f"t{i}" for i in opening), "$A", *(f"t{i}" for i in closing)]
    return processors.TemplateProcessing(template, special_tokens=special)


def _trained(ours: TrainedTokenizer) -> tokenizers.Tokenizer:
    """Converts the tokenizer of a new model. Special tokens go undeclared, so that text stays text."""
    pieces, (pad, unknown, start, end) = ours.pieces(range(ours.vocab_size)), ours.specials
    reading = []
    if ours.tags:  # one that touches the text gets its space
        reading += _replacing(normalizers, [(rf"\A(?>{longest_first(ours.tags)})\K(?=\S)", " ")])
    if ours.normalizes:
        reading += [normalizers.NFC(), *_replacing(normalizers, [(_SPACES, " "), *_ONE_SPACE])]
    writing = _replacing(decoders, [(_any_of(ours.pieces([pad, start, end])), "")])
    if isinstance(ours, WordTokenizer):
        theirs = _words(ours, pieces, pieces[unknown])
        joining = [(rf"\A{_END}|{GLUE}?{_END}{GLUE}|{GLUE}{_END}|{GLUE}", ""), (_END, " ")]
        writing += [decoders.Replace(Regex(r"\A"), _END), decoders.Fuse(), *_replacing(decoders, joining)]
    else:
        saved = ModelProto.FromString(ours.files[ours.file_name])
        for each in saved.pieces:  # transformers names a sentinel without the space that it takes in
            each.piece = re.sub(f"^▁(?={SENTINEL}$)", "", each.piece)
        theirs = _subwords(saved, [each.piece for each in saved.pieces], unknown)
        if rules := saved.normalizer_spec.precompiled_charsmap:  # which a user's own model may have
            reading += [
                normalizers.Precompiled(rules),
                *_replacing(normalizers, _ONE_SPACE * ours.normalizes),
            ]
        if "▁<extra_id_0>" in pieces:
            theirs.normalizer = normalizers.Sequence(
                [*theirs.normalizer, *_replacing(normalizers, [(f"▁(?={SENTINEL})", "")])]
            )
            writing += _replacing(decoders, [(rf"\A(?={SENTINEL}\z)", "▁")])
        writing += [decoders.ByteFallback()] * saved.trainer_spec.byte_fallback
        joining = [
            ("▁", " "),
            *(_ONE_SPACE if ours.normalizes else [(r"\A ", "")] * saved.normalizer_spec.add_dummy_prefix),
        ]
        writing += [decoders.Fuse(), *_replacing(decoders, joining)]
    theirs.normalizer = normalizers.Sequence([*reading, *theirs.normalizer])
    theirs.decoder = decoders.Sequence(writing)
    return theirs


def _words(ours: WordTokenizer, pieces: Sequence[str], unknown: str) -> tokenizers.Tokenizer:
    """Converts a word tokenizer: marks each token's end, then glues punctuation to what it touches."""
    theirs = tokenizers.Tokenizer(models.WordLevel({piece: i for i, piece in enumerate(pieces)}, unknown))
    letter, mark = r"[\p{L}\p{M}\p{N}]", rf"[^\p{{L}}\p{{M}}\p{{N}}{_END}]"
    in_word = f"(?<={letter}){letter}"
    stored = json.loads(ours.files[ours.file_name])
    whole = stored["whole"] if isinstance(stored, dict) else []  # added tokens, which are marked first
    in_whole = [
        f"(?<={re.escape(token[:cut])}){re.escape(token[cut:])}{_END}"
        for token in whole
        for cut in range(1, len(token))
    ]
    no_end = "|".join([r"\A", _END, f"(?<={_END})", in_word, r"(?<=\S )\S", *in_whole])
    steps = [(rf"(?!{in_word})(?:{longest_first(whole)})(?!{in_word})\K", _END)] if whole else []
    steps += [
        (f"(?!{no_end})", _END),
        (rf"(?<=\A{mark}|{_END}{mark}|{_END} {mark})(?={_END}(?! [^{_END}]|\z))", GLUE),
        (rf"(?<={_END})(?={mark}{GLUE}?{_END})", GLUE),
    ]
    theirs.normalizer = normalizers.Sequence(_replacing(normalizers, steps))
    theirs.pre_tokenizer = pre_tokenizers.Split(Regex(f"{_END} ?"), "removed")
    return theirs


def _subwords(saved: ModelProto, pieces: Sequence[str], unknown: int) -> tokenizers.Tokenizer:
    """Converts a SentencePiece model, with its pieces numbered as in `pieces`."""
    scores = {
        each.piece: each.score for each in saved.pieces if each.type in (each.NORMAL, each.USER_DEFINED)
    }
    whole = [each.piece for each in saved.pieces if each.type == each.USER_DEFINED]
    model: models.Model
    has_bytes = saved.trainer_spec.byte_fallback
    if saved.trainer_spec.model_type == saved.trainer_spec.UNIGRAM:
        model = models.Unigram([(piece, scores.get(piece, _NEVER)) for piece in pieces], unknown, has_bytes)
    else:  # BPE joins whichever neighbours make the piece with the best score
        merges = [
            (piece[:cut], piece[cut:])
            for piece in sorted(scores, key=lambda piece: -scores[piece])
            for cut in range(1, len(piece))
            if piece[:cut] in scores and piece[cut:] in scores and piece not in whole
        ]
        ids = {piece: i for i, piece in enumerate(pieces)}
        model = models.BPE(
            ids,
            merges,
            unk_token=pieces[unknown],
            fuse_unk=True,
            byte_fallback=has_bytes,
            ignore_merges=bool(whole),
        )
    theirs = tokenizers.Tokenizer(model)
    opening = [normalizers.Prepend("▁")] * saved.normalizer_spec.add_dummy_prefix
    theirs.normalizer = normalizers.Sequence([*opening, normalizers.Replace(" ", "▁")])
    # The second keeps text from being taken for a special token. No piece holds a letter and then >.
    apart = [longest_first(whole)] * bool(whole) + [r"(?<=<pad|<unk|<s|</s)(?=>)"]
    theirs.pre_tokenizer = pre_tokenizers.Split(Regex("|".join(apart)), "isolated")
    return theirs


def _pretrained(task: Task) -> tokenizers.Tokenizer:
    ours = task.bundle.tokenizer
    plain = ours.plain if isinstance(ours, Coded) else ours
    assert isinstance(plain, CheckpointTokenizer)
    if isinstance(plain, JsonTokenizer):
        theirs = as_json(plain.files)
    else:
        rows = task.bundle.model.vocab_size
        theirs = _bytes(plain) if isinstance(plain, ByteTokenizer) else _marian(plain, rows)
        tags: Added = {tag: {} for tag in plain.tags if tag.startswith(">>")}  # any other is a piece
        for token, flags in (tags | plain.added).items():
            sides = {side: bool(flags.get(side)) for side in ("lstrip", "rstrip")}
            theirs.add_tokens([AddedToken(token, normalized=False, **sides)])

    # What becomes of each added token in an output is found by trying it.
    word = plain.encode_phrase("a")
    texts = {token: task.text([*word, added["id"]], Source([])) for token, added in plain.added.items()}
    hidden = [token for token, text in texts.items() if text == task.text(word, Source([]))]
    spaced = [token for token, text in texts.items() if text.endswith(f" {token}")]
    hidden += ours.pieces([ours.specials.pad, ours.specials.start, ours.specials.end])
    rules = [(rf"(?<=\S)(?={longest_first(spaced)})", " ")] * bool(spaced)
    if isinstance(plain, ByteTokenizer) and not task.config.keep_special_tokens:
        rules += [("\ufffd", "")]  # bytes that spell nothing
    if ours.closes_up and not task.config.keep_special_tokens:
        rules += [(re.escape(text), text.strip()) for text in CLOSED_UP]
    hiding = decoders.Replace(Regex(rf"{_any_of(hidden)}|\A<unused_\d+>\z"), "")
    joining = _replacing(decoders, [*rules, (rf"\A{_SPACES}|{_SPACES}\z", "")])
    theirs.decoder = decoders.Sequence([hiding, theirs.decoder, decoders.Fuse(), *joining])
    described = json.loads(theirs.to_str())
    for token in described["added_tokens"]:
        token["special"] = token["content"] in hidden
    return tokenizers.Tokenizer.from_str(json.dumps(described))


def _bytes(ours: ByteTokenizer) -> tokenizers.Tokenizer:
    """Converts a byte tokenizer. The library spells unprintable bytes as characters past 255, in order."""
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    past = iter(sorted(char for char in alphabet if ord(char) > 255))
    pieces = ours.pieces(range(ours.vocab_size))
    ids = {piece if len(piece) > 1 or piece in alphabet else next(past): i for i, piece in enumerate(pieces)}
    theirs = tokenizers.Tokenizer(models.BPE(ids, []))
    theirs.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    theirs.decoder = decoders.ByteLevel()
    return theirs


def _marian(ours: Any, rows: int) -> tokenizers.Tokenizer:
    """Converts Marian's or M2M100's tokenizer. A piece with no row gets a later id, and reads as unknown."""
    saved = ModelProto.FromString(ours.files[ours.models[0]])
    pieces = [piece or f"<unused_{i}>" for i, piece in enumerate(ours.pieces(range(rows)))]
    pieces = [*dict.fromkeys([*pieces, *(each.piece for each in saved.pieces if each.type == each.NORMAL)])]
    theirs = _subwords(saved, pieces, ours.specials.unknown)
    rules = saved.normalizer_spec.precompiled_charsmap
    reading = [normalizers.Precompiled(rules)] if rules else []
    theirs.normalizer = normalizers.Sequence(
        [*reading, *_replacing(normalizers, _ONE_SPACE), *theirs.normalizer]
    )
    theirs.decoder = decoders.Replace("▁", " ")
    return theirs


def _any_of(tokens: Sequence[str]) -> str:
    return rf"\A(?:{longest_first(tokens)})\z"


def _replacing(stage: ModuleType, rules: Sequence[tuple[str, str]]) -> list[Any]:
    """Makes a step for each regex replacement, in a `stage` that is `normalizers` or `decoders`."""
    return [stage.Replace(Regex(pattern), text) for pattern, text in rules]
