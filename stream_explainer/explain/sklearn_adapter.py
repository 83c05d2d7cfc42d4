"""Conversion of supported scikit-learn pipelines to the arrays that the compiled search reads."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV, SGDClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.tree import DecisionTreeClassifier, ExtraTreeClassifier

from stream_explainer.detection.features.sklearn_transformer import WindowFeatures
from stream_explainer.detection.scorers.forest import Forest
from stream_explainer.detection.scorers.linear import LinearModel

# Exact types only: a subclass may override the prediction.
_FORESTS = (RandomForestClassifier, ExtraTreesClassifier, DecisionTreeClassifier, ExtraTreeClassifier)
_LINEAR = (LogisticRegression, LogisticRegressionCV, LinearDiscriminantAnalysis)
_SCALERS = (StandardScaler, RobustScaler, MinMaxScaler, MaxAbsScaler)


class ConvertedPipeline(NamedTuple):
    """A `forest` or a `linear` model over rows that hold `statistics` for each metric in turn."""

    statistics: tuple[str, ...]
    forest: Forest | None = None
    linear: LinearModel | None = None


def convert_pipeline(model: Any, extra_statistics: Sequence[str] = ()) -> ConvertedPipeline | None:
    """Convert a `model` of `WindowFeatures`, an optional scaler, and a forest or linear classifier.

    Return None for any other model. The rows also hold `extra_statistics`, whether or not the model reads
    them.
    """
    steps = _flatten_steps(model)
    if len(steps) not in (2, 3) or type(steps[0]) is not WindowFeatures:
        return None
    features, *scalers, final = steps
    if any(type(scaler) not in _SCALERS for scaler in scalers):
        return None
    model_statistics = tuple(features.statistics)
    statistics = model_statistics + tuple(name for name in extra_statistics if name not in model_statistics)
    column_count = features.n_features_in_ * len(statistics)
    columns = np.flatnonzero(np.arange(column_count) % len(statistics) < len(model_statistics))

    if type(final) in _FORESTS:
        forest = Forest.convert_sklearn(final)
        for scaler in scalers:
            forest = forest._replace(threshold=_find_unscaled_thresholds(forest, scaler))
        mapped_columns = np.where(forest.column < 0, -1, columns[forest.column]).astype(np.int32)
        return ConvertedPipeline(statistics, forest=forest._replace(column=mapped_columns))

    logistic = type(final) is SGDClassifier and final.loss == "log_loss" and len(final.classes_) == 2
    if (logistic or type(final) in _LINEAR) and not any(getattr(scaler, "clip", False) for scaler in scalers):
        linear = LinearModel.convert_sklearn(final)
        for scaler in scalers:
            linear = linear.merge_scaling_into_weights(*_measure_scale_and_offset(scaler))
        weights = np.zeros((column_count, len(linear.bias)))
        weights[columns] = linear.weights
        return ConvertedPipeline(statistics, linear=LinearModel(weights, linear.bias))
    return None


def _flatten_steps(model: Any) -> list[Any]:
    if type(model) is Pipeline:
        return [step for _, part in model.steps for step in _flatten_steps(part)]
    return [] if model is None or isinstance(model, str) else [model]


def _measure_scale_and_offset(scaler: Any) -> tuple[np.ndarray, np.ndarray]:
    """The offset is measured in float32 and near the data, because the scaler rounds its centre to that."""
    zeros, probe_value = np.zeros((1, scaler.n_features_in_)), 2.0**60
    scale = (np.asarray(scaler.transform(zeros + probe_value)) - np.asarray(scaler.transform(zeros.copy())))[
        0
    ] / probe_value
    centre = np.asarray(scaler.inverse_transform(zeros), np.float32)
    return scale, np.asarray(scaler.transform(centre.copy()))[0] - centre[0] * scale


def _find_unscaled_thresholds(forest: Forest, scaler: Any) -> np.ndarray:
    """Return, for each split, the largest raw value that goes left.

    Bisecting with `scaler` itself reproduces its rounding, which inverting its formula would not.
    """
    splits = np.flatnonzero(forest.column >= 0)
    splits = splits[np.argsort(forest.column[splits], kind="stable")]
    columns = forest.column[splits]
    rows = np.arange(len(splits)) - np.searchsorted(columns, columns)
    probe = np.zeros((rows.max(initial=0) + 1, scaler.n_features_in_), np.float32)

    def convert_rank_to_float(rank: np.ndarray) -> np.ndarray:
        return np.copysign(
            np.abs(rank).astype(np.int32).view(np.float32), rank, dtype=np.float32, casting="unsafe"
        )

    largest = int(np.finfo(np.float32).max.view(np.int32))
    low, high = np.full(len(splits), -largest), np.full(len(splits), largest)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # extreme probes overflow
        while (low < high).any():
            middle = (low + high + 1) // 2
            probe[rows, columns] = convert_rank_to_float(middle)
            goes_left = np.asarray(scaler.transform(probe.copy()))[rows, columns] <= forest.threshold[splits]
            low, high = np.where(goes_left, middle, low), np.where(goes_left, high, middle - 1)
    thresholds = forest.threshold.copy()
    thresholds[splits] = convert_rank_to_float(low)
    return thresholds
