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
FAMILIES = ["t5", "t5-1.1", "bart", "marian"]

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


def _marian_tokenizer(folder):
    pieces = {"</s>": None, "<unk>": None, ">>fr<<": None}
    for name, texts in zip(("source.spm", "target.spm"), zip(*PAIRS, strict=True), strict=True):
        saved = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts), model_writer=saved, vocab_size=70, minloglevel=2
        )
        (folder / name).write_bytes(saved.getvalue())
        processor = sentencepiece.SentencePieceProcessor(model_proto=saved.getvalue())
        pieces |= dict.fromkeys(processor.id_to_piece(list(range(3, 70))))
    (folder / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate([*pieces, "<pad>"])}))
    return transformers.MarianTokenizer(
        *(str(folder / name) for name in ("source.spm", "target.spm", "vocab.json"))
    )


def make_checkpoint(family, folder):
    """Returns the model and the tokenizer that it saved."""
    torch.manual_seed(0)
    if family.startswith("t5"):
        tokenizer = _json_tokenizer(["<pad>", "</s>", "<unk>"], "$A </s>")
        newer = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1}
        config = transformers.T5Config(vocab_size=96, **_T5, **(newer if family == "t5-1.1" else {}))
    elif family == "bart":
        tokenizer = _json_tokenizer(["<s>", "<pad>", "</s>", "<unk>"], "<s> $A </s>")
        config = transformers.BartConfig(vocab_size=90, **_BART)
    else:
        tokenizer = _marian_tokenizer(folder)
        pad, shape = tokenizer.pad_token_id, _BART | {"activation_function": "swish", "scale_embedding": True}
        config = transformers.MarianConfig(
            vocab_size=pad + 1, pad_token_id=pad, decoder_start_token_id=pad, **shape
        )
    model = transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
    if family == "t5-1.1":
        model.lm_head.weight = torch.nn.Parameter(torch.empty(96, 16))
    with torch.no_grad():
        for name, weight in model.state_dict().items():
            if not (family == "marian" and "embed_positions" in name):
                weight.normal_(1.0 if "norm" in name and "weight" in name else 0.0, 0.4)
        # So that outputs end at many different lengths.
        model.lm_head.weight[config.eos_token_id] *= 2
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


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
    outputs, end = model.generate(**batch, **settings)[:, 1:].tolist(), model.config.eos_token_id
    return [ids[: ids.index(end) + 1] if end in ids else ids for ids in outputs]
