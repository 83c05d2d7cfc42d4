"""Order statistics of each metric over the nodes that share a job, or else a type and a state."""

from dataclasses import dataclass

import numpy as np

from stream_explainer.detection.references import constants
from stream_explainer.detection.references.checks import ScoredMetrics
from stream_explainer.detection.references.state import NodeArrays
from stream_explainer.jobs.job_codes import has_job


@dataclass(eq=False)
class PeerSummary(NodeArrays):
    """For each node, statistics of its group. NaN where too few nodes have the metric."""

    key: np.ndarray  # (nodes,) from `compute_peer_keys`
    group_size: np.ndarray  # (nodes,)
    median: np.ndarray  # (nodes, segments, columns): of the other nodes
    upper: np.ndarray  # the level that a third of a job, or a tenth of other nodes, reaches
    lower: np.ndarray
    others_total: np.ndarray  # the sum over the other nodes


def compute_node_types(segments: np.ndarray, metrics: ScoredMetrics) -> np.ndarray:
    """Number the nodes' hardware types from 0. Nodes of one type have equal capacities, to about 20%."""
    capacities = segments[:, -1, metrics.defines_node_type]
    if not capacities.size:
        return np.zeros(len(segments), np.int64)
    classes = np.nan_to_num(np.rint(4 * np.log2(capacities)), nan=-1, neginf=-1)
    return np.unique(classes, axis=0, return_inverse=True)[1].ravel()


def compute_peer_keys(jobs: np.ndarray, node_types: np.ndarray) -> np.ndarray:
    """Return equal keys for peers: the job code, or a negative key for each type of idle or unknown node."""
    return np.where(has_job(jobs), jobs, jobs - 1 - 2 * node_types)


def summarize_peers(segments: np.ndarray, keys: np.ndarray) -> PeerSummary:
    """Summarize `segments`, of shape (nodes, segments, columns), over the nodes with equal `keys`.

    Groups of equal size are sorted in one call, so the number of calls does not grow with the job count.
    """
    _, groups, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    summary = PeerSummary(keys, sizes[groups], *np.full((4, *segments.shape), np.nan, np.float32))
    by_group = np.argsort(groups, kind="stable")
    for size in np.unique(sizes[sizes >= constants.MIN_GROUP_SIZE]):
        rows = by_group[summary.group_size[by_group] == size].reshape(-1, size)
        members = segments[rows]
        ordered = np.sort(members, axis=1)  # NaN sorts last
        counts = np.isfinite(ordered).sum(axis=1, keepdims=True)
        ordered[:] = np.where(counts >= constants.MIN_GROUP_SIZE, ordered, np.nan)
        divisor = np.where(
            has_job(keys[rows[:, :1, None, None]]), constants.JOB_PEER_DIVISOR, constants.CLUSTER_PEER_DIVISOR
        )
        outer = np.clip((counts + 1) // divisor, 1, size - 1)
        middles = (counts - 2) // 2, (counts - 1) // 2  # of the others, as ranks among the others
        ranks = np.concatenate([*middles, middles[0] + 1, middles[1] + 1, counts - 1 - outer, outer], axis=1)
        picked = np.take_along_axis(ordered, np.clip(ranks, 0, size - 1), axis=1)[:, :, None].swapaxes(0, 1)
        # A node at or below a rank shifts the others by one. It must not move its own reference.
        low, high = (np.where(members <= picked[i], picked[i + 2], picked[i]) for i in (0, 1))
        summary.median[rows] = (low + high) / 2
        summary.upper[rows], summary.lower[rows] = picked[4], picked[5]
        summary.others_total[rows] = np.nansum(ordered, axis=1, keepdims=True, dtype=np.float64) - members
    return summary
