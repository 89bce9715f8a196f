import re

from s2sjax.demo.grammar import make_pairs
from tests.jobs import run


def test_the_grammar_agrees_elides_and_moves_adjectives():
    pairs = make_pairs(60_000)
    french = dict(pairs)
    assert len(french) == len(set(pairs))
    assert french["They are watching ."] == "Ils regardent ."
    assert french["I am not listening ."] == "Je n'écoute pas ."
    assert french["The cows are white ."] == "Les vaches sont blanches ."
    assert any(
        b.endswith(" de petites pommes vertes .")
        for a, b in pairs
        if a.endswith(" some small green apples .")
    )


def test_the_demo_says_that_it_is_synthetic_and_learns_the_grammar(tmp_path, monkeypatch):
    with monkeypatch.context() as as_users_run_it:
        for name in ("JAX_DISABLE_MOST_OPTIMIZATIONS", "JAX_DEFAULT_MATMUL_PRECISION", "XLA_FLAGS"):
            as_users_run_it.delenv(name)
        out, _ = run("demo", "--out", "run", cwd=tmp_path, fresh=True)
    assert "synthetic" in out and float(re.search(r"bleu +([\d.]+)", out)[1]) > 95
    assert run("generate", "run", stdin="They are watching .\n", cwd=tmp_path)[0] == "Ils regardent .\n"
