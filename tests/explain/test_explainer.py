import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, Normalizer, RobustScaler, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from stream_explainer import Explainer, UserError, WindowFeatures
from tests.explain import oracle

FOREST = RandomForestClassifier(10, random_state=0)
COLUMN_METRICS = np.arange(8)[:, None]


def assert_matches_model(model, x, window, explanation):
    """Check the explanation's counterfactual, probabilities and flip against `model` itself."""
    steps = np.repeat(window[None], len(explanation.indices) + 1, axis=0)
    for swap_count, metric in enumerate(explanation.indices, 1):
        steps[swap_count:, metric] = x[explanation.distractor_index, metric]
    np.testing.assert_array_equal(explanation.counterfactual, steps[-1])
    avoids = explanation.avoid is not None
    column = list(model.classes_).index(explanation.avoid if avoids else explanation.target)
    outputs = model.predict_proba(steps)
    np.testing.assert_allclose(explanation.probabilities, abs(avoids - outputs[:, column]), atol=1e-3)
    assert explanation.flipped == ((outputs[-1].argmax() == column) != avoids)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("steps", "compiled"),
    [
        ([FOREST], True),
        ([StandardScaler(), FOREST], True),
        ([MinMaxScaler(clip=True), ExtraTreesClassifier(10, min_samples_leaf=3, random_state=0)], True),
        ([make_pipeline(RobustScaler(), "passthrough", DecisionTreeClassifier(random_state=0))], True),
        ([StandardScaler(), LogisticRegression()], True),
        ([MaxAbsScaler(), LogisticRegression(alpha=0.01, max_iter=1000)], True),
        ([StandardScaler(), LinearDiscriminantAnalysis("lsqr", 0.5)], True),
        ([StandardScaler(), SGDClassifier("log_loss", alpha=0.1, random_state=0)], "if binary"),
        ([MinMaxScaler(clip=True), LogisticRegression()], False),
        ([Normalizer(), FOREST], False),
        ([GaussianNB()], False),
    ],
)
def test_explanation_matches_pipeline(data, steps, compiled, classes):
    x, y = data
    y = y if classes == 3 else np.where(y == "healthy", y, "fault")
    features = WindowFeatures(["slope", "p50", "max", "mean"])
    model = make_pipeline(features, *map(clone, steps)).fit(x[:90], y[:90])
    explainer = Explainer(model).fit(x[:90], y[:90])
    assert explainer.compiled_ == (compiled is True or (bool(compiled) and classes == 2))
    for window in x[90:99]:
        for explanation in (explainer.explain(window, "healthy"), explainer.explain(window)):
            assert_matches_model(model, x, window, explanation)
            assert explanation.flipped


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    index=st.integers(0, 119),
    target=st.sampled_from(["healthy", "leak", None]),
    options=st.fixed_dictionaries(
        {
            "compiled": st.booleans(),
            "method": st.sampled_from(["fewest", "fewest", "greedy", "hill_climbing"]),
            "distance": st.sampled_from(["scaled", "euclidean", "dtw"]),
            "max_metrics": st.sampled_from([None, 1, 2]),
            "budget": st.sampled_from([None, 1, 12]),
            "proof_budget": st.sampled_from([0, 20, 500]),
        }
    ),
)
def test_only_named_metrics_change_and_minimal_holds(data, forest, index, target, options):
    x, y = data
    window = x[index] * 1.01
    explainer = Explainer(forest, distractors=1, max_iterations=8, restarts=1, **options).fit(x, y)
    explanation = explainer.explain(window, target)
    assert_matches_model(forest, x, window, explanation)
    assert np.flatnonzero((explanation.counterfactual != window).any(axis=1)).tolist() == sorted(
        explanation.indices
    )
    assert len(explanation.indices) <= (options["max_metrics"] or 8)
    assert explanation.flipped or options["max_metrics"] or explanation.exhausted
    if explanation.minimal:
        prediction = forest.predict(window[None])[0]

        def is_flipped(rows):
            outputs = forest.predict(rows.reshape(-1, 8, 20))
            return outputs == target if target else outputs != prediction

        distractor, column_metrics = x[explanation.distractor_index].ravel(), np.repeat(np.arange(8), 20)
        assert len(explanation.indices) == oracle.find_minimum_size(
            is_flipped, window.ravel(), [distractor], column_metrics
        )


@pytest.mark.parametrize("compiled", [True, False])
def test_small_problems_are_proven_minimal(data, forest, compiled):
    x, y = data
    explainer = Explainer(forest, compiled=compiled).fit(x, y)
    explanations = [explainer.explain(window, "healthy") for window in x[y != "healthy"][:12]]
    assert all(explanation.minimal for explanation in explanations)
    assert max(len(explanation.indices) for explanation in explanations) > 1


@pytest.mark.parametrize("compiled", [True, False])
def test_missing_metrics_are_never_swapped(data, forest, compiled):
    x, y = data
    explainer = Explainer(forest, compiled=compiled).fit(x, y)
    window = x[2].copy()
    first_metric = explainer.explain(window, "healthy").indices[0]
    window[first_metric, 5] = np.nan
    explanation = explainer.explain(window, "healthy")
    assert_matches_model(forest, x, window, explanation)
    assert first_metric not in explanation.indices


def test_target_class_needs_no_swap(data, forest):
    explanation = Explainer(forest).fit(*data).explain(data[0][:1], "healthy")
    assert (explanation.indices, explanation.flipped) == ([], True)
    assert "already 'healthy'" in explanation.summary


def test_class_zero_is_valid_target(data):
    x, y = data[0], np.arange(120) % 3
    model = make_pipeline(WindowFeatures(), clone(FOREST)).fit(x, y)
    explainer = Explainer(model).fit(x)
    assert model.predict(explainer.explain(x[1], 0).counterfactual[None]) == 0
    assert model.predict(explainer.explain(x[0], avoid=0).counterfactual[None]) != 0


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda explainer, x, y: explainer.explain(x[1].T, "healthy"), "Transpose it"),
        (lambda explainer, x, y: explainer.explain(x[:2], "healthy"), "one at a time"),
        (lambda explainer, x, y: explainer.explain("leak", "healthy"), "array of numbers"),
        (lambda explainer, x, y: explainer.explain(x[1], "Healty"), "Did you mean 'healthy'"),
        (lambda explainer, x, y: explainer.explain(x[1], 0), "no class 0"),
        (lambda explainer, x, y: explainer.explain(x[1], "healthy", avoid="hog"), "not both"),
        (lambda explainer, x, y: explainer.fit(x[0], y), r"\(windows, metrics, steps\)"),
        (lambda explainer, x, y: explainer.fit(x[:0], y[:0]), "no windows"),
        (lambda explainer, x, y: explainer.fit(x[:, :5], y), "fitted on 8"),
        (lambda explainer, x, y: explainer.fit(x, y[1:]), "needs 120 labels"),
        (lambda explainer, x, y: explainer.fit(x, np.arange(120)), "No label in y"),
        (lambda explainer, x, y: explainer.fit(x, y, ["one"]), "1 names for 8 metrics"),
        (
            lambda explainer, x, y: explainer.fit(x[1::3], y[1::3]).explain(x[1], "leak"),
            "there is no window of 'leak'",
        ),
        (
            lambda explainer, x, y: explainer.fit(x, np.roll(y, 1)).explain(x[1], "leak"),
            "misclassifies all 40",
        ),
        (lambda explainer, x, y: Explainer(explainer.model).explain(x[1]), r"Call fit"),
        (lambda explainer, x, y: Explainer(explainer.model, method="fast").fit(x), "one of 'fewest'"),
        (lambda explainer, x, y: Explainer(explainer.model, distractors=0).fit(x), "`distractors` is 0"),
        (lambda explainer, x, y: Explainer(LinearSVC()).fit(x), "no predict_proba"),
        (lambda explainer, x, y: Explainer(clone(explainer.model)).fit(x), "Fit it first"),
    ],
)
def test_invalid_input_messages(data, forest, invalid_call, message):
    with pytest.raises(UserError, match=message):
        invalid_call(Explainer(forest).fit(*data), *data)


def test_linear_model_rejects_missing_values(data):
    x, y = data
    model = make_pipeline(WindowFeatures(), StandardScaler(), LogisticRegression()).fit(x, y)
    with pytest.raises(UserError, match="metric 2 has missing values"):
        Explainer(model).fit(x, y).explain(np.where(COLUMN_METRICS == 2, np.nan, x[1]), "healthy")


@pytest.mark.parametrize(
    ("code", "excluded_modules"),
    [
        ("import stream_explainer", ["numpy", "numba", "sklearn"]),
        (
            "from stream_explainer import Explainer, WindowFeatures",
            ["kafka", "httpx", "prometheus_client", "jinja2", "matplotlib"],
        ),
    ],
)
def test_imports_are_lazy(code, excluded_modules):
    command = [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not set(excluded_modules) & set(loaded)


@pytest.mark.parametrize(("scaler", "compiled"), [(StandardScaler(), True), (MinMaxScaler(), False)])
def test_large_offset_metric_matches_model(data, scaler, compiled):
    y = data[1]
    x = 3e7 + 2.0 * (np.random.default_rng(0).integers(0, 4, (120, 3, 1)) + 2 * (y == "leak")[:, None, None])
    model = make_pipeline(WindowFeatures(["mean"]), scaler, LogisticRegression()).fit(x, y)
    explainer = Explainer(model).fit(x, y)
    assert explainer.compiled_ == compiled
    assert_matches_model(model, x, x[2], explainer.explain(x[2]))
