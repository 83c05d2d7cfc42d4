"""A feed with corrupt records, during which daemons are killed and the broker is restarted at random."""

import random
import signal
import time
from contextlib import closing, suppress
from itertools import pairwise

from stream_explainer.detection.model import Model
from stream_explainer.detection.references.detector import ReferenceDetector
from tests.cluster import select_final_events, select_interval, simulate_cluster
from tests.lab import convert_to_records
from tests.recording import START, merge_by_timestamp, replay_events, write_capture
from tests.services import wait_until
from tests.services.deployment import DeploymentFixture
from tests.services.kafka import PARTITIONS, LocalBroker


def corrupt_records(records, rng):
    """Return corrupted copies of 1% of `records`."""

    def corrupt_value(value):
        return rng.choice(
            [value[: rng.randrange(1, len(value) - 1)], rng.randbytes(40), "[]", "{}", "[" * 5000]
        )

    return [
        record | {"value": corrupt_value(record["value"])}
        for record in rng.sample(records, len(records) // 100)
    ]


def run_chaos(directory, model_path, nodes, seconds, kills, broker_restarts, seed):
    """Return the deduplicated events of the output topic, and those of a replay of the valid records."""
    rng, records = random.Random(seed), simulate_cluster(nodes, seconds, seed)
    expected = select_final_events(
        replay_events(Model.load(model_path), write_capture(directory / "capture", records)), seconds
    )
    records = merge_by_timestamp(records, corrupt_records(records, rng))
    restart_indices = rng.sample(range(kills), broker_restarts)
    step_seconds = seconds / (kills + 1)

    with (
        LocalBroker(directory) as broker,
        closing(DeploymentFixture(broker.address, directory, model_path, show_logs=False)) as site,
    ):
        for index in range(kills):
            daemon = site.start_daemon(kafka={"session_timeout_seconds": 3})
            if rng.random() < 0.9:  # the others are killed while they start
                daemon.wait_until_ready()
            if index in restart_indices:
                broker.stop()
                time.sleep(rng.uniform(0, 3))
                broker.start()
            site.send_records(select_interval(records, index * step_seconds, (index + 1) * step_seconds))
            time.sleep(rng.uniform(0, 2))
            assert daemon.process.poll() is None, daemon.log_path.read_text()
            daemon.stop(signal.SIGKILL)
        site.send_records(select_interval(records, kills * step_seconds))
        site.start_daemon()
        with suppress(TimeoutError):  # the caller's comparison gives a better failure message
            wait_until(
                lambda: len(select_final_events(site.read_events(), seconds)) >= len(expected),
                "the events",
            )
        return select_final_events(site.read_events(), seconds), expected


def run_chaos_without_model(site, csv_directory, kills, seed):
    """Return the events of a daemon that is fed `csv_directory` and killed `kills` times, and a replay's.

    The group starts at `latest`, and the first kill falls before any schema has been inferred.
    """
    rng, records = random.Random(seed), convert_to_records(csv_directory)
    first_second, last_second = (records[index]["timestamp_ms"] // 1000 - START for index in (0, -1))
    expected = select_final_events(replay_events(None, csv_directory), last_second)
    sections = {"model": None, "input": {"start": "latest"}, "kafka": {"session_timeout_seconds": 3}}
    site.create_topics({record["topic"] for record in records})

    daemon = site.start_daemon(**sections).wait_until_ready()
    site.send_records(first_records := select_interval(records, first_second, first_second + 12))
    wait_until(lambda: daemon.sum_metric("messages_total") == len(first_records), "the first records")
    time.sleep(1)  # two commit intervals
    daemon.stop(signal.SIGKILL)
    assert site.fetch_committed_offsets("meminfo") == [0] * PARTITIONS

    end_seconds = sorted(rng.sample(range(first_second + 13, last_second), kills - 1))
    for start_second, end_second in pairwise([first_second + 12, *end_seconds]):
        site.send_records(select_interval(records, start_second, end_second))
        daemon = site.start_daemon(**sections)
        _wait_for_watermark(daemon, rng.randrange(start_second, end_second))
        time.sleep(rng.uniform(0, 1.5))
        daemon.stop(signal.SIGKILL)
    site.send_records(select_interval(records, end_seconds[-1]))
    daemon = site.start_daemon(**sections)
    _wait_for_watermark(daemon, last_second - 4)
    assert daemon.sum_metric("model_info", version=ReferenceDetector.version) == 1
    assert daemon.stop() == 0
    return select_final_events(site.read_events(), last_second), expected


def _wait_for_watermark(daemon, second):
    wait_until(lambda: daemon.sum_metric("clock_timestamp_seconds") >= START + second, f"second {second}")
