import copy
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression

from stream_explainer.detection.scorers.forest import Forest
from stream_explainer.detection.scorers.linear import LinearModel
from stream_explainer.detection.scorers.neighbours import NeighbourDistance
from stream_explainer.explain.compiled.compiled_search import CompiledModel
from stream_explainer.explain.search.swap_evaluator import SearchLimits, SearchTarget
from tests.explain import oracle

COLUMN_METRICS = np.array([*np.repeat(np.arange(7), 2), -1])
KINDS = ["forest", "forest avoid", "linear", "linear avoid", "faults", "novelty", "faults and novelty"]


def build_search_case(kind, seed):
    """Return rows, a compiled model, its target, and plain functions for its probabilities and flips."""
    rng = np.random.default_rng(seed)
    y = np.arange(60) % 3
    x = (rng.normal(size=(60, 15)) + rng.normal(size=(3, 15))[y]).astype(np.float32)
    if kind.startswith(("forest", "linear")):
        if kind.startswith("forest"):
            fitted = RandomForestClassifier(8, random_state=seed).fit(x, y)
            model = CompiledModel(COLUMN_METRICS, Forest.convert_sklearn(fitted))
            predict = fitted.predict_proba
        else:
            linear = LinearModel.convert_sklearn(LogisticRegression().fit(x, y))
            model, predict = CompiledModel(COLUMN_METRICS, linear=linear), linear.predict_rows
        search_target = SearchTarget(1, avoid=True) if kind.endswith("avoid") else SearchTarget(0)
        return (
            x,
            model,
            search_target,
            lambda rows: abs(search_target.avoid - predict(rows)[:, search_target.target]),
            lambda rows: (predict(rows).argmax(1) == search_target.target) != search_target.avoid,
        )
    faults = [RandomForestClassifier(6, random_state=seed).fit(x, y == k) for k in (1, 2) if "faults" in kind]
    references = x[y == 0][5:, 2:] if "novelty" in kind else None

    def compute_outputs(rows):
        parts = [fitted.predict_proba(rows)[:, 1] for fitted in faults]
        if references is not None:
            distance = np.nansum(np.minimum((rows[:, None, 2:] - references) ** 2, 9), axis=2).min(axis=1)
            parts.append(distance / (distance + 20))
        return np.stack(parts, axis=1)

    model = CompiledModel(
        COLUMN_METRICS,
        Forest.join_forests([Forest.convert_sklearn(fitted, classes=[1]) for fitted in faults]),
        neighbours=None
        if references is None
        else NeighbourDistance.build_from_references(references, range(2, 15), cap=9),
        thresholds=np.full(len(faults), 0.5),
        novelty_limit=20,
    )
    return (
        x,
        model,
        SearchTarget(),
        lambda rows: 1 - compute_outputs(rows).max(1),
        lambda rows: compute_outputs(rows).max(1) < 0.5,
    )


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10_000),
    missing=st.booleans(),
    limits=st.builds(
        SearchLimits,
        st.sampled_from([1, 2, 3, 99]),
        st.sampled_from([5, 30, 9999]),
        st.sampled_from([0, 10, 9999]),
    ),
)
def test_result_matches_brute_force(kind, seed, missing, limits):
    x, model, search_target, probability, flips = build_search_case(kind, seed)
    distractor_indices = np.array([0, 3, 6])
    if missing:
        x[1, 4] = x[3, 9] = np.nan
    window = x[1]
    smallest = oracle.find_minimum_size(flips, window, x[distractor_indices], COLUMN_METRICS)

    for result in (
        model.find_counterfactual(window, x, distractor_indices, search_target, search_limits)
        for search_limits in (limits, SearchLimits(proof_budget=9999))
    ):
        distractor, size = x[result.distractor], len(result.metrics)
        steps = np.array(
            [
                oracle.swap_metrics(window, distractor, COLUMN_METRICS, result.metrics[:n])
                for n in range(size + 1)
            ]
        )
        assert (
            len(set(result.metrics) & set(oracle.find_swappable_metrics(window, distractor, COLUMN_METRICS)))
            == size
        )
        np.testing.assert_allclose(result.probabilities, probability(steps), atol=1e-6)
        assert result.flipped == flips(steps)[-1]
        assert not result.minimal or size == smallest
    assert result.minimal == result.flipped == (smallest is not None)

    result = model.find_counterfactual(window, x, distractor_indices, search_target, limits)
    assert len(result.metrics) <= limits.max_metrics
    assert result.evaluations <= limits.budget + 2 * len(result.metrics)


@pytest.mark.parametrize("seed", range(10))
def test_first_metric_minimises_ranking_output(seed):
    rng = np.random.default_rng(seed)
    y = np.arange(90) % 3
    x = (rng.normal(size=(90, 15)) + 3 * rng.normal(size=(3, 15))[y]).astype(np.float32)
    fitted = RandomForestClassifier(40, random_state=0).fit(x, y)
    result = CompiledModel(COLUMN_METRICS, Forest.convert_sklearn(fitted)).find_counterfactual(
        x[2], x, [0], SearchTarget(0, ranking_output=2), SearchLimits()
    )
    alone = fitted.predict_proba(
        [oracle.swap_metrics(x[2], x[0], COLUMN_METRICS, [m]) for m in result.metrics]
    )[:, 2]
    assert result.flipped
    assert alone[0] == alone.min()


@pytest.mark.parametrize(
    ("column_count", "distractor_indices", "search_target"),
    [
        (14, [0], SearchTarget()),
        (15, [], SearchTarget()),
        (15, [60], SearchTarget()),
        (15, [0], SearchTarget(3)),
        (15, [0], SearchTarget(ranking_output=3)),
    ],
)
def test_out_of_bounds_arguments_are_rejected(column_count, distractor_indices, search_target):
    x, model, *_ = build_search_case("forest", 0)
    with pytest.raises(ValueError, match=r"expected rows|distractor_indices|search_target"):
        model.find_counterfactual(
            x[1, :column_count], x, np.array(distractor_indices), search_target, SearchLimits()
        )


@pytest.mark.parametrize("kind", ["forest", "faults and novelty"])
def test_concurrent_searches_are_independent(kind):
    x, model, search_target, *_ = build_search_case(kind, 0)

    def run_search(compiled_model, row):
        result = compiled_model.find_counterfactual(
            x[row], x, np.array([0, 3]), search_target, SearchLimits()
        )
        return result.metrics.tolist(), result.probabilities.tolist(), result.evaluations

    rows = list(range(60))
    with ThreadPoolExecutor(4) as pool:
        shared = copy.deepcopy(model)
        concurrent_results = list(pool.map(partial(run_search, shared), rows * 5))
    assert concurrent_results == [run_search(copy.deepcopy(model), row) for row in rows] * 5
