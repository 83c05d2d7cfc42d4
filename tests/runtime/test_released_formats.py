"""What released versions left on a broker must keep opening whole. Never rewrite a file in released/."""

import json
from pathlib import Path

import msgspec
import numpy as np
from kafka import OffsetAndMetadata

from stream_explainer.runtime.kafka.client.commit_metadata import CommitMetadata
from stream_explainer.runtime.kafka.group.snapshot_records import StoredState
from stream_explainer.runtime.kafka.rekey import messages
from tests.row_factories import build_pipeline

RELEASED = Path(__file__).with_name("released") / "1"
T = 1_800_000_000_000_000


def contains_stored_fields(actual, stored):
    """Whether all of `stored` is in `actual`. Fields may have been added since."""
    if isinstance(stored, dict):
        return all(
            key in actual and contains_stored_fields(actual[key], value) for key, value in stored.items()
        )
    if isinstance(stored, list):
        return len(actual) == len(stored) and all(map(contains_stored_fields, actual, stored, strict=True))
    return actual == stored


def test_format_1_node_state():
    stored = (RELEASED / "state.json").read_bytes()
    [snapshots] = StoredState("any", [(0, b"cn01", stored)]).select_snapshots()
    pipeline = build_pipeline()
    pipeline.restore_snapshots(snapshots)
    assert contains_stored_fields(
        json.loads(msgspec.json.encode(pipeline.tracker.states["cn01"])), json.loads(stored)
    )
    assert [event.label for event in pipeline.tracker.get_open_events()] == ["memleak", "silent"]


def test_format_1_commit_metadata():
    metadata = CommitMetadata.parse_commit(OffsetAndMetadata(7, (RELEASED / "note.json").read_text(), -1))
    assert (
        metadata.processed_offset,
        metadata.watermark_us,
        metadata.resume_time_us,
        metadata.is_idle,
        metadata.shard_count,
    ) == (120, T + 2, T + 1, True, 4)


def test_format_1_rekey_message():
    message = messages.decode_message((RELEASED / "bundle.msgpack").read_bytes())
    assert message.progress == messages.SenderProgress(T + 6, ["meminfo-0"], ["meminfo-0", "meminfo-1"])
    rows, others = message.decode_rows()
    assert (rows.columns, rows.nodes.tolist()) == (("MemFree::meminfo", "user::procstat"), ["cn01", "cn02"])
    np.testing.assert_array_equal(rows.values, [[1.5, 2.0**63], [np.nan, 4]])
    np.testing.assert_array_equal(rows.residuals, [[0, -7], [0, 0]])
    np.testing.assert_array_equal(
        [rows.event_times_us, rows.timestamps_us, rows.jobs], [[T, T + 1], [T + 2, T + 3], [4119, 0]]
    )
    assert (others.columns, others.values.tolist(), others.residuals) == (
        ("load1min::loadavg",),
        [[0.25]],
        None,
    )


def test_rekey_partitioning_is_stable():
    rows, _ = messages.decode_message((RELEASED / "bundle.msgpack").read_bytes()).decode_rows()
    subsets = messages.partition_rows([rows], 12)
    assert {subset[0].nodes[0]: partition for partition, subset in enumerate(subsets) if subset} == {
        "cn01": 7,
        "cn02": 9,
    }
