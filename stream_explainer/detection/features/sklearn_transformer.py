"""The per-metric statistics as a scikit-learn transformer."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from stream_explainer.detection.features.series_statistics import PAPER_STATISTICS, compute_window_features
from stream_explainer.errors import UserError


def validate_windows(x: Any) -> np.ndarray:
    """Return `x` as a floating-point array of (windows, metrics, steps), or raise `UserError`."""
    try:
        windows = np.asarray(x)
        if windows.dtype.kind != "f":
            windows = windows.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UserError(f"Windows must be numbers, and all of one shape ({error}).") from error
    if windows.ndim != 3 or 0 in windows.shape[1:]:
        raise UserError(
            f"Expected an array of (windows, metrics, steps), but its shape is {windows.shape}. "
            "For a single window, pass window[None]."
        )
    return windows


class WindowFeatures(TransformerMixin, BaseEstimator):
    """Transforms (windows, metrics, steps) into one row per window, with the statistics grouped by metric.

    Values are rounded to float32 first, so pass rates rather than raw counters. A metric with a missing value
    gives NaN features.

    Parameters
    ----------
    statistics : sequence of str
        By default the 11 statistics of Ates et al.: "min", "max", "mean", "std", "skew", "kurtosis", "p5",
        "p25", "p50", "p75" and "p95". "slope" is also available.

    Attributes
    ----------
    n_features_in_ : int
        The number of metrics seen in `fit`.

    Examples
    --------
    >>> WindowFeatures(["min", "max"]).fit_transform([[[1, 2, 3], [9, 7, 8]]]).tolist()
    [[1.0, 3.0, 7.0, 9.0]]
    """

    # Users store fitted pipelines as pickles. Those name the class by its public path, which cannot move, and
    # hold the attributes `statistics` and `n_features_in_`, which cannot be renamed.
    __module__ = "stream_explainer"

    def __init__(self, statistics: Sequence[str] = PAPER_STATISTICS) -> None:
        self.statistics = statistics

    def fit(self, x: Any, y: Any = None) -> WindowFeatures:
        """Record the number of metrics in (windows, metrics, steps) `x`. `y` is ignored."""
        if isinstance(self.statistics, str):
            raise UserError(f"`statistics` is a list of names: write [{self.statistics!r}].")
        self.n_features_in_ = validate_windows(x).shape[1]
        return self

    def transform(self, x: Any) -> np.ndarray:
        """Map (windows, metrics, steps) `x` to float32 (windows, metrics * statistics)."""
        check_is_fitted(self)
        windows = validate_windows(x)
        if windows.shape[1] != self.n_features_in_:
            raise UserError(
                f"These windows have {windows.shape[1]} metrics, but the model was fitted on "
                f"{self.n_features_in_}. The axes are (windows, metrics, steps)."
            )
        feature_count = self.n_features_in_ * len(self.statistics)
        return compute_window_features(windows, self.statistics).reshape(len(windows), feature_count)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """Return a name such as `mean(x0)` for each column. `input_features` are the metrics' names."""
        check_is_fitted(self)
        metrics = [f"x{i}" for i in range(self.n_features_in_)] if input_features is None else input_features
        return np.array([f"{name}({metric})" for metric in metrics for name in self.statistics], object)


__test__ = {"WindowFeatures": WindowFeatures}  # doctest otherwise skips a class with another `__module__`
