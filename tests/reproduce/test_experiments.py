"""Every table under experiments/, at both scales, as far as it can be checked without its corpora."""

import functools
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import jax
import jax.numpy as jnp
import pytest

from s2sjax.data.batches import Batch
from s2sjax.inference.config import DecodeConfig
from s2sjax.interface import Tokens
from s2sjax.models.build import abstract_model
from s2sjax.models.weights import named_weights, with_weights
from s2sjax.tables.custom import Custom
from s2sjax.tables.formats import as_csv, as_latex, as_markdown
from s2sjax.tables.plan import plan
from s2sjax.tables.results import Gatherer
from s2sjax.tables.run import ResultFiles
from s2sjax.tables.store import Store
from s2sjax.tables.table_file import read_table
from s2sjax.training.config import TrainConfig
from s2sjax.training.config_file import read_config_file
from s2sjax.training.run_config import RunConfig
from s2sjax.training.step import Learner

FOLDER = Path(__file__).parents[2] / "experiments"
TABLES = [
    str(path.relative_to(FOLDER)) for path in sorted(FOLDER.glob("*/*.yaml")) if "\nrows:" in path.read_text()
]


@functools.cache
def table_of(name, scale):
    return read_table(FOLDER / name, scale)


@functools.cache
def cells(name, scale="full"):
    return plan(table_of(name, scale))


@functools.cache
def runs(name, scale="full"):
    """The config that each row's first model began with, by row and column."""
    trials = {(cell.row, cell.column): cell.trial(0) for cell in cells(name, scale)}
    return {place: trial.stages[0].run for place, trial in trials.items() if trial.trainings}


@functools.cache
def outline(model, vocab_size):
    """Only shapes matter here, and most of the time would go into tracing random numbers."""
    key = jax.random.key(0)
    with (
        mock.patch("flax.nnx.Rngs", lambda **_: SimpleNamespace(params=lambda: key)),
        mock.patch("flax.nnx.initializers.xavier_uniform", lambda: jax.nn.initializers.zeros),
    ):
        return abstract_model(model.model_copy(update={"init_range": None}), vocab_size, 1)


def weights(name, column, rows=None):
    """By row."""
    models = {
        row: run for (row, each), run in runs(name).items() if each == column and row in (rows or [row])
    }
    outlines = {row: outline(run.model, run.tokenizer.vocab_size) for row, run in models.items()}
    return {row: sum(leaf.size for leaf in jax.tree.leaves(model)) for row, model in outlines.items()}


def published(name):
    rows = table_of(name, "full").rows
    return {key: row.parameters for key, row in rows.items() if row.parameters}


def shallow(model):
    """Layers are alike but for a recurrent stack's first, and one rate of dropout traces as another does."""
    most = 1 if model.can_pack else 2
    halves = {name: getattr(model, name) for name in ("encoder", "decoder")}
    changes = {name: half.updated(layers=min(half.layers, most)) for name, half in halves.items()}
    return model.model_copy(update=changes | {"dropout": 0.1 if model.dropout else 0.0})


@functools.cache
def traced(model, vocab_size):
    """The shapes of its loss, and of the logits of one step with three beams."""
    shapes = outline(model, vocab_size)

    def both(weights):
        tokens = Tokens(jnp.ones((2, 5), int), jnp.ones((2, 5), int))
        batch = Batch(tokens, tokens, jnp.zeros(2, jnp.uint32))
        loss = Learner(shapes, TrainConfig(), start=2).summed_loss(weights, batch, jnp.int32(0))
        built = with_weights(shapes, weights)
        memory = built.encode(tokens)
        return loss, built.step(memory, built.init_state(memory, 3, 8), tokens.ids[:, :3])[0].logits

    return [each.shape for each in jax.eval_shape(both, named_weights(shapes))]


@pytest.mark.parametrize("name", TABLES)
def test_every_row_at_full_scale_traces_its_loss_and_a_decoding_step(name):
    for run in runs(name).values():
        vocab = run.tokenizer.vocab_size
        assert traced(shallow(run.model), vocab) == [(), (2, 3, vocab + 5 * run.model.pointer)]
    for cell in cells(name):
        trial = cell.trial(0)
        if DecodeConfig.layered(trial.decode).replace_unknown:
            assert trial.trainings[0].run.model.has_attention


@pytest.mark.parametrize("name", TABLES)
def test_a_small_form_is_small_and_needs_no_tfds(name):
    assert not any("tfds" in str(cell.recipe.data) for cell in cells(name, "small"))
    for run in runs(name, "small").values():
        assert run.train.steps * run.train.batch_tokens < (4_000_000 if run.model.width <= 64 else 1_700_000)
        assert run.model.width <= 144 and run.tokenizer.vocab_size <= 4000


@pytest.mark.parametrize("scale", ["full", "small"])
@pytest.mark.parametrize(
    ("name", "other", "shared"),
    [
        ("vaswani2017/table2.yaml", "vaswani2017/table3.yaml", 2),
        ("luong2015/table1.yaml", "luong2015/table4.yaml", 2),
    ],
)
def test_a_papers_two_tables_share_the_models_that_they_have_in_common(name, other, shared, scale):
    keys = [
        {run.key for cell in cells(each, scale) for run in cell.trial(0).trainings} for each in (name, other)
    ]
    assert len(keys[0] & keys[1]) == shared


def test_the_best_recipes_two_configs_are_the_stages_that_its_table_measures():
    [cell] = [c for c in cells("multi30k/techniques.yaml") if (c.row, c.column) == ("rdrop", "test2016")]
    first, second = (
        RunConfig.parse(read_config_file(str(FOLDER / f"multi30k/en-de-{name}.yaml")))
        for name in ("both", "best")
    )
    for config, stage in zip((first, second), cell.trial(0).stages, strict=True):
        assert (config.tokenizer, config.train) == (stage.run.tokenizer, stage.run.train)
        assert config.data.updated(test=None) == stage.run.data
    assert first.model == cell.stage.earlier.training(0).run.model
    assert second.decode == cell.recipe.decode


def test_raffels_model_is_the_size_of_the_released_t5_base_with_or_without_pretraining():
    models = {run.model for run in runs("raffel2020/table1.yaml").values()}
    assert [sum(leaf.size for leaf in jax.tree.leaves(outline(each, 32_128))) for each in models] == [
        222_903_552
    ]


@pytest.mark.parametrize("name", TABLES)
def test_a_table_names_only_systems_and_metrics_that_are_built_in(name):
    Custom().check([*cells(name), *cells(name, "small")])


def test_wus_models_have_exactly_the_papers_weights():
    expected = {"tiny": 2_568_192, "small": 36_515_840, "base": 49_111_040}
    assert weights("wu2021/table1.yaml", "de-2016") == expected == published("wu2021/table1.yaml")


def test_sees_baseline_has_exactly_the_papers_weights_and_its_gate_256_fewer():
    ours, theirs = weights("see2017/table1.yaml", "rouge-1"), published("see2017/table1.yaml")
    assert ours["baseline"] == theirs["baseline"] == 21_499_600
    assert ours["pointer"] + 256 == theirs["pointer"] == 21_499_600 + 1153
    assert ours["coverage"] + 256 == theirs["coverage"] == 21_499_600 + 1153 + 512


def test_vaswanis_models_have_the_weights_of_their_shapes_which_are_near_the_papers_round_figures():
    theirs = published("vaswani2017/table3.yaml")
    ours = weights("vaswani2017/table3.yaml", "bleu", ["base", "big", "layers-2"])
    assert (ours["base"], ours["big"]) == (63_082_496, 214_245_376)
    assert weights("vaswani2017/table2.yaml", "en-de") == {row: ours[row] for row in ("base", "big")}
    assert set(weights("decoding/strategies.yaml", "bleu").values()) == {ours["base"]}
    assert ours == pytest.approx({row: theirs[row] for row in ours}, rel=0.07)


def test_sutskevers_model_has_the_papers_weights_and_a_bridge_a_readout_and_biases():
    added = (1000 * 4000 + 4000) + (1000 * 1000 + 1000) + 8 * 4000
    assert set(weights("sutskever2014/table1.yaml", "bleu").values()) == {384_000_000 + added}


def test_bahdanaus_model_has_the_weights_of_the_papers_shapes_and_a_joint_vocabulary():
    words, m, n, maxout = 30_000, 620, 1000, 500
    gru, alignment = 3 * n * (m + n + 1), n * (n + 2 * n + 2)
    readout = 2 * maxout * (n + m + 2 * n + 1) + words * (maxout + 1)
    paper = 2 * words * m + 3 * gru + 3 * n * 2 * n + n * (n + 1) + alignment + readout
    added = (
        words * (maxout + 1) + n * n
    )  # the source's words in the output layer, and the bridge's other half
    assert weights("bahdanau2015/table1.yaml", "all")["search-50"] == paper + added


def test_luongs_models_have_the_weights_of_the_papers_shapes_and_a_joint_vocabulary():
    words, n = 50_000, 1000
    paper = 3 * words * n + 8 * 4 * n * 2 * n + 2 * n * n + 4 * n * n  # tables, LSTMs, W_c and input feeding
    added = words * n + 4 * n * (n + 1) + 8 * 4 * n  # the source's words in the output layer, bridge, biases
    ours = weights("luong2015/table4.yaml", "bleu")
    assert ours["global-dot"] == paper + added
    assert ours["local-p-general"] == paper + added + n * n + (n * n + n)
    assert weights("luong2015/table1.yaml", "bleu")["local"] == ours["local-p-general"]


@pytest.mark.parametrize("stored", sorted(FOLDER.glob("*/*.json")), ids=lambda path: path.parent.name)
def test_committed_results_still_open_and_are_those_of_the_present_recipe(stored, tmp_path):
    path = stored.with_name(stored.stem.removesuffix("-small") + ".yaml")
    table = table_of(str(path.relative_to(FOLDER)), "full" if path.stem == stored.stem else "small")
    results = ResultFiles(table, path, stored.parent).read()
    assert results.figures and Gatherer(table, plan(table), Store(tmp_path)).gather(results) == results
    assert results.model_dump_json(indent=1, exclude_defaults=True) + "\n" == stored.read_text("utf-8")
    pictures = [f"{stored.stem}.png", *(f"{stored.stem}-{name}.png" for name in table.plots)]
    markdown = as_markdown(table, results, [name for name in pictures if stored.with_name(name).exists()])
    assert markdown.encode() == stored.with_suffix(".md").read_bytes()
    assert as_csv(table, results).encode() == stored.with_suffix(".csv").read_bytes()
    assert as_latex(table, results).encode() == stored.with_suffix(".tex").read_bytes()


@pytest.mark.parametrize("name", TABLES)
def test_a_recipe_that_needs_accelerators_is_fit_for_them_and_its_small_form_for_a_cpu(name):
    def settings(cell):
        run = cell.trial(0).trainings[0].run
        return (
            run.train.precision,
            run.parallel.strategy,
            (DecodeConfig.layered(cell.recipe.decode).batch_size or 0) > 32,
        )

    if any(cell.recipe.trains and "tfds" in cell.recipe.data["train"] for cell in cells(name)):
        for scale, wanted in {
            "full": ("bfloat16", "mesh", True),
            "small": ("float32", "pmap", False),
        }.items():
            assert {settings(cell) for cell in cells(name, scale) if cell.recipe.trains} == {wanted}


@pytest.mark.parametrize(
    ("name", "scoring"),
    [
        ("vaswani2017/table2.yaml", {("moses-compounds", "de"), ("moses-compounds", "fr")}),
        ("vaswani2017/table3.yaml", {("moses-compounds", "de")}),
        ("decoding/strategies.yaml", {("moses-compounds", "de")}),
        ("bahdanau2015/table1.yaml", {("moses", "fr")}),
        ("sutskever2014/table1.yaml", {("moses", "fr")}),
        ("luong2015/table1.yaml", {("moses", "de")}),
        ("luong2015/table4.yaml", {("moses", "de")}),
    ],
)
def test_a_figure_that_stands_beside_a_published_one_is_scored_as_that_was(name, scoring):
    assert {
        (cell.recipe.score.tokenize, cell.recipe.score.target_language) for cell in cells(name)
    } == scoring
