"""The annotation sink against a server that follows Grafana's documented API."""

import contextlib

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_explainer.settings import Secret
from stream_explainer.sinks import grafana as sink
from stream_explainer.sinks.delivery.incident_store import IncidentStore
from tests.services import wait_until
from tests.services.receivers import FakeGrafana
from tests.sinks.event_factories import (
    EXTERNAL_URL,
    START_SECONDS,
    FakeSinkContext,
    build_opened_event,
    build_resolved_event,
    build_silent_event,
    build_updated_event,
)


@pytest.fixture
def grafana():
    with FakeGrafana() as grafana:
        yield grafana


def create_target(grafana, fake_context, open_events=(), **options):
    config = sink.GrafanaConfig(url=grafana.url, token=Secret(FakeGrafana.TOKEN), **options)
    target = sink.GrafanaTarget(config, IncidentStore(1000, fake_context.get_time), fake_context.context)
    target.store.restore_incidents(open_events)
    return target


def publish_and_sync_events(target, *events):
    target.store.publish_events(events)
    target.sync_incidents()


def build_event_sequence():
    events = [build_opened_event(started=START_SECONDS)]
    for index in range(5):
        events.append(build_updated_event(events[-1], metrics=[f"metric{index}::vmstat"]))
    return [*events, build_resolved_event(events[-1], ended=START_SECONDS + 300)]


def test_one_region_is_patched(grafana):
    fake_context = FakeSinkContext(START_SECONDS + 30)
    target = create_target(grafana, fake_context, tags=("cluster:one",))
    ends = []
    for event in build_event_sequence():
        fake_context.now += 30
        publish_and_sync_events(target, event)
        [annotation] = grafana.annotations.values()
        ends.append(annotation["timeEnd"] // 1000 - START_SECONDS)
    assert ends == [60, 90, 120, 150, 180, 210, 300]
    assert (annotation["time"], annotation["timeEnd"]) == (1800000000000, 1800000300000)
    assert (grafana.requests.count("POST"), grafana.requests.count("PATCH")) == (1, 6)
    assert set(annotation["tags"]) == {
        *("stream-explainer", "anomaly", "cluster:one", "node:n01", "fault:memleak", "job:4119"),
        f"incident:{event.incident}",
    }
    for fragment in (
        "metric4::vmstat: falling",
        "healthy again",
        f'href="{EXTERNAL_URL}/incidents/{event.incident}"',
    ):
        assert fragment in annotation["text"]
    assert target.store.read_incidents()[1] == {}


def test_region_extends_except_in_backlog(grafana):
    fake_context = FakeSinkContext(START_SECONDS + 5000)
    fake_context.in_backlog = True
    target = create_target(grafana, fake_context)
    publish_and_sync_events(target, build_opened_event())
    assert grafana.annotations[1]["timeEnd"] == (START_SECONDS + 60) * 1000
    fake_context.in_backlog = False
    fake_context.advance_time(target, 600, step=10)
    assert grafana.annotations[1]["timeEnd"] == (START_SECONDS + 5600) * 1000
    assert grafana.requests.count("PATCH") == 10


@settings(max_examples=12)
@given(st.lists(st.booleans(), max_size=20), st.sets(st.integers(1, 6)))
def test_retries_and_restarts_create_no_duplicate(lost_responses, restart_indices):
    fake_context, events = FakeSinkContext(START_SECONDS), build_event_sequence()
    with FakeGrafana() as grafana:
        grafana.override_status = lambda method: 504 if lost_responses and lost_responses.pop() else None
        target = create_target(grafana, fake_context)
        for index, event in enumerate(events):
            if index in restart_indices:
                target = create_target(grafana, fake_context, events[index - 1 : index])
            with contextlib.suppress(httpx.HTTPError):
                publish_and_sync_events(target, event)
            assert len(grafana.annotations) <= 1
        lost_responses.clear()
        fake_context.advance_time(target, 120, step=60)
        assert [annotation["timeEnd"] for annotation in grafana.annotations.values()] == [
            (START_SECONDS + 300) * 1000
        ]
        assert target.store.read_incidents()[1] == {}


def test_delayed_post_duplicate_is_deleted(grafana):
    fake_context, delayed_annotations = FakeSinkContext(START_SECONDS), {}

    def delay_first_post(method):
        if method == "POST" and not delayed_annotations:
            delayed_annotations.update([grafana.annotations.popitem()])
            return 504
        return None

    grafana.override_status = delay_first_post
    target = create_target(grafana, fake_context)
    with pytest.raises(httpx.HTTPError):
        publish_and_sync_events(target, build_opened_event())
    publish_and_sync_events(target, build_resolved_event(build_opened_event(), ended=START_SECONDS + 300))
    grafana.annotations |= delayed_annotations
    fake_context.advance_time(target, 60, step=10)
    assert [annotation["timeEnd"] for annotation in grafana.annotations.values()] == [
        (START_SECONDS + 300) * 1000
    ]


def test_deleted_region_is_recreated(grafana):
    target = create_target(grafana, FakeSinkContext(START_SECONDS))
    publish_and_sync_events(target, build_opened_event())
    grafana.annotations.clear()
    with pytest.raises(httpx.HTTPError):
        publish_and_sync_events(target, build_updated_event(build_opened_event()))
    target.sync_incidents()
    assert len(grafana.annotations) == 1


def test_rejected_annotation_does_not_block_others(grafana):
    def reject_bad_node(method):
        bad_ids = [key for key, annotation in grafana.annotations.items() if "node:bad" in annotation["tags"]]
        return 400 if [grafana.annotations.pop(key) for key in bad_ids] else None

    grafana.override_status = reject_bad_node
    target = create_target(
        grafana, FakeSinkContext(START_SECONDS), [build_opened_event("bad"), build_opened_event("good")]
    )
    for _ in range(2):
        with pytest.raises(httpx.HTTPError):
            target.sync_incidents()
    assert ["node:good" in annotation["tags"] for annotation in grafana.annotations.values()] == [True]


def test_configured_tags_separate_deployments(grafana):
    events = [build_opened_event("n01"), build_opened_event("n02")]
    for tags in [("node", "cluster:a"), ("node", "cluster:b")] * 2:
        create_target(grafana, FakeSinkContext(START_SECONDS), events, tags=tags).sync_incidents()
    assert (len(grafana.annotations), grafana.requests.count("POST")) == (4, 4)


def test_anomalies_precede_silences(grafana):
    target = create_target(
        grafana,
        FakeSinkContext(START_SECONDS),
        [*(build_silent_event(f"n{index}") for index in range(150)), build_opened_event("last")],
    )
    assert target.sync_incidents(), "more writes are pending"
    assert "node:last" in grafana.annotations[1]["tags"]
    assert not target.sync_incidents()
    assert len(grafana.annotations) == 151


def test_names_are_escaped_and_truncated(grafana):
    node = '<img src=x onerror="alert(1)">:a:' + '"é' * 600
    event = build_opened_event(node, label="f" * 600, job="9" * 20, metrics=["<script>::x"])
    publish_and_sync_events(
        create_target(grafana, FakeSinkContext(START_SECONDS), tags=("t" * 100, "u" * 10)), event
    )
    [annotation] = grafana.annotations.values()
    assert "<img" not in annotation["text"]
    assert "&lt;script&gt;" in annotation["text"]
    assert all(tag.count(":") <= 1 for tag in annotation["tags"])


def test_wrong_token_fails_early_and_is_not_logged(grafana, caplog):
    fake_context = FakeSinkContext(START_SECONDS)
    with contextlib.closing(
        sink.GrafanaConfig(url=grafana.url, token=Secret("wrong-token")).open_sink(fake_context.context)
    ):
        wait_until(lambda: caplog.records, "the warning")
    assert fake_context.failure_count
    assert caplog.records[0].error == "GET /api/annotations: HTTP 401 Unauthorized"
    assert "wrong-token" not in str([vars(record) for record in caplog.records])
