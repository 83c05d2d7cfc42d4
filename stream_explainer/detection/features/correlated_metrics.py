"""Detection of redundant metrics, such as free memory in kB and in pages."""

import msgspec
import numpy as np

from stream_explainer.detection.features.window_statistics import compute_nan_mean
from stream_explainer.detection.training_set import TrainingSet

_MIN_VALUE_CORRELATION = 0.9999
_MIN_CHANGE_CORRELATION = 0.9  # lower, because samplers read at slightly different instants
_MIN_CHANGE_COUNT = 8  # a few simultaneous changes can be a coincidence
_MAX_WINDOWS = 600


class CorrelatedMetric(msgspec.Struct, frozen=True):
    """`metric` equals `scale * substitute + offset`. Both are indices into a schema's metrics."""

    metric: int
    substitute: int = msgspec.field(name="twin")
    scale: float
    offset: float


def find_correlated_metrics(training_set: TrainingSet) -> list[CorrelatedMetric]:
    """Return a pair for each metric of `training_set` that is a linear function of another.

    The primary metric of a group has the finest unit, then the smallest offset, then the shortest name.
    Metrics must also correlate in healthy windows, because one large fault correlates all that it affects.
    """
    stride = -(-len(training_set) // _MAX_WINDOWS)
    values, healthy = training_set.windows.values[::stride].astype(float), training_set.healthy[::stride]
    changes = np.diff(values, axis=2)
    correlation, mean, deviation = _compute_correlation(values)
    kinds = np.array([metric.kind for metric in training_set.schema.metrics])
    varies = (abs(changes) > 0).sum(axis=(0, 2)) >= _MIN_CHANGE_COUNT
    is_correlated = (
        (correlation > _MIN_VALUE_CORRELATION)
        & (_compute_correlation(values[healthy])[0] > _MIN_VALUE_CORRELATION)
        & (_compute_correlation(changes)[0] > _MIN_CHANGE_CORRELATION)
        & (kinds[:, None] == kinds)
        & (varies[:, None] & varies)
    )
    pairs, unassigned = [], varies.copy()
    for first in np.flatnonzero(varies):
        while unassigned[first]:
            group = np.union1d(np.flatnonzero(is_correlated[first] & unassigned), [first])
            finest = group[deviation[group] > 0.9 * deviation[group].max()]
            least_offset = finest[abs(mean[finest]) <= 1.02 * abs(mean[finest]).min()]
            primary = min(least_offset, key=lambda index: len(training_set.schema.metrics[index].name))
            unassigned[primary] = False
            for substitute in np.flatnonzero(is_correlated[primary] & unassigned):
                unassigned[substitute] = False
                scale = deviation[primary] / deviation[substitute]
                offset = mean[primary] - scale * mean[substitute]
                pairs.append(
                    CorrelatedMetric(
                        int(primary), int(substitute), float(np.float32(scale)), float(np.float32(offset))
                    )
                )
    return pairs


def _compute_correlation(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the pairwise correlation where both metrics are present, and each one's mean and deviation."""
    readings = values.transpose(0, 2, 1).reshape(-1, values.shape[1])
    mean = compute_nan_mean(readings)
    centred = np.nan_to_num(readings - mean, copy=False)
    squares = (centred**2).reshape(len(values), values.shape[2], values.shape[1]).sum(axis=1)
    present = ~np.isnan(values).any(axis=2)
    shared_squares = squares.T @ present
    deviation = np.sqrt(squares.sum(axis=0) / np.maximum(present.sum(axis=0) * values.shape[2], 1))
    return (
        centred.T @ centred / np.maximum(np.sqrt(shared_squares * shared_squares.T), 1e-300),
        mean,
        deviation,
    )
