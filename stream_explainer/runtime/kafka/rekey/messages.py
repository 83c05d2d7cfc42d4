"""The wire format of `rekey`: decoded rows of many nodes, and their sender's watermark."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import msgspec
import numpy as np
from kafka.partitioner import murmur2

from stream_explainer.jobs.job_codes import NO_JOB, UNKNOWN_JOB, export_job_ids, import_job_ids, is_job_known
from stream_explainer.telemetry.batch import Rows

VERSION = 1
_MAX_MESSAGE_BYTES = 600_000  # well below a broker's default limit, even without compression


class _EncodedRows(msgspec.Struct, array_like=True, omit_defaults=True):
    """Encoded by position. Append new fields with defaults: older readers ignore trailing elements."""

    columns: tuple[str, ...]
    nodes: list[str]
    integers: bytes  # int64 of shape (3, rows): event time, record timestamp, job code
    values: bytes  # float64 of shape (rows, columns)
    residuals: bytes | None  # int16 of shape (rows, columns)
    job_ids: list[str] = []  # the ids behind hashed job codes
    # One bit per row. Older daemons cannot handle a negative job code, so `integers` has NO_JOB there.
    unknown_jobs: bytes | None = None


class SenderProgress(msgspec.Struct):
    """Every record of `owned_partitions` with a timestamp before `watermark_us` has been sent."""

    watermark_us: int = msgspec.field(name="clock")
    owned_partitions: list[str] = msgspec.field(name="own")
    source_partitions: list[str] = msgspec.field(name="sources")  # the input partitions of the whole group


class RekeyMessage(msgspec.Struct):
    """The value of one record. A heartbeat has no `blocks`."""

    version: int
    blocks: list[_EncodedRows] = []
    progress: SenderProgress | None = None

    def decode_rows(self) -> list[Rows]:
        """Return the rows of each block, and register their job ids. Raises ValueError on a size mismatch."""
        return list(map(_decode_block, self.blocks))


decode_message = msgspec.msgpack.Decoder(RekeyMessage).decode
_encode_message = msgspec.msgpack.Encoder().encode


def partition_rows(blocks: Sequence[Rows], partition_count: int) -> list[list[Rows]]:
    """Split `blocks` by the hash of the node name into one list for each of `partition_count` partitions."""
    subsets: list[list[Rows]] = [[] for _ in range(partition_count)]
    for block in blocks:
        partitions = np.fromiter(map(_hash_node, block.nodes), np.int64, len(block)) % partition_count
        for partition in np.unique(partitions).tolist():
            subsets[partition].append(block.select_indices(np.flatnonzero(partitions == partition)))
    return subsets


def encode_messages(blocks: Sequence[Rows], progress: SenderProgress) -> Iterator[bytes]:
    """Yield `blocks` as one or more messages of bounded size for one partition.

    Only the last message has `progress`, because the watermark covers all the rows.
    """
    encoded_blocks: list[_EncodedRows] = []
    message_bytes = 0
    for block in blocks:
        for encoded, size_bytes in _split_block(block):
            if encoded_blocks and message_bytes + size_bytes > _MAX_MESSAGE_BYTES:
                yield _encode_message(RekeyMessage(VERSION, encoded_blocks))
                encoded_blocks, message_bytes = [], 0
            encoded_blocks.append(encoded)
            message_bytes += size_bytes
    yield _encode_message(RekeyMessage(VERSION, encoded_blocks, progress))


def _split_block(rows: Rows) -> Iterator[tuple[_EncodedRows, int]]:
    """Yield `rows` in order, in encoded chunks that each fit a message, with an estimate of their bytes."""
    job_ids = export_job_ids(rows.jobs)
    row_bytes = 10 * len(rows.columns) + 25 + max(map(len, rows.nodes))
    size_bytes = sum(map(len, rows.columns)) + row_bytes * len(rows)
    size_bytes += sum(len(job_id.encode(errors="replace")) + 3 for job_id in job_ids)
    if size_bytes > _MAX_MESSAGE_BYTES and len(rows) > 1:
        chunk_count = min(len(rows), size_bytes // _MAX_MESSAGE_BYTES + 1)
        for indices in np.array_split(np.arange(len(rows)), chunk_count):
            yield from _split_block(rows.select_indices(indices))
    else:
        yield _encode_block(rows, job_ids), size_bytes


def _encode_block(rows: Rows, job_ids: list[str]) -> _EncodedRows:
    is_unknown = ~is_job_known(rows.jobs)
    integers = np.array([rows.event_times_us, rows.timestamps_us, np.maximum(rows.jobs, NO_JOB)], "<i8")
    return _EncodedRows(
        columns=rows.columns,
        nodes=rows.nodes.tolist(),
        integers=integers.tobytes(),
        values=rows.values.tobytes(),
        residuals=None if rows.residuals is None else rows.residuals.astype("<i2").tobytes(),
        job_ids=job_ids,
        unknown_jobs=np.packbits(is_unknown).tobytes() if is_unknown.any() else None,
    )


def _decode_block(block: _EncodedRows) -> Rows:
    row_count, _ = shape = len(block.nodes), len(block.columns)
    event_times_us, timestamps_us, jobs = np.frombuffer(block.integers, "<i8").reshape(3, row_count)
    values = np.frombuffer(block.values, "<f8").reshape(shape).copy()
    residuals = None if block.residuals is None else np.frombuffer(block.residuals, "<i2").reshape(shape)
    jobs = np.maximum(jobs, UNKNOWN_JOB)
    if block.unknown_jobs:
        is_unknown = np.unpackbits(np.frombuffer(block.unknown_jobs, np.uint8), count=row_count)
        jobs[is_unknown > 0] = UNKNOWN_JOB
    import_job_ids(block.job_ids)
    nodes, indices = np.array(block.nodes, object), np.arange(row_count)
    return Rows(block.columns, values, nodes, event_times_us, timestamps_us, jobs, indices, residuals)


@lru_cache(2**18)
def _hash_node(node: str) -> int:
    """Return the hash that Kafka's default partitioner computes for the key `node`."""
    return int(murmur2(node.encode())) & 0x7FFFFFFF
