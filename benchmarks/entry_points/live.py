"""Benchmarks of the commands that read Kafka. `run` and `rekey` are timed until a backlog is consumed."""

import time

import psutil
import yaml

from benchmarks.cluster.feed import SimulatedProducer
from benchmarks.cluster.measures import create_deployment
from benchmarks.cost import ResourceUsage, measure_command, read_peak_gib

_BACKLOG_SECONDS = 120


def measure_kafka_commands(directory, node_count):
    """Yield (name, usage) of each Kafka command, on a backlog from `node_count` nodes."""
    with create_deployment() as (site, simulation):
        start_seconds = int(time.time()) // 15 * 15 - _BACKLOG_SECONDS
        producer = SimulatedProducer(
            site,
            simulation,
            node_count,
            _BACKLOG_SECONDS,
            lambda node: range(_BACKLOG_SECONDS * (node % 10 == 0)),
            start_seconds,
        )
        for second in range(_BACKLOG_SECONDS):
            producer.send_second(second)
        (directory / "config.yaml").write_text(yaml.safe_dump(site.build_config()))
        yield "doctor", measure_command(directory, "doctor", "-c", "config.yaml", may_fail=True)
        yield "train -c", measure_command(directory, "train", "-c", "config.yaml", "-o", "new.sem")
        yield "run", _measure_backlog_consumption(site.start_daemon(), producer)
        yield (
            "rekey",
            _measure_backlog_consumption(
                site.start_daemon(command="rekey", rekey={"topic": "by-node"}), producer
            ),
        )
        incident = site.wait_for_events(1)[0]["incident"]
        yield (
            "feedback",
            measure_command(directory, "feedback", incident, "--false-alarm", "-c", "config.yaml"),
        )


def _measure_backlog_consumption(daemon, producer):
    start_time, process = time.monotonic(), psutil.Process(daemon.process.pid)
    while daemon.sum_metric("messages_total") < _BACKLOG_SECONDS * producer.messages_per_second:
        time.sleep(0.2)
    usage = ResourceUsage(
        time.monotonic() - start_time, sum(process.cpu_times()[:2]), read_peak_gib(process.pid)
    )
    daemon.stop()
    return usage
