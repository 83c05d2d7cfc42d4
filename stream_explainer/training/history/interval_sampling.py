"""Stratified bottom-k sampling of fixed intervals of each node's time, for the row and window samplers.

A hash of the node and the interval's index gives each interval a sampling key in [0, 1). A stratum retains
the intervals whose keys are below its cutoff, so the sample does not depend on the order of the input.
"""

import zlib
from collections.abc import Iterable

import numpy as np

from stream_explainer.telemetry.schema import Schema

INTERVAL_HOPS = 20  # an interval has consecutive windows, so that incidents can be counted in the sample
NO_CUTOFF = 1.0  # greater than every sampling key


def compute_sampling_interval_us(schema: Schema) -> int:
    """Return the length of a sampling interval for the windows of `schema`, in microseconds."""
    return INTERVAL_HOPS * schema.hop * schema.interval_us


def compute_node_seeds(nodes: Iterable[str]) -> np.ndarray:
    """Return a uint64 seed for each name in `nodes`. It is the same in every process."""
    return np.array([zlib.crc32(node.encode(errors="replace")) for node in nodes], np.uint64)


def compute_sampling_keys(node_seeds: np.ndarray, interval_indices: np.ndarray) -> np.ndarray:
    """Return a uniform key in [0, 1) for each pair of `node_seeds` and `interval_indices`, by SplitMix64."""
    state = (node_seeds << np.uint64(32)) + interval_indices.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state = (state ^ (state >> np.uint64(shift))) * np.uint64(factor)
    return (state >> np.uint64(11)) / 2**53


def assign_strata(coverage: np.ndarray) -> np.ndarray:
    """Return the label with the largest `coverage`, of shape (items, labels), for each item.

    Ties go to the lowest index. An unlabelled item gets the index after the last label.

    >>> assign_strata(np.array([[0.1, 0.5], [1, 1], [0, 0]])).tolist()
    [1, 0, 2]
    """
    return np.where(coverage.any(axis=1), coverage.argmax(axis=1), coverage.shape[1])


def find_cutoff(keys: np.ndarray, capacity: int, window_counts: np.ndarray | int = 1) -> float:
    """Return the lowest of `keys` that a stratum must discard, or `NO_CUTOFF` if it can retain all of them.

    Items are retained in key order until they total `capacity` windows. `window_counts` gives their sizes.

    >>> keys = np.array([0.75, 0.25, 0.5])
    >>> find_cutoff(keys, 2), find_cutoff(keys, 3), find_cutoff(keys, 3, np.array([1, 3, 1]))
    (0.75, 1.0, 0.5)
    """
    order = np.argsort(keys, kind="stable")
    cumulative_counts = np.cumsum(np.broadcast_to(window_counts, keys.shape)[order])
    retained_count = np.searchsorted(cumulative_counts, capacity) + 1
    return float(keys[order[retained_count]]) if retained_count < len(keys) else NO_CUTOFF
