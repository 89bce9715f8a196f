"""Writes documents in each format that is streamed, by that format's own library."""

import bz2
import gzip
import json
import lzma

import pyarrow.parquet
from array_record.python.array_record_module import ArrayRecordWriter
from tensorboardX.record_writer import RecordWriter
from tensorflow_datasets.proto import tf_example_pb2

SUFFIXES = [".txt", ".txt.xz", ".jsonl", ".json.gz", ".parquet", ".array_record", ".tfrecord"]


def write_shard(path, documents):
    if path.suffix == ".parquet":
        table = pyarrow.table({"id": range(len(documents)), "text": documents})
        pyarrow.parquet.write_table(table, path, row_group_size=150, use_dictionary=False)
    elif path.suffix in (".array_record", ".tfrecord"):
        is_array = path.suffix == ".array_record"
        writer = ArrayRecordWriter(str(path), "group_size:16") if is_array else RecordWriter(str(path))
        for text in documents:
            example = tf_example_pb2.Example()
            example.features.feature["text"].bytes_list.value.append(text.encode())
            writer.write(example.SerializeToString())
        writer.close()
    else:
        lines = (
            [json.dumps({"url": "", "text": text}) for text in documents]
            if ".json" in path.name
            else documents
        )
        compress = {".gz": gzip, ".bz2": bz2, ".xz": lzma}.get(path.suffix)
        content = "".join(f"{line}\n" for line in lines).encode()
        path.write_bytes(compress.compress(content) if compress else content)
    return path
