"""The novelty detector as a scikit-learn style estimator on arrays."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np

from stream_explainer.detection.detector import CompiledScorer, FalsePositiveBudget
from stream_explainer.detection.features.sklearn_transformer import validate_windows
from stream_explainer.detection.predictions import HEALTHY, UNKNOWN, Predictions
from stream_explainer.detection.training_set import TrainingSet
from stream_explainer.errors import UserError
from stream_explainer.explain import input_validation
from stream_explainer.explain.counterfactual import Counterfactual
from stream_explainer.explain.explanation import Explanation
from stream_explainer.explain.model_explainer import ModelExplainer
from stream_explainer.telemetry.schema import Metric, Schema
from stream_explainer.telemetry.windows import Windows
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training.model_fitting import fit_model


@dataclass(eq=False)
class NoveltyDetector:
    """Detect and explain anomalous windows, after fitting on an unlabelled history that may contain some.

    Arrays have the shape (windows, metrics, steps). Pass rates, not cumulative counters. A metric with a NaN
    is missing from that window. Metrics are scored independently, so an unusual combination of usual values
    is not detected.

    Parameters
    ----------
    step_seconds : float, default=1.0
        The time between consecutive steps, from 0.001 to 86,400.
    hop : int, optional
        The number of steps between consecutive training windows. By default a third of a window.
    false_incidents_per_day : float, default=5
        The budget of false incidents, which sets the threshold.
    max_metrics : int, optional
        The maximum number of metrics in an explanation. By default there is no limit.

    Attributes
    ----------
    classes_ : ndarray of shape (2,)
        `healthy` and `unknown`.
    metric_names_ : list of str
        The name of each metric.
    set_aside_ : ndarray of shape (windows,), bool
        The training windows that were excluded as likely anomalies.
    projection_ : FalsePositiveEstimate
        The projected number of false incidents a day.

    Examples
    --------
    >>> history = np.random.default_rng(0).normal(100, 1, size=(400, 3, 45))
    >>> detector = NoveltyDetector().fit(history, metric_names=["load", "free", "sent"])
    >>> window = history[0] - [[0], [1], [0]] * np.arange(45)
    >>> detector.predict([history[1], window]).tolist(), detector.explain(window).names
    (['healthy', 'unknown'], ['free'])
    """

    _: KW_ONLY
    step_seconds: float = 1.0
    hop: int | None = None
    false_incidents_per_day: float = FalsePositiveBudget.incidents_per_day
    max_metrics: int | None = None

    def fit(self, x: Any, y: None = None, metric_names: Sequence[str] | None = None) -> Self:
        """Fit on `x`, of shape (windows, metrics, steps), whose windows are in time order and `hop` apart.

        `metric_names` name the metrics in explanations. `y` is ignored.
        """
        values = validate_windows(x)
        self.metric_names_ = input_validation.validate_metric_names(metric_names, values)
        _, metric_count, step_count = values.shape
        hop = max(1, step_count // 3) if self.hop is None else self.hop
        if hop < 1:
            raise UserError(f"hop must be at least 1, got {hop}.")
        if not 0.001 <= self.step_seconds <= 86_400:
            raise UserError(f"step_seconds must be from 0.001 to 86,400, got {self.step_seconds}.")
        metrics = tuple(Metric(str(index), "gauge") for index in range(metric_count))
        self._schema = Schema(metrics, round(self.step_seconds * SECOND_US), step_count, min(hop, step_count))
        training_set = TrainingSet.build_sorted_set(self._schema, self._build_windows(values))
        fitted = fit_model(training_set, budget=FalsePositiveBudget(self.false_incidents_per_day))
        self._model, self.classes_ = fitted.model, np.array([HEALTHY, UNKNOWN])
        self.set_aside_ = fitted.fit_result.outlier_mask
        self.projection_ = fitted.fit_result.false_positive_estimate
        self._metric_indices = np.array([int(name) for name in self._model.schema.names])  # into `x`
        self._explainer = ModelExplainer(self._model, self.max_metrics or metric_count)
        # The model's distractors lack the dropped metrics, so the original windows are retained too.
        self._distractor_indices = self._compute_history_indices(self._model.distractors)
        self._distractor_values = values[self._distractor_indices]
        return self

    def predict_proba(self, x: Any) -> np.ndarray:
        """Return the (windows, 2) scores of `healthy` and `unknown` for `x`. The threshold is 0.5."""
        return self._classify_array(x)[1].probabilities

    def predict(self, x: Any) -> np.ndarray:
        """Return `healthy` or `unknown` for each window of `x`, of shape (windows, metrics, steps)."""
        class_indices = self._classify_array(x)[1].label
        if (class_indices < 0).any():
            raise UserError(
                f"Window {class_indices.argmin()} has a missing value in every metric. Remove it."
            )
        return self.classes_[class_indices]

    def deviations(self, x: Any) -> np.ndarray:
        """Return each metric's contribution to the anomaly score of `x`, with the shape (windows, metrics).

        A window is flagged when its contributions total 1. They also rank the metrics of unflagged windows.
        """
        features, scorer = self._classify_array(x)[1].features, self._model.detector.scorer
        assert isinstance(scorer, CompiledScorer)
        contributions = np.zeros((len(self.metric_names_), len(features)))
        feature_contributions = np.nan_to_num(features.T) ** 2 / scorer.novelty_limit
        np.add.at(contributions, self._metric_indices[scorer.column_metrics], feature_contributions)
        return contributions.T

    def explain(self, window: Any) -> Explanation:
        """Return the smallest set of metrics that make `window`, of shape (metrics, steps), healthy.

        The metrics are swapped in from a similar training window.
        """
        self._check_fitted()
        values = input_validation.validate_window(window, self._distractor_values)
        windows, predictions = self._classify_array(values[None])
        result = self._explainer.explain_window(windows, predictions, 0)
        if isinstance(result, str):  # the code for why there is no counterfactual
            probability, is_healthy = predictions.probabilities[0, 0], predictions.label[0] == 0
            distractor = self._model.copy_distractor(0)
            result = Counterfactual((), (), probability, probability, is_healthy, is_healthy, distractor)
        indices = self._metric_indices[list(result.indices)].tolist()
        history_index = self._compute_history_indices(result.distractor)[0]
        return Explanation(
            indices=indices,
            names=[self.metric_names_[index] for index in indices],
            probabilities=np.cumsum([result.probability_before, *result.gains]),
            flipped=bool(result.flipped),
            minimal=bool(result.minimal),
            exhausted=result.exhausted,
            evaluations=result.evaluations,
            target=HEALTHY,
            avoid=None,
            window=values,
            distractor=self._distractor_values[self._distractor_indices == history_index][0],
            distractor_index=int(history_index),
        )

    def _check_fitted(self) -> None:
        if not hasattr(self, "_distractor_values"):
            raise UserError("This NoveltyDetector is not fitted. Call fit(x) first.")

    def _classify_array(self, x: Any) -> tuple[Windows, Predictions]:
        self._check_fitted()
        values, expected_shape = validate_windows(x), self._distractor_values.shape[1:]
        if values.shape[1:] != expected_shape:
            raise UserError(
                f"Windows must be (metrics, steps) = {expected_shape} as in fit(), got {values.shape[1:]}."
            )
        windows = self._build_windows(values[:, self._metric_indices])
        return windows, self._model.classify_windows(windows)

    def _build_windows(self, values: np.ndarray) -> Windows:
        """Wrap `values` as consecutive windows of one node. A series with a non-finite value becomes NaN."""
        with np.errstate(over="ignore"):
            values = values.astype(np.float32, order="C")
        values[~np.isfinite(values).all(axis=2)] = np.nan
        count = len(values)
        starts_us = np.arange(count) * self._schema.hop * self._schema.interval_us
        return Windows(
            np.full(count, "", object), starts_us, np.zeros(count, int), np.zeros(count, np.float32), values
        )

    def _compute_history_indices(self, windows: Windows) -> np.ndarray:
        """Return the index of each of `windows` in the `x` passed to `fit`."""
        return windows.starts_us // (self._schema.hop * self._schema.interval_us)
