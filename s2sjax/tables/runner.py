"""Carries out one trial: trains or loads its system, and runs it over the test set.

Several hosts do it together. The first alone writes, and tells the others what is already done.
"""

import contextlib
import gc
import logging
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

from s2sjax import machine
from s2sjax.data.config import DataConfig
from s2sjax.data.locator import Locator
from s2sjax.data.splits import Splits, read_splits
from s2sjax.data.text import as_lines
from s2sjax.errors import UserError
from s2sjax.inference import programs
from s2sjax.metrics.scoring import METRIC_OF
from s2sjax.metrics.survey import Survey
from s2sjax.parallel import hosts
from s2sjax.pretrained.hub import find_folder
from s2sjax.runs.folder import RunFolder
from s2sjax.tables import peer
from s2sjax.tables.column_metric import OF_MODEL_SCORES
from s2sjax.tables.corpora import read_test, rewritten
from s2sjax.tables.provenance import commit, pairs_hash, without_folders
from s2sjax.tables.recipe import Training, Trial, fingerprint
from s2sjax.tables.store import MODEL_SCORES, RECORD, Store
from s2sjax.tables.systems import Answers, Line, Systems, read_outputs
from s2sjax.training import job
from s2sjax.training.resumption import splits_of
from s2sjax.training.validation import reference_name

# Hidden files, since a run must start in an empty folder.
_COMMITS = ".commits.json"  # a resumed run may have several
_EARLIER = ".earlier.json"  # the records of the runs that it continues, whose folders may be removed
_START = ".start.json"  # the hash of the folder that its first weights came from
_RECORDED = ("steps", "best_step", "parameters", "train_seconds", "data", "machine")

_log = logging.getLogger(__name__)


class TrainedRuns:
    """Trains the runs that trials need, each of them once."""

    def __init__(self, store: Store, locator: Locator) -> None:
        self._store, self._locator = store, locator
        self._outcomes: dict[str, dict[str, Any] | UserError] = {}
        self.preprocessed = cache(partial(rewritten, locator=locator, work=store.path))

    def folder(self, training: Training) -> RunFolder:
        """Returns the run's folder. If the model that it fine-tunes has been replaced, that is a new one."""

        def choose() -> str:
            start = self._store.hashes.start(training)
            earlier = self._store.run(training.key, training.name).read_json(_START) if start else None
            return training.key if earlier in (None, start) else fingerprint([training.key, start])

        return self._store.run(hosts.on_first(choose), f"{training.name}-seed{training.run.train.seed}")

    def finish(self, training: Training) -> dict[str, Any]:
        """Starts or resumes the run. Of a finished one, it only checks the data.

        Returns by key the records of the runs that it continues, and its own.
        """
        folder = self.folder(training)
        if (place := str(folder)) not in self._outcomes:
            try:
                self._outcomes[place] = self._train(training, folder)
            except UserError as error:  # the next row would spend as long to fail in the same way
                self._outcomes[place] = error
        if isinstance(outcome := self._outcomes[place], UserError):
            raise outcome
        return outcome

    def splits(self, training: Training) -> Splits:
        """Reads the run's pairs, even before it or the run that it continues has been trained."""
        folder, data = self.folder(training), self.preprocessed(training.run.data, training.prepare)
        if training.earlier and not folder.holds_work():
            return read_splits(data, self._locator, before=self.splits(training.earlier).seen.texts())
        return splits_of(folder, training.run.model_copy(update={"data": data}), self._locator)

    def _train(self, training: Training, folder: RunFolder) -> dict[str, Any]:
        hosts.on_first(lambda: self._note_start(training, folder))
        changes: dict[str, Any] = {"data": self.preprocessed(training.run.data, training.prepare)}
        earlier: dict[str, Any] = {}
        if training.earlier:
            start, earlier = self._start(folder, training.earlier)
            changes["model"] = training.run.model.updated(pretrained=start)
        commits = hosts.on_first(lambda: _commits(folder))
        results = job.train(training.run.model_copy(update=changes), folder, self._locator)
        record = {"config": without_folders(training.config), "commits": commits}
        return earlier | {training.key: record | {key: results[key] for key in _RECORDED}}

    def _note_start(self, training: Training, folder: RunFolder) -> None:
        if (start := self._store.hashes.start(training)) and folder.read_json(_START) is None:
            _note(folder, _START, start)

    def _start(self, folder: RunFolder, earlier: Training) -> tuple[str, dict[str, Any]]:
        """Returns the folder of the model to continue, and its records. A run under way has stored both."""
        if hosts.on_first(folder.holds_work):
            start = hosts.on_first(lambda: folder.read_config()["model"]["pretrained"])
            return start, hosts.on_first(lambda: folder.read_json(_EARLIER))
        records = self.finish(earlier)
        hosts.on_first(lambda: _note(folder, _EARLIER, records))
        return str(self.folder(earlier).path), records


def _note(folder: RunFolder, name: str, value: Any) -> None:
    with folder.locked():
        folder.write_json(name, value)


def _commits(folder: RunFolder) -> list[str]:
    """Returns the commits that have worked on the run, and adds this one if the run is unfinished."""
    commits = folder.read_json(_COMMITS) or []
    if not folder.read_json("results.json"):
        _log.info(f"Training in {folder}")
        commits = list(dict.fromkeys([*commits, commit()]))
        _note(folder, _COMMITS, commits)
    return commits


class Runner:
    def __init__(self, store: Store, locator: Locator, systems: Systems, metrics: Sequence[str]) -> None:
        self._store, self._locator, self._systems, self._metrics = store, locator, systems, metrics
        self._runs = TrainedRuns(store, locator)
        self._surveyed: set[str] = set()  # test sets, by their hashes
        self._finished: set[str] = set()

    def finish(self, trial: Trial) -> None:
        """Runs a trial, unless it is finished and its test set, model and glossary are unchanged."""
        if trial.key in self._finished:
            return
        whole, folder = self._lines(trial), self._store.trial(trial.key, trial.row)
        test = pairs_hash(pairs := whole[: trial.recipe.test_pairs])
        if trial.split == "valid" and trial.recipe.corpus("valid") and trial.recipe.corpus("test"):
            _check_apart(pairs, self._lines(trial._replace(split="test"))[: trial.recipe.test_pairs])
        if test not in self._surveyed:
            survey = Survey(list(zip(*pairs, strict=True))[1:], trial.recipe.score)
            survey.warn(
                [METRIC_OF[name] for name in self._metrics if name in METRIC_OF], f"data.{trial.split}: "
            )
            self._surveyed.add(test)
        record = hosts.on_first(lambda: folder.read_json(RECORD))
        if record and record["test"] == test and self._is_current(trial, record):
            _log.info("Already finished")
            self._finished.add(trial.key)
            return
        self._store.hashes.model.cache_clear()  # a model may have been replaced during hours of work
        runs = {key: run for each in trial.trainings for key, run in self._runs.finish(each).items()}
        models, facts = self._models(trial)
        with folder.locked() if hosts.is_first() else contextlib.nullcontext():
            if record and hosts.is_first():
                (folder.path / RECORD).unlink(missing_ok=True)
            # Outputs so far count only with the same inputs. Hosts that share a pass end it together.
            progress = folder.path / f"{fingerprint([test, facts, runs])}.partial"
            answers = self._run(trial, models, whole, progress if hosts.count() == 1 else None)
            record = {"config": without_folders(trial.config), "commit": commit(), "test": test}
            record |= {"references": len(pairs[0]) - 1} if len(pairs[0]) > 2 else {}
            record |= {"machine": machine.describe()} | facts | answers.facts | {"runs": runs}
            hosts.on_first(lambda: _save(folder, answers, record))
        self._finished.add(trial.key)
        _free_memory()

    def _is_scored(self, trial: Trial) -> bool:
        """Tells whether its outputs' log-probabilities are wanted, which take another pass."""
        wanted = any(metric in OF_MODEL_SCORES for metric in self._metrics)
        return wanted and trial.recipe.runs_our_model and not trial.forced

    def _is_current(self, trial: Trial, record: dict[str, Any]) -> bool:
        """Tells whether the record's outputs came from the files and the runs that are there now."""
        if trial.recipe.is_callers:  # nothing shows whether its code has changed
            return False
        if self._is_scored(trial) and not record.get("scored"):
            return False
        if not hosts.on_first(lambda: self._store.hashes.match(trial, record)):
            return False
        for training in trial.stages:
            if self._runs.folder(training).holds_run():  # it may have been removed for room
                run = self._runs.finish(training)[training.key]
                if run["data"] != record["runs"][training.key]["data"]:  # and trained again on other pairs
                    return False
        return True

    def _models(self, trial: Trial) -> tuple[list[Path], dict[str, Any]]:
        """Returns the folders to load, and the hashes and versions that also decide the trial's outputs."""
        models = [self._runs.folder(training).path for training in trial.trainings]
        facts: dict[str, Any] = dict(hosts.on_first(lambda: self._store.hashes.of(trial)))
        if self._is_scored(trial):
            facts["scored"] = True
        if not models and trial.recipe.has_model:
            given = trial.recipe.model["pretrained"]
            models = [RunFolder(given).path if RunFolder(given).holds_run() else find_folder(given)]
            if "weights" not in facts:  # it is from the Hub
                facts |= hosts.on_first(lambda: self._store.hashes.model(str(models[0])))
        if trial.recipe.system == "transformers":
            facts["peer"] = hosts.on_first(lambda: peer.versions(self._systems.peer_python))
        return models, facts

    def _lines(self, trial: Trial) -> list[Line]:
        recipe = trial.recipe
        if corpus := recipe.corpus(trial.split):
            sets = read_test(corpus, recipe.prepare, self._locator)
        elif trial.trainings:
            sets = [getattr(self._runs.splits(trial.trainings[0]), trial.split)]
        else:
            data = self._runs.preprocessed(DataConfig.parse(recipe.data), recipe.prepare)
            sets = [getattr(read_splits(data, self._locator), trial.split)]
        return [(pairs[0].source, *(pair.target for pair in pairs)) for pairs in zip(*sets, strict=True)]

    def _run(self, trial: Trial, models: list[Path], lines: list[Line], progress: Path | None) -> Answers:
        if trial.recipe.outputs:
            return read_outputs(trial.recipe, lines, self._locator)
        pairs = lines[: trial.recipe.test_pairs]
        return self._systems.answer(trial, models, pairs, progress, scored=self._is_scored(trial))


def _check_apart(valid: Sequence[Line], test: Sequence[Line]) -> None:
    """Refuses to choose on the test set, under whatever name. Two honest sets may share a few pairs."""
    ours, theirs = ({line[:2] for line in lines} for lines in (valid, test))
    if (shared := len(ours & theirs)) > min(len(ours), len(theirs)) / 2:
        raise UserError(
            f"data.valid shares {shared:,} pairs with the test set, and a choice on it would flatter the row"
        )


def _save(folder: RunFolder, answers: Answers, record: dict[str, Any]) -> None:
    sources, *references = zip(*answers.pairs, strict=True)
    files = {reference_name(number): texts for number, texts in enumerate(references, 1)}
    for name, texts in {"source": sources, **files, "output": answers.outputs}.items():
        folder.write(f"{name}.txt", as_lines(texts))
    if answers.model_scores:
        folder.write_json(MODEL_SCORES, answers.model_scores)
    folder.write_json(RECORD, record)
    for progress in list(folder.path.glob("*.partial")):
        progress.unlink()


def _free_memory() -> None:
    """Frees the compiled programs, which would fill the memory in a long table."""
    programs.forget()
    gc.collect()
    machine.release_freed_memory()
