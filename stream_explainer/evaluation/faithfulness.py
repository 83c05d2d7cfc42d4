"""A sparse model whose metrics are known, as the ground truth for explanations' precision and recall."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stream_explainer.detection.comte.logistic_regression import fit_sparse_logistic
from stream_explainer.detection.features.sklearn_transformer import WindowFeatures
from stream_explainer.evaluation.background_set import BackgroundSet
from stream_explainer.evaluation.model_adapters import ClassifierAdapter, ModelAdapter
from stream_explainer.evaluation.window_samples import WindowSample

_MAX_METRICS = 9
_MIN_PENALTY, _MAX_PENALTY = 1e-3, 0.5  # at the maximum, every standardised feature has weight 0
_BISECTION_STEPS = 8


class GroundTruthModel(NamedTuple):
    """An L1 logistic regression, the metrics with a non-zero weight, and windows with its predictions."""

    model: ClassifierAdapter
    metric_indices: set[int]
    samples: list[WindowSample]


def fit_ground_truth_model(
    model: ModelAdapter, samples: Sequence[WindowSample], **settings: Any
) -> GroundTruthModel | None:
    """Fit an L1 logistic regression on the background set of `model`, and classify `samples` with it.

    The penalty is the lowest that leaves fewer than 10 metrics. `settings` are passed to `Explainer`.
    Return None if the background set has one class, or if no metric remains.
    """
    labels = model.background.labels
    if len(set(labels)) < 2:
        return None
    medians, _ = model.background.compute_class_statistics(model.classes[0])
    background = BackgroundSet(
        [_impute_missing_values(sample, medians) for sample in model.background.samples]
    )
    features, scaler = WindowFeatures(), StandardScaler()
    rows = scaler.fit_transform(features.fit_transform(background.values))
    classifier, metric_indices = _bisect_penalty(rows, labels, len(features.statistics))
    if not metric_indices:
        return None
    pipeline = make_pipeline(features, scaler, classifier)
    imputed = [_impute_missing_values(sample, medians) for sample in samples]
    predicted_labels = pipeline.predict(np.stack([sample.values for sample in imputed])).tolist()
    return GroundTruthModel(
        ClassifierAdapter("L1", pipeline, model.metric_names, background, **settings),
        metric_indices,
        [
            replace(sample, predicted_label=label)
            for sample, label in zip(imputed, predicted_labels, strict=True)
        ],
    )


def _impute_missing_values(sample: WindowSample, medians: np.ndarray) -> WindowSample:
    values = np.where(np.isnan(sample.values), medians[:, None].astype(np.float32), sample.values)
    return replace(sample, values=values)


def _bisect_penalty(rows: np.ndarray, labels: np.ndarray, features_per_metric: int) -> tuple[Any, set[int]]:
    """Return the least penalised classifier that uses at most `_MAX_METRICS` metrics, and their indices."""
    lower, upper, best_classifier, best_indices = _MIN_PENALTY, _MAX_PENALTY, None, set()
    for _ in range(_BISECTION_STEPS):
        penalty = float(np.sqrt(lower * upper))
        classifier = fit_sparse_logistic(rows, labels, penalty)
        metric_indices = set((np.flatnonzero(classifier.coef_.any(axis=0)) // features_per_metric).tolist())
        if len(metric_indices) > _MAX_METRICS:
            lower = penalty
        else:
            upper, best_classifier, best_indices = penalty, classifier, metric_indices
        if len(metric_indices) == _MAX_METRICS:
            break
    return best_classifier, best_indices
