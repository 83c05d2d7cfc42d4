"""Selection of the metrics that a model reads, without constant, missing and correlated ones."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from stream_explainer.detection.features.correlated_metrics import CorrelatedMetric, find_correlated_metrics
from stream_explainer.detection.features.window_statistics import HIGH, LOW, SPREAD
from stream_explainer.detection.model import ModelHeader
from stream_explainer.detection.training_set import TrainingSet
from stream_explainer.errors import UserError

CORRELATED_PREFIX = "correlated with "  # of the reason for dropping a correlated metric
_MIN_PRESENT_FRACTION = 0.05  # a metric that is present in fewer of the windows is dropped
_MAX_CONSTANT_COUNTERS = 96
_ERROR_COUNTER_PATTERN = re.compile(
    "err|drop|discard|fail|stall|retr|timeout|kill|swp|steal|pgscan", re.IGNORECASE
)


class MetricSelection(NamedTuple):
    """The header of a model, and how its metrics map to those of the training set."""

    header: ModelHeader
    indices: list[int]  # into the training set's metrics: the primary metrics, then their substitutes
    dropped_metrics: dict[str, str]  # the reason, by metric name

    @property
    def primary_indices(self) -> list[int]:
        """The indices of the metrics that the detector reads."""
        return self.indices[: self.header.primary_metric_count]


def select_metrics(training_set: TrainingSet, detector: str) -> MetricSelection:
    """Select metrics of `training_set` for a model of the detector named `detector`.

    Raise `UserError` if every usable metric is constant.
    """
    metrics, statistics = training_set.schema.metrics, training_set.statistics
    is_missing = (~np.isnan(statistics[..., LOW])).mean(axis=0) < _MIN_PRESENT_FRACTION
    is_varying = (statistics[..., SPREAD] > 0).any(axis=0) | (
        np.fmax.reduce(statistics[..., HIGH]) > np.fmin.reduce(statistics[..., LOW])
    )
    retained_counters = _select_constant_counters(training_set, ~is_varying & ~is_missing)
    constant_indices = np.setdiff1d(np.flatnonzero(~is_varying), retained_counters)
    drop_reasons = dict.fromkeys(constant_indices.tolist(), "constant")
    drop_reasons |= dict.fromkeys(np.flatnonzero(is_missing).tolist(), "nearly always missing")
    pairs = [
        pair
        for pair in find_correlated_metrics(training_set)
        if not {pair.metric, pair.substitute} & drop_reasons.keys()
    ]
    drop_reasons |= {pair.substitute: CORRELATED_PREFIX + metrics[pair.metric].name for pair in pairs}
    indices = [index for index in range(len(metrics)) if index not in drop_reasons]
    if not is_varying[indices].any():
        raise UserError(
            f"No metric ever changes in this data ({len(training_set):,} windows), so no model can be fitted."
        )

    primary_count, substitutes, aliases = len(indices), [], {}
    optional_metrics = tuple(np.flatnonzero(~is_varying[indices]).tolist())
    for metric in sorted({pair.metric for pair in pairs}):
        metric_pairs = [pair for pair in pairs if pair.metric == metric]
        # The metrics of a sampler usually go missing together, so prefer a substitute from another sampler.
        best = min(metric_pairs, key=lambda pair: metrics[pair.substitute].sampler == metrics[metric].sampler)
        substitutes.append(CorrelatedMetric(indices.index(metric), len(indices), best.scale, best.offset))
        indices.append(best.substitute)
        names = [metrics[index].name for index in (metric, *(pair.substitute for pair in metric_pairs))]
        for name in (names[0], metrics[best.substitute].name):
            aliases[name] = tuple(other for other in names if other != name)
    schema = training_set.schema.select_metrics(indices)
    header = ModelHeader(detector, schema, primary_count, tuple(substitutes), aliases, optional_metrics)
    dropped_metrics = {metrics[index].name: reason for index, reason in sorted(drop_reasons.items())}
    return MetricSelection(header, indices, dropped_metrics)


def _select_constant_counters(training_set: TrainingSet, is_constant: np.ndarray) -> list[int]:
    """Return the indices of the constant counters to retain, since a first error or drop is an anomaly.

    Counters whose names suggest errors have priority, and then those of the samplers with fewest metrics.
    """
    metrics = training_set.schema.metrics
    sampler_sizes = Counter(metric.sampler for metric in metrics)
    indices = [index for index in np.flatnonzero(is_constant).tolist() if metrics[index].kind == "counter"]
    indices.sort(
        key=lambda index: (
            not _ERROR_COUNTER_PATTERN.search(metrics[index].name),
            sampler_sizes[metrics[index].sampler],
        )
    )
    return indices[:_MAX_CONSTANT_COUNTERS]
