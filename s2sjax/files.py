"""Reads and writes files, on a disk or a `gs://` bucket, so that no caller needs to know which.

A file that is read may be compressed, inside a zip, or standard input. A file is written whole or not at all.
fsspec is imported only where it is needed, so that a command on plain files starts sooner.
"""

import contextlib
import glob
import io
import lzma
import os
import re
import shutil
import stat
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import IO, Any, cast

import filelock
from etils import epath
from etils.epath import backend, gpath

from s2sjax.drafts import draft_in, remove_abandoned_drafts
from s2sjax.errors import UserError, WriteError

PathLike = str | os.PathLike[str]

STANDARD_INPUT = "-"

_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz"}
_NOT_DATA = re.compile(r"/$|(^|/)(\.|_|readme|licen[cs]e)", re.IGNORECASE)
# Among many shards, only whole names are passed over: `README.md`, but not `licenses.jsonl`.
_NOTE = re.compile(r"/$|(^|/)(\.|(_SUCCESS|(_common)?_metadata|(?i:(readme|licen[cs]e)(\.(md|txt|rst))?))$)")
_MOST_BYTES_AT_ONCE = 2**26  # more are uploaded in parts


class _BucketPath(gpath.PosixGPath):
    """Always uses fsspec. Where TensorFlow is installed epath would use its client, with other errors."""

    _backend = backend.fsspec_backend


def is_remote(path: PathLike) -> bool:
    """Whether it is an address. Only code whose job is the difference, such as `launch`, should ask."""
    return "://" in os.fspath(path)


def as_path(name: PathLike) -> Path:
    """Makes a path object. On a bucket it has only those of a `Path`'s methods that make sense there."""
    if not is_remote(name):
        return Path(name)
    if not re.match(r"gs://[^/]", os.fspath(name)):
        raise UserError(f"{os.fspath(name)} is neither on a mounted file system nor at gs://BUCKET/...")
    import fsspec.config

    # A cached listing would hide what TensorStore and other hosts have written since.
    fsspec.config.conf.setdefault("gcs", {}).setdefault("use_listings_cache", False)
    return cast(Path, _BucketPath(os.fspath(name)))


def absolute(name: PathLike, *, follow_links: bool = False) -> Path:
    """Gives the path from the root, with no `..` in it."""
    if is_remote(name):
        return as_path(name)
    return Path(os.path.realpath(name) if follow_links else os.path.abspath(name))


def anchored(name: str, folder: PathLike = ".") -> str:
    """Gives a user's name for a file its full form: `~` is expanded, and a relative name lies in `folder`."""
    return name if is_remote(name) else str(Path(folder, os.path.expanduser(name)).absolute())


def file_identity(name: str, stream: int) -> object:
    """Gives what all names of one regular file have in common, or else None. `-` is the open `stream`."""
    if is_remote(name):
        return name
    try:
        status = os.stat(stream if name == "-" else name)
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None


def modified_time(path: PathLike) -> float:
    """Gives the time of the last write, in seconds since the epoch."""
    return cast(epath.Path, as_path(path)).stat().mtime if is_remote(path) else os.path.getmtime(path)


def display_name(path: str) -> str:
    return "standard input" if path == STANDARD_INPUT else path


def format_suffix(path: str) -> str:
    """Gives the suffix under any compression: `.csv` for `pairs.CSV.gz`."""
    name = PurePath(path.lower())
    return PurePath(name.stem).suffix if name.suffix in _COMPRESSIONS else name.suffix


def is_compressed(path: str) -> bool:
    return os.path.splitext(path)[1].lower() in _COMPRESSIONS


def list_files(name: str, folder: PathLike = ".") -> dict[str, int]:
    """Lists a file, the files under a folder, or those that match a pattern, by name and with their sizes.

    A relative name lies in `folder`. Hidden files, and the notes that come with a download, are left out.
    """
    with explain_read_faults(name):
        if as_path(whole := anchored(name, folder)).is_file():
            return {
                whole: backend.fsspec_backend.fs(whole).size(whole)
                if is_remote(whole)
                else os.path.getsize(whole)
            }
        is_folder = as_path(whole).is_dir()
        if is_remote(whole):
            system = backend.fsspec_backend.fs(whole)
            found = system.find(whole, detail=True) if is_folder else system.glob(whole, detail=True)
            sizes = {f"gs://{path}": each["size"] for path, each in found.items() if each["type"] == "file"}
        else:
            pattern, root = ("**", whole) if is_folder else (os.path.expanduser(name), folder)
            paths = (anchored(path, root) for path in glob.iglob(pattern, root_dir=root, recursive=True))
            sizes = {path: os.path.getsize(path) for path in paths if not os.path.isdir(path)}
    inner = {path: path.removeprefix(whole) if is_folder else os.path.basename(path) for path in sizes}
    return {path: sizes[path] for path in sorted(sizes) if not _NOTE.search(inner[path])}


def split_zip(path: str) -> tuple[str, str]:
    """Splits `corpus.zip/train.en` into the archive and the member. Any other path has no member."""
    inside = re.fullmatch(r"(.+?\.zip)/(.+)", path, re.IGNORECASE)
    return (inside[1], inside[2]) if inside and as_path(inside[1]).is_file() else (path, "")


def zip_members(path: str) -> list[str]:
    """Lists a zip's files in their order, without hidden ones and the notes that come with a download."""
    with explain_read_faults(path), as_path(path).open("rb") as raw:
        return [name for name in _archive(raw).zip.namelist() if not _NOT_DATA.search(name)]


def check_file(path: str) -> None:
    """Raises a `UserError` unless there is a file to open at `path`."""
    if path == STANDARD_INPUT:
        return
    if path.startswith(("http://", "https://")):
        raise UserError(f"{path} is a web address; download the file and give its path")
    with explain_read_faults(path):
        path, _ = split_zip(path)
        if not as_path(path).exists():
            raise UserError(f"{path}: no such file")
        if as_path(path).is_dir():
            raise UserError(f"{path} is a folder, not a file")


def read_bytes(path: PathLike) -> bytes:
    with open_bytes(path) as stream:
        return stream.read()


@contextlib.contextmanager
def open_bytes(path: PathLike, *, read_ahead: int | None = None) -> Iterator[IO[bytes]]:
    """Opens a file's decompressed bytes. An error while reading them becomes a `UserError`.

    `read_ahead` is the bytes to ask a bucket for at a time, where the usual tens of megabytes are too many.
    """
    if (path := os.fspath(path)) == STANDARD_INPUT:
        stdin = sys.stdin  # kept, or an exit would close it under a thread that is still reading, and abort
        yield stdin.buffer
        return
    with explain_read_faults(path), contextlib.ExitStack() as stack:
        outer, member = split_zip(path)
        file = as_path(outer)
        if read_ahead and is_remote(outer):
            raw = backend.fsspec_backend.fs(outer).open(outer, "rb", block_size=0, cache_type="none")
            stream: IO[bytes] = stack.enter_context(io.BufferedReader(raw, read_ahead))
        else:
            stream = stack.enter_context(file.open("rb"))
        if member or path.lower().endswith(".zip"):
            archive = stack.enter_context(contextlib.closing(_archive(stream)))
            stream = stack.enter_context(_open_member(archive, outer, member))
        if compression := _COMPRESSIONS.get(os.path.splitext(path)[1].lower()):
            from fsspec.compression import compr

            stream = stack.enter_context(compr[compression](stream, mode="rb"))
        yield stream


@contextlib.contextmanager
def on_disk(path: str) -> Iterator[str]:
    """Gives a local path with the file's content, for a library that cannot read from a bucket."""
    if not is_remote(path):
        yield path
        return
    with tempfile.NamedTemporaryFile() as copy:
        with open_bytes(path) as stream:
            shutil.copyfileobj(stream, copy)
        copy.flush()
        yield copy.name


def _archive(stream: IO[bytes]) -> Any:
    from fsspec.implementations.zip import ZipFileSystem

    return ZipFileSystem(contextlib.nullcontext(stream))


def _open_member(archive: Any, path: str, member: str) -> Any:
    """Opens the named member of the zip at `path`, or else its only one."""
    members = [member] if member else zip_members(path)
    if len(members) != 1:
        raise UserError(f"{path} holds {len(members)} files; name one of them, as {path}/FILE")
    try:
        return archive.open(members[0])
    except (KeyError, FileNotFoundError):
        raise UserError(f"{path} holds no file {member}") from None
    except RuntimeError:  # NotImplementedError is one
        raise UserError(f"{path} has a password or a rare compression; unpack it first") from None


def make_folder(path: PathLike) -> None:
    """Makes a folder and its parents, unless it is there already. A bucket needs no folders."""
    if not is_remote(path):
        with explain_write_faults(path):
            os.makedirs(path, exist_ok=True)


def write_whole(path: PathLike, content: bytes) -> None:
    with replacing(path) as stream:
        stream.write(content)


@contextlib.contextmanager
def replacing(path: PathLike, *, sync: bool = True) -> Iterator[IO[bytes]]:
    """Opens a file that takes the place of `path` once the block has ended without an error.

    A pipe or a device cannot be replaced, and is written to. Without `sync`, a power cut may damage the file.
    """
    is_inherited = os.fspath(path).startswith(("/dev/std", "/dev/fd/"))
    with explain_write_faults(path):
        if is_remote(path):
            yield from _write_object(as_path(path))
        elif is_inherited or (os.path.exists(path) and not os.path.isfile(path)):
            with open(path, "ab") as stream:
                yield stream
        else:
            yield from _write_file(Path(path).resolve(), sync)


def _write_file(path: Path, sync: bool) -> Iterator[IO[bytes]]:
    with draft_in(path.parent, path.name) as draft:
        with draft.open("xb") as stream:
            yield stream
            stream.flush()
            if sync:
                os.fsync(stream.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


def _write_object(path: Path) -> Iterator[IO[bytes]]:
    """Uploads what was written. An object appears once its upload ends, which a failed one never does."""
    with tempfile.NamedTemporaryFile() as spool:
        yield spool
        spool.seek(0)
        if os.path.getsize(spool.name) <= _MOST_BYTES_AT_ONCE:
            path.write_bytes(spool.read())
        else:
            backend.fsspec_backend.fs(path).put_file(spool.name, str(path))


class GrowingFile:
    """A file that is added to. A bucket's cannot be, so there it grows in memory and `flush` uploads it."""

    def __init__(self, path: Path, content: bytes = b"") -> None:
        self._path = path
        self._in_memory = bytearray(content) if is_remote(path) else None
        if self._in_memory is None:
            make_folder(path.parent)
            write_whole(path, content)

    def write(self, content: bytes) -> None:
        if self._in_memory is not None:
            self._in_memory += content
            return
        with explain_write_faults(self._path), self._path.open("ab") as stream:
            stream.write(content)

    def flush(self) -> None:
        if self._in_memory is not None:
            write_whole(self._path, bytes(self._in_memory))


@contextlib.contextmanager
def locked(folder: Path, if_taken: str) -> Iterator[None]:
    """Makes a folder and holds its lock, or raises `UserError(if_taken)`. A bucket has no locks.

    The system frees the lock however a process ends. The drafts that a killed one left are removed here.
    """
    if is_remote(folder):
        yield
        return
    make_folder(folder)
    with explain_write_faults(folder):
        try:
            lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise UserError(if_taken) from None
    with lock:
        for inner in {draft.parent for pattern in (".*.part", "*/.*.part") for draft in folder.glob(pattern)}:
            remove_abandoned_drafts(inner)
        yield


def storage_faults(path: PathLike) -> tuple[type[Exception], ...]:
    """Lists the errors that reading or writing at `path` may raise."""
    if not os.fspath(path).startswith("gs://"):
        return (OSError,)
    from aiohttp import ClientError
    from gcsfs.retry import HttpError
    from google.auth.exceptions import GoogleAuthError

    return (OSError, ClientError, HttpError, GoogleAuthError)


@contextlib.contextmanager
def explain_read_faults(path: PathLike) -> Iterator[None]:
    """Turns an error from reading `path` into a one-line `UserError`."""
    try:
        yield
    except EOFError:
        raise UserError(f"{path} is cut off: its compressed data ends early") from None
    except (zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} cannot be read: {error}") from None
    except storage_faults(path) as error:
        raise UserError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None


@contextlib.contextmanager
def explain_write_faults(path: PathLike) -> Iterator[None]:
    """Turns an error from writing `path` into a one-line `WriteError`."""
    try:
        yield
    except storage_faults(path) as error:
        reason = getattr(error, "strerror", None) or str(error)
        raise WriteError(f"{path} cannot be written: {reason}", reason) from None
