"""The incident gauges and their cap on series."""

from collections import Counter

from stream_explainer.sinks.prometheus_gauges import METRIC_PREFIX, IncidentGauges
from tests.sinks.event_factories import (
    START_SECONDS,
    build_opened_event,
    build_resolved_event,
    build_silent_event,
    build_updated_event,
)


def collect_samples(gauges):
    """Return the per-node samples, and the unlabelled totals by name."""
    samples = [sample for family in gauges.collect() for sample in family.samples]
    totals = {
        sample.name.removeprefix(METRIC_PREFIX): sample.value for sample in samples if not sample.labels
    }
    return [sample for sample in samples if sample.labels], totals


def test_series_are_capped_and_removed():
    gauges = IncidentGauges(max_series=100)
    openings = [build_opened_event(f"n{index}", started=START_SECONDS + index) for index in range(300)]
    updates = list(map(build_updated_event, openings))

    def publish_and_check_gauges(events):
        for event in events:
            gauges.publish_events([event])
            series, totals = collect_samples(gauges)
            assert len(series) <= 100
            per_node = Counter(sample.labels["node"] for sample in series)
            assert set(per_node.values()) <= {4}, "an incident is exported with all of its series or none"
            assert len(per_node) + totals["incidents_hidden"] == totals["incidents_open"]
        return series, totals

    assert publish_and_check_gauges(openings)[1]["incidents_hidden"] == 275
    assert {sample.labels.get("metric") for sample in publish_and_check_gauges(updates)[0]} == {
        None,
        "pgfault::vmstat",
    }
    series, totals = publish_and_check_gauges(map(build_resolved_event, updates))
    assert not series
    assert not any(totals.values())


def test_cap_prioritizes_severity_then_age():
    gauges = IncidentGauges(max_series=9)
    gauges.publish_events(
        [
            build_silent_event("quiet1"),
            build_silent_event("quiet2", START_SECONDS + 5),
            build_opened_event("new", started=START_SECONDS + 9),
            build_opened_event("old"),
        ]
    )
    assert [sample.labels["node"] for sample in collect_samples(gauges)[0]][-1:] == ["quiet2"]
    assert len(collect_samples(gauges)[0]) == 9

    gauges.publish_events(
        [
            build_opened_event("odd", "unknown", started=START_SECONDS - 99),
            build_opened_event("newer", started=START_SECONDS + 20),
        ]
    )
    assert {sample.labels["node"] for sample in collect_samples(gauges)[0]} == {"old", "new"}


def test_silent_node_retains_anomaly_series():
    gauges = IncidentGauges(max_series=100)
    gauges.publish_events([build_opened_event()])
    before, _ = collect_samples(gauges)
    gauges.publish_events([build_silent_event(started=START_SECONDS + 100)])
    (*retained, added), totals = collect_samples(gauges)
    assert retained == before
    assert added[:3] == (
        f"{METRIC_PREFIX}silent_since_timestamp_seconds",
        {"node": "n01"},
        START_SECONDS + 100,
    )
    assert (totals["incidents_open"], totals["nodes_silent"]) == (1, 1)
