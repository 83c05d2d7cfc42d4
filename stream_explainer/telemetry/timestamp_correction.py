"""Correction of record timestamps that jump ahead, which would otherwise advance the watermark.

There is one rule: a timestamp more than `max_ahead_us` ahead of its reference is replaced by the reference.
Only the choice of reference depends on the source. A file has the rows that follow a jump, but may be in any
order. A live partition may have no later record yet, but has the wall clock.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

_MEDIAN_RADIUS = 7  # rows on each side of the row whose reference is computed


def is_too_far_ahead(timestamp_us: Any, reference_us: Any, max_ahead_us: float) -> Any:
    """Return whether `timestamp_us` exceeds `reference_us` by over `max_ahead_us`, for scalars or arrays."""
    return timestamp_us - reference_us > max_ahead_us


def _correct_jumps(
    timestamps_us: np.ndarray, max_ahead_us: int, find_references: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Apply the module's rule. `find_references` is called only if some step exceeds `max_ahead_us`."""
    if np.abs(np.diff(timestamps_us)).max(initial=0) <= max_ahead_us:
        return timestamps_us
    references_us = find_references(timestamps_us)
    return np.where(
        is_too_far_ahead(timestamps_us, references_us, max_ahead_us), references_us, timestamps_us
    )


class FileTimestampCorrector:
    """Derives the record timestamps of one file from its event times, block by block."""

    def __init__(self, max_ahead_us: int) -> None:
        self._max_ahead_us = max_ahead_us
        self._previous_us = np.empty(0, np.int64)  # the last times of the preceding block

    def correct_timestamps(self, times_us: np.ndarray) -> np.ndarray:
        """Return `times_us`, int64 of shape (rows,), with jumps corrected and unknown times (0) filled.

        >>> corrector = FileTimestampCorrector(max_ahead_us=600)
        >>> corrector.correct_timestamps(np.array([10, 11, 9000, 12, 0, 13])).tolist()
        [10, 11, 12, 12, 12, 13]
        """
        previous_count = len(self._previous_us)
        times_us = np.concatenate([self._previous_us, times_us])
        if not times_us.any():
            return times_us
        times_us = _fill_unknown_times(times_us)
        self._previous_us = times_us[-_MEDIAN_RADIUS:]
        return _correct_jumps(times_us, self._max_ahead_us, _find_file_references)[previous_count:]


def correct_live_timestamps(
    timestamps_us: np.ndarray, previous_us: int, wall_time_us: int, max_ahead_us: int
) -> np.ndarray:
    """Return one partition's `timestamps_us`, int64 of shape (records,), with jumps corrected.

    `previous_us` is the corrected timestamp of the preceding record. A jump is corrected if it lands in the
    future or if later records return from it. Any other jump is time that has passed.

    >>> correct_live_timestamps(np.array([11, 9000, 12, 2000]), 10, 2000, max_ahead_us=600).tolist()
    [11, 11, 12, 2000]
    """
    find_references = partial(_find_live_references, wall_time_us=wall_time_us, max_ahead_us=max_ahead_us)
    return _correct_jumps(np.concatenate([[previous_us], timestamps_us]), max_ahead_us, find_references)[1:]


def _fill_unknown_times(times_us: np.ndarray) -> np.ndarray:
    """Replace each 0 by the preceding known time, or by the first known time if none precedes it."""
    if times_us.all():
        return times_us
    known_rows = np.flatnonzero(times_us)
    preceding = np.searchsorted(known_rows, np.arange(len(times_us)), "right") - 1
    return times_us[known_rows[np.maximum(preceding, 0)]]


def _find_file_references(times_us: np.ndarray) -> np.ndarray:
    """Return the median of each row's neighbours, or its own time if slow sampling explains the gap."""
    if len(times_us) < 3:
        return times_us
    # In a shuffled file adjacent rows are unrelated, so the neighbours are the rows nearest in time.
    steps_us = np.diff(times_us)
    is_shuffled = np.count_nonzero(steps_us < 0) > max(len(steps_us) / 3, _MEDIAN_RADIUS)
    order = np.argsort(times_us) if is_shuffled else np.arange(len(times_us))
    ordered_us = times_us[order]

    neighbours_us = sliding_window_view(np.pad(ordered_us, _MEDIAN_RADIUS, "reflect"), 2 * _MEDIAN_RADIUS + 1)
    medians_us = np.partition(neighbours_us, _MEDIAN_RADIUS)[:, _MEDIAN_RADIUS]
    steps_us = np.abs(np.diff(ordered_us))
    interval_us = np.median(steps_us[steps_us > 0]) if np.count_nonzero(steps_us) > 4 else 0
    is_outlier = ordered_us - medians_us > 2 * _MEDIAN_RADIUS * interval_us
    references_us = np.empty_like(times_us)
    references_us[order] = np.where(is_outlier, medians_us, ordered_us)
    return references_us


def _find_live_references(timestamps_us: np.ndarray, wall_time_us: int, max_ahead_us: int) -> np.ndarray:
    """Return the last accepted timestamp for each implausible record, and its own for every other record."""
    later_minima_us = np.minimum.accumulate(timestamps_us[::-1])[::-1].tolist()
    accepted_us = int(timestamps_us[0])
    references_us = []
    for timestamp_us, later_min_us in zip(timestamps_us.tolist(), later_minima_us, strict=True):
        is_ahead_of = partial(is_too_far_ahead, timestamp_us, max_ahead_us=max_ahead_us)
        is_reverted = is_ahead_of(later_min_us) and later_min_us >= accepted_us - max_ahead_us
        if not (is_ahead_of(accepted_us) and (is_reverted or is_ahead_of(wall_time_us))):
            accepted_us = timestamp_us
        references_us.append(accepted_us)
    return np.array(references_us, np.int64)
