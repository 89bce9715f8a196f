"""Makes the tokenizer of a new model: from a user's file, or by training it on the run's corpora."""

import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from s2sjax import machine
from s2sjax.data.catalog import carried, config_folder, data_folder, locate
from s2sjax.data.config import DataConfig
from s2sjax.data.denoising import MODES
from s2sjax.data.locator import Locator
from s2sjax.data.pairs import Pairs
from s2sjax.data.prepared import NOT_PREPARED, key_of
from s2sjax.data.splits import untagged
from s2sjax.data.text_corpus import TextCorpus
from s2sjax.data.tokenizers.base import Tokenizer, sentinel_names
from s2sjax.data.tokenizers.subwords import SubwordTokenizer
from s2sjax.data.tokenizers.trained import longest_first
from s2sjax.data.tokenizers.words import WordTokenizer
from s2sjax.errors import UserError
from s2sjax.files import check_file, read_bytes
from s2sjax.pretrained.hub import find_folder, is_hub_id
from s2sjax.training.run_config import RunConfig
from s2sjax.training.sizing import distinct_characters
from s2sjax.waiting import waiting

# What a tokenizer trains on, at most. A unigram one needs about 25 bytes of memory for each.
_SAMPLE_CHARACTERS = 40_000_000
_SENTINELS = 100  # as in T5
_PASSAGE = re.compile(r"(?s).{1,4000}\S{0,100}")  # SentencePiece skips a long text


def objective_tokens(data: DataConfig, sentinels: int | None = None) -> list[str]:
    """Lists the whole tokens that the objectives need: UL2's modes, and last the sentinels."""
    objectives = {text.objective for text in data.texts()}
    count = _SENTINELS * bool(objectives - {"prefix-lm"}) if sentinels is None else sentinels
    return [*(MODES if "ul2" in objectives else ()), *sentinel_names(count)]


def is_on_hub(file: str, beside: Path | None = None) -> bool:
    """Whether `tokenizer.file` names a model on the Hub, and no file."""
    is_here = any((folder / file).parent.is_dir() for folder in (config_folder(beside), data_folder()))
    return is_hub_id(file) and not (is_here or carried(file) or file.endswith((".model", ".spm")))


def given_tokenizer(config: RunConfig, locator: Locator) -> SubwordTokenizer:
    """Opens `tokenizer.file`, or for a model on the Hub, the copy that a prepared folder has."""
    section, name = config.tokenizer, str(config.tokenizer.file)

    on_hub = is_on_hub(name, locator.beside)

    def read() -> bytes:
        path = find_folder(name, weights=False) if on_hub else locate(name, locator.beside)
        if Path(path).is_dir():
            path = Path(path, "spiece.model")
        check_file(str(path))
        return read_bytes(path)

    try:
        # A file is never copied, since the copy would outlive a change to it.
        saved = (locator.prepared if on_hub else NOT_PREPARED).get(
            f"tokenizers/{key_of(name)}-spiece.model",
            f"a copy of {name}",
            make=read,
            write=lambda stream: stream.write(read()),
            read=read_bytes,
        )
        sentinels = _SENTINELS if section.sentinels is None else section.sentinels
        return SubwordTokenizer.from_file(saved, sentinels).with_tokens((), config.data.tags)
    except UserError as error:
        raise UserError(f"tokenizer.file: {error}") from error
    except (RuntimeError, ValueError):
        raise UserError(f"tokenizer.file: {name} is damaged, or is not a SentencePiece model") from None


def new_tokenizer(
    config: RunConfig, pairs: Pairs, texts: Sequence[TextCorpus] = (), locator: Locator | None = None
) -> Tokenizer:
    """Opens the config's file, or trains a tokenizer on a sample, unless a prepared folder has it."""
    if config.tokenizer.file:
        return given_tokenizer(config, locator or Locator())
    tags, tokens = config.data.tags, objective_tokens(config.data, config.tokenizer.sentinels)

    def train() -> Tokenizer:
        sample = _sample(pairs, texts)
        if tags:
            sample = map(partial(re.compile(f"^(?:{longest_first(tags)}) ").sub, ""), sample)
        with waiting("Training the tokenizer"):
            tokenizer = config.tokenizer.train(sample, tags, tokens)
            if isinstance(tokenizer, SubwordTokenizer):  # a large corpus has characters that its sample lacks
                prefixes = [(corpus.prefix, "") for corpus in config.data.listed()]
                characters = distinct_characters(itertools.chain(untagged(pairs, pairs.parts), prefixes))
                tokenizer = tokenizer.with_tokens(_lacking(tokenizer, characters))
        machine.release_freed_memory()
        return tokenizer

    kind = WordTokenizer if config.tokenizer.kind == "word" else SubwordTokenizer
    settings = config.tokenizer.model_dump(mode="json", exclude={"file", "sentinels"})
    settings["normalize"] = config.tokenizer.normalize is not False
    key = key_of([settings, pairs.digest, *tokens, *(corpus.digest for corpus in texts)])
    return pairs.prepared.get(
        f"tokenizers/{key}-{kind.file_name}",
        "the tokenizer of this corpus",
        make=train,
        write=lambda stream: stream.write(train().files[kind.file_name]),
        read=lambda path: kind(read_bytes(path)),
    )


def _sample(pairs: Pairs, texts: Sequence[TextCorpus]) -> Iterable[str]:
    """Takes as much from each text corpus as from all the pairs, where they have that much."""
    characters = _SAMPLE_CHARACTERS // (len(texts) + bool(pairs))
    # Read now, since SentencePiece would turn a reader's message into one of its own.
    passages = [passage for corpus in texts for passage in _passages(corpus, characters)]
    return itertools.chain((text for pair in pairs.sample(characters) for text in pair), passages)


def _passages(corpus: TextCorpus, characters: int) -> Iterator[str]:
    for document in itertools.chain.from_iterable(corpus.sample(characters)):
        yield from _PASSAGE.findall(document)


def _lacking(tokenizer: SubwordTokenizer, characters: str) -> list[str]:
    """Lists the pieces that it lacks for these characters, but for accents that it would compose."""
    alone = (char for char in characters if not (tokenizer.normalizes and unicodedata.combining(char)))
    return [piece for char in alone for piece in tokenizer.lacking(char, target=True)]
