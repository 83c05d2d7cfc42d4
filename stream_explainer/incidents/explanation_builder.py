"""From a counterfactual to the `explanation` of an event and the sentence that states it."""

import math

import numpy as np

from stream_explainer.detection.features.series_statistics import compute_window_features
from stream_explainer.explain.counterfactual import Counterfactual
from stream_explainer.incidents.classified_windows import ClassifiedWindows, round_probability
from stream_explainer.incidents.events import BlamedMetric, Distractor, EventExplanation
from stream_explainer.incidents.reference_summary import describe_metric_evidence, format_reference_cause
from stream_explainer.incidents.summary_formatting import SeriesSummary, compare_series, format_cause
from stream_explainer.jobs.job_codes import get_job_id
from stream_explainer.telemetry.catalog.lookup import MetricCatalog, get_metric_unit
from stream_explainer.time_conversion import SECOND_US, convert_to_datetime

_SIGNIFICANT_DIGITS = 7  # all that a float32 holds
_STATISTICS = ("p50", "mean", "std", "slope")


def build_explanation(
    classified: ClassifiedWindows, row: int, counterfactual: Counterfactual, catalog: MetricCatalog
) -> tuple[EventExplanation, str]:
    """Return the explanation of the window at `row`, and its cause as a sentence."""
    schema, distractor, indices = (
        classified.model.schema,
        counterfactual.distractor,
        [*counterfactual.indices],
    )
    series = np.stack([classified.windows.values[row, indices], distractor.values[0, indices]], axis=1)
    evidence, metrics, differences = counterfactual.evidence, [], []
    for position, (index, gain) in enumerate(zip(indices, counterfactual.gains, strict=True)):
        metric = schema.metrics[index]
        unit = get_metric_unit(metric.name, metric.kind, catalog)
        if evidence:
            difference = describe_metric_evidence(evidence.metrics[position])
        else:
            observed, healthy = _summarize_series_pair(series[position], schema.interval_us)
            difference = compare_series(observed, healthy, unit, schema.duration_us / SECOND_US)
        differences.append(difference)
        metrics.append(
            BlamedMetric(
                metric.name,
                metric.kind,
                str(unit),
                round_probability(gain),
                list(classified.model.aliases.get(metric.name, ())),
                f"{difference.observed}; healthy: {difference.healthy}",
                difference.contrast,
                *map(_round_series, series[position]),
            )
        )
    start_us = int(distractor.starts_us[0])
    explanation = EventExplanation(
        classified.predictions.classes[0],
        round_probability(counterfactual.probability_before),
        round_probability(counterfactual.probability_after),
        bool(counterfactual.flipped),
        bool(counterfactual.minimal),
        Distractor(
            distractor.nodes[0],
            get_job_id(int(distractor.jobs[0])),
            convert_to_datetime(start_us) if start_us else None,
            evidence.distractor_kind if evidence else None,
        ),
        metrics,
    )
    if evidence:
        return explanation, format_reference_cause(evidence)
    return explanation, format_cause([metric.name for metric in metrics], differences[0])


def _summarize_series_pair(series: np.ndarray, interval_us: int) -> list[SeriesSummary]:
    """The level is the median, unless the difference lies in bursts that only the mean shows."""
    pair = (compute_window_features(series, _STATISTICS) * [1, 1, 1, SECOND_US / interval_us]).tolist()
    median_shift, mean_shift = (abs(pair[0][index] - pair[1][index]) for index in (0, 1))
    level_index = int(mean_shift > 2 * median_shift)
    return [
        SeriesSummary(*map(_round_to_significant_digits, (values[level_index], *values[2:])))
        for values in pair
    ]


def _round_to_significant_digits(value: float) -> float:
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}")


def _round_series(series: np.ndarray) -> list[float | None]:
    if np.isnan(series[0]):  # the metric is raised because it is missing
        return [None] * len(series)
    magnitude = float(np.abs(series).max())
    decimals = _SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(magnitude)) if magnitude > 0 else 0
    return series.astype(np.float64).round(decimals).tolist()
