"""The range of levels that a node has shown, and the excursions that recur at the same hour of the day."""

import numpy as np

from stream_explainer.detection.references.constants import (
    ENVELOPE_HOURLY_DECAY,
    HOUR_US,
    PEAK_HOURLY_DECAY,
    SEGMENT_COUNT,
)
from stream_explainer.detection.references.observation import Observation
from stream_explainer.detection.references.state import ReferenceState, Signal, round_to_bfloat16

# An excursion is expected within an hour or two of the last one, and at that time on the next two days.
_RECURRENCE_HOURS = np.uint64(sum(1 << hours for hours in (0, 1, 23, 24, 25, 47, 48, 49)))


def get_baseline_range(state: ReferenceState) -> tuple[np.ndarray, np.ndarray]:
    """Return the (nodes, columns) lowest and highest levels that are ordinary at this hour.

    An excursion in progress does not excuse itself: peaks apply only to metrics that are not raised.
    """
    is_expected = (state.peak_hours & _RECURRENCE_HOURS > 0) & (state.anomalous_windows == 0)
    edges = np.where(is_expected[:, None], np.fmax(state.envelope, state.peaks), state.envelope)
    return -edges[:, 1], edges[:, 0]


def compute_burst_extremes(series: np.ndarray) -> np.ndarray:
    """Reduce (nodes, columns, steps) to (nodes, 2, columns): the second highest and -(second lowest).

    >>> compute_burst_extremes(np.array([[[5, 900, 7, 6, 0, 4]]])).ravel().tolist()
    [7, -4]
    """
    ordered, rank = np.sort(series, axis=2), min(1, series.shape[2] - 1)
    return np.stack([ordered[..., -1 - rank], -ordered[..., rank]], axis=1)


def compute_sustained_extremes(observation: Observation, counts_bursts: np.ndarray) -> np.ndarray:
    """Return the (nodes, 2, columns) levels that an envelope learns: the highest, and the lowest negated.

    A level counts once it has lasted two segments, or two readings where `counts_bursts`, so a glitch never
    widens a range. The newest segment is left out, so that an onset is scored before it is learnt.
    """
    older = observation.segments[:, :2]
    extremes = np.stack([older.min(axis=1), -older.max(axis=1)], axis=1)
    step_count = 2 * observation.series.shape[2] // SEGMENT_COUNT
    extremes[..., counts_bursts] = compute_burst_extremes(observation.series[:, counts_bursts, :step_count])
    return round_to_bfloat16(extremes)


def update_envelope(
    state: ReferenceState, sustained: np.ndarray, is_raised: np.ndarray, is_harmful: np.ndarray
) -> None:
    """Add a window's `sustained` extremes to the ranges. The masks have shape (nodes, columns)."""
    is_far_outside = (sustained > state.envelope + state.envelope.sum(axis=1, keepdims=True) / 2).any(axis=1)
    is_recurrence = is_far_outside & np.isfinite(state.peaks).any(axis=1)
    is_excursion = (is_raised & ~is_harmful) | (~is_raised & is_recurrence)
    np.fmax(state.peaks, sustained, out=state.peaks, where=is_excursion[:, None])
    state.peak_hours[is_excursion] |= np.uint64(1)
    np.fmax(state.envelope, sustained, out=state.envelope, where=~is_raised[:, None])
    state.envelope_windows += np.isfinite(sustained[:, 0]) & (state.envelope_windows < np.iinfo(np.uint8).max)


def advance_hours(state: ReferenceState, start_us: int) -> None:
    """Age the ranges of the nodes for which the window at `start_us` is the first of an hour."""
    rows = np.flatnonzero(state.last_start_us // HOUR_US < start_us // HOUR_US)
    if not len(rows):
        return
    # Whole days of a gap do not count, so that they do not erase the daily pattern.
    elapsed_hours = (start_us // HOUR_US - state.last_start_us[rows] // HOUR_US - 1) % 24 + 1
    state.peak_hours[rows] <<= elapsed_hours[:, None].astype(np.uint64)
    envelope, level = state.envelope[rows], state.level[rows, Signal.OWN]
    center = np.stack([level, -level], axis=1)
    state.envelope[rows] = round_to_bfloat16(envelope - ENVELOPE_HOURLY_DECAY * np.fmax(envelope - center, 0))
    peaks = np.where(state.peak_hours[rows, None] > 0, state.peaks[rows], np.nan)
    state.peaks[rows] = round_to_bfloat16(peaks - PEAK_HOURLY_DECAY * np.fmax(peaks - center, 0))
