"""Time a whole explain() beside TSInterpret's greedy CoMTE, on the same pipeline and one core.

TSInterpret pins an old scikit-learn and imports TensorFlow and PyTorch, none of which its CoMTE needs. So,
in an environment of its own:

    pip install . pandas scikit-optimize && pip install --no-deps TSInterpret==0.4.7
    python -m benchmarks.explain_tsinterpret ../shared/data/ldms-hpas --windows 10
"""

import importlib.util
import sys

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.explain_cases import (
    TARGET,
    build_benchmark,
    build_parser,
    load_windows,
    time_interleaved_methods,
)
from stream_explainer import Explainer


def import_tsinterpret_search():
    """The class behind `COMTECF(method="brute")`, imported without running its parent packages."""
    package = "TSInterpret.InterpretabilityModels.counterfactual"
    parts = package.split(".")
    for depth in range(1, len(parts) + 1):
        name = ".".join(parts[:depth])
        sys.modules[name] = importlib.util.module_from_spec(importlib.util.find_spec(name))
    return importlib.import_module(f"{package}.COMTE.Optimization").BruteForceSearch


def main():
    arguments = build_parser(__doc__).parse_args()
    x, y, model, windows = build_benchmark(
        load_windows(arguments.data, arguments.validation), arguments.windows
    )
    target = list(model.classes_).index(TARGET)
    # Made once: COMTECF would rebuild its KD-trees for every window.
    tsinterpret = import_tsinterpret_search()(
        model.predict_proba, x, np.searchsorted(model.classes_, y), threads=1
    )
    explainer, same_distractors = Explainer(model).fit(x, y), Explainer(model, distance="euclidean").fit(x, y)
    times, results = time_interleaved_methods(
        {
            "TSInterpret": lambda i: tsinterpret.explain(windows[i][None], to_maximize=target)[0][0],
            "stream-explainer": lambda i: explainer.explain(windows[i], TARGET).counterfactual,
            "its distractors": lambda i: same_distractors.explain(windows[i], TARGET).counterfactual,
        },
        len(windows),
    )
    solved = model.predict(np.array(results["TSInterpret"])) == TARGET
    for name, counterfactuals in results.items():
        sizes = (counterfactuals != windows).any(axis=2).sum(axis=1)
        flipped = np.mean(model.predict(np.array(counterfactuals)) == TARGET)
        print(
            f"{name:16} {times[name]:10.3f} ms  flipped {flipped:4.0%}  {sizes.mean():.2f} metrics  "
            f"({sizes[solved].mean():.2f} where TSInterpret flips)"
        )
    print(f"{times['TSInterpret'] / times['stream-explainer']:,.0f} times faster over {len(windows)} windows")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
