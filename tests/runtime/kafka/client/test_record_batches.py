"""A `RecordBatch` has exactly the records that kafka-python unpacks."""

from compression import zstd
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import TopicPartition, codec
from kafka.consumer.fetcher import Fetcher
from kafka.errors import CorruptRecordError
from kafka.record import default_records
from kafka.record.memory_records import MemoryRecords

from stream_explainer.runtime.kafka.client.record_batches import enable_record_batches, unpack_records

BYTES = st.none() | st.binary(max_size=300)
RECORD = st.tuples(
    st.integers(0, 2 * 10**12),
    BYTES,
    BYTES,
    st.lists(st.tuples(st.text(max_size=3), st.binary(max_size=3)), max_size=2),
)
BATCHES = st.lists(
    st.tuples(st.integers(0, 4), st.lists(RECORD, min_size=1, max_size=5)), min_size=1, max_size=4
)


@pytest.fixture(scope="module", autouse=True)
def stdlib_zstd_codec():
    """Let the reference encoder and decoder work without the `zstandard` package."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(codec, "has_zstd", lambda: True)
        patch.setattr(default_records, "zstd_encode", zstd.compress)
        patch.setattr(default_records, "zstd_decode", zstd.decompress)
        yield


def encode_fetch(batches):
    """Return a fetch with one batch for each (codec id, records). Offsets have gaps, as after compaction."""
    data = b""
    for batch_index, (codec_id, records) in enumerate(batches):
        builder = default_records.DefaultRecordBatchBuilder(2, codec_id, False, -1, -1, -1, 2**20)
        for record_index, record in enumerate(records):
            builder.append(2 * record_index, *record)
        data += (10 * batch_index).to_bytes(8) + bytes(builder.build())[8:]
    return data


@given(BATCHES, st.integers(0, 8))
def test_record_batches_match_client_records(batches, fetch_offset):
    consumer = enable_record_batches(SimpleNamespace(_fetcher=SimpleNamespace()))
    reference, parsed = (
        fetcher.PartitionRecords(fetch_offset, TopicPartition("any", 0), MemoryRecords(encode_fetch(batches)))
        for fetcher in (Fetcher, consumer._fetcher)
    )
    expected = [
        (record.offset, record.timestamp * 1000, record.key is not None, record.value or b"")
        for record in reference.take()
    ]
    assert [record for batch in parsed.take() for record in zip(*batch, strict=True)] == expected
    assert parsed.next_fetch_offset == reference.next_fetch_offset and not parsed


@settings(max_examples=500)
@given(st.binary(max_size=40), st.integers(0, 5))
def test_malformed_records_raise_or_stay_in_bounds(data, record_count):
    try:
        records = unpack_records(data, np.array([[len(data), record_count, 0, 0, 0]]))
    except CorruptRecordError:
        return
    assert len(records.values) == record_count and sum(map(len, records.values)) <= len(data)
