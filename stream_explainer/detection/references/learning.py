"""How a node's state follows its windows: before they are scored, and after."""

import numpy as np

from stream_explainer.detection.references import constants, health_signals
from stream_explainer.detection.references.baselines import update_baselines
from stream_explainer.detection.references.checks import ScoredMetrics
from stream_explainer.detection.references.envelope import compute_sustained_extremes, update_envelope
from stream_explainer.detection.references.growth import record_levels
from stream_explainer.detection.references.late_peers import record_segments
from stream_explainer.detection.references.observation import Observation
from stream_explainer.detection.references.retained_window import retain_windows
from stream_explainer.detection.references.rules import Statistic
from stream_explainer.detection.references.scoring import MetricScores, RuleScorer
from stream_explainer.detection.references.state import (
    NEVER,
    JobEvidence,
    ReferenceState,
    Signal,
    round_to_bfloat16,
)
from stream_explainer.jobs.job_codes import NO_JOB, UNKNOWN_JOB, has_job
from stream_explainer.telemetry.schema import Schema


def record_job_changes(
    state: ReferenceState, jobs: np.ndarray, start_us: int, schema: Schema, metrics: ScoredMetrics
) -> None:
    """Record each node's job, and reset the workload baselines of the nodes whose job has changed."""
    evidence = np.where(has_job(jobs), JobEvidence.ON_NODE, JobEvidence.IN_STREAM * has_job(jobs).any())
    state.job_evidence[:] = np.maximum(state.job_evidence, evidence)
    rows = np.flatnonzero(state.job != jobs)
    if not len(rows):
        return
    is_first_seen_idle = (state.job[rows] == NEVER) & (jobs[rows] == NO_JOB) & has_job(jobs).any()
    _begin_startup(state, rows, start_us, schema)
    state.settled_us[rows[is_first_seen_idle]] = NEVER
    state.job[rows], state.released_level[rows] = jobs[rows], np.nan
    follows_job = ~metrics.is_job_independent
    for array, empty in (
        (state.level, np.nan),
        (state.baseline_windows, 0),
        (state.envelope, np.nan),
        (state.envelope_windows, 0),
        (state.peaks, np.nan),
        (state.peak_hours, 0),
        (state.anomalous_windows, 0),
    ):
        array[rows] = np.where(follows_job, empty, array[rows])
    state.level[rows, Signal.PEER_OFFSET], state.baseline_windows[rows, Signal.PEER_OFFSET] = np.nan, 0


def record_inferred_job_changes(
    state: ReferenceState, segments: np.ndarray, start_us: int, schema: Schema, metrics: ScoredMetrics
) -> None:
    """Begin a start-up on nodes with no job id whose load or memory shows that other work has begun.

    Without this, every program that allocates its memory would look like a leak. Envelopes are kept.
    """
    is_unknown = (state.job == UNKNOWN_JOB) | (state.job_evidence == JobEvidence.NONE)
    rows = np.flatnonzero(is_unknown & ~state.anomalous_windows.any(axis=1))
    level, newest = state.level[rows, Signal.OWN], segments[rows, -1]
    is_large = newest > state.cluster_peak[rows] / constants.INFERRED_JOB_FACTOR
    has_started = metrics.is_work & is_large & (newest > constants.INFERRED_JOB_FACTOR * level)
    has_ended = metrics.is_memory & (metrics.polarity > 0) & (constants.INFERRED_JOB_FACTOR * newest < level)
    rows = rows[(has_started | has_ended).any(axis=1)]
    _begin_startup(state, rows, start_us, schema)
    follows_job = metrics.is_load | metrics.is_memory
    state.level[rows] = np.where(follows_job, np.nan, state.level[rows])
    state.baseline_windows[rows] = np.where(follows_job, 0, state.baseline_windows[rows])


def _begin_startup(state: ReferenceState, rows: np.ndarray, start_us: int, schema: Schema) -> None:
    """Start the growth history of `rows` again. Their work changed in the last hop of this window."""
    change_us = start_us + schema.duration_us - schema.hop * schema.interval_us // 2
    state.settled_us[rows] = change_us + constants.JOB_STARTUP_US
    state.growth_levels[rows], state.growth_windows[rows] = np.nan, 0
    state.plateau_level[rows], state.long_plateau_level[rows] = np.nan, np.nan
    state.longest_plateau_us[rows] = 0


def update_cluster_peaks(
    state: ReferenceState, segments: np.ndarray, node_types: np.ndarray, metrics: ScoredMetrics
) -> None:
    """Estimate unknown capacities by the highest level seen on the node, or on two of its type at once."""
    columns = np.flatnonzero(metrics.needs_cluster_peak)
    peaks = segments[..., columns].min(axis=1)
    for node_type in np.flatnonzero(np.bincount(node_types) > 1):
        levels = peaks[node_types == node_type]
        second_highest = -np.partition(-levels, 1, axis=0)[1]  # NaN sorts last
        peaks[node_types == node_type] = np.where(second_highest > levels, second_highest, levels)
    state.cluster_peak[:, columns] = np.fmax(state.cluster_peak[:, columns], round_to_bfloat16(peaks))


def learn_from_windows(
    state: ReferenceState, observation: Observation, scores: MetricScores, scorer: RuleScorer, schema: Schema
) -> None:
    """Update `state` with the windows that were just scored."""
    metrics, start_us = scorer.metrics, observation.start_us
    is_raised, is_harmful = scores.is_raised, scores.is_harmful
    is_settled = start_us >= state.settled_us
    is_in_job = start_us >= state.settled_us - constants.JOB_STARTUP_US
    is_frozen = is_raised | (~is_in_job[:, None] & ~metrics.is_job_independent)
    # A stalled node cools. If that became its baseline, its recovery would look like overheating.
    is_frozen |= metrics.is_thermal & (is_harmful & metrics.is_load).any(axis=1, keepdims=True)
    # While a job's peers are missing, nothing says that a shift is the application's.
    lacks_peers = np.isnan(observation.signals[:, Signal.PEER_OFFSET, 0]) & np.isfinite(
        state.level[:, Signal.PEER_OFFSET]
    )
    is_suspect = (scores.scores > constants.RELEASE_SCORE) | lacks_peers

    state.uptime_seconds[:], state.reboot_count[:] = health_signals.count_reboots(
        scorer.checks[Statistic.REBOOTS], observation, state
    )
    _retain_stable_windows(state, observation, scores, schema)
    extremes = compute_sustained_extremes(observation, metrics.counts_bursts)
    extremes = np.where(is_settled[:, None, None] | metrics.is_job_independent, extremes, np.nan)
    update_envelope(state, extremes, is_raised, is_harmful)
    # A baseline from the start-up is kept only if it is quiet. Any other starts again when that ends.
    has_just_settled = is_settled & (state.last_start_us < state.settled_us)
    is_noisy = constants.NOISE_MULTIPLE * state.noise > scores.min_effect[:, None]
    state.level[
        is_noisy & (has_just_settled[:, None] & ~is_frozen & ~metrics.is_job_independent)[:, None]
    ] = np.nan
    update_baselines(
        state, observation.signals, scores.min_effect, is_suspect, is_frozen, schema.hop * schema.interval_us
    )
    record_levels(scorer.checks[Statistic.GROWTH], observation, state)
    varies = health_signals.find_varying_columns(observation.series).any(axis=1)
    state.varying_windows[:] = np.where(
        is_raised.any(axis=1), state.varying_windows, (state.varying_windows + 1) * varies
    )
    is_missing = np.isnan(observation.segments[:, 0]) & ~is_raised
    counts = (np.minimum(state.anomalous_windows, 2**16 - 2) + 1) * is_raised
    state.anomalous_windows[:] = np.where(is_missing, state.anomalous_windows, counts)
    record_segments(state, observation.segments, start_us, schema, metrics)
    state.last_start_us[:], state.absent_us[:] = start_us, 0


def _retain_stable_windows(
    state: ReferenceState, observation: Observation, scores: MetricScores, schema: Schema
) -> None:
    """Replace a retained window by this one if it is healthy, and shows no onset of a change."""
    start_us, newest = observation.start_us, observation.segments[:, -1]
    tolerance = np.maximum(scores.min_effect, constants.NOISE_MULTIPLE * state.noise[:, Signal.OWN])
    has_onset = (np.abs(newest - state.level[:, Signal.OWN]) > tolerance / 2).any(axis=1)
    is_incomplete = (np.isnan(newest) & np.isfinite(state.retained_range[:, 0])).any(axis=1)
    is_unstable = has_onset | is_incomplete | (scores.scores > constants.RELEASE_SCORE).any(axis=1)
    age_us = start_us - state.retained_start_us
    is_outdated = (state.retained_start_us < state.settled_us) | (
        age_us >= constants.MAX_RETAINED_WINDOWS * schema.duration_us
    )
    is_due = is_outdated | (~is_unstable & (age_us >= schema.duration_us))
    # Level rules do not apply in a start-up, so its windows serve only where the job has none better.
    is_first_of_job = (state.retained_job != state.job) & (
        start_us >= state.settled_us - constants.JOB_STARTUP_US
    )
    is_due &= (start_us >= state.settled_us) | is_first_of_job | (state.retained_start_us == NEVER)
    is_healthy = ~scores.is_raised.any(axis=1) & (
        (state.reboot_count == 0) | (state.retained_start_us == NEVER)
    )
    if len(rows := np.flatnonzero(is_due & is_healthy)):
        retain_windows(state, rows, observation.series, start_us)
