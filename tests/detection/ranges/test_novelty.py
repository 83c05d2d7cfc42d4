from dataclasses import replace

import numpy as np
import pytest

from stream_explainer.detection.detector import FalsePositiveBudget
from stream_explainer.detection.ranges.calibration import calibrate_threshold
from stream_explainer.errors import UserError
from stream_explainer.training.model_fitting import fit_model
from tests.window_factories import build_history, predict_labels

HEALTHY_PHASES = ["job", "job", "idle"] * 6


def remove_labels(training_set):
    return replace(training_set, faults=(), coverage=training_set.coverage[:, :0])


def test_unlabelled_anomalies_are_excluded_and_detected():
    training_set = build_history(
        *HEALTHY_PHASES,
        "job flood",
        *HEALTHY_PHASES,
        "job leak",
        "job",
        "job storm",
        *HEALTHY_PHASES,
        trusted=False,
    )
    fitted = fit_model(remove_labels(training_set))
    assert fitted.fit_result.outlier_mask[training_set.class_indices > 0].all()
    assert not fitted.fit_result.outlier_mask[training_set.healthy].any()
    for fault in ("flood", "leak", "storm"):
        assert predict_labels(fitted.model, f"job {fault}") == {"unknown"}
    assert predict_labels(fitted.model, *HEALTHY_PHASES) == {"healthy"}


def test_frequent_state_is_healthy():
    fitted = fit_model(remove_labels(build_history(*["job", "job flood", "idle"] * 12, trusted=False)))
    assert predict_labels(fitted.model, "job flood") == {"healthy"}


def test_trusted_windows_are_never_excluded():
    training_set = build_history(*HEALTHY_PHASES, "job flood", *HEALTHY_PHASES, trusted=False)
    fitted = fit_model(replace(remove_labels(training_set), trusted=~training_set.healthy))
    assert predict_labels(fitted.model, "job flood", strength=0.7) == {"healthy"}


def test_unlabelled_cases_do_not_penalise_rule():
    training_set = build_history(
        *HEALTHY_PHASES,
        "job flood",
        *HEALTHY_PHASES,
        "job flood",
        "job",
        "job flood",
        *HEALTHY_PHASES,
        trusted=False,
    )
    labelled = training_set.coverage * (np.arange(len(training_set)) < 220)[:, None]
    assert predict_labels(fit_model(replace(training_set, coverage=labelled)).model, "job flood") == {"flood"}


def test_short_history_is_reported():
    estimate = fit_model(
        build_history(*HEALTHY_PHASES), budget=FalsePositiveBudget(5, nodes=1000)
    ).fit_result.false_positive_estimate
    assert estimate.is_history_too_short
    assert estimate.incident_count == estimate.expected == 0
    assert estimate.upper == pytest.approx(2.996 * 1000 / estimate.held_out_days, rel=1e-3)


@pytest.mark.parametrize("nodes", [1, 5, 500])
def test_threshold_meets_budget(nodes):
    """Four days of exponential scores set the threshold. Their distribution gives its exceedance rate."""
    day = 5760
    template = build_history("job", seconds=45)
    count = 4 * day
    windows = replace(template.windows[np.zeros(count, int)], starts_us=np.arange(count) * 15_000_000)
    training_set = replace(
        template, windows=windows, coverage=np.zeros((count, 0)), trusted=np.zeros(count, bool)
    )
    scores = np.repeat(np.random.default_rng(0).exponential(size=count // 2), 2)
    threshold, estimate = calibrate_threshold(training_set, scores, FalsePositiveBudget(5, nodes))
    assert 0.2 < nodes * day / 2 * np.exp(-threshold) < (15 if estimate.is_history_too_short else 7)
    assert estimate.is_history_too_short == (nodes == 500)


def test_insufficient_history_is_rejected():
    with pytest.raises(UserError, match="at least 6 healthy windows, and the data has 2"):
        fit_model(build_history("job", seconds=60, trusted=False))


@pytest.mark.parametrize("settings", [(0,), (float("nan"),), (5, 0)])
def test_budget_must_be_positive(settings):
    with pytest.raises(UserError, match="above 0"):
        FalsePositiveBudget(*settings)
