"""The outputs of a time grid: windows, and changes in which nodes are sending."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import msgspec
import numpy as np


@dataclass(frozen=True)
class Windows:
    """Closed windows of any nodes. Those of one node are in time order.

    A metric is either complete or, if it has a gap too long to interpolate, NaN at every step.
    At least one metric of each window is complete.
    """

    nodes: np.ndarray  # (windows,) str objects
    starts_us: np.ndarray  # (windows,) int64 event time
    jobs: np.ndarray  # (windows,) int64: the job code in the last row
    busy: np.ndarray  # (windows,) float32: the fraction of steps with a job
    values: np.ndarray  # (windows, metrics, steps) float32

    def __len__(self) -> int:
        return len(self.starts_us)

    def __getitem__(self, index: slice | np.ndarray) -> Self:
        return type(self)(*(column[index] for column in vars(self).values()))

    @staticmethod
    def concatenate_parts(parts: Sequence[Windows]) -> Windows:
        """Return the windows of `parts`, which must share one schema, in order."""
        columns = ([getattr(part, field.name) for part in parts] for field in fields(Windows))
        return Windows(*map(np.concatenate, columns))


@dataclass(frozen=True)
class ClosedWindows(Windows):
    """Windows with the record time at which each closed, which does not depend on the batching of rows."""

    closed_us: np.ndarray  # (windows,) int64; never decreases within a node
    timed_out: np.ndarray  # (windows,) bool: closed after waiting for a row, and not by its last row


class NodeChange(msgspec.Struct, frozen=True, tag=True):
    """A node has started or stopped sending. Checkpoints store these, so field names are a format."""

    node: str
    window_start_us: int  # of the node's first window after a start, or its last before a stop
    closed_us: int  # the record time at which the change became known


class NodeActivation(NodeChange, frozen=True):
    """A node that was unknown or timed out is sending. It precedes the node's windows."""

    time_us: int  # the start of its first cell


class NodeTimeout(NodeChange, frozen=True):
    """A node has sent nothing for `timeout_us`. It follows all the node's windows."""

    since_us: int  # the end of the last cell that it filled
    last_seen_us: int  # the record time of its last row
    job_id: str | None
    timeout_us: int
    interval_us: int  # of the grid
    model_version: str = ""  # of the model that classified the node; the grid does not know it


@dataclass(frozen=True)
class IncompleteWindows:
    """A window of each of `nodes` closed without one complete metric."""

    nodes: np.ndarray


@dataclass(frozen=True)
class FeedGap:
    """A recording holds no row of any node for the node timeout. It follows all earlier windows."""


type NodeOutput = ClosedWindows | NodeTimeout | NodeActivation | IncompleteWindows
type GridOutput = NodeOutput | FeedGap
