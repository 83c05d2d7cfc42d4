"""Steady growth of memory, at time scales from a few windows to a day."""

from typing import NamedTuple

import numpy as np

from stream_explainer.detection.references import constants
from stream_explainer.detection.references.checks import Checks
from stream_explainer.detection.references.observation import Observation, compute_block_means
from stream_explainer.detection.references.retained_window import decode_retained_windows
from stream_explainer.detection.references.rules import JobContext
from stream_explainer.detection.references.state import ReferenceState, Signal
from stream_explainer.time_conversion import SECOND_US

_STRIDES = np.array(constants.GROWTH_STRIDES)


class Growth(NamedTuple):
    """Arrays of shape (nodes, checks), for the time scale with the highest score."""

    scores: np.ndarray
    rate_per_second: np.ndarray  # of the memory in use, in the metric's unit
    seconds_to_full: np.ndarray  # NaN where the capacity is unknown


def measure_growth(checks: Checks, observation: Observation, state: ReferenceState) -> Growth:
    """Score the rise from the stored levels to the current one, at each stride.

    A rise counts if it is steady, and either the memory is about to run out, or the job's other nodes do not
    follow it. With no peers to show that, the level must have been flat earlier in the job.
    Applications that grow from
    their start and then level off are common; see `EXHAUSTION_HORIZON_US`.
    """
    current = _get_current_levels(checks, observation)[:, None]  # the second axis is the stride from here on
    history = state.growth_levels
    points = np.concatenate([history, np.broadcast_to(current[:, None], history[:, :, :1].shape)], axis=2)
    increments = np.diff(points, axis=2)
    # The median increment ignores a step, and one release of memory by another process.
    typical = np.median(increments, axis=2)
    rise = np.minimum(typical * increments.shape[2], 2 * (current - history[:, :, 0]))
    span_us = np.maximum(observation.start_us - state.growth_times_us[:, :, :1], 1)
    rate_per_us = typical * increments.shape[2] / span_us
    is_pause = increments < constants.GROWTH_STEADINESS * typical[:, :, None]
    is_steady = (is_pause.sum(axis=2) <= np.where(span_us > constants.FAST_GROWTH_US, 1, 2)) & ~is_pause[
        :, :, -1
    ]
    continues = ~is_pause[:, :, -2:].all(axis=2) & (increments[:, :, -1] > -rise / 2)

    # A sawtooth returns to a level that it had just before this span, or earlier in the job.
    is_earlier = state.growth_times_us[:, 1:] < state.growth_times_us[:, :-1, :1]
    earlier_peak = np.full_like(rise, np.nan)
    earlier_peak[:, :-1] = np.fmax.reduce(np.where(is_earlier[..., None], history[:, 1:], np.nan), axis=2)
    is_parallel = (observation.context == JobContext.PARALLEL_JOB)[:, None, None]
    is_slow = span_us > constants.FAST_GROWTH_US
    is_below_job_peak = current < state.released_level[:, None] + rise / 4
    is_recurrence = (current < earlier_peak + rise / 4) | ((is_parallel | is_slow) & is_below_job_peak)

    known_capacity = observation.capacity[:, None, checks.columns]
    headroom = np.maximum(np.where(checks.sign > 0, known_capacity - current, -current), 0)
    capacity = _estimate_capacity(checks, observation, state)[:, None]
    is_nearly_full = np.where(
        np.isnan(headroom),
        current >= constants.NEARLY_FULL_FRACTION * capacity,
        headroom < rate_per_us * constants.EXHAUSTION_HORIZON_US,
    )
    peers = observation.peers
    edge = np.where(
        checks.sign > 0, peers.upper[:, -1:, checks.columns], -peers.lower[:, -1:, checks.columns]
    )
    peers_follow = is_parallel & (current - edge < rise / 2)
    offset_change = observation.signals[:, Signal.PEER_OFFSET, -1] - state.level[:, Signal.PEER_OFFSET]
    leaves_peers = offset_change[:, None, checks.columns] * checks.sign > rise / 4
    was_flat = 2 * state.longest_plateau_us[:, None] >= span_us
    was_flat |= (
        current - state.long_plateau_level[:, None]
        > constants.SLOW_GROWTH_FACTOR * checks.of_capacity * capacity
    )
    is_new = leaves_peers | (was_flat & ~peers_follow)

    was_raised = state.anomalous_windows[:, None, checks.columns] > 0
    qualifies = is_steady & ~is_recurrence & (is_new | is_nearly_full)
    min_fraction = checks.of_capacity * np.clip(
        span_us / constants.FAST_GROWTH_US, 1, constants.SLOW_GROWTH_FACTOR
    )
    # A ramp that began in the start-up counts only if it goes on well after it.
    qualifies &= (observation.start_us >= state.settled_us + constants.JOB_STARTUP_US // 2)[:, None, None]
    scores = np.minimum(rise / min_fraction, rate_per_us * constants.MAX_TIME_TO_FULL_US) / capacity
    # Memory that is back at the level of the node's last healthy window is not growing.
    retained = compute_block_means(
        decode_retained_windows(state, checks.columns, observation.series.shape[2])
    )
    has_returned = current <= retained[:, -1:] * checks.sign
    scores = np.where((qualifies | (was_raised & continues)) & ~has_returned & (scores > 0), scores, 0)

    best = np.minimum(scores, 1).argmax(axis=1, keepdims=True)  # the shortest span that suffices
    rate = np.take_along_axis(rate_per_us, best, axis=1)[:, 0] * SECOND_US
    return Growth(scores.max(axis=1).astype(np.float32), rate, headroom[:, 0] / rate)


def record_levels(checks: Checks, observation: Observation, state: ReferenceState) -> None:
    """From the start of the job, track plateaus and append to the rings that are due."""
    current, start_us = _get_current_levels(checks, observation), observation.start_us
    tolerance = checks.of_capacity * _estimate_capacity(checks, observation, state) / 4
    is_in_job = np.isfinite(current) & (start_us >= state.settled_us - constants.JOB_STARTUP_US)[:, None]
    restarts = is_in_job & ~(current <= state.plateau_level + tolerance)
    state.plateau_level[restarts], state.plateau_start_us[restarts] = current[restarts], start_us
    is_long = is_in_job & (start_us - state.plateau_start_us >= constants.LONG_PLATEAU_US)
    state.long_plateau_level[is_long] = state.plateau_level[is_long]
    is_released = is_in_job & (current < state.plateau_level - 4 * tolerance)
    state.released_level[is_released] = state.plateau_level[is_released]
    np.maximum(
        state.longest_plateau_us,
        start_us - state.plateau_start_us,
        out=state.longest_plateau_us,
        where=is_in_job,
    )

    is_present = is_in_job.any(axis=1)
    is_settled = start_us >= state.settled_us
    # A longer ring would still hold the start-up's ramp when it is first scored.
    is_due = np.where(is_settled[:, None], state.growth_windows[:, None] % _STRIDES == 0, _STRIDES == 1)
    rows, strides = np.nonzero(is_due & is_present[:, None])
    for ring, newest in ((state.growth_levels, current[rows]), (state.growth_times_us, start_us)):
        ring[rows, strides, :-1] = ring[rows, strides, 1:]
        ring[rows, strides, -1] = newest
    state.growth_windows += is_present & is_settled


def _get_current_levels(checks: Checks, observation: Observation) -> np.ndarray:
    """Return (nodes, checks): the newest segment, signed so that it rises as memory fills."""
    return observation.segments[:, -1, checks.columns] * checks.sign


def _estimate_capacity(checks: Checks, observation: Observation, state: ReferenceState) -> np.ndarray:
    known = observation.capacity[:, checks.columns]
    return np.where(np.isnan(known), state.cluster_peak[:, checks.columns], known)
