"""Finds a model's files, in a folder or on the Hugging Face Hub. Only data is fetched, never code."""

import contextlib
import json
import logging
import re
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

import huggingface_hub as hub

from s2sjax.errors import UserError, first_line
from s2sjax.files import read_bytes, write_whole
from s2sjax.pretrained.families import family_of
from s2sjax.waiting import waiting

_log = logging.getLogger(__name__)

# All but the weights. transformers needs some that we do not, so an export carries them along.
DESCRIPTION_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "added_tokens.json",
    "spiece.model",
    "sentencepiece.bpe.model",
    "vocab.json",
    "merges.txt",
    "source.spm",
    "target.spm",
)
SAFETENSORS, PICKLE = "model.safetensors", "pytorch_model.bin"
_BOT = "SFconvertbot"
_ID = re.compile(r"(\w[\w.-]*)/\w[\w.-]*(@\S+)?")


def is_hub_id(name: str) -> bool:
    """Whether a name is looked for on the Hub, as it is only if it cannot be a mistyped folder."""
    return (parts := _ID.fullmatch(name)) is not None and not Path(parts[1]).is_dir()


def find_folder(name: str, *, weights: bool = True) -> Path:
    path = Path(name).expanduser()
    if path.is_dir():
        if not (path / "config.json").is_file():
            raise UserError(
                f"{name} is not a model: it has no config.yaml (a run) or config.json (Hugging Face)"
            )
        return path
    if path.exists():
        raise UserError(f"{name} is a file; name the folder of a run or of a Hugging Face model")
    if not is_hub_id(name):
        raise UserError(f"{name}: no such folder (a Hugging Face id has the form google-t5/t5-small)")
    with waiting(f"Fetching {name} from the Hugging Face Hub"):
        return _download(name, weights)


def read_description(folder: Path) -> dict[str, bytes]:
    return {name: read_bytes(folder / name) for name in DESCRIPTION_FILES if (folder / name).exists()}


def read_json(path: Path) -> dict[str, Any]:
    return parse_json(read_bytes(path), path)


def parse_json(saved: bytes, name: object) -> dict[str, Any]:
    try:
        content = json.loads(saved)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{name} is not valid JSON: {error}") from None
    if not isinstance(content, dict):
        raise UserError(f"{name} should hold a JSON object")
    return content


def weight_files(folder: Path, whole: str) -> list[Path]:
    """The file called `whole`, or the shards that its index names, or none."""
    if (folder / whole).is_file():
        return [folder / whole]
    index = folder / f"{whole}.index.json"
    shards = read_json(index).get("weight_map", {}).values() if index.exists() else ()
    return sorted({folder / name for name in shards})


def has_torch() -> bool:
    """Whether PyTorch 2.6 or later is here. Before it, a pickle could always run code (CVE-2025-32434)."""
    try:
        return tuple(map(int, metadata.version("torch").split(".")[:2])) >= (2, 6)
    except metadata.PackageNotFoundError:
        return False


def needs_torch(name: object) -> UserError:
    return UserError(
        f"{name} has no safetensors, and only PyTorch reads {PICKLE} safely: pip install 'torch>=2.6'"
    )


def has_safetensors(name: str) -> bool:
    """Whether a model on the Hub can be read without PyTorch. No weights are fetched."""
    with _on_hub(name) as (repository, revision):
        found = hub.model_info(repository, revision=revision)
        names = {file.rfilename.removesuffix(".index.json") for file in found.siblings or ()}
        return SAFETENSORS in names or bool(_conversion(repository, found.sha))


@contextlib.contextmanager
def _on_hub(name: str) -> Iterator[tuple[str, str | None]]:
    """Gives the repository and the revision, and explains what goes wrong."""
    hub.logging.set_verbosity_error()
    repository, _, revision = name.partition("@")
    try:
        yield repository, revision or None
    except hub.errors.RevisionNotFoundError:
        raise UserError(f"{repository} has no branch, tag or commit {revision!r}") from None
    except (OSError, ValueError, hub.errors.EntryNotFoundError, hub.utils.httpx.HTTPError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise UserError(
            f"{name} is no folder here, and the Hugging Face Hub did not supply it: {reason}"
        ) from None


def _download(name: str, weights: bool) -> Path:
    def fetch(whole: str | None, revision: str | None) -> Path:
        shards = [whole, whole.replace(".", "-*."), f"{whole}.index.json"] if whole else []
        cached = whole and isinstance(hub.try_to_load_from_cache(repository, whole, revision=revision), str)
        with hub.utils.disable_progress_bars() if cached else contextlib.nullcontext():
            wanted = [*DESCRIPTION_FILES, *shards]
            return Path(hub.snapshot_download(repository, revision=revision, allow_patterns=wanted))

    with _on_hub(name) as (repository, revision):
        # Before gigabytes of weights are fetched in vain.
        family_of(read_json(Path(hub.hf_hub_download(repository, "config.json", revision=revision))), name)
        folder = fetch(SAFETENSORS if weights else None, revision)
        if not weights or weight_files(folder, SAFETENSORS):
            return folder
        if known := _cached_conversion(folder):
            return known
        if has_torch():
            return fetch(PICKLE, revision)
        try:
            converted = _conversion(repository, commit=folder.name)
        except (OSError, hub.utils.httpx.HTTPError) as error:
            raise _cannot_ask(name, folder, error) from None
        if not converted:
            raise needs_torch(name)
        _log.info(f"{name} has no safetensors; the Hub's conversion is used: {repository}@{converted}")
        found = fetch(SAFETENSORS, converted)
    with contextlib.suppress(OSError, UserError):  # the Hub is then asked again
        _conversion_ref(folder).parent.mkdir(parents=True, exist_ok=True)
        write_whole(_conversion_ref(folder), found.name.encode())
    return found


def _conversion(repository: str, commit: str | None) -> str | None:
    """The pull request in which the Hub's own bot added safetensors to this very commit."""
    for request in hub.get_repo_discussions(repository, author=_BOT, discussion_type="pull_request"):
        if request.author == _BOT and request.status == "open":
            _, parent, *_ = hub.list_repo_commits(repository, revision=request.git_reference)
            if parent.commit_id == commit:
                return request.git_reference
    return None


def _conversion_ref(snapshot: Path) -> Path:
    """The file that names a snapshot's conversion. It lies among the cache's refs, and moves with them."""
    return snapshot.parents[1] / "refs" / "s2sjax-converted" / snapshot.name


def _cached_conversion(snapshot: Path) -> Path | None:
    """The conversion that the Hub has vouched for before, if all its weights are still there."""
    with contextlib.suppress(OSError, ValueError):
        folder = snapshot.with_name(_conversion_ref(snapshot).read_text())
        if (files := weight_files(folder, SAFETENSORS)) and all(file.is_file() for file in files):
            return folder
    return None


def _cannot_ask(name: str, snapshot: Path, error: Exception) -> UserError:
    """The error for a conversion offline. A cached pull request is only offered, as its author is unknown."""
    refs = sorted((snapshot.parents[1] / "refs/refs/pr").glob("[0-9]*"))
    cached = [ref.name for ref in refs if weight_files(snapshot.parent / ref.read_text(), SAFETENSORS)]
    offers = "".join(f", or name the cached {name.partition('@')[0]}@refs/pr/{number}" for number in cached)
    if weight_files(snapshot, PICKLE):
        offers += ", or pip install 'torch>=2.6'"
    return UserError(
        f"{name} has no safetensors, and the Hub cannot be asked for its conversion ({first_line(error)}); "
        f"load it once online{offers}"
    )
