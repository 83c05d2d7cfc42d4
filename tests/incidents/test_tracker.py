"""Incidents, through the whole pipeline, with a model whose predictions the test controls."""

import json
from importlib.resources import files

import jsonschema
import msgspec

from stream_explainer.incidents.events import build_json_schema, encode_event
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.time_conversion import SECOND_US
from tests.row_factories import (
    T,
    ThresholdClassifier,
    build_batch,
    build_flood_counter,
    build_high_gauge,
    build_pipeline,
    build_rows,
    collect_events,
    compute_offset_seconds,
    split_into_batches,
)


def summarize_events(events):
    return [
        (event.state, event.label, event.reason, compute_offset_seconds(event.window.end)) for event in events
    ]


def test_two_windows_open_and_resolve():
    opened, resolved = collect_events(
        split_into_batches(build_rows(range(400), level=build_high_gauge((100, 200)), job_id=lambda s: 7))
    )
    assert summarize_events([opened, resolved]) == [
        ("opened", "high", None, 150),
        ("resolved", "high", "recovered", 240),
    ]
    assert (compute_offset_seconds(opened.started), compute_offset_seconds(resolved.ended)) == (90, 210)
    assert (opened.incident, opened.sequence, resolved.sequence) == (resolved.incident, 0, 1)
    assert opened.summary == "high on n01 (job 7): level is 9,000; on a comparable healthy node it is 4,096"
    assert opened.explanation.flipped and resolved.explanation is None


def test_single_window_has_no_effect():
    assert (
        collect_events(
            split_into_batches(build_rows(range(300), level=build_high_gauge((112, 135)))),
            build_pipeline(IncidentConfig(open_after=3)),
        )
        == []
    )
    gauge = build_high_gauge((100, 210), (222, 232), (244, 400))
    assert [
        event.state for event in collect_events(split_into_batches(build_rows(range(400), level=gauge)))
    ] == ["opened"]


def test_job_end_is_resolution_reason():
    rows = build_rows(
        range(400), level=build_high_gauge((100, 200)), job_id=lambda second: 7 * (second < 140)
    )
    assert [(event.job_id, event.reason) for event in collect_events(split_into_batches(rows))] == [
        ("7", None),
        ("7", "job_ended"),
    ]


def test_label_change_updates_incident():
    events = collect_events(
        split_into_batches(
            build_rows(range(400), level=build_high_gauge((200, 400)), total=build_flood_counter(100, 200))
        )
    )
    assert [(event.state, event.label, event.swapped_metrics[0].name) for event in events] == [
        ("opened", "flood", "total::net"),
        ("updated", "high", "level::mem"),
    ]
    assert len({event.incident for event in events}) == 1 and len({event.id for event in events}) == 2


def test_anomaly_stays_open_through_silence():
    rows = build_rows([*range(200), *range(500, 700)], level=build_high_gauge((100, 560))) + build_rows(
        range(700), "n02"
    )
    assert summarize_events(collect_events(split_into_batches(rows))) == [
        ("opened", "high", None, 150),
        ("opened", "silent", None, 260),
        ("resolved", "silent", "recovered", 500),
        ("resolved", "high", "recovered", 600),
    ]


def test_missing_fault_metrics_prevent_recovery():
    rows = [
        row
        for row in build_rows(range(500), level=build_high_gauge((100, 500)))
        if row.topic == "net" or row.time < 200
    ]
    pipeline = build_pipeline()
    assert [event.state for event in collect_events(split_into_batches(rows), pipeline)] == ["opened"]
    assert pipeline.coverage.missing_metrics == {"n01": ("level::mem",)}


def test_silent_node_expires_after_one_day():
    pipeline = build_pipeline()
    collect_events(
        split_into_batches(build_rows(range(200), level=build_high_gauge((100, 200))), until=86_000), pipeline
    )
    assert len(pipeline.tracker.get_open_events()) == 2 and pipeline.active_node_count == 0
    events = collect_events(split_into_batches([], until=86_700), pipeline)
    assert [(event.label, event.reason) for event in events] == [("high", "no_data"), ("silent", "no_data")]
    assert not pipeline.tracker.states


def test_feed_gap_resolves_incidents():
    rows = build_rows([*range(200), *range(900, 1100)], level=build_high_gauge((100, 2000)))
    events = collect_events([build_batch(rows, (T + 2000) * SECOND_US, final=True)])
    assert [(event.state, event.reason) for event in events] == [
        ("opened", None),
        ("resolved", "no_data"),
        ("opened", None),
    ]


def test_events_match_shipped_schema(request):
    path = files("stream_explainer.incidents") / "event.schema.json"
    if request.config.getoption("--update-golden"):
        path.write_bytes(msgspec.json.format(encode_event(build_json_schema())) + b"\n")
    shipped = json.loads(path.read_text())
    assert shipped == build_json_schema(), "after a deliberate change, run this test with --update-golden"
    events = collect_events(
        split_into_batches(build_rows(range(400), level=build_high_gauge((100, 200))), until=500)
    )
    assert len(events) == 3
    for event in events:
        jsonschema.validate(json.loads(encode_event(event)), shipped)


def test_unknown_watermark_evicts_nothing():
    rows = [build_batch(build_rows(range(100)), (T + 100) * SECOND_US, live=True)]
    rows += [
        build_batch(build_rows(range(100, 200), level=build_high_gauge((100, 200))), 0, live=True),
        *split_into_batches([], until=200),
    ]
    assert [event.state for event in collect_events(rows)] == ["opened"]


def test_missing_swapped_metric_prevents_unknown_recovery():
    class UnknownClassifier(ThresholdClassifier):
        classes_ = ("flood", "healthy", "unknown")

    def get_states(lost_topic):
        rows = build_rows(range(500), level=build_high_gauge((100, 300)))
        remaining = [row for row in rows if row.topic != lost_topic or row.time < 200]
        return [
            event.state
            for event in collect_events(
                split_into_batches(remaining), build_pipeline(classifier=UnknownClassifier())
            )
        ]

    assert (get_states(lost_topic="mem"), get_states(lost_topic="net")) == (
        ["opened"],
        ["opened", "resolved"],
    )


def test_silence_resolves_after_clock_reset():
    rows = build_rows(range(200)) + build_rows(range(80, 400), delay=120.25) + build_rows(range(520), "n02")
    assert [(event.state, event.label) for event in collect_events(split_into_batches(rows))] == [
        ("opened", "silent"),
        ("resolved", "silent"),
    ]


def test_watermark_regression_evicts_nothing():
    anomalous = build_batch(
        build_rows(range(100, 200), level=build_high_gauge((100, 200))), (T - 200_000) * SECOND_US, live=True
    )
    rows = [*split_into_batches(build_rows(range(100))), anomalous, *split_into_batches([], until=205)]
    assert [event.state for event in collect_events(rows)] == ["opened"]
