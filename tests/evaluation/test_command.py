"""The `evaluate` command."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

from stream_explainer.cli.main import app
from stream_explainer.errors import UserError
from stream_explainer.evaluation import baselines
from tests.lab import LAB_DIRECTORY
from tests.recording import RECORDING_DIRECTORY

TRAIN_CSV, TRAIN_LABELS = RECORDING_DIRECTORY / "train/csv", RECORDING_DIRECTORY / "train/labels.csv"
TEST_CSV, TEST_LABELS = RECORDING_DIRECTORY / "test/csv", RECORDING_DIRECTORY / "test/labels.csv"


@pytest.fixture(autouse=True)
def disable_baselines_extra(monkeypatch):
    monkeypatch.setattr(baselines, "is_extra_installed", lambda: False)


def invoke_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


def test_evaluate_labelled_history(model_path, tmp_path):
    training = "--train", TRAIN_CSV, "--train-labels", TRAIN_LABELS
    options = "--labels", TEST_LABELS, "--windows", 5, "--json", "--report", tmp_path / "report.html"
    result = invoke_command("evaluate", TEST_CSV, "--model", model_path, *training, *options)
    (model,) = json.loads(result.stdout)["models"]
    assert model["classification"]["macro_f1"] > 0.8
    assert model["detection"]["alarms"]["total"]["found"] == 6
    (explanations,) = model["explanations"]
    assert (explanations["reference"], explanations["target"]) == ("training", "healthy")
    assert explanations["windows"]["size"] == 5
    methods = explanations["methods"]
    assert list(methods) == ["CoMTE", "z-score", "random"]
    assert methods["CoMTE"]["precision"] == 1
    assert methods["CoMTE"]["size"] < methods["random"]["size"]
    assert "stream-explainer[baselines]" in result.stderr
    page = (tmp_path / "report.html").read_text()
    assert "6 of 6" in page and "<polyline" in page and "stream-explainer[baselines]" in page
    assert '<th scope="col" class="number">' in page and '<td class="number' in page
    assert "<b>healthy</b>" in page


def test_evaluate_without_labels(model_path):
    result = invoke_command("evaluate", TEST_CSV, "--model", model_path, "--windows", 2)
    assert "incidents per node-day" in result.stdout and "What the model goes by" in result.stdout
    assert "F1" not in result.stdout and "--labels" in result.stderr


def test_compare_two_models(model_path, tmp_path):
    other_path = tmp_path / "other.sem"
    invoke_command("train", TRAIN_CSV, "--labels", TRAIN_LABELS, "--detector", "novelty", "-o", other_path)
    models = "--model", other_path, "--model", model_path
    result = invoke_command("evaluate", TEST_CSV, "--labels", TEST_LABELS, *models)
    assert "if model.sem replaced other.sem" in result.stdout
    assert "Labelled differently" in result.stdout and "unknown" in result.stdout


def test_report_escapes_names(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(40, 2, 9)), np.resize(["<img src=x>", "[red]\x1b[2J"], 40)
    x[::2, 0] += 9
    np.savez(tmp_path / "w.npz", x_train=x, y_train=y, x_test=x + 0.1, y_test=y, metrics=["a::<script>", "b"])
    result = invoke_command(
        "evaluate", tmp_path / "w.npz", "--windows", 2, "--report", tmp_path / "report.html"
    )
    assert "[red]\\x1b[2J" in result.stdout and "a::<script>" in result.stdout
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page and "<script" not in page and "<img" not in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([TEST_CSV, "--train", TEST_CSV], "Give --model too"),
        ([TEST_CSV, "--model", "a", "--model", "b", "--model", "c"], "twice to compare"),
        ([TEST_CSV, "--detector", "forest"], "is for an .npz"),
        ([TEST_CSV, "--train-labels", TEST_LABELS], "Give that too"),
        ([TEST_CSV, "--report", "model.sem"], "an .html file"),
        (["w.npz", "--model", "a"], "Give it alone"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(UserError, match=message):
        invoke_command("evaluate", *arguments)


def test_evaluate_without_model(tmp_path):
    arguments = "evaluate", LAB_DIRECTORY / "csv", "--labels", LAB_DIRECTORY / "labels.csv"
    result = invoke_command(*arguments, "--json", "--report", tmp_path / "report.html")
    (model,) = json.loads(result.stdout)["models"]
    assert (model["name"], model["explanations"]) == ("live references", [])
    totals, published = model["detection"]["alarms"]["total"], model["detection"]["published"]
    assert totals["found"] == totals["faults"] == 2 and 0 < totals["median_delay_seconds"] < 120
    assert published["flipped"] == 1 and published["mean_metrics"] >= 1
    page = (tmp_path / "report.html").read_text()
    assert "are left out" in page and "flip the prediction" in page
    assert "lacked" not in result.stderr
