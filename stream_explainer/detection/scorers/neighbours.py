"""The distance to the nearest of a set of reference rows, as a sum over columns."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from stream_explainer.detection.array_serialization import prefix_keys, read_array, validate_rows
from stream_explainer.jit import ENTRY_POINT_OPTIONS, register_kernel_function

_MAX_CAP = 1e6  # a search subtracts costs from a sum, which must stay precise


class NeighbourDistance(NamedTuple):
    """A column's cost is its squared difference, at most `cap`, and 0 if either value is NaN."""

    columns: np.ndarray  # (used,) int32
    references: np.ndarray  # (used, references) float32
    cap: np.ndarray  # (1,) float32

    @staticmethod
    def build_from_references(
        references: np.ndarray, columns: Sequence[int] | np.ndarray, cap: float = np.inf
    ) -> NeighbourDistance:
        """Build from (references, used) `references`. Column `i` is compared with a row's `columns[i]`."""
        if references.shape[1:] != (len(columns),):
            raise ValueError(f"references must have {len(columns)} columns, got shape {references.shape}")
        return NeighbourDistance(
            np.array(columns, np.int32),
            np.array(references.T, np.float32, order="C"),
            np.array([min(cap, _MAX_CAP)], np.float32),
        )

    @staticmethod
    def load_arrays(arrays: Mapping[str, np.ndarray], prefix: str, column_count: int) -> NeighbourDistance:
        """Invert `serialize_arrays`. Raise `ValueError` unless it is valid for `column_count` features."""
        columns = read_array(arrays, f"{prefix}columns", np.int32, None)
        references = read_array(arrays, f"{prefix}references", np.float32, len(columns), None)
        cap = read_array(arrays, f"{prefix}cap", np.float32, 1)
        if (
            ((columns < 0) | (columns >= column_count)).any()
            or not references.size
            or not 0 < cap[0] <= _MAX_CAP
        ):
            raise ValueError(
                f"the references are not usable: expected columns below {column_count}, "
                "at least one reference "
                f"and a cap in (0, {_MAX_CAP:g}], got shape {references.shape} and cap {cap[0]}"
            )
        return NeighbourDistance(columns, references, cap)

    def serialize_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the fields under their keys in a model file, which start with `prefix`."""
        return prefix_keys(prefix, self._asdict())

    @property
    def min_column_count(self) -> int:
        """The number of features that a row must have at least."""
        return int(self.columns.max(initial=-1)) + 1

    def compute_distances(self, rows: np.ndarray) -> np.ndarray:
        """Map (rows, features) `rows` to (rows, references) distances."""
        totals = np.zeros((len(rows), self.references.shape[1]))
        _sum_costs(self, validate_rows(rows, self.min_column_count), totals)
        return totals

    def compute_min_distance(self, rows: np.ndarray) -> np.ndarray:
        """Return (rows,): the distance from each of `rows` to its nearest reference."""
        starts = range(0, len(rows), 1024)
        return np.concatenate(
            [[], *(self.compute_distances(rows[start : start + 1024]).min(axis=1) for start in starts)]
        )


@register_kernel_function
def compute_column_cost(value: float, reference: float, cap: float) -> float:
    """Return `min((value - reference) ** 2, cap)`, or 0 if that is NaN."""
    square = (value - reference) * (value - reference)
    return (cap if square > cap else square) if square == square else cap - cap


@njit(**ENTRY_POINT_OPTIONS)
def _sum_costs(neighbours: NeighbourDistance, rows: np.ndarray, totals: np.ndarray) -> None:
    columns, references, cap = neighbours.columns, neighbours.references, neighbours.cap[0]
    for row in range(len(rows)):
        for index in range(len(columns)):
            value = rows[row, columns[index]]
            for reference in range(references.shape[1]):
                totals[row, reference] += compute_column_cost(value, references[index, reference], cap)
