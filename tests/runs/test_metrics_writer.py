import struct

from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c

from s2sjax.runs.folder import RunFolder
from s2sjax.runs.metrics_writer import MetricsWriter


def events(path):
    content = path.read_bytes()
    while content:
        length, of_length = struct.unpack_from("<QI", content)
        record, of_record = struct.unpack_from(f"<{length}sI", content, 12)
        assert (of_length, of_record) == (masked_crc32c(content[:8]), masked_crc32c(record))
        yield Event.FromString(record)
        content = content[length + 16 :]


def test_another_library_reads_the_curves_and_where_a_run_resumed(tmp_path):
    figures = {"loss": 2.5, "valid_bleu": 30, "long" * 40: -0.125}
    for done, step in ((0, 200), (127, 2**40)):
        MetricsWriter(RunFolder(tmp_path), done).write(step, figures)
    first, second = (list(events(path)) for path in sorted(tmp_path.glob("tensorboard/*tfevents*")))
    assert [event.step for event in first + second] == [0, 1, 200, 0, 128, 2**40]
    version, start, record = second
    assert (version.file_version, start.session_log.status) == ("brain.Event:2", SessionLog.START)
    assert {value.tag: value.simple_value for value in record.summary.value} == figures
    assert record.wall_time >= first[0].wall_time > 1e9
