"""What a run settles from its pairs, and that a stored run keeps what it began with."""

import itertools
import logging
import random
import shutil

import pytest

from s2sjax.data.corpus import Direction
from s2sjax.data.pairs import Pairs, Part
from s2sjax.demo.grammar import make_pairs
from s2sjax.inference.config import DecodeConfig
from s2sjax.runs.folder import RunFolder
from s2sjax.training import vocabulary
from s2sjax.training.inferred import settled
from s2sjax.training.resumption import as_stored
from s2sjax.training.run_config import RunConfig
from s2sjax.training.start import first_model
from s2sjax.training.task_kind import TaskKind, task_kind
from tests.jobs import STACK, contents, train

FRENCH = make_pairs(200)
DIGITS = [" ".join(random.Random(seed).choices("0123456789", k=6)) for seed in range(100)]
LETTERS = [" ".join(random.Random(seed).choices("abcdefghij", k=6)) for seed in range(100)]
CONFIG = {"data": {"train": {"path": "pairs.tsv"}}, "model": {"width": 8, "encoder": STACK, "decoder": STACK}}
WORDS = {
    "en": ("The teacher|The doctor|My friend|Our child", "apples|bread|fish|tea|rice", "{} buys {}."),
    "zh": ("老师|医生|我的朋友|我们的孩子", "苹果|面包|鱼|茶|大米", "{}买了{}。"),
    "ja": ("先生|医者|私の友だち|うちの子", "りんご|パン|魚|お茶|お米", "{}は{}を買います。"),
    "ru": ("Учитель|Врач|Мой друг|Наш сын", "яблоки|хлеб|рыбу|чай|рис", "{} покупает {}."),
    "da": ("Læreren|Lægen|Min ven|Vores barn", "æbler|brød|fisk|te|ris", "{} køber {} i dag."),
    "nb": ("Læreren|Legen|Min venn|Vårt barn", "epler|brød|fisk|te|ris", "{} kjøper {} i dag."),
}


def said(language):
    people, things, frame = WORDS[language]
    return list(itertools.starmap(frame.format, itertools.product(people.split("|"), things.split("|"))))


def paired(sources, targets):
    return list(zip(sources, targets, strict=False))


ENGLISH = [source for source, _ in FRENCH]
TRANSLATIONS = {
    "french": FRENCH,
    "markup": [(f"<b>{a}</b> {{name}}", f"<b>{b}</b> {{name}}") for a, b in FRENCH],
    "capitals": [(a.upper(), b.upper()) for a, b in FRENCH],
    "own tags": [p for a, b in FRENCH for p in ((f"<2fr> {a}", b), (f"<2en> {b}", a))],
    **{
        f"{a}-{b}": paired(said(a), said(b))
        for a, b in (("en", "zh"), ("ja", "en"), ("zh", "ja"), ("ru", "en"))
    },
}
OTHERS = {
    "dialogue": paired(ENGLISH, ENGLISH[1:]),
    "chinese dialogue": paired(said("zh"), said("zh")[7:]),
    "templates": [(f"What do you think of item {n}?", f"That would be fine, {n} thanks.") for n in range(50)],
    "compression": [(b, " ".join(b.split()[:4])) for _, b in FRENCH],
    "summary in another language": [(" ".join([a] * 6), b) for a, b in FRENCH],
    "digits": [(text, text[::-1]) for text in DIGITS],
    "letters": [(text, text.translate(str.maketrans("abcdefghij", "klmnopqrst"))) for text in LETTERS],
    "backwards": [(text, text[::-1]) for text in ENGLISH],
    "labels": [(text, ("très bien", "pas bien")[len(text) % 2]) for text in ENGLISH],
    "sql": [(text, f"SELECT nom FROM table{n} LIMIT {n}") for n, text in enumerate(ENGLISH)],
    "python": [(text, f"print(valeurs{n}.keys())") for n, text in enumerate(ENGLISH)],
    "shell": [(text, f"grep -r motif{n} dossier") for n, text in enumerate(ENGLISH)],
}


@pytest.mark.parametrize("name", [*TRANSLATIONS, *OTHERS])
def test_only_single_sentences_in_two_languages_make_a_run_a_translator(name, caplog):
    caplog.set_level(logging.INFO, "s2sjax")
    decode = settled(RunConfig.parse(CONFIG), Pairs((TRANSLATIONS | OTHERS)[name])).decode
    assert decode == ({"translation": True} if name in TRANSLATIONS else {})
    assert caplog.text.count("decode.translation: true") == (name in TRANSLATIONS)


def test_each_direction_is_judged_alone_and_named_languages_may_be_close():
    parts = [Part(Direction("a"), 200), Part(Direction("b"), 200)]
    assert task_kind(Pairs([*FRENCH, *(pair[::-1] for pair in FRENCH)], parts)) is TaskKind.SENTENCES
    assert task_kind(Pairs([*FRENCH, *OTHERS["compression"]], parts)) is TaskKind.OTHER
    assert task_kind(Pairs(paired(said("da"), said("nb"))), "da", "nb") is TaskKind.SENTENCES
    assert task_kind(Pairs((f"{a}. {a}.", f"{b}. {b}.") for a, b in FRENCH)) is TaskKind.PARAGRAPHS


def test_what_the_user_sets_stays():
    config = RunConfig.parse(CONFIG | {"decode": {"translation": False}, "tokenizer": {"normalize": True}})
    assert settled(config, Pairs((a, b + "\n.") for a, b in FRENCH)) == config


@pytest.mark.parametrize("stored", [{"translation": True}, {}])
def test_a_stored_run_takes_its_first_config_again_and_gains_no_key(trained, tmp_path, stored):
    run = RunFolder(shutil.copytree(trained, tmp_path / "run"))
    config = run.read_config()
    assert config["decode"] == {"translation": True} and config["tokenizer"]["normalize"] is True
    run.write_config(config | {"decode": stored})
    before = contents(run.path)
    assert train(config | {"decode": {}, "tokenizer": {"kind": "word"}}, run.path)["steps"] == 150
    assert contents(run.path) == before


@pytest.mark.parametrize("kind", ["bpe", "word"])
def test_a_new_tokenizer_keeps_the_tabs_and_line_breaks_of_its_targets(kind):
    pairs = Pairs([*FRENCH, ("if", text := "si chat:\n\tle chien\n    fin")])
    config = settled(RunConfig.parse(CONFIG | {"tokenizer": {"kind": kind}}), pairs)
    tokenizer = vocabulary.new_tokenizer(config, pairs)
    assert tokenizer.decode(tokenizer.encode_targets([text])[0]) == text


def test_a_new_tokenizer_has_the_characters_that_its_sample_lacks(monkeypatch):
    monkeypatch.setattr(vocabulary, "_SAMPLE_CHARACTERS", 1000)
    pairs = Pairs([*FRENCH, *(("cat", f"chat {chr(0x4E00 + n)}") for n in range(20))])
    tokenizer = vocabulary.new_tokenizer(RunConfig.parse(CONFIG), pairs)
    targets = [target for _, target in pairs]
    assert list(map(tokenizer.decode, tokenizer.encode_targets(targets))) == targets


def test_documents_are_not_left_out_for_their_length_unless_the_config_says_so():
    pairs = Pairs((f"{a} " * 60, b) for a, b in FRENCH)
    assert settled(RunConfig.parse(CONFIG), pairs).data.max_length == 1024
    assert settled(RunConfig.parse(CONFIG), Pairs(FRENCH)).data.max_length == 256
    own = CONFIG | {"data": CONFIG["data"] | {"max_length": 256}}
    assert settled(RunConfig.parse(own), pairs).data.max_length == 256


def test_a_fine_tune_with_no_schedule_gets_a_short_one_and_a_stored_one_keeps_its_own(trained):
    sections = {"model": {"pretrained": str(trained)}, "train": {"warmup_steps": 1}, "decode": {"alpha": 2}}
    new = settled(config := RunConfig.parse(CONFIG | sections), Pairs(FRENCH))
    assert (new.train.steps, new.train.learning_rate, new.train.warmup_steps) == (30, 3e-4, 1)
    old = config.stored()
    old["model"]["add_characters"] = False
    for stored in (new.stored(), old):
        assert as_stored(config, RunConfig.parse(stored)).stored() == stored


def test_targets_far_longer_than_their_sources_raise_the_default_limit(tmp_path):
    config = RunConfig.parse(CONFIG | {"tokenizer": {"kind": "word"}})
    bundle, files = first_model(config, [("write", "la " * 79)] * 10, RunFolder(tmp_path))
    assert (
        DecodeConfig.layered(*bundle.defaults).max_length == 100 and b"100" in files["pretrained/origin.json"]
    )
