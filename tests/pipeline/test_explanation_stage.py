"""Explanations of a site's own model in the pipeline."""

import threading
from concurrent.futures import ThreadPoolExecutor

from stream_explainer.incidents.incident_config import IncidentConfig
from tests.row_factories import (
    build_high_gauge,
    build_pipeline,
    build_rows,
    collect_events,
    split_into_batches,
)


def test_window_with_missing_sampler_is_explained():
    rows = build_rows(range(200), "n01", build_high_gauge((30, 999)))
    [opened] = collect_events(split_into_batches([row for row in rows if row.topic != "net"]))
    assert opened.missing == ["total::net"]
    assert opened.explanation.flipped and len(opened.swapped_metrics) == 1


def test_slow_explanations_follow_from_bounded_queue():
    gauge = build_high_gauge((100, 200))
    rows = [row for node in range(5) for row in build_rows(range(200), f"n{node}", level=gauge)]
    early, late = ([row for row in rows if (row.time < 150) == is_early] for is_early in (True, False))
    with ThreadPoolExecutor(1) as executor:
        executor.submit((unblocked := threading.Event()).wait, 30)
        pipeline = build_pipeline(IncidentConfig(explanation_queue=3), executor=executor)
        opened = collect_events(split_into_batches(early, 10**6), pipeline)
        unblocked.set()
        assert [(event.state, event.no_explanation) for event in opened] == [("opened", "pending")] * 5
        assert pipeline.counters.explanations["dropped"] >= 2

        updates = []
        for more_rows in ([], late, []):
            updates += collect_events(split_into_batches(more_rows, 10**6, until=150), pipeline)
            executor.submit(int).result()
            updates += collect_events(split_into_batches([], until=150), pipeline)
    assert {(event.state, event.swapped_metrics[0].name) for event in updates} == {("updated", "level::mem")}
    assert len({event.id for event in opened + updates}) == 10
