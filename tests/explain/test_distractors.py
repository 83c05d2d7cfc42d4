import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_explainer import Explainer
from stream_explainer.explain.distractors import find_nearest_by_dtw, reduce_candidates
from stream_explainer.explain.nearest_neighbours import PcaIndex, find_neighbours


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(0, 30), st.sampled_from([0, 1, 7, 300]), st.integers(0, 5))
def test_find_nearest_matches_stable_sort(seed, size, dimensions, count):
    rng = np.random.default_rng(seed)
    points = rng.choice([0, 1, 2, 5, np.nan], (size + 1, dimensions))
    eligible = rng.random(size) < 0.7
    order = np.argsort(np.nansum((points[1:] - points[0]) ** 2, axis=1), kind="stable")
    assert (
        find_neighbours(points[1:], points[0], count, eligible).tolist()
        == order[eligible[order]][:count].tolist()
    )


def test_dtw_tolerates_time_shift():
    window = np.array([[0, 9, 0, 0, 0, 0.0]])
    others = np.array([np.zeros((1, 6)), np.roll(window, 3), window])
    assert find_nearest_by_dtw(others, window, 2, np.array([True, True, False])).tolist() == [1, 0]
    assert find_neighbours(others[:2, 0], window[0], 2).tolist() == [0, 1]


@pytest.mark.parametrize("distance", ["scaled", "euclidean"])
def test_distractor_is_nearest_correct_window(data, forest, distance):
    x, y = data
    y = np.where(np.arange(120) < 30, "healthy", y)
    points = x.reshape(120, -1)
    if distance == "scaled":
        points = np.c_[x.mean(axis=2), x.std(axis=2)]
        points /= points.std(axis=0)
    correct = np.flatnonzero((y == "healthy") & (forest.predict(x) == "healthy"))
    explainer = Explainer(forest, distractors=1, distance=distance).fit(x, y)
    for index in (1, 2, 31, 32):
        expected = correct[np.linalg.norm(points[correct] - points[index], axis=1).argmin()]
        assert explainer.explain(x[index], "healthy").distractor_index == expected


def test_kmeans_selects_point_of_each_cluster():
    cluster = np.repeat([0, 1, 2], [200, 10, 10])
    points = np.random.default_rng(0).normal(100 * cluster[:, None], 1, (220, 2))
    assert cluster[reduce_candidates(points, 3, "kmeans", seed=0)].tolist() == [0, 1, 2]


@pytest.mark.parametrize("reduction", ["sample", "kmeans"])
def test_candidates_are_reduced_per_class(data, forest, reduction):
    x, y = data
    explainer = Explainer(forest, max_candidates=4, reduction=reduction).fit(x, y)
    explanation = explainer.explain(x[1], "healthy")
    assert np.unique(y[explainer.distractor_indices_], return_counts=True)[1].tolist() == [4, 4, 4]
    np.testing.assert_array_equal(explanation.distractor, x[explanation.distractor_index])


def test_pca_index_finds_nearest_in_low_rank_data():
    rng = np.random.default_rng(0)
    points = (rng.normal(size=(5010, 8)) @ rng.normal(size=(8, 100)) + rng.normal(size=(5010, 100))).astype(
        "f4"
    )
    points[0, 3] = points[20, 5] = np.nan
    eligible, index = np.arange(5000) % 2 == 0, PcaIndex(points[10:])
    for query in points[:10]:
        assert (
            index.find_neighbours(query, 2, eligible).tolist()
            == find_neighbours(points[10:], query, 2, eligible).tolist()
        )
