"""The same rows give the same events, however they arrive and wherever a restart falls."""

import msgspec
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from stream_explainer.telemetry.grid.alignment import AlignmentSnapshot
from stream_explainer.telemetry.windows import NodeTimeout
from stream_explainer.time_conversion import SECOND_US
from tests.row_factories import (
    T,
    build_batch,
    build_faulty_cluster,
    build_high_gauge,
    build_pipeline,
    build_rows,
    collect_events,
    split_into_batches,
)


@settings(max_examples=25, phases=[Phase.generate])
@given(st.randoms(use_true_random=True), st.integers(3, 3000), st.floats(0, 9.5), st.floats(0, 0.3))
def test_events_ignore_order_duplicates_and_batch_size(rng, batch_size, max_delay, duplicate_fraction):
    rows = build_faulty_cluster()
    rows += rng.sample(build_faulty_cluster(), round(duplicate_fraction * len(rows)))
    for row in rows:
        row.delay += rng.uniform(0, max_delay)
    expected = collect_events(split_into_batches(build_faulty_cluster(), until=370))
    assert len(expected) == 9 and collect_events(split_into_batches(rows, batch_size, until=370)) == expected


def select_rows(start, end):
    return [row for row in build_faulty_cluster() if start <= row.time < end]


@pytest.mark.parametrize("committed", range(40, 330, 11))
@pytest.mark.parametrize("incidents_ahead", [0, 40], ids=["atomic", "format-1"])
def test_restart_from_any_commit_gives_same_events(committed, incidents_ahead):
    """Format 1 wrote the incidents before the offsets, so they can be ahead of a commit."""
    first = build_pipeline()
    events = collect_events(split_into_batches(select_rows(0, committed)), first)
    replayed = [row for row in select_rows(0, committed) if row.timestamp_us >= first.get_replay_start_us()]
    snapshots = first.create_snapshots()
    repeated = collect_events(split_into_batches(select_rows(committed, committed + incidents_ahead)), first)
    snapshots["incidents"] = first.create_snapshots()["incidents"]

    second = build_pipeline()
    second.restore_snapshots(snapshots)
    replay = build_batch(replayed, max(row.timestamp_us for row in replayed), live=True, replaying=True)
    assert not collect_events([replay], second)
    events += repeated + collect_events(split_into_batches(select_rows(committed, 330), until=370), second)
    expected = collect_events(split_into_batches(build_faulty_cluster(), until=370))
    if incidents_ahead:  # a consumer drops a repeated id
        assert {event.id: event for event in events} == {event.id: event for event in expected}
    else:
        assert sorted(events, key=lambda event: event.node) == expected


def test_replay_with_stale_watermark_reopens_no_incident():
    rows, first = build_rows(range(400), level=build_high_gauge((100, 200))), build_pipeline()
    assert len(collect_events(split_into_batches(rows[:520]), first)) == 2
    second = build_pipeline()
    second.restore_snapshots(first.create_snapshots())
    replay = build_batch(rows[300:520], T * SECOND_US, live=True, replaying=True)
    assert not collect_events([replay, *split_into_batches(rows[520:])], second)


def test_pending_timeout_survives_restart_with_new_schema():
    timeout = NodeTimeout("n02", T * SECOND_US, 0, T * SECOND_US, 0, None, 60 * SECOND_US, SECOND_US)
    pipeline = build_pipeline()
    pipeline.restore_snapshots(
        {"alignment": msgspec.msgpack.encode({"old": AlignmentSnapshot([], [timeout])})}
    )
    [opened] = collect_events(split_into_batches(build_rows(range(5))), pipeline)
    assert (opened.node, opened.label) == ("n02", "silent")
