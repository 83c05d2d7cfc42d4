"""Finding the anomalies hidden in an unlabelled history, so that they are not learnt as healthy."""

import numpy as np

from stream_explainer.detection.ranges.calibration import MIN_THRESHOLD
from stream_explainer.detection.ranges.envelope import MIN_WINDOWS, Envelope
from stream_explainer.detection.ranges.range_estimation import MONITORED_STATISTIC_COUNT
from stream_explainer.detection.training_set import TrainingSet

_MAX_ITERATIONS = 12
_MAX_OUTLIER_FRACTION = 0.25
_ON_THE_WAY = 0.5  # tolerances


def find_unlabelled_outliers(training_set: TrainingSet) -> np.ndarray:
    """Unlabelled windows that a gap parts from the history's common states.

    The healthy ranges start around those states, and grow by taking in whatever is near. The tail of ordinary
    variation is reached step by step. A fault is a jump, and is left outside. So is a rare application.
    """
    healthy = training_set.healthy
    outside = healthy & ~training_set.trusted
    if not outside.any() or healthy.sum() < MIN_WINDOWS:
        return np.zeros_like(outside)
    max_outliers = min(int(_MAX_OUTLIER_FRACTION * outside.sum()), healthy.sum() - MIN_WINDOWS)
    typical = np.ma.median(
        np.ma.masked_invalid(training_set.statistics[healthy, :, :MONITORED_STATISTIC_COUNT]), axis=0
    ).filled(0)
    for step in range(_MAX_ITERATIONS):
        inside = healthy & ~outside if step else healthy
        envelope = Envelope.fit(training_set, inside, common_only=not step).widen_tolerances(typical)
        excess = envelope.compute_excess(training_set.statistics[outside], training_set.windows.busy[outside])
        distance = np.zeros(len(training_set))
        distance[outside] = np.fmax.reduce(excess, axis=(1, 2), initial=0)
        # Windows that hold part of a fault would be stepping stones to the rest of it.
        distance = np.where(
            distance > _ON_THE_WAY, _compute_local_maximum(distance, training_set.is_consecutive), distance
        )
        near = outside & (distance <= max(MIN_THRESHOLD, np.sort(distance)[-max_outliers - 1]))
        outside &= ~near
        if not near.any() or not outside.any():
            break
    return outside


def _compute_local_maximum(values: np.ndarray, is_consecutive: np.ndarray) -> np.ndarray:
    """Within two windows either way."""
    for _ in range(2):
        values = np.maximum.reduce(
            [values, np.roll(values, 1) * is_consecutive, np.roll(values * is_consecutive, -1)]
        )
    return values
