"""Count the windows that each search makes the paper's forest score, when it is a black box.

python -m benchmarks.explain_blackbox ../shared/data/ldms-hpas
"""

import numpy as np

from benchmarks.explain_cases import TARGET, build_benchmark, build_parser, load_windows
from stream_explainer import Explainer

SEARCHES = {
    "default": {},
    "greedy, to the flip": {"method": "greedy", "tau": 0},
}


class CountingClassifier:
    def __init__(self, model):
        self.model, self.classes_, self.calls, self.windows = model, model.classes_, 0, 0

    def predict_proba(self, x):
        self.calls, self.windows = self.calls + 1, self.windows + len(x)
        return self.model.predict_proba(x)


def main():
    arguments = build_parser(__doc__).parse_args()
    x, y, model, windows = build_benchmark(
        load_windows(arguments.data, arguments.validation), arguments.windows
    )
    print(
        f"Means over {len(windows)} windows of {x.shape[1]} metrics. No search tries metrics that are equal."
    )
    for name, settings in SEARCHES.items():
        counting_model = CountingClassifier(model)
        explainer = Explainer(counting_model, **settings).fit(x, y)
        counting_model.calls = counting_model.windows = 0
        explanations = [explainer.explain(window, TARGET) for window in windows]
        flipped = (
            model.predict(np.array([explanation.counterfactual for explanation in explanations])) == TARGET
        )
        scored, calls = counting_model.windows / len(windows), counting_model.calls / len(windows)
        size = np.mean([len(explanation.indices) for explanation in explanations])
        print(
            f"{name:20} {scored:5.0f} windows  {calls:3.0f} calls",
            f"{size:5.2f} metrics  flipped {flipped.mean():.0%}",
            sep="  ",
        )


if __name__ == "__main__":
    main()
