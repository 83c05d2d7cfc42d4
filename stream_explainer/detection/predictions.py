"""A model's predictions for a batch of windows, and the labels and thresholds that all models share."""

from dataclasses import dataclass

import numpy as np

HEALTHY = "healthy"
UNKNOWN = "unknown"
THRESHOLD = 0.5
UNCLASSIFIED = -1
MAX_FAULTS = 64
DEFAULT_OPEN_AFTER = 2
"""The consecutive anomalous windows that open an incident: the config's default, and calibration's rule."""


@dataclass(frozen=True)
class Predictions:
    """Each class is scored independently, so two faults can both be likely and rows need not sum to 1."""

    classes: tuple[str, ...]  # `healthy`, the faults, then `unknown` if the model can raise it
    probabilities: np.ndarray  # (windows, classes) float64
    label: np.ndarray  # (windows,) an index into `classes`, or UNJUDGED
    raised: np.ndarray  # (windows, classes) bool: the anomaly classes over their threshold
    unevaluable: np.ndarray  # (windows, classes) bool: not ruled out, for lack of metrics or training data
    missing: np.ndarray  # (windows, metrics) bool: required by the model and absent
    features: np.ndarray  # (windows, columns) float32: the detector's features, for the explainer

    def __len__(self) -> int:
        return len(self.label)
