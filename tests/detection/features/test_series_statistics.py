import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from stream_explainer import UserError, WindowFeatures
from stream_explainer.detection.features.series_statistics import STATISTICS, compute_window_features


def compute_expected_statistics(series):
    if not np.isfinite(series).all():
        return [np.nan] * len(STATISTICS)
    half, shifted = len(series) // 2, series - series[0]
    shape = [stats.skew(shifted), stats.kurtosis(shifted)] if shifted.any() else [0, 0]
    slope = np.median(series[half:] - series[:-half]) / half if half else 0
    spread = np.percentile(series, [5, 25, 50, 75, 95])
    return [series.min(), series.max(), series.mean(), series.std(), *shape, *spread, slope]


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 999),
    steps=st.integers(1, 70),
    count=st.sampled_from([0, 1, 64, 100]),
    level=st.sampled_from([0, -3, 2**23]),
    statistics=st.lists(st.sampled_from(STATISTICS), min_size=1, unique=True),
)
def test_features_match_numpy_and_scipy(seed, steps, count, level, statistics):
    rng = np.random.default_rng(seed)
    values = level + rng.integers(-9, 9, (count, steps)) * rng.choice([0, 1, 1, 1000], (count, 1)) * 1.0
    values[rng.random(values.shape) < 0.002] = rng.choice([np.nan, np.inf, -np.inf])
    expected = np.reshape(
        [compute_expected_statistics(series) for series in values], (count, len(STATISTICS))
    )
    columns = [STATISTICS.index(name) for name in statistics]
    np.testing.assert_allclose(
        compute_window_features(values, statistics), expected[:, columns], rtol=1e-6, atol=1e-6
    )


def test_features_are_independent_of_batch_and_layout():
    values = np.random.default_rng(0).normal(size=(3, 45, 70)).astype(np.float32).transpose(0, 2, 1)
    np.testing.assert_array_equal(
        compute_window_features(values, STATISTICS)[2, 69], compute_window_features(values[2, 69], STATISTICS)
    )


def test_input_stays_writable():
    values = np.zeros((2, 5), np.float32)
    compute_window_features(values)
    assert values.flags.writeable


def test_feature_names_are_grouped_by_metric():
    names = WindowFeatures(["min", "slope"]).fit(np.zeros((1, 2, 5))).get_feature_names_out(["a", "b"])
    assert names.tolist() == ["min(a)", "slope(a)", "min(b)", "slope(b)"]


@pytest.mark.parametrize(
    ("statistics", "x", "message"),
    [
        (["skw"], [[[1]]], "Did you mean 'skew'"),
        ("mean", [[[1]]], "a list of names"),
        ([], [[[1]]], "at least one statistic"),
        (["mean"], [[1, 2]], r"window\[None\]"),
        (["mean"], [[[1, 2], [3]]], "all of one shape"),
    ],
)
def test_invalid_input_messages(statistics, x, message):
    with pytest.raises(UserError, match=message):
        WindowFeatures(statistics).fit_transform(x)
