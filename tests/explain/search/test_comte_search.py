import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stream_explainer import Explainer, WindowFeatures
from tests.explain import oracle
from tests.explain.search.test_black_box import explain_constant_window


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("index", [1, 2, 4, 5])
def test_greedy_matches_reference(data, compiled, index):
    x, y = data
    model = make_pipeline(WindowFeatures(), StandardScaler(), LogisticRegression()).fit(x, y)
    explainer = Explainer(model, method="greedy", distractors=1, tau=0.9, compiled=compiled).fit(x, y)
    explanation = explainer.explain(x[index], "healthy")
    expected = oracle.run_greedy_search(
        lambda rows: model.predict_proba(rows.reshape(-1, 8, 20))[:, 0],
        x[index].ravel(),
        explanation.distractor.ravel(),
        np.repeat(np.arange(8), 20),
        tau=0.9,
    )
    assert explanation.indices == expected


def build_linear_health(*weights):
    return lambda means: 1 - means[:, : len(weights)].round() @ weights


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 1, 2]),  # a fourth metric costs more than it gains
        ({"delta": 2}, [0, 1]),
        ({"penalty": 1e-4}, [0, 1, 2, 3, 4]),
        ({"penalty": 1e-4, "tau": 0.9, "delta": 0}, [0, 1, 2, 3]),
    ],
)
def test_hill_climbing_minimises_loss(options, expected):
    explanation, _, _ = explain_constant_window(
        build_linear_health(0.4, 0.25, 0.15, 0.12, 0.08), 8, method="hill_climbing", **options
    )
    assert sorted(explanation.indices) == expected


def test_pruning_drops_metrics_without_gain():
    explanation, _, _ = explain_constant_window(build_linear_health(1.0), 30, method="hill_climbing")
    assert explanation.indices == [0]


def test_greedy_follows_failed_hill_climbing():
    explanation, _, _ = explain_constant_window(
        build_linear_health(*[1 / 16] * 16), 20, method="hill_climbing", max_iterations=50
    )
    assert explanation.flipped
    assert sorted(explanation.indices) == list(range(16))


def test_seed_determines_explanation(data, forest):
    x, y = data

    def explain_with_seed(seed):
        explainer = Explainer.paper(forest, seed=seed, max_iterations=3, restarts=0).fit(x, y)
        return [explainer.explain(window, "healthy").indices for window in x[:12]]

    assert explain_with_seed(1) == explain_with_seed(1) != explain_with_seed(2)
