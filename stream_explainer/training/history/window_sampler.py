"""A bounded, deterministic sample of the windows of a history of any length."""

from typing import NamedTuple

import numpy as np

from stream_explainer.detection.predictions import HEALTHY
from stream_explainer.detection.training_set import TrainingSet
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.windows import Windows
from stream_explainer.training.history.interval_sampling import (
    INTERVAL_HOPS,
    NO_CUTOFF,
    assign_strata,
    compute_node_seeds,
    compute_sampling_interval_us,
    compute_sampling_keys,
    find_cutoff,
)
from stream_explainer.training.labels import IGNORE, Labels

_MAX_SAMPLE_BYTES = 320 * 2**20
_EVICTION_THRESHOLD = 1.25  # multiple of the total capacity


class _WindowChunk(NamedTuple):
    windows: Windows
    coverage: np.ndarray  # (windows, faults + 1); the last column is `healthy`
    keys: np.ndarray  # (windows,) sampling keys


def compute_window_capacity(schema: Schema, max_bytes: int = _MAX_SAMPLE_BYTES) -> int:
    """Return the number of float32 windows of `schema` that fit in `max_bytes`."""
    return max_bytes // (4 * len(schema.metrics) * schema.length)


class WindowSampler:
    """Retains about `max_bytes` of windows of `schema`: those of the intervals with the lowest sampling keys.

    The classes in `labels` divide half of the capacity equally, so rare faults are retained completely.
    Unlabelled time has the remainder. Windows that overlap an `ignore` span are discarded.
    """

    def __init__(self, schema: Schema, labels: Labels, max_bytes: int = _MAX_SAMPLE_BYTES) -> None:
        self._schema, self._labels = schema, labels
        self._classes = (*labels.faults, HEALTHY)
        capacity = compute_window_capacity(schema, max_bytes)
        used_classes = {span.label for span in labels.spans} - {IGNORE}
        quotas = [capacity // 2 // len(used_classes) if name in used_classes else 0 for name in self._classes]
        # One entry per stratum. The last stratum is unlabelled time.
        self._capacities = [max(2 * INTERVAL_HOPS, quota) for quota in (*quotas, capacity - sum(quotas))]
        self._cutoffs = np.full(len(self._capacities), NO_CUTOFF)
        self._chunks: list[_WindowChunk] = []
        self._retained_count = 0
        self.window_count = self.ignored_count = 0
        self.node_time_ranges: dict[str, tuple[int, int]] = {}  # of all added windows, in epoch microseconds

    def add_windows(self, windows: Windows) -> None:
        """Count `windows` and retain those that are sampled. Each node's windows must come in time order."""
        nodes, duration_us = windows.nodes.tolist(), self._schema.duration_us
        for node, start_us in zip(nodes, windows.starts_us.tolist(), strict=True):
            first_us = self.node_time_ranges.get(node, (start_us,))[0]
            self.node_time_ranges[node] = first_us, start_us + duration_us
        coverage = self._labels.compute_coverage(
            windows.nodes, windows.starts_us, duration_us, (*self._classes, IGNORE)
        )
        coverage, is_ignored = coverage[:, :-1], coverage[:, -1] > 0
        self.window_count += len(windows)
        self.ignored_count += int(is_ignored.sum())
        interval_indices = windows.starts_us // compute_sampling_interval_us(self._schema)
        keys = compute_sampling_keys(compute_node_seeds(nodes), interval_indices)
        is_sampled = ~is_ignored & (keys < self._cutoffs[assign_strata(coverage)])
        self._chunks.append(_WindowChunk(windows[is_sampled], coverage[is_sampled], keys[is_sampled]))
        self._retained_count += int(is_sampled.sum())
        if self._retained_count > _EVICTION_THRESHOLD * sum(self._capacities):
            self._evict_windows()

    def build_training_set(self, trust_unlabelled: bool) -> TrainingSet:
        """Move the sample into a training set, which omits the faults that have no sampled window.

        With `trust_unlabelled`, unlabelled windows count as verified healthy.
        """
        self._evict_windows()
        windows = Windows.concatenate_parts([chunk.windows for chunk in self._chunks])
        coverage = np.concatenate([chunk.coverage for chunk in self._chunks])
        self._chunks.clear()
        fault_indices = np.flatnonzero(coverage[:, :-1].any(axis=0))
        faults = [self._classes[index] for index in fault_indices]
        trusted = trust_unlabelled | (coverage[:, -1] >= 1)
        return TrainingSet.build_sorted_set(
            self._schema, windows, faults, coverage[:, fault_indices], trusted
        )

    def _evict_windows(self) -> None:
        """Lower the cutoff of each stratum that exceeds its capacity, and discard the windows above it."""
        strata = np.concatenate([assign_strata(chunk.coverage) for chunk in self._chunks])
        all_keys = np.concatenate([chunk.keys for chunk in self._chunks])
        for stratum, capacity in enumerate(self._capacities):
            cutoff = find_cutoff(all_keys[strata == stratum], capacity)
            self._cutoffs[stratum] = min(self._cutoffs[stratum], cutoff)
        for index, (windows, coverage, keys) in enumerate(self._chunks):
            retained = keys < self._cutoffs[assign_strata(coverage)]
            if not retained.all():
                self._chunks[index] = _WindowChunk(windows[retained], coverage[retained], keys[retained])
        # One empty chunk remains if there is no other, to give the arrays' shapes.
        self._chunks = [chunk for chunk in self._chunks if len(chunk.windows)] or self._chunks[:1]
        self._retained_count = sum(len(chunk.windows) for chunk in self._chunks)
