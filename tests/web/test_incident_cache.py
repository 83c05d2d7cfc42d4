"""The incident cache, an incident's history, and the plot geometry."""

import json
import tracemalloc
from datetime import datetime

from hypothesis import given
from hypothesis import strategies as st

from stream_explainer.incidents.events import encode_event
from stream_explainer.web import incident_views
from stream_explainer.web.incident_cache import IncidentCache, PageConfig
from stream_explainer.web.incident_history import MAX_EVENTS
from stream_explainer.web.plot_geometry import HEIGHT, compute_plot_geometry
from tests.web.event_factories import (
    build_metric,
    build_opened_event,
    build_resolved_event,
    build_updated_event,
)

SECONDS_PER_DAY = 86_400


def build_cache(*events, **config):
    cache = IncidentCache(PageConfig(**config))
    cache.publish_events(events)
    return cache


def get_listed_ids(listing):
    return [row[0] for row in json.loads(encode_event(listing))["rows"]]


def build_event_sequence(update_count):
    events = [build_opened_event()]
    for index in range(update_count):
        events.append(build_updated_event(events[-1], label=f"fault{index}", labels={f"fault{index}": 0.9}))
    return [*events, build_resolved_event(events[-1])]


@given(st.permutations(build_event_sequence(3) * 2))
def test_history_ignores_order_and_duplicates(events):
    incident = build_cache(*events).get_incident("a")
    assert incident == build_cache(*build_event_sequence(3)).get_incident("a")
    assert [bool(event.explanation) for event in incident.events] == [True, False, False, True, False]
    assert incident.faults == ["fault2", "fault1", "fault0", "memleak"]


def test_history_retains_first_and_latest_events():
    cache = build_cache(*build_event_sequence(MAX_EVENTS + 8))
    assert [event.sequence for event in cache.get_incident("a").events] == [0, *range(11, MAX_EVENTS + 10)]
    assert "10 events no longer kept" in incident_views.render_incident_page(cache, "a")[0]


def test_memory_limit_evicts_resolved_first():
    cache = build_cache(build_opened_event("first"), memory_mib=1)
    tracemalloc.start()
    for index in range(2500):
        cache.publish_events([event := build_opened_event(f"n{index}"), build_resolved_event(event)])
    allocated_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert 2**19 < allocated_bytes < 2**20
    assert [bool(cache.get_incident(incident_id)) for incident_id in ("first", "n0", "n2499")] == [
        True,
        False,
        True,
    ]
    assert cache.evicted_count + len(cache.list_incident_ids()) == 2501


def test_expiry_retains_open_incidents():
    now = 100 * SECONDS_PER_DAY
    cache = IncidentCache(PageConfig(), lambda: now)
    for event in (
        build_resolved_event(build_opened_event("old")),
        build_opened_event("still_open"),
        build_opened_event("orphan"),
    ):
        cache.add_event(event, published_at=now - 6 * SECONDS_PER_DAY)
    cache.add_event(build_resolved_event(build_opened_event("recent")))
    cache.restore_incidents([build_opened_event("still_open")])
    cache.evict_expired_incidents()
    assert len(cache.list_incident_ids()) == 4

    now += 2 * SECONDS_PER_DAY
    cache.restore_incidents([build_opened_event("still_open")])
    cache.evict_expired_incidents()
    assert cache.list_incident_ids() == ["still_open", "recent"]


def test_cursor_returns_changed_rows():
    cache = build_cache(build_opened_event("a"), build_opened_event("b"))
    cursor = cache.build_listing().cursor
    cache.publish_events([build_resolved_event(build_opened_event("b")), build_opened_event("a")])
    assert (get_listed_ids(cache.build_listing(cursor)), cache.build_listing(cursor).is_complete) == (
        ["b"],
        False,
    )
    assert get_listed_ids(
        build_cache(build_opened_event("a"), build_opened_event("b")).build_listing(cursor)
    ) == ["a", "b"]
    assert cache.build_listing(cursor + "9" * 5000).is_complete


def test_invalid_events_are_skipped():
    invalid_events = (
        build_opened_event("../a"),
        build_opened_event('"><b>'),
        build_opened_event(started=datetime(2027, 1, 2)),
    )
    assert build_cache(*invalid_events).list_incident_ids() == []


numbers = st.floats(allow_nan=False, allow_infinity=False)
series = st.lists(st.none() | numbers | st.integers(0, 3).map(float), max_size=6)
units = st.sampled_from(["", "1/s", "kB", "B/s", "jiffies/s", "sectors/s", "<i>"])


@given(series, series, units, numbers)
def test_plot_stays_inside_view_box(observed, healthy, unit, gain):
    metric = build_metric(observed=observed, healthy=healthy, unit=unit, gain=gain)
    page, _ = incident_views.render_incident_page(build_cache(build_opened_event(metrics=[metric])), "a")
    assert "<i>" not in page
    if geometry := compute_plot_geometry(metric):
        heights = geometry.difference_path.strip("MZ").split()[1::2]
        assert all(0 <= float(height) <= HEIGHT for height in heights)
        assert 2 <= len(geometry.tick_labels) <= 6


def test_plot_formats_units_and_missing_values():
    geometry = compute_plot_geometry(
        build_metric(unit="B/s", observed=[0, 2**20, None, 2**22], healthy=[0, 0, 0, 0])
    )
    assert geometry.tick_labels == ["4 MiB/s", "3 MiB/s", "2 MiB/s", "1 MiB/s", "0 B/s"]
    assert geometry.observed_path == "M0 400h0L333 300M1000 0h0"
    assert geometry.step_labels[1:3] == ["1 MiB/s|0 B/s", "missing|0 B/s"]
