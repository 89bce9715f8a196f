"""Packs a command, with the files that it names, for machines that have none of them."""

import hashlib
import itertools
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from s2sjax import machine
from s2sjax.cloud.launch.wheel import PYTHON, Code
from s2sjax.data.catalog import CARRIED, DOWNLOADS, data_folder, locate, locate_all
from s2sjax.data.config import SPLITS
from s2sjax.data.text_config import TextConfig
from s2sjax.data.yaml_values import dump_yaml
from s2sjax.errors import UserError
from s2sjax.files import STANDARD_INPUT, check_file, explain_write_faults, is_remote, split_zip, write_whole
from s2sjax.models.config import PretrainedConfig
from s2sjax.parallel.config import ParallelConfig
from s2sjax.pretrained.hub import DESCRIPTION_FILES, PICKLE, SAFETENSORS, is_hub_id, weight_files
from s2sjax.training.config_file import with_value
from s2sjax.training.needs import Need, file_names
from s2sjax.training.run_config import RunConfig
from s2sjax.training.vocabulary import is_on_hub

_PLAIN_PATH = r"\w[\w.-]*(/\w[\w.-]*)*"
_MOST_TEXT_BYTES = 4 * 2**30  # that are copied to every worker


class Work(NamedTuple):
    """The data, models and meshes that a job needs, on a TPU, GKE or Slurm alike."""

    beside: Path  # where its corpora are looked for first
    needs: Sequence[Need] = ()
    prepared: str | None = None
    inputs: Sequence[str] = ()  # files that are no corpus, such as glossaries
    models: Sequence[str] = ()
    meshes: Sequence[ParallelConfig] = ()
    # Opens those of the models that are in no bucket, and tries the job's options on them.
    try_models: Callable[[], object] = lambda: None
    outputs: Sequence[str] = ()  # a table's files of outputs, which are found as corpora are
    tokenizers: Sequence[str] = ()  # what `tokenizer.file` names

    @property
    def corpus_files(self) -> list[str]:
        names = (name for need in self.needs for corpus in need.corpora for name in file_names(corpus))
        return list(dict.fromkeys(names))

    @property
    def texts(self) -> list[TextConfig]:
        return list(dict.fromkeys(text for need in self.needs for text in need.texts))

    @property
    def text_names(self) -> list[str]:
        """The files, folders and patterns of its raw text."""
        return list(dict.fromkeys(name for text in self.texts for name in text.text))

    @property
    def tokenizer_files(self) -> list[str]:
        """The tokenizers' files that the workers will read. A prepared folder has only the Hub's."""
        return [name for name in self.tokenizers if not is_on_hub(name, self.beside)]

    @property
    def hub_models(self) -> list[str]:
        return list(filter(is_hub_id, self.models))


class Job(NamedTuple):
    """A command, and the files that go with it, by their names in the payload."""

    arguments: list[str]  # of Python, which starts in the payload
    written: Mapping[str, bytes]
    files: Mapping[str, Path]  # which may be large
    variables: Mapping[str, str] = {}


def config_job(values: dict[str, Any], work: Work, options: Sequence[str]) -> Job:
    """Makes the job of training a checked config, whose paths are changed to those in the payload."""
    files: dict[str, Path] = {}
    local = [name for name in work.inputs if not is_remote(name)]
    if (name := values.get("decode", {}).get("allowed")) in local:
        check_file(name)
        values = with_value(values, ["decode", "allowed"], _carry(files, Path(name).absolute(), "allowed"))
    if values.get("decode", {}).get("glossary") in local:  # the run is to open without its glossary's file
        terms = RunConfig.parse(values).with_terms().decode["glossary"]
        values = with_value(values, ["decode", "glossary"], terms)

    def carried(name: str, stem: str) -> str:
        path = _local_corpus(name, work)
        return _carry(files, path, stem) if path else name

    patterns = _carry_texts(files, work)
    for split in (*SPLITS, "avoid"):
        listed = isinstance(given := values["data"].get(split), list)
        for number, corpus in enumerate(given if listed else [given or {}], 1):
            stem = f"{split}-{number}" if listed else split
            if corpus.get("text"):
                corpus["text"] = [patterns.get(name, name) for name in corpus["text"]]
            for key in filter(corpus.get, ("source", "target", "path")):
                corpus[key] = carried(corpus[key], f"{stem}-{key}")
            for place, name in enumerate(corpus.get("references", ()) if corpus.get("target") else ()):
                corpus["references"][place] = carried(name, f"{stem}-target-{place + 2}")
    for there in _carry_tokenizers(files, work).values():
        values = with_value(values, ["tokenizer", "file"], there)
    for name in work.models:
        values = with_value(values, ["model", "pretrained"], _carry_model(files, name, "files/model"))
    return Job(["-m", "s2sjax", "train", "config.yaml", *options], {"config.yaml": dump_yaml(values)}, files)


def table_job(path: Path, others: Mapping[str, Path], work: Work, options: Sequence[str]) -> Job:
    """Makes the job of running a table. `others` are the tables that it inherits from, by name.

    Its text stays as it is, since its runs are named by it. A variable says where each file has gone.
    """
    files: dict[str, Path] = {}
    written = {f"table/{path.name}": path.read_bytes()}
    places = _carry_texts(files, work) | _carry_tokenizers(files, work)
    for number, (name, other) in enumerate(others.items()):
        places[name] = f"like/{number}.yaml"
        written[places[name]] = other.read_bytes()
    for number, name in enumerate([*work.corpus_files, *work.outputs]):
        if local := _local_corpus(name, work):
            places[name] = _carry(files, local, f"corpus-{number}")
    for name in work.models:
        _carry_model(files, name, name)
    for name in itertools.filterfalse(is_remote, work.inputs):
        check_file(name)
        files[name] = Path(name).absolute()
    for name in (*work.models, *work.inputs):
        if not (is_remote(name) or is_hub_id(name) or re.fullmatch(_PLAIN_PATH, name)):
            raise UserError(f"to be carried with a table, {name} must be named from the working folder")
    arguments = ["-m", "s2sjax", "reproduce", f"table/{path.name}", *options]
    return Job(arguments, written, files, {CARRIED: json.dumps(places)} if places else {})


class Word(NamedTuple):
    """An item of a command line: an option with its value, or, with no `flag`, an argument."""

    flag: str
    value: str | None = None
    names: str = ""  # "file" or "model"

    def __str__(self) -> str:
        return "=".join(part for part in (self.flag or None, self.value) if part is not None)


def command_job(words: Sequence[Word], out: str) -> Job:
    files: dict[str, Path] = {}
    there = []
    for number, word in enumerate(words):
        if word.value and word.names == "model":
            word = word._replace(value=_carry_model(files, word.value, f"files/model-{number}"))
        elif word.value and word.names == "file" and not is_remote(word.value):
            check_file(word.value)
            word = word._replace(value=_carry(files, Path(word.value).absolute(), f"input-{number}"))
        there.append(word)
    return Job(command_arguments(there, out), {}, files)


def command_arguments(words: Iterable[Word], out: str) -> list[str]:
    return ["-m", "s2sjax.cli.launched", out, *map(str, words)]


def pretrained_names(model: object) -> list[str]:
    return [model.pretrained] if isinstance(model, PretrainedConfig) else []


def no_safetensors(name: str) -> UserError:
    return UserError(
        f"{name} has no {SAFETENSORS}, and the workers have no PyTorch to read a {PICKLE}; "
        "write it to a folder with transformers' save_pretrained, and name that"
    )


def check_bucket_folder(flag: str, name: str) -> None:
    if not re.fullmatch(r"gs://[a-z0-9][a-z0-9._-]+/.*[^/].*", name) or not name.isprintable():
        raise UserError(
            f"{flag} should be gs://BUCKET/FOLDER, not {name!r}: the workers share it, and it outlives them"
        )


def _local_corpus(name: str, work: Work) -> Path | None:
    """Finds the corpus on this machine. Returns None if each worker can fetch it for itself."""
    if is_remote(name):
        return None
    if name == STANDARD_INPUT:
        raise UserError("the workers cannot read a corpus from standard input; name a file")
    folders = (work.beside.parent, Path(), data_folder())
    if name in DOWNLOADS and (work.prepared or not any((at / name).exists() for at in folders)):
        return None
    check_file(path := locate(name, work.beside))
    return Path(path)


def _carry(files: dict[str, Path], path: Path, stem: str) -> str:
    """Adds a file to the payload, and returns its name there. Only its suffixes are sure to survive scp."""
    outer, member = split_zip(str(path))
    suffixes = [suffix for suffix in Path(outer).suffixes[-2:] if re.fullmatch(r"\.[A-Za-z0-9]+", suffix)]
    files[there := f"files/{stem}{''.join(suffixes)}"] = Path(outer)
    return f"{there}/{member}" if member else there


def _carry_texts(files: dict[str, Path], work: Work) -> dict[str, str]:
    """Adds the local raw text to the payload, and returns for each of its names a pattern that matches there.

    A file that several names match is carried once, so that training still leaves out one that valid names.
    """
    is_local = (name for name in work.text_names if name not in DOWNLOADS or _local_corpus(name, work))
    found = {name: locate_all(name, work.beside) for name in is_local if not is_remote(name)}
    sizes = {path: size for matched in found.values() for path, size in matched.items()}
    if (total := sum(sizes.values())) > _MOST_TEXT_BYTES:
        raise UserError(
            f"every worker would get a copy of {total / 2**30:,.1f} GiB of raw text; "
            "put it in a bucket, and name that under text"
        )
    marks = {name: f"in{number}_" for number, name in enumerate(found)}
    for number, path in enumerate(sorted(sizes)):
        folder = f"{number:06d}-" + "".join(marks[name] for name in found if path in found[name])
        # A name that began with a mark would pass for that of a hidden file.
        files[f"files/text/{folder}/text-{re.sub(r'[^A-Za-z0-9.-]', '_', Path(path).name)}"] = Path(path)
    return {name: f"files/text/*{mark}*/*" for name, mark in marks.items()}


def _carry_tokenizers(files: dict[str, Path], work: Work) -> dict[str, str]:
    places: dict[str, str] = {}
    for number, name in enumerate(itertools.filterfalse(is_remote, work.tokenizer_files)):
        path = Path(locate(name, work.beside))
        check_file(str(path := path / "spiece.model" if path.is_dir() else path))
        files[places.setdefault(name, f"files/tokenizer-{number}.model")] = path
    return places


def _carry_model(files: dict[str, Path], name: str, there: str) -> str:
    own = {} if is_remote(name) else _model_files(name)
    files |= {f"{there}/{inner}": path for inner, path in own.items()}
    return there if own else name


def _model_files(name: str) -> dict[str, Path]:
    """Lists the files of a run or a model in a folder here. A model on the Hub has none."""
    folder = Path(name).expanduser().absolute()
    if (folder / "config.yaml").is_file():
        paths = [*folder.iterdir(), *folder.glob("pretrained/*"), *folder.glob("checkpoints/**/*")]
    elif (folder / "config.json").is_file():
        if not weight_files(folder, SAFETENSORS):
            raise no_safetensors(name)
        paths = [*map(folder.joinpath, DESCRIPTION_FILES), *folder.glob("*.safetensors*")]
    elif not is_hub_id(name):
        raise UserError(f"{name} is neither a Hugging Face id nor a folder in that format, nor a run")
    else:
        paths = []
    return {path.relative_to(folder).as_posix(): path for path in sorted(paths) if path.is_file()}


def launch_folder() -> Path:
    """Where payloads are packed. The workers run what is there, so it must be the user's alone."""
    if not (folder := machine.private_cache("launch")):
        raise UserError("the workers' code cannot be packed in a cache that another user can write")
    return folder


def pack(job: Job, code: Code) -> Path:
    """Writes the payload, a folder that is copied to every worker, with the code and the job's files.

    Its name is a hash of its contents, by which a later launch knows its own job on a TPU.
    Corpora are only linked into it, since scp follows links.
    """
    orders = {"python": PYTHON, "wheel": code.wheel_name, "arguments": job.arguments}
    written = {**code.files, **job.written, "orders.json": json.dumps(orders).encode()}
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in written.items()}
    for name, path in job.files.items():
        with path.open("rb") as file:
            hashes[name] = hashlib.file_digest(file, "sha256").hexdigest()
    digest = hashlib.sha256(json.dumps(hashes).encode()).hexdigest()
    folder = launch_folder() / f"s2sjax-{digest[:12]}"
    with explain_write_faults(folder):
        for name in hashes:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name, content in written.items():
            write_whole(folder / name, content)
        for name, path in job.files.items():
            (folder / name).unlink(missing_ok=True)
            (folder / name).symlink_to(path)
    return folder
