"""A 60 s outage in wall time. For each kind of sink, one server works, one is down and one hangs."""

import gc
import signal
import time
from contextlib import ExitStack, closing

from stream_explainer.settings import Secret
from stream_explainer.sinks import alertmanager, grafana
from stream_explainer.sinks.delivery.incident_store import IncidentSnapshot
from tests.services import monitoring, receivers, wait_until
from tests.sinks.event_factories import (
    START_SECONDS,
    FakeSinkContext,
    build_opened_event,
    build_resolved_event,
)

MAX_ENDED = 40


def get_firing_nodes(server):
    return {alert["labels"]["node"] for alert in server.get_alerts()}


def get_region_nodes(server, substring=""):
    with server.lock:
        annotations = [
            annotation for annotation in server.annotations.values() if substring in annotation["text"]
        ]
    return sorted(
        tag.removeprefix("node:")
        for annotation in annotations
        for tag in annotation["tags"]
        if "node:" in tag
    )


def test_outage_is_isolated_bounded_and_recovered(tmp_path):
    with ExitStack() as stack:
        receiver = stack.enter_context(receivers.WebhookReceiver())
        alertmanagers = [
            stack.enter_context(monitoring.AlertmanagerServer(tmp_path, receiver.url)) for _ in range(3)
        ]
        grafanas = [stack.enter_context(receivers.FakeGrafana()) for _ in range(3)]
        token = Secret(receivers.FakeGrafana.TOKEN)
        configs = [
            alertmanager.AlertmanagerConfig(
                urls=tuple(server.url for server in alertmanagers), max_ended=MAX_ENDED
            ),
            *(grafana.GrafanaConfig(url=server.url, token=token, max_ended=MAX_ENDED) for server in grafanas),
        ]
        fake_contexts = [FakeSinkContext(0) for _ in configs]
        sinks = [
            stack.enter_context(closing(config.open_sink(fake_context.context)))
            for config, fake_context in zip(configs, fake_contexts, strict=True)
        ]

        def publish_events(*events):
            for sink in sinks:
                sink.publish_events(events)

        publish_events(build_opened_event("ends"), build_opened_event("stays"))
        wait_until(
            lambda: all(len(get_firing_nodes(server)) == 2 for server in alertmanagers), "the first alerts"
        )
        wait_until(
            lambda: all(len(get_region_nodes(server)) == 2 for server in grafanas), "the first regions"
        )

        alertmanagers[1].stop()
        alertmanagers[2].process.send_signal(signal.SIGSTOP)
        grafanas[1].stop()
        grafanas[2].responding.clear()
        deadline, brief_count = time.monotonic() + 60, 0
        while time.monotonic() < deadline or brief_count < 10 * MAX_ENDED:
            events = [
                build_opened_event(f"brief{brief_count + index}", started=START_SECONDS)
                for index in range(10)
            ]
            publish_events(*events, *map(build_resolved_event, events))
            brief_count += 10
            wait_until(
                lambda count=brief_count: len(get_region_nodes(grafanas[0], "ended")) == count,
                "the working Grafana",
            )
            time.sleep(0.5)
        publish_events(build_resolved_event(build_opened_event("ends")), build_opened_event("begins"))
        wait_until(
            lambda: get_firing_nodes(alertmanagers[0]) == {"stays", "begins"}, "the working Alertmanager"
        )

        # The garbage collector does not track snapshots, but it tracks the dicts that hold them.
        snapshot_ids = {
            id(referent)
            for referent in gc.get_referents(*gc.get_objects())
            if type(referent) is IncidentSnapshot
        }
        assert MAX_ENDED <= len(snapshot_ids) <= 6 * (MAX_ENDED + 3) * 2
        assert [bool(fake_context.failure_count) for fake_context in fake_contexts] == [
            True,
            False,
            True,
            True,
        ]

        alertmanagers[1].start()
        alertmanagers[2].process.send_signal(signal.SIGCONT)
        grafanas[1].start()
        grafanas[2].responding.set()
        wait_until(
            lambda: all(get_firing_nodes(server) == {"stays", "begins"} for server in alertmanagers),
            "the alerts",
        )

        def has_drained_backlog(server):
            return {"ends", f"brief{brief_count - 1}"} <= set(
                get_region_nodes(server, "ended")
            ) and "begins" in get_region_nodes(server)

        wait_until(lambda: all(map(has_drained_backlog, grafanas)), "the regions")
        assert all(len(set(get_region_nodes(server))) == len(get_region_nodes(server)) for server in grafanas)
        assert "brief" not in str(receiver.posts), (
            "an incident that opened and resolved in one batch must not notify"
        )
