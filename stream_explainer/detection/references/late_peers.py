"""Peers for a node whose window closes after its job's other windows, such as after a gap in its rows."""

import numpy as np

from stream_explainer.detection.references.checks import ScoredMetrics
from stream_explainer.detection.references.constants import MAX_PEER_LAG_WINDOWS, SEGMENT_COUNT
from stream_explainer.detection.references.state import ReferenceState, round_to_bfloat16
from stream_explainer.jobs.job_codes import has_job
from stream_explainer.telemetry.schema import Schema


def record_segments(
    state: ReferenceState, segments: np.ndarray, start_us: int, schema: Schema, metrics: ScoredMetrics
) -> None:
    """Append a window's (nodes, segments, columns) `segments` to `state.recent_segments`."""
    recent = state.recent_segments
    is_consecutive = (start_us - state.last_start_us == schema.hop * schema.interval_us)[:, None, None]
    recent[:, :MAX_PEER_LAG_WINDOWS] = np.where(
        is_consecutive, recent[:, 1 : MAX_PEER_LAG_WINDOWS + 1], np.nan
    )
    recent[:, MAX_PEER_LAG_WINDOWS:] = np.where(
        metrics.is_shared_with_late_peers, round_to_bfloat16(segments), np.nan
    )


def find_earlier_peers(
    table: ReferenceState, jobs: np.ndarray, start_us: int, schema: Schema
) -> tuple[np.ndarray, np.ndarray]:
    """Return the segments and jobs of the nodes in `table` that run one of `jobs` and are past `start_us`."""
    lags, remainders = np.divmod(table.last_start_us - start_us, schema.hop * schema.interval_us)
    # Earlier windows can be rebuilt from segments only if a hop is one segment, as it is by default.
    max_lag = MAX_PEER_LAG_WINDOWS if schema.hop * SEGMENT_COUNT == schema.length else 0
    rows = np.flatnonzero((lags >= 0) & (lags <= max_lag) & (remainders == 0))
    rows = rows[np.isin(table.job[rows], jobs[has_job(jobs)])]
    indices = MAX_PEER_LAG_WINDOWS - lags[rows, None] + np.arange(SEGMENT_COUNT)
    return table.recent_segments[rows[:, None], indices], table.job[rows]
