"""Candidate distractors for one node, from each reference of the reference detector."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stream_explainer.detection.references.detector import ScoredGroup
from stream_explainer.detection.references.retained_window import decode_retained_windows
from stream_explainer.detection.references.rules import RULES, Comparison, JobContext, Statistic
from stream_explainer.detection.references.state import NEVER, Signal
from stream_explainer.explain.reference_evidence import ReferenceKind
from stream_explainer.jobs.job_codes import has_job
from stream_explainer.telemetry.windows import Windows


class ReferenceWindow(NamedTuple):
    """A candidate distractor, and the (references, columns) `levels` of its reference."""

    kind: ReferenceKind
    window: Windows
    levels: np.ndarray
    peer_count: int = 0


def iterate_distractors(group: ScoredGroup, row: int, raised: np.ndarray) -> Iterator[ReferenceWindow]:
    """Yield distractors for the node `row`, starting with the reference of its first rule.

    `raised` holds its raised columns, with the cause first.
    """
    metrics, lead = group.scorer.metrics, raised[0]
    rule = RULES[group.scores.rule_indices[row, lead]]
    jobs = group.windows.jobs
    is_peer = group.observation.peers.key == group.observation.peers.key[row]
    peers = _iterate_peers(
        group, row, raised, is_peer, "job_peers" if has_job(jobs[row]) else "cluster_peers"
    )
    history = _iterate_history(group, row)
    if metrics.is_fan[lead] and Comparison.DEVICE_CHANGE in rule.comparisons:
        yield from _iterate_devices(group, row, lead)
    # Hardware readings differ from node to node, so a peer's level would misstate the size of the change.
    is_workload = not (metrics.is_thermal[lead] or metrics.is_job_independent[lead])
    is_parallel = group.observation.context[row] == JobContext.PARALLEL_JOB
    prefers_peers = is_workload and (is_parallel or rule.comparisons == Comparison.PEER_DISTANCE)
    for source in (
        (peers, history) if prefers_peers and rule.statistic is Statistic.LEVEL else (history, peers)
    ):
        yield from source
    yield from _iterate_peers(group, row, raised, np.ones_like(is_peer), "cluster_peers")


def compute_recent_levels(segments: np.ndarray) -> np.ndarray:
    """Reduce (..., segments, columns) to the mean of the last two segments, which every level rule reads."""
    return segments[..., 1:, :].mean(axis=-2, dtype=np.float64)


def _iterate_peers(
    group: ScoredGroup, row: int, raised: np.ndarray, is_peer: np.ndarray, kind: ReferenceKind
) -> Iterator[ReferenceWindow]:
    """Yield the healthy peers nearest to the peer median and to the node's baseline, then the farthest."""
    segments = group.observation.segments
    rows = np.flatnonzero(is_peer & group.is_healthy & np.isfinite(segments[:, 0, raised]).all(axis=1))
    if not len(rows):
        return
    levels = compute_recent_levels(segments[rows])
    lead_levels, baseline = levels[:, raised[0]], group.state.level[row, Signal.OWN, raised[0]]
    sign = RULES[group.scores.rule_indices[row, raised[0]]].sign * group.scorer.metrics.polarity[raised[0]]
    ranks = [np.abs(lead_levels - np.median(lead_levels))]
    ranks += [np.abs(lead_levels - baseline)] * int(np.isfinite(baseline)) + [sign * lead_levels]
    for nearest in dict.fromkeys(int(rank.argmin()) for rank in ranks):
        yield ReferenceWindow(kind, group.windows[rows[[nearest]]], levels, int(is_peer.sum()) - 1)


def _iterate_history(group: ScoredGroup, row: int) -> Iterator[ReferenceWindow]:
    state, own = group.state, group.windows[np.array([row])]
    if state.retained_start_us[row] == NEVER:
        return
    series = decode_retained_windows(
        state.select_rows(np.array([row])), np.arange(len(group.scorer.metrics)), own.values.shape[2]
    )[0]
    values = np.full_like(own.values, np.nan)
    values[0, group.scorer.metrics.indices] = series
    jobs = state.retained_job[[row]]
    window = Windows(
        own.nodes, state.retained_start_us[[row]], jobs, has_job(jobs).astype(np.float32), values
    )
    yield ReferenceWindow("node_history", window, series.mean(axis=1, dtype=np.float64)[None])


def _iterate_devices(group: ScoredGroup, row: int, lead: int) -> Iterator[ReferenceWindow]:
    """Yield the node's window with the raised devices of a family replaced by the median healthy device."""
    metrics, is_raised = group.scorer.metrics, group.scores.scores[row] > 1
    family = next(family for family in metrics.device_families if lead in family)
    levels = compute_recent_levels(group.observation.segments[row])
    siblings = family[~is_raised[family] & np.isfinite(levels[family])]
    if len(siblings):
        median_sibling = siblings[np.argsort(levels[siblings], kind="stable")[len(siblings) // 2]]
        replaced, window = family[is_raised[family]], group.windows[np.array([row])]
        window.values[0, metrics.indices[replaced]] = window.values[0, metrics.indices[median_sibling]]
        sibling_levels = np.tile(levels, (len(siblings), 1))
        sibling_levels[:, replaced] = levels[siblings, None]
        yield ReferenceWindow("node_devices", window, sibling_levels)
