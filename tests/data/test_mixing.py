"""Several corpora in one run: their tags, directions, shares and filters, and subword dropout."""

import collections
import itertools
import types

import numpy as np
import pytest
import sacrebleu

from s2sjax import UserError
from s2sjax.data.splits import read_splits
from s2sjax.demo.grammar import make_pairs
from s2sjax.inference.config import DecodeConfig
from s2sjax.runs.folder import RunFolder
from s2sjax.training.config_file import with_changes
from s2sjax.training.preparation import pair_batches
from s2sjax.training.resumption import check_resumable
from s2sjax.training.run_config import RunConfig
from s2sjax.training.validation import HeldOut
from s2sjax.training.vocabulary import new_tokenizer
from tests.jobs import write_pairs

PAIRS = list(dict.fromkeys(map(tuple, make_pairs(600))))[:500]


@pytest.fixture
def corpus(tmp_path):
    names = (tmp_path / f"{letter}.tsv" for letter in "abcdef")
    return lambda pairs, **keys: write_pairs(next(names), pairs) | keys


def splits_of(**data):
    return read_splits(RunConfig.parse({"data": data}).data)


def batches_of(data, kind="word", shards=1, limit=1000, members=(), **train):
    sections = {"tokenizer": {"kind": kind, "vocab_size": 200}, "train": {"batch_tokens": 600, **train}}
    config = RunConfig.parse({"data": data, **sections})
    tokenizer = new_tokenizer(config, pairs := read_splits(config.data).train)
    bundle = types.SimpleNamespace(
        tokenizer=tokenizer,
        decoding=DecodeConfig(),
        members=members,
        copies=False,
        source_limit=limit,
        target_limit=limit,
    )
    return pair_batches(config, pairs, bundle, shards), tokenizer


def sentences(tokens):
    rows = zip(tokens.ids, tokens.segments, strict=True)
    return [ids[segments == n].tolist() for ids, segments in rows for n in range(1, segments.max() + 1)]


def pairs_in(batches, tokenizer, steps):
    sides = ([sentences(side) for side in batches[step][:2]] for step in steps)
    return [tuple(map(tokenizer.decode, pair)) for side in sides for pair in zip(*side, strict=True)]


def test_an_epoch_shows_each_direction_of_each_corpus_once_behind_its_tag(corpus):
    both = corpus(PAIRS[:100], direction="both", tag="<2fr>", reverse_tag="<2en>")
    batches, tokenizer = batches_of({"train": [both, corpus(PAIRS[100:150], direction="reverse")]}, "bpe")
    expected = [pair for a, b in PAIRS[:100] for pair in ((f"<2fr> {a}", b), (f"<2en> {b}", a))]
    expected += [pair[::-1] for pair in PAIRS[100:150]]
    assert sorted(pairs_in(batches, tokenizer, range(batches.per_epoch))) == sorted(expected)
    assert tokenizer.tags == ("<2fr>", "<2en>") and tokenizer.vocab_size <= 200


@pytest.mark.parametrize(
    ("pack", "weight", "temperature", "share"),
    [(True, None, 1, 0.2), (True, None, 2, 1 / 3), (False, 3, 1, 0.75), (True, 0.1, 1, 1 / 11)],
)
def test_corpora_are_drawn_in_their_shares_and_each_goes_round_evenly(
    corpus, pack, weight, temperature, share
):
    train = [corpus(PAIRS[:100], tag="<a>", weight=weight), corpus(PAIRS[100:], tag="<b>")]
    batches, tokenizer = batches_of({"train": train, "temperature": temperature}, "bpe", pack=pack, buckets=1)
    seen = collections.Counter(pairs_in(batches, tokenizer, range(4 * batches.per_epoch)))
    counts = [[n for (source, _), n in seen.items() if source.startswith(tag)] for tag in ("<a>", "<b>")]
    assert sum(counts[0]) / seen.total() == pytest.approx(share, abs=0.01)
    assert list(map(len, counts)) == [100, 400] and all(np.ptp(own) <= 1 for own in counts)
    assert {source[:3] for source, _ in pairs_in(batches, tokenizer, range(2))} == {"<a>", "<b>"}


@pytest.mark.parametrize("pack", [False, True])
def test_a_mixed_batch_with_subword_dropout_is_a_function_of_seed_and_step_alone(corpus, pack):
    data = {"train": [corpus(PAIRS[:60], weight=3), corpus(PAIRS[60:120])], "subword_dropout": 0.2}
    walked, jumped, other = (
        batches_of(data, "bpe", pack=pack, **keys)[0] for keys in ({}, {"shards": 4}, {"seed": 1})
    )
    ours = [walked[step] for step in range(12)][10]
    assert walked.per_epoch <= 10
    shares = [jumped.share(10, [shard], 4) for shard in range(4)]
    for side in (0, 1):
        assert sentences(ours[side]) == [ids for share in shares for ids in sentences(share[side])]
        assert sentences(ours[side]) != sentences(other[10][side])


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_subword_dropout_cuts_the_same_text_anew_at_its_rate_and_spares_the_tag(corpus, kind):
    data = {"train": corpus(PAIRS[:200], tag="<2fr>"), "subword_dropout": 0.1}
    batches, tokenizer = batches_of(data, kind)
    steps = range(2 * batches.per_epoch)
    assert sorted(pairs_in(batches, tokenizer, steps)) == sorted(
        (f"<2fr> {a}", b) for a, b in PAIRS[:200] * 2
    )
    assert {ids[0] for step in steps for ids in sentences(batches[step].source)} == {tokenizer.vocab_size - 1}

    pieces = set(tokenizer.pieces(range(tokenizer.vocab_size)))
    plain = tokenizer.pieces([*itertools.chain(*tokenizer.encode_targets([b for _, b in PAIRS[:200]] * 2))])
    splittable = sum(any({p[:cut], p[cut:]} <= pieces for cut in range(1, len(p))) for p in plain)
    cut = [tuple(ids) for step in steps for ids in sentences(batches[step].target)]
    assert 0.07 < (sum(map(len, cut)) - len(plain)) / splittable < 0.15 and len(set(cut)) > 230


def test_subword_dropout_makes_no_sentence_longer_than_the_model_can_take(corpus):
    batches, _ = batches_of({"train": corpus(PAIRS[:200]), "subword_dropout": 0.9}, "bpe", limit=14)
    sides = (side for step in range(batches.per_epoch) for side in batches[step][:2])
    assert max(len(ids) for side in sides for ids in sentences(side)) == 14


@pytest.mark.parametrize("kind", ["word", "char"])
def test_subword_dropout_is_refused_where_there_are_no_subwords(corpus, kind):
    with pytest.raises(UserError, match="subword_dropout needs subwords"):
        batches_of({"train": corpus([("car pet", "carpet")]), "subword_dropout": 0.1}, kind)


@pytest.mark.parametrize("form", ["direction", "two corpora", "one file", "one file with its own tags"])
def test_a_held_out_pair_leaks_in_neither_direction(corpus, form):
    turned = [(b.upper(), a) for a, b in PAIRS]
    train = {
        "direction": corpus(PAIRS, direction="both", tag="<2fr>", reverse_tag="<2en>"),
        "two corpora": [corpus(PAIRS, tag="<2fr>"), corpus(turned)],
        "one file": corpus(PAIRS + turned),
        "one file with its own tags": corpus([(f"<2xx> {a}", b) for a, b in PAIRS + turned]),
    }[form]
    splits = splits_of(train=train, hold_out={"valid": 20, "test": 20})
    trained, held = (
        {frozenset((a.split("> ")[-1].lower(), b.lower())) for a, b in pairs}
        for pairs in (splits.train, splits.valid + splits.test)
    )
    assert not trained & held and len(trained | held) == len(PAIRS)
    assert sum(splits.left_out.values()) + len(splits.train) + len(splits.valid + splits.test) == 2 * len(
        PAIRS
    )


def test_a_run_does_not_resume_with_other_weights_tags_or_borders(corpus, tmp_path):
    values = {"data": {"train": [corpus(PAIRS[:9]), corpus(PAIRS[9:20])]}}
    first, weighted, tagged = (
        RunConfig.parse(with_changes(values, changes))
        for changes in ([], ["data.train.1.weight=2"], ["data.train.0.tag=<a>"])
    )
    folder, stored = RunFolder(tmp_path), RunConfig.parse(first.stored())
    check_resumable(folder, stored, first)
    with pytest.raises(UserError, match=r"data.train.1.weight is not set there and 2.0 here"):
        check_resumable(folder, stored, weighted)
    moved = splits_of(train=[corpus(PAIRS[:10]), corpus(PAIRS[10:20])])
    assert (
        len(
            {
                splits.hashes()["train"]
                for splits in (moved, read_splits(first.data), read_splits(tagged.data))
            }
        )
        == 3
    )
    with pytest.raises(UserError, match="from 0 to 1, not '2'"):
        with_changes(values, ["data.train.2.weight=2"])


def test_each_set_of_a_list_is_scored_alone(corpus):
    tags = {"direction": "both", "tag": "<2fr>", "reverse_tag": "<2en>"}
    config = RunConfig.parse(
        {"data": {"train": corpus(PAIRS[9:20], **tags), "test": corpus(PAIRS[:9], **tags)}}
    )
    splits, (english, french) = read_splits(config.data), zip(*PAIRS[:9], strict=True)
    outputs = [*french[:5], *english[5:], *french]
    scores = HeldOut("test", splits.by_reference("test"), config, splits.parts["test"]).score_sets(outputs)
    assert {name: own["chrf"]["score"] for name, own in scores.items()} == {
        "<2fr> b.tsv": pytest.approx(sacrebleu.corpus_chrf(outputs[:9], [french]).score),
        "<2en> b.tsv reversed": pytest.approx(sacrebleu.corpus_chrf(outputs[9:], [english]).score),
    }


def test_rows_are_not_packed_for_a_model_that_cannot_take_them(corpus):
    data, recurrent = {"train": corpus(PAIRS[:50])}, [types.SimpleNamespace(can_pack=False)]
    assert batches_of(data)[0][0].source.segments.max() > 1
    assert batches_of(data, members=recurrent)[0][0].source.segments.max() == 1
    with pytest.raises(UserError, match=r"train\.pack needs"):
        batches_of(data, members=recurrent, pack=True)


def test_drop_overlap_looks_past_tags_and_both_ways(corpus):
    tags = {"direction": "both", "tag": "<2fr>", "reverse_tag": "<2en>"}
    splits = splits_of(
        train=corpus(PAIRS[:3], **tags), test=corpus(PAIRS[:2], tag="<2fr>"), drop_overlap=True
    )
    (a, b), counts = PAIRS[2], list(splits.left_out.values())
    assert list(splits.train) == [(f"<2fr> {a}", b), (f"<2en> {b}", a)] and counts == [2, 2]


def test_filters_count_what_they_leave_out_and_judge_ratios_by_each_corpus_s_own(corpus):
    summaries = [(f"{a} " * 8 + "End.", b) for a, b in PAIRS[20:25]]
    dirty = [*PAIRS[:20], PAIRS[3], ("Paris!", "paris"), ("Rome", "Rome"), ("Hi", "a very long text " * 9)]
    train = [corpus(dirty), corpus([*summaries, summaries[0]]), corpus(PAIRS[:1], tag="<b>")]
    splits = splits_of(train=train, drop_duplicates=True, drop_copies=True, max_length_ratio=3)
    assert list(splits.train) == [*PAIRS[:20], *summaries, ("<b> " + PAIRS[0][0], PAIRS[0][1])]
    counts = {reason.split("(data.")[1].split(")")[0]: count for reason, count in splits.left_out.items()}
    assert counts == {"drop_duplicates": 2, "drop_copies": 2, "max_length_ratio": 1}
    assert len(splits_of(train=train).train) == 31


@pytest.mark.parametrize(
    ("pairs", "keys", "reason"),
    [
        ([], {}, ""),
        ([("Only a source", "")], {}, "text on both sides"),
        ([("Same", "Same")], {"drop_copies": True}, "drop_copies"),
        (PAIRS[:1], {"drop_duplicates": True}, "drop_duplicates"),
        ([("word " * 60, "mot")], {"max_length": 50}, "data.max_length"),
        ([("One <a> two", "Un deux")], {}, "the tag <a> in its own text"),
    ],
)
def test_a_corpus_with_nothing_to_train_on_is_named(corpus, pairs, keys, reason):
    with pytest.raises(UserError, match=rf"b\.tsv.*{reason}"):
        batches_of({"train": [corpus(PAIRS[:9], tag="<a>"), corpus(pairs, tag="<a>")], **keys})


@pytest.mark.parametrize(
    ("train", "keys", "message"),
    [
        ([], {}, "train lists no corpus"),
        ([{}, {"weight": 0}], {}, r"data\.train\.1\.weight: .* greater than 0"),
        ([{"weight": 2}], {"temperature": 5}, "keep one"),
        ([{"tag": "de"}], {}, "between marks"),
        ([{"tag": ["2de"]}], {}, "in quotes"),
        ([{"tag": "<s>"}], {}, "special token"),
        ([{"tag": "<a>", "direction": "both"}], {}, "needs a reverse_tag"),
        ([{"reverse_tag": "<a>"}], {}, "needs direction: both"),
        ([{"tag": "<a>"}], {"valid": {"path": "v"}}, "data.valid: v has no tag, .* are <a>"),
        ([{"tag": "<a>"}], {"test": [{"path": "t", "tag": "<b>"}]}, "data.test: t has the tag <b>"),
        ([{}], {"test": {"path": "t", "weight": 2}}, "weight is for train"),
        ([{"tag": "<p>"}], {}, "decode.prefix .* cannot hold the tag <p>"),
    ],
)
def test_a_mixture_that_makes_no_sense_is_refused(train, keys, message):
    data = {"train": [{"path": "a.tsv"} | corpus for corpus in train], **keys}
    with pytest.raises(UserError, match=message):
        RunConfig.parse({"data": data, "decode": {"prefix": "<p> "}})
