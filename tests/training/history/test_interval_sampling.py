import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kstest

from stream_explainer.training.history.interval_sampling import (
    compute_node_seeds,
    compute_sampling_keys,
    find_cutoff,
)


def test_keys_are_uniform_across_nodes_and_intervals():
    seeds = compute_node_seeds(f"cn{number:03}" for number in range(500))
    keys = compute_sampling_keys(seeds[:, None], 6_000_000 + np.arange(500))
    assert len(np.unique(keys)) == keys.size
    assert all(kstest(sample, "uniform").pvalue > 0.01 for sample in (keys[0], keys[:, 0], keys.ravel()))


@given(st.dictionaries(st.floats(0, 1, exclude_max=True), st.integers(1, 20)), st.integers(1, 100))
def test_cutoff_retains_lowest_keys_until_capacity(window_counts, capacity):
    expected_keys, total = [], 0
    for key in sorted(window_counts):
        if total < capacity:
            expected_keys.append(key)
        total += window_counts[key]
    keys = np.array(list(window_counts))
    cutoff = find_cutoff(keys, capacity, np.array(list(window_counts.values())))
    assert sorted(keys[keys < cutoff]) == expected_keys
