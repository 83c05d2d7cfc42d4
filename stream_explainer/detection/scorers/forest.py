"""A forest of decision trees as plain arrays."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import int64, njit
from scipy.linalg import block_diag

from stream_explainer.detection.array_serialization import prefix_keys, read_array, validate_rows
from stream_explainer.jit import ENTRY_POINT_OPTIONS, register_kernel_function

# Votes are multiples of this, so sums are exact in any order and a search can subtract a vote.
_VOTE_STEP = 2.0**-38


class Forest(NamedTuple):
    """Each output is the sum of the votes of the leaves reached, divided by its number of `voters`."""

    roots: np.ndarray  # (trees,) int32
    column: np.ndarray  # (nodes,) int32, -1 at a leaf
    threshold: np.ndarray  # (nodes,) float32: larger values go right
    missing_right: np.ndarray  # (nodes,) bool
    children: np.ndarray  # (nodes, 2) int32, after their parent; 0 at a leaf
    votes: np.ndarray  # (nodes, outputs) float64
    voters: np.ndarray  # (outputs,) float64

    @staticmethod
    def convert_sklearn(
        fitted: Any, columns: Sequence[int] | np.ndarray | None = None, classes: Sequence[int] | None = None
    ) -> Forest:
        """Convert a `fitted` random forest, extra-trees ensemble or single tree.

        Its feature `i` is read from `columns[i]`. `classes` are the indices into `classes_` to output.
        """
        trees = [estimator.tree_ for estimator in getattr(fitted, "estimators_", [fitted])]
        sizes = [tree.node_count for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])

        def concatenate_field(field: str) -> np.ndarray:
            return np.concatenate([getattr(tree, field) for tree in trees])

        children = np.stack([concatenate_field("children_left"), concatenate_field("children_right")], axis=1)
        leaf = children[:, 0] < 0
        feature = np.where(leaf, 0, concatenate_field("feature"))
        exact = concatenate_field("threshold")
        rounded = exact.astype(np.float32)
        votes = concatenate_field("value")[:, 0, slice(None) if classes is None else list(classes)]
        return Forest(
            roots.astype(np.int32),
            np.where(leaf, -1, feature if columns is None else np.asarray(columns)[feature]).astype(np.int32),
            np.where(rounded > exact, np.nextafter(rounded, np.float32(-np.inf)), rounded),
            concatenate_field("missing_go_to_left") == 0,
            np.where(leaf[:, None], 0, children + np.repeat(roots, sizes)[:, None]).astype(np.int32),
            np.ascontiguousarray(np.round(votes / _VOTE_STEP) * _VOTE_STEP * leaf[:, None]),
            np.full(votes.shape[1], float(len(trees))),
        )

    @staticmethod
    def build_empty_forest(output_count: int = 0) -> Forest:
        """Return a forest without trees, whose `output_count` outputs are all 0."""
        empty = np.empty(0, np.int32)
        return Forest(
            empty,
            empty,
            np.empty(0, np.float32),
            np.empty(0, bool),
            empty.reshape(0, 2),
            np.empty((0, output_count)),
            np.ones(output_count),
        )

    @staticmethod
    def join_forests(forests: Sequence[Forest]) -> Forest:
        """Return one forest whose outputs are those of `forests`, concatenated."""
        shifted, start = [Forest.build_empty_forest()], 0
        for forest in forests:
            children = np.where(forest.children > 0, forest.children + start, 0)
            shifted.append(forest._replace(roots=forest.roots + start, children=children))
            start += len(forest.column)
        fields = zip(Forest._fields, zip(*shifted, strict=True), strict=True)
        return Forest(
            *(block_diag(*parts) if name == "votes" else np.concatenate(parts) for name, parts in fields)
        )

    @staticmethod
    def load_arrays(arrays: Mapping[str, np.ndarray], prefix: str, column_count: int) -> Forest:
        """Invert `serialize_arrays`. Raise `ValueError` unless it is a forest on `column_count` features."""
        column = read_array(arrays, f"{prefix}column", np.int32, None)
        voters = read_array(arrays, f"{prefix}voters", np.float64, None)
        node_count = len(column)
        forest = Forest(
            read_array(arrays, f"{prefix}roots", np.int32, None),
            column,
            read_array(arrays, f"{prefix}threshold", np.float32, node_count),
            read_array(arrays, f"{prefix}missing_right", np.bool_, node_count),
            read_array(arrays, f"{prefix}children", np.int32, node_count, 2),
            read_array(arrays, f"{prefix}votes", np.float64, node_count, len(voters)),
            voters,
        )
        splits = np.flatnonzero(column >= 0)
        reached = np.sort(np.concatenate([forest.roots, forest.children[splits].ravel()]))
        if not np.array_equal(reached, np.arange(node_count)) or (splits >= forest.children[splits].T).any():
            raise ValueError(f"{prefix}roots and {prefix}children do not form trees over {node_count} nodes")
        if forest.min_column_count > column_count:
            raise ValueError(
                f"{prefix}column reads feature {column.max()}, which does not exist among {column_count}"
            )
        if not ((forest.votes >= 0) & (forest.votes <= 1)).all() or not (voters >= 1).all():
            raise ValueError(
                f"{prefix}votes must be from 0 to 1 and {prefix}voters at least 1, got voters {voters}"
            )
        return forest

    def serialize_arrays(self, prefix: str) -> dict[str, np.ndarray]:
        """Return the fields under their keys in a model file, which start with `prefix`."""
        return prefix_keys(prefix, self._asdict())

    @property
    def min_column_count(self) -> int:
        """The number of features that a row must have at least."""
        return int(self.column.max(initial=-1)) + 1

    @property
    def output_count(self) -> int:
        """The number of values that a prediction has."""
        return len(self.voters)

    def compute_importances(self, column_count: int) -> np.ndarray:
        """Return (column_count,): the number of splits on each column."""
        return np.bincount(self.column[self.column >= 0], minlength=column_count)

    def predict_rows(self, rows: np.ndarray) -> np.ndarray:
        """Map (rows, features) `rows` to (rows, outputs): scikit-learn's probabilities, to 11 decimals."""
        totals = np.zeros((len(rows), self.output_count))
        _sum_votes(self, validate_rows(rows, self.min_column_count), totals)
        return totals / self.voters


@register_kernel_function
def choose_child(value: float, threshold: float, missing_right: bool) -> int:
    """Return 1 if `value` goes to the right child of a split, and 0 if to the left."""
    return int64((value > threshold) | ((value != value) & missing_right))


@njit(**ENTRY_POINT_OPTIONS)
def _sum_votes(forest: Forest, rows: np.ndarray, totals: np.ndarray) -> None:
    roots, column, threshold, missing_right, children, votes, _ = forest
    for row in range(len(rows)):
        for tree in range(len(roots)):
            node = roots[tree]
            while column[node] >= 0:
                node = children[
                    node, choose_child(rows[row, column[node]], threshold[node], missing_right[node])
                ]
            for output in range(votes.shape[1]):
                totals[row, output] += votes[node, output]
