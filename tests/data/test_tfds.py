"""Real TFDS, on data sets that are prepared here. Nothing is downloaded."""

import importlib.util
import json
import shutil
import socket
import sys
import zipfile

import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader
from tensorboardX.record_writer import RecordWriter
from tensorflow_datasets.core.utils import gcs_utils

from s2sjax import UserError
from s2sjax.data.config import DataConfig
from s2sjax.data.corpus import CorpusConfig, read_pairs
from s2sjax.data.locator import Locator
from s2sjax.data.prepared import Prepared
from s2sjax.data.splits import read_splits

PAIRS = [(f"Größe {n}\nbitte", f"size {n}") for n in range(30)]


class ToyTranslate(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="de-en"),)

    def _info(self):
        features = tfds.features.Translation(languages=("de", "en"))
        return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=("de", "en"))

    def _split_generators(self, manager):
        return {"train": self._generate_examples(PAIRS[:25]), "test": self._generate_examples(PAIRS[25:])}

    def _generate_examples(self, pairs):
        return ((en, {"de": de, "en": en}) for de, en in pairs)


class ToyNested(ToyTranslate):
    def _info(self):
        text = tfds.features.Text()
        features = {
            "ask": text,
            "answer": {"text": text, "votes": np.int32},
            "tags": tfds.features.Sequence(text),
        }
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _generate_examples(self, pairs):
        return ((en, {"ask": de, "answer": {"text": en, "votes": 1}, "tags": ["a"]}) for de, en in pairs)


class ToyManual(ToyTranslate):
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Ask the publisher\nfor toy.zip."

    def _split_generators(self, manager):
        return manager.extract(manager.manual_dir / "toy.zip")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    def refuse(*address):
        pytest.fail(f"TFDS went to the network: {address}")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path


def read(name, split="train", **keys):
    return list(read_pairs(CorpusConfig.parse({"tfds": name, "split": split, **keys})))


def test_a_data_set_is_prepared_once_and_gives_what_tfds_itself_reads(capfd, caplog):
    pairs = read("toy_translate/de-en")
    assert sorted(pairs) == sorted(PAIRS[:25]) and "preparing" in caplog.text
    assert capfd.readouterr().out == ""
    caplog.clear()
    assert read("toy_translate/de-en:1.0.0", columns=["en", "de"]) == [pair[::-1] for pair in pairs]
    assert not caplog.text and capfd.readouterr() == ("", "")
    theirs = tfds.data_source("toy_translate", split="train[3:9]+test")
    assert read("toy_translate", "train[3:9]+test") == [(e["de"].decode(), e["en"].decode()) for e in theirs]


def test_a_data_set_is_prepared_as_parquet_where_there_is_no_array_record(folder, monkeypatch):
    pairs = read("toy_translate", "train[2:9]")
    monkeypatch.setitem(sys.modules, "array_record", None)  # as on macOS
    for name in ("array_record_module", "array_record_data_source"):
        monkeypatch.setattr(tfds.core.file_adapters, name, None)
    assert read("toy_translate", "train[2:9]", data_dir=folder / "mac") == pairs and len(pairs) == 7
    assert list(folder.glob("mac/**/*train.parquet*"))


def test_a_config_takes_its_splits_from_tfds():
    names = {split: {"tfds": "toy_translate/de-en", "split": split} for split in ("train", "test")}
    splits = read_splits(DataConfig.parse(names))
    assert sorted([*splits.train, *splits.test]) == sorted(PAIRS) and len(splits.test) == 5


def test_tfrecord_files_are_read_without_their_builder_or_tensorflow(folder):
    pairs = read("toy_translate")
    copy = shutil.copytree(folder / "toy_translate/de-en/1.0.0", folder / "copied/de-en/1.0.0")
    info = json.loads((copy / "dataset_info.json").read_text())
    (copy / "dataset_info.json").write_text(json.dumps(info | {"name": "copied", "fileFormat": "tfrecord"}))
    shard = copy / "copied-train.tfrecord-00000-of-00001"
    writer = RecordWriter(str(shard))
    for record in tfds.data_source("toy_translate", split="train").data_source:
        writer.write(record)
    writer.close()
    assert read("copied/de-en") == pairs and read("copied/de-en", "train[4:7]") == pairs[4:7]
    shard.write_bytes(shard.read_bytes()[:-9])
    with pytest.raises(UserError, match="cut off"):
        read("copied/de-en")


def test_any_two_text_features_can_be_chosen():
    assert sorted(read("toy_nested", "test", columns=["ask", "answer/text"])) == PAIRS[25:]


@pytest.mark.parametrize(
    ("name", "keys", "message"),
    [
        ("wmt14_translat", {}, "no data set 'wmt14_translat'.*did you mean 'wmt14_translate'"),
        ("toy_translate/fr-en", {}, "fr-en.*de-en"),
        ("toy_translate", {"split": "valid"}, "no split 'valid'; its splits are train, test"),
        ("toy_translate", {"split": None}, "go together"),
        ("toy_translate", {"columns": "en,en"}, "both source and target"),
        ("toy_translate", {"header": True}, "applies to path"),
        ("toy_nested", {}, "does not say which.*from answer/text, ask$"),
        ("toy_nested", {"columns": "ask,tags"}, "no text feature 'tags'"),
        ("toy_manual", {}, "Ask the publisher for toy.zip"),
        ("huggingface:wmt14", {}, "give NAME"),
        ("toy_translate/data_dir=elsewhere", {}, "give NAME"),
        # TFDS's own builders, whose features are checked before any download.
        ("wmt14_translate/de-en", {"columns": "en,fr"}, "no text feature 'fr'.*from de, en$"),
        ("cnn_dailymail", {"columns": "article,title"}, "from article, highlights, id, publisher$"),
    ],
)
def test_a_fault_is_one_line_that_names_the_cause(name, keys, message):
    with pytest.raises(UserError, match=message) as caught:
        read(name, **keys)
    assert "\n" not in str(caught.value)


@pytest.mark.skipif(importlib.util.find_spec("tensorflow") is not None, reason="TensorFlow is installed")
def test_a_builder_that_needs_tensorflow_says_so(folder, capfd):
    (folder / "downloads/manual").mkdir(parents=True)
    zipfile.ZipFile(folder / "downloads/manual/toy.zip", "w").close()
    with pytest.raises(UserError, match="needs the module tensorflow"):
        read("toy_manual")
    assert capfd.readouterr().out == ""


def test_look_ups_in_cloud_storage_are_turned_off(folder, monkeypatch):
    asked = []
    monkeypatch.setattr(gcs_utils, "GCS_ROOT_DIR", str(folder))
    monkeypatch.setattr(gcs_utils, "_is_gcs_disabled", False)
    monkeypatch.setattr(gcs_utils, "exists", asked.append)
    assert read("toy_translate") and not asked


def test_a_corpus_names_its_folder_and_a_prepared_one_needs_no_tfds(folder):
    (folder / "beside/own").mkdir(parents=True)
    corpus = {"tfds": "toy_translate", "split": "train[2:]", "data_dir": "own"}
    config = DataConfig.parse({"train": corpus})
    filling = Locator(folder / "beside", Prepared(str(folder / "ready"), filling=True))
    pairs = list(read_splits(config, filling).train)
    assert pairs == read("toy_translate", "train[2:]", data_dir=folder / "beside/own") and len(pairs) == 23
    assert not (folder / "toy_translate").exists()
    shutil.rmtree(folder / "beside/own")
    ready = Locator(prepared=Prepared(str(folder / "ready")))
    assert list(read_splits(config, ready).train) == pairs
    with pytest.raises(UserError, match="lacks test of toy_translate; run s2sjax prepare"):
        list(ready.read(CorpusConfig(tfds="toy_translate", split="test")))


@pytest.mark.parametrize("stored_as", ["array_record", "parquet", "tfrecord"])
def test_a_split_streams_as_raw_text(stored_as, folder):
    builder = ToyTranslate(file_format="array_record" if stored_as == "tfrecord" else stored_as)
    builder.download_and_prepare()
    split, name = "train[3:9]+test", "toy_translate"
    expected = [source for source, _ in read(name, split)]
    if stored_as == "tfrecord":  # which TFDS cannot write without TensorFlow
        copy = shutil.copytree(builder.data_dir, folder / (name := "copied/de-en") / "1.0.0")
        info = json.loads((copy / "dataset_info.json").read_text())
        (copy / "dataset_info.json").write_text(
            json.dumps(info | {"name": "copied", "fileFormat": stored_as})
        )
        for each in ("train", "test"):
            writer = RecordWriter(str(copy / f"copied-{each}.tfrecord-00000-of-00001"))
            for record in ArrayRecordReader(str(next(copy.glob(f"toy*-{each}.*")))).read_all():
                writer.write(record)
            writer.close()
    text = {"tfds": name, "split": split, "objective": "ul2", "length": 8}
    [corpus] = read_splits(DataConfig.parse({"train": text | {"column": "de"}})).texts.train
    assert [document for stripe in corpus.stripes() for document in stripe] == expected
    with pytest.raises(UserError, match="no text feature 'text'; choose with column from de, en"):
        read_splits(DataConfig.parse({"train": text}))
