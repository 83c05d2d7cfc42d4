"""Time the compiled search, and a whole explain(), beside the batched baseline on one core.

python -m benchmarks.explain_speed ../shared/data/ldms-hpas
"""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.explain_cases import (
    TARGET,
    BenchmarkWindows,
    build_benchmark,
    build_parser,
    load_windows,
    run_batched_greedy_search,
    time_interleaved_methods,
)
from stream_explainer import Explainer
from stream_explainer.detection.features.series_statistics import PAPER_STATISTICS, compute_window_features
from stream_explainer.detection.scorers.forest import Forest
from stream_explainer.explain.compiled.compiled_search import CompiledModel
from stream_explainer.explain.distractors import SUMMARY_STATISTICS, SummaryScaler
from stream_explainer.explain.nearest_neighbours import PcaIndex
from stream_explainer.explain.search.swap_evaluator import SearchLimits, SearchTarget


def compare_with_baseline(title, x, y, model, windows):
    """Both sides get the same features, from the product's own kernel, and the same two distractors."""
    explainer, forest, metrics = Explainer(model).fit(x, y), model[-1], x.shape[1]
    training = model[0].transform(x)
    summary = np.flatnonzero(np.tile(np.isin(PAPER_STATISTICS, SUMMARY_STATISTICS), metrics))
    scaler = SummaryScaler(training[:, summary], summary)
    training, eligible = training[explainer.distractor_indices_], y[explainer.distractor_indices_] == TARGET
    candidates = PcaIndex(scaler(training))
    compiled = CompiledModel(
        np.repeat(np.arange(metrics), len(PAPER_STATISTICS)), Forest.convert_sklearn(forest)
    )
    search_target = SearchTarget(explainer.classes_.index(TARGET))
    limits = SearchLimits(proof_budget=explainer.proof_budget)

    def prepare_inputs(index):
        row = compute_window_features(windows[index]).ravel()
        return row, candidates.find_neighbours(scaler(row), 2, eligible)

    def run_baseline(row, distractor_indices):
        return run_batched_greedy_search(
            forest, row.reshape(metrics, -1), training[distractor_indices].reshape(2, metrics, -1)
        )[0]

    inputs = [prepare_inputs(index) for index in range(len(windows))]
    times, results = time_interleaved_methods(
        {
            "baseline search": lambda i: run_baseline(*inputs[i]),
            "search": lambda i: compiled.find_counterfactual(
                inputs[i][0], training, inputs[i][1], search_target, limits
            ),
            "baseline whole": lambda i: run_baseline(*prepare_inputs(i)),
            "whole": lambda i: explainer.explain(windows[i], TARGET),
        },
        len(windows),
    )
    explanations = results["whole"]
    flipped = model.predict(np.array([explanation.counterfactual for explanation in explanations])) == TARGET
    sizes = np.array(
        [[len(a), len(b.indices)] for a, b in zip(results["baseline whole"], explanations, strict=True)]
    )
    print(f"{title}: {metrics} metrics, {len(x):,} training windows, {len(windows)} explained")
    for part in ("search", "whole"):
        baseline_ms, compiled_ms = times[f"baseline {part}"], times[part]
        print(
            f"  {part:6}  baseline {baseline_ms:6.1f} ms  compiled {compiled_ms:.3f} ms  "
            f"{baseline_ms / compiled_ms:.0f} times faster"
        )
    print(
        f"  metrics baseline {sizes[:, 0].mean():.2f}  compiled {sizes[:, 1].mean():.2f}  "
        f"(smaller in {(np.diff(sizes) < 0).sum()}, larger in {(np.diff(sizes) > 0).sum()})  "
        f"flipped {flipped.mean():.0%}  proven minimal "
        f"{np.mean([explanation.minimal for explanation in explanations]):.0%}"
    )


def main():
    arguments = build_parser(__doc__).parse_args()
    data, rng = load_windows(arguments.data, arguments.validation), np.random.default_rng(0)
    x, y, model, windows = build_benchmark(data, arguments.windows)
    compare_with_baseline("As recorded", x, y, model, windows)

    noisy = (x * (1 + 0.01 * rng.standard_normal((*x.shape[:2], 1), np.float32)) for _ in range(9))
    compare_with_baseline(
        "With noisy copies as distractors", np.concatenate([x, *noisy]), np.tile(y, 10), model, windows
    )

    copied_metrics = rng.choice(x.shape[1], 839 - x.shape[1], replace=False)
    wide_x, wide_unseen = (
        np.concatenate([part, 3 * part[:, copied_metrics]], axis=1) for part in (x, data.unseen)
    )
    compare_with_baseline(
        "With scaled copies of metrics added",
        *build_benchmark(BenchmarkWindows(wide_x, y, wide_unseen), arguments.windows),
    )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
