from pathlib import Path

import pytest

from s2sjax import UserError
from s2sjax.training.config_file import read_config_file, with_changes
from s2sjax.training.run_config import RunConfig

BASE = {"data": {"train": {"path": "pairs.tsv"}}}
YAML_FILES = sorted((Path(__file__).parents[2] / "experiments").rglob("*.yaml"))
EXPERIMENTS = [path for path in YAML_FILES if "rows" not in read_config_file(str(path))]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["train.stpes=3"], "train: unknown key 'stpes'; did you mean 'steps'"),
        (["modle.width=3"], "did you mean 'model'"),
        (["model.dropuot=0.2"], "model: unknown key 'dropuot'; did you mean 'dropout'"),
        (["decode.beamsize=2"], "decode: unknown key 'beamsize'; did you mean 'beam_size'"),
        (["decode.num_beams=2"], "transformers' name, and here 'beam_size'"),
        (["decode.force_words=[a]"], "no equivalent, but 'target_prefix'"),
        (["decode.length_penalty=0.6"], "length_penalty is alpha here"),
        (["train.max_grad_norm=2"], "'clip_norm'"),
        (["train.steps=many"], "train.steps: .*integer.*'many'"),
        (["model.preset=tiny"], "unknown preset"),
        (["model.preset=gru-fixed-context", "model.coverage=true"], "coverage needs attention"),
        (["model.preset=gru-fixed-context", "model.pointer=true"], "pointer needs attention"),
        (["model.preset=gru-attention", "train.pack=true"], "pack needs a Transformer"),
        (
            ["model.preset=lstm-attention", "model.decoder.score=dot", "model.decoder.hidden=7"],
            "states of one size",
        ),
        (["model.width=130"], "does not divide into 4 heads"),
        (["decode.top_p=0"], "top_p: .*greater than 0"),
        (["decode.n_best=5"], "n_best 5 is above beam_size 4"),
        (["decode.strategy=greedy", "decode.top_k=5"], "top_k applies to sampling"),
        (["train.rdrop=5", "train.scheduled_sampling=0.1"], "the same inputs"),
        (["train.rdrop_from=5"], "rdrop_from needs rdrop"),
        (
            ["train.steps=5", "train.rdrop=1", "train.rdrop_from=5"],
            "rdrop_from 5 is not before the last step",
        ),
        (["train.steps=5", "train.decay_from=5"], "decay_from 5 is not before the last step"),
        (["train.decay_from=5", "train.schedule=constant"], "linear and cosine schedules, not to constant"),
        (["train.patience=2"], "needs a validation set"),
        (["train.coverage_from=2"], "needs model.coverage"),
        (["model.pretrained=a/b", "tokenizer.kind=word"], "brings its own tokenizer"),
        (["score.metrics=[blue]"], "did you mean 'bleu'"),
        (["train.steps"], "key.path=value"),
    ],
)
def test_a_config_that_makes_no_sense_is_refused_with_the_reason(changes, message):
    with pytest.raises(UserError, match=message):
        RunConfig.parse(with_changes(BASE, changes))


def test_set_keeps_plain_text_whole_and_reads_the_rest_as_yaml():
    changes = [
        "decode.prefix=summarize: ",
        "decode.target_prefix=2024-13-45",
        "train.learning_rate=1e-3",
        "train.betas=[0.8, 0.9]",
        "train.clip_norm=null",
    ]
    config = RunConfig.parse(with_changes(BASE, changes))
    assert config.decode == {"prefix": "summarize: ", "target_prefix": "2024-13-45"}
    assert (config.train.learning_rate, config.train.betas, config.train.clip_norm) == (
        0.001,
        (0.8, 0.9),
        None,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {steps: 1}\ntrain: {seed: 2}\n", "line 2: the key 'train' comes twice"),
        ("data:\n\ttrain: x\n", "line 2"),
        ("data: !!python/object/apply:os.getcwd []\n", "line 1: could not determine a constructor"),
        ("", "is not a config"),
    ],
)
def test_a_faulty_file_is_refused_by_line(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        read_config_file(str(tmp_path / "c.yaml"))


@pytest.mark.parametrize("path", EXPERIMENTS, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_an_experiment_is_valid_and_is_stored_without_loss(path):
    config = RunConfig.parse(read_config_file(str(path)))
    assert RunConfig.parse(config.stored()).stored() == config.stored()
