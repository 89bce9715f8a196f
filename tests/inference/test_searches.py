"""The searches of docs/searches.md, on text."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
import sacrebleu

import s2sjax
from s2sjax import UserError
from s2sjax.demo.grammar import make_pairs

SOURCES, TARGETS = map(list, zip(*make_pairs(40, seed=1), strict=True))


@pytest.fixture(scope="module")
def model(trained):
    return s2sjax.load(trained)


def test_exact_search_is_never_beaten_by_a_beam_and_says_what_it_has_proved(model, caplog):
    exact, beam = (list(model.records(SOURCES, raw=True, **o)) for o in ({"strategy": "exact"}, {}))
    for ours, theirs in zip(exact, beam, strict=True):
        assert ours["proved"] and "proved" not in theirs
        assert ours["hypotheses"][0]["log_prob"] >= theirs["hypotheses"][0]["log_prob"] - 1e-4
    assert "budget" not in caplog.text

    hurried = list(model.records(SOURCES, raw=True, strategy="exact", budget=1, beam_size=1, min_length=9))
    unproved = [record for record in hurried if not record["proved"]]
    assert unproved and all(r["lost"][0]["kind"] == "unproved" and r["text"] for r in unproved)
    assert f"ran out of budget, so a better output may exist: {len(unproved)}," in caplog.text


@pytest.mark.parametrize(
    ("search", "utility", "oracle"),
    [
        ({"samples": 6, "temperature": 1.5}, {"mbr": True}, sacrebleu.sentence_chrf),
        ({"beam_size": 6}, {"utility": "bleu"}, sacrebleu.sentence_bleu),
    ],
)
def test_minimum_bayes_risk_ranks_any_searchs_candidates_by_their_mean_utility(
    model, search, utility, oracle
):
    options = search | {"n_best": 6}
    ranked, found = model.records(SOURCES[:8], **options, **utility), model.stream(SOURCES[:8], **options)
    for record, texts in zip(ranked, found, strict=True):
        means = {text: np.mean([oracle(text, [other]).score for other in texts]) for text in texts}
        assert sorted(each["text"] for each in record["hypotheses"]) == sorted(texts)
        firsts = record["hypotheses"][: len(means)]
        assert {each["text"]: each["utility"] for each in firsts} == pytest.approx(means, abs=1e-4)
        assert [each["utility"] for each in firsts] == pytest.approx(sorted(means.values())[::-1], abs=1e-4)


def test_a_callers_utility_sees_the_source(model):
    def nearest_in_length(source, hypotheses, references):
        return [[-abs(len(text) - len(source))] * len(references) for text in hypotheses]

    chosen = model.generate(SOURCES[:8], beam_size=6, mbr=nearest_in_length)
    for source, text, texts in zip(
        SOURCES, chosen, model.stream(SOURCES[:8], beam_size=6, n_best=6), strict=False
    ):
        assert text == min(texts, key=lambda text: abs(len(text) - len(source)))


@pytest.mark.parametrize(
    ("returned", "message"),
    [(np.zeros(6), r"here \[6, 6\], not \[6\]"), ("best", "not 'best'"), (np.full((6, 6), np.nan), "a NaN")],
)
def test_a_utility_of_the_wrong_shape_is_named(model, returned, message):
    with pytest.raises(UserError, match=f"line 1: the utility .*{message}"):
        model.generate(SOURCES[:8], beam_size=6, mbr=lambda *_: returned)


def test_only_allowed_outputs_are_written_and_just_as_they_are_listed(model, tmp_path):
    listed = [target.replace(" ", "  ", 1) for target in TARGETS[:20]]
    (tmp_path / "list.txt").write_bytes(("\r\n".join(listed) + "\r\n\r\n").encode("utf-8-sig"))
    found = model.generate(SOURCES[16:24], allowed=tmp_path / "list.txt", strategy="exact")
    for source, ours in zip(SOURCES[16:24], found, strict=True):
        scores = [record["log_prob"] for record in model.score([source] * 20, listed)]
        assert ours == listed[np.argmax(scores)]


def test_a_constraint_knows_its_sentence_while_rows_come_and_go(model):
    lengths = jnp.arange(40) % 5 + 2

    def of_its_length(log_probs, tokens, position, sentence):
        is_end = jnp.arange(log_probs.shape[-1]) == model.specials.end
        wanted = lengths[sentence.index] + sentence.mask.sum()
        return jnp.where(is_end == (position == wanted), log_probs, -jnp.inf)

    records = model.records(SOURCES, process=of_its_length, batch_size=4, raw=True)
    expected = lengths + model.tokenize(SOURCES).mask.sum(1)
    assert [len(record["hypotheses"][0]["tokens"]) - 1 for record in records] == expected.tolist()


def test_the_constraint_of_a_bare_search_works_on_text_and_is_not_taken_for_another(model):
    @dataclasses.dataclass
    class Banning:
        tokens: np.ndarray

        def __call__(self, log_probs, tokens, position):
            return log_probs.at[:, self.tokens].set(-jnp.inf)

    for word in "Le", "La":
        banning = Banning(np.repeat(model.score(["a"], [word])[0]["token_ids"][0], 2))
        expected = model.generate(SOURCES[:4], banned_words=[word])
        assert model.generate(SOURCES[:4], process=banning) == expected
    with pytest.raises(UserError, match="process should return float32"):
        model.generate(SOURCES[:4], process=lambda log_probs, tokens, position: log_probs[0])


def test_token_ids_are_scored_just_as_they_are_given(model):
    [[best]] = (record["hypotheses"] for record in model.records(SOURCES[:1]))
    ids, source = best["token_ids"], model.tokenize(SOURCES[:1]).ids[0]
    text, whole, part = model.score([SOURCES[0], source, SOURCES[0]], [best["text"], np.array(ids), ids[:2]])
    assert text == whole and whole["log_prob"] == pytest.approx(best["log_prob"], abs=1e-4)
    assert part["token_log_probs"] == pytest.approx(best["token_log_probs"][:2], abs=1e-4)
    for target, message in (
        ([5, 9999], "has the token 9999"),
        ([], "one token id or more"),
        ([1.5], "a text, or"),
    ):
        with pytest.raises(UserError, match=message):
            model.score(SOURCES[:1], [target])
