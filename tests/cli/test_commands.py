"""train, replay and demo, as installed commands."""

import json
from datetime import datetime

import pytest

from stream_explainer.training.labels import read_labels
from tests.lab import LAB_DIRECTORY
from tests.recording import CAPTURE, RECORDING_DIRECTORY, replay_events, run_command

TEST_DIRECTORY = RECORDING_DIRECTORY / "test"
TRAINING_DIRECTORY = RECORDING_DIRECTORY / "train"
CUSTOM_MODEL_SOURCE = f"""
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from stream_explainer import SiteModel, WindowFeatures, read_windows

def load():
    data = read_windows({str(TRAINING_DIRECTORY / "csv")!r}, {str(TRAINING_DIRECTORY / "labels.csv")!r})
    forest = RandomForestClassifier(30, max_features=0.2, random_state=0)
    return SiteModel(make_pipeline(WindowFeatures(), forest).fit(data.x, data.y), data)
"""


def parse_json_lines(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def parse_epoch_seconds(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture
def config_path(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text('nodes: {template: "node{component_id:02d}"}\n')
    return path


def test_trained_model_labels_faults_in_csv_and_capture(tmp_path, config_path):
    model = tmp_path / "model.sem"
    training_result = run_command(
        "train", TRAINING_DIRECTORY / "csv", "--labels", TRAINING_DIRECTORY / "labels.csv", "-o", model
    )
    assert training_result.returncode == 0, training_result.stderr
    events = parse_json_lines(run_command("replay", TEST_DIRECTORY / "csv", "--model", model, "--json"))
    assert (
        parse_json_lines(run_command("replay", CAPTURE, "--model", model, "--json", "-c", config_path))
        == events
    )

    faults = read_labels([TEST_DIRECTORY / "labels.csv"]).spans
    opened = [event for event in events if event["state"] == "opened"]
    assert len(opened) == len(faults) == 6
    for fault, opening_event in zip(faults, opened, strict=True):
        labelled_event = next(
            event
            for event in events
            if event["incident"] == opening_event["incident"] and event["label"] == fault.label
        )
        assert 0 < parse_epoch_seconds(labelled_event["window"]["end"]) - fault.start_us / 1e6 <= 60
    assert all(event["explanation"]["flipped"] for event in events if event["state"] != "resolved")


def test_replay_prints_prediction_per_window(model_path):
    predictions = parse_json_lines(
        run_command("replay", TEST_DIRECTORY / "csv", "--model", model_path, "--verdicts")
    )
    starts = [parse_epoch_seconds(prediction["start"]) for prediction in predictions]
    assert starts == list(range(1798881120, 1798882276, 15))
    assert set(predictions[0]) == {"node", "start", "end", "label", "probability"}
    assert {
        parse_epoch_seconds(prediction["end"]) - parse_epoch_seconds(prediction["start"])
        for prediction in predictions
    } == {45}


def test_replay_ignores_file_order(recording_model):
    paths = sorted((TEST_DIRECTORY / "csv").iterdir()) + sorted(
        (RECORDING_DIRECTORY / "idle-test/csv").iterdir()
    )
    assert replay_events(recording_model, *reversed(paths)) == replay_events(recording_model, *paths)


def test_demo_explains_six_faults(tmp_path):
    result = run_command("demo", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count(" opened ") == result.stdout.count(" resolved ") == 6
    assert "memleak on node01 (job 4119): " in result.stdout and "MiB/s" in result.stdout


def test_replay_explains_custom_model(tmp_path):
    (tmp_path / "custom_model.py").write_text(CUSTOM_MODEL_SOURCE)
    (tmp_path / "config.yaml").write_text("model: custom_model:load\nincidents: {max_metrics: 30}\n")
    events = parse_json_lines(
        run_command("replay", TEST_DIRECTORY / "csv", "-c", tmp_path / "config.yaml", "--json")
    )
    opened = [event for event in events if event["state"] == "opened"]
    assert len(opened) == 6 and all(event["explanation"]["flipped"] for event in opened)
    assert {event["explanation"]["distractor"]["node"] for event in opened} == {"node01"}


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["replay", TEST_DIRECTORY, "--model", "MODEL"], "both CSV"),
        (["replay", "nowhere", "--model", "MODEL"], "nowhere does not exist"),
        (["replay", TEST_DIRECTORY / "csv", "--model", TEST_DIRECTORY / "labels.csv"], "is not a model file"),
        (["replay", TEST_DIRECTORY / "csv", "--model", "absent:load"], "No module named 'absent'"),
        (["train", CAPTURE, "--labels", TEST_DIRECTORY / "labels.csv", "-o", "new.sem"], "node template"),
        (
            ["train", TEST_DIRECTORY / "csv", "-o", "typo.yaml"],
            "would overwrite typo.yaml, which is no model",
        ),
        (["text", "train", "texts.csv", "-o", "MODEL"], "would overwrite the telemetry model"),
        (["text", "explain", "--model", "MODEL", TEST_DIRECTORY / "labels.csv"], "write --input before it"),
        (["run", "-c", "config.yaml"], "names no broker"),
        (["run", "-c", "typo.yaml"], "Did you mean 'kafka'?"),
    ],
)
def test_user_error_exits_with_status_2(arguments, expected_message, model_path, config_path, tmp_path):
    (tmp_path / "typo.yaml").write_text("kafak: {bootstrap_servers: x}\n")
    result = run_command(
        *(model_path if argument == "MODEL" else argument for argument in arguments), cwd=tmp_path
    )
    assert (result.returncode, result.stdout) == (2, "")
    assert expected_message in result.stderr and "Traceback" not in result.stderr


def test_replay_needs_no_model():
    events = parse_json_lines(run_command("replay", LAB_DIRECTORY / "csv", "--json"))
    opened = {event["node"]: event["explanation"] for event in events if event["state"] == "opened"}
    assert {
        node: (found["metrics"][0]["name"], found["distractor"]["kind"]) for node, found in opened.items()
    } == {
        "2": ("user::procstat", "job_peers"),  # a hung rank
        "16": ("AnonPages::meminfo", "node_history"),  # a leak
    }
