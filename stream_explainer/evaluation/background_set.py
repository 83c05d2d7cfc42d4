"""The background windows, which supply the neighbours and class statistics of an evaluation."""

import warnings
from collections.abc import Sequence

import numpy as np

from stream_explainer.detection.features.series_statistics import compute_window_features
from stream_explainer.evaluation.window_samples import WindowSample
from stream_explainer.explain.distractors import SUMMARY_STATISTICS, SummaryScaler
from stream_explainer.explain.nearest_neighbours import compute_distance, find_neighbours


class BackgroundSet:
    """The windows, `samples`, that represent a model's training set."""

    def __init__(self, samples: Sequence[WindowSample]) -> None:
        self.samples = samples
        self.values = np.stack([sample.values for sample in samples])  # (windows, metrics, steps)
        self.labels = np.array([sample.label for sample in samples])
        summaries = compute_window_features(self.values, SUMMARY_STATISTICS).reshape(len(samples), -1)
        self._scaler = SummaryScaler(summaries)
        self._points = self._scaler(summaries)
        self._statistics_cache: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def compute_class_statistics(self, label: str) -> tuple[np.ndarray, np.ndarray]:
        """Return each metric's median and scale in the class `label`, or in all windows if it has none.

        The scale is the interquartile range plus 1% of the range over all classes. Both are (metrics,).
        """
        if label not in self._statistics_cache:
            class_values = self.values[self.labels == label] if label in self.labels else self.values
            # NumPy warns about a metric that is NaN in every window.
            with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
                lower, median, upper = np.nanpercentile(class_values, [25, 50, 75], axis=(0, 2))
                full_range = np.nanmax(self.values, axis=(0, 2)) - np.nanmin(self.values, axis=(0, 2))
            scale = np.fmax(upper - lower + full_range / 100, 1e-9)
            self._statistics_cache[label] = np.nan_to_num(median), scale
        return self._statistics_cache[label]

    def find_neighbours(self, sample: WindowSample, count: int, eligible: Sequence[bool]) -> np.ndarray:
        """Return the indices of the `count` windows nearest to `sample` that do not overlap it.

        `eligible` has a flag for each background window.
        """
        is_disjoint = [not sample.overlaps_window(other) for other in self.samples]
        return find_neighbours(
            self._points, self._embed_sample(sample), count, np.logical_and(eligible, is_disjoint)
        )

    def measure_distance(self, first: WindowSample, second: WindowSample) -> float:
        """Return the Euclidean distance from `first` to `second` in standardised means and deviations."""
        return compute_distance(self._embed_sample(first), self._embed_sample(second))

    def _embed_sample(self, sample: WindowSample) -> np.ndarray:
        return self._scaler(compute_window_features(sample.values, SUMMARY_STATISTICS).ravel())
