"""Time a whole explain() with the principal-component index of candidates, and with an exact search.

python -m benchmarks.explain_index ../shared/data/ldms-hpas --windows 60
"""

from functools import partial
from unittest.mock import patch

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
from stream_explainer.explain import nearest_neighbours

TRAINING_WINDOW_COUNTS = (1_275, 20_000)  # `fit` keeps about 1,000 and 10,000 of them as candidates
REPEAT_COUNT = 5


def resample_windows(x, y, count, rng):
    """Return `count` windows and their labels. Those beyond `len(x)` are copies with 1% noise."""
    indices = np.resize(rng.permutation(len(x)), count)
    windows = x[indices]
    copies = windows[len(x) :]
    copies *= 1 + 0.01 * rng.standard_normal((*copies.shape[:2], 1), np.float32)
    return windows, y[indices]


def find_distractor_index(explainer, windows, index):
    return explainer.explain(windows[index % len(windows)], TARGET).distractor_index


def main():
    arguments = build_parser(__doc__).parse_args()
    x, y, model, windows = build_benchmark(
        load_windows(arguments.data, arguments.validation), arguments.windows
    )
    for count in TRAINING_WINDOW_COUNTS:
        training_data, methods = resample_windows(x, y, count, np.random.default_rng(0)), {}
        for name, max_exact_points in (("index", 0), ("exact", count)):
            with patch.object(nearest_neighbours, "_MAX_EXACT_POINTS", max_exact_points):
                explainer = Explainer(model).fit(*training_data)
            methods[name] = partial(find_distractor_index, explainer, windows)
        times_ms, distractors = time_interleaved_methods(methods, REPEAT_COUNT * len(windows))
        print(
            f"{len(explainer.distractor_indices_):,} candidates: index {times_ms['index']:.2f} ms, "
            f"exact {times_ms['exact']:.2f} ms, same distractor {np.equal(*distractors.values()).mean():.0%}"
        )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
