"""The sink against a real Alertmanager with the shipped routing. The test controls the sink's clock."""

import dataclasses
import itertools
import json
import time
import uuid
from contextlib import closing

import httpx
import pytest
from msgspec.structs import replace

from stream_explainer.incidents.events import NodeText
from stream_explainer.runtime.config import HttpConfig
from stream_explainer.sinks.alertmanager import AlertmanagerConfig, AlertmanagerTarget
from stream_explainer.sinks.delivery.incident_store import IncidentStore
from tests.services import monitoring, wait_until
from tests.services.receivers import WebhookReceiver
from tests.sinks.event_factories import (
    EXTERNAL_URL,
    START_SECONDS,
    FakeSinkContext,
    build_opened_event,
    build_resolved_event,
    build_silent_event,
    build_updated_event,
    convert_to_utc,
    parse_epoch_seconds,
)


@pytest.fixture(scope="module")
def webhook_receiver():
    with WebhookReceiver() as webhook_receiver:
        yield webhook_receiver


@pytest.fixture(scope="module")
def server(webhook_receiver, tmp_path_factory):
    with monitoring.AlertmanagerServer(
        tmp_path_factory.mktemp("am"), webhook_receiver.url, "5s", "300ms"
    ) as server:
        yield server


class AlertmanagerHarness(FakeSinkContext):
    """A sink with its own `cluster` label on the shared server. Its clock stays behind the server's."""

    def __init__(self, server, webhook_receiver):
        super().__init__(round(time.time()) - 1400)
        self.server, self.webhook_receiver, self.name = server, webhook_receiver, uuid.uuid4().hex
        self.config = AlertmanagerConfig(urls=server.url, labels={"cluster": self.name})
        self.posted = []
        self.start_daemon([])

    def start_daemon(self, open_events):
        self.target = AlertmanagerTarget(
            self.config, self.server.url, IncidentStore(100, self.get_time), self.context
        )
        self.target.client.event_hooks["request"] = [self._record_request]
        self.target.store.restore_incidents(open_events)

    def _record_request(self, request):
        self.posted += [(self.now, alert) for alert in json.loads(request.content or "[]")]

    def publish_events(self, *events, advance_seconds=0):
        self.target.store.publish_events(events)
        self.target.sync_incidents()
        self.advance_time(self.target, advance_seconds)

    def get_firing_alerts(self):
        return [alert for alert in self.server.get_alerts() if alert["labels"]["cluster"] == self.name]

    def get_alert_names(self):
        return sorted(
            (alert["labels"]["alertname"], alert["labels"].get("node")) for alert in self.get_firing_alerts()
        )

    def get_statuses(self, receiver="pager"):
        return [
            webhook["status"] for webhook in self.webhook_receiver.get_webhooks(receiver, cluster=self.name)
        ]

    def wait_for_notifications(self, count, receiver="pager"):
        """Wait for `count` notifications to `receiver`, and return the title and text of all so far."""
        wait_until(lambda: len(self.get_statuses(receiver)) >= count, "a webhook")
        wait_until(
            lambda: len(self.webhook_receiver.get_chat_messages(receiver, self.name)) >= count,
            "a notification",
        )
        messages = self.webhook_receiver.get_chat_messages(receiver, self.name)
        return [(title.replace(f"{self.name}: ", ""), text) for title, text in messages]


@pytest.fixture
def cluster(server, webhook_receiver):
    return AlertmanagerHarness(server, webhook_receiver)


def test_alert_labels_text_and_link(cluster):
    event = build_opened_event()
    cluster.publish_events(event)
    [alert] = cluster.get_firing_alerts()
    page_url = f"{EXTERNAL_URL}/incidents/{event.incident}"
    assert alert["generatorURL"] == page_url
    assert alert["labels"] == {
        "alertname": "NodeAnomaly",
        "cluster": cluster.name,
        "fault": "memleak",
        "incident": event.incident,
        "job_id": "4119",
        "node": "n01",
        "severity": "critical",
    }
    expected_text = (
        "memleak on n01: MemFree::meminfo is falling by 39 MiB/s\n"
        "MemFree::meminfo: falling by 39 MiB/s; healthy: steady\n"
        f"With this taken from a healthy window, the model calls the node healthy (2% -> 91%).\n{page_url}"
    )
    assert cluster.wait_for_notifications(1) == [("[FIRING] memleak on n01", expected_text)]
    cluster.publish_events(build_resolved_event(event))
    resolution = "memleak on n01 ended: the node is healthy again"
    assert cluster.wait_for_notifications(2)[1] == (
        "[RESOLVED] memleak on n01",
        f"{resolution}\nWas: {expected_text}",
    )


def test_description_lists_missing_metrics_and_pertinent_words(cluster):
    texts = [
        NodeText(
            "a",
            convert_to_utc(START_SECONDS),
            "my password is x and the dimm fails",
            "hardware",
            2.0,
            ["dimm", "fails"],
            {},
        ),
        NodeText("b", convert_to_utc(START_SECONDS), "?", None, 0.0, [], {}),
    ]
    missing = [f"m{index}::vmstat" for index in range(7)]
    cluster.publish_events(
        replace(build_opened_event(metrics=()), no_explanation="no_distractor", texts=texts, missing=missing)
    )
    assert cluster.get_firing_alerts()[0]["annotations"]["description"].splitlines() == [
        "No explanation: no distractor.",
        "A text about this node reads as hardware: dimm, fails.",
        "Classified without m0, m1, m2, m3, m4 and 2 more.",
    ]


def test_long_incident_is_resent_and_notified_once(cluster):
    event = build_opened_event()
    cluster.publish_events(event, advance_seconds=1200)
    for (earlier, alert), (later, _) in itertools.pairwise(cluster.posted):
        assert later - earlier <= 20
        assert parse_epoch_seconds(alert["endsAt"]) > later + 60
    assert cluster.posted[-1][0] > cluster.now - 20
    cluster.wait_for_notifications(1)

    end = cluster.now
    cluster.publish_events(build_resolved_event(event), advance_seconds=100)
    cluster.wait_for_notifications(2)
    assert cluster.get_statuses() == ["firing", "resolved"]
    [alert] = cluster.webhook_receiver.get_webhooks("pager", cluster=cluster.name)[1]["alerts"]
    assert parse_epoch_seconds(alert["endsAt"]) == end


def test_resolution_is_resent_then_evicted(cluster):
    cluster.publish_events(build_opened_event())
    end = cluster.now
    cluster.publish_events(build_resolved_event(build_opened_event()), advance_seconds=400)
    assert [posted_at - end for posted_at, alert in cluster.posted[1:]] == list(range(0, 301, 20))
    assert cluster.target.store.read_incidents()[1] == {}


def test_update_changes_only_annotations(cluster):
    event = build_opened_event(probability=0.71, metrics=["MemFree::meminfo"])
    cluster.publish_events(event, advance_seconds=30)
    [before] = cluster.get_firing_alerts()
    cluster.publish_events(
        build_updated_event(event, "memeater", probability=0.93, metrics=["pgfault::vmstat"])
    )
    [after] = cluster.get_firing_alerts()
    assert (after["labels"], after["startsAt"]) == (before["labels"], before["startsAt"])
    annotations = [
        [alert["annotations"][key] for key in ("diagnosis", "probability", "metrics")]
        for alert in (before, after)
    ]
    assert annotations == [["memleak", "0.71", "MemFree::meminfo"], ["memeater", "0.93", "pgfault::vmstat"]]


def test_alert_keeps_firing_on_silent_node(cluster):
    cluster.publish_events(build_opened_event(), advance_seconds=60)
    cluster.publish_events(build_silent_event(), advance_seconds=300)
    assert cluster.get_alert_names() == [("NodeAnomaly", "n01"), ("NodeSilent", "n01")]
    assert all(parse_epoch_seconds(alert["endsAt"]) > posted_at for posted_at, alert in cluster.posted)
    assert [title for title, _ in cluster.wait_for_notifications(1, "tickets")] == ["[FIRING] silent on n01"]
    assert [title for title, _ in cluster.wait_for_notifications(1, "pager")] == ["[FIRING] memleak on n01"]


def test_only_escalation_replaces_alert(cluster):
    event = build_opened_event(label="unknown")
    cluster.publish_events(event)
    cluster.wait_for_notifications(1, "tickets")
    assert cluster.get_statuses("pager") == []

    escalated = build_updated_event(event, "memleak")
    cluster.publish_events(escalated)
    [alert] = cluster.get_firing_alerts()
    assert (alert["labels"]["fault"], alert["labels"]["severity"]) == ("memleak", "critical")
    assert cluster.wait_for_notifications(2, "tickets")[1][1].startswith("n01 is now critical\n")
    cluster.publish_events(build_updated_event(escalated, "unknown"))
    assert [alert["labels"] for alert in cluster.get_firing_alerts()] == [alert["labels"]]


def test_restart_preserves_alert_labels(cluster):
    changed = build_updated_event(build_opened_event(), "memeater")
    cluster.publish_events(build_opened_event(), advance_seconds=30)
    cluster.publish_events(changed)
    [before] = cluster.get_firing_alerts()

    cluster.in_backlog = True
    cluster.start_daemon([changed])
    cluster.publish_events(advance_seconds=30)
    [after] = cluster.get_firing_alerts()
    assert (after["labels"], after["startsAt"]) == (before["labels"], before["startsAt"])
    assert after["endsAt"] > before["endsAt"]


def test_restart_resolves_inherited_alert(cluster):
    cluster.publish_events(build_opened_event())
    cluster.in_backlog = True
    cluster.start_daemon([])  # killed before it had stored the incident
    cluster.publish_events()
    cluster.publish_events(build_opened_event(), build_resolved_event(build_opened_event()))
    assert cluster.get_firing_alerts() == []


def test_duplicate_event_does_not_refire(cluster):
    cluster.publish_events(build_opened_event())
    cluster.publish_events(build_resolved_event(build_opened_event()))
    cluster.publish_events(build_opened_event())
    assert cluster.get_firing_alerts() == []


def test_lost_ownership_resolves_nothing(cluster):
    cluster.publish_events(build_opened_event())
    cluster.target.store.restore_incidents([])
    cluster.feed_stopped = True
    cluster.publish_events(advance_seconds=100)
    assert len(cluster.posted) == len(cluster.get_firing_alerts()) == 1


def test_expired_alert_is_titled_expired(cluster):
    cluster.publish_events(build_opened_event())
    cluster.wait_for_notifications(1)
    cluster.now = time.time() - cluster.config.expire_seconds  # so that `endsAt` is now
    cluster.publish_events(build_updated_event(build_opened_event()))
    title, text = cluster.wait_for_notifications(2)[1]
    assert title == "[EXPIRED] memleak on n01"
    assert "It may not have ended." in text


def test_backlog_fires_only_open_incidents(cluster):
    ended, still_open = (
        build_opened_event(node, started=cluster.now - 7200) for node in ("ended", "still_open")
    )
    cluster.in_backlog = True
    cluster.publish_events(ended, still_open, advance_seconds=200)
    cluster.publish_events(build_resolved_event(ended), advance_seconds=100)
    assert cluster.posted == []
    cluster.in_backlog = False
    cluster.publish_events()
    assert [alert["labels"]["node"] for _, alert in cluster.posted] == ["still_open"]


@pytest.mark.parametrize(("lag_seconds", "wait_seconds"), [(40, 40), (7200, 600)])
def test_permanent_lag_fires_after_delay(cluster, lag_seconds, wait_seconds):
    cluster.in_backlog = True
    cluster.publish_events(
        build_opened_event(started=cluster.now - 60 - lag_seconds), advance_seconds=wait_seconds - 1
    )
    assert cluster.get_firing_alerts() == []
    cluster.publish_events(advance_seconds=1)
    assert len(cluster.get_firing_alerts()) == 1


def test_stopped_feed_fires_one_alert(cluster):
    cluster.publish_events(advance_seconds=60)
    silences = [build_silent_event(f"cn{index:03d}") for index in range(1, 51)]
    cluster.publish_events(*silences[:20], advance_seconds=5)
    cluster.feed_stopped = True
    cluster.publish_events(*silences[20:], advance_seconds=120)
    [alert] = cluster.get_firing_alerts()
    assert (alert["labels"]["alertname"], alert["annotations"]["hosts"]) == ("AllNodesSilent", "cn[001-050]")
    assert cluster.wait_for_notifications(1, "tickets")[0][0].startswith(
        "[FIRING] No node has sent anything since"
    )

    cluster.feed_stopped = False
    cluster.publish_events(*map(build_resolved_event, silences[:10]), advance_seconds=5)
    cluster.publish_events(*map(build_resolved_event, silences[10:-1]), advance_seconds=60)
    assert cluster.get_alert_names() == [("NodeSilent", "cn050")]
    assert {alert["labels"].get("node") for _, alert in cluster.posted} == {None, "cn050"}
    assert cluster.get_statuses("pager") == []


def test_alert_storm_sends_one_notification(cluster):
    metric_names = ["MemFree::meminfo", "pgfault::vmstat"]
    events = [
        build_opened_event(
            f"cn{index:03d}", job=str(4000 + index % 2), metrics=metric_names[: 1 + (index <= 300)]
        )
        for index in range(1, 513)
    ]
    with closing(cluster.config.open_sink(cluster.context)) as sink:
        sink.restore_incidents([])
        sink.publish_events(events[:1])
        wait_until(cluster.get_firing_alerts, "the first node")
        sink.publish_events(events[1:])
        [(title, text)] = cluster.wait_for_notifications(1)
        assert title == "[FIRING] memleak on cn[001-512] (512 nodes)"
        shared = "MemFree::meminfo, pgfault::vmstat (300 of 512 nodes)"
        assert text.startswith(
            f"Hosts: cn[001-512] (512 nodes)\nJobs: 4000, 4001\nShared metrics: {shared}\n"
        )
        assert len(text) < 1500
        [webhook] = cluster.webhook_receiver.get_webhooks("pager", cluster=cluster.name)
        common = webhook["commonAnnotations"]
        assert (len(webhook["alerts"]), common["hosts"], common["shared_metrics"]) == (
            512,
            "cn[001-512]",
            shared,
        )
        sink.publish_events(list(map(build_resolved_event, events)))
    assert cluster.get_firing_alerts() == [], "close() flushes pending alerts"


def test_two_daemons_share_one_notification(cluster):
    cluster.now = time.time()
    cluster.publish_events(build_opened_event("cn01"), build_opened_event("cn02"))
    cluster.start_daemon([])
    cluster.publish_events(build_opened_event("cn07"), build_opened_event("cn08"))
    [(title, _)] = cluster.wait_for_notifications(1)
    hosts = title.removeprefix("[FIRING] memleak on ").removesuffix(" (4 nodes)")
    assert sorted(hosts.split(",")) == ["cn[01-02]", "cn[07-08]"]


def test_markup_in_names_is_escaped(cluster):
    node = '<!channel>\\E("{{ . }}'
    cluster.publish_events(build_opened_event(node, metrics=["<b>::x"]))
    [(title, text)] = cluster.wait_for_notifications(1)
    assert cluster.get_alert_names() == [("NodeAnomaly", node)]
    assert "!channel" in title
    assert "<" not in title + text


def test_muted_nodes_are_excluded_from_hosts(cluster):
    def run_amtool_silence(*arguments):
        return monitoring.run_tool("amtool", "silence", *arguments, "--alertmanager.url", cluster.server.url)

    silence_id = run_amtool_silence(
        "add", f"cluster={cluster.name}", 'node=~"cn0(1|2)"', "-c", "repair", "-a", "test"
    )
    cluster.now = time.time()
    cluster.publish_events(*(build_opened_event(f"cn0{index}") for index in range(1, 5)), advance_seconds=1)
    assert [title for title, _ in cluster.wait_for_notifications(1)] == [
        "[FIRING] memleak on cn[03-04] (2 nodes)"
    ]
    muted = [
        alert["labels"]["node"] for alert in cluster.get_firing_alerts() if alert["status"]["silencedBy"]
    ]
    assert sorted(muted) == ["cn01", "cn02"]

    run_amtool_silence("expire", silence_id.strip())
    assert "cn[01-02]" in cluster.wait_for_notifications(2)[1][0]
    cluster.publish_events(advance_seconds=21)
    assert {alert["annotations"]["hosts"] for alert in cluster.get_firing_alerts()} == {"cn[01-04]"}


def test_relative_external_url_is_rejected(cluster):
    cluster.context = dataclasses.replace(cluster.context, external_url="explainer.example.org")
    with pytest.raises(ValueError, match="external_url must be a whole URL"):
        HttpConfig(external_url=cluster.context.external_url)
    cluster.start_daemon([])
    with pytest.raises(httpx.HTTPStatusError, match="422"):
        cluster.publish_events(build_opened_event())


def test_failed_listing_does_not_block_alert(webhook_receiver):
    with closing(AlertmanagerConfig(urls=webhook_receiver.url).open_sink(FakeSinkContext(0).context)) as sink:
        sink.restore_incidents([build_opened_event()])
        wait_until(
            lambda: any(body for path, body in webhook_receiver.posts if path == "/api/v2/alerts"),
            "the alert",
        )
