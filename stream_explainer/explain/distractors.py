"""Selection of distractors: scaling for the distance, reduction of the candidates, and time warping."""

from typing import Literal

import numpy as np
from numba import njit

# Stored models are explained without scikit-learn, which takes a second to import.
lazy from sklearn.cluster import MiniBatchKMeans
lazy from sklearn.metrics import pairwise_distances_argmin

from stream_explainer.jit import ENTRY_POINT_OPTIONS

type Distance = Literal["scaled", "euclidean", "dtw"]
type Reduction = Literal["sample", "kmeans"]

SUMMARY_STATISTICS = ("mean", "std")
"""The statistics of each metric that the library's scaled distance compares."""


class SummaryScaler:
    """Maps feature rows to the points between which `find_neighbours` measures the distance to a distractor.

    `summaries` is (training windows, summaries), with NaN for missing values. `columns` gives the index of
    each summary in the rows to be scaled; by default the rows are the summaries. A summary that is constant
    in training adds nothing to the distance. `method` is one of:

    - "standard": the z-score. The library and the evaluation use it.
    - "clipped_range": the position in the training range, clipped to [0, 1], so that the anomalous metrics
      of a window do not determine its distractor. Stored models use it.
    """

    def __init__(
        self,
        summaries: np.ndarray,
        columns: np.ndarray | None = None,
        method: Literal["standard", "clipped_range"] = "standard",
    ) -> None:
        self._columns = np.arange(summaries.shape[1]) if columns is None else columns
        self._bounds = None
        if method == "standard":
            values = np.ma.masked_invalid(summaries.astype(np.float64))
            deviation = values.std(axis=0).filled(0)
            varies = deviation > np.finfo(np.float32).tiny
            self._columns = self._columns[varies]
            self._offset = values.mean(axis=0).filled(0)[varies].astype(np.float32)
            spread = deviation[varies].astype(np.float32)
        else:
            minimum = np.fmin.reduce(summaries, initial=np.nan)
            maximum = np.fmax.reduce(summaries, initial=np.nan)
            self._bounds, self._offset, spread = (minimum, maximum), minimum, maximum - minimum
        self._scale = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 0)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        """Scale (..., features) `rows` to (..., coordinates) points. NaN stays NaN."""
        summaries = rows.take(self._columns, axis=-1)
        if self._bounds is not None:
            summaries = np.minimum(np.maximum(summaries, self._bounds[0]), self._bounds[1])
        return (summaries - self._offset) * self._scale


def reduce_candidates(points: np.ndarray, max_count: int, reduction: Reduction, seed: int) -> np.ndarray:
    """Return the sorted indices of at most `max_count` of the (candidates, coordinates) `points`.

    They are a random sample or, if `reduction` is "kmeans", the point nearest to each cluster centre.
    """
    if len(points) <= max_count:
        return np.arange(len(points))
    if reduction == "sample" or not points.shape[1]:
        return np.sort(np.random.default_rng(seed).choice(len(points), max_count, replace=False))
    points = np.nan_to_num(points, posinf=0, neginf=0)
    centres = MiniBatchKMeans(max_count, random_state=seed).fit(points).cluster_centers_
    return np.unique(pairwise_distances_argmin(centres, points))


def find_nearest_by_dtw(
    windows: np.ndarray, query: np.ndarray, count: int, eligible: np.ndarray
) -> np.ndarray:
    """Return the indices of the `count` `eligible` `windows` nearest to the (metrics, steps) `query`.

    The distance is dynamic time warping, with one alignment for all metrics.
    """
    indices = np.flatnonzero(eligible)
    query, step_count = query.astype(np.float64, "C"), query.shape[1]
    costs = np.empty((step_count, step_count))
    distances = [_compute_dtw_cost(query, windows[index].astype(np.float64, "C"), costs) for index in indices]
    return indices[np.argsort(distances, kind="stable")[:count]]


@njit(**ENTRY_POINT_OPTIONS)
def _compute_dtw_cost(first: np.ndarray, second: np.ndarray, costs: np.ndarray) -> float:
    """Return the cost of the best alignment, ignoring NaN. `costs` is (steps, steps) scratch memory."""
    metric_count, step_count = first.shape
    for i in range(step_count):
        for j in range(step_count):
            costs[i, j] = 0.0
        for metric in range(metric_count):
            for j in range(step_count):
                square = (first[metric, i] - second[metric, j]) ** 2
                costs[i, j] += square if square > 0 else 0.0
        for j in range(step_count):
            if i and j:
                costs[i, j] += min(costs[i - 1, j], costs[i, j - 1], costs[i - 1, j - 1])
            elif i or j:
                costs[i, j] += costs[i - 1, j] if i else costs[i, j - 1]
    return costs[-1, -1]
