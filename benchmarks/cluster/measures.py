"""The performance benchmarks. Each prints its results beside their baseline."""

import contextlib
import json
import subprocess
import sys
import tempfile
import threading
import time
from datetime import datetime
from pathlib import Path

import numpy as np
import psutil
from confluent_kafka import Consumer

from benchmarks.cluster.feed import SimulatedProducer, build_batch, train_default_model
from benchmarks.cluster.simulation import ClusterSimulation
from benchmarks.cost import read_peak_gib
from stream_explainer.incidents.events import Event
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.telemetry.input_config import InputConfig
from tests.services import wait_until
from tests.services.deployment import DeploymentFixture
from tests.services.kafka import LocalBroker

# The first window fills in 45 s. What follows is the steady state, and only that is timed.
_WARM_UP_SECONDS, _BACKLOG_SECONDS = 46, 106
_DEFAULTS = {"kafka": {"session_timeout_seconds": 10, "commit_interval_seconds": 5}}


@contextlib.contextmanager
def create_deployment(shape="recording"):
    """Yield a deployment on a new broker, with a model for the simulation of `shape`, and that simulation."""
    simulation = ClusterSimulation(shape)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        train_default_model(simulation, shape).save(directory / "model.sem")
        with (
            LocalBroker(directory, heap="1g", quick_start=False) as broker,
            contextlib.closing(
                DeploymentFixture(broker.address, directory, directory / "model.sem", show_logs=False)
            ) as site,
        ):
            yield site, simulation


def measure_backlog(nodes, shape="recording", with_quix=False, rounds=1):
    """Print the median backlog rate of `rounds` runs. Return CPU microseconds per node and second of data."""
    with create_deployment(shape) as (site, simulation):
        first, last = fill_backlog(site, simulation, nodes)
        topics = sorted({site.get_topic_name(stream.topic) for stream in simulation.streams})

        def run_baseline(name, *limits):
            command = [sys.executable, "-m", "benchmarks.cluster.baselines", name, site.address]
            output = subprocess.run(
                [*command, *map(str, limits), *topics], stdout=subprocess.PIPE, check=True
            )
            return float(output.stdout.split()[0])

        runs = [
            (run_baseline("bare_loop", first, last), *measure_daemon_backlog(site, first, last, round_index))
            for round_index in range(rounds)
        ]
        bare_rate, rate, cpu_seconds, memory, incidents = np.median(runs, axis=0)
        cost = cpu_seconds * len(simulation.streams) * 1e6
        print(
            f"backlog of {nodes:,} nodes, {simulation.metric_count:,} metrics each ({shape}): {rate:,.0f} "
            "messages/s, "
            f"{rate * _BACKLOG_SECONDS / last:.2f} x real time, {rate / bare_rate:.2f} x the bare loop "
            f"({bare_rate:,.0f}/s), "
            f"{memory:.2f} GiB, {cost:.0f} us of processor per node-second, {incidents:.0f} incidents"
        )
        if with_quix:
            quix_rate = run_baseline("quix", 2000, 25)
            print(
                f"  Quix Streams on the same topics: {quix_rate:,.0f} messages/s; the daemon is "
                f"{rate / quix_rate:.0f} x"
            )
        return cost


def compare_backlog_rates(nodes):
    """Print the daemon's rate on one backlog of `nodes` nodes, with a model and then without one."""
    with create_deployment() as (site, simulation):
        # The live references learn nothing in a job's first 90 s.
        first, last = fill_backlog(site, simulation, nodes, warm_up_seconds=120, seconds=300)
        for round_index, (name, sections) in enumerate({"a model": {}, "no model": {"model": None}}.items()):
            rate, cpu_seconds, memory, incidents = measure_daemon_backlog(
                site, first, last, round_index, **sections
            )
            print(
                f"backlog of {nodes:,} nodes with {name}: {rate:,.0f} messages/s, "
                f"{rate / nodes / len(simulation.streams):.1f} x real time, {memory:.2f} GiB, "
                f"{cpu_seconds * len(simulation.streams) * 1e6:.0f} us of processor per node-second, "
                f"{incidents:.0f} incidents"
            )


def fill_backlog(site, simulation, nodes, warm_up_seconds=_WARM_UP_SECONDS, seconds=_BACKLOG_SECONDS):
    """Send `seconds` of `nodes` nodes. Return the message counts after `warm_up_seconds` and at the end."""
    feed = SimulatedProducer(
        site, simulation, nodes, seconds, lambda node: range(seconds * (node % 100 == 50))
    )
    for second in range(seconds):
        feed.send_second(second)
    return feed.messages_per_second * warm_up_seconds, feed.messages_per_second * seconds


def measure_daemon_backlog(site, first, last, round_index, **sections):
    """Return a new daemon's messages a second, CPU seconds a message, peak GiB and open incidents."""
    kafka_section = _DEFAULTS["kafka"] | {"group_id": f"{site.group_id}-{round_index}"}
    daemon = site.start_daemon(kafka=kafka_section, **sections)
    process = psutil.Process(daemon.process.pid)

    def wait_for_message_count(count):
        while True:
            message_count = daemon.sum_metric("messages_total")
            if message_count >= count:
                return np.array([message_count, time.perf_counter(), sum(process.cpu_times()[:2])])
            time.sleep(min(1.0, max(0.1, (count - message_count) / 400_000)))

    start = wait_for_message_count(first)
    messages, seconds, cpu_seconds = wait_for_message_count(last) - start
    results = (
        messages / seconds,
        cpu_seconds / messages,
        read_peak_gib(daemon.process.pid),
        daemon.sum_metric("incidents_open"),
    )
    daemon.stop()
    return results


@contextlib.contextmanager
def record_event_arrivals(site):
    """Yield a list that fills with (wall time of receipt, value) for each event of the output topic."""
    site.admin.create_topics({site.output_topic: {}}, wait_for_metadata=True)
    settings = {"group.id": "watcher", "auto.offset.reset": "earliest", "fetch.wait.max.ms": 20}
    consumer, arrivals, done = (
        Consumer({"bootstrap.servers": site.address, **settings}),
        [],
        threading.Event(),
    )
    consumer.subscribe([site.output_topic])

    def consume_events():
        while not done.is_set():
            arrivals.extend((time.time(), message.value()) for message in consumer.consume(1000, 0.02))

    (thread := threading.Thread(target=consume_events)).start()
    try:
        yield arrivals
    finally:
        done.set()
        thread.join()
        consumer.close()


def measure_storm(nodes):
    """Print the time to publish all incidents when `nodes` nodes turn anomalous in the same window."""
    with create_deployment() as (site, simulation), record_event_arrivals(site) as events:
        feed = SimulatedProducer(site, simulation, nodes, 60, lambda node: range(60))
        for second in range(59):
            feed.send_second(second)
        daemon = site.start_daemon(**_DEFAULTS)
        wait_until(
            lambda: daemon.sum_metric("windows_total", result="anomalous") > 0.99 * nodes,
            "a first window",
            900,
        )
        wait_until(
            lambda: daemon.sum_metric("messages_total") == 59 * feed.messages_per_second, "the backlog", 900
        )
        time.sleep(3)
        expected, start, scrapes = daemon.sum_metric("windows_total", result="anomalous"), time.time(), []
        feed.send_second(59)
        while len(events) < expected and time.time() - start < 60:
            requested_at = time.perf_counter()
            page = daemon.get_response("/metrics").text
            scrapes.append(time.perf_counter() - requested_at)
            time.sleep(0.5)
        explained = sum(bool(json.loads(value)["explanation"]) for _, value in events)
        series = sum(
            line.startswith(("stream_explainer_anomaly{", "stream_explainer_metric_"))
            for line in page.split("\n")
        )
        print(
            f"storm on {nodes:,} nodes: {len(events):,} incidents, {explained:,} explained, the last on the "
            "topic "
            f"{events[-1][0] - start:.1f} s after the closing rows started to be sent (one hop is 15 s); "
            "/metrics had "
            f"{series:,} incident series and took at most {max(scrapes):.2f} s; "
            f"{read_peak_gib(daemon.process.pid):.2f} GiB"
        )


def measure_latency(nodes, seconds=150):
    """Print the delay from a window's last row to its event, for `seconds` of live data from `nodes`."""

    def get_fault_seconds(node):  # a new fault on 1% of the nodes every 15 s
        return range(first := 15 * (node % 100), first + 60) if node % 100 < 8 else range(0)

    with create_deployment() as (site, simulation), record_event_arrivals(site) as events:
        feed = SimulatedProducer(site, simulation, nodes, seconds, get_fault_seconds)
        site.start_daemon(**_DEFAULTS).wait_until_ready()
        feed.start_second, sent = (int(time.time()) // 15 + 1) * 15, []
        for second in range(seconds):
            time.sleep(max(0, feed.start_second + second + 0.25 - time.time()))
            sent.append(feed.send_second(second))
        time.sleep(2)
        delays = []
        for received_at, value in events:
            event = json.loads(value)
            last_row = (
                round(datetime.fromisoformat(event["window"]["end"]).timestamp()) - feed.start_second - 1
            )
            delays.append(received_at - sent[last_row][int(event["node"].removeprefix("node")) - 1])
        median, p99 = np.percentile(delays, [50, 99])
        print(
            f"live at {nodes:,} nodes: {len(delays)} events, median {median:.2f} s and 99% within {p99:.2f} "
            "s of the last row"
        )


def measure_memory(nodes=100, hours=6):
    """Print the pipeline's resident memory after each of `hours` hours of event time on `nodes` nodes."""
    simulation = ClusterSimulation()
    pipeline = Pipeline(
        [ModelAssignment(train_default_model(simulation, "recording"))], InputConfig(), IncidentConfig()
    )
    loops = [
        simulation.build_suffixes(node, 900, range(300, 420) if node % 10 == 0 else range(0))
        for node in range(nodes)
    ]
    resident, events = [], 0
    for second in range(hours * 3600):
        # Each node is replaced by one of another name every two hours, and has a new job every ten minutes.
        node_times = [second + 72 * node for node in range(nodes)]
        present = [
            (node + nodes * (node_time // 7200), 1 + node_time // 600, loops[node][second % 900])
            for node, node_time in enumerate(node_times)
        ]
        outputs = pipeline.process_batch(build_batch(simulation, 1_790_000_010 + second, present, live=True))
        events += sum(isinstance(output, Event) for output in outputs)
        if second % 3600 == 3599:
            resident.append(f"{psutil.Process().memory_info().rss / 2**20:.0f}")
    print(f"memory after each of {hours} hours, {nodes} nodes, {events:,} events: {', '.join(resident)} MiB")
