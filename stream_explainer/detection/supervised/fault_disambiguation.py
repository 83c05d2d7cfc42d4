"""Disambiguation between faults that share a signature. It never changes a prediction to healthy."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stream_explainer.detection.array_serialization import prefix_keys, read_array
from stream_explainer.detection.features.rank_features import RankFeatures
from stream_explainer.detection.predictions import THRESHOLD
from stream_explainer.detection.scorers.l1_logistic import fit_l1_logistic
from stream_explainer.detection.training_set import MIN_FAULT_COVERAGE, TrainingSet

_MIN_CONFUSIONS, _MIN_CONFUSION_FRACTION = 4, 0.05
_HIGH_FIRING_RATE, _LOW_FIRING_RATE = 0.5, 0.2
_L1_ALPHA = 0.25


class FaultDisambiguator(NamedTuple):
    """Computes the probability of each fault when several signatures fire together.

    A fault is suppressed by another whose signature is more specific. If its signature still fires during
    other faults, a sparse logistic regression decides. Each fault has a separate regression, so two can be
    predicted at once.
    """

    yields_to: np.ndarray  # (faults, faults) bool: [f, g] if g's signature suppresses f
    weights: np.ndarray  # (features, faults)
    bias: np.ndarray  # (faults,): infinite for a fault that needs no regression
    rank_features: RankFeatures

    @staticmethod
    def fit(training_set: TrainingSet, fired: np.ndarray) -> FaultDisambiguator:
        """Fit to `training_set`. `fired` is (windows, faults) bool: the signatures that fire."""
        present, absent = training_set.coverage >= MIN_FAULT_COVERAGE, training_set.coverage == 0
        only_fault = present & (np.count_nonzero(training_set.coverage, axis=1, keepdims=True) == 1)
        window_counts = only_fault.sum(axis=0)
        firing_rates = (
            (1.0 * fired).T @ only_fault / np.maximum(window_counts, 1)
        )  # [f, g]: f's signature during g
        yields_to = (
            (firing_rates > _HIGH_FIRING_RATE)
            & (firing_rates.T < _LOW_FIRING_RATE)
            & (window_counts[:, None] > 0)
        )
        unsuppressed = fired & ~(fired @ yields_to.T)
        true_positives = unsuppressed & present
        false_positives = unsuppressed & absent & present.any(axis=1, keepdims=True)
        min_confusions = np.maximum(_MIN_CONFUSIONS, _MIN_CONFUSION_FRACTION * true_positives.sum(axis=0))
        ambiguous = np.flatnonzero(
            (false_positives.sum(axis=0) >= min_confusions) & true_positives.any(axis=0)
        )

        rows = np.flatnonzero((true_positives | false_positives)[:, ambiguous].any(axis=1))
        rank_features = RankFeatures.fit(training_set, rows)
        ranks = rank_features(training_set.windows.values[rows], training_set.statistics[rows])
        weights, bias = np.zeros((ranks.shape[1], len(window_counts))), np.full(len(window_counts), np.inf)
        for fault in ambiguous if ranks.size else ():
            used = (true_positives | false_positives)[rows, fault]
            is_true_positive = true_positives[rows[used], fault]
            episode_ids = training_set.episode_ids[rows[used]]
            weights[:, fault], bias[fault] = _fit_regression(ranks[used], is_true_positive, episode_ids)
        used_features = np.flatnonzero(weights.any(axis=1))
        return FaultDisambiguator(
            yields_to, weights[used_features], bias, rank_features.select_features(used_features)
        )

    def compute_probabilities(
        self, strengths: np.ndarray, values: np.ndarray, statistics: np.ndarray
    ) -> np.ndarray:
        """Map (windows, faults) signature `strengths` to probabilities of the same shape.

        `values` and `statistics` are the inputs of `RankFeatures`. In a window where any signature fires, at
        least one fault reaches the threshold.
        """
        fired = strengths >= THRESHOLD
        logits = np.tile(self.bias, (len(fired), 1))
        ambiguous = np.isfinite(self.bias)
        rows = np.flatnonzero(fired[:, ambiguous].any(axis=1))
        if len(rows):
            ranks = self.rank_features(values[rows], statistics[rows])
            for fault in np.flatnonzero(ambiguous):
                logits[rows, fault] += (ranks * self.weights[:, fault]).sum(axis=1)
        confidence = (1 + np.tanh(logits / 2)) / 2 * ~(fired @ self.yields_to.T)
        probabilities = np.minimum(strengths, np.where(fired, confidence, 1))
        rows = np.flatnonzero(fired.any(axis=1))
        best = rows, np.where(fired, probabilities, -1)[rows].argmax(axis=1)
        probabilities[best] = np.maximum(probabilities[best], THRESHOLD)
        return probabilities

    def serialize_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields under their keys in a model file."""
        fields = {"yields_to": self.yields_to, "weights": self.weights, "bias": self.bias}
        return self.rank_features.serialize_arrays() | prefix_keys("referee.", fields)

    @staticmethod
    def load_arrays(
        arrays: Mapping[str, np.ndarray], fault_count: int, metric_count: int
    ) -> FaultDisambiguator:
        """Invert `serialize_arrays` for these fault and metric counts. Raise `ValueError` if invalid."""
        rank_features = RankFeatures.load_arrays(arrays, metric_count)
        weights = read_array(arrays, "referee.weights", np.float64, len(rank_features.features), fault_count)
        bias = read_array(arrays, "referee.bias", np.float64, fault_count)
        if not (abs(weights) < 1e9).all():
            raise ValueError(f"referee.weights must be below 1e9 in magnitude, got {abs(weights).max()}")
        if np.isnan(bias).any():
            raise ValueError(f"referee.bias must not be NaN, got {bias}")
        return FaultDisambiguator(
            read_array(arrays, "referee.yields_to", np.bool_, fault_count, fault_count),
            weights,
            bias,
            rank_features,
        )


def _fit_regression(
    ranks: np.ndarray, is_true_positive: np.ndarray, episode_ids: np.ndarray
) -> tuple[np.ndarray, float]:
    weights = np.bincount(episode_ids)[episode_ids] ** -0.5  # the windows of one episode are correlated
    regression = fit_l1_logistic(
        ranks, is_true_positive, _L1_ALPHA, weights / weights.mean(), class_weight="balanced"
    )
    return regression.coef_[0], float(regression.intercept_[0])
