"""The effect of one round of feedback, measured through the commands.

    python -m benchmarks.training_feedback [applications|names]

applications: one application is removed from the recording's training split. The false incidents in the
removed time are marked as false alarms, and the test split is replayed before and after.
names: `novelty` is fitted on healthy time without labels, and the `unknown` incidents in the rest of the
training split are given fault names.

The injector's labels of the training split simulate the operator. No feedback comes from the test split.
"""

import gzip
import json
import re
import sys
import tempfile
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from tests.node_factories import run_command
from tests.recording import RECORDING_DIRECTORY

TRAIN_DIRECTORY, TEST_DIRECTORY = RECORDING_DIRECTORY / "train", RECORDING_DIRECTORY / "test"
GRACE_SECONDS = 90 + 45  # an incident whose last window ends later than this after a fault is false


class RecordedRun(NamedTuple):
    """A line of the recording's runs.txt."""

    application: str
    start_seconds: int
    end_seconds: int
    label: str


@dataclass
class ReplayedIncident:
    """An incident, the labels of its events, and the fault runs that it overlaps."""

    id: str
    start_seconds: float = 0
    end_seconds: float = 0
    labels: list[str] = field(default_factory=list)
    faults: list[RecordedRun] = field(default_factory=list)

    @property
    def is_false(self):
        return not self.faults or self.end_seconds - self.faults[-1].end_seconds > GRACE_SECONDS


def read_runs(split_directory):
    """Return the runs in `split_directory`."""
    rows = [line.split() for line in (split_directory / "runs.txt").read_text().splitlines()[1:]]
    return [RecordedRun(name, int(start), int(end), label) for _, name, start, end, label, *_ in rows]


def read_fault_runs(split_directory):
    """Return the runs in `split_directory` that have an injected fault."""
    return [run for run in read_runs(split_directory) if run.label != "healthy"]


def find_overlapping_runs(runs, start_seconds, end_seconds):
    """Return the `runs` that overlap the time from `start_seconds` to `end_seconds`."""
    return [run for run in runs if run.start_seconds < end_seconds and start_seconds < run.end_seconds]


def copy_history_without(output_directory, runs):
    """Copy the training split's CSV files without the rows of `runs`, and return their directory."""
    (csv_directory := output_directory / "csv").mkdir()
    for path in (TRAIN_DIRECTORY / "csv").iterdir():
        with gzip.open(path, "rt") as lines, (csv_directory / path.stem).open("w") as copy:
            for line in lines:
                if line[0] == "#" or not find_overlapping_runs(runs, int(line[:10]), int(line[:10]) + 1):
                    copy.write(line)
    return csv_directory


def replay_split(split_directory, model_path, output_flag):
    """Return the JSON objects that `replay` prints with `output_flag`."""
    stdout, _ = run_command("replay", split_directory / "csv", "--model", model_path, output_flag)
    return map(json.loads, stdout.splitlines())


def parse_seconds(time):
    """Convert the RFC 3339 `time` to epoch seconds."""
    return datetime.fromisoformat(time).timestamp()


def collect_incidents(split_directory, model_path):
    """Return the incidents that the model at `model_path` raises on `split_directory`."""
    incidents, fault_runs = {}, read_fault_runs(split_directory)
    for event in replay_split(split_directory, model_path, "--json"):
        incident = incidents.setdefault(event["incident"], ReplayedIncident(event["incident"]))
        incident.start_seconds = parse_seconds(event["started"])
        incident.end_seconds = parse_seconds(event["ended"] or event["window"]["end"])
        incident.labels.append(event["label"])
        incident.faults = find_overlapping_runs(fault_runs, incident.start_seconds, incident.end_seconds)
    return list(incidents.values())


def format_scores(split_directory, model_path):
    """Count false incidents and also false-positive windows, since those may merge into a real incident."""
    incidents, fault_runs = collect_incidents(split_directory, model_path), read_fault_runs(split_directory)
    found_count = sum(any(run in incident.faults for incident in incidents) for run in fault_runs)
    named_count = sum(
        any(run in incident.faults and run.label in incident.labels for incident in incidents)
        for run in fault_runs
    )
    outcomes = ""  # per window: " " overlaps a fault, "." is a true negative, "x" is a false positive
    for window in replay_split(split_directory, model_path, "--verdicts"):
        if find_overlapping_runs(fault_runs, parse_seconds(window["start"]), parse_seconds(window["end"])):
            outcomes += " "
        else:
            outcomes += "." if window["label"] == "healthy" else "x"
    return (
        f"{split_directory.name}: {sum(incident.is_false for incident in incidents)} false incidents; "
        f"{outcomes.count('x')} of {len(outcomes.replace(' ', ''))} healthy windows raised, in "
        f"{len(re.findall('xx+', outcomes))} runs long enough to open one; "
        f"{found_count} of {len(fault_runs)} faults found, {named_count} named"
    )


def measure_false_alarm_feedback(application, directory):
    """Train without `application`, mark the resulting false alarms and train again, in `directory`."""
    runs = read_runs(TRAIN_DIRECTORY)
    history = copy_history_without(directory, [run for run in runs if run.application == application])
    model_path, feedback_directory = directory / "model.sem", directory / "feedback"
    feedback_directory.mkdir()
    labels_path = TRAIN_DIRECTORY / "labels.csv"
    train_command = (
        "train",
        history,
        "--labels",
        labels_path,
        "--feedback",
        feedback_directory,
        "-o",
        model_path,
    )
    run_command(*train_command)
    print(f"Without {application}")
    for split_directory in (TRAIN_DIRECTORY, TEST_DIRECTORY):
        print(f"  {format_scores(split_directory, model_path)}")
    options = "--false-alarm", "--data", TRAIN_DIRECTORY / "csv", "--feedback", feedback_directory
    incident_count = range_count = 0
    for incident in collect_incidents(TRAIN_DIRECTORY, model_path):
        if not incident.faults:
            run_command("feedback", incident.id, "--model", model_path, *options)
            incident_count += 1
            continue
        # The incident overlaps a real fault, so only its healthy ranges are marked.
        for run in runs:
            start, end = (
                max(run.start_seconds, incident.start_seconds),
                min(run.end_seconds, incident.end_seconds),
            )
            if run.label == "healthy" and end - start >= 60:
                run_command("feedback", "--node", "node01", "--from", int(start), "--to", int(end), *options)
                range_count += 1
    run_command(*train_command)
    print(f"  after marking {incident_count} incidents and {range_count} healthy parts of incidents")
    print(f"  {format_scores(TEST_DIRECTORY, model_path)}", flush=True)


def measure_fault_name_feedback(directory):
    """Train on healthy time, name the `unknown` incidents and train again, in `directory`."""
    history = copy_history_without(directory, read_fault_runs(TRAIN_DIRECTORY))
    model_path, feedback_directory = directory / "model.sem", directory / "feedback"
    feedback_directory.mkdir()
    train_command = "train", history, "--feedback", feedback_directory, "-o", model_path
    run_command(*train_command)
    print(f"Without labels\n  {format_scores(TEST_DIRECTORY, model_path)}")
    options = "--data", TRAIN_DIRECTORY / "csv", "--feedback", feedback_directory
    incident_count = range_count = 0
    for incident in collect_incidents(TRAIN_DIRECTORY, model_path):
        if len(incident.faults) == 1:
            run_command(
                "feedback", incident.id, "--name", incident.faults[0].label, "--model", model_path, *options
            )
            incident_count += 1
            continue
        for _, start, end, label in incident.faults:  # several faults merged into one incident
            run_command(
                "feedback", "--node", "node01", "--from", start, "--to", end, "--name", label, *options
            )
            range_count += 1
    run_command(*train_command)
    print(f"  after naming {incident_count} incidents and {range_count} parts of incidents")
    print(f"  {format_scores(TEST_DIRECTORY, model_path)}")


if __name__ == "__main__":
    experiments = sys.argv[1:] or ["applications", "names"]
    for application in ("stencil", "cg", "sort") if "applications" in experiments else ():
        with tempfile.TemporaryDirectory() as temporary_directory:
            measure_false_alarm_feedback(application, Path(temporary_directory))
    if "names" in experiments:
        with tempfile.TemporaryDirectory() as temporary_directory:
            measure_fault_name_feedback(Path(temporary_directory))
