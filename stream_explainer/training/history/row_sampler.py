"""A bounded sample of a history's rows, taken in one pass and in any order.

The sample holds rows, not windows, because the node types and their metrics are known only after the pass.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from compression import zstd
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from stream_explainer.detection.predictions import HEALTHY
from stream_explainer.telemetry.batch import Batch, Rows
from stream_explainer.telemetry.node_types import NodeInventory, group_nodes_by_type
from stream_explainer.telemetry.schema import Schema
from stream_explainer.training.history.interval_sampling import (
    INTERVAL_HOPS,
    NO_CUTOFF,
    assign_strata,
    compute_node_seeds,
    compute_sampling_interval_us,
    compute_sampling_keys,
    find_cutoff,
)
from stream_explainer.training.history.window_sampler import compute_window_capacity
from stream_explainer.training.labels import IGNORE, Labels

_MAX_COMPRESSED_BYTES = 256 * 2**20
_MAX_BUFFERED_BYTES = 48 * 2**20
_CHUNK_OVERHEAD_BYTES = 200
_MAX_WINDOWS = 100_000
_MIN_INTERVAL_WINDOWS = 6  # assumed for an interval whose rows are still arriving
_NODE_FIELDS = [
    ("seed", "u8"),
    ("is_labelled", "?"),
    ("first_us", "i8"),
    ("last_us", "i8"),
    ("row_count", "i8"),
]


class _CompressedChunk(NamedTuple):
    columns: tuple[str, ...]
    row_count: int
    data: bytes  # a table from `_build_table`, delta-encoded and compressed


@dataclass
class _SampledInterval:
    """One node's rows in one sampling interval."""

    sampling_key: float
    label_index: int
    first_us: int
    last_us: int
    row_count: int = 0
    size_bytes: int = 0
    chunks: list[_CompressedChunk] = field(default_factory=list)


class RowSampler:
    """Retains the rows of the intervals with the lowest sampling keys.

    A stratum is one label of `labels`, or unlabelled time, on one node type. Each has a capacity of
    `max_windows`, by default a quarter more than a `WindowSampler` holds. `schema` only sets that default and
    the interval length, so it need only approximate the schemas of the models.
    """

    def __init__(self, schema: Schema, labels: Labels, max_windows: int | None = None) -> None:
        self.inventory = NodeInventory()
        self._labels, self._label_names = labels, (*labels.faults, HEALTHY, IGNORE)
        self._labelled_nodes = {span.node.lower() for span in labels.spans}
        self._hop_us, self._window_us = schema.hop * schema.interval_us, schema.duration_us
        self._interval_us = compute_sampling_interval_us(schema)
        self._capacity = max_windows or min(_MAX_WINDOWS, compute_window_capacity(schema) * 5 // 4)
        # One record per inventory slot. The last cutoff is for unlabelled time.
        self._nodes = np.zeros(0, [*_NODE_FIELDS, ("cutoffs", "f8", len(self._label_names) + 1)])
        self._intervals: dict[tuple[int, int], _SampledInterval] = {}  # by slot and interval index
        # Uncompressed (slots, table) pairs, by column list.
        self._buffers: defaultdict[tuple[str, ...], list[tuple[np.ndarray, np.ndarray]]] = defaultdict(list)
        self._buffered_bytes = 0

    def add_rows(self, rows: Rows) -> None:
        """Count `rows` and buffer those that may be sampled."""
        slots, times_us = self.inventory.add_rows(rows), rows.event_times_us
        self._register_new_nodes()
        nodes = self._nodes
        np.minimum.at(nodes["first_us"], slots, times_us)
        np.maximum.at(nodes["last_us"], slots, times_us)
        np.add.at(nodes["row_count"], slots, 1)
        keys = compute_sampling_keys(nodes["seed"][slots], times_us // self._interval_us)
        candidates = np.flatnonzero((keys < nodes["cutoffs"][slots, -1]) | nodes["is_labelled"][slots])
        if len(candidates):
            table = _build_table(rows.select_indices(candidates))
            self._buffers[rows.columns].append((slots[candidates], table))
            self._buffered_bytes += table.nbytes
        if self._buffered_bytes > _MAX_BUFFERED_BYTES:
            self.flush_buffers()

    def flush_buffers(self) -> None:
        """Compress the buffered rows and evict the intervals over capacity. Call it before reading rows."""
        while self._buffers:
            columns, parts = self._buffers.popitem()
            for width in {table.shape[1] for _, table in parts}:  # with and without residuals
                same_width = [(slots, table) for slots, table in parts if table.shape[1] == width]
                self._compress_table(columns, *map(np.concatenate, zip(*same_width, strict=True)))
        self._buffered_bytes = 0
        self._evict_intervals()
        while self._compressed_bytes > _MAX_COMPRESSED_BYTES and self._capacity > INTERVAL_HOPS:
            self._capacity = self._capacity * 4 // 5
            self._evict_intervals()

    @property
    def node_time_ranges(self) -> dict[str, tuple[int, int]]:
        """Each node's start and exclusive end over all added rows, in epoch microseconds."""
        ranges = zip(self._nodes["first_us"].tolist(), (self._nodes["last_us"] + 1).tolist(), strict=True)
        return dict(zip(self.inventory.names, ranges, strict=True))

    @property
    def retained_row_count(self) -> int:
        """The number of rows in the sample."""
        return sum(interval.row_count for interval in self._intervals.values())

    def count_added_rows(self, nodes: Iterable[str]) -> int:
        """Return the number of rows added for `nodes`, whether sampled or not."""
        return int(self._nodes["row_count"][[self.inventory.slots[node] for node in nodes]].sum())

    def has_rows(self, node: str, start_us: int, end_us: int) -> bool:
        """Return whether a sampled interval of `node` overlaps the range from `start_us` to `end_us`."""
        slot = self.inventory.slots[node]
        first_index = max(start_us, int(self._nodes["first_us"][slot])) // self._interval_us
        last_index = min(end_us, int(self._nodes["last_us"][slot])) // self._interval_us
        intervals = (self._intervals.get((slot, index)) for index in range(first_index, last_index + 1))
        return any(
            interval and start_us <= interval.last_us and interval.first_us < end_us for interval in intervals
        )

    def select_batches(self, nodes: Collection[str]) -> SampledBatches:
        """Return the sampled rows of `nodes`."""
        by_node: defaultdict[str, list[_SampledInterval]] = defaultdict(list)
        for slot, index in sorted(self._intervals):
            by_node[self.inventory.names[slot]].append(self._intervals[slot, index])
        return SampledBatches({node: by_node[node] for node in nodes if node in by_node})

    @property
    def _compressed_bytes(self) -> int:
        return sum(interval.size_bytes for interval in self._intervals.values())

    def _register_new_nodes(self) -> None:
        if names := self.inventory.names[len(self._nodes) :]:
            records = np.zeros(len(names), self._nodes.dtype)
            records["seed"] = compute_node_seeds(names)
            records["is_labelled"] = [name.lower() in self._labelled_nodes for name in names]
            records["first_us"], records["cutoffs"] = np.iinfo(np.int64).max, NO_CUTOFF
            self._nodes = np.concatenate([self._nodes, records])

    def _compress_table(self, columns: tuple[str, ...], slots: np.ndarray, table: np.ndarray) -> None:
        """Split `table` by node and interval, and append a compressed chunk to each sampled interval."""
        order = np.lexsort((table[:, 0], slots))
        slots, interval_indices = slots[order], table[order, 0] // self._interval_us
        starts = np.flatnonzero(np.r_[True, (np.diff(slots) != 0) | (np.diff(interval_indices) != 0)])
        ends, slots, interval_indices = np.r_[starts[1:], len(order)], slots[starts], interval_indices[starts]
        keys = compute_sampling_keys(self._nodes["seed"][slots], interval_indices)
        label_indices = self._label_intervals(slots, interval_indices)
        compressor = zstd.ZstdCompressor(level=1)
        for index in np.flatnonzero(keys < self._nodes["cutoffs"][slots, label_indices]).tolist():
            rows = table[order[starts[index] : ends[index]]]
            first_us, last_us = rows[[0, -1], 0].tolist()
            interval = self._intervals.setdefault(
                (int(slots[index]), int(interval_indices[index])),
                _SampledInterval(keys[index], label_indices[index], first_us, last_us),
            )
            rows[1:] -= rows[:-1]  # delta encoding: consecutive values usually differ little
            data = compressor.compress(rows.tobytes(), compressor.FLUSH_FRAME)
            interval.chunks.append(_CompressedChunk(columns, len(rows), data))
            interval.first_us = min(interval.first_us, first_us)
            interval.last_us = max(interval.last_us, last_us)
            interval.row_count += len(rows)
            interval.size_bytes += len(data) + _CHUNK_OVERHEAD_BYTES

    def _label_intervals(self, slots: np.ndarray, interval_indices: np.ndarray) -> np.ndarray:
        """Return the index of the first label that occurs within one window length of each interval."""
        labelled = np.flatnonzero(self._nodes["is_labelled"][slots])
        coverage = self._labels.compute_coverage(
            np.array([self.inventory.names[slot] for slot in slots[labelled]], object),
            interval_indices[labelled] * self._interval_us - self._window_us,
            self._interval_us + 2 * self._window_us,
            self._label_names,
        )
        label_indices = np.full(len(slots), len(self._label_names))
        label_indices[labelled] = assign_strata(coverage > 0)
        return label_indices

    def _evict_intervals(self) -> None:
        """Discard the intervals over each stratum's capacity, and recompute the nodes' cutoffs."""
        type_indices = np.full(len(self.inventory), -1)
        for type_index, (_, nodes) in enumerate(group_nodes_by_type(self.inventory.get_all_attributes())):
            type_indices[[self.inventory.slots[node] for node in nodes]] = type_index
        strata: defaultdict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        for (slot, index), interval in self._intervals.items():
            strata[type_indices[slot], interval.label_index].append((slot, index))
        cutoffs = self._nodes["cutoffs"]
        previous_cutoffs = cutoffs.copy()
        # A node's inferred type may have changed since its cutoff was lowered, so a cutoff is retained only
        # if the node's current stratum is at least half full.
        cutoffs[:] = NO_CUTOFF
        for (type_index, label_index), interval_ids in strata.items():
            intervals = [self._intervals[interval_id] for interval_id in interval_ids]
            keys = np.array([interval.sampling_key for interval in intervals])
            window_counts = np.array([self._estimate_window_count(interval) for interval in intervals])
            cutoff = find_cutoff(keys, self._capacity, window_counts)
            for index in np.flatnonzero(keys >= cutoff).tolist():
                del self._intervals[interval_ids[index]]
            if window_counts.sum() >= self._capacity / 2:
                slots = type_indices == type_index
                cutoffs[slots, label_index] = np.minimum(previous_cutoffs[slots, label_index], cutoff)

    def _estimate_window_count(self, interval: _SampledInterval) -> int:
        hop_count = (interval.last_us - interval.first_us - self._window_us) // self._hop_us
        return max(_MIN_INTERVAL_WINDOWS, hop_count + 2)


class SampledBatches:
    """A re-iterable of sampled rows, node by node, with a batch per interval and a final batch per node."""

    def __init__(self, intervals_by_node: dict[str, list[_SampledInterval]]) -> None:
        self._intervals_by_node = intervals_by_node

    def __iter__(self) -> Iterator[Batch]:
        for node, intervals in self._intervals_by_node.items():
            for interval in intervals:
                yield Batch(list(_decompress_chunks(node, interval.chunks)), interval.last_us)
            yield Batch([], 0, final=True)


def _build_table(rows: Rows) -> np.ndarray:
    """Return an int64 table of `rows`: time, job code, and the bit patterns of the values and residuals."""
    arrays = [rows.values] if rows.residuals is None else [rows.values, rows.residuals]
    bit_patterns = [np.ascontiguousarray(array, np.float64).view(np.int64) for array in arrays]
    return np.column_stack([rows.event_times_us, rows.jobs, *bit_patterns])


def _decompress_chunks(node: str, chunks: Sequence[_CompressedChunk]) -> Iterator[Rows]:
    tables: defaultdict[tuple[tuple[str, ...], int], list[np.ndarray]] = defaultdict(list)
    for columns, row_count, data in chunks:
        table = np.frombuffer(zstd.decompress(data), np.int64).reshape(row_count, -1).cumsum(axis=0)
        tables[columns, table.shape[1]].append(table)
    for (columns, _), parts in tables.items():
        table = np.concatenate(parts)
        values, residuals = np.hsplit(table[:, 2:].view(np.float64), [len(columns)])
        yield Rows.build_for_node(
            node, columns, table[:, 0], table[:, 1], values.copy(), residuals if residuals.size else None
        )
