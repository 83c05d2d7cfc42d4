"""Compares this code with an earlier release: python -m benchmarks.upgrade OLD_COMMAND [CHECK...]

OLD_COMMAND is the `stream-explainer` of an environment that holds the release.
"""

import argparse
import json
import signal
import statistics
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

from benchmarks.cluster.measures import create_deployment, fill_backlog, measure_daemon_backlog
from tests.recording import RECORDING_DIRECTORY, SHARED, read_capture, write_capture
from tests.services import deployment, wait_until
from tests.services.deployment import COMMAND, DeploymentFixture
from tests.services.kafka import LocalBroker

_BACKLOG_NODE_COUNT, _BACKLOG_ROUND_COUNT = 1207, 5


def run_command(command, *arguments):
    """Return the standard output of `command`."""
    return subprocess.run([command, *arguments], check=True, capture_output=True, text=True).stdout


def train_model(command, data_directory, model_path):
    """Train the default detector on `data_directory`, which holds `labels.csv` and the CSV files."""
    csv_directory = data_directory / "csv" if (data_directory / "csv").exists() else data_directory
    run_command(command, "train", csv_directory, "--labels", data_directory / "labels.csv", "-o", model_path)
    return model_path


def replay_events(command, path, model_path, *options):
    """Return the events that `command` prints for `path`, by node and then in order."""
    lines = run_command(command, "replay", path, "--model", model_path, "--json", *options).splitlines()
    return sorted(map(json.loads, lines), key=lambda event: event["node"])


def compare_file_events(old_command, directory):
    """Check that both versions replay each test split to the same events."""
    for name, training, paths in (
        ("recording", RECORDING_DIRECTORY, ("test/csv", "test/kafka.jsonl.gz")),
        ("ldms-hpas", SHARED / "ldms-hpas", ("test",)),
    ):
        model_path = train_model(old_command, training / "train", directory / f"{name}.sem")
        for path in paths:
            old, new = (
                replay_events(command, training / path, model_path) for command in (old_command, COMMAND)
            )
            assert old == new, f"{name}/{path}: {len(old)} events became {len(new)}, or their content changed"
            print(f"{name}/{path}: the same {len(new)} events")


def check_takeover(old_command, directory):
    """Kill the old daemon during an incident, and check that the new one resolves it and goes on alike."""
    model_path = train_model(old_command, RECORDING_DIRECTORY / "train", directory / "model.sem")
    (config_path := directory / "nodes.yaml").write_text("nodes: {template: 'node{component_id:02d}'}")
    capture_path = write_capture(directory / "capture.jsonl", read_capture())
    expected = replay_events(old_command, capture_path, model_path, "-c", config_path)
    with LocalBroker(directory) as broker:
        with closing(DeploymentFixture(broker.address, directory, model_path, show_logs=False)) as site:
            site.send_records(read_capture())
            site.start_daemon()
            assert site.wait_for_events(len(expected)) == expected
            print(f"Kafka: the same {len(expected)} events")

        with closing(DeploymentFixture(broker.address, directory, model_path, show_logs=False)) as site:
            site.send_records(read_capture(last=170))
            with patch.object(deployment, "COMMAND", old_command):
                old_daemon = site.start_daemon()
            [opened] = site.wait_for_events(1)
            wait_until(lambda: any(site.fetch_committed_offsets("meminfo")), "a commit past the start")
            [state_topic] = [
                topic for topic in site.admin.list_topics() if site.suffix in topic and "state" in topic
            ]
            wait_until(
                lambda: any(
                    opened["incident"].encode() in (record.value or b"")
                    for record in site.read_records(state_topic)
                ),
                "the incident to be stored",
            )
            old_daemon.stop(signal.SIGKILL)
            site.send_records(read_capture(170))
            site.start_daemon()
            events = site.wait_for_events(len(expected))
            assert events == expected and (events[1]["state"], events[1]["incident"]) == (
                "resolved",
                opened["incident"],
            )
            print(f"Takeover: the incident resolved under its id, among the same {len(events)} events")


def compare_backlog_rates(old_command, directory):
    """Time both daemons on one backlog, alternately."""
    rates = {old_command: [], COMMAND: []}
    with create_deployment() as (site, simulation):
        message_range = fill_backlog(site, simulation, _BACKLOG_NODE_COUNT)
        for index, command in enumerate([old_command, COMMAND] * _BACKLOG_ROUND_COUNT):
            with patch.object(deployment, "COMMAND", command):
                rates[command].append(measure_daemon_backlog(site, *message_range, index)[0])
    old, new = map(statistics.median, rates.values())
    print(f"Backlog: {old:,.0f} messages/s before, {new:,.0f} now: {new / old:.2f} x")


CHECKS = {"files": compare_file_events, "takeover": check_takeover, "backlog": compare_backlog_rates}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("old_command", type=Path)
    parser.add_argument("checks", nargs="*", choices=CHECKS)
    arguments = parser.parse_args()
    for check in arguments.checks or CHECKS:
        with tempfile.TemporaryDirectory() as name:
            CHECKS[check](arguments.old_command, Path(name))
