"""One fault on a whole cluster, sent to a real Alertmanager: python -m benchmarks.alerts [NODES]"""

import sys
import tempfile
import time
import tracemalloc

from stream_explainer.sinks.alertmanager import AlertmanagerConfig, AlertmanagerTarget
from stream_explainer.sinks.delivery.incident_store import IncidentStore
from tests.services import monitoring, wait_until
from tests.services.receivers import WebhookReceiver
from tests.sinks.event_factories import FakeSinkContext, build_opened_event, build_resolved_event


def measure_step(description, function):
    """Print the CPU and wall time of one call of `function`."""
    wall_start, cpu_start = time.perf_counter(), time.thread_time()
    function()
    cpu_seconds, wall_seconds = time.thread_time() - cpu_start, time.perf_counter() - wall_start
    print(f"{description:44} {cpu_seconds:6.3f} s CPU {wall_seconds:6.2f} s wall")


def main(node_count):
    events = [build_opened_event(f"cn{number:05d}") for number in range(1, node_count + 1)]
    resolutions = list(map(build_resolved_event, events))
    with (
        tempfile.TemporaryDirectory() as directory,
        WebhookReceiver() as receiver,
        monitoring.AlertmanagerServer(directory, receiver.url, "30s", "1m") as server,
    ):
        config, fake_context = AlertmanagerConfig(urls=server.url), FakeSinkContext(time.time())
        store = IncidentStore(config.max_ended, fake_context.get_time)
        target = AlertmanagerTarget(config, server.url, store, fake_context.context)
        measure_step(
            f"publish {node_count:,} incidents (the daemon's loop)", lambda: store.publish_events(events)
        )
        measure_step("send them (the sink's thread)", target.sync_incidents)
        measure_step("a sync with nothing to send", target.sync_incidents)
        measure_step("repeat them", lambda: fake_context.advance_time(target, 20, step=20))
        print(
            *(
                title
                for title, _ in wait_until(lambda: receiver.get_chat_messages("pager"), "the notification")
            ),
            sep="\n",
        )

    tracemalloc.start()
    undelivered_store = IncidentStore(config.max_ended)
    undelivered_store.publish_events(events + resolutions)
    size_bytes = tracemalloc.get_traced_memory()[0]
    print(f"{size_bytes / node_count:.0f} bytes per ended incident, besides its summaries")


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 12_076)
