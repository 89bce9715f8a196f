"""Reads TensorFlow Datasets. A prepared data set needs no TensorFlow, though preparing one may."""

import contextlib
import difflib
import functools
import gzip
import importlib.util
import io
import itertools
import json
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import IO, Any

import numpy as np

from s2sjax.data.column_names import matches
from s2sjax.data.columns import Column
from s2sjax.data.formats import tfrecord
from s2sjax.data.formats.shards import Shard
from s2sjax.data.prepared import Prepared, key_of
from s2sjax.data.spool import one_at_a_time
from s2sjax.errors import UserError
from s2sjax.files import as_path, is_remote, list_files, on_disk, open_bytes

_log = logging.getLogger(__name__)

_PAIRS_AT_ONCE = 4096
_TEXT_BUILDERS = (
    "question_answering",
    "structured",
    "summarization",
    "text",
    "text_simplification",
    "translate",
)


def prepared_pairs(
    prepared: Prepared, name: str, split: str, columns: Sequence[Column] | None, folder: str | None
) -> Iterator[tuple[str, str]]:
    """Reads a split. A prepared folder keeps its pairs as JSON lines, so that workers need no TFDS."""
    make = functools.partial(tfds_pairs, name, split, columns, folder)

    def write(stream: IO[bytes]) -> None:
        with gzip.open(stream, "wt", compresslevel=1, encoding="utf-8", newline="\n") as lines:
            lines.writelines(json.dumps(pair, ensure_ascii=False) + "\n" for pair in make())

    def read(path: str) -> Iterator[tuple[str, str]]:
        with open_bytes(path) as stream:
            yield from map(json.loads, stream)

    file = f"corpora/{key_of([name, split, columns])}.jsonl.gz"
    return prepared.get(file, f"{split} of {name}", make=make, write=write, read=read)


def tfds_pairs(
    name: str, split: str, columns: Sequence[Column] | None, folder: str | None = None
) -> Iterator[tuple[str, str]]:
    """Yields a split's pairs, after downloading and preparing the data set if that is still to do."""
    with _explain_faults(name):
        builder = _builder(name, folder)
        features = _choose_features(name, builder.info, columns)
        if not builder.is_prepared():
            builder = _prepared(name, folder)
        _check_split(name, builder.info.splits, split)
    unread = _stored_texts(builder, split, *features)
    while True:
        # Nothing is yielded inside the block, or it would swallow what the caller prints.
        with _explain_faults(name):
            pairs = list(itertools.islice(unread, _PAIRS_AT_ONCE))
        if not pairs:
            return
        yield from pairs


def text_shards(name: str, split: str, column: str, folder: str | None = None) -> list[Shard]:
    """Lists the files of a split, after downloading and preparing the data set if that is still to do."""
    with _explain_faults(name):
        builder = _builder(name, folder)
        if column not in (texts := sorted(_text_features(builder.info.features.get_serialized_info()))):
            raise UserError(
                f"{name} has no text feature {column!r}; choose with column from {', '.join(texts)}"
            )
        if not builder.is_prepared():
            builder = _prepared(name, folder)
        _check_split(name, builder.info.splits, split)
    sizes = {os.path.basename(path): size for path, size in list_files(str(builder.data_dir)).items()}
    shards = []
    for each in builder.info.splits[split].file_instructions:
        if not (size := sizes.get(os.path.basename(each.filename))):
            raise UserError(f"{each.filename}, a shard of {name}, is missing or empty")
        records = range(each.skip, each.examples_in_shard if each.take < 0 else each.skip + each.take)
        is_whole = len(records) == each.examples_in_shard
        shards.append(Shard(each.filename, size, _format(builder), None if is_whole else records, True))
    return shards


def _format(builder: Any) -> str:
    stored_as = builder.info.file_format.value if builder.info.file_format else "tfrecord"
    if stored_as not in ("tfrecord", "parquet", "array_record"):
        raise UserError(
            f"{builder.data_dir} is stored as {stored_as}, not as Parquet, ArrayRecord or TFRecord"
        )
    return stored_as


def is_prepared(name: str, folder: str | None) -> bool:
    with _explain_faults(name):
        return bool(_builder(name, folder).is_prepared())


def _builder(name: str, folder: str | None) -> Any:
    folder = folder and str(as_path(folder))
    import tensorflow_datasets as tfds
    from tensorflow_datasets.core import visibility
    from tensorflow_datasets.core.utils import gcs_utils

    # Either would look in Google's buckets, and a community data set is code from there.
    gcs_utils._is_gcs_disabled = True
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    tfds.display_progress_bar(sys.stderr.isatty())
    # TFDS loads its builders in one loop, which ends in silence at the first that lacks a library.
    for package in _TEXT_BUILDERS:
        importlib.import_module(f"tensorflow_datasets.{package}")
    family, _, config = name.partition(":")[0].partition("/")
    try:
        return tfds.builder(name, data_dir=folder)
    except tfds.core.DatasetNotFoundError:
        known = tfds.list_builders(with_community_datasets=False)
        near = difflib.get_close_matches(family, known, n=1)
        raise UserError(
            f"TFDS knows no data set {name!r}, and {folder or tfds.core.constants.DATA_DIR} holds none of "
            f"that name (see data_dir and TFDS_DATA_DIR){f'; did you mean {near[0]!r}?' if near else ''}"
        ) from None
    except ValueError:
        if not config or config in (configs := tfds.builder_cls(family).builder_configs):
            raise
        raise UserError(f"{family} has no config {config!r}; it has {', '.join(configs) or 'none'}") from None


def _prepared(name: str, folder: str | None) -> Any:
    with one_at_a_time("tfds"):
        builder = _builder(name, folder)  # again: another process may have done the work meanwhile
        if not builder.is_prepared():
            if is_remote(builder.data_dir):
                raise UserError(
                    f"{name} is not in {builder.data_dir}; TFDS prepares on a disk, "
                    "and s2sjax prepare then puts the pairs in a bucket"
                )
            _log.warning(f"Downloading and preparing {name} in {builder.data_dir}")
            if not importlib.util.find_spec("tensorflow"):
                _log.warning("If it comes in archives, TFDS will need the tfds extra to unpack them")
            # Writing TFRecord needs TensorFlow, and TFDS installs its own choice, ArrayRecord, only on Linux.
            builder.download_and_prepare(
                file_format="array_record" if importlib.util.find_spec("array_record") else "parquet"
            )
    return builder


def _choose_features(name: str, info: Any, columns: Sequence[Column] | None) -> list[str]:
    texts = sorted(_text_features(info.features.get_serialized_info()))
    choice = f"choose with columns: [SOURCE, TARGET] from {', '.join(texts) or 'none'}"
    supervised = [key for key in info.supervised_keys or () if key in texts]
    wanted = columns or (supervised if len(supervised) == 2 else None)
    if not wanted:
        raise UserError(f"{name} does not say which texts are its source and target; {choice}")
    chosen = []
    for column in wanted:
        if len(found := matches(str(column), texts)) != 1:
            raise UserError(f"{name} has no text feature {column!r}; {choice}")
        chosen.append(texts[found[0]])
    if chosen[0] == chosen[1]:
        raise UserError(f"{name}: columns names {chosen[0]!r} as both source and target")
    return chosen


def _text_features(specs: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """Yields the features that hold one string. Nested names are joined as in TFDS: `answer/text`."""
    for key, spec in specs.items():
        if isinstance(spec, Mapping):
            yield from _text_features(spec, f"{prefix}{key}/")
        elif spec.shape == () and np.dtype(spec.np_dtype).kind in "OU":
            yield prefix + key


def _check_split(name: str, splits: Any, split: str) -> None:
    try:
        shards = splits[split].file_instructions
    except (KeyError, ValueError, AssertionError):
        raise UserError(f"{name} has no split {split!r}; its splits are {', '.join(splits)}") from None
    if not shards:
        raise UserError(f"the split {split!r} of {name} holds no pairs")


@contextlib.contextmanager
def _explain_faults(name: str) -> Iterator[None]:
    """Turns a builder's errors, of any class, into a `UserError`, and keeps it off standard output."""
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            yield
    except UserError:
        raise
    except Exception as error:
        if module := _missing_module(error):
            raise UserError(
                f"TFDS needs the module {module} for {name}; install it (the tfds extra has those of WMT and "
                "CNN/Daily Mail), or name a folder that has the prepared data set with data_dir"
            ) from None
        raise UserError(f"TFDS cannot give {name}: {' '.join(str(error).split())}") from None


def _missing_module(error: BaseException | None) -> str | None:
    while error and not (isinstance(error, ModuleNotFoundError) and error.name):
        error = error.__cause__ or error.__context__
    return error.name if isinstance(error, ModuleNotFoundError) else None


def _stored_texts(builder: Any, split: str, source: str, target: str) -> Iterator[tuple[str, str]]:
    """Yields two text features of each example. TFDS's decoder would make an array of every feature."""
    from tensorflow_datasets.proto import tf_example_pb2

    readers = {"tfrecord": _tfrecords, "parquet": _parquet_records, "array_record": _array_records}
    for shard in builder.info.splits[split].file_instructions:
        end = shard.examples_in_shard if shard.take < 0 else shard.skip + shard.take
        for record in readers[_format(builder)](shard.filename, shard.skip, end):
            features = tf_example_pb2.Example.FromString(record).features.feature
            yield _text(features[source]), _text(features[target])


def _parquet_records(path: str, start: int, end: int) -> Iterator[bytes]:
    import pyarrow.parquet

    with open_bytes(path) as stream:
        batches = pyarrow.parquet.ParquetFile(stream).iter_batches(_PAIRS_AT_ONCE)
        records = (record for batch in batches for record in batch["data"].to_pylist())
        yield from itertools.islice(records, start, end)


def _array_records(path: str, start: int, end: int) -> Iterator[bytes]:
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    with on_disk(path) as local:
        source = ArrayRecordDataSource(local)
        for first in range(start, end, _PAIRS_AT_ONCE):
            yield from source.__getitems__(range(first, min(first + _PAIRS_AT_ONCE, end)))


def _tfrecords(path: str, start: int, end: int) -> Iterator[bytes]:
    with open_bytes(path) as stream:
        unread = tfrecord.records(stream, path)
        for number in range(end):
            if (record := next(unread, None)) is None:
                raise UserError(f"{path} is cut off or damaged")
            if number >= start:
                yield record


def _text(feature: Any) -> str:
    return b"".join(feature.bytes_list.value).decode()
