"""A group of windows reduced to what the rules read."""

from dataclasses import dataclass

import numpy as np

from stream_explainer.detection.references.checks import ScoredMetrics
from stream_explainer.detection.references.constants import MAX_MAGNITUDE, MIN_GROUP_SIZE, SEGMENT_COUNT
from stream_explainer.detection.references.peers import PeerSummary
from stream_explainer.detection.references.rules import JobContext
from stream_explainer.detection.references.state import JobEvidence, ReferenceState, Signal
from stream_explainer.jobs.job_codes import NO_JOB, has_job


@dataclass(frozen=True, eq=False)
class Observation:
    """The windows of some nodes, all with one start, beside their references."""

    start_us: int
    series: np.ndarray  # (nodes, columns, steps)
    signals: np.ndarray  # (nodes, signals, segments, columns); NaN where a signal does not exist
    peers: PeerSummary
    context: np.ndarray  # (nodes,) `JobContext` values
    capacity: np.ndarray  # (nodes, columns); NaN where unknown

    @property
    def segments(self) -> np.ndarray:
        """(nodes, segments, columns): the mean of each third of the window."""
        return self.signals[:, Signal.OWN]


def select_series(values: np.ndarray, metrics: ScoredMetrics) -> np.ndarray:
    """Return the scored metrics of `values`, (nodes, metrics, steps), clipped so that no sum overflows."""
    series = values[:, metrics.indices].astype(np.float32, copy=False)
    return np.clip(series, -MAX_MAGNITUDE, MAX_MAGNITUDE, out=series)


def compute_block_means(series: np.ndarray, block_count: int = SEGMENT_COUNT) -> np.ndarray:
    """Reduce (nodes, columns, steps) to (nodes, `block_count`, columns): means of consecutive steps.

    >>> compute_block_means(np.float32([[[1, 3, 5, 7, 9, 11]]])).ravel().tolist()
    [2.0, 6.0, 10.0]
    """
    if block_count == series.shape[2]:
        return np.ascontiguousarray(series.transpose(0, 2, 1), np.float32)
    edges = np.arange(block_count + 1) * series.shape[2] // block_count
    sums = np.add.reduceat(series, edges[:-1], axis=2, dtype=np.float64)
    return np.ascontiguousarray((sums / np.maximum(np.diff(edges), 1)).transpose(0, 2, 1), np.float32)


def build_observation(
    start_us: int,
    values: np.ndarray,
    series: np.ndarray,
    segments: np.ndarray,
    peers: PeerSummary,
    state: ReferenceState,
    metrics: ScoredMetrics,
) -> Observation:
    """Combine windows with their references. `values` has all the schema's metrics, `series` the scored."""
    context = np.select(
        [
            has_job(state.job) & (peers.group_size >= MIN_GROUP_SIZE),
            has_job(state.job),
            (state.job == NO_JOB) & (state.job_evidence == JobEvidence.ON_NODE),
            (state.job == NO_JOB) & (state.job_evidence == JobEvidence.IN_STREAM),
        ],
        [JobContext.PARALLEL_JOB, JobContext.SMALL_JOB, JobContext.VACATED, JobContext.IDLE],
        JobContext.UNKNOWN,
    )
    signals = np.full((len(segments), len(Signal), *segments.shape[1:]), np.nan, np.float32)
    signals[:, Signal.OWN] = segments
    in_parallel_job = (context == JobContext.PARALLEL_JOB)[:, None, None]
    signals[:, Signal.PEER_OFFSET] = np.where(in_parallel_job, segments - peers.median, np.nan)
    offsets = signals[:, Signal.DEVICE_OFFSET]
    for family in metrics.device_families:
        offsets[..., family] = segments[..., family] - _compute_median_of_others(segments[..., family])
    # What a job's nodes send to each other they also receive, so this sum is its traffic with the outside.
    ends, other_ends = metrics.traffic_pairs.ravel(), metrics.traffic_pairs[:, ::-1].ravel()
    external = segments[..., ends] + peers.others_total[..., ends] - peers.others_total[..., other_ends]
    offsets[..., ends] = np.where(in_parallel_job, external, np.nan)

    capacity = np.tile(metrics.fixed_capacity, (len(segments), 1))
    for column, source, factor in metrics.capacity_sources:
        capacity[:, column] = np.minimum(values[:, source, -1], MAX_MAGNITUDE / factor) * factor
    return Observation(start_us, series, signals, peers, context, np.where(capacity > 0, capacity, np.nan))


def _compute_median_of_others(values: np.ndarray) -> np.ndarray:
    """For each entry of the last axis, return the median of the other entries that are not NaN."""
    order = np.argsort(values, axis=-1, kind="stable")
    ordered, ranks = np.take_along_axis(values, order, axis=-1), np.argsort(order, axis=-1)
    other_count = np.isfinite(values).sum(axis=-1, keepdims=True) - 1
    middles = (np.maximum(middle, 0) for middle in ((other_count - 1) // 2, other_count // 2))
    low, high = (np.take_along_axis(ordered, middle + (middle >= ranks), axis=-1) for middle in middles)
    return (low + high) / 2
