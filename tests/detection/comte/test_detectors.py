from dataclasses import replace

import numpy as np
import pytest

from stream_explainer.detection.detector import FalsePositiveBudget
from stream_explainer.detection.model import Model
from stream_explainer.detection.predictions import UNCLASSIFIED
from stream_explainer.detection.registry import DETECTORS
from stream_explainer.detection.training_set import TrainingSet
from stream_explainer.errors import UserError
from stream_explainer.explain.model_explainer import ModelExplainer
from stream_explainer.telemetry.schema import Metric, Schema
from stream_explainer.telemetry.windows import Windows
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training.model_fitting import fit_model

SCHEMA = Schema(tuple(Metric(f"m{index}::test", "gauge") for index in range(6)))
CAUSES = {"hog": 1, "leak": 4}


def build_labelled_windows(seed):
    labels = np.repeat(["healthy", "hog", "healthy", "leak"] * 3, 12)
    count = len(labels)
    values = np.random.default_rng(seed).normal(100, 1, (count, 6, 45)).astype(np.float32)
    values[labels == "hog", CAUSES["hog"]] += 30
    values[labels == "leak", CAUSES["leak"]] -= np.arange(45)
    starts, jobs = np.arange(1, count + 1) * 15 * SECOND_US, np.ones(count, np.int64)
    return Windows(np.full(count, "n01", object), starts, jobs, jobs.astype(np.float32), values), labels


@pytest.fixture(scope="module", params=["forest", "logistic", "autoencoder"])
def model(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("paper") / "model.sem"
    fit_model(TrainingSet.build_from_labels(SCHEMA, *build_labelled_windows(0)), request.param).model.save(
        path
    )
    return Model.load(path)


def test_detects_faults_in_unseen_windows(model):
    windows, labels = build_labelled_windows(1)
    predicted = np.array(model.classes)[model.classify_windows(windows).label]
    expected = labels if model.detector.needs_labels else np.where(labels == "healthy", labels, "unknown")
    assert (predicted == expected)[labels != "healthy"].all()
    assert (predicted == expected).mean() > 0.93


def test_training_is_deterministic(model):
    assert (
        fit_model(
            TrainingSet.build_from_labels(SCHEMA, *build_labelled_windows(0)), model.header.detector
        ).model.version
        == model.version
    )


@pytest.mark.parametrize("fault", CAUSES)
def test_explanation_names_cause_and_flips(model, fault):
    windows, labels = build_labelled_windows(1)
    window = windows[np.flatnonzero(labels == fault)[:1]]
    counterfactual = ModelExplainer(model).explain_window(window, model.classify_windows(window), 0)
    assert (counterfactual.indices, counterfactual.flipped) == ((CAUSES[fault],), True)
    window.values[0, CAUSES[fault]] = counterfactual.distractor.values[0, CAUSES[fault]]
    after = model.classify_windows(window)
    assert after.label[0] == 0
    assert after.probabilities[0, 0] == pytest.approx(counterfactual.probability_after, abs=1e-5)


def test_missing_metric_makes_faults_unevaluable(model):
    windows, labels = build_labelled_windows(1)
    values = windows.values.copy()
    values[:, CAUSES["leak"]] = np.nan
    predictions = model.classify_windows(replace(windows, values=values))
    assert (predictions.label[labels != "hog"] <= 0).mean() > 0.85
    assert predictions.unevaluable[:, 1:].all()
    values[:, 1:] = np.nan
    assert (model.classify_windows(replace(windows, values=values)).label == UNCLASSIFIED).all()


def test_truncated_arrays_are_rejected(model):
    metadata, arrays = model.detector.serialize_state()
    for name, array in arrays.items():
        with pytest.raises(ValueError):
            type(model.detector).load_state(SCHEMA, metadata, arrays | {name: array[:-1]})


@pytest.mark.parametrize("name", ["forest", "logistic"])
def test_fault_without_complete_window_is_never_predicted(name):
    training_set = TrainingSet.build_from_labels(SCHEMA, *build_labelled_windows(0))
    no_hog = training_set[training_set.class_indices != 1]
    detector = DETECTORS[name].fit(no_hog, FalsePositiveBudget()).detector
    assert detector.classes == ("healthy", "hog", "leak")
    assert (
        detector.score_windows(no_hog.windows.values, no_hog.windows.busy).label == no_hog.class_indices
    ).all()
    with pytest.raises(UserError, match="whole windows"):
        DETECTORS[name].fit(training_set[training_set.healthy], FalsePositiveBudget())


def test_autoencoder_rejects_short_history():
    with pytest.raises(UserError, match="too little healthy time"):
        fit_model(
            TrainingSet.build_from_labels(SCHEMA, *build_labelled_windows(0))[np.arange(6)], "autoencoder"
        )
