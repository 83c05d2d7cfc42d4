"""The detector's state for each node, as arrays whose first axis is the node."""

from dataclasses import dataclass, fields
from enum import IntEnum
from typing import Self

import numpy as np

from stream_explainer.detection.references.constants import (
    GROWTH_POINTS,
    GROWTH_STRIDES,
    MAX_PEER_LAG_WINDOWS,
    SEGMENT_COUNT,
)

NEVER = np.iinfo(np.int64).min // 2


class Signal(IntEnum):
    """The series of a metric that have a baseline."""

    OWN = 0
    PEER_OFFSET = 1  # the metric less the median of the node's job
    DEVICE_OFFSET = 2  # the metric less its counterpart: other devices, or the other end of the traffic


class JobEvidence(IntEnum):
    """Whether a job id of 0 means that the node is idle. A site that records no jobs also sends 0."""

    NONE = 0
    IN_STREAM = 1
    ON_NODE = 2


class NodeArrays:
    """Base of dataclasses whose fields are arrays with one row for each node."""

    def select_rows(self, rows: np.ndarray | slice) -> Self:
        """Return only `rows`: a copy for an array of indices or a mask, and a view for a slice."""
        return type(self)(**{name: array[rows] for name, array in vars(self).items()})


@dataclass(eq=False)
class ReferenceState(NodeArrays):
    """The last axis of a field in `COLUMN_FIELDS` is the scored metric. NaN means not yet known."""

    last_start_us: np.ndarray
    absent_us: np.ndarray  # stream time since the node's last window, not counting gaps in the whole feed
    job: np.ndarray
    job_evidence: np.ndarray
    settled_us: np.ndarray  # the start of the first window after the job's start-up
    varying_windows: np.ndarray  # consecutive windows in which some reading changed
    uptime_seconds: np.ndarray
    reboot_count: np.ndarray
    growth_windows: np.ndarray
    growth_times_us: np.ndarray  # (nodes, strides, points), oldest first
    retained_start_us: np.ndarray
    retained_job: np.ndarray

    growth_levels: np.ndarray  # (nodes, strides, points, growth checks)
    plateau_level: np.ndarray  # (nodes, growth checks): the level that memory has not exceeded since...
    plateau_start_us: np.ndarray  # ...this time
    longest_plateau_us: np.ndarray
    long_plateau_level: np.ndarray  # the level of the latest plateau that lasted `LONG_PLATEAU_US`
    released_level: np.ndarray  # the highest level in this job from which memory was then released

    level: np.ndarray  # (nodes, signals, columns)
    noise: np.ndarray  # (nodes, signals, columns): mean absolute deviation of a segment from `level`
    baseline_windows: np.ndarray  # (nodes, signals, columns): windows since `level` last shifted
    envelope: np.ndarray  # (nodes, 2, columns): the highest sustained level, and the lowest negated
    envelope_windows: np.ndarray  # (nodes, columns): windows in the envelope, up to 255
    peaks: np.ndarray  # (nodes, 2, columns): the same for harmless excursions from the envelope
    peak_hours: np.ndarray  # (nodes, columns): bit `i` is set if there was an excursion `i` hours ago
    anomalous_windows: np.ndarray  # (nodes, columns): consecutive windows in which the metric was raised
    recent_segments: np.ndarray  # (nodes, segments, columns): those of the last few windows, oldest first
    cluster_peak: np.ndarray  # (nodes, columns): the highest level seen on two nodes at once
    retained_range: np.ndarray  # (nodes, 2, columns): the minimum and maximum of the retained window
    retained_codes: np.ndarray  # (nodes, steps, columns): its values, as 0 to 255 within that range

    @classmethod
    def create_empty_state(
        cls, node_count: int, column_count: int, growth_count: int, retained_steps: int
    ) -> Self:
        """Return the state of `node_count` nodes that have sent nothing."""

        def create_array(value: float, dtype: type, *shape: int) -> np.ndarray:
            return np.full((node_count, *shape), value, dtype)

        ring_shape = len(GROWTH_STRIDES), GROWTH_POINTS - 1
        return cls(
            last_start_us=create_array(NEVER, np.int64),
            absent_us=create_array(0, np.int64),
            job=create_array(NEVER, np.int64),
            job_evidence=create_array(JobEvidence.NONE, np.uint8),
            settled_us=create_array(NEVER, np.int64),
            envelope_windows=create_array(0, np.uint8, column_count),
            varying_windows=create_array(0, np.int64),
            uptime_seconds=create_array(np.nan, np.float32),
            reboot_count=create_array(0, np.int64),
            growth_windows=create_array(0, np.int64),
            growth_times_us=create_array(0, np.int64, *ring_shape),
            growth_levels=create_array(np.nan, np.float32, *ring_shape, growth_count),
            plateau_level=create_array(np.nan, np.float32, growth_count),
            long_plateau_level=create_array(np.nan, np.float32, growth_count),
            released_level=create_array(np.nan, np.float32, growth_count),
            plateau_start_us=create_array(0, np.int64, growth_count),
            longest_plateau_us=create_array(0, np.int64, growth_count),
            retained_start_us=create_array(NEVER, np.int64),
            retained_job=create_array(0, np.int64),
            level=create_array(np.nan, np.float32, len(Signal), column_count),
            noise=create_array(0, np.float32, len(Signal), column_count),
            baseline_windows=create_array(0, np.uint16, len(Signal), column_count),
            envelope=create_array(np.nan, np.float32, 2, column_count),
            peaks=create_array(np.nan, np.float32, 2, column_count),
            peak_hours=create_array(0, np.uint64, column_count),
            anomalous_windows=create_array(0, np.uint16, column_count),
            recent_segments=create_array(
                np.nan, np.float32, SEGMENT_COUNT + MAX_PEER_LAG_WINDOWS, column_count
            ),
            cluster_peak=create_array(np.nan, np.float32, column_count),
            retained_range=create_array(np.nan, np.float32, 2, column_count),
            retained_codes=create_array(0, np.uint8, retained_steps, column_count),
        )

    def assign_rows(self, rows: np.ndarray, source: ReferenceState) -> None:
        """Overwrite `rows` with all the rows of `source`."""
        for name, array in vars(self).items():
            array[rows] = getattr(source, name)


_FIELD_NAMES = [field.name for field in fields(ReferenceState)]
GROWTH_FIELDS = frozenset(_FIELD_NAMES[_FIELD_NAMES.index("growth_levels") : _FIELD_NAMES.index("level")])
COLUMN_FIELDS = frozenset(_FIELD_NAMES[_FIELD_NAMES.index("level") :])


def round_to_bfloat16(values: np.ndarray) -> np.ndarray:
    """Return float32 `values` with 8 significant bits, so that half of their bytes compress to nothing.

    >>> round_to_bfloat16(np.float32([1.0, 1001.0, np.nan])).tolist()
    [1.0, 1000.0, nan]
    """
    bits = np.ascontiguousarray(values, np.float32).view(np.uint32)
    return ((bits + np.uint32(0x8000)) & np.uint32(0xFFFF0000)).view(np.float32)
