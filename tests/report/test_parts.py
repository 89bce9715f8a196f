import pytest
import sacrebleu
import tokenizers

from s2sjax.data.tokenizers.words import WordTokenizer
from s2sjax.demo.grammar import make_pairs
from s2sjax.pretrained.hub import read_description
from s2sjax.pretrained.tokenizers import JsonTokenizer
from s2sjax.report.charts import learning_curves
from s2sjax.report.comparison import differing_keys
from s2sjax.report.history import History
from s2sjax.report.lengths import count_words, score_by_length, spread_by_length
from s2sjax.report.probe import labels
from s2sjax.report.wording import describe_run
from s2sjax.training.run_config import ScoreConfig


def test_each_band_has_sacrebleus_score_for_the_sources_that_its_label_names():
    sources, references = zip(*make_pairs(300), strict=True)
    outputs = [text if row % 3 else " ".join(text.split()[1:]) for row, text in enumerate(references)]
    bands = score_by_length(sources, [references], outputs, ScoreConfig(metrics=("bleu",)))
    assert len(bands) > 2 and sum(band.sentences for band in bands) == 300
    for band in bands:
        ends = [int(end) for end in band.label.split("–")]
        rows = [row for row, source in enumerate(sources) if ends[0] <= len(source.split()) <= ends[-1]]
        ours, theirs = [outputs[row] for row in rows], [references[row] for row in rows]
        assert band.sentences == len(rows) >= 10
        assert band.scores == {"bleu": sacrebleu.corpus_bleu(ours, [theirs]).score}
        assert band.length_ratio == len(" ".join(ours).split()) / len(" ".join(theirs).split())


@pytest.mark.parametrize(("text", "count"), [("it's a dog", 3), ("我喜欢 JAX", 4), ("بيت كبير", 2), ("", 0)])
def test_a_character_of_an_unspaced_script_counts_as_a_word(text, count):
    assert count_words(text) == count


def test_samples_are_distinct_sources_from_short_to_long():
    assert spread_by_length(["a b c", "", "a", "a", "a b"], 5) == [2, 4, 0]
    assert spread_by_length(["a " * length for length in range(1, 101)], 5) == [10, 30, 50, 70, 90]


def test_a_curve_has_a_point_for_each_step_that_logged_its_figure():
    records = [{"step": 5, "loss": 3.0}, {"step": 10, "loss": 2.0, "valid_loss": 2.5, "valid_bleu": 7.0}]
    assert [(chart.lines, chart.marked) for chart in learning_curves(records, 10)] == [
        ({"training": [(5, 3.0), (10, 2.0)], "validation": [(10, 2.5)]}, 10),
        ({"BLEU": [(10, 7.0)]}, 10),
    ]


def test_lists_of_corpora_are_compared_place_by_place():
    first, second = ({"train": [{"path": "a"}, {"path": "b", "weight": weight}]} for weight in (None, 3))
    assert differing_keys({"first": first, "second": second}) == {"train.1.weight": ["null", "3"]}


@pytest.mark.parametrize(("lora", "words"), [(None, "fine-tuned"), ({"rank": 8}, "fine-tuned with LoRA")])
def test_the_facts_say_how_a_model_was_adapted(lora, words):
    config = {"model": {"pretrained": "earlier", "lora": lora}, "train": {"steps": 5}}
    assert describe_run(History(config, [], {}, None, []))["Model"] == f"earlier, {words}"


def test_labels_spell_words_outside_the_vocabulary_and_drop_the_glue():
    tokenizer = WordTokenizer.train(["hello, you"], 10)
    [source] = tokenizer.encode_sources(["hello, Zoë"])
    assert labels(tokenizer, *source) == ["hello", ",", "Zoë", "</s>"]


def test_labels_put_a_character_together_from_its_bytes(tmp_path):
    inner = tokenizers.ByteLevelBPETokenizer()
    inner.train_from_iterator(["a café"] * 2, show_progress=False)
    inner.save(str(tmp_path / "tokenizer.json"))
    tokenizer = JsonTokenizer(read_description(tmp_path), {"eos_token_id": 1, "pad_token_id": 0})
    assert labels(tokenizer, tokenizer.encode_phrase("a café猫狗"), ()) == ["a", "▁café", *"……猫……狗"]
