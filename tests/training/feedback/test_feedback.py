"""The `feedback` command, and its effect on the next `train`."""

import json
import shutil
import zipfile
from dataclasses import replace

import pytest

from stream_explainer.detection.model_bundle import read_models
from stream_explainer.errors import UserError
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training import model_fitting
from tests.node_factories import (
    SyntheticNode,
    T,
    get_training_report,
    replay_opened_events,
    run_command,
    write_node_files,
)

HEALTHY_NODES = [SyntheticNode(f"cn{number}", seconds=range(1800)) for number in (1, 2)]
FEEDBACK_NODE = SyntheticNode(
    "cn1", seconds=range(3000, 3900), cpu_hogs=((3100, 3220, 0),), high_memory_intervals=((3500, 3700),)
)
TEST_NODE = SyntheticNode(
    "cn2", seconds=range(6000, 6900), cpu_hogs=((6100, 6220, 3),), high_memory_intervals=((6500, 6700),)
)


@pytest.fixture(autouse=True)
def incident_ids(tmp_path, monkeypatch):
    """Train without labels in the working directory, and return the CPU and the memory incident's id."""
    monkeypatch.chdir(tmp_path)
    write_node_files(tmp_path / "history", *HEALTHY_NODES)
    write_node_files(tmp_path / "incidents", FEEDBACK_NODE)
    write_node_files(tmp_path / "test", TEST_NODE)
    run_command("train", "history", "-o", "model.sem")
    events = replay_opened_events("incidents", "--model", "model.sem")
    assert [event["label"] for event in events] == ["unknown", "unknown"]
    return [event["incident"] for event in events]


def submit_feedback(*arguments):
    """Run `feedback` with `arguments` and return its stderr."""
    return run_command("feedback", *arguments, "--data", "incidents", "--model", "model.sem")[1]


def retrain_model_and_replay(*train_arguments):
    """Train again, and return the labels of the incidents on `TEST_NODE` and the training report."""
    report = get_training_report(*train_arguments or ["history"], "-o", "next.sem")
    return [event["label"] for event in replay_opened_events("test", "--model", "next.sem")], report


def test_training_uses_feedback_after_source_rows_are_deleted(incident_ids):
    assert "is cpuhog. Kept" in submit_feedback(incident_ids[0][:6], "--name", "CPUhog")
    submit_feedback(f"http://explainer.example.org/incidents/{incident_ids[1]}", "--false-alarm")
    shutil.rmtree("incidents")
    labels, report = retrain_model_and_replay()
    assert labels == ["cpuhog"]
    assert "1 cpuhog" in report
    assert "1 healthy" in report


def test_feedback_labels_no_other_time(incident_ids, monkeypatch):
    submit_feedback(incident_ids[0], "--name", "cpuhog")
    training_sets, fit_model = [], model_fitting.fit_model

    def capture_training_set(training_set, *arguments):
        training_sets.append(training_set)
        return fit_model(training_set, *arguments)

    monkeypatch.setattr(model_fitting, "fit_model", capture_training_set)
    labels, report = retrain_model_and_replay("history", "incidents")
    assert not (training_sets[0].trusted & training_sets[0].healthy).any()
    assert labels == ["cpuhog", "unknown"]  # the unlabelled high-memory interval was not learnt as healthy
    assert "Rejected none" in report  # although the history duplicates the feedback rows

    submit_feedback(incident_ids[1], "--false-alarm")
    retrain_model_and_replay("history", "incidents")
    is_verified = training_sets[1].trusted & training_sets[1].healthy
    starts_seconds = training_sets[1].windows.starts_us[is_verified] // SECOND_US - T
    assert 3455 <= starts_seconds.min() < starts_seconds.max() <= 3700


def test_fault_is_learnt_despite_unlabelled_occurrences(incident_ids, tmp_path):
    submit_feedback(incident_ids[0], "--name", "cpuhog")
    node = SyntheticNode("cn3", seconds=range(1800), cpu_hogs=((300, 450, 1), (1000, 1200, 2)))
    write_node_files(tmp_path / "history", node)
    assert retrain_model_and_replay()[0] == ["cpuhog", "unknown"]


def test_feedback_applies_to_different_schema(incident_ids, tmp_path):
    submit_feedback(incident_ids[0], "--name", "cpuhog")
    nodes = [replace(node, name=f"new-{node.name}", extra_column="Zswap") for node in HEALTHY_NODES]
    write_node_files(tmp_path / "upgraded", *nodes)
    (tmp_path / "config.yaml").write_text("window: {interval_seconds: 2, length_seconds: 60}")
    labels, _ = retrain_model_and_replay("upgraded", "-c", "config.yaml")
    assert labels[0] == "cpuhog"
    assert read_models(tmp_path / "next.sem")[0].schema.length == 30


def test_feedback_on_other_hardware_is_unused(incident_ids, tmp_path):
    submit_feedback(incident_ids[0], "--name", "cpuhog")
    write_node_files(tmp_path / "replaced", *(replace(node, memory_gib=256) for node in HEALTHY_NODES))
    assert "hardware that the history lacks" in get_training_report("replaced", "-o", "next.sem")
    assert read_models(tmp_path / "next.sem")[0].header.detector == "novelty"


def test_feedback_replaces_record_and_accepts_time_range(incident_ids):
    submit_feedback(incident_ids[0], "--false-alarm")
    submit_feedback(incident_ids[0], "--name", "cpuhog")
    submit_feedback("--node", "cn1", "--from", T + 3510, "--to", T + 3690, "--name", "memhog")
    listing = run_command("feedback")[0].splitlines()
    assert [line.split()[-1] for line in listing] == ["Label", "cpuhog", "memhog"]
    assert retrain_model_and_replay()[0] == ["cpuhog", "memhog"]


def test_record_ends_at_last_row():
    log = submit_feedback("--node", "cn1", "--from", T + 3700, "--to", T + 4300, "--false-alarm")
    assert "to 2027-01-15T09:05:00Z is healthy" in log


def test_truncated_or_newer_file_is_rejected(incident_ids, tmp_path):
    submit_feedback(incident_ids[0], "--false-alarm")
    [path] = (tmp_path / "feedback").iterdir()
    with zipfile.ZipFile(path) as archive:
        header = json.loads(archive.read("header.json"))
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(UserError, match=f"{path.name} is unreadable, truncated or corrupt"):
        retrain_model_and_replay()
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps(header | {"format": 99}))
    with pytest.raises(UserError, match="Upgrade stream-explainer"):
        retrain_model_and_replay()


def test_invalid_arguments_store_nothing(incident_ids, tmp_path):
    time_range = "--from", T + 3000, "--to", T + 3100, "--false-alarm"
    for arguments, message in {
        (incident_ids[0],): "either --false-alarm, or",
        (incident_ids[0], "--false-alarm", "--name", "x"): "either --false-alarm, or",
        (incident_ids[0], "--name", "unknown"): "reserved",
        (incident_ids[0], "abcdef", "--false-alarm"): "no incident abcdef",
        ("../x", "--false-alarm"): "not an incident id",
        ("--node", "cn1", "--false-alarm"): "all of --node, --from and --to",
        ("--node", "cn9", *time_range): "such as 'cn1'",
        ("--node", "cn1", "--from", T + 3000, "--to", T + 3020, "--false-alarm"): "do not fill one window",
    }.items():
        with pytest.raises(UserError, match=message):
            submit_feedback(*arguments)
    assert not (tmp_path / "feedback").exists()
