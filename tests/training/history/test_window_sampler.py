from dataclasses import replace

import numpy as np

from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training.history.window_sampler import WindowSampler
from stream_explainer.training.labels import Labels, LabelSpan
from tests.window_factories import SCHEMA, build_history

WINDOWS = build_history(*["job"] * 10).windows
FIRST_US, CAPACITY = int(WINDOWS.starts_us[0]), 400
LABELS = Labels(
    [
        LabelSpan("n7", FIRST_US, FIRST_US + 90 * SECOND_US, "leak"),
        LabelSpan("n8", FIRST_US, 2 * FIRST_US, "ignore"),
    ]
)


def sample_nodes(node_numbers, batch_size):
    """Add a copy of `WINDOWS` for each node, and return the sampler and its training set."""
    sampler = WindowSampler(SCHEMA, LABELS, max_bytes=CAPACITY * WINDOWS.values[0].nbytes)
    for number in node_numbers:
        windows = replace(WINDOWS, nodes=np.full(len(WINDOWS), f"n{number}", object))
        for start in range(0, len(windows), batch_size):
            sampler.add_windows(windows[start : start + batch_size])
    return sampler, sampler.build_training_set(trust_unlabelled=False)


def test_sample_has_consecutive_windows_and_retains_rare_fault():
    sampler, training_set = sample_nodes(range(60), 1000)
    assert (sampler.window_count, sampler.ignored_count) == (60 * len(WINDOWS), len(WINDOWS))
    assert CAPACITY / 3 < len(training_set) <= CAPACITY
    assert training_set.coverage[:, 0].nonzero()[0].size == 6
    assert "n8" not in training_set.windows.nodes
    assert training_set.is_consecutive.mean() > 0.9


def test_sample_is_independent_of_order_and_batch_size():
    first, second = sample_nodes(range(60), 1000)[1].windows, sample_nodes(reversed(range(60)), 7)[1].windows
    assert np.array_equal(first.nodes, second.nodes) and np.array_equal(first.starts_us, second.starts_us)
