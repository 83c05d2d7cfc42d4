"""The shared parts of the three detectors in the CoMTE paper (Ates, Aksar, Leung and Coskun, 2021)."""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import msgspec
import numpy as np

from stream_explainer.detection.array_serialization import read_array
from stream_explainer.detection.detector import CompiledScorer, DetectorScores, FaultNames
from stream_explainer.detection.features.series_statistics import PAPER_STATISTICS, compute_window_features
from stream_explainer.detection.features.window_statistics import compute_nan_mean
from stream_explainer.detection.predictions import HEALTHY
from stream_explainer.detection.scorers.forest import Forest
from stream_explainer.detection.scorers.linear import LinearModel
from stream_explainer.detection.training_set import TrainingSet
from stream_explainer.errors import UserError
from stream_explainer.telemetry.schema import Schema

_MAX_Z_SCORE = 1e6  # keeps sums of squares finite
# Missing fractions of the total feature importance. Above the first, no fault is ruled out.
# Above the second, the window is unclassified.
_MAX_MISSING_FOR_FAULTS, _MAX_MISSING_FOR_PREDICTION = 0.1, 0.5


class Standardiser(NamedTuple):
    """Standardises each metric's 11 statistics around their healthy mean, so that 0 imputes a missing one."""

    centre: np.ndarray  # (metrics, statistics) float64
    spread: np.ndarray

    @staticmethod
    def fit(values: np.ndarray, healthy: np.ndarray) -> Standardiser:
        """Fit to (windows, metrics, steps) `values`. The centre is the mean over the mask `healthy`."""
        features = compute_window_features(values).astype(float)
        spread = np.sqrt(compute_nan_mean((features - compute_nan_mean(features)) ** 2))
        return Standardiser(compute_nan_mean(features[healthy]), np.where(spread > 0, spread, 1))

    @staticmethod
    def load_arrays(arrays: Mapping[str, np.ndarray], metric_count: int) -> Standardiser:
        """Read and validate the standardiser of `metric_count` metrics from a model file's `arrays`."""
        shape = metric_count, len(PAPER_STATISTICS)
        centre, spread = (read_array(arrays, name, np.float64, *shape) for name in Standardiser._fields)
        if not (np.isfinite([centre, spread]).all() and (spread > 0).all()):
            raise ValueError(
                f"centre and spread must be finite and spread above 0, got spread down to {spread.min()}"
            )
        return Standardiser(centre, spread)

    @property
    def column_metrics(self) -> np.ndarray:
        """The metric index of each column of `compute_rows`."""
        return np.repeat(np.arange(len(self.centre)), len(PAPER_STATISTICS))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Map (windows, metrics, steps) `values` to (windows, metrics, statistics), NaN where missing."""
        with np.errstate(over="ignore"):
            z_scores = (compute_window_features(values) - self.centre) / self.spread
        return z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE).astype(np.float32)

    def compute_rows(self, values: np.ndarray) -> np.ndarray:
        """Map (windows, metrics, steps) `values` to (windows, metrics * statistics)."""
        return self(values).reshape(len(values), self.centre.size)


def build_training_rows(training_set: TrainingSet) -> tuple[Standardiser, np.ndarray, np.ndarray]:
    """Return a standardiser, and the rows and class indices of the windows with exactly one class."""
    has_one_class = (training_set.class_indices > 0) | (training_set.healthy & training_set.trusted)
    values = training_set.windows.values[has_one_class]
    class_indices = training_set.class_indices[has_one_class]
    if not class_indices.any() or class_indices.all():
        raise UserError(
            "This detector needs whole windows of healthy time and of a fault. "
            "Label longer spans, or use --detector diagnoser."
        )
    standardiser = Standardiser.fit(values, class_indices == 0)
    return standardiser, np.nan_to_num(standardiser.compute_rows(values)), class_indices


def build_argmax_scores(
    probabilities: np.ndarray, rows: np.ndarray, importances: np.ndarray
) -> DetectorScores:
    """Raise the most probable class in each row of (windows, classes) `probabilities`.

    `importances` weights each feature of `rows`. It determines when too many are missing to evaluate a class.
    """
    is_missing = np.isnan(rows).reshape(len(rows), len(importances))
    missing_fraction = (is_missing @ importances / max(importances.sum(), 1e-300))[:, None]
    classes = np.arange(probabilities.shape[1])
    unevaluable = missing_fraction > np.where(
        classes == 0, _MAX_MISSING_FOR_PREDICTION, _MAX_MISSING_FOR_FAULTS
    )
    raised = (classes == probabilities.argmax(axis=1)[:, None]) & (classes > 0) & ~unevaluable[:, :1]
    return DetectorScores(probabilities, raised, unevaluable, rows)


class ComteClassifier:
    """A `Detector` with a forest or a linear model. It predicts only labelled faults, and ignores jobs."""

    needs_labels: ClassVar[bool] = True
    classifier_type: ClassVar[type[Forest] | type[LinearModel]]
    array_prefix: ClassVar[str]  # of the classifier's arrays in a model file

    def __init__(
        self, faults: tuple[str, ...], standardiser: Standardiser, classifier: Forest | LinearModel
    ) -> None:
        self.classes = (HEALTHY, *faults)
        if classifier.output_count != len(self.classes):
            raise ValueError(
                f"the classifier has {classifier.output_count} outputs for {len(self.classes)} classes"
            )
        self._standardiser, self._classifier = standardiser, classifier
        self._importances = classifier.compute_importances(standardiser.centre.size)
        self.scorer = (
            CompiledScorer(standardiser.column_metrics, forest=classifier)
            if isinstance(classifier, Forest)
            else CompiledScorer(standardiser.column_metrics, linear=classifier)
        )

    def score_windows(self, values: np.ndarray, busy: np.ndarray) -> DetectorScores:
        rows = self._standardiser.compute_rows(values)
        return build_argmax_scores(self._classifier.predict_rows(rows), rows, self._importances)

    def find_output_index(self, row: np.ndarray, label: int) -> int:
        return label

    def serialize_state(self) -> tuple[Any, dict[str, np.ndarray]]:
        return self.classes[1:], self._standardiser._asdict() | self._classifier.serialize_arrays(
            self.array_prefix
        )

    @classmethod
    def load_state(cls, schema: Schema, metadata: Any, arrays: Mapping[str, np.ndarray]) -> Self:
        standardiser = Standardiser.load_arrays(arrays, len(schema.metrics))
        classifier = cls.classifier_type.load_arrays(arrays, cls.array_prefix, standardiser.centre.size)
        return cls(msgspec.convert(metadata, FaultNames), standardiser, classifier)
