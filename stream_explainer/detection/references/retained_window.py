"""One recent healthy window of each node, kept as the distractor of the `node_history` reference."""

import numpy as np

from stream_explainer.detection.references.constants import RETAINED_WINDOW_BYTES
from stream_explainer.detection.references.observation import compute_block_means
from stream_explainer.detection.references.state import ReferenceState

_MAX_CODE = 255
_RANGE_BYTES = 8


def count_retained_steps(column_count: int, step_count: int) -> int:
    """Return how many values of each series fit the budget. Fewer than `step_count` are block means.

    >>> [count_retained_steps(columns, 45) for columns in (30, 100, 400)]
    [45, 22, 1]
    """
    return int(np.clip(RETAINED_WINDOW_BYTES // max(column_count, 1) - _RANGE_BYTES, 1, step_count))


def retain_windows(state: ReferenceState, rows: np.ndarray, series: np.ndarray, start_us: int) -> None:
    """Store `series[rows]`, (nodes, columns, steps), at 8 bits a value between each series' extremes."""
    means = compute_block_means(series[rows], state.retained_codes.shape[1])
    low, high = means.min(axis=1, keepdims=True), means.max(axis=1, keepdims=True)
    fractions = np.divide(means - low, high - low, out=np.zeros_like(means), where=high > low)
    state.retained_codes[rows] = np.rint(fractions * _MAX_CODE)
    state.retained_range[rows] = np.concatenate([low, np.where(high > low, high, np.nan)], axis=1)
    state.retained_start_us[rows], state.retained_job[rows] = start_us, state.job[rows]


def decode_retained_windows(state: ReferenceState, columns: np.ndarray, step_count: int) -> np.ndarray:
    """Return `columns` of each node's retained window, as (nodes, columns, `step_count`)."""
    low, high = np.split(state.retained_range[..., columns], 2, axis=1)
    codes = resample_steps(state.retained_codes[..., columns], step_count)
    return (low + np.fmax(high - low, 0) * (codes / np.float32(_MAX_CODE))).transpose(0, 2, 1)


def resample_steps(codes: np.ndarray, step_count: int) -> np.ndarray:
    """Repeat or drop entries of the axis before the last of `codes`, so that it has `step_count`."""
    return codes[..., ((np.arange(step_count) + 1) * codes.shape[-2] - 1) // step_count, :]
