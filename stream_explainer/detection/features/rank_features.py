"""Features that amplify small differences between similar faults."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stream_explainer.detection.array_serialization import prefix_keys, read_array
from stream_explainer.detection.features.series_statistics import compute_window_features
from stream_explainer.detection.features.window_statistics import LEVEL, LOWER_QUARTILE, TREND, UPPER_QUARTILE
from stream_explainer.detection.training_set import TrainingSet

_METRIC_STATISTICS = [LEVEL, TREND, LOWER_QUARTILE, UPPER_QUARTILE]
_RESIDUAL_STATISTICS = ("p25", "p50", "p75")
_MIN_CHANGE_FRACTION = 0.1  # of the steps, at which a metric changes
_MAX_RATES = 64
_KNOT_COUNT = 64
_REWEIGHTING_ITERATIONS = 6


class RankFeatures(NamedTuple):
    """Quantile ranks of the statistics of metrics and of their residuals.

    Similar faults differ slightly, in metrics that applications change greatly. A residual is the part of a
    rate, at each step, that the other rates do not predict, such as the interrupts that CPU time does not
    explain. Ranking magnifies the dense parts of a statistic's range. Metrics that rarely change are
    excluded, because they would only identify when a window was recorded.
    """

    metrics: np.ndarray  # (metrics,) int64
    rates: np.ndarray  # (rates,) int64
    unmixing: np.ndarray  # (rates, rates): from rates to residuals
    features: np.ndarray  # (features,) int64: the indices of the statistics in use
    knots: np.ndarray  # (features, knots) float32: their quantiles

    @staticmethod
    def fit(training_set: TrainingSet, rows: np.ndarray) -> RankFeatures:
        """Fit to the windows of `training_set` at the indices `rows`."""
        values = training_set.windows.values[rows]
        change_fraction = (abs(np.diff(values, axis=2)) > 0).sum(axis=(0, 2)) / max(1, values[:, 0].size)
        metrics = np.flatnonzero(change_fraction > _MIN_CHANGE_FRACTION)
        rates = np.array(
            [index for index in metrics if training_set.schema.metrics[index].kind == "counter"], int
        )
        rates = np.sort(rates[np.argsort(-change_fraction[rates], kind="stable")[:_MAX_RATES]])
        rank_features = RankFeatures(
            metrics,
            rates,
            _fit_unmixing(values[:, rates]),
            metrics[:0],
            np.zeros((0, _KNOT_COUNT), np.float32),
        )
        statistics = rank_features._compute_statistics(values, training_set.statistics[rows])
        maximum = np.fmax.reduce(statistics, initial=-np.inf)
        minimum = np.fmin.reduce(statistics, initial=np.inf)
        features = np.flatnonzero(maximum > minimum)
        if not len(features):
            return rank_features
        knots = np.nanquantile(statistics[:, features], np.linspace(0, 1, _KNOT_COUNT), axis=0).T
        return rank_features._replace(features=features, knots=knots.astype(np.float32))

    def select_features(self, selection: np.ndarray) -> RankFeatures:
        """Return a copy that computes only the features at the indices `selection`."""
        return self._replace(features=self.features[selection], knots=self.knots[selection])

    def __call__(self, values: np.ndarray, window_statistics: np.ndarray) -> np.ndarray:
        """Return (windows, features) ranks from -0.5 to 0.5. Ties get their mid-rank, and NaN gets 0.

        `values` is (windows, metrics, steps), and `window_statistics` is its `StatisticsExtractor` output.
        """
        ranks = np.empty((len(values), len(self.features)))
        knot_ranks = np.linspace(-0.25, 0.25, _KNOT_COUNT)
        for column, value in enumerate(
            self._compute_statistics(values, window_statistics)[:, self.features].T
        ):
            knots = self.knots[column]
            ranks[:, column] = np.interp(value, knots, knot_ranks) - np.interp(
                -value, -knots[::-1], knot_ranks
            )
        return np.nan_to_num(ranks)

    def _compute_statistics(self, values: np.ndarray, window_statistics: np.ndarray) -> np.ndarray:
        metric_statistics = window_statistics[:, self.metrics][..., _METRIC_STATISTICS].reshape(
            len(values), len(self.metrics) * len(_METRIC_STATISTICS)
        )
        with np.errstate(over="ignore", invalid="ignore"):
            residuals = compute_window_features(
                self.unmixing @ values[:, self.rates].astype(float), _RESIDUAL_STATISTICS
            )
        return np.c_[
            metric_statistics, residuals.reshape(len(values), len(self.rates) * len(_RESIDUAL_STATISTICS))
        ]

    def serialize_arrays(self) -> dict[str, np.ndarray]:
        """Return the fields under their keys in a model file."""
        return prefix_keys("nuances.", self._asdict())

    @staticmethod
    def load_arrays(arrays: Mapping[str, np.ndarray], metric_count: int) -> RankFeatures:
        """Invert `serialize_arrays` for a schema of `metric_count` metrics. Raise `ValueError` if invalid."""
        metrics, rates, features = (
            read_array(arrays, f"nuances.{name}", np.int64, None) for name in ("metrics", "rates", "features")
        )
        unmixing = read_array(arrays, "nuances.unmixing", np.float64, len(rates), len(rates))
        knots = read_array(arrays, "nuances.knots", np.float32, len(features), _KNOT_COUNT)
        statistic_count = len(metrics) * len(_METRIC_STATISTICS) + len(rates) * len(_RESIDUAL_STATISTICS)
        bounds = ((metrics, metric_count), (rates, metric_count), (features, statistic_count))
        if not all(
            len(indices) <= bound and np.isin(indices, range(bound)).all() for indices, bound in bounds
        ):
            raise ValueError(
                f"nuances.metrics and nuances.rates must index {metric_count} metrics, "
                f"and nuances.features {statistic_count} statistics"
            )
        return RankFeatures(metrics, rates, unmixing, features, knots)


def _fit_unmixing(rates: np.ndarray) -> np.ndarray:
    """Regress each rate on the others, using deviations within windows and down-weighting spikes."""
    if not rates.size:
        return np.eye(rates.shape[1])
    deviations = np.nan_to_num(rates - np.median(rates, axis=2, keepdims=True)).astype(float)
    deviations = deviations.transpose(0, 2, 1).reshape(-1, rates.shape[1])
    scales = deviations.std(axis=0)
    deviations, weights = deviations / scales, np.ones(len(deviations))
    for _ in range(_REWEIGHTING_ITERATIONS):
        precision = np.linalg.inv(
            (deviations.T * weights) @ deviations / weights.sum() + 1e-6 * np.eye(len(scales))
        )
        weights = 1 / (1 + 4 * ((deviations @ precision) * deviations).mean(axis=1))
    unmixing = precision / np.diag(precision)[:, None] * scales[:, None] / scales
    return unmixing.astype(np.float32).astype(float)  # the last digits vary with the number of threads
