"""Holding a grid's windows until those of all nodes for one start can be released together.

The grid closes windows node by node, in an order that depends on batch size. release_schedule.py has the
rules that put them in an order which only the rows determine.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import msgspec
import numpy as np

from stream_explainer.telemetry.batch import MAX_TIME_US
from stream_explainer.telemetry.grid.release_schedule import (
    GridPosition,
    OutputKind,
    PendingOutputs,
    schedule_groups,
)
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.windows import (
    ClosedWindows,
    IncompleteWindows,
    NodeActivation,
    NodeOutput,
    NodeTimeout,
    Windows,
)

type _NodeChange = NodeActivation | NodeTimeout


@dataclass(frozen=True)
class GridUpdate:
    """What one grid closed during a batch, and how far it has advanced."""

    key: str  # identifies the grid across restarts
    schema: Schema
    outputs: Sequence[NodeOutput]
    position: GridPosition
    replay_start_us: int  # a replay from this record timestamp rebuilds `outputs`
    final: bool = False  # nothing follows that the pending windows could wait for
    replaying: bool = False


@dataclass(frozen=True)
class AlignedWindows:
    """Consecutive groups of windows. Each group has one start and is sorted by node."""

    schema: Schema
    windows: Windows
    group_ends: np.ndarray  # (groups,) the index after each group's last window

    def split_groups(self) -> Iterator[Windows]:
        """Yield each group as a view of `windows`."""
        return (self.windows[start:end] for start, end in pairwise([0, *self.group_ends.tolist()]))


class AlignmentSnapshot(msgspec.Struct):
    """What was pending at a checkpoint. The windows' values are left out, because a replay rebuilds them."""

    windows: list[tuple[str, int, int, bool]] = []  # node, start_us, closed_us, timed_out
    changes: list[_NodeChange] = []


class WindowAligner:
    """The pending outputs of one grid. All are released if their values exceed `max_bytes`."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._chunks: list[tuple[ClosedWindows, int]] = []  # each with its `replay_start_us`
        self._changes: list[_NodeChange] = []
        self._awaited: dict[tuple[str, int], tuple[int, bool]] = {}  # restored, and not yet replayed

    def limit_watermark(self, watermark_us: int) -> int:
        """Return `watermark_us`, or the time at which a pending output closed if that is earlier."""
        closed_us = [int(chunk.closed_us.min()) for chunk, _ in self._chunks]
        return min([watermark_us, *closed_us, *(change.closed_us for change in self._changes)])

    def get_replay_start_us(self) -> int:
        """Return the record timestamp from which a replay rebuilds the pending windows."""
        return min((start_us for _, start_us in self._chunks), default=MAX_TIME_US)

    def create_snapshot(self) -> AlignmentSnapshot:
        """Return the identity of every pending output."""
        windows = [(*key, *value) for key, value in self._awaited.items()]
        for chunk, _ in self._chunks:
            columns = chunk.nodes, chunk.starts_us, chunk.closed_us, chunk.timed_out
            windows += zip(*(column.tolist() for column in columns), strict=True)
        return AlignmentSnapshot(windows, list(self._changes))

    def restore_snapshot(self, snapshot: AlignmentSnapshot) -> None:
        """Add the outputs of `snapshot`. Its windows become pending as a replay rebuilds them."""
        self._awaited |= {window[:2]: window[2:] for window in snapshot.windows}
        self._changes += snapshot.changes

    def align_update(self, update: GridUpdate) -> Iterator[AlignedWindows | IncompleteWindows | _NodeChange]:
        """Add the outputs of `update`, and yield all that can be released. A replay releases nothing."""
        if update.replaying:
            for output in update.outputs:
                if isinstance(output, ClosedWindows) and self._awaited:
                    self._add_replayed_windows(output, update.replay_start_us)
            return
        self._awaited.clear()
        for output in update.outputs:
            if isinstance(output, ClosedWindows):
                self._chunks.append((output, update.replay_start_us))
            elif isinstance(output, IncompleteWindows):
                yield output
            else:
                self._changes.append(output)
        if self._chunks or self._changes:
            yield from self._release_outputs(update)

    def _add_replayed_windows(self, windows: ClosedWindows, replay_start_us: int) -> None:
        keys = zip(windows.nodes.tolist(), windows.starts_us.tolist(), strict=True)
        found = [(row, *self._awaited.pop(key)) for row, key in enumerate(keys) if key in self._awaited]
        if found:
            rows, closed_us, timed_out = map(np.array, zip(*found, strict=True))
            chunk = replace(windows[rows], closed_us=closed_us, timed_out=timed_out)
            self._chunks.append((chunk, replay_start_us))

    def drain_node_changes(self) -> list[_NodeChange]:
        """Remove and return the pending node changes, when the grid is no longer in use."""
        changes, self._changes = self._changes, []
        return changes

    def _release_outputs(self, update: GridUpdate) -> Iterator[AlignedWindows | _NodeChange]:
        pending, changes = self._describe_outputs(), self._changes
        is_full = sum(chunk.values.nbytes for chunk, _ in self._chunks) > self._max_bytes
        if not (groups := list(schedule_groups(pending, update.position, update.final or is_full))):
            return
        released = np.concatenate(groups)
        group_indices = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        released = released[np.lexsort((pending.nodes[released].astype(str), group_indices))]
        ends_group = np.diff(group_indices, append=len(groups)) > 0

        window_count = len(pending.nodes) - len(changes)
        is_change = released >= window_count
        windows = self._extract_windows(released[~is_change], window_count)
        released_changes = set((released[is_change] - window_count).tolist())
        self._changes = [change for index, change in enumerate(changes) if index not in released_changes]
        bounds = pairwise([-1, *np.flatnonzero(is_change).tolist(), len(released)])
        for change_count, (before, after) in enumerate(bounds):
            if windows and after > before + 1:
                part = windows[before + 1 - change_count : after - change_count]
                yield AlignedWindows(update.schema, part, np.flatnonzero(ends_group[before + 1 : after]) + 1)
            if after < len(released):
                yield changes[released[after] - window_count]

    def _describe_outputs(self) -> PendingOutputs:
        """Return the pending windows, chunk by chunk, and then the node changes."""
        parts = [
            (chunk.nodes, chunk.starts_us, OutputKind.COMPLETE_WINDOW + chunk.timed_out, chunk.closed_us)
            for chunk, _ in self._chunks
        ]
        if changes := self._changes:
            kinds = {NodeActivation: OutputKind.ACTIVATION, NodeTimeout: OutputKind.NODE_TIMEOUT}
            starts_us, change_kinds, closed_us = np.array(
                [(change.window_start_us, kinds[type(change)], change.closed_us) for change in changes]
            ).T
            parts.append(
                (np.array([change.node for change in changes], object), starts_us, change_kinds, closed_us)
            )
        return PendingOutputs(*map(np.concatenate, zip(*parts, strict=True)))

    def _extract_windows(self, indices: np.ndarray, window_count: int) -> Windows | None:
        """Remove the windows at `indices` of the concatenated chunks, and return them in that order."""
        if not len(indices):
            return None
        destinations = np.full(window_count, -1)
        destinations[indices] = np.arange(len(indices))
        shape = len(indices), *self._chunks[0][0].values.shape[1:]
        nodes, starts_us, jobs, busy = (np.empty(len(indices), dtype) for dtype in ("O", "i8", "i8", "f4"))
        windows = Windows(nodes, starts_us, jobs, busy, np.empty(shape, np.float32))
        pending, self._chunks = self._chunks[::-1], []
        while pending:
            chunk, replay_start_us = pending.pop()
            rows, destinations = np.split(destinations, [len(chunk)])
            if not (is_released := rows >= 0).all():
                self._chunks.append((chunk[~is_released] if is_released.any() else chunk, replay_start_us))
                chunk, rows = chunk[is_released], rows[is_released]
            for name, column in vars(windows).items():
                column[rows] = getattr(chunk, name)
        return windows
