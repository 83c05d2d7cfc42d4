"""Slow, simple reference implementations of the searches. `column_metrics` is each column's metric."""

import itertools

import numpy as np


def swap_metrics(window, distractor, column_metrics, metrics):
    return np.where(np.isin(column_metrics, list(metrics)), distractor, window)


def find_swappable_metrics(window, distractor, column_metrics):
    missing = set(column_metrics[np.isnan(window) | np.isnan(distractor)])
    return sorted(set(column_metrics) - missing - {-1})


def find_minimum_size(flips, window, distractors, column_metrics):
    """Return the size of the smallest set that flips with any distractor, by brute force, or None."""
    sizes = []
    for distractor in distractors:
        metrics = find_swappable_metrics(window, distractor, column_metrics)
        sets = [
            subset for size in range(len(metrics) + 1) for subset in itertools.combinations(metrics, size)
        ]
        rows = np.array([swap_metrics(window, distractor, column_metrics, subset) for subset in sets])
        sizes += [len(subset) for subset, flipped in zip(sets, flips(rows), strict=True) if flipped]
    return min(sizes, default=None)


def run_greedy_search(probability, window, distractor, column_metrics, tau):
    """Run the paper's sequential greedy search."""
    selected, remaining = [], find_swappable_metrics(window, distractor, column_metrics)
    while (
        remaining and probability(swap_metrics(window, distractor, column_metrics, selected)[None])[0] < tau
    ):
        rows = np.array(
            [swap_metrics(window, distractor, column_metrics, [*selected, metric]) for metric in remaining]
        )
        selected.append(remaining.pop(int(np.argmax(probability(rows)))))
    return selected
