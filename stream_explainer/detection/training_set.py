"""Training windows with their labels, and their division into cross-validation folds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stream_explainer.detection.features.window_statistics import MetricScale, StatisticsExtractor
from stream_explainer.detection.predictions import HEALTHY
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.windows import Windows

MIN_FAULT_COVERAGE = 0.6
"""The fraction of a training window that its fault must cover. Partial windows give earlier detection."""


@dataclass(frozen=True)
class TrainingSet:
    """Windows sorted by node and time, with the faults that cover each."""

    schema: Schema
    windows: Windows
    faults: tuple[str, ...]
    coverage: np.ndarray  # (windows, faults): the fraction of the window's duration
    trusted: np.ndarray  # (windows,) bool: labelled, so it contains no unlisted fault

    @staticmethod
    def build_sorted_set(
        schema: Schema,
        windows: Windows,
        faults: Sequence[str] = (),
        coverage: np.ndarray | None = None,
        trusted: np.ndarray | bool = False,
    ) -> TrainingSet:
        """Build a training set from `windows` in any order. The arguments are the fields of the class."""
        coverage = np.zeros((len(windows), 0)) if coverage is None else coverage
        training_set = TrainingSet(
            schema, windows, tuple(faults), coverage, np.broadcast_to(trusted, len(windows))
        )
        order = np.lexsort((windows.starts_us, np.unique(windows.nodes, return_inverse=True)[1]))
        return training_set if (np.diff(order) > 0).all() else training_set[order]

    @staticmethod
    def build_from_labels(
        schema: Schema, windows: Windows, labels: Sequence[str] | np.ndarray
    ) -> TrainingSet:
        """Build from one of `labels` for each of `windows`. An empty label means unlabelled."""
        names = np.asarray(labels, str)
        faults = sorted(set(names.tolist()) - {HEALTHY, ""})
        return TrainingSet.build_sorted_set(
            schema, windows, faults, 1.0 * (names[:, None] == np.array(faults, str)), names != ""
        )

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, selection: np.ndarray) -> TrainingSet:
        return replace(
            self,
            windows=self.windows[selection],
            coverage=self.coverage[selection],
            trusted=self.trusted[selection],
        )

    def select_metrics(self, metrics: Sequence[int]) -> TrainingSet:
        """Return the same windows with only the metrics at the indices `metrics`, in that order."""
        values = self.windows.values.take(metrics, axis=1)
        return replace(
            self, schema=self.schema.select_metrics(metrics), windows=replace(self.windows, values=values)
        )

    @cached_property
    def statistics(self) -> np.ndarray:
        """(windows, metrics, statistics), from `StatisticsExtractor`."""
        return StatisticsExtractor(self.schema)(self.windows.values)

    @cached_property
    def healthy(self) -> np.ndarray:
        """(windows,) bool: no labelled fault overlaps the window."""
        return self.coverage.sum(axis=1) == 0

    @cached_property
    def class_indices(self) -> np.ndarray:
        """(windows,): 0 if healthy, 1 + the fault's index if entirely within one fault, otherwise -1."""
        has_one_fault = ((self.coverage > 0).sum(axis=1) == 1) & (self.coverage.sum(axis=1) >= 1)
        return np.where(
            has_one_fault, (self.coverage > 0) @ np.arange(1, len(self.faults) + 1), self.healthy - 1
        )

    @cached_property
    def is_consecutive(self) -> np.ndarray:
        """(windows,) bool: the window starts one hop after the previous window, on the same node."""
        return np.r_[False, np.diff(self._timeline_us) <= self.schema.hop * self.schema.interval_us]

    @cached_property
    def episode_ids(self) -> np.ndarray:
        """(windows,): the index of its episode, a run of consecutive windows with the same faults."""
        active_faults = self.coverage >= 0.5
        return (
            np.cumsum(
                ~self.is_consecutive | np.r_[True, (active_faults[1:] != active_faults[:-1]).any(axis=1)]
            )
            - 1
        )

    def compute_scale(self, mask: np.ndarray) -> MetricScale:
        """Return each metric's scale over the windows in `mask`.

        Label boundaries are rarely exact, so the first and last window of each run are excluded.
        """
        has_predecessor = mask & np.roll(mask, 1) & self.is_consecutive
        interior = has_predecessor & np.roll(has_predecessor, -1)
        return MetricScale.compute_from_statistics(
            self.statistics[interior if 3 * interior.sum() >= mask.sum() else mask]
        )

    def split_by_episode(self, fold_count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (training, validation) masks for `fold_count` folds. Episodes are assigned round-robin."""
        position = np.arange(len(self)) - np.searchsorted(self.episode_ids, self.episode_ids)
        active_faults = self.coverage >= 0.5
        block_starts = (position == 0) | (
            ~active_faults.any(axis=1) & (position % max(8, len(self) // 40) == 0)
        )
        block_classes = np.unique(active_faults[block_starts], axis=0, return_inverse=True)[1].ravel()
        block_ranks = np.argsort(np.argsort(block_classes, kind="stable"))
        return self._generate_folds((block_ranks % fold_count)[np.cumsum(block_starts) - 1])

    def split_by_time(self, fold_count: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield (training, validation) masks for `fold_count` contiguous intervals, which exposes drift."""
        return self._generate_folds(
            np.argsort(np.argsort(self.windows.starts_us, kind="stable")) * fold_count // len(self)
        )

    def find_disjoint_windows(self, mask: np.ndarray) -> np.ndarray:
        """Return a mask of the windows that share no reading with those in `mask`."""
        masked_starts_us, duration_us = self._timeline_us[mask], self.schema.duration_us
        return np.searchsorted(masked_starts_us, self._timeline_us - duration_us, "right") == np.searchsorted(
            masked_starts_us, self._timeline_us + duration_us
        )

    def _generate_folds(self, fold_ids: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return (
            (self.find_disjoint_windows(fold_ids == fold_id), fold_ids == fold_id)
            for fold_id in np.unique(fold_ids)
        )

    @cached_property
    def _timeline_us(self) -> np.ndarray:
        """Start times on one axis, with node boundaries and long gaps set to two window durations."""
        nodes, max_gap_us = self.windows.nodes, 2 * self.schema.duration_us
        gaps_us = np.where(
            nodes[1:] == nodes[:-1], np.minimum(np.diff(self.windows.starts_us), max_gap_us), max_gap_us
        )
        return np.cumsum(np.r_[0, gaps_us])
