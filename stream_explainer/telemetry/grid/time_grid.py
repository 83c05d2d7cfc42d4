"""Every node's time grid: rows in, in any order, and windows out.

A row falls in cell `event_time_us // interval_us`, and of several rows for one cell the earliest wins. A
window closes as soon as it is complete. Otherwise it waits until its node's own rows, and the watermark,
have both passed it by the lateness; only then are short gaps interpolated. Rows are stored in order of
record timestamp, so their division into batches has no effect.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import pairwise, repeat

import numpy as np

from stream_explainer.jobs.job_codes import get_job_id
from stream_explainer.telemetry.batch import LARGE_VALUE_THRESHOLD, Batch, PipelineCounters, Rows
from stream_explainer.telemetry.grid import _grid_state as state
from stream_explainer.telemetry.grid._grid_kernel import (
    DONE,
    MAX_OUTPUTS_PER_WINDOW,
    NEEDS_PAGES,
    advance_grid,
)
from stream_explainer.telemetry.input_config import InputConfig
from stream_explainer.telemetry.name_resolution import MetricMatcher
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.windows import (
    ClosedWindows,
    FeedGap,
    GridOutput,
    IncompleteWindows,
    NodeActivation,
    NodeTimeout,
)

_OUTPUT_BYTES = 8 * 2**20
_MAX_CACHED_LAYOUTS = 4096


class TimeGrid:
    """Resamples the metrics of `schema` for any number of nodes. Rejected rows are added to `counters`."""

    def __init__(self, schema: Schema, input_config: InputConfig, counters: PipelineCounters) -> None:
        time_config, limits = input_config.time, input_config.limits
        self.schema, self.counters, self.key = schema, counters, schema.compute_digest()
        self.lateness_us = time_config.compute_lateness_us(schema)
        self.timeout_us = time_config.compute_node_timeout_us(schema)
        self._max_nodes = limits.nodes
        self._column_indices, self._columns = state.build_column_mapping(
            schema, time_config.compute_max_gap_cells(schema)
        )
        self._matcher = MetricMatcher(self._column_indices)
        self._map_columns = lru_cache(_MAX_CACHED_LAYOUTS)(self._match_columns)
        self._slots: dict[str, int] = {}
        self._names = np.empty(0, object)
        self._free_slots: list[int] = []
        self._last_timestamp_us = 0

        self._controls = np.zeros(1, state.CONTROL)
        control = self._control = self._controls[0]
        control["interval_us"], control["length"], control["hop"] = (
            schema.interval_us,
            schema.length,
            schema.hop,
        )
        control["gap_limit"] = self._columns.max_steps.max(initial=0) + 1
        control["lateness_us"], control["timeout_us"] = self.lateness_us, self.timeout_us
        control["lateness_cells"] = -(-self.lateness_us // schema.interval_us)
        control["free_page"] = -1

        metric_count, column_count = len(schema.metrics), len(self._column_indices)
        hop, length = schema.hop, schema.length
        pages_to_rebuild = -(-(length + control["lateness_cells"] + control["gap_limit"]) // hop)
        self._nodes = state.NodeBuffers(
            np.empty(0, state.NODE),
            np.empty((0, length - hop, metric_count), np.float32),
            np.empty((0, 2, column_count)),
            np.empty((0, length), np.int64),
            np.empty((0, pages_to_rebuild), np.int64),
        )
        self._pages = state.PageBuffers(
            np.empty(0, state.PAGE),
            np.empty((0, hop, column_count)),
            np.empty((0, hop, column_count), np.uint16),
            np.empty((0, hop), np.int64),
            np.empty((0, hop), np.int64),
        )
        self._max_pages = max(2, limits.buffer_mib * 2**20 // (hop * (10 * column_count + 16)))
        capacity = max(MAX_OUTPUTS_PER_WINDOW, _OUTPUT_BYTES // (4 * max(metric_count, 16) * length))
        self._output = state.OutputBuffers(
            np.zeros(capacity, state.OUTPUT),
            np.empty((capacity, metric_count, length), np.float32),
            np.empty((length, metric_count), np.float32),
            np.empty(column_count, np.float32),
            np.full((hop, column_count), state.NO_READING, np.uint16),
        )
        self._add_pages()

    def __len__(self) -> int:
        """Return the number of nodes that are sending."""
        return len(self._slots)

    def __contains__(self, node: str) -> bool:
        return node in self._slots

    @property
    def watermark_us(self) -> int:
        """The record time to which every node has been advanced."""
        return int(self._control["watermark_us"])

    def get_nodes(self) -> list[str]:
        """Return the nodes that are sending. Any thread may call it."""
        return list(self._slots)

    def get_open_start_us(self) -> int:
        """Return the start of the earliest window that a node which is sending has yet to close."""
        open_windows = self._nodes.table["window"][self._nodes.table["active"] != 0]
        if not len(open_windows):
            return state.NEVER
        return int(open_windows.min()) * self.schema.hop * self.schema.interval_us

    def get_replay_start_us(self) -> int:
        """Return the record timestamp from which a replay rebuilds all that the grid holds."""
        table = self._nodes.table
        has_history = (table["active"] != 0) & (table["last_filled_window"] > -state.NEVER)
        history_us = self._nodes.timestamps_us[has_history].min(initial=state.NEVER)
        # A replay begins with partial windows, which must expire before it ends.
        margin_us = self.watermark_us - 2 * self.lateness_us
        return int(min(history_us, self._pages.table["first_timestamp_us"].min(), margin_us))

    def add_rows(
        self, blocks: Sequence[Rows], batch: Batch, feed: Sequence[Rows] = (), min_gap_us: int = 0
    ) -> Iterator[GridOutput]:
        """Store `blocks`, the decoded rows of `batch`, and yield what they and its watermark close.

        `feed` is all the batch's rows, if `blocks` are only this grid's subset of them. In a recording, a
        pause of the feed is a `FeedGap` if it exceeds both the node timeout and `min_gap_us`.
        """
        if not batch.live and (feed := feed or blocks):
            timestamps_us = np.sort(np.concatenate([block.timestamps_us for block in feed]))
            previous_us = np.concatenate([[self._last_timestamp_us], timestamps_us[:-1]])
            self._last_timestamp_us = max(self._last_timestamp_us, int(timestamps_us[-1]))
            precedes_gap = (timestamps_us - previous_us > max(self.timeout_us, min_gap_us)) & (
                previous_us > 0
            )
            for gap_start_us in previous_us[precedes_gap].tolist():
                before = [
                    rows.select_indices(np.flatnonzero(rows.timestamps_us <= gap_start_us)) for rows in blocks
                ]
                blocks = [
                    rows.select_indices(np.flatnonzero(rows.timestamps_us > gap_start_us)) for rows in blocks
                ]
                yield from self._run_kernel(before, gap_start_us, flush=True)
                yield FeedGap()
        # A recording's watermark stops at its last row: what follows may turn out to be a gap in the feed.
        watermark_us = batch.watermark_us if batch.live else min(batch.watermark_us, self._last_timestamp_us)
        yield from self._run_kernel(blocks, watermark_us, flush=batch.final)

    def _run_kernel(self, blocks: Sequence[Rows], watermark_us: int, flush: bool) -> Iterator[GridOutput]:
        rows, control = self._flatten_rows(blocks), self._control
        control["previous_watermark_us"], control["watermark_us"] = control["watermark_us"], watermark_us
        control["flush"], control["cursor"] = flush, 0
        status = None
        while status != DONE:
            status = advance_grid(
                self._controls, (self._columns, self._nodes, self._pages, rows, self._output)
            )
            if status == NEEDS_PAGES:
                self._add_pages()
            else:
                yield from self._drain_outputs()
        for reason in ("late", "duplicate", "buffer_full"):
            if control[reason]:
                self.counters.rejected[reason] += int(control[reason])
                control[reason] = 0
        self.counters.counter_resets += int(control["resets"])
        control["resets"] = 0
        if np.count_nonzero(self._nodes.table["active"]) < len(self._slots):
            self._release_inactive_slots()

    def _drain_outputs(self) -> Iterator[GridOutput]:
        entries = self._output.table[: self._control["output_count"]].copy()
        self._control["output_count"] = self._control["window_count"] = 0
        is_incomplete = entries["kind"] == state.INCOMPLETE
        if is_incomplete.any():
            self.counters.windows["incomplete"] += int(is_incomplete.sum())
            yield IncompleteWindows(self._names[entries["slot"][is_incomplete]])
            entries = entries[~is_incomplete]
        change_indices = np.flatnonzero(entries["kind"] != state.WINDOW).tolist()
        for change_count, (before, after) in enumerate(pairwise([-1, *change_indices, len(entries)])):
            if len(windows := entries[before + 1 : after]):
                yield ClosedWindows(
                    self._names[windows["slot"]],
                    windows["time_us"].copy(),
                    windows["job"].copy(),
                    windows["busy"].copy(),
                    self._output.values[before + 1 - change_count : after - change_count].copy(),
                    windows["closed_us"].copy(),
                    windows["timed_out"].copy(),
                )
            if after < len(entries):
                yield self._build_node_change(entries[after])

    def _build_node_change(self, entry: np.void) -> NodeActivation | NodeTimeout:
        kind, slot, time_us, job, last_seen_us, window_start_us, closed_us, *_ = entry.item()
        common = self._names[slot], window_start_us, closed_us, time_us
        if kind == state.ACTIVATION:
            return NodeActivation(*common)
        return NodeTimeout(*common, last_seen_us, get_job_id(job), self.timeout_us, self.schema.interval_us)

    def _flatten_rows(self, blocks: Sequence[Rows]) -> state.IncomingRows:
        row_fields: list[list[np.ndarray]] = [[np.empty(0, np.int64)] for _ in range(7)]
        sources, targets = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        values = [np.empty(0)]
        value_offset = column_offset = 0
        for block in blocks:
            source, target = self._map_columns(block.columns, block.matches_any_sampler)
            row_count, column_count = block.values.shape
            block_fields = (
                self._assign_slots(block.nodes),
                block.event_times_us,
                block.timestamps_us,
                block.jobs,
                value_offset + column_count * np.arange(row_count),
                np.full(row_count, column_offset),
                np.full(row_count, column_offset + len(source)),
            )
            for parts, part in zip(row_fields, block_fields, strict=True):
                parts.append(part)
            sources.append(source)
            targets.append(target)
            values.append(_reduce_large_counters(block, source[self._columns.is_counter[target]]).ravel())
            value_offset += block.values.size
            column_offset += len(source)
        slots, event_times_us, timestamps_us, jobs, offsets, starts, ends = map(np.concatenate, row_fields)
        order = np.lexsort((event_times_us, timestamps_us, slots))
        if rejected_count := int(np.count_nonzero(slots < 0)):
            self.counters.rejected["too_many_nodes"] += rejected_count
        flat = np.concatenate(sources), np.concatenate(targets), np.concatenate(values)
        return state.IncomingRows(
            order[rejected_count:], slots, event_times_us, timestamps_us, jobs, offsets, starts, ends, *flat
        )

    def _match_columns(self, names: tuple[str, ...], any_sampler: bool) -> tuple[np.ndarray, np.ndarray]:
        matches = self._matcher.match_columns(names, any_sampler)
        pairs = [(source, self._column_indices[name]) for source, name in matches.items()]
        sources, targets = np.array(pairs, np.int64).reshape(-1, 2).T
        return sources, targets

    def _assign_slots(self, nodes: np.ndarray) -> np.ndarray:
        """Return the slot of each of `nodes`, or -1 for a new node beyond `limits.nodes`."""
        slots = np.fromiter(map(self._slots.get, nodes, repeat(-1), strict=False), np.int64, len(nodes))
        for row in np.flatnonzero(slots < 0).tolist():
            node = nodes[row]
            if node not in self._slots and len(self._slots) < self._max_nodes:
                if not self._free_slots:
                    self._add_slots()
                self._slots[node] = slot = self._free_slots.pop()
                self._names[slot] = node
            slots[row] = self._slots.get(node, -1)
        return slots

    def _release_inactive_slots(self) -> None:
        for slot in np.flatnonzero(self._nodes.table["active"] == 0).tolist():
            if self._slots.get(self._names[slot]) == slot:
                del self._slots[self._names[slot]]
                self._free_slots.append(slot)

    def _add_slots(self) -> None:
        added = _grow_arrays(self._nodes, self._max_nodes)
        self._names = np.concatenate([self._names, np.full(len(added), "", object)])
        self._free_slots += reversed(added)

    def _add_pages(self) -> None:
        added = _grow_arrays(self._pages, self._max_pages)
        headers = self._pages.table[added.start :]
        headers["first_timestamp_us"] = state.NEVER
        headers["next"] = [*added[1:], -1]
        self._control["free_page"], self._control["can_grow"] = added.start, added.stop < self._max_pages


def _grow_arrays(arrays: Sequence[np.ndarray], max_length: int) -> range:
    """Resize `arrays` in place, so that gigabytes are never held twice. No view of them may be kept."""
    length = len(arrays[0])
    new_length = min(max_length, length + max(8, length // 8))
    for array in arrays:
        array.resize((new_length, *array.shape[1:]), refcheck=False)
    return range(length, new_length)


def _reduce_large_counters(block: Rows, counter_columns: np.ndarray) -> np.ndarray:
    """Return `block.values`, with counters that a float cannot hold reduced by COUNTER_MODULUS."""
    if block.residuals is None:
        return block.values
    values, modulus = block.values.copy(), state.COUNTER_MODULUS
    raw = values[:, counter_columns]
    reduced = LARGE_VALUE_THRESHOLD + (raw % modulus + block.residuals[:, counter_columns]) % modulus
    values[:, counter_columns] = np.where(raw >= LARGE_VALUE_THRESHOLD, reduced, raw)
    return values
