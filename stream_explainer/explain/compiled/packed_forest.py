"""A compact layout of a forest for the search, whose speed depends on its footprint in the CPU cache."""

import numpy as np

from stream_explainer.detection.scorers.forest import Forest

NO_VOTES = 0
"""The row of zeros among the votes."""
# At a split, `successor` is the left child, and the right one follows it. At a leaf, it is the row of votes.
_NODE = np.dtype(
    [
        ("column", np.uint32),
        ("threshold", np.float32),
        ("metric", np.uint32),
        ("successor", np.uint32),
        ("splits", bool),
        ("missing_right", bool),
    ],
    align=True,
)


def pack_forest(
    forest: Forest, column_metrics: np.ndarray, extra_metric: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the nodes of all trees in breadth-first order, and the distinct votes of the leaves.

    A split's metric is its column's entry in `column_metrics`. A leaf's is `extra_metric`.
    """
    levels = [forest.roots]
    while len(levels[-1]):
        levels.append(forest.children[levels[-1][forest.column[levels[-1]] >= 0]].ravel())
    order = np.concatenate(levels)
    column = forest.column[order]
    splits = column >= 0
    votes, rows = np.unique(forest.votes[order[~splits]], axis=0, return_inverse=True)

    nodes = np.zeros(len(order), _NODE)
    nodes["splits"], nodes["column"] = splits, column * splits
    nodes["threshold"], nodes["missing_right"] = forest.threshold[order], forest.missing_right[order]
    nodes["metric"] = np.where(splits, column_metrics[column], extra_metric)
    nodes["successor"][splits] = len(forest.roots) + 2 * np.arange(splits.sum())
    nodes["successor"][~splits] = 1 + rows.ravel()
    return nodes, np.insert(votes, NO_VOTES, 0, axis=0)
