import numpy as np
import pytest

from stream_explainer import Explainer, NoveltyDetector, UserError

HISTORY = np.random.default_rng(0).normal(100, 1, size=(500, 4, 45))
HISTORY[:, 0] = 7  # a constant metric, which the detector drops
SHIFTED = HISTORY[5] + [[0], [0], [40], [20]]


@pytest.fixture(scope="module")
def detector():
    return NoveltyDetector().fit(HISTORY, metric_names=list("abcd"))


def test_explanation_uses_input_indices(detector):
    explanation = detector.explain(SHIFTED)
    assert (explanation.indices, explanation.names) == ([2, 3], ["c", "d"])
    assert np.array_equal(explanation.distractor, HISTORY[explanation.distractor_index])
    assert detector.predict([SHIFTED, explanation.counterfactual]).tolist() == ["unknown", "healthy"]


def test_healthy_window_has_empty_explanation(detector):
    explanation = detector.explain(HISTORY[3])
    assert explanation.flipped and explanation.indices == []


def test_deviations_sum_to_score(detector):
    deviations = detector.deviations([SHIFTED])[0]
    assert deviations.argmax() == 2
    assert deviations.sum() / (1 + deviations.sum()) == pytest.approx(detector.predict_proba([SHIFTED])[0, 1])


def test_metric_with_nan_is_not_swapped(detector):
    window = SHIFTED.copy()
    window[2, 9] = np.nan
    assert detector.explain(window).indices == [3]


def test_explainer_accepts_detector(detector):
    assert sorted(Explainer(detector).fit(HISTORY).explain(SHIFTED, "healthy").indices) == [2, 3]


def test_single_outlier_is_detected_with_long_steps():
    detector, window = NoveltyDetector(step_seconds=60).fit(HISTORY[..., :6]), HISTORY[0, :, :6].copy()
    window[1, 4] += 60
    assert detector.explain(window).indices == [1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fitted: NoveltyDetector().predict(HISTORY), "Call fit"),
        (lambda fitted: NoveltyDetector().fit(HISTORY[0]), "windows, metrics, steps"),
        (lambda fitted: NoveltyDetector().fit(HISTORY[:, :1]), "No metric ever changes"),
        (lambda fitted: NoveltyDetector(hop=0).fit(HISTORY), "hop must be at least 1, got 0"),
        (lambda fitted: NoveltyDetector(step_seconds=0).fit(HISTORY), "step_seconds must be .* got 0"),
        (lambda fitted: fitted.predict(HISTORY[:, :3]), "as in fit"),
        (lambda fitted: fitted.predict(HISTORY * np.nan), "missing value in every metric"),
    ],
)
def test_invalid_input_is_rejected(detector, call, message):
    with pytest.raises(UserError, match=message):
        call(detector)
