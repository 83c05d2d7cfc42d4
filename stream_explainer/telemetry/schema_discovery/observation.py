"""The buffered rows of one column layout, and the interval and changes that they show."""

import heapq
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from stream_explainer.telemetry.batch import Rows
from stream_explainer.telemetry.catalog.metric_kinds import MIN_CHANGE_COUNT
from stream_explainer.telemetry.reading_statistics import ReadingStatistics
from stream_explainer.telemetry.schema_discovery.state import ObservationState, find_next_boundary_us
from stream_explainer.time_conversion import SECOND_US

MIN_OBSERVATION_US = 30 * SECOND_US  # shorter than a default window, so it delays no prediction
_MAX_OBSERVATION_US = 3600 * SECOND_US
MAX_WAIT_FOR_SECOND_READING_US = 1900 * SECOND_US  # admits intervals of up to 30 minutes
_READINGS_FOR_INTERVAL = 4
_READINGS_FOR_KIND = MIN_CHANGE_COUNT + 2
_TIMEOUT_FACTOR = 4  # an observation waits this many times the expected duration of its readings
_SAMPLE_NODE_COUNT = 256
_RECHECK_NODE_COUNT = 16


class ObservationResult(NamedTuple):
    """What the buffered rows of one column layout show."""

    interval_us: int  # 0 if no node had two readings
    change_counts: dict[str, tuple[int, int]]  # increases and decreases of each column that had a reading
    retry_us: int | None  # when to evaluate again; None if the observation is complete


class LayoutObservation:
    """Buffers rows from `state.start_us` on. Its results do not depend on their order or batching."""

    def __init__(self, state: ObservationState) -> None:
        self.state = state
        self.blocks: list[Rows] = []
        self._recheck_nodes: list[str] = []

    def add_rows(self, rows: Rows) -> int:
        """Buffer those of `rows` that belong to the observation. Return the size of their values in bytes."""
        rows = select_rows(rows, rows.timestamps_us >= self.state.start_us)
        if not self.state.has_new_columns:
            # The first nodes by name are a sample that is the same for any order of arrival.
            nodes = heapq.nsmallest(_RECHECK_NODE_COUNT, {*self._recheck_nodes, *rows.nodes})
            if nodes != self._recheck_nodes:
                self._recheck_nodes = nodes
                self.blocks = [kept for block in self.blocks if len(kept := _select_nodes(block, nodes[-1]))]
            rows = _select_nodes(rows, nodes[-1]) if nodes else rows
        if len(rows):
            self.blocks.append(rows)
        return rows.values.nbytes

    def may_have_interval(self, max_interval_us: int, boundary_us: int) -> bool:
        """Return whether the rows before `boundary_us` allow an interval of at most `max_interval_us`."""
        if self.state.interval_us:
            return self.state.interval_us <= max_interval_us
        return boundary_us - self.state.start_us < max(MIN_OBSERVATION_US, max_interval_us)

    def evaluate_rows(self, boundary_us: int, is_kind_known: Callable[[str], bool]) -> ObservationResult:
        """Evaluate the buffered rows, which are those with record timestamps below `boundary_us`."""
        if not self.blocks:  # a restart could not replay them
            return ObservationResult(0, {}, None)
        last_node = heapq.nsmallest(
            _SAMPLE_NODE_COUNT, {node for rows in self.blocks for node in rows.nodes}
        )[-1]
        sample = Rows.concatenate_parts([_select_nodes(rows, last_node) for rows in self.blocks])
        statistics = ReadingStatistics()
        # The sort keys decide between rows with the same node and event time.
        statistics.add_rows(
            sample.select_indices(np.lexsort((np.nansum(sample.values, axis=1), sample.timestamps_us)))
        )
        interval_us = min(statistics.compute_intervals_us().values(), default=0)
        is_missing = np.logical_and.reduce([np.isnan(rows.values).all(axis=0) for rows in self.blocks])
        change_counts = {
            name: statistics.change_counts.get(name, (0, 0))
            for name, is_column_missing in zip(sample.columns, is_missing, strict=True)
            if name and not is_column_missing
        }

        elapsed_us = boundary_us - self.state.start_us
        if interval_us:
            required_count = (
                _READINGS_FOR_INTERVAL if all(map(is_kind_known, change_counts)) else _READINGS_FOR_KIND
            )
            wait_us = (required_count - _count_max_readings(sample)) * interval_us
            timeout_us = min(_MAX_OBSERVATION_US, _TIMEOUT_FACTOR * required_count * interval_us)
        else:
            wait_us, timeout_us = elapsed_us, MAX_WAIT_FOR_SECOND_READING_US
        wait_us = min(wait_us, timeout_us - elapsed_us)
        retry_us = find_next_boundary_us(boundary_us + wait_us - 1) if wait_us > 0 else None
        return ObservationResult(interval_us, change_counts, retry_us)


def select_rows(rows: Rows, mask: np.ndarray) -> Rows:
    """Return the rows where the boolean `mask` is set, without a copy if that is all of them."""
    return rows if mask.all() else rows.select_indices(np.flatnonzero(mask))


def _select_nodes(rows: Rows, last_node: str) -> Rows:
    return select_rows(rows, rows.nodes <= last_node)


def _count_max_readings(rows: Rows) -> int:
    """Return the largest number of distinct event times that one node has."""
    node_indices = np.unique(rows.nodes.astype(str), return_inverse=True)[1]
    readings = np.unique(np.column_stack([node_indices, rows.event_times_us]), axis=0)
    return int(np.bincount(readings[:, 0]).max())
