from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_explainer.detection.model import Model
from stream_explainer.explain.model_explainer import ModelExplainer
from stream_explainer.training.model_fitting import fit_model
from tests.window_factories import build_test_windows, build_training_set


@pytest.fixture(scope="module", params=["diagnoser", "novelty"])
def model(request):
    return fit_model(
        build_training_set("job flood", "job leak", "job hoard", "idle hog"), request.param
    ).model


def classify_swapped_window(model, window, counterfactual, indices):
    values = window.values.copy()
    values[0, list(indices)] = counterfactual.distractor.values[0, list(indices)]
    return model.classify_windows(replace(window, values=values))


@settings(max_examples=60)
@given(
    context=st.sampled_from(["job", "idle"]),
    faults=st.lists(st.sampled_from(["flood", "storm", "leak", "hoard", "lossy"]), min_size=1, unique=True),
    missing=st.sampled_from([(), "::mem", "::vm", "::cpu"]),
    max_metrics=st.integers(1, 8),
)
def test_counterfactual_matches_model(model, context, faults, missing, max_metrics):
    window = build_test_windows(model, " ".join([context, *faults]), missing=missing)[3:4]
    predictions = model.classify_windows(window)
    counterfactual = ModelExplainer(model, max_metrics).explain_window(window, predictions, 0)
    if isinstance(counterfactual, str):
        assert counterfactual == ("no_counterfactual" if predictions.label[0] else "not_anomalous")
        assert predictions.label[0] == 0 or max_metrics == 1
        return
    size = len(counterfactual.indices)
    after = classify_swapped_window(model, window, counterfactual, counterfactual.indices)
    assert size <= max_metrics and not np.isnan(window.values[0, list(counterfactual.indices)]).any()
    assert counterfactual.flipped == (after.label[0] == 0)
    assert counterfactual.flipped or max_metrics < 8
    steps = [
        classify_swapped_window(model, window, counterfactual, counterfactual.indices[:count]).probabilities[
            0, 0
        ]
        for count in range(size + 1)
    ]
    assert np.cumsum([counterfactual.probability_before, *counterfactual.gains]) == pytest.approx(
        steps, abs=1e-6
    )
    assert counterfactual.probability_after == pytest.approx(steps[-1], abs=1e-6)
    if counterfactual.minimal:
        present = np.flatnonzero(~np.isnan(window.values[0, :, 0]))
        assert all(
            classify_swapped_window(model, window, counterfactual, subset).label[0]
            for subset in combinations(present, size - 1)
        )


def test_no_distractor_is_reported(model):
    model_without_distractors = Model(model.header, model.detector, model.distractors[:0])
    windows = build_test_windows(model, "job flood")
    assert (
        ModelExplainer(model_without_distractors).explain_window(
            windows, model_without_distractors.classify_windows(windows), 0
        )
        == "no_distractor"
    )


def test_exhausted_budget_is_reported(model):
    windows = build_test_windows(model, "job flood")
    assert (
        ModelExplainer(model, budget=0).explain_window(windows, model.classify_windows(windows), 0)
        == "out_of_budget"
    )
