"""Faults that need no reference level: errors, lost devices, reboot loops and stale readings."""

import numpy as np

from stream_explainer.detection.references import constants
from stream_explainer.detection.references.checks import Checks, ScoredMetrics
from stream_explainer.detection.references.observation import Observation, compute_block_means
from stream_explainer.detection.references.state import ReferenceState
from stream_explainer.telemetry.catalog.metric_info import MetricInfo

CERTAIN_SCORE = np.float32(9)  # these signals are present or absent; this is a probability of 0.9


def score_errors(
    checks: Checks, metrics: ScoredMetrics, observation: Observation, state: ReferenceState
) -> np.ndarray:
    """Return (nodes, checks) scores: an error counter rose, or a code or a harmful bit is set."""
    scores = np.zeros((len(state.job), len(checks)), np.float32)
    for check, column in enumerate(checks.columns):
        series = observation.series[:, column]
        rows = np.flatnonzero((series != 0).any(axis=1) & np.isfinite(series[:, 0]))
        if len(rows):
            is_error = _find_error_steps(series[rows], metrics.infos[column])
            segment_count = (compute_block_means(is_error[:, None]) > 0).sum(axis=(1, 2))
            scores[rows, check] = CERTAIN_SCORE * (segment_count >= checks.segments[check])
    return scores


def _find_error_steps(series: np.ndarray, info: MetricInfo) -> np.ndarray:
    if info.kind == "bit_mask":
        is_error = np.clip(series, 0, 2**62).astype(np.int64) & (info.harmful_bits or -1) != 0
    elif info.kind == "error_code":
        is_error = ~np.isin(series, list(info.benign_codes))
    else:
        return series > 0
    return is_error & (is_error.sum(axis=1, keepdims=True) > 1)  # one reading alone is a glitch


def score_absences(
    checks: Checks, metrics: ScoredMetrics, observation: Observation, state: ReferenceState
) -> np.ndarray:
    """Return (nodes, checks) scores: a device that used to report is missing while a sibling reports."""
    is_missing = np.isnan(observation.segments[:, -1])
    has_sibling = np.zeros_like(is_missing)
    for family in metrics.gpu_families:
        has_sibling[:, family] = ~is_missing[:, family].all(axis=1, keepdims=True)
    was_present = np.isfinite(state.cluster_peak)
    return CERTAIN_SCORE * (is_missing & has_sibling & was_present)[:, checks.columns]


def count_reboots(
    checks: Checks, observation: Observation, state: ReferenceState
) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's uptime in seconds, and its reboots since it was last up for long."""
    if not len(checks):
        return state.uptime_seconds, state.reboot_count
    latest = np.fmax.reduce(observation.series[:, checks.columns, -1], axis=1)
    uptime = np.where(np.isnan(latest), state.uptime_seconds, latest)
    count = state.reboot_count + (uptime < state.uptime_seconds)
    return uptime, np.where(uptime < constants.REBOOT_LOOP_UPTIME_SECONDS, count, 0)


def score_reboots(
    checks: Checks, metrics: ScoredMetrics, observation: Observation, state: ReferenceState
) -> np.ndarray:
    """Return (nodes, checks) scores: the node has rebooted repeatedly."""
    is_looping = count_reboots(checks, observation, state)[1] >= constants.REBOOT_LOOP_COUNT
    return CERTAIN_SCORE * (is_looping[:, None] & np.isfinite(observation.segments[:, -1, checks.columns]))


def find_varying_columns(series: np.ndarray) -> np.ndarray:
    """Return (nodes, columns): whether each of `series`, (nodes, columns, steps), changes in the window."""
    return (series[..., 1:] != series[..., :1]).any(axis=2) & np.isfinite(series[..., 0])


def score_staleness(observation: Observation, state: ReferenceState) -> np.ndarray:
    """Return (nodes, columns) scores: no reading changes, on a node where several always did.

    The score goes to the first metric that varied in the retained window, since one live series refutes it.
    """
    scores = np.zeros(state.cluster_peak.shape, np.float32)
    segments = observation.segments
    is_flat = ~((segments[:, 0] != segments[:, 2]) & np.isfinite(segments[:, 0])).any(axis=1)
    rows = np.flatnonzero(is_flat & (state.varying_windows >= constants.MIN_VARYING_WINDOWS))
    if len(rows):
        used_to_vary = np.ptp(state.retained_codes[rows], axis=1) > 0
        used_to_vary &= np.isfinite(segments[rows, 0]) & (segments[rows, 0] != 0)
        is_stale = ~find_varying_columns(observation.series[rows]).any(axis=1) & (
            used_to_vary.sum(axis=1) > 1
        )
        scores[rows, used_to_vary.argmax(axis=1)] = CERTAIN_SCORE * is_stale
    return scores
