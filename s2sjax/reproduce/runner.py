"""Carries out one trial: trains or loads its system, and runs it over the test set.

Several hosts do it together. The first alone writes, and tells the others what is already done.
"""

import contextlib
import gc
import logging
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from s2sjax import machine
from s2sjax.data.config import DataConfig
from s2sjax.data.locator import Locator
from s2sjax.data.splits import Splits, read_splits
from s2sjax.data.text import as_lines
from s2sjax.data.tokenizers.base import Tokenizer
from s2sjax.documents.model import TextModel
from s2sjax.errors import UserError
from s2sjax.files import is_remote
from s2sjax.inference import programs
from s2sjax.inference.generator import Generator
from s2sjax.inference.loading import open_models
from s2sjax.inference.task import Task
from s2sjax.metrics.rouge import sentences
from s2sjax.metrics.scoring import METRIC_OF
from s2sjax.metrics.survey import Survey, present
from s2sjax.models.weights import named_weights
from s2sjax.parallel import hosts
from s2sjax.pretrained.hub import find_folder
from s2sjax.report.wording import describe_decoding
from s2sjax.reproduce import peer
from s2sjax.reproduce.corpora import Preparation, read_test, rewritten
from s2sjax.reproduce.plan import Training, Trial, fingerprint
from s2sjax.reproduce.provenance import commit, pairs_hash, without_folders
from s2sjax.reproduce.store import RECORD, Store, resumed
from s2sjax.runs.folder import RunFolder
from s2sjax.training import job
from s2sjax.training.resumption import splits_of
from s2sjax.training.validation import reference_name

# Hidden files, since a run must start in an empty folder.
_COMMITS = ".commits.json"  # a resumed run may have several
_EARLIER = ".earlier.json"  # the records of the runs that it continues, whose folders may be removed
_START = ".start.json"  # the hash of the folder that its first weights came from
_RECORDED = ("steps", "best_step", "parameters", "train_seconds", "data", "machine")

Line = tuple[str, ...]  # a source and its references

_log = logging.getLogger(__name__)


class TrainedRuns:
    """Trains the runs that trials need, each of them once."""

    def __init__(self, store: Store, locator: Locator) -> None:
        self._store, self._locator = store, locator
        self._outcomes: dict[str, dict[str, Any] | UserError] = {}
        self._prepared: dict[tuple[DataConfig, Preparation], DataConfig] = {}

    def folder(self, training: Training, name: str) -> RunFolder:
        """Returns the run's folder. If the model that it fine-tunes has been replaced, that is a new one."""

        def choose() -> str:
            start = self._store.hashes.start(training)
            earlier = self._store.run(training.key, name).read_json(_START) if start else None
            return training.key if earlier in (None, start) else fingerprint([training.key, start])

        return self._store.run(hosts.on_first(choose), f"{name}-seed{training.run.train.seed}")

    def finish(self, training: Training, name: str) -> dict[str, Any]:
        """Starts or resumes the run. Of a finished one, it only checks the data.

        Returns by key the records of the runs that it continues, and its own.
        """
        folder = self.folder(training, name)
        if (place := str(folder)) not in self._outcomes:
            try:
                self._outcomes[place] = self._train(training, name, folder)
            except UserError as error:  # the next row would spend as long to fail in the same way
                self._outcomes[place] = error
        if isinstance(outcome := self._outcomes[place], UserError):
            raise outcome
        return outcome

    def data(self, data: DataConfig, prepare: Preparation) -> DataConfig:
        if (data, prepare) not in self._prepared:
            self._prepared[data, prepare] = rewritten(data, prepare, self._locator, self._store.path)
        return self._prepared[data, prepare]

    def splits(self, training: Training, name: str) -> Splits:
        """Reads the run's pairs, even before it or the run that it continues has been trained."""
        folder, data = self.folder(training, name), self.data(training.run.data, training.prepare)
        if training.earlier and not folder.holds_work():
            before = self.splits(training.earlier, f"before-{name}").seen.texts()
            return read_splits(data, self._locator, before=before)
        return splits_of(folder, training.run.model_copy(update={"data": data}), self._locator)

    def _train(self, training: Training, name: str, folder: RunFolder) -> dict[str, Any]:
        hosts.on_first(lambda: _note_start(folder, self._store.hashes.start(training)))
        config = training.run.model_copy(update={"data": self.data(training.run.data, training.prepare)})
        earlier: dict[str, Any] = {}
        if training.earlier:
            start, earlier = self._start(folder, training.earlier, f"before-{name}")
            config = config.model_copy(update={"model": config.model.updated(pretrained=start)})
        commits = hosts.on_first(lambda: _commits(folder))
        results = job.train(config, folder, self._locator)
        record = {"config": without_folders(training.config), "commits": commits}
        return earlier | {training.key: record | {key: results[key] for key in _RECORDED}}

    def _start(self, folder: RunFolder, earlier: Training, name: str) -> tuple[str, dict[str, Any]]:
        """Returns the folder of the model to continue, and its records. A run under way has stored both."""
        if not hosts.on_first(folder.holds_work):
            records = self.finish(earlier, name)
            hosts.on_first(partial(_note_earlier, folder, records))
            return str(self.folder(earlier, name).path), records
        start = hosts.on_first(lambda: folder.read_config()["model"]["pretrained"])
        return start, hosts.on_first(lambda: folder.read_json(_EARLIER))


def _note_start(folder: RunFolder, start: str | None) -> None:
    if start and folder.read_json(_START) is None:
        with folder.locked():
            folder.write_json(_START, start)


def _note_earlier(folder: RunFolder, records: dict[str, Any]) -> None:
    with folder.locked():
        folder.write_json(_EARLIER, records)


def _commits(folder: RunFolder) -> list[str]:
    """Returns the commits that have worked on the run, and adds this one if the run is unfinished."""
    commits = folder.read_json(_COMMITS) or []
    if not folder.read_json("results.json"):
        _log.info(f"Training in {folder}")
        with folder.locked():
            folder.write_json(_COMMITS, commits := list(dict.fromkeys([*commits, commit()])))
    return commits


class Runner:
    def __init__(self, store: Store, locator: Locator, peer_python: str) -> None:
        self._store, self._locator, self._peer_python = store, locator, peer_python
        self._runs = TrainedRuns(store, locator)
        self._surveyed: set[str] = set()  # test sets, by their hashes

    def finish(self, trial: Trial, name: str, metrics: Sequence[str]) -> None:
        """Runs a trial, unless it is finished and its test set, model and glossary are unchanged."""
        pairs, folder = self._test_lines(trial, name), self._store.trial(trial.key, name)
        test = pairs_hash(pairs)
        survey = Survey(list(zip(*pairs, strict=True))[1:], trial.recipe.score)
        if test not in self._surveyed:
            survey.warn([METRIC_OF[metric] for metric in metrics if metric in METRIC_OF], "data.test: ")
            self._surveyed.add(test)
        record = hosts.on_first(lambda: folder.read_json(RECORD))
        if record and record["test"] == test and self._is_current(trial, name, record):
            _log.info("Already finished")
            return
        self._store.hashes.forget()
        runs: dict[str, Any] = {}
        for training in trial.trainings:
            runs |= self._runs.finish(training, name)
        models, facts = self._models(trial, name)
        with folder.locked() if hosts.is_first() else contextlib.nullcontext():
            if record and hosts.is_first():
                (folder.path / RECORD).unlink(missing_ok=True)
            progress = _progress_file(folder, fingerprint([test, facts, runs]))
            record = {"config": without_folders(trial.config), "commit": commit(), "test": test}
            record |= {"references": len(pairs[0]) - 1} if len(pairs[0]) > 2 else {}
            record |= {"machine": machine.describe()} | facts
            record |= self._run(trial, models, pairs, folder, progress)
            hosts.on_first(lambda: folder.write_json(RECORD, record | {"runs": runs}))
            if progress:
                progress.unlink(missing_ok=True)
        _free_memory()

    def _is_current(self, trial: Trial, name: str, record: dict[str, Any]) -> bool:
        """Tells whether the record's outputs came from the files and the runs that are there now."""
        if not hosts.on_first(lambda: self._store.hashes.match(trial, record)):
            return False
        for training in trial.stages:
            if self._runs.folder(training, name).holds_run():  # it may have been removed for room
                run = self._runs.finish(training, name)[training.key]
                if run["data"] != record["runs"][training.key]["data"]:  # and trained again on other pairs
                    return False
        return True

    def _models(self, trial: Trial, name: str) -> tuple[list[Path], dict[str, Any]]:
        """Returns the folders to load, and the hashes and versions that also decide the trial's outputs."""
        models = [self._runs.folder(training, name).path for training in trial.trainings]
        facts: dict[str, Any] = dict(hosts.on_first(lambda: self._store.hashes.of(trial)))
        if not models and trial.recipe.system != "lead":
            given = trial.recipe.model["pretrained"]
            models = [RunFolder(given).path if RunFolder(given).holds_run() else find_folder(given)]
            if "weights" not in facts:  # it is from the Hub
                facts |= hosts.on_first(lambda: self._store.hashes.model(str(models[0])))
        if trial.recipe.system == "transformers":
            facts["peer"] = hosts.on_first(lambda: peer.versions(self._peer_python))
        return models, facts

    def _test_lines(self, trial: Trial, name: str) -> list[Line]:
        if (recipe := trial.recipe).test:
            sets = read_test(recipe.test, recipe.prepare, self._locator)
        elif trial.trainings:
            sets = [self._runs.splits(trial.trainings[0], name).test]
        else:
            data = self._runs.data(DataConfig.parse(recipe.data), recipe.prepare)
            sets = [read_splits(data, self._locator).test]
        lines = [(pairs[0].source, *(pair.target for pair in pairs)) for pairs in zip(*sets, strict=True)]
        return lines[: recipe.test_pairs]

    def _run(
        self,
        trial: Trial,
        models: Sequence[Path],
        pairs: Sequence[Line],
        folder: RunFolder,
        progress: Path | None,
    ) -> dict[str, Any]:
        recipe, sources = trial.recipe, [source for source, *_ in pairs]
        if recipe.system == "lead":
            _save(folder, pairs, [" ".join(sentences(text)[: recipe.lead_sentences]) for text in sources])
            return {}
        if recipe.system == "transformers":
            if not hosts.is_first():
                return {}
            search = peer.search_config(models[0], trial.options)
            stream = partial(peer.stream, self._peer_python, models[0], decode=trial.options)
            outputs, seconds = resumed(progress, sources, stream)
            _save(folder, pairs, outputs)
            return {"search": describe_decoding(search), "seconds": round(seconds, 1)}

        bundle = open_models([str(model) for model in models], recipe.checkpoint)
        if recipe.known_words_only:
            pairs = _with_known_words(pairs, bundle.tokenizer)
        facts = {"parameters": sum(weight.size for weight in named_weights(bundle.model).values())}
        model = TextModel(Generator(bundle), trial.options, across_hosts=True)
        search = Task.of(bundle, trial.options).config
        # A sample depends on its line's number, and timing needs every shape compiled, so these start afresh.
        if progress and (search.strategy == "sample" or recipe.timed_passes):
            progress.unlink(missing_ok=True)
        said = {} if trial.forced else {"search": describe_decoding(search)}
        return facts | said | _decode(model, trial, pairs, folder, progress)


def _progress_file(folder: RunFolder, key: str) -> Path | None:
    """Names the file that a search appends its outputs to, and removes those made from other inputs."""
    # Nothing on a bucket can be appended to, and hosts that share a pass end it together.
    if hosts.count() > 1 or is_remote(folder.path):
        return None
    progress = folder.path / f"{key}.partial"
    for other in set(folder.path.glob("*.partial")) - {progress}:
        other.unlink()
    return progress


def _free_memory() -> None:
    """Frees the compiled programs, which would fill the memory in a long table."""
    programs.forget()
    gc.collect()
    machine.release_freed_memory()


def _decode(
    model: TextModel, trial: Trial, pairs: Sequence[Line], folder: RunFolder, progress: Path | None
) -> dict[str, Any]:
    sources = [source for source, *_ in pairs]
    if trial.forced:
        scored = model.score(sources, [present(references)[0] for _, *references in pairs])
        _save(folder, pairs, [f"{-each['log_prob']} {len(each['tokens'])}" for each in scored])
        return {}
    outputs, seconds = resumed(progress, sources, lambda rest: ("".join(o[:1]) for o in model.stream(rest)))
    # BLEU's tokenizers would make three wrong words of the one.
    _save(folder, pairs, [output.replace("<unk>", "UNK") for output in outputs])
    passes = [_seconds(model, sources) for _ in range(trial.recipe.timed_passes)]
    return {"seconds": round(seconds, 1)} | ({"timed_seconds": passes} if passes else {})


def _seconds(model: TextModel, sources: Sequence[str]) -> float:
    started = time.perf_counter()
    model.generate(sources)
    return round(time.perf_counter() - started, 4)


def _save(folder: RunFolder, pairs: Sequence[Line], outputs: Sequence[str]) -> None:
    if not hosts.is_first():
        return
    sources, *references = zip(*pairs, strict=True)
    files = {reference_name(number): texts for number, texts in enumerate(references, 1)}
    for name, texts in {"source": sources, **files, "output": outputs}.items():
        folder.write(f"{name}.txt", as_lines(texts))


def _with_known_words(pairs: Sequence[Line], tokenizer: Tokenizer) -> list[Line]:
    unknown = tokenizer.specials.unknown
    known = [pair for pair in pairs if all(unknown not in ids for ids in tokenizer.encode_targets(pair))]
    if not known:
        raise UserError("known_words_only leaves no test pair: each has a word outside the vocabulary")
    return known
