"""Turns any text into LaTeX that pdflatex compiles with no package."""

import re
import unicodedata

from anyascii import anyascii
from pylatexenc.latexencode import unicode_to_latex

_OWN = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # after \\ or \item, they would be read as an argument
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
}
# pylatexenc knows more characters than these, but its commands for the others need packages.
_BUILT_IN = re.compile(
    "[\xa1-\xb7\xb9-\u0148\u014a-\u0171\u0174-žΑ-ΡΣ-ώΆΈ-ΊΌΎΏϑϕϖϱϵ‐‒-‖‘-‚“-„†-•…‰′″‹›⁰⁴-₎€℃℉ℓ№™←-↙↦⇐-⇕"
    "∀∂∃∆-∉∏∑−∓∗-√∝∞∧-∫∼≃≅≈≠≡≤≥≪≫⊂⊃⊆⊇⊕⊗⊙⊤⊥⋅⋆⌈-⌋△▽○⟨⟩]"
)
_ONLY_IN_T1 = "«»ÐÞðþĄąĐđĘęĮįŊŋ‚„‹›"  # the default font encoding, OT1, lacks them


def as_latex_text(text: str) -> str:
    """Escapes the text. A character for which LaTeX has no font, as in Chinese, is transliterated."""
    escaped = "".join(map(_escaped, unicodedata.normalize("NFC", text)))
    return re.sub(r"-(?=-)", "-{}", escaped)  # or two hyphens would become a dash


def transliterated(text: str) -> str:
    """Returns the characters that `as_latex_text` cannot show as they are."""
    characters = dict.fromkeys(unicodedata.normalize("NFC", text))
    return "".join(each for each in characters if not (each.isascii() or _BUILT_IN.match(each)))


def _escaped(character: str) -> str:
    if character.isascii() or character in _OWN:
        return _OWN.get(character, character)
    if not _BUILT_IN.match(character):
        return "".join(map(_escaped, anyascii(character)))
    command = unicode_to_latex(character)
    return rf"{{\fontencoding{{T1}}\selectfont{command}}}" if character in _ONLY_IN_T1 else command
