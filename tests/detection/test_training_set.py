from dataclasses import replace

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_explainer.detection.training_set import TrainingSet
from tests.window_factories import SCHEMA, build_history

TRAINING_SET = build_history(*["job", "job leak", "idle", "job flood"] * 3)


@settings(max_examples=50)
@given(st.integers(0, 1000), st.integers(2, 6), st.sampled_from(["split_by_episode", "split_by_time"]))
def test_folds_share_no_readings(seed, fold_count, split_method):
    random = np.random.default_rng(seed)
    rows = random.permutation(len(TRAINING_SET))[: random.integers(10, len(TRAINING_SET))]
    windows = replace(
        TRAINING_SET.windows[rows], nodes=random.choice(np.array(["a", "b"], object), len(rows))
    )
    training_set = TrainingSet.build_sorted_set(
        SCHEMA, windows, TRAINING_SET.faults, TRAINING_SET.coverage[rows]
    )
    nodes, starts = training_set.windows.nodes, training_set.windows.starts_us
    overlap = (nodes[:, None] == nodes) & (abs(starts[:, None] - starts) < SCHEMA.duration_us)
    folds = list(getattr(training_set, split_method)(fold_count))
    assert (sum(validation for _, validation in folds) == 1).all()
    assert all((training == ~overlap[validation].any(axis=0)).all() for training, validation in folds)


def test_every_fold_trains_on_each_fault():
    assert all(
        (TRAINING_SET.coverage[training] == 1).any(axis=0).all()
        for training, _ in TRAINING_SET.split_by_episode(4)
    )


def test_unlabelled_window_is_not_trusted():
    training_set = TrainingSet.build_from_labels(SCHEMA, TRAINING_SET.windows[:3], ["healthy", "", "leak"])
    assert (training_set.class_indices.tolist(), training_set.trusted.tolist()) == (
        [0, 0, 1],
        [True, False, True],
    )
