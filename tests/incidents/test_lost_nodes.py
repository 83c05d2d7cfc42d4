"""A node that loses its model or its name."""

import pytest

from stream_explainer.detection.custom_model import CustomModelAdapter
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.telemetry.node_types import Hardware, NodeType
from tests.row_factories import (
    INPUT_CONFIG,
    build_high_gauge,
    build_pipeline,
    build_rows,
    build_site_model,
    collect_events,
    split_into_batches,
)


def test_unrouted_node_incidents_resolve():
    pipeline, high = build_pipeline(), build_high_gauge((30, 999))

    def collect_changes(rows):
        events = collect_events(split_into_batches(rows), pipeline)
        return [(event.node, event.label, event.reason) for event in events]

    opened = collect_changes(build_rows(range(150), "n01", high) + build_rows(range(50), "n02"))
    assert opened == [("n01", "high", None), ("n02", "silent", None)]
    pipeline.replace_models([ModelAssignment(CustomModelAdapter(build_site_model()), "other*")])
    ended = collect_changes(build_rows(range(150, 400), "n01", high) + build_rows(range(380, 400), "n02"))
    assert ended == [("n01", "high", "no_data"), ("n02", "silent", "recovered")]
    assert not pipeline.tracker.get_open_events()


def test_renamed_node_incident_resolves():
    before, high = build_pipeline(), build_high_gauge((30, 999))
    rows = build_rows(range(150), "old", high) + build_rows(range(150), "unchanged", high)
    assert len(collect_events(split_into_batches(rows), before)) == 2

    after = build_pipeline()
    after.restore_snapshots(before.create_snapshots())
    rows = build_rows(range(90, 400), "new", high) + build_rows(range(90, 400), "unchanged", high)
    events = collect_events(split_into_batches(rows), after)
    assert [(event.node, event.state, event.reason) for event in events] == [
        ("new", "opened", None),
        ("old", "resolved", "no_data"),
    ]


@pytest.mark.parametrize("batch_size", [2, 50])
def test_single_wrong_core_count_resolves_nothing(batch_size):
    typed = ModelAssignment(CustomModelAdapter(build_site_model()), "*", NodeType(Hardware(128)))
    high = build_high_gauge((30, 999))
    rows = build_rows(range(400), "n01", high, cores_up=lambda second: 64 if second == 210 else 128)
    events = collect_events(
        split_into_batches(rows, batch_size),
        Pipeline([typed], INPUT_CONFIG, IncidentConfig()),
    )
    assert [event.state for event in events] == ["opened"]


def test_watermark_jump_evicts_nothing():
    def build_anomalous_rows(seconds):
        return [row for node in "ab" for row in build_rows(seconds, node, build_high_gauge((30, 9999)))]

    before = build_pipeline()
    assert len(collect_events(split_into_batches(build_anomalous_rows(range(160)), 4), before)) == 2
    after = build_pipeline()
    after.restore_snapshots(before.create_snapshots())
    assert collect_events(split_into_batches(build_anomalous_rows(range(900, 1100)), 1), after) == []
