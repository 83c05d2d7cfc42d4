import msgspec
import numpy as np

from stream_explainer.jobs import job_codes
from stream_explainer.jobs.job_codes import NO_JOB, UNKNOWN_JOB, encode_job_ids, get_job_id
from stream_explainer.jobs.job_id_table import JobIdTable
from stream_explainer.runtime.kafka.rekey import messages
from stream_explainer.telemetry.batch import Rows

PROGRESS = messages.SenderProgress(5, ["a-0"], ["a-0"])


class ReleasedBlock(msgspec.Struct, array_like=True):
    """A block as the first release decodes it."""

    columns: tuple[str, ...]
    nodes: list[str]
    times: bytes
    values: bytes
    residuals: bytes | None


class ReleasedMessage(msgspec.Struct):
    version: int
    blocks: list[ReleasedBlock] = []


def build_job_rows(job_ids):
    times_us = np.arange(len(job_ids))
    values = times_us[:, None].astype(float)
    return Rows.build_for_node("cn1", ("load::loadavg",), times_us, encode_job_ids(job_ids), values, None)


def test_job_ids_survive_round_trip(monkeypatch):
    [value] = messages.encode_messages([build_job_rows(["4119_3", "7", "0", ""])], PROGRESS)
    monkeypatch.setattr(job_codes, "_TABLE", JobIdTable(max_entries=10, max_characters=100))
    [rows] = messages.decode_message(value).decode_rows()
    assert get_job_id(rows.jobs[0]) == "4119_3" and rows.jobs[1:].tolist() == [7, NO_JOB, UNKNOWN_JOB]


def test_released_reader_sees_no_negative_job():
    rows = build_job_rows(["4119_3", "7", ""])
    [value] = messages.encode_messages([rows], PROGRESS)
    message = msgspec.msgpack.decode(value, type=ReleasedMessage)
    assert message.version == 1
    assert np.frombuffer(message.blocks[0].times, "<i8")[-3:].tolist() == [rows.jobs[0], 7, NO_JOB]


def test_long_job_ids_split_messages():
    rows = build_job_rows([f"{index}_{'é' * 8000}" for index in range(200)])
    values = list(messages.encode_messages([rows], PROGRESS))
    decoded = list(map(messages.decode_message, values))
    assert max(map(len, values)) < 610_000
    assert [message.progress for message in decoded] == [None] * (len(values) - 1) + [PROGRESS]
    blocks = [block for message in decoded for block in message.decode_rows()]
    np.testing.assert_array_equal(Rows.concatenate_parts(blocks).jobs, rows.jobs)
