"""Sequence-level distillation (Kim and Rush 2016): a student trains on a teacher's outputs.

They stand in for the targets of `data.train`, and are kept in the run folder. Held-out pairs stay real.
"""

import contextlib
import hashlib
import itertools
import json
import logging
import textwrap
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from s2sjax import machine
from s2sjax.data.config import DataConfig
from s2sjax.data.corpus import Pair
from s2sjax.data.locator import Locator
from s2sjax.data.pairs import Pairs
from s2sjax.data.splits import Splits
from s2sjax.data.text import json_line
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.documents.lines import Line
from s2sjax.documents.model import TextModel
from s2sjax.documents.translation import Documents
from s2sjax.errors import UserError
from s2sjax.files import read_bytes
from s2sjax.inference.bundle import Bundle
from s2sjax.inference.config import HARDWARE_KEYS, DecodeConfig
from s2sjax.inference.generator import Generator
from s2sjax.inference.loading import for_decoding, open_models
from s2sjax.metrics.scoring import ScoreOptions, score
from s2sjax.models.weights import named_weights
from s2sjax.parallel import hosts
from s2sjax.parallel.shards import on_host
from s2sjax.pretrained.languages import TAG, Coded, code_of, matching
from s2sjax.runs.folder import DATA_HASHES, TEACHER, RunFolder
from s2sjax.training import job
from s2sjax.training.inferred import inherited_decoding, with_strategy, with_translation
from s2sjax.training.resumption import as_stored, check_resumable, splits_of, stored_config
from s2sjax.training.run_config import RunConfig

_FOLDER = PurePath(TEACHER).parent.name
_SHARD = 2048  # pairs in a file, which is written whole. A stop loses little more than one.

_UNKNOWN = "<unk>"

_log = logging.getLogger(__name__)


class Reading(NamedTuple):
    """How the teacher reads one direction of one corpus."""

    skip: int  # characters at the start of each source: a tag that it does not know
    languages: dict[str, Any]  # decoding options


def distill(
    teachers: Sequence[str],
    config: RunConfig,
    folder: RunFolder,
    beside: Path | None = None,
    checkpoint: str = "best",
    **options: Any,
) -> dict[str, Any]:
    """Starts or resumes the student's run, and returns its results.

    Args:
        teachers: Run folders or pretrained models. Several make an ensemble.
        config: The student's.
        folder: The student's run folder.
        beside: Where the config lies, and so where its corpora are looked for first.
        checkpoint: The teachers'.
        options: Keys of a `decode` section, laid over the teacher's own.
    """
    config = config.with_terms()
    config.check_custom()
    if not config.data.corpora("train"):
        raise UserError("a teacher translates the sources of pairs, and data.train has only raw text")
    if options.setdefault("n_best", 1) != 1:
        raise UserError("a student learns one output for each source, so n_best must be 1")
    if stored := stored_config(folder):
        if not folder.read_json(TEACHER):
            raise UserError(f"{folder} holds a run that is no student; name a new folder with --out")
        check_resumable(folder, stored, config := as_stored(config, stored))
    else:
        with_strategy(config, inherited_decoding(config))  # to refuse it before the teacher's hours of work
        if folder.holds_run() and _has_shards(folder):
            config = as_stored(config, RunConfig.parse(folder.read_config()), is_settled=False)
    splits = splits_of(folder, config, Locator(beside))
    layout = for_decoding(options, across_hosts=True, members=len(teachers))
    _translate(open_models(teachers, checkpoint, layout=layout), teachers, options, config, splits, folder)
    machine.release_freed_memory()
    # The real targets tell the task better than a weak teacher's do.
    config = config if stored else with_translation(config, splits.train)
    return job.train(config, folder, Locator(beside), splits=_distilled(splits, folder))


def _translate(
    teacher: Bundle,
    names: Sequence[str],
    options: Mapping[str, Any],
    config: RunConfig,
    splits: Splits,
    folder: RunFolder,
) -> None:
    """Writes the shards that the folder lacks, once all that can be checked has been."""
    asked = DecodeConfig.layered(*teacher.defaults, options)
    if isinstance(asked.glossary, str):  # so that the record has its terms
        options = {**options, "glossary": config.read_terms(asked.glossary, asked.model_dump())}
    if _began_line_by_line(folder):
        options = {"translation": False, **options}
    generator = Generator(teacher, one_precision=True, across_hosts=True)
    model, decode = TextModel(generator, options), generator.task(options).config
    pairs, readings = splits.train, readings_of(config.data, teacher.tokenizer)
    record = {
        "teachers": list(names),
        "weights": _weights_hash(teacher),
        "decode": decode.model_dump(mode="json", exclude_defaults=True, exclude=set(HARDWARE_KEYS))
        | {"translation": decode.translation},
        "pairs": splits.hashes()["train"],
    }
    _check_record(folder, record)
    titles = [direction.tagged(direction.name, "").source for direction in config.data.directions("train")]
    for part, (skip, languages) in enumerate(readings):
        try:
            lines = (Line(number, source[skip:]) for number, (source, _) in enumerate(_part(pairs, part), 1))
            Documents(generator, generator.task(options, languages)).check(lines)
        except UserError as error:
            raise UserError(f"data.train: {titles[part]}: {error}") from None

    def begin() -> list[list[str]]:
        """Returns the missing shards of each corpus."""
        _check_record(folder, record)  # again: another process may have come and gone meanwhile
        folder.claim()
        folder.write_json(TEACHER, record)
        if not folder.holds_run():
            folder.write_config(config.stored())
        shards = (_shards(pairs, part) for part in range(len(readings)))
        return [[name for name, _ in own if not (folder.path / name).exists()] for own in shards]

    hosts.wait_for_all()  # or one might read the folder as the first writes to it
    with folder.locked() if hosts.is_first() else contextlib.nullcontext():
        for part, missing in enumerate(hosts.on_first(begin)):
            if missing:
                _log.info(f"The teacher is translating the sources of {titles[part]}")
                for name, content in _translated(model, readings[part], pairs, part, set(missing)):
                    if hosts.is_first():
                        folder.write(name, content)
    hosts.wait_for_all()


def readings_of(data: DataConfig, tokenizer: Tokenizer) -> list[Reading]:
    """Decides how the teacher reads each corpus: with a tag that it knows, or by being told languages."""
    coded, own = isinstance(tokenizer, Coded), [tag for tag in tokenizer.tags if TAG.fullmatch(tag)]
    readings, followed = [], {}  # for each tag that says what to write, whether the teacher can follow it
    for corpus in data.corpora("train"):
        tags = [direction.tag or "" for direction in corpus.directions()]
        for tag, opposite in zip(tags, reversed(tags), strict=True):
            known, is_language = not tag or tag in tokenizer.tags, bool(TAG.fullmatch(tag))
            languages = {}
            if is_language and not known and (coded or own):
                languages["target_language"] = code_of(tag)
                if opposite != tag and TAG.fullmatch(opposite):
                    languages["source_language"] = code_of(opposite)
            readings.append(Reading(0 if known else len(tag) + 1, languages))
            if is_language or tag != opposite:
                followed[tag] = known or bool(languages and (coded or matching(code_of(tag), own)))
    if len(followed) > 1 and (lacking := [tag for tag in followed if not followed[tag]]):
        raise UserError(
            "data.train asks for several languages, and the teacher cannot be told to write "
            f"{' or '.join(lacking)}; keep only the language that it writes, or name a multilingual teacher"
        )
    return readings


def _weights_hash(teacher: Bundle) -> str:
    """Hashes the weights themselves, so that a teacher may be moved."""
    digest = hashlib.sha256()
    for _, weight in sorted(named_weights(teacher.model).items()):
        digest.update(on_host(weight).tobytes())
    return digest.hexdigest()


def _has_shards(folder: RunFolder) -> bool:
    return folder.holds_work() or any((folder.path / _FOLDER).glob("*.jsonl"))


def _began_line_by_line(folder: RunFolder) -> bool:
    """Whether it was begun by a release that gave every teacher its lines whole, as it must then go on."""
    stored = folder.read_json(TEACHER)
    return isinstance(stored, dict) and "translation" not in stored.get("decode", ()) and _has_shards(folder)


def _check_record(folder: RunFolder, record: Mapping[str, Any]) -> None:
    """Refuses another teacher, other options or other pairs, once the first shard is written."""
    stored = folder.read_json(TEACHER)
    if not stored or not _has_shards(folder):
        return
    try:
        changed = [key for key in ("weights", "pairs") if stored[key] != record[key]]
        old, new = {"translation": False, **stored["decode"]}, record["decode"]
        teachers = " and ".join(stored["teachers"])
    except (KeyError, TypeError):
        raise UserError(f"{folder.path / TEACHER} is damaged") from None
    if "weights" in changed:
        fault = f"by other weights, those that {teachers} had then"
    elif "pairs" in changed:
        fault = "from other pairs of data.train"
    elif key := next((key for key in old | new if old.get(key) != new.get(key)), None):
        there, here = (
            textwrap.shorten(repr(each[key]), 80) if key in each else "the default" for each in (old, new)
        )
        fault = f"with other options: {key} is {there} there and {here} here"
    else:
        return
    raise UserError(f"the translations in {folder} were made {fault}; name a new folder with --out")


def _part(pairs: Pairs, part: int) -> Iterator[Pair]:
    start = sum(each.size for each in pairs.parts[:part])
    return itertools.islice(pairs, start, start + pairs.parts[part].size)


def _shards(pairs: Pairs, part: int) -> Iterator[tuple[str, list[Pair]]]:
    """Yields the name of each shard's file, and the real pairs that it stands for."""
    own = _part(pairs, part)
    for first in range(0, pairs.parts[part].size, _SHARD):
        yield f"{_FOLDER}/{part}-{first:09}.jsonl", list(itertools.islice(own, _SHARD))


def _translated(
    model: TextModel, reading: Reading, pairs: Pairs, part: int, missing: Collection[str]
) -> Iterator[tuple[str, bytes]]:
    """Yields the name and the content of each missing shard."""
    size, done = pairs.parts[part].size, 0
    # Blank lines cost nothing and keep each source's number, which seeds its sampling.
    sources = (
        source[reading.skip :] if name in missing else ""
        for name, shard in _shards(pairs, part)
        for source, _ in shard
    )
    stream = model.records(sources, **reading.languages)
    for name, shard in _shards(pairs, part):
        found = list(itertools.islice(stream, len(shard)))
        done += len(shard)
        if name in missing:
            outputs = [record["text"] for record in found]
            lines = (_as_line(source, record) for (source, _), record in zip(shard, found, strict=True))
            yield name, "".join(line + "\n" for line in lines).encode()
            # A teacher with the wrong prefix or language shows at once.
            chrf = score(outputs, [[target for _, target in shard]], ["chrf"], ScoreOptions())["chrf"]
            _log.info(f"Translated {done:,} of {size:,}; chrF against the real targets {chrf['score']:.1f}")
    next(stream, None)  # at its end it says what was cut or lost


def _as_line(source: str, record: Mapping[str, Any]) -> str:
    """Makes a shard's line. It notes an unknown token, which a pretrained teacher's text leaves out."""
    has_unknown = any(_UNKNOWN in best["tokens"] for best in record["hypotheses"][:1])
    return json_line(
        {"source": source, "target": record["text"]} | ({"unknown": True} if has_unknown else {})
    )


def _distilled(splits: Splits, folder: RunFolder) -> Splits:
    """Puts the teacher's outputs in place of the targets, without the pairs where they are damaged."""
    if folder.holds_work():  # a student that began with unknown tokens among its targets resumes with them
        whole = _with_outputs(splits, folder, keep_unknown=True)
        if whole.hashes() == folder.read_json(DATA_HASHES):
            return whole
    return _with_outputs(splits, folder, keep_unknown=False)


def _with_outputs(splits: Splits, folder: RunFolder, *, keep_unknown: bool) -> Splits:
    left_out: Counter[str] = Counter()

    def usable(part: int) -> Iterator[Pair]:
        for name, real in _shards(splits.train, part):
            for pair, has_unknown in _read_shard(folder.path / name, real):
                if has_unknown and not keep_unknown:
                    left_out["for which the teacher wrote the unknown token"] += 1
                elif not pair.target:
                    left_out["for which the teacher wrote nothing"] += 1
                else:
                    yield pair

    parts, kept = [], []
    for number, part in enumerate(splits.train.parts):
        kept.append(Pairs(usable(number)))
        if not kept[-1]:
            raise UserError(
                f"data.train: for every source of {part.direction.name}, the teacher wrote nothing or the "
                "unknown token; name a teacher whose vocabulary can spell the targets"
            )
        parts.append(part._replace(size=len(kept[-1])))
    return splits._replace(train=Pairs(itertools.chain(*kept), parts), left_out=splits.left_out | left_out)


def _read_shard(path: Path, real: Sequence[Pair]) -> list[tuple[Pair, bool]]:
    """Returns each pair, and whether the teacher wrote the unknown token in it."""
    try:
        records = list(map(json.loads, read_bytes(path).splitlines()))
        pairs = [Pair(record["source"], record["target"].strip()) for record in records]
    except (ValueError, KeyError, TypeError, AttributeError):
        records, pairs = [], []
    if [pair.source for pair in pairs] != [pair.source for pair in real]:
        raise UserError(f"{path} is damaged; remove it, and its sources will be translated again")
    return [
        (pair, "unknown" in each or _UNKNOWN in pair.target)
        for pair, each in zip(pairs, records, strict=True)
    ]
