import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stream_explainer import WindowFeatures, model_file
from stream_explainer.detection.scorers.forest import Forest
from stream_explainer.detection.scorers.linear import LinearModel
from stream_explainer.detection.scorers.neighbours import NeighbourDistance
from stream_explainer.explain.sklearn_adapter import convert_pipeline

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(90, 6)).astype(np.float32), np.arange(90) % 3
X_WITH_NAN = np.where(RNG.random(X.shape) < 0.1, np.nan, X)
FITTED = RandomForestClassifier(5, random_state=0).fit(X, Y)
SCORERS = [
    Forest.convert_sklearn(FITTED),
    LinearModel.convert_sklearn(LogisticRegression().fit(X, Y)),
    NeighbourDistance.build_from_references(X[:9, :2], [4, 5], cap=2),
]


@pytest.mark.parametrize("training", [X, X_WITH_NAN])
@pytest.mark.parametrize("kind", [RandomForestClassifier, ExtraTreesClassifier])
def test_forest_matches_sklearn(kind, training):
    fitted = kind(15, min_samples_leaf=2, class_weight={0: 3, 1: 1, 2: 1}, random_state=0).fit(training, Y)
    forest = Forest.convert_sklearn(fitted)
    edges = np.repeat(forest.threshold[np.isfinite(forest.threshold), None], 6, axis=1)
    rows = np.concatenate([X, X_WITH_NAN, edges, np.nextafter(edges, np.float32(9))])
    np.testing.assert_allclose(forest.predict_rows(rows), fitted.predict_proba(rows), atol=1e-11)


def test_scaler_folds_into_forest_exactly():
    x = (2.0**24 + 2 * RNG.integers(0, 40, (90, 3, 1))).astype(np.float32)
    steps = WindowFeatures(["mean"]), StandardScaler(), ExtraTreesClassifier(9, random_state=0)
    model = make_pipeline(*steps).fit(x, Y)
    unseen = RNG.permuted(x, axis=0)
    np.testing.assert_allclose(
        convert_pipeline(model).forest.predict_rows(unseen[..., 0]), model.predict_proba(unseen)
    )


def test_joined_forests_keep_their_columns():
    other = RandomForestClassifier(3, random_state=0).fit(X[:, [5, 1]], Y == 2)
    joined = Forest.join_forests([SCORERS[0], Forest.convert_sklearn(other, columns=[5, 1], classes=[1])])
    expected = np.c_[FITTED.predict_proba(X), other.predict_proba(X[:, [5, 1]])[:, 1]]
    np.testing.assert_allclose(
        Forest.load_arrays(joined.serialize_arrays(""), "", 6).predict_rows(X), expected
    )


@pytest.mark.parametrize("y", [Y, Y > 0])
def test_linear_model_matches_sklearn(y):
    fitted = LogisticRegression().fit(X, y)
    np.testing.assert_allclose(
        LinearModel.convert_sklearn(fitted).predict_rows(X), fitted.predict_proba(X), atol=1e-6
    )


def test_neighbour_distance_caps_and_skips_nan():
    expected = np.nansum(np.minimum((X_WITH_NAN[:, None, 4:] - X[:9, :2]) ** 2, 2), axis=2).min(axis=1)
    np.testing.assert_allclose(SCORERS[2].compute_min_distance(X_WITH_NAN), expected, rtol=1e-6)


@pytest.mark.parametrize("scorer", SCORERS)
def test_scorer_round_trip_checks_column_count(scorer, tmp_path):
    model_file.write_model_file(tmp_path / "model", "test", {}, scorer.serialize_arrays("a."))
    with model_file.open_model_file(tmp_path / "model", "test") as contents:
        np.testing.assert_equal(type(scorer).load_arrays(contents.arrays, "a.", 6), scorer)
    with pytest.raises(ValueError, match=r"does not exist|wrong type|not usable"):
        type(scorer).load_arrays(contents.arrays, "a.", 5)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.sampled_from(["roots", "children"]), st.integers(0, 999), st.sampled_from([-1, 0, 1, 7, 10**6]))
def test_corrupt_node_link_is_rejected(field, index, value):
    arrays = {name: array.copy() for name, array in SCORERS[0].serialize_arrays("").items()}
    links = np.arange(5) if field == "roots" else np.flatnonzero(arrays["children"])
    index = links[index % len(links)]
    arrays[field].flat[index] = value if arrays[field].flat[index] != value else value + 1
    with pytest.raises(ValueError, match="do not form trees"):
        Forest.load_arrays(arrays, "", 6)


@pytest.mark.parametrize("field", Forest._fields)
def test_truncated_array_is_rejected(field):
    with pytest.raises(ValueError, match=r"wrong type or shape|do not form trees"):
        Forest.load_arrays(SCORERS[0].serialize_arrays("") | {field: getattr(SCORERS[0], field)[:-1]}, "", 6)
