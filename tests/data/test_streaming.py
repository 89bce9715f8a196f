"""Raw text: its files, its splits, and its stream of batches."""

import contextlib
import itertools
import random
import re
from collections import Counter

import numpy as np
import pytest

from s2sjax import UserError, files
from s2sjax.data.config import DataConfig
from s2sjax.data.denoising import Denoising
from s2sjax.data.formats import shards
from s2sjax.data.formats.shards import Reading, Shard
from s2sjax.data.splits import read_splits
from s2sjax.data.text_batches import TextBatches, encode_documents
from s2sjax.data.tokenizers.base import sentinel_names
from s2sjax.data.tokenizers.config import TokenizerConfig
from tests.data.shards import SUFFIXES, write_shard
from tests.data.test_denoising import restored
from tests.jobs import write_pairs

_draw, _numbers = random.Random(0), itertools.count()
# No word occurs twice, so each shows where a row was read.
DOCUMENTS = [" ".join(f"é{next(_numbers)}" for _ in range(_draw.choice([1, 3, 9, 40]))) for _ in range(600)]
TOKENIZER = TokenizerConfig(kind="word", vocab_size=20_000).train(DOCUMENTS, tokens=sentinel_names(100))


def corpus(text, **keys):
    return read_splits(DataConfig.parse({"train": {"text": text, "length": 16, **keys}})).texts.train[0]


def documents(own):
    return [text for stripe in own.stripes() for text in stripe]


def batches(own, rows=6, objective="span-corruption", **keys):
    denoising = Denoising(own.config.updated(objective=objective), TOKENIZER)
    lengths = denoising.source_length, denoising.target_length
    return TextBatches(own, TOKENIZER, denoising, rows=rows, lengths=lengths, **keys)


def read(stream, steps, own=(0,), parts=1, positions=None):
    with stream.reading(own, parts, positions or {}) as next_batch:
        return [next_batch(step) for step in steps]


def texts_of(batch):
    rows = ([side.ids[row, side.mask[row]][:-1] for side in batch[:2]] for row in range(len(batch.seeds)))
    return [restored(source, target, TOKENIZER.sentinels) for source, target in rows]


@pytest.fixture(scope="module", params=SUFFIXES)
def folder(request, tmp_path_factory):
    """The documents in one large shard and three small ones."""
    folder = tmp_path_factory.mktemp("shards")
    for number, (start, end) in enumerate(itertools.pairwise([0, 500, 560, 599, 600])):
        write_shard(folder / f"{number}{request.param}", DOCUMENTS[start:end])
    return folder


def test_the_blocks_of_a_corpus_hold_each_document_once(folder):
    own = corpus(folder)
    assert len(own) > 12 and documents(own) == DOCUMENTS
    found = [text for block in range(len(own)) for stripe in own.read(own[block]) for text in stripe]
    assert Counter(found) == Counter(DOCUMENTS)


def test_a_stream_resumes_with_the_same_batches_on_other_hosts(folder):
    stream = batches(corpus(folder), rows=5, multiple=3)
    whole = read(stream, range(60))
    for stop in (1, 37):
        parts = [read(stream, range(stop, 60), [host], 3, whole[stop - 1][1]) for host in range(3)]
        for (batch, positions), *shares in zip(whole[stop:], *parts, strict=True):
            joined = [
                np.concatenate(each)
                for each in zip(*([*s.source, *s.target, s.seeds] for s, _ in shares), strict=True)
            ]
            np.testing.assert_equal(joined, [*batch.source, *batch.target, batch.seeds])
            assert {lane: at for _, own in shares for lane, at in own.items()} == positions


def test_a_shard_that_is_cut_off_is_named(folder, tmp_path):
    whole = next(folder.glob("0.*"))
    (cut := tmp_path / whole.name).write_bytes(whole.read_bytes()[:-7])
    with pytest.raises(UserError, match=re.escape(str(cut))):
        # Plain text is cut in the middle of a letter, and a compressed file shows it only at its end.
        cut.write_bytes(whole.read_bytes().rpartition(b"\xa9")[0]) if cut.suffix == ".txt" else None
        opened = corpus(cut)
        assert files.is_compressed(str(cut))
        documents(opened)


def test_damage_in_the_middle_of_a_tfrecord_is_never_skipped(tmp_path):
    path = write_shard(tmp_path / "a.tfrecord", DOCUMENTS[:12])
    content, reading = path.read_bytes(), Reading(100)
    for place in range(0, len(content), 7):
        path.write_bytes(content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :])
        shard = Shard.of(str(path), len(content))
        with pytest.raises(UserError, match="cut off or damaged"):
            [list(reading.stripes(shard, range(n, n + 1))) for n in range(reading.count(shard))]


@pytest.mark.parametrize("suffix", [".txt", ".txt.gz"])
@pytest.mark.parametrize("line", [" ".join(DOCUMENTS), "猫が好き" * 2000], ids=["spaced", "unspaced"])
def test_an_endless_line_is_cut_between_words_or_else_characters(line, suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_LONGEST_LINE", 3000)
    own = corpus(write_shard(tmp_path / f"a{suffix}", ["first", line, "last"]))
    found = documents(own)
    assert "".join(found) == f"first{line}last" and max(map(len, found)) < 4200
    assert " " not in line or " ".join(found).split() == ["first", *line.split(), "last"]
    by_block = [text for block in range(len(own)) for stripe in own.read(own[block]) for text in stripe]
    assert Counter(by_block) == Counter(found)


def test_an_epoch_has_each_token_once_in_full_rows_and_the_next_has_other_rows_and_noise(tmp_path):
    own = corpus(write_shard(tmp_path / "a.txt", DOCUMENTS), length=32)
    ids = encode_documents(TOKENIZER, DOCUMENTS).tolist()
    rows = [row for batch, _ in read(batches(own, rows=1), range(500)) for row in texts_of(batch)]
    stream = [token for row in rows for token in row]
    edge = 500  # tokens, in the rows that are shuffled across the end of an epoch
    assert len({*stream[: len(ids) - edge]}) == len(ids) - edge and {*stream[: len(ids) + edge]} == {*ids}
    assert stream[:edge] != ids[:edge]
    assert np.mean([*map(len, rows)]) > 0.9 * max(map(len, rows))
    following = dict(itertools.pairwise(ids))
    assert np.mean([following.get(a) == b for row in rows for a, b in itertools.pairwise(row)]) > 0.99
    assert len({*map(tuple, rows)}) > 0.9 * len(rows)


def test_the_noise_depends_on_the_seed_and_the_step_alone(tmp_path):
    own = corpus(write_shard(tmp_path / "a.txt", DOCUMENTS))

    def first(step, **keys):
        return read(batches(own, **keys), [step])[0][0]

    np.testing.assert_equal(first(0), first(0))
    assert texts_of(first(0)) == texts_of(first(1)) != texts_of(first(0, seed=1))
    assert (first(0).source.ids != first(1).source.ids).any()


def test_a_host_opens_only_its_share_and_a_resumed_one_nothing_that_it_has_finished(tmp_path, monkeypatch):
    for number in range(60):
        write_shard(tmp_path / f"{number}.txt", [" ".join(DOCUMENTS[10 * number :][:10])])
    stream, opened = batches(corpus(tmp_path, length=32), rows=2), []

    @contextlib.contextmanager
    def noting(path, **keys):
        opened.append(path)
        with files.open_bytes(path, **keys) as file:
            yield file

    def opens(*arguments):
        opened.clear()
        *_, (_, positions) = read(stream, *arguments)
        return list(dict.fromkeys(opened)), positions

    monkeypatch.setattr(shards, "open_bytes", noting)
    (first, positions), (second, _) = (opens(range(40), [host], 2) for host in range(2))
    assert len(first) > 8 and not {*first} & {*second}
    assert not {*first[:6]} & {*opens([40], [0], 2, positions)[0]}


def test_small_files_are_joined_into_full_rows(tmp_path):
    for number, text in enumerate(DOCUMENTS[:200]):
        write_shard(tmp_path / f"{number}.txt", [text])
    filled = [
        batch.source.mask.mean() for batch, _ in read(batches(corpus(tmp_path, length=64), 2), range(20))
    ]
    assert np.mean(filled) > 0.85


def test_a_folder_or_a_pattern_gives_its_files_without_notes_and_hidden_ones(tmp_path, monkeypatch):
    (root := tmp_path / "c4 [en]/inner").mkdir(parents=True)
    for name in ("b.txt", "inner/a.txt", "README.md", ".hidden.txt", "_SUCCESS"):
        write_shard(root.parent / name, [name])
    monkeypatch.chdir(root.parent)
    assert documents(corpus(root.parent)) == documents(corpus("**/*.txt")) == ["b.txt", "inner/a.txt"]
    assert documents(corpus(["inner", "*", "b.txt"])) == ["inner/a.txt", "b.txt"]


def test_text_as_windows_or_an_old_mac_saves_it_reads_the_same(tmp_path):
    (tmp_path / "a.txt").write_bytes("\r\n".join(DOCUMENTS).encode("utf-8-sig"))
    (tmp_path / "b.txt").write_bytes("\r".join(DOCUMENTS).encode("cp1252"))
    assert documents(corpus(tmp_path / "a.txt")) == DOCUMENTS
    assert documents(corpus(tmp_path / "b.txt", encoding="cp1252")) == DOCUMENTS


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("*.parquet", None, r"\*\.parquet matches no file"),
        ("a.txt", b"\n \n", r"a\.txt holds no text"),
        ("a.txt", b"caf\xe9 au lait", r"a\.txt, byte 3: not utf-8 text"),
        ("a.txt", "text".encode("utf-16-le"), r"a\.txt, byte 1: a NUL"),
        ("a.json", b'[\n{"text": "a"}\n]', r"a\.json, byte 0: the line is not a whole JSON object"),
        ("a.jsonl", b'{"text": "a"}\n{"body": "b", "n": 1}', "byte 14: no text field 'text'; .* from body$"),
        ("a.parquet", b"text", r"a\.parquet is damaged or not Parquet"),
        ("a.json.gz", b"text", r"a\.json\.gz cannot be read"),
        ("a.jsonl.zst", b"text", r"a\.jsonl\.zst cannot be streamed"),
    ],
)
def test_a_corpus_that_cannot_be_read_is_named_before_any_batch(name, content, message, tmp_path):
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        corpus(tmp_path / name)


def test_training_text_lacks_the_files_and_the_texts_of_every_held_out_set(tmp_path):
    write_shard(tmp_path / "train.txt", DOCUMENTS)
    data = {
        "train": {"text": tmp_path / "*.txt"},
        "valid": {"text": write_shard(tmp_path / "valid.txt", [DOCUMENTS[0].upper(), "other"])},
        "test": write_pairs(tmp_path / "test.tsv", [DOCUMENTS[1:3]]) | {"prefix": "say: "},
        "avoid": [
            write_pairs(tmp_path / "later.tsv", [DOCUMENTS[3:5]]),
            {"text": write_shard(tmp_path / "later.jsonl", [f"{DOCUMENTS[5]}!"])},
        ],
    }
    splits = read_splits(DataConfig.parse(data))
    assert documents(splits.texts.train[0]) == DOCUMENTS[6:] and "left out" in splits.warnings[0]
    overlapping = read_splits(DataConfig.parse(data | {"drop_overlap": False})).texts.train[0]
    assert documents(overlapping)[:4] == [*DOCUMENTS[:3], DOCUMENTS[6]]
    pairs = write_pairs(tmp_path / "train.tsv", [("a b", DOCUMENTS[3]), ("c d", "e f")])
    assert [*read_splits(DataConfig.parse({"train": pairs, "avoid": data["avoid"][0]})).train] == [
        ("c d", "e f")
    ]
    with pytest.raises(UserError, match="holds no text but what is held out"):
        read_splits(DataConfig.parse({"train": data["valid"], "valid": data["valid"]}))


def test_held_out_pairs_do_not_come_back_as_text_nor_held_out_text_as_pairs(tmp_path):
    (tmp_path / "all").mkdir()
    (tmp_path / "all/valid.jsonl").write_text('{"source": "one two", "target": "eins zwei"}')
    write_shard(tmp_path / "all/licenses.txt", ["kept", "7\tOne two.\tEins zwei."])
    pairs = write_pairs(
        tmp_path / "train.tsv", [("a b", DOCUMENTS[0]), ("c d", "e f"), (DOCUMENTS[1], "g h")]
    )
    data = {
        "train": [{"text": tmp_path / "all"}, pairs],
        "valid": [
            {"path": tmp_path / "all/valid.jsonl"},
            {"text": write_shard(tmp_path / "a.txt", DOCUMENTS[:1])},
        ],
        "avoid": {"text": write_shard(tmp_path / "b.txt", DOCUMENTS[1:2])},
    }
    splits = read_splits(DataConfig.parse(data))
    assert documents(splits.texts.train[0]) == ["kept"] and [*splits.train] == [("c d", "e f")]


def test_a_large_compressed_file_that_many_lanes_share_gets_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr("s2sjax.data.text_corpus._LARGE_SHARD", 1000)
    for name, expected in (("a.txt.gz", 1), ("a.txt", 0)):
        data = {"train": {"text": write_shard(tmp_path / name, DOCUMENTS), "length": 16}}
        assert (
            sum("split or decompressed" in each for each in read_splits(DataConfig.parse(data)).warnings)
            == expected
        )


def test_a_hold_out_takes_documents_from_all_over_the_text(folder):
    data = {"train": {"text": folder, "length": 16}, "hold_out": {"valid": 50, "test": 20}}
    texts = read_splits(DataConfig.parse(data)).texts
    valid, test = (texts.held_out[split][0].documents for split in ("valid", "test"))
    assert (len(valid), len(test)) == (50, 20) and np.ptp([*map(DOCUMENTS.index, valid)]) > 300
    assert Counter([*documents(texts.train[0]), *valid, *test]) == Counter(DOCUMENTS)
    with pytest.raises(UserError, match="asks for 600 of only 600 documents"):
        read_splits(DataConfig.parse(data | {"hold_out": {"valid": 600}}))


def test_text_that_spells_a_sentinel_is_not_one():
    ids = encode_documents(TOKENIZER, ["é1 <extra_id_0>", "é2"])
    assert TOKENIZER.decode(ids) == "é1 <unk> é2"
