"""Files of every released format must open in all later releases, with the same meaning.

If a test here fails, fix the code. The files and their snapshots never change.
"""

import json

import numpy as np
import pytest

from stream_explainer import model_file
from stream_explainer.detection.model_bundle import read_models
from stream_explainer.explain.model_explainer import ModelExplainer
from tests.released.snapshots import RECORD, RELEASED_DIRECTORY, build_snapshot, encode_snapshot, load_windows

RECORDED = {
    record.with_name(name): snapshot
    for record in sorted(RELEASED_DIRECTORY.glob(f"*/{RECORD}"))
    for name, snapshot in json.loads(record.read_bytes()).items()
}
TELEMETRY = [path for path in RECORDED if path.suffix == ".sem" and path.stem != "text"]


def format_test_id(path):
    return f"{path.parent.name}/{path.name}"


def assert_matches_recorded(recorded, actual, key_path=""):
    """A later release may add fields, and another CPU may round differently."""
    if isinstance(recorded, dict):
        for key, value in recorded.items():
            assert_matches_recorded(value, actual[key], f"{key_path}.{key}")
    elif isinstance(recorded, list):
        assert len(actual) == len(recorded), key_path
        for index, value in enumerate(recorded):
            assert_matches_recorded(value, actual[index], f"{key_path}[{index}]")
    else:
        assert actual == (pytest.approx(recorded, abs=1e-4) if isinstance(recorded, float) else recorded), (
            key_path
        )


def test_every_format_has_fixtures():
    formats = {f"format-{number + 1}" for number in range(model_file.FORMAT_VERSION)}
    assert {path.parent.name for path in RECORDED} == formats, "run python -m tests.released.freeze"


@pytest.mark.parametrize("path", RECORDED, ids=format_test_id)
def test_released_file_matches_snapshot(path):
    assert_matches_recorded(RECORDED[path], json.loads(encode_snapshot(build_snapshot(path))))


@pytest.mark.parametrize("path", TELEMETRY, ids=format_test_id)
def test_released_model_is_explained(path):
    for model in read_models(path):
        windows = load_windows(model, path.parent)
        predictions, explainer = model.classify_windows(windows), ModelExplainer(model)
        flagged = np.flatnonzero(predictions.label > 0)
        assert len(flagged) >= 3
        for row in flagged:
            counterfactual, swapped = explainer.explain_window(windows, predictions, row), windows[[row]]
            metrics = list(counterfactual.indices)
            swapped.values[0, metrics] = counterfactual.distractor.values[0, metrics]
            assert counterfactual.flipped and model.classify_windows(swapped).label[0] == 0
