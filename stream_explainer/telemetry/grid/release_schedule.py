"""Which pending outputs of a grid form a group, and in which order the groups are released.

Outputs with one start and kind form a group. Its deadline is one lateness after the median of the times at
which its members closed, so one node whose clock runs ahead cannot split the group. Outputs that close
after the deadline, such as the windows of a node whose clock runs behind, form the next group.

Groups are released in order of their deadlines. All of this is computed from record times, so neither batch
size nor partitioning affects it. A deadline is not awaited once every active node has closed the window.
"""

import heapq
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import NamedTuple

import numpy as np

MAX_LEAD_LATENESSES = 2
"""A correct source delivers no record past its watermark plus this multiple of the lateness."""


class OutputKind(IntEnum):
    """In the order of release within one start.

    A window that timed out closes about one lateness after the complete ones, so a small delay would move
    it across their deadline. It is therefore never in their group.
    """

    ACTIVATION = 0
    COMPLETE_WINDOW = 1
    TIMED_OUT_WINDOW = 2
    NODE_TIMEOUT = 3


class PendingOutputs(NamedTuple):
    """Arrays of shape (outputs,). Within a node, `closed_us` does not decrease as start and kind rise."""

    nodes: np.ndarray
    starts_us: np.ndarray
    kinds: np.ndarray
    closed_us: np.ndarray


@dataclass(frozen=True)
class GridPosition:
    """How far a grid has advanced, and its time limits."""

    watermark_us: int
    open_start_us: int  # no node that is sending will close a window with an earlier start
    lateness_us: int
    timeout_us: int


def schedule_groups(pending: PendingOutputs, position: GridPosition, final: bool) -> Iterator[np.ndarray]:
    """Yield the indices of each group that is due, in order. With `final`, all are due."""
    ranks = pending.starts_us * len(OutputKind) + pending.kinds
    order = np.lexsort((pending.closed_us, ranks))
    distinct_ranks, offsets = np.unique(ranks[order], return_index=True)
    waiting_ranks = distinct_ranks.tolist()
    queues = dict(zip(waiting_ranks, np.split(order, offsets[1:]), strict=True))  # each by closing time
    deadlines_us = {
        rank: _compute_deadline_us(pending.closed_us[queue], position.lateness_us)
        for rank, queue in queues.items()
    }
    heap = sorted((deadline_us, rank) for rank, deadline_us in deadlines_us.items())
    is_overdue = _find_overdue_outputs(pending, position)

    def pop_members(rank: int, deadline_us: int) -> np.ndarray:
        count = np.searchsorted(pending.closed_us[queues[rank]], deadline_us, "right")
        members, queues[rank] = queues[rank][:count], queues[rank][count:]
        if not len(queues[rank]):
            del deadlines_us[rank], waiting_ranks[bisect_left(waiting_ranks, rank)]
        elif count:
            deadlines_us[rank] = _compute_deadline_us(pending.closed_us[queues[rank]], position.lateness_us)
            heapq.heappush(heap, (deadlines_us[rank], rank))
        return members

    while heap:
        deadline_us, rank = heapq.heappop(heap)
        if deadlines_us.get(rank) != deadline_us:
            continue
        first = queues[rank][0]
        is_complete = pending.starts_us[first] < position.open_start_us
        if not (final or is_complete or deadline_us < position.watermark_us or is_overdue[first]):
            return
        earlier_ranks = waiting_ranks[: bisect_left(waiting_ranks, rank)]
        groups = [pop_members(rank, deadline_us)]
        nodes = set(pending.nodes[groups[0]]) if earlier_ranks else set()
        # Release lower ranks first if they share a node, or timed out: jitter could reorder those deadlines.
        for earlier in reversed(earlier_ranks):
            queue = queues[earlier]
            is_complete_window = earlier % len(OutputKind) == OutputKind.COMPLETE_WINDOW
            closed_nodes = pending.nodes[queue[pending.closed_us[queue] <= deadline_us]]
            if len(closed_nodes) and not (is_complete_window and nodes.isdisjoint(closed_nodes)):
                groups.append(pop_members(earlier, deadline_us))
                nodes.update(closed_nodes)
        yield from reversed(groups)


def _compute_deadline_us(closed_us: np.ndarray, lateness_us: int) -> int:
    """Return the first time that is `lateness_us` after the median of the sorted `closed_us` before it."""
    count = 1
    while True:
        deadline_us = int(closed_us[count // 2]) + lateness_us
        previous_count, count = count, int(closed_us.searchsorted(deadline_us, "right"))
        if count == previous_count:
            return deadline_us


def _find_overdue_outputs(pending: PendingOutputs, position: GridPosition) -> np.ndarray:
    """Mark each output whose node has closed a window `timeout_us` later, far ahead of the watermark.

    That bounds the wait if the watermark has stopped or stepped back, or a node's record times run ahead.
    """
    is_ahead = pending.closed_us >= position.watermark_us + MAX_LEAD_LATENESSES * position.lateness_us
    if not is_ahead.any():
        return is_ahead
    _, node_indices = np.unique(pending.nodes.astype(str), return_inverse=True)
    latest_starts_us = np.zeros(len(node_indices), np.int64)
    np.maximum.at(latest_starts_us, node_indices[is_ahead], pending.starts_us[is_ahead])
    return latest_starts_us[node_indices] - pending.starts_us >= position.timeout_us
