"""A small grammar of English and French, which makes up a synthetic corpus.

Translating it takes agreement in gender, number and person, elision, negation around the verb, and
adjectives that move behind their noun.
"""

import random
from typing import NamedTuple

from s2sjax.data.corpus import Pair


class _Subject(NamedTuple):
    english: str
    french: str
    person: int  # 0 to 5: je, tu, il, nous, vous, ils
    feminine: bool = False


def _table(text: str) -> list[list[str]]:
    return [entry.split() for entry in text.split(",")]


_PRONOUNS = (
    _Subject("I", "je", 0),
    _Subject("he", "il", 2),
    _Subject("she", "elle", 2, feminine=True),
    _Subject("we", "nous", 3),
    _Subject("you", "vous", 4),
    _Subject("they", "ils", 5),
)
_BEINGS = _table(
    "boy garçon m, girl fille f, cat chat m, dog chien m, cow vache f, queen reine f, king roi m, "
    "singer chanteur m, actress actrice f, rabbit lapin m, hen poule f, friend ami m, bee abeille f"
)
_THINGS = _table(
    "car voiture f, book livre m, house maison f, apple pomme f, tree arbre m, flower fleur f, "
    "bicycle vélo m, table table f, star étoile f, garden jardin m, door porte f, train train m"
)
# English, masculine, feminine.
_BEFORE_NOUN = _table("small petit petite, big grand grande, pretty joli jolie, young jeune jeune")
_AFTER_NOUN = _table(
    "red rouge rouge, green vert verte, black noir noire, white blanc blanche, blue bleu bleue, "
    "heavy lourd lourde, quiet calme calme, strange étrange étrange"
)
_VERBS = _table(
    "watching regard, drawing dessin, carrying port, pushing pouss, hiding cach, admiring admir, "
    "washing lav, touching touch, showing montr, filming film"
)
_LONE_VERBS = _table(
    "watching regard, singing chant, dancing dans, listening écout, drawing dessin, talking parl"
)
_ENDINGS = ("e", "es", "e", "ons", "ez", "ent")
_BE = ("am", "are", "is", "are", "are", "are")
_ETRE = ("suis", "es", "est", "sommes", "êtes", "sont")


def make_pairs(count: int, seed: int = 0) -> list[Pair]:
    """Draws random sentence pairs. Short ones recur, as they do in real corpora."""
    choices = random.Random(seed)
    return [Pair(*(side[0].upper() + side[1:] + " ." for side in _clause(choices))) for _ in range(count)]


def _clause(choices: random.Random) -> tuple[str, str]:
    subject = choices.choice(_PRONOUNS) if choices.random() < 0.4 else _noun_phrase(choices, _BEINGS)
    negated, kind = choices.random() < 0.25, choices.random()
    if kind < 0.15 and subject.person in (2, 5):
        english, *forms = choices.choice(_BEFORE_NOUN + _AFTER_NOUN)
        verb, rest = _ETRE[subject.person], _agreeing(forms, subject.feminine, subject.person == 5)
    elif kind < 0.35:
        english, stem = choices.choice(_LONE_VERBS)
        verb, rest = stem + _ENDINGS[subject.person], ""
    else:
        (english, stem), thing = choices.choice(_VERBS), _noun_phrase(choices, _BEINGS + _THINGS, negated)
        english, verb, rest = f"{english} {thing.english}", stem + _ENDINGS[subject.person], thing.french
    return (
        f"{subject.english} {_BE[subject.person]}{' not' * negated} {english}",
        _elided(subject.french, f"{_elided('ne', verb)} pas {rest}" if negated else f"{verb} {rest}").strip(),
    )


def _noun_phrase(choices: random.Random, nouns: list[list[str]], negated: bool = False) -> _Subject:
    english, french, gender = choices.choice(nouns)
    feminine, plural, definite = gender == "f", choices.random() < 0.35, choices.random() < 0.6
    if plural:
        english, french = english + ("es" if english.endswith("s") else "s"), french + "s"
    if choices.random() < 0.4:
        adjective, *forms = choices.choice(_AFTER_NOUN)
        english, french = f"{adjective} {english}", f"{french} {_agreeing(forms, feminine, plural)}"
    if leading := choices.random() < 0.3:
        adjective, *forms = choices.choice(_BEFORE_NOUN)
        english, french = f"{adjective} {english}", f"{_agreeing(forms, feminine, plural)} {french}"
    if definite:
        articles = ("the", "les" if plural else "la" if feminine else "le")
    else:
        one = "an" if english[0] in "aeiou" else "a"
        bare = negated or (plural and leading)  # "pas de chat", "de petits chats"
        articles = (
            "some" if plural else one,
            "de" if bare else "des" if plural else "une" if feminine else "un",
        )
    return _Subject(f"{articles[0]} {english}", _elided(articles[1], french), 5 if plural else 2, feminine)


def _agreeing(forms: list[str], feminine: bool, plural: bool) -> str:
    return forms[feminine] + "s" * plural


def _elided(word: str, following: str) -> str:
    if word in ("je", "ne", "le", "la", "de") and following[0] in "aeéêiou":
        return f"{word[0]}'{following}"
    return f"{word} {following}"
