"""Makes a consumer return each fetch as arrays, instead of one object per record.

Unpacking records in Python would take over half of a daemon's CPU time. A compiled loop parses them instead
(Kafka's message format 2).
"""

from itertools import compress
from typing import NamedTuple

import numpy as np
from kafka import KafkaConsumer
from kafka.errors import CorruptRecordError

from stream_explainer.runtime.kafka.client._records_kernel import FIELD_COUNT, scan_records
from stream_explainer.runtime.kafka.client.offsets import convert_record_timestamps
from stream_explainer.runtime.kafka.client.private_api import BatchHeader, set_fetch_parser

_MIN_RECORD_BYTES = 7


class RecordBatch(NamedTuple):
    """Consecutive records of one partition. Each array has shape (records,)."""

    offsets: np.ndarray  # int64
    timestamps_us: np.ndarray  # int64
    has_key: np.ndarray  # bool
    values: list[bytes]  # empty for a null value

    @property
    def offset(self) -> int:
        """The last offset. kafka-python treats the batch as a single record at this offset."""
        return int(self.offsets[-1])

    def select_records(self, mask: np.ndarray) -> RecordBatch:
        """Return the records for which the boolean array `mask` is true."""
        values = list(compress(self.values, mask))
        return RecordBatch(self.offsets[mask], self.timestamps_us[mask], self.has_key[mask], values)


def enable_record_batches(consumer: KafkaConsumer) -> KafkaConsumer:
    """Make `consumer.poll` return lists of `RecordBatch`, and return `consumer`.

    As with the default isolation level, records of open and aborted transactions are included.
    """
    set_fetch_parser(consumer, parse_fetch)
    return consumer


def parse_fetch(data: bytes, headers: list[BatchHeader], fetch_offset: int) -> RecordBatch | None:
    """Return the records in `data` from `fetch_offset` on, or None if there are none. See `FetchParser`."""
    records = unpack_records(data, np.array(headers, np.int64).reshape(-1, 5))
    if records.values and records.offsets[0] < fetch_offset:  # a fetch starts at a batch boundary
        records = records.select_records(records.offsets >= fetch_offset)
    return records if records.values else None


def unpack_records(data: bytes, headers: np.ndarray) -> RecordBatch:
    """Parse `data`, the concatenated bodies of uncompressed batches. Raises CorruptRecordError.

    `headers` is int64 of shape (batches, 5), with one `BatchHeader` in each row.
    """
    table = np.empty((FIELD_COUNT, len(data) // _MIN_RECORD_BYTES), np.int64)
    record_count = scan_records(np.frombuffer(data, np.uint8), headers, table)
    if record_count < 0:
        raise CorruptRecordError(f"a record length exceeds its batch in a fetch of {len(data)} bytes")
    offsets, timestamps_ms, has_key, value_starts, value_ends = table[:, :record_count]
    values = list(map(data.__getitem__, map(slice, value_starts.tolist(), value_ends.tolist(), strict=True)))
    return RecordBatch(offsets.copy(), convert_record_timestamps(timestamps_ms), has_key > 0, values)
