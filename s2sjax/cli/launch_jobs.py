"""Reads what `launch` is asked to run: a config, a table or another command."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import typer

from s2sjax.cli.reproduce import chosen_cells
from s2sjax.cloud.launch import job
from s2sjax.cloud.launch.job import Job, Word, Work
from s2sjax.cloud.plan.programs import abstract_bundle, abstract_pretrained
from s2sjax.data.glossary import read_glossary
from s2sjax.data.languages import languages_asked_for
from s2sjax.errors import UserError
from s2sjax.files import is_remote
from s2sjax.inference.config import DecodeConfig
from s2sjax.inference.task import Task
from s2sjax.tables.needs import needs_of
from s2sjax.tables.plan import Cell, parts_of
from s2sjax.tables.provenance import COMMIT, DECODE_FILES, commit
from s2sjax.tables.table_file import ancestors, like_name
from s2sjax.training.config_file import read_config_file, with_changes
from s2sjax.training.needs import run_need
from s2sjax.training.run_config import RunConfig
from s2sjax.training.start import to_train

_COMMANDS = (["evaluate"], ["generate"], ["bench", "suite"])


class JobOptions(NamedTuple):
    out: str
    prepared: str | None = None
    changes: Sequence[str] | None = None
    scale: str | None = None
    rows: Sequence[str] | None = None
    columns: Sequence[str] | None = None
    seeds: int | None = None

    @property
    def shared(self) -> list[str]:
        """The flags that `train` and `reproduce` both get."""
        return [f"--out={self.out}", *[f"--prepared={self.prepared}"] * bool(self.prepared), "--distributed"]


class Submission(NamedTuple):
    """What `launch` is asked to run."""

    work: Work
    arguments_here: list[str]  # of Python, for nodes that share our files
    portable: Callable[[], Job]  # makes the job for machines that do not


def read_submission(context: typer.Context, words: Sequence[str], options: JobOptions) -> Submission:
    if len(words) > 1 or words[0] in ("evaluate", "generate", "bench"):
        return _of_command(context, words, options)
    path, cells = Path(words[0]), chosen_cells(words[0], *options[2:6])
    return _of_config(path, options) if cells is None else _of_table(path, cells, options)


def _of_config(path: Path, options: JobOptions) -> Submission:
    if options.seeds:
        raise UserError(f"--seeds applies to a table, and {path} has no rows")
    config = RunConfig.parse(with_changes(read_config_file(str(path)), options.changes or ()))
    config.check_custom()
    models = job.pretrained_names(config.model)

    def try_model() -> None:
        if models and not is_remote(models[0]):
            jax.eval_shape(partial(to_train, config), (bundle := abstract_bundle(config)).model)
            Task.of(bundle._replace(defaults=[*bundle.defaults, _readable(config.decode)]))

    needs, inputs = [run_need(config)], _named_files([config.decode])
    work = Work(path, needs, options.prepared, inputs, models, [config.parallel], try_model)
    work = work._replace(tokenizers=_tokenizer_files([config]))
    changes = [f"--set={change}" for change in options.changes or ()]
    return Submission(
        work,
        ["-m", "s2sjax", "train", str(path.absolute()), *options.shared, *changes],
        lambda: job.config_job(config.model_dump(mode="json", exclude_unset=True), work, options.shared),
    )


def _of_table(path: Path, cells: Sequence[Cell], options: JobOptions) -> Submission:
    cells = parts_of(cells)
    used = [recipe for cell in cells if cell.recipe.has_model for recipe in cell.stage.recipes]
    models = list(
        dict.fromkeys(recipe.model["pretrained"] for recipe in used if "pretrained" in recipe.model)
    )
    runs = [training.run for cell in cells for training in cell.trial(0).stages]
    meshes = [run.parallel for run in runs]
    outputs = list(dict.fromkeys(cell.recipe.outputs for cell in cells if cell.recipe.outputs))
    inputs, try_models = (
        _named_files([recipe.decode for recipe in used]),
        partial(_try_decoding, models, None),
    )
    work = Work(path, needs_of(cells), options.prepared, inputs, models, meshes, try_models)
    work = work._replace(outputs=outputs, tokenizers=_tokenizer_files(runs))
    chosen = [f"--scale={options.scale or 'full'}", f"--seeds={options.seeds or 1}", *options.shared]
    chosen += [f"--row={row}" for row in options.rows or ()]
    chosen += [f"--column={column}" for column in options.columns or ()]

    def portable() -> Job:
        if peers := [cell.row for cell in cells if cell.recipe.system == "transformers"]:
            raise UserError(
                f"row {peers[0]} needs PyTorch, which a TPU's workers lack; name others with --row"
            )
        for name in _named_files([recipe.decode for recipe in used], ["glossary"]):
            if not is_remote(name):
                read_glossary(name)
        others = {like_name(depth): other for depth, other in enumerate(ancestors(path))}
        carried = job.table_job(path, others, work, chosen)
        return carried._replace(variables={**carried.variables, COMMIT: commit()})

    return Submission(work, ["-m", "s2sjax", "reproduce", str(path.absolute()), *chosen], portable)


def _of_command(context: typer.Context, given: Sequence[str], options: JobOptions) -> Submission:
    names = next((names for names in _COMMANDS if list(given[: len(names)]) == names), None)
    if not names:
        raise UserError("launch takes one config or table, or after --, evaluate, generate or bench suite")
    if any(options[1:]):
        raise UserError(f"--set, --prepared and a table's options do not apply to {' '.join(names)}")
    command: Any = context.find_root().command
    for name in names:
        command = command.commands[name]
    words = _words(command, given[len(names) :])
    if own := [word.flag for word in words if word.flag in ("--out", "--output")]:
        raise UserError(f"leave out {' '.join(names)}'s {own[0]}: its results go to launch's own --out")
    # As on a worker, so that a missing or misspelt option ends it now.
    parsed = command.make_context(" ".join(names), [*map(str, words), *["--out=."] * (names[0] == "bench")])
    if "-" in (word.value for word in words if word.names) or parsed.params.get("source") == "-":
        raise UserError("the workers cannot read standard input; name a file")
    given_options = {key: value for key, value in parsed.params.items() if value not in (None, ())}
    decoding = {key: value for key, value in given_options.items() if key in DecodeConfig.model_fields}
    DecodeConfig.layered(decoding)  # checked now, even if the model is in a bucket
    inputs, models = ([str(word.value) for word in words if word.names == kind] for kind in ("file", "model"))
    words = [*map(Word, names), *words]
    try_models = partial(_try_decoding, models, decoding, parsed.params.get("encoding", ""))
    work = Work(Path.cwd(), inputs=inputs, models=models, try_models=try_models)
    return Submission(
        work, job.command_arguments(words, options.out), lambda: job.command_job(words, options.out)
    )


def _try_decoding(models: Sequence[str], options: dict[str, Any] | None, encoding: str = "utf-8") -> None:
    """Opens the models that are not in a bucket, and tries the options on the first, as an ensemble would."""
    for place, name in enumerate(models):
        if not is_remote(name):
            bundle = abstract_pretrained(name)
            if options is not None and place == 0:
                task = Task.of(bundle, _readable(options, encoding))
                task.encode([""])  # refused if the model needs a language


def _tokenizer_files(runs: Iterable[RunConfig]) -> list[str]:
    return list(dict.fromkeys(run.tokenizer.file for run in runs if run.tokenizer.file))


def _named_files(sections: Sequence[Mapping[str, Any]], keys: Sequence[str] = DECODE_FILES) -> list[str]:
    """Lists the files that these `decode` sections name, such as glossaries."""
    given = (section.get(key) for section in sections for key in keys)
    return list(dict.fromkeys(name for name in given if isinstance(name, str)))


def _readable(options: dict[str, Any], encoding: str = "utf-8") -> dict[str, Any]:
    """Puts a glossary's terms in place of its file. Only the workers read a file that is in a bucket."""
    if any(map(is_remote, _named_files([options], ["allowed"]))):
        options = options | {"allowed": None}
    for name in _named_files([options], ["glossary"]):
        source, target = languages_asked_for(options)
        read = partial(read_glossary, name, encoding, source_language=source, target_language=target)
        return options | {"glossary": {} if is_remote(name) else read()}
    return options


def _words(command: Any, given: Sequence[str]) -> list[Word]:
    """Pairs each option with its value, and marks the values that name files. An argument is a model."""
    options = {flag: option for option in command.params for flag in option.opts if flag.startswith("-")}
    words, rest = [], iter(given)
    for word in rest:
        flag, equals, value = word.partition("=")
        if not word.startswith("-"):
            words.append(Word("", word, "model"))
        elif flag not in options or options[flag].is_flag:
            words.append(Word(word))
        elif (found := value if equals else next(rest, None)) is None:
            raise UserError(f"{flag} needs a value")
        else:
            is_file = options[flag].metavar == "FILE" or flag.removeprefix("--") in DECODE_FILES
            words.append(Word(options[flag].opts[0], found, "file" if is_file else ""))
    return words
