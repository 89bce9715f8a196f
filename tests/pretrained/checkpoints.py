"""Small random checkpoints of each family, made and run by transformers."""

import io
import json

import sentencepiece
import tokenizers
import torch
import transformers

from s2sjax.demo.grammar import make_pairs

PAIRS = make_pairs(400, seed=2)
SOURCES = [pair.source for pair in PAIRS[:24]]
# Those that are told their languages, and their codes for German and French.
CODES = {"mbart": ("de_DE", "fr_XX"), "mbart-50": ("de_DE", "fr_XX"), "m2m100": ("de", "fr")}
CODES |= {"nllb": ("deu_Latn", "fra_Latn")}
FAMILIES = ["t5", "t5-1.1", "mt5", "byt5", "bart", "marian", *CODES]

_T5 = {"d_model": 16, "d_kv": 5, "d_ff": 24, "num_heads": 3, "num_layers": 2, "decoder_start_token_id": 0}
_T5 |= {"relative_attention_num_buckets": 8, "relative_attention_max_distance": 12}
_BART = {"d_model": 16, "max_position_embeddings": 64} | {
    f"{half}_{key}": value
    for half in ("encoder", "decoder")
    for key, value in (("layers", 2), ("attention_heads", 2), ("ffn_dim", 24))
}


def _json_tokenizer(specials, template):
    inner = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    inner.pre_tokenizer, inner.decoder = (
        tokenizers.pre_tokenizers.Metaspace(),
        tokenizers.decoders.Metaspace(),
    )
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=90, special_tokens=specials, show_progress=False)
    inner.train_from_iterator([text for pair in PAIRS for text in pair], trainer)
    ids = [(token, i) for i, token in enumerate(specials)]
    inner.post_processor = tokenizers.processors.TemplateProcessing(template, special_tokens=ids)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="<pad>", eos_token="</s>")


def _sentencepiece(path, texts=None, size=70, **settings):
    """Returns its pieces, but for the three special ones."""
    texts, saved = texts or [text for pair in PAIRS for text in pair], io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=saved, vocab_size=size, minloglevel=2, **settings
    )
    path.write_bytes(saved.getvalue())
    return sentencepiece.SentencePieceProcessor(model_proto=saved.getvalue()).id_to_piece([*range(3, size)])


def _write_numbering(path, pieces):
    path.write_text(json.dumps({piece: i for i, piece in enumerate(dict.fromkeys(pieces))}))


def _marian_tokenizer(folder):
    sources, targets = zip(*PAIRS, strict=True)
    pieces = _sentencepiece(folder / "source.spm", sources) + _sentencepiece(folder / "target.spm", targets)
    _write_numbering(folder / "vocab.json", ["</s>", "<unk>", ">>fr<<", *pieces, "<pad>"])
    return transformers.MarianTokenizer(
        *(str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    )


def _published_tokenizer(family, folder):
    """Writes the files that this family is published with, which are older than transformers' own."""
    settings, model = {}, folder / "sentencepiece.bpe.model"
    if family == "mt5":
        _sentencepiece(folder / "spiece.model", pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
        kind, settings = "T5", {"extra_ids": 0}
    elif family == "byt5":
        kind, sentinels = "ByT5", [f"<extra_id_{i}>" for i in range(125)]
        settings = {"extra_ids": 125, "additional_special_tokens": sentinels}
    elif family.startswith("mbart"):
        _sentencepiece(model)
        kind = "MBart" if family == "mbart" else "MBart50"
    else:
        pieces = _sentencepiece(model, size=90, model_type="bpe")
        kind = "Nllb" if family == "nllb" else "M2M100"
    if family == "m2m100":
        _write_numbering(folder / "vocab.json", ["<s>", "<pad>", "</s>", "<unk>", *sorted(pieces)])
        codes = transformers.models.m2m_100.tokenization_m2m_100.FAIRSEQ_LANGUAGE_CODES["m2m100"]
        settings = {"additional_special_tokens": [f"__{code}__" for code in codes]}
    if family == "nllb":
        settings = {"extra_special_tokens": transformers.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES}
    settings["tokenizer_class"] = f"{kind}Tokenizer"
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return getattr(transformers, f"{kind}Tokenizer").from_pretrained(folder)


def _gemma_tokenizer():
    """Gemma's: BPE that falls back on bytes, with no space before the text and no end token after it."""
    learnt = json.loads(_json_tokenizer(["<unk>"], "$A").backend_tokenizer.to_str())["model"]
    turns = ["<start_of_turn>", "<end_of_turn>"]
    pieces = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", *turns, *list(learnt["vocab"])[1:]]
    pieces += [f"<0x{byte:02X}>" for byte in dict.fromkeys("猫ő\n".encode())]
    return transformers.GemmaTokenizer(
        vocab={piece: i for i, piece in enumerate(pieces)},
        merges=list(map(tuple, learnt["merges"])),
        extra_special_tokens=turns,
        add_bos_token=True,
        padding_side="right",
    )


def _gemma_config(vocab_size):
    """Its halves differ in every size, and its windows and caps are small enough to matter."""
    both = {"vocab_size": vocab_size, "eos_token_id": [1, 6], "max_position_embeddings": 64}
    keys = "hidden_size intermediate_size num_attention_heads num_key_value_heads head_dim sliding_window"
    keys += " query_pre_attn_scalar attn_logit_softcapping rope_theta"
    encoder, decoder = (
        both | dict(zip(keys.split(), sizes, strict=True)) | {"num_hidden_layers": 2}
        for sizes in ((24, 20, 2, 1, 6, 3, 9, 3.0, 50.0), (16, 28, 4, 2, 8, 4, 5, 2.0, 200.0))
    )
    decoder |= {"layer_types": ["full_attention", "sliding_attention"], "final_logit_softcapping": 6.0}
    return transformers.T5GemmaConfig(encoder=encoder, decoder=decoder, vocab_size=vocab_size)


def _describe(family, folder):
    """The tokenizer and the config."""
    newer = _T5 | {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1}
    if family == "t5gemma":
        return (tokenizer := _gemma_tokenizer()), _gemma_config(len(tokenizer))
    if family.startswith("t5") or family == "umt5":
        tokenizer = _json_tokenizer(["<pad>", "</s>", "<unk>"], "$A </s>")
        if family == "umt5":
            return tokenizer, transformers.UMT5Config(vocab_size=96, **newer | {"num_decoder_layers": 2})
        return tokenizer, transformers.T5Config(vocab_size=96, **(newer if family == "t5-1.1" else _T5))
    if family == "bart":
        tokenizer = _json_tokenizer(["<s>", "<pad>", "</s>", "<unk>"], "<s> $A </s>")
        return tokenizer, transformers.BartConfig(vocab_size=90, **_BART)
    if family == "marian":
        tokenizer = _marian_tokenizer(folder)
        pad, shape = tokenizer.pad_token_id, _BART | {"activation_function": "swish", "scale_embedding": True}
        ids = {"vocab_size": pad + 1, "pad_token_id": pad, "decoder_start_token_id": pad}
        return tokenizer, transformers.MarianConfig(**ids, **shape)
    # One layer compiles sooner, and the families above have shown how several are named.
    tokenizer, newer = _published_tokenizer(family, folder), newer | {"num_layers": 1}
    bart = _BART | {"encoder_layers": 1, "decoder_layers": 1}
    kind, shape = {
        "mt5": (transformers.MT5Config, newer),
        "byt5": (transformers.T5Config, newer),
        "mbart": (transformers.MBartConfig, bart),
        "mbart-50": (
            transformers.MBartConfig,
            bart | {"decoder_start_token_id": 2, "scale_embedding": True},
        ),
    }.get(family, (transformers.M2M100Config, bart))
    return tokenizer, kind(vocab_size=max(tokenizer.get_vocab().values()) + 1, **shape)


def make_checkpoint(family, folder):
    """Returns the model and the tokenizer that it saved. Unlike their files, they name their languages."""
    torch.manual_seed(0)
    tokenizer, config = _describe(family, folder)
    model = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    if family in ("t5-1.1", "mt5", "byt5", "umt5"):
        model.lm_head.weight = torch.nn.Parameter(torch.empty(config.vocab_size, 16))
    with torch.no_grad():
        for name, weight in model.state_dict().items():
            if not (family == "marian" and "embed_positions" in name):
                is_gain = "norm" in name and "weight" in name and family != "t5gemma"
                weight.normal_(float(is_gain), 0.4)
            if name.endswith(".q.weight"):  # T5 scales these and not its scores, which would magnify rounding
                weight *= config.d_kv**-0.5
        if family == "t5gemma":  # gains of either sign, or its tied tables would only repeat a token
            model.model.decoder.norm.weight.normal_(-1, 1)
        # So that outputs end at many different lengths.
        model.get_output_embeddings().weight[config.eos_token_id] *= 2
    model.save_pretrained(folder)
    if family not in ("mt5", "byt5", "mbart-50", "m2m100"):
        tokenizer.save_pretrained(folder)
    if family in CODES:
        tokenizer.src_lang, tokenizer.tgt_lang = CODES[family]
        code = tokenizer.convert_tokens_to_ids("__fr__" if family == "m2m100" else tokenizer.tgt_lang)
        assert code != tokenizer.unk_token_id
        key = "decoder_start_token_id" if family == "mbart" else "forced_bos_token_id"
        setattr(model.generation_config, key, code)
    return model, tokenizer


def languages(family):
    """Our options for the same languages."""
    return {"source_language": "de", "target_language": "fr"} if family in CODES else {}


def their_logits(model, tokenizer, pairs):
    """Also returns their batch."""
    batch = tokenizer(
        [p.source for p in pairs], text_target=[p.target for p in pairs], padding=True, return_tensors="pt"
    )
    with torch.no_grad():
        return model(**batch).logits.numpy(), batch


def their_outputs(model, tokenizer, sources, **settings):
    """Token ids up to and with the end token."""
    batch = tokenizer(sources, padding=True, return_tensors="pt")
    outputs = model.generate(**batch, **settings)[:, 1:]
    ends = torch.isin(outputs, torch.tensor(model.config.eos_token_id))
    return [row[past == 0].tolist() for row, past in zip(outputs, ends.cumsum(1) - ends.int(), strict=True)]
