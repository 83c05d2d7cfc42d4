"""The measures of explanations, on synthetic windows with known anomalous metrics."""

from dataclasses import replace

import numpy as np
import pytest

from stream_explainer.errors import UserError
from stream_explainer.evaluation import baselines, ready
from stream_explainer.evaluation.background_set import BackgroundSet
from stream_explainer.evaluation.explanation_metrics import ExplanationEvaluator
from stream_explainer.evaluation.model_adapters import ClassifierAdapter
from stream_explainer.evaluation.ready import ReadyWindows, evaluate_ready, fit_paper_classifier, read_ready
from stream_explainer.evaluation.study import Plan, Progress
from stream_explainer.evaluation.window_samples import WindowSample

METRIC_NAMES = [f"m{index}" for index in range(20)]
SCORERS = {"z-score": baselines.compute_robust_z_scores, "random": baselines.draw_random_scores}
PLAN = Plan(windows=4, neighbours=2, samples=150, scorers=SCORERS)


def generate_windows(seed, window_count=90):
    """In `leak`, m3 falls. In `hog`, m7 is higher, and m11, which the classifier ignores, far higher."""
    x = np.random.default_rng(seed).normal(size=(window_count, len(METRIC_NAMES), 30)).astype(np.float32)
    y = np.resize(["healthy", "leak", "hog"], window_count)
    x[y == "leak", 3] -= np.arange(30)
    x[y == "hog", 7] += 8
    x[y == "hog", 11] += 1000
    return x, y


class TwoMetricClassifier:
    classes_ = ("healthy", "hog", "leak")

    def predict_proba(self, x):
        means = np.nan_to_num(x.mean(axis=2))
        odds = np.exp(np.c_[np.zeros(len(x)), means[:, 7] - 4, -means[:, 3] - 7])
        return odds / odds.sum(axis=1, keepdims=True)


@pytest.fixture(scope="module")
def data():
    return ReadyWindows(*generate_windows(0), *generate_windows(1), METRIC_NAMES)


def evaluate_classifier(data, model=None, **plan_changes):
    plan = replace(PLAN, **plan_changes)
    return evaluate_ready("rule", model or TwoMetricClassifier(), data, plan, Progress()).explanations[0]


def test_search_outperforms_baselines(data):
    result = evaluate_classifier(data)
    search, z_score, random = result.methods.values()
    assert (search.size, search.flipped, search.precision, search.lipschitz) == (1, 1, 1, 0)
    assert (z_score.size, z_score.flipped) == (1.5, 0.5)
    assert random.size > 2 and random.precision < 1 and random.relative_lipschitz == 1
    assert "m3" in result.known_metrics and len(result.known_metrics) < 10
    assert random.recall < search.recall <= 1
    assert search.recall == pytest.approx(1 / len(result.known_metrics))
    assert search.coverage is None


def test_substitutions_give_metric_and_direction(data):
    substitutions = {
        group.answer: [(row.metric, row.direction, row.share) for row in group.metrics]
        for group in evaluate_classifier(data).classes
    }
    assert substitutions == {"hog": [("m7", "higher", 1)], "leak": [("m3", "falling", 1)]}


def test_coverage_is_fraction_of_corrected_misclassifications(data):
    x = data.x_test.copy()
    x[[0, 3, 6], 7] += 8
    x[9, 7] += 20
    x[9, 3] -= 12  # this window needs m3 swapped too
    (group,) = evaluate_classifier(data._replace(x_test=x)).confused
    assert (group.truth, group.answer, group.target, group.explained) == ("healthy", "hog", "healthy", 4)
    assert [(row.metric, row.share) for row in group.metrics] == [("m7", 1), ("m3", 0.25)]
    assert group.coverage["CoMTE"] == pytest.approx((3 * 2 / 3 + 1) / 4)


def test_lipschitz_is_maximum_change_over_distance():
    x, y = generate_windows(0, 30)
    samples = [WindowSample(values, label, label) for values, label in zip(x, y.tolist(), strict=True)]
    background, leak = BackgroundSet([*samples[::3], samples[2], samples[4]]), samples[1]
    model = ClassifierAdapter("rule", TwoMetricClassifier(), METRIC_NAMES, background)
    evaluator = ExplanationEvaluator(model, [leak], replace(PLAN, target="healthy"), Progress())
    expected = 2**0.5 / background.measure_distance(leak, samples[2])
    assert evaluator.compute_metrics("training").methods["CoMTE"].lipschitz == pytest.approx(expected)


def test_neighbours_exclude_overlapping_windows():
    values = generate_windows(0, 1)[0][0]
    samples = [
        WindowSample(values + start_us, "a", "a", node="n", start_us=start_us, end_us=start_us + 45)
        for start_us in range(0, 75, 15)
    ]
    assert BackgroundSet(samples).find_neighbours(samples[0], 5, [True] * 5).tolist() == [3, 4]


def test_target_is_given_class_or_runner_up(data):
    toward_hog = {group.answer: group.metrics[0] for group in evaluate_classifier(data, target="hog").classes}
    assert (toward_hog["healthy"].metric, toward_hog["healthy"].direction) == ("m7", "lower")
    assert "hog" not in toward_hog

    renamed = data._replace(y_train=np.char.upper(data.y_train), y_test=np.char.upper(data.y_test))
    result = evaluate_classifier(renamed, fit_paper_classifier("logistic", renamed.x_train, renamed.y_train))
    assert result.target is None and len(result.classes) == 3 and result.methods["CoMTE"].flipped == 1
    with pytest.raises(UserError, match="Did you mean 'leak'"):
        evaluate_classifier(data, target="leek")


@pytest.mark.skipif(not baselines.is_extra_installed(), reason="needs the baselines extra")
def test_lime_and_shap_are_correct_and_deterministic(data):
    np.random.seed(1)  # noqa: NPY002
    scorers = baselines.get_available_scorers()
    first, second = (evaluate_classifier(data, scorers=scorers, windows=2) for _ in range(2))
    assert [first.methods[name].size for name in ("LIME", "KernelSHAP")] == [1, 1]
    assert first == second
    assert np.random.random() == np.random.RandomState(1).random()  # noqa: NPY002


def save_arrays(directory, data, **changes):
    """Save `data` with the arrays in `changes` replaced, or omitted where the value is None."""
    arrays = data._asdict() | changes
    np.savez(directory / "w.npz", **{name: array for name, array in arrays.items() if array is not None})
    return directory / "w.npz"


def test_read_ready_normalizes_names_and_labels(tmp_path, data):
    numeric_labels = np.arange(90.0)[:, None] % 3
    path = save_arrays(
        tmp_path, data, x_train=None, X_train=data.x_train, y_train=numeric_labels, metrics=None
    )
    loaded = read_ready(path)
    assert loaded.y_train[:4].tolist() == ["0", "1", "2", "0"]
    assert np.array_equal(loaded.x_train, data.x_train) and loaded.metrics[2] == "metric 2"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y_test": None}, "has no y_test"),
        ({"y_test": np.zeros(4)}, "Give each a label"),
        ({"y_train": np.zeros(90)}, "at least 2 classes, got only '0'"),
        ({"y_train": np.arange(90)}, "at most 65 classes, got 93"),
        ({"y_train": np.array([{}] * 90)}, "numbers and of str"),
        ({"x_test": np.zeros((90, 30))}, r"\(windows, metrics, steps\)"),
        ({"x_test": np.zeros((90, 30, 20))}, "of x_test"),
        ({"x_test": np.full((90, 20, 30), np.nan)}, "missing or infinite"),
        ({"metrics": ["a"]}, "1 names for 20"),
    ],
)
def test_read_ready_rejects_invalid_arrays(tmp_path, data, changes, message):
    with pytest.raises(UserError, match=message):
        read_ready(save_arrays(tmp_path, data, **changes))


def test_read_ready_rejects_missing_corrupt_and_oversized_files(tmp_path, data, monkeypatch):
    (tmp_path / "text.npz").write_text("hello")
    for name in ("absent.npz", "text.npz"):
        with pytest.raises(UserError, match="Cannot read"):
            read_ready(tmp_path / name)
    monkeypatch.setattr(ready, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(UserError, match="the limit"):
        read_ready(save_arrays(tmp_path, data))
