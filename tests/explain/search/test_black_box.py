import numpy as np
import pytest

from stream_explainer import Explainer, UserError
from stream_explainer.explain.search.black_box import BlackBoxModel
from stream_explainer.explain.search.swap_evaluator import SearchLimits, SearchTarget


class MeanClassifier:
    """A binary classifier on each metric's mean, which counts the windows that it scores."""

    classes_ = ("faulty", "healthy")

    def __init__(self, compute_health):
        self.compute_health, self.scored_count = compute_health, 0

    def predict_proba(self, x):
        self.scored_count += len(x)
        healthy = self.compute_health(x.mean(axis=2)).astype(float)
        return np.stack([1 - healthy, healthy], axis=1)


def explain_constant_window(compute_health, metrics, **options):
    """Explain a window of ones with distractors near zero."""
    model, x = MeanClassifier(compute_health), np.random.default_rng(0).normal(0, 0.01, (5, metrics, 45))
    explainer = Explainer(model, **options).fit(x)
    model.scored_count = 0
    return explainer.explain(np.ones((metrics, 45)), "healthy"), model, x


@pytest.mark.parametrize("metrics", [12, 45, 500])
@pytest.mark.parametrize("limit", [3, 4, None])
def test_four_simultaneous_swaps(metrics, limit):
    required = [2, 5, 7, metrics - 1]
    explanation, model, _ = explain_constant_window(
        lambda m: (m[:, required] < 0.5).all(axis=1), metrics, max_metrics=limit
    )
    assert explanation.flipped == (limit != 3) == model.predict_proba(explanation.counterfactual[None])[0, 1]
    assert sorted(explanation.indices) == (required if explanation.flipped else [])
    assert not explanation.exhausted


def test_square_window_changes_only_named_metric():
    explanation, _, x = explain_constant_window(lambda means: means[:, 7] < 0.5, 45)
    expected = np.ones((45, 45))
    expected[7] = x[explanation.distractor_index, 7]
    assert (explanation.indices, explanation.minimal) == ([7], True)
    np.testing.assert_array_equal(explanation.counterfactual, expected)


def test_group_testing_needs_tenth_of_greedy_evaluations():
    def compute_health(means):
        return 1 - means[:, [3, 77, 150, 151, 420]].clip(0, 1) @ [0.3, 0.15, 0.25, 0.2, 0.1]

    grouped, counter, _ = explain_constant_window(compute_health, 500)
    greedy, _, _ = explain_constant_window(compute_health, 500, method="greedy", tau=0)
    assert grouped.indices == greedy.indices == [3, 150]
    assert counter.scored_count == grouped.evaluations < greedy.evaluations / 10
    assert not grouped.minimal


def test_saturated_model_is_explained():
    def compute_health(means):
        return 1 / (1 + np.exp(100 * means[:, [9, 99, 199]].sum(axis=1) - 50))

    explanation, _, _ = explain_constant_window(compute_health, 200, max_metrics=3)
    assert sorted(explanation.indices) == [9, 99, 199]


def test_budget_counts_windows_deterministically():
    runs = [
        explain_constant_window(lambda m: 1 - m[:, :60].mean(axis=1).clip(0, 1), 300, budget=80)
        for _ in range(2)
    ]
    (first, model, _), (second, _, _) = runs
    assert first.exhausted
    assert first.indices == second.indices
    assert model.scored_count <= 80 + 2 * len(first.indices)


@pytest.mark.parametrize("per_window", [False, True])
def test_slow_model_stops_near_time_limit(per_window):
    now, model = [0.0], MeanClassifier(lambda means: 1 - means.mean(axis=1))

    def predict_with_delay(x):
        now[0] += 0.05 * (len(x) if per_window else 1)
        return model.predict_proba(x)

    black_box = BlackBoxModel(predict_with_delay, time_limit_seconds=2, clock=lambda: now[0])
    result = black_box.find_counterfactual(
        np.ones((500, 45)), np.zeros((1, 500, 45)), np.array([0]), SearchTarget(1), SearchLimits()
    )
    assert result.exhausted
    assert 2 <= now[0] < 3
    assert result.probabilities[-1] == pytest.approx(len(result.metrics) / 500)
    assert result.flipped == (len(result.metrics) > 250)


def test_context_is_never_swapped():
    black_box = BlackBoxModel(MeanClassifier(lambda means: 1 - means @ [0.6, 0.3, 0.1]).predict_proba)
    result = black_box.find_counterfactual(
        np.ones((3, 4)), np.zeros((1, 3, 4)), np.array([0]), SearchTarget(1), SearchLimits(), frozen=[0]
    )
    assert (result.metrics.tolist(), result.flipped) == ([1, 2], False)


@pytest.mark.parametrize(
    ("compute_health", "message"),
    [(lambda m: m[:, 0] * np.nan, "NaN or outside"), (lambda m: m[:, :2], "must return")],
)
def test_invalid_probabilities_are_rejected(compute_health, message):
    with pytest.raises(UserError, match=message):
        explain_constant_window(compute_health, 5)
