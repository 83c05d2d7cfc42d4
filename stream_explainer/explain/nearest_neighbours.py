"""Nearest-neighbour search by Euclidean distance."""

import numpy as np
from numba import njit

# Stored models are explained without scikit-learn, which takes a second to import.
lazy from sklearn.utils.extmath import randomized_svd

from stream_explainer.jit import ENTRY_POINT_OPTIONS

_MAX_EXACT_POINTS = 1024
_COMPONENT_COUNT = 32
_SHORTLIST_SIZE = 30
_REASSOCIATE = {"reassoc", "nsz"}  # lets LLVM reorder a sum's terms, to vectorise it


def find_neighbours(
    points: np.ndarray, query: np.ndarray, count: int, eligible: np.ndarray | None = None
) -> np.ndarray:
    """Return the indices of the `count` `eligible` `points` nearest to `query`, nearest first.

    `points` is (points, coordinates), and `eligible` is a mask of them. The distance is Euclidean, and
    ignores a coordinate that is NaN on either side. Ties go to the lowest index.

    >>> find_neighbours(np.array([[0, 0], [5, 5], [3, np.nan]]), np.array([4, 9]), 2).tolist()
    [2, 1]
    """
    candidates = _find_candidates(points, query, np.ones(len(points), bool) if eligible is None else eligible)
    nearest = np.empty(min(count, len(candidates)), np.int64)
    points, query = np.ascontiguousarray(points, np.float32), np.ascontiguousarray(query, np.float32)
    _select_neighbours(points, query, candidates, nearest, np.empty(len(nearest)))
    return nearest


def compute_distance(first: np.ndarray, second: np.ndarray) -> float:
    """Return the distance by which `find_neighbours` ranks, between two (coordinates,) points.

    >>> compute_distance(np.array([0, 0, 7]), np.array([3, 4, np.nan]))
    5.0
    """
    points, query = np.ascontiguousarray(first[None], np.float32), np.ascontiguousarray(second, np.float32)
    candidates, squared_distances = _find_candidates(points, query, np.ones(1, bool)), np.empty(1)
    _select_neighbours(points, query, candidates, np.empty(1, np.int64), squared_distances)
    return float(np.sqrt(squared_distances[0]))


class PcaIndex:
    """Nearest-neighbour search among (points, coordinates) `points`, approximate if there are many.

    Above 1,024 points of over 64 coordinates, it computes full distances only for a shortlist that is chosen
    on the leading principal components, so it can miss the nearest point.
    """

    def __init__(self, points: np.ndarray) -> None:
        self._points, self._axes = np.ascontiguousarray(points, np.float32), None
        if len(points) > _MAX_EXACT_POINTS and points.shape[1] > 2 * _COMPONENT_COUNT:
            finite_points = np.nan_to_num(self._points, posinf=0, neginf=0)
            axes = randomized_svd(
                finite_points[:: 1 + len(finite_points) // 4096], _COMPONENT_COUNT - 1, random_state=0
            )[2]
            # The last coordinate is the norm of a point's residual, and 0 for a query.
            self._axes = np.ascontiguousarray(np.pad(axes, ((0, 1), (0, 0))))
            self._projections = finite_points @ self._axes.T
            residuals = np.square(finite_points).sum(axis=1) - np.square(self._projections).sum(axis=1)
            self._projections[:, -1] = np.sqrt(residuals.clip(0))

    def find_neighbours(self, query: np.ndarray, count: int, eligible: np.ndarray) -> np.ndarray:
        """As the function `find_neighbours`, on the indexed points."""
        if self._axes is None:
            return find_neighbours(self._points, query, count, eligible)
        candidates = _find_candidates(self._points, query, eligible)
        query = np.ascontiguousarray(query, np.float32)
        nearest = np.empty(min(count, len(candidates)), np.int64)
        shortlist = np.empty(min(_SHORTLIST_SIZE + count, len(candidates)), np.int64)
        query_projection, distances = np.empty(_COMPONENT_COUNT, np.float32), np.empty(len(shortlist))
        if _select_shortlist(
            self._projections, self._axes, query, query_projection, candidates, shortlist, distances
        ):
            candidates = shortlist
        _select_neighbours(self._points, query, candidates, nearest, distances)
        return nearest


def _find_candidates(points: np.ndarray, query: np.ndarray, mask: np.ndarray) -> np.ndarray:
    if points.shape != (len(mask), len(query)):
        raise ValueError(
            f"points must have the shape (len(eligible), len(query)) = {len(mask), len(query)}, "
            f"got {points.shape}"
        )
    return mask.nonzero()[0]


@njit(**ENTRY_POINT_OPTIONS, fastmath=_REASSOCIATE)
def _select_neighbours(
    points: np.ndarray, query: np.ndarray, candidates: np.ndarray, nearest: np.ndarray, distances: np.ndarray
) -> None:
    """Fill `nearest`, which is no longer than `candidates`, and its squared `distances`."""
    found_count = 0
    for index in candidates[: len(candidates) if len(nearest) else 0]:
        total = np.float32(0)
        for axis in range(len(query)):
            difference = points[index, axis] - query[axis]
            square = difference * difference
            total += square if square > 0 else np.float32(0)
        full = found_count == len(nearest)
        if full and total >= distances[found_count - 1]:
            continue
        found_count += not full
        position = found_count - 1
        while position and distances[position - 1] > total:
            nearest[position], distances[position] = nearest[position - 1], distances[position - 1]
            position -= 1
        nearest[position], distances[position] = index, total


@njit(**ENTRY_POINT_OPTIONS, fastmath=_REASSOCIATE)
def _select_shortlist(
    projections: np.ndarray,
    axes: np.ndarray,
    query: np.ndarray,
    query_projection: np.ndarray,
    candidates: np.ndarray,
    shortlist: np.ndarray,
    distances: np.ndarray,
) -> bool:
    """Fill `shortlist` by the query's projection. Return False if a non-finite coordinate prevents that."""
    for component in range(len(axes)):
        total = np.float32(0)
        for axis in range(len(query)):
            total += axes[component, axis] * query[axis]
        if not abs(total) < np.inf:
            return False
        query_projection[component] = total
    _select_neighbours(projections, query_projection, candidates, shortlist, distances)
    return True
