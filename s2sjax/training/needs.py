"""The work on a corpus that can be done ahead, on a cheap machine, and the receipt that says it is done."""

import hashlib
import json
import logging
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

from s2sjax.data.catalog import DOWNLOADS, locate
from s2sjax.data.config import SPLITS
from s2sjax.data.corpus import CorpusConfig
from s2sjax.data.locator import Locator
from s2sjax.data.prepared import Prepared, key_of
from s2sjax.data.text_config import TextConfig
from s2sjax.data.tokenized import tokenized
from s2sjax.data.tokenizers.config import TOKENIZERS
from s2sjax.errors import UserError
from s2sjax.files import STANDARD_INPUT, is_remote, open_bytes
from s2sjax.models.config import PretrainedConfig
from s2sjax.pretrained.hub import DESCRIPTION_FILES
from s2sjax.retries import with_retries
from s2sjax.runs.folder import RunFolder
from s2sjax.training.history import new_splits
from s2sjax.training.inferred import settled
from s2sjax.training.run_config import RunConfig
from s2sjax.training.start import first_model
from s2sjax.training.vocabulary import new_tokenizer

_AFTER_TOKENISING = ("temperature", "subword_dropout", "max_length")  # keys of `data`

_log = logging.getLogger(__name__)


class Need(NamedTuple):
    """One piece of work that can be done ahead."""

    corpora: list[CorpusConfig]
    settings: Any  # all else that the result depends on, as JSON
    make: Callable[[Locator], object]
    texts: Sequence[TextConfig] = ()  # which are streamed from where they are, and never copied

    def receipt(self, beside: Path) -> str:
        """Names the file in the prepared folder that lists all that was made for this need."""
        corpora = [identity(corpus, beside) for corpus in self.corpora]
        corpora += [text.model_dump(mode="json", exclude={"weight"}) for text in self.texts]
        return f"receipts/{key_of([metadata.version('s2sjax'), corpora, self.settings])}.json"


def file_names(corpus: CorpusConfig) -> list[str]:
    names = (corpus.source, corpus.target, corpus.path, *(corpus.references if corpus.target else ()))
    return [name for name in names if name]


def identity(corpus: CorpusConfig, beside: Path | None, *, read_buckets: bool = False) -> Any:
    """Identifies a corpus by its keys and its files' contents, and so alike on every machine."""

    def known_by(name: str) -> str:
        if name == STANDARD_INPUT:
            raise UserError("a corpus from standard input cannot be read again later; name a file")
        if name in DOWNLOADS or (is_remote(name) and not read_buckets):
            return name
        with open_bytes(locate(name, beside)) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()  # type: ignore[call-overload]

    idle = {"source", "target", "path", "data_dir", "weight", *["references"] * bool(corpus.target)}
    keys = corpus.model_dump(mode="json", exclude_defaults=True, exclude=idle)
    return [keys, *map(known_by, file_names(corpus))]


def run_need(config: RunConfig) -> Need:
    """Describes the tokenising of a run's corpus."""
    model, data = config.model, config.data
    if isinstance(model, PretrainedConfig):
        languages = [config.decode.get(f"{side}_language") for side in ("source", "target")]
        fitted = [model.add_characters, model.add_tokens, languages]
        vocabulary = [_model_identity(model.pretrained), *fitted]
    else:
        vocabulary = [config.tokenizer.model_dump(mode="json"), model.pointer]
    splitting = data.model_dump(mode="json", exclude={*SPLITS, "avoid", *_AFTER_TOKENISING})
    settings = [
        vocabulary,
        splitting,
        [len(data.corpora(split)) for split in SPLITS],
        config.decode.get("prefix"),
    ]
    return Need(
        data.corpora(*SPLITS, "avoid"),
        settings,
        partial(tokenize_corpus, config),
        data.texts(*SPLITS, "avoid"),
    )


def _model_identity(name: str) -> Any:
    """Identifies a local model by its settings and its tokenizer, and any other by its name."""
    folder = Path(name).expanduser()
    names = ["config.yaml", "seen.npz", "pretrained/origin.json", *(kind.file_name for kind in TOKENIZERS)]
    names += [inner + file for inner in ("", "pretrained/") for file in DESCRIPTION_FILES]
    present = [path for path in map(folder.joinpath, names) if path.is_file()]
    return [hashlib.sha256(path.read_bytes()).hexdigest() for path in present] or name


def tokenize_corpus(config: RunConfig, locator: Locator) -> None:
    """Tokenises as training does, but draws no new weights, which a cheap machine may not hold."""
    splits = new_splits(config, locator)
    config = settled(config, pairs := splits.train)
    if isinstance(config.model, PretrainedConfig):
        if not pairs:
            return
        with tempfile.TemporaryDirectory() as empty:
            bundle, _ = first_model(config, pairs, RunFolder(empty))
        tokenized(pairs, bundle.tokenizer, copying=bundle.copies, prefix=bundle.decoding.prefix)
    else:
        tokenizer = new_tokenizer(config, pairs, splits.texts.train, locator)
        if pairs:
            tokenized(pairs, tokenizer, copying=config.model.pointer, prefix=config.decode.get("prefix", ""))


def prepare(needs: Sequence[Need], beside: Path, out: str) -> None:
    """Fills the prepared folder `out`. What it holds already is kept, so a new try does only the rest."""
    distinct = {need.receipt(beside): need for need in needs}
    for place, (receipt, need) in enumerate(distinct.items(), 1):
        names = [corpus.tfds or file_names(corpus)[0] for corpus in need.corpora]
        names += [text.name for text in need.texts]
        _log.info(f"[{place}/{len(distinct)}] {', '.join(dict.fromkeys(names))}")
        with_retries(partial(_fill, beside, out, need, receipt), tries=7)


def _fill(beside: Path, out: str, need: Need, receipt: str) -> None:
    folder = Prepared(out, filling=True)
    need.make(Locator(beside, folder))
    folder.file(receipt, "a receipt", lambda stream: stream.write(json.dumps(sorted(folder.used)).encode()))
