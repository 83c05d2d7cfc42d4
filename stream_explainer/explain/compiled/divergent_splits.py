"""A forest reduced to its divergent splits, at which a window and a distractor take different branches.

Such a split depends only on whether one metric is swapped. Most metrics appear in few trees, so toggling one
updates only those trees.
"""

import numpy as np
from numba import int64, uint64

from stream_explainer.detection.scorers.forest import choose_child
from stream_explainer.explain.compiled.packed_forest import NO_VOTES
from stream_explainer.jit import register_kernel_function

# The columns of the uint32 table of splits. Row t is the root of tree t. A split's two children are adjacent,
# the swapped side second. A leaf is its own child, belongs to the extra metric, and has its row of VOTES.
# NEXT links the splits of one metric. PREVIOUS_CHANGE links the splits at which a toggle would change the
# tree's vote to TOGGLED_VOTES.
METRIC, CHILD, VOTES, TREE, NEXT, SWAPS, PREVIOUS_CHANGE, TOGGLED_VOTES = range(8)
FIELD_COUNT = 8
END = 2**32 - 1  # of a linked list
# The rows of the uint32 table of trees. Each tree was last updated with the votes of LEAF and the list of
# splits from LAST_CHANGE. STALE lists the trees to update, and ends in their number; IS_STALE marks them.
LEAF, LAST_CHANGE, STALE, IS_STALE = range(4)
TREE_FIELD_COUNT = 4
PADDING_ROWS = 2


@register_kernel_function
def build_table(
    nodes: np.ndarray,
    window: np.ndarray,
    distractor: np.ndarray,
    frozen: np.ndarray,
    queue: np.ndarray,
    splits_table: np.ndarray,
    trees: np.ndarray,
    first_split: np.ndarray,
) -> int:
    """Fill `splits_table` and each metric's `first_split`, and mark every tree stale. Return the row count.

    `nodes` comes from `pack_forest`. `window` and `distractor` are feature rows, `frozen` masks the metrics
    that are never swapped, and `queue` is scratch memory. All trees advance together without branching, which
    is twice as fast as traversing them in turn. The row written for a node that does not diverge is
    overwritten later.
    """
    extra_metric, tree_count = uint64(len(frozen) - 1), trees.shape[1] - 1
    for tree in range(tree_count):
        queue[2 * tree] = queue[2 * tree + 1] = splits_table[tree, TREE] = trees[STALE, tree] = tree
        splits_table[tree, SWAPS] = 0
        trees[LEAF, tree], trees[LAST_CHANGE, tree], trees[IS_STALE, tree] = NO_VOTES, END, 1
    trees[STALE, tree_count] = tree_count
    one, two = uint64(1), uint64(2)
    head, tail, row_count = uint64(0), uint64(2 * tree_count), uint64(tree_count)
    while head < tail:
        row, node = uint64(queue[head]), nodes[queue[head + one]]
        splits, successor, metric = uint64(node.splits), uint64(node.successor), uint64(node.metric)
        side = uint64(choose_child(window[node.column], node.threshold, node.missing_right))
        diverges = (side ^ uint64(distractor[node.column] > node.threshold)) & uint64(not frozen[metric])
        child = row + diverges * (row_count - row)
        splits_table[row, METRIC] = extra_metric + diverges * (metric - extra_metric)
        splits_table[row, CHILD] = child
        splits_table[row, VOTES] = successor * (one - splits)
        queue[tail], queue[tail + one] = child, successor + side
        queue[tail + two], queue[tail + two + one] = child + one, successor + (side ^ one)
        head, tail, row_count = head + two, tail + two * (splits + diverges), row_count + two * diverges
    for row_index in range(row_count):
        owner, unswapped = splits_table[row_index, METRIC], splits_table[row_index, CHILD]
        splits_table[row_index, NEXT], first_split[owner] = first_split[owner], row_index
        tree_index = splits_table[row_index, TREE]
        swaps = splits_table[row_index, SWAPS]
        splits = uint64(owner != extra_metric)
        swapped = unswapped + splits
        splits_table[unswapped, TREE] = splits_table[swapped, TREE] = tree_index
        splits_table[unswapped, SWAPS], splits_table[swapped, SWAPS] = swaps, swaps + splits
    first_split[extra_metric] = END
    return int64(row_count)


@register_kernel_function
def mark_trees_stale(splits_table: np.ndarray, row: int, trees: np.ndarray) -> None:
    """Mark as stale the trees of the splits in the linked list that starts at `row`."""
    stale_count = uint64(trees[STALE, -1])
    while row != END:
        tree = trees[STALE, stale_count] = splits_table[row, TREE]
        stale_count += uint64(trees[IS_STALE, tree] == 0)
        trees[IS_STALE, tree] = 1
        row = int64(splits_table[row, NEXT])
    trees[STALE, -1] = stale_count


@register_kernel_function
def update_stale_trees(
    splits_table: np.ndarray,
    trees: np.ndarray,
    votes: np.ndarray,
    is_swapped: np.ndarray,
    outputs: np.ndarray,
    changes: np.ndarray,
    visit_markers: np.ndarray,
) -> None:
    """Update `outputs` with the stale trees' votes, and `changes` with the effect of toggling each metric.

    `visit_markers` holds the last traversal that visited each metric, and the current one for the extra
    metric.
    """
    extra_metric = uint64(len(is_swapped) - 1)
    for index in range(trees[STALE, -1]):
        tree = trees[STALE, index]
        previous_leaf = trees[LEAF, tree]
        _add_changes(splits_table, trees[LAST_CHANGE, tree], votes, previous_leaf, np.float64(-1), changes)
        row = uint64(tree)
        while splits_table[row, METRIC] != extra_metric:
            row = splits_table[row, CHILD] + uint64(is_swapped[splits_table[row, METRIC]])
        leaf = splits_table[row, VOTES]
        if leaf != previous_leaf:
            for output in range(votes.shape[1]):
                outputs[output] += votes[leaf, output] - votes[previous_leaf, output]
        visit_markers[extra_metric] += 1
        row, last_change = uint64(tree), uint64(END)
        while splits_table[row, METRIC] != extra_metric:
            metric = splits_table[row, METRIC]
            if visit_markers[metric] != visit_markers[extra_metric]:
                visit_markers[metric] = visit_markers[extra_metric]
                toggled_row = splits_table[row, CHILD] + uint64(not is_swapped[metric])
                while splits_table[toggled_row, METRIC] != extra_metric:
                    split_metric = splits_table[toggled_row, METRIC]
                    toggled_row = splits_table[toggled_row, CHILD] + uint64(
                        is_swapped[split_metric] ^ (split_metric == metric)
                    )
                splits_table[row, PREVIOUS_CHANGE], splits_table[row, TOGGLED_VOTES] = (
                    last_change,
                    splits_table[toggled_row, VOTES],
                )
                last_change = row if splits_table[toggled_row, VOTES] != leaf else last_change
            row = splits_table[row, CHILD] + uint64(is_swapped[metric])
        trees[LEAF, tree], trees[LAST_CHANGE, tree], trees[IS_STALE, tree] = leaf, last_change, 0
        _add_changes(splits_table, trees[LAST_CHANGE, tree], votes, leaf, np.float64(1), changes)
    trees[STALE, -1] = 0


@register_kernel_function
def _add_changes(
    splits_table: np.ndarray, row: int, votes: np.ndarray, leaf: int, sign: float, changes: np.ndarray
) -> None:
    while row != END:
        metric, toggled_leaf = splits_table[row, METRIC], splits_table[row, TOGGLED_VOTES]
        for output in range(votes.shape[1]):
            changes[metric, output] += sign * (votes[toggled_leaf, output] - votes[leaf, output])
        row = splits_table[row, PREVIOUS_CHANGE]


@register_kernel_function
def add_gain_bounds(
    splits_table: np.ndarray, votes: np.ndarray, up: int, down: int, scratch: np.ndarray, gains: np.ndarray
) -> None:
    """Add to each metric's `gains`, so that no set gains more than the sum over its metrics.

    The gain is in the votes for output `up`, unless that is -1, minus those for `down`. A leaf's gain over
    the window's leaf is divided equally among the swaps that lead to it. `scratch` is (2, rows).
    """
    best, leaf_values, extra_metric = scratch[0], scratch[1], len(gains) - 1
    for row in range(len(splits_table) - 1, -1, -1):
        leaf = splits_table[row, VOTES]
        leaf_values[row] = votes[leaf, up] * (up >= 0) - votes[leaf, down]
        leaf_values[row] = leaf_values[splits_table[row, CHILD]]
    for row in range(len(splits_table) - 1, -1, -1):
        metric = splits_table[row, METRIC]
        unswapped = splits_table[row, CHILD]
        swaps = splits_table[row, SWAPS]
        best[row] = max(0.0, leaf_values[row] - leaf_values[splits_table[row, TREE]]) / max(swaps, 1)
        swapped = best[unswapped + uint64(metric != extra_metric)]
        best[row] = max(best[unswapped], swapped)
        gains[metric] += swapped
