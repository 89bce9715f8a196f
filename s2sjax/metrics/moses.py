"""Moses tokens, on which papers computed BLEU with multi-bleu.perl before there was sacreBLEU."""

import functools
import re
from collections.abc import Callable

import langcodes

_COMPOUND = re.compile(r"(\S)-(\S)")


@functools.cache
def moses_tokenizer(language: str, *, compounds: bool) -> Callable[[str], str]:
    """Returns a function that puts spaces between a text's tokens.

    With `compounds` it follows tensor2tensor's get_ende_bleu.sh, which scored Vaswani et al. 2017:
    punctuation becomes ASCII, and the hyphen of a compound becomes a token.
    """
    from sacremoses import MosesPunctNormalizer, MosesTokenizer  # slow to import

    tokenizer = MosesTokenizer(langcodes.get(language).language)
    tokenize = functools.partial(tokenizer.tokenize, return_str=True)
    if not compounds:
        return tokenize
    in_ascii = MosesPunctNormalizer().replace_unicode_punct

    def split(text: str) -> str:
        # The script leaves the low quotation mark, but the authors' reference has " in its place.
        return _COMPOUND.sub(r"\1 ##AT##-##AT## \2", tokenize(in_ascii(text).replace("„", '"')))

    return split
