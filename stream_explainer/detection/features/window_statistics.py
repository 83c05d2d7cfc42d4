"""The statistics that the diagnoser and the range detector compute for each series."""

from typing import NamedTuple

import numpy as np

from stream_explainer.detection.features.series_statistics import compute_window_features
from stream_explainer.telemetry.schema import Schema

STATISTICS = ("level", "trend", "spread", "low", "lower quartile", "upper quartile", "high", "mean")
LEVEL, TREND, SPREAD, LOW, LOWER_QUARTILE, UPPER_QUARTILE, HIGH, MEAN = range(len(STATISTICS))
# The trend's column starts as the mean, so that it is NaN for a missing series, and is then overwritten.
_SERIES_STATISTICS = ("p50", "mean", "std", "p5", "p25", "p75", "p95", "mean")


class StatisticsExtractor:
    """Maps (windows, metrics, steps) values on `schema` to (windows, metrics, `STATISTICS`).

    The level is the median. The trend of a gauge is its median change per step over short lags: unlike a
    fitted slope, it ignores a single jump, such as a starting job's memory allocation. A rate's trend is 0.
    Both ignore transients shorter than about half a window, which would otherwise affect three consecutive
    windows.
    """

    def __init__(self, schema: Schema) -> None:
        self._gauges = np.flatnonzero([metric.kind == "gauge" for metric in schema.metrics])
        self._lag = min(schema.length // 2, max(1, schema.length // 6, *schema.periods.values()))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        statistics = compute_window_features(values, _SERIES_STATISTICS)
        statistics[..., TREND] *= 0
        if self._lag:
            gauges = values.take(self._gauges, axis=1)
            with np.errstate(over="ignore", invalid="ignore"):
                changes = gauges[..., self._lag :] - gauges[..., : -self._lag]
            statistics[:, self._gauges, TREND] += (
                compute_window_features(changes, ["p50"])[..., 0] / self._lag
            )
        return statistics


class MetricScale(NamedTuple):
    """Two root mean squares for each metric, which make the detectors independent of units."""

    magnitude: np.ndarray  # of its readings
    noise: np.ndarray  # of their deviations from the window's mean, over non-constant windows

    @staticmethod
    def compute_from_statistics(statistics: np.ndarray) -> MetricScale:
        """Compute the scale from (windows, metrics, `STATISTICS`) `statistics`."""
        variance, mean = statistics[..., SPREAD].astype(float) ** 2, statistics[..., MEAN].astype(float)
        noise = compute_nan_mean(np.where(variance > 0, variance, np.nan))
        return MetricScale(np.sqrt(compute_nan_mean(variance + mean**2)), np.sqrt(noise))


def compute_nan_mean(values: np.ndarray) -> np.ndarray:
    """Return the mean of `values` along the first axis, ignoring NaN, or 0 where all are NaN."""
    return np.nansum(values, axis=0) / np.maximum((values == values).sum(axis=0), 1)
