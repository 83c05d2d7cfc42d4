"""The metrics that explanations swap most often, and the direction of their deviation."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from stream_explainer.detection.features.series_statistics import compute_window_features
from stream_explainer.evaluation.model_adapters import MetricSwap
from stream_explainer.evaluation.results import MetricSubstitution
from stream_explainer.evaluation.window_samples import WindowSample
from stream_explainer.incidents.summary_formatting import SeriesSummary, compare_series
from stream_explainer.telemetry.catalog.units import Unit

_MAX_LISTED_METRICS = 5
_DIRECTIONS = {"level": ("lower", "higher"), "slope": ("falling", "rising"), "spread": ("calmer", "noisier")}


def describe_direction(series_pair: np.ndarray, is_rate: bool = False) -> str:
    """Return how the first row of `series_pair`, of shape (2, steps), differs from the second.

    `is_rate` is True for the rates of a counter.

    >>> describe_direction(np.array([[9, 8, 7, 6, 5, 4], [9, 9, 9, 9, 9, 9]]))
    'falling'
    >>> describe_direction(np.array([[5, 5], [1, 1]]))
    'higher'
    >>> describe_direction(np.array([[9, 9, 9, 9, 9, 9], [9, 8, 7, 6, 5, 4]]))
    'flatter'
    """
    statistics = compute_window_features(series_pair, ("mean", "std", "slope")).tolist()
    observed, distractor = (SeriesSummary(*row) for row in statistics)
    contrast = compare_series(observed, distractor, Unit("", is_rate), series_pair.shape[1]).contrast
    if contrast.statistic == "slope" and abs(contrast.observed) < abs(contrast.healthy):
        return "flatter"
    return _DIRECTIONS[contrast.statistic][contrast.observed > contrast.healthy]


def rank_substitutions(
    explained: Sequence[tuple[WindowSample, MetricSwap]],
    metric_names: Sequence[str],
    counter_indices: frozenset[int],
) -> list[MetricSubstitution]:
    """Return the five metrics swapped most often in `explained`, each with its commonest direction.

    The swaps index `metric_names`, and `counter_indices` are the metrics whose values are rates.
    """
    swaps_by_metric = defaultdict(list)
    for sample, swap in explained:
        for index in swap.metric_indices:
            series_pair = np.stack([sample.values[index], swap.distractor[index]])
            swaps_by_metric[index].append(
                (describe_direction(series_pair, index in counter_indices), series_pair)
            )
    substitutions = []
    for index, swaps in sorted(swaps_by_metric.items(), key=lambda item: -len(item[1]))[:_MAX_LISTED_METRICS]:
        commonest = Counter(direction for direction, _ in swaps).most_common(1)[0][0]
        example = next(series_pair for direction, series_pair in swaps if direction == commonest)
        observed, distractor = ([float(f"{value:.7g}") for value in series] for series in example)
        fraction = len(swaps) / len(explained)
        substitutions.append(
            MetricSubstitution(metric_names[index], fraction, commonest, observed, distractor)
        )
    return substitutions
