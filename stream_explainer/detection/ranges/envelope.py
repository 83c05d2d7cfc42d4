"""The range that each metric keeps to in healthy time, and how far beyond it a window is."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from stream_explainer.detection.array_serialization import prefix_keys, read_array
from stream_explainer.detection.ranges.range_estimation import (
    MONITORED_STATISTIC_COUNT,
    compute_signed_statistics,
    estimate_bounds,
    estimate_common_bounds,
    estimate_tolerances,
)
from stream_explainer.detection.training_set import TrainingSet
from stream_explainer.jobs.job_codes import has_job

MIN_WINDOWS = 6
_MIN_JOB_FRACTION = 0.75
_LARGEST = 1e30


class Envelope(NamedTuple):
    """Both arrays are (contexts, sides, metrics, statistics). The lower side is negated.

    The first context is a node with no job. The second is any other, and takes in both, as jobs pause,
    start and end. An infinite edge is not watched.
    """

    edges: np.ndarray
    tolerances: np.ndarray

    @staticmethod
    def fit(
        training_set: TrainingSet, rows: np.ndarray, excluded_count: int = 0, common_only: bool = False
    ) -> Envelope:
        """Around the windows `rows` but for `excluded_count` excursions, or around their common states."""
        shape = (2, 2, len(training_set.schema.metrics), MONITORED_STATISTIC_COUNT)
        edges, tolerances = np.full(shape, np.inf, np.float32), np.ones(shape, np.float32)
        scale, idle = training_set.compute_scale(rows), rows & ~has_job(training_set.windows.busy)
        for context, inside in enumerate((idle, rows)):
            if context and (idle == rows).all():
                edges[1], tolerances[1] = edges[0], tolerances[0]
            elif inside.sum() >= MIN_WINDOWS:
                statistics, trusted = training_set.statistics[inside], training_set.trusted[inside]
                edge, uncertainty = (
                    (estimate_common_bounds(statistics), 0)
                    if common_only
                    else estimate_bounds(statistics, trusted, excluded_count)
                )
                tolerance = uncertainty + estimate_tolerances(statistics, edge, scale, training_set.schema)
                usable = np.isfinite(edge) & (tolerance > 1 / _LARGEST) & (tolerance < _LARGEST)
                edges[context][usable], tolerances[context][usable] = edge[usable], tolerance[usable]
        return Envelope(edges, tolerances)

    def compute_excess(self, statistics: np.ndarray, busy: np.ndarray) -> np.ndarray:
        """(windows, metrics, statistics): tolerances beyond the range; 0 inside it, and NaN where missing."""
        flat = statistics[..., :MONITORED_STATISTIC_COUNT].reshape(len(statistics), self.monitored.size)
        return self.compute_excess_at(flat, slice(None), busy).reshape(-1, *self.monitored.shape)

    def compute_excess_at(
        self, values: np.ndarray, indices: np.ndarray | slice, busy: np.ndarray
    ) -> np.ndarray:
        """The same for (windows, indices) `values`, at these indices in a flat (metrics, statistics)."""
        edges, tolerances = (array.reshape(2, 2, -1)[..., indices] for array in self)
        excess = np.empty(values.shape, np.float32)
        for context, rows in enumerate((~has_job(busy), has_job(busy))):
            context_values = values[rows]
            with np.errstate(over="ignore"):
                above = (context_values - edges[context, 0]) / tolerances[context, 0]
                below = (-context_values - edges[context, 1]) / tolerances[context, 1]
            excess[rows] = np.clip(np.maximum(above, below), 0, _LARGEST)
        return excess * self.has_context(busy)[:, None]

    def widen_tolerances(self, typical: np.ndarray) -> Envelope:
        """With tolerances of at least the way from this typical profile to each edge."""
        reach = np.nan_to_num(self.edges - compute_signed_statistics(typical[None]), posinf=0)
        return self._replace(tolerances=np.maximum(self.tolerances, reach))

    def halve_tolerances(self, metrics: np.ndarray) -> Envelope:
        """With half the tolerance for these metrics, a mask."""
        return self._replace(tolerances=np.where(metrics[:, None], self.tolerances / 2, self.tolerances))

    def has_context(self, busy: np.ndarray) -> np.ndarray:
        """Without idle time in training, nothing says what a mostly idle window should look like."""
        idle, other = np.isfinite(self.edges).reshape(2, -1).sum(axis=1) > 0
        return np.where(busy > _MIN_JOB_FRACTION, other, idle)

    @property
    def monitored(self) -> np.ndarray:
        """(metrics, statistics) bool"""
        return np.isfinite(self.edges).sum(axis=(0, 1)) > 0

    def serialize_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to store, by their keys in the model file."""
        return prefix_keys("envelope.", self._asdict())

    @staticmethod
    def load_arrays(arrays: Mapping[str, np.ndarray], metric_count: int) -> Envelope:
        """Invert `serialize_arrays`. Raises ValueError if a shape or value is invalid."""
        shape = (2, 2, metric_count, MONITORED_STATISTIC_COUNT)
        edges, tolerances = (
            read_array(arrays, f"envelope.{name}", np.float32, *shape) for name in Envelope._fields
        )
        if not ((edges > -np.inf) & (tolerances > 0) & np.isfinite(tolerances)).all():
            raise ValueError("the healthy ranges are not numbers")
        return Envelope(edges, tolerances)
