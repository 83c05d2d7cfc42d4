"""A logistic regression as plain arrays."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from stream_explainer.detection.array_serialization import prefix_keys, read_array

_MAX_WEIGHT = 1e30  # keeps the sums finite


class LinearModel(NamedTuple):
    """The softmax of one weighted sum per class. A missing feature adds nothing to the sums."""

    weights: np.ndarray  # (columns, classes) float64
    bias: np.ndarray  # (classes,) float64

    @staticmethod
    def convert_sklearn(fitted: Any) -> LinearModel:
        """Convert a `fitted` linear classifier. A binary one gets a zero logit for its first class."""
        weights = np.asarray(fitted.coef_, np.float64).T
        bias = np.zeros(weights.shape[1]) + fitted.intercept_
        if len(bias) == 1:
            weights, bias = np.pad(weights, ((0, 0), (1, 0))), np.pad(bias, (1, 0))
        return LinearModel(np.ascontiguousarray(weights), bias)

    @staticmethod
    def load_arrays(arrays: Mapping[str, np.ndarray], prefix: str, column_count: int) -> LinearModel:
        """Invert `serialize_arrays`. Raise `ValueError` unless it is a model of `column_count` features."""
        bias = read_array(arrays, f"{prefix}bias", np.float64, None)
        weights = read_array(arrays, f"{prefix}weights", np.float64, column_count, len(bias))
        if len(bias) < 2 or not ((abs(weights) < _MAX_WEIGHT).all() and (abs(bias) < _MAX_WEIGHT).all()):
            raise ValueError(
                f"{prefix}weights and {prefix}bias must be below {_MAX_WEIGHT:g} in magnitude "
                f"and have at least 2 classes, got {len(bias)} classes"
            )
        return LinearModel(weights, bias)

    def serialize_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the fields under their keys in a model file, which start with `prefix`."""
        return prefix_keys(prefix, self._asdict())

    @property
    def output_count(self) -> int:
        """The number of values that a prediction has."""
        return len(self.bias)

    def compute_importances(self, column_count: int) -> np.ndarray:
        """Return (column_count,): the sum of each column's absolute weights."""
        return np.abs(self.weights[:column_count]).sum(axis=1)

    def merge_scaling_into_weights(self, scale: np.ndarray, offset: np.ndarray) -> LinearModel:
        """Return the equivalent model for raw rows, if this one was fitted on `rows * scale + offset`."""
        return LinearModel(self.weights * scale[:, None], self.bias + offset @ self.weights)

    def predict_rows(self, rows: np.ndarray) -> np.ndarray:
        """Map (rows, features) `rows` to (rows, classes) probabilities."""
        return softmax(np.where(np.isnan(rows), 0, rows) @ self.weights + self.bias, axis=1)
