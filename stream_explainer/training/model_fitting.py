"""Fitting and cross-validation of a model on a training set."""

from dataclasses import dataclass, replace

import numpy as np

from stream_explainer.detection.detector import Detector, FalsePositiveBudget, FitResult
from stream_explainer.detection.model import Model
from stream_explainer.detection.registry import get_detector_class
from stream_explainer.detection.training_set import MIN_FAULT_COVERAGE, TrainingSet
from stream_explainer.errors import UserError
from stream_explainer.jobs.job_codes import has_job
from stream_explainer.telemetry.windows import Windows
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training.labels import validate_fault_count
from stream_explainer.training.metric_selection import MetricSelection, select_metrics

_MAX_DISTRACTORS = 96  # with a job, and as many without
_MAX_DISTRACTOR_CANDIDATES = 4 * _MAX_DISTRACTORS
_FOLD_COUNT = 4


@dataclass(frozen=True)
class FittedModel:
    """A model, with the details of its fit that the training report needs."""

    model: Model
    fit_result: FitResult
    dropped_metrics: dict[str, str]  # the reason, by metric name
    training_set: TrainingSet  # with only the metrics that the detector reads


def choose_detector(name: str | None, has_faults: bool) -> str:
    """Return the detector name `name`, by default `diagnoser` if `has_faults` and otherwise `novelty`.

    Raise `UserError` if the detector does not exist, or needs labelled faults and there are none.
    """
    name = name or ("diagnoser" if has_faults else "novelty")
    if get_detector_class(name).needs_labels and not has_faults:
        raise UserError(
            f"The {name} detector needs labelled faults. Give --labels, or use --detector novelty."
        )
    return name


def fit_model(
    training_set: TrainingSet, detector: str | None = None, budget: FalsePositiveBudget | None = None
) -> FittedModel:
    """Select metrics of `training_set`, fit the detector named `detector`, and select the distractors.

    `budget` limits the false `unknown` incidents. The result is deterministic.
    """
    validate_fault_count(len(training_set.faults))
    if not training_set.healthy.any():
        raise UserError(
            f"No window is healthy among the {len(training_set):,} usable ones. Add time without faults."
        )
    detector = choose_detector(detector, bool(training_set.faults))
    detector_class = get_detector_class(detector)
    if detector_class.needs_labels and not (training_set.coverage >= MIN_FAULT_COVERAGE).any():
        raise UserError(
            f"No labelled fault covers {MIN_FAULT_COVERAGE:.0%} of a "
            f"{training_set.schema.duration_us / SECOND_US:g} s window. "
            "Check the labels' times, or choose a shorter window."
        )
    selection = select_metrics(training_set, detector)
    primary_set = training_set.select_metrics(selection.primary_indices)
    result = detector_class.fit(primary_set, budget or FalsePositiveBudget())
    is_candidate = training_set.healthy
    if result.outlier_mask is not None:
        # A window that overlaps an outlier may be classified healthy, but its plot would show the anomaly.
        is_disjoint = is_candidate & training_set.find_disjoint_windows(result.outlier_mask)
        is_candidate = is_disjoint if is_disjoint.any() else is_candidate & ~result.outlier_mask
    distractors = _select_distractors(training_set.windows, is_candidate, selection, result.detector)
    model = Model(selection.header, result.detector, distractors)
    return FittedModel(model, result, selection.dropped_metrics, primary_set)


def cross_validate_model(fitted: FittedModel, budget: FalsePositiveBudget | None = None) -> np.ndarray:
    """Return the out-of-fold class index of each training window of `fitted`, or -1 where there is none.

    Each fold's detector is fitted with `budget` on the other blocks of time.
    """
    training_set, detector_class = fitted.training_set, type(fitted.model.detector)
    windows, class_indices = training_set.windows, np.full(len(training_set), -1)
    for train_mask, test_mask in training_set.split_by_episode(_FOLD_COUNT):
        try:
            detector = detector_class.fit(training_set[train_mask], budget or FalsePositiveBudget()).detector
        except UserError:  # the other folds have too few windows
            continue
        scores = detector.score_windows(windows.values[test_mask], windows.busy[test_mask])
        class_indices[test_mask] = scores.label
    return class_indices


def _select_distractors(
    windows: Windows, is_candidate: np.ndarray, selection: MetricSelection, detector: Detector
) -> Windows:
    """Return evenly spaced candidates that `detector` classifies healthy, both without and with a job.

    Windows with more gaps than the median are excluded. A gap is a missing metric or a job's start or end.
    """
    is_busy = has_job(windows.busy)
    gap_counts = np.isnan(windows.values[:, selection.indices, 0]).sum(axis=1) + (
        is_busy & (windows.busy < 1)
    )
    selected_rows = []
    for in_context in (~is_busy, is_busy):
        rows = np.flatnonzero(is_candidate & in_context)
        max_gap_count = np.median(gap_counts[rows]) if len(rows) else 0
        rows = _subsample_rows(rows[gap_counts[rows] <= max_gap_count], _MAX_DISTRACTOR_CANDIDATES)
        values = windows.values[rows[:, None], selection.primary_indices]
        scores = detector.score_windows(values, windows.busy[rows])
        selected_rows.append(_subsample_rows(rows[scores.label == 0], _MAX_DISTRACTORS))
    distractors = windows[np.concatenate(selected_rows)]
    return replace(distractors, values=distractors.values.take(selection.indices, axis=1))


def _subsample_rows(rows: np.ndarray, max_count: int) -> np.ndarray:
    return rows if len(rows) <= max_count else rows[np.arange(max_count) * len(rows) // max_count]
