"""A site's own classifier, and its adapter to the `WindowClassifier` interface."""

import hashlib
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np

from stream_explainer.detection.predictions import HEALTHY, UNCLASSIFIED, Predictions
from stream_explainer.errors import UserError
from stream_explainer.telemetry.catalog.metric_kinds import infer_metric_kind
from stream_explainer.telemetry.schema import Metric, Schema
from stream_explainer.telemetry.windows import Windows
from stream_explainer.time_conversion import SECOND_US

log = logging.getLogger(__name__)

_CHUNK_BYTES = 2**23  # of windows in one call of the classifier

_MAX_DISTRACTORS = 1000


@dataclass(frozen=True)
class WindowSet:
    """Labelled windows, with their metrics and time grid. `read_windows` builds one from files.

    `x` is (windows, metrics, steps), with counters as rates per second, and `y` has a label for each window.
    `metrics` are names such as `MemFree::meminfo`. `counters` names those that are counters; by default the
    metric catalog decides. `nodes` and `starts` identify a window when it appears in an event as a
    distractor.
    """

    x: np.ndarray
    y: Any
    metrics: Sequence[str]
    _: KW_ONLY
    counters: Collection[str] | None = None
    step_seconds: float = 1.0
    hop_steps: int | None = None  # by default a third of a window
    periods: Mapping[str, int] = field(default_factory=dict)  # steps between readings of slower samplers
    nodes: Sequence[str] | None = None
    starts: Sequence[float] | None = None  # epoch seconds

    def build_schema(self) -> Schema:
        """Return the schema of these windows. Raise `UserError` if the fields are inconsistent."""
        shape = np.shape(self.x)
        if len(shape) != 3 or shape[:2] != (len(self.y), len(set(self.metrics))) or not all(shape):
            raise UserError(
                f"x has the shape {shape}, but must be (windows, metrics, steps) for {len(self.y)} labels "
                f"and {len(set(self.metrics))} different metric names."
            )
        if unqualified_name := next((name for name in self.metrics if "::" not in name), None):
            raise UserError(
                f"The metric {unqualified_name!r} names no sampler. Write it like 'MemFree::meminfo'."
            )
        counters = self.counters
        if counters is None:
            counters = [name for name in self.metrics if infer_metric_kind(name, 0, 0, {}) == "counter"]
        metrics = tuple(Metric(name, "counter" if name in counters else "gauge") for name in self.metrics)
        hop = min(shape[2], self.hop_steps or max(1, shape[2] // 3))
        return Schema(metrics, round(self.step_seconds * SECOND_US), shape[2], hop, dict(self.periods))


@dataclass(frozen=True)
class SiteModel:
    """The return value of the function that the config's `model` names.

    `classifier` has `predict_proba` and `classes_`, and is called from two threads. `healthy` is its healthy
    class. The windows of `data` that are both labelled and classified as `healthy` become the distractors.
    """

    classifier: Any
    data: WindowSet
    healthy: Any = HEALTHY


class CustomModelAdapter:
    """A `WindowClassifier` for `site_model`.

    It is also a scikit-learn style classifier, with `healthy` as the first class, that imputes each missing
    metric with its healthy median.
    """

    aliases: Mapping[str, Sequence[str]] = {}

    def __init__(self, site_model: SiteModel) -> None:
        self.site_model, self.schema = site_model, site_model.data.build_schema()
        site_classes = np.asarray(getattr(site_model.classifier, "classes_", ())).tolist()
        if (
            not hasattr(site_model.classifier, "predict_proba")
            or site_model.healthy not in site_classes
            or len(site_classes) < 2
        ):
            raise UserError(
                "The classifier needs predict_proba, "
                f"and classes_ with {site_model.healthy!r} and another class. "
                f"Its classes are {site_classes}. SiteModel(healthy=...) says which one is healthy."
            )
        self._class_order = sorted(
            range(len(site_classes)), key=lambda index: site_classes[index] != site_model.healthy
        )
        # `Explainer` reads `classes_` when it explains a window with missing metrics.
        self.classes = self.classes_ = (
            HEALTHY,
            *(str(site_classes[index]) for index in self._class_order[1:]),
        )

        data = site_model.data
        indices = np.flatnonzero(
            (np.asarray(data.y) == site_model.healthy) & np.isfinite(data.x).all(axis=(1, 2))
        )
        indices = indices[:: len(indices) // _MAX_DISTRACTORS + 1]
        if not len(indices):
            raise UserError(f"The data has no whole window labelled {site_model.healthy!r} to compare with.")
        values = np.asarray(data.x, np.float32)[indices]
        self._healthy_medians = np.median(values, axis=(0, 2))[:, None]
        nodes = [
            f"x[{index}]" if data.nodes is None else str(data.nodes[index]) for index in indices.tolist()
        ]
        starts = (
            np.zeros(len(indices)) if data.starts is None else np.asarray(data.starts)[indices] * SECOND_US
        )
        no_jobs = np.zeros(len(indices), np.int64)
        self.distractors = Windows(
            np.array(nodes, object), starts.astype(np.int64), no_jobs, no_jobs.astype(np.float32), values
        )
        probabilities = self.predict_proba(values)
        self.version = _compute_version(self.schema, probabilities)

    def predict_proba(self, values: np.ndarray) -> np.ndarray:
        """Map (windows, metrics, steps) `values`, which may hold NaN, to (windows, classes) probabilities."""
        imputed = np.where(np.isnan(values), self._healthy_medians, values)
        return np.asarray(self.site_model.classifier.predict_proba(imputed), float)[:, self._class_order]

    def classify_windows(self, windows: Windows) -> Predictions:
        """Predict the most probable class of each of `windows`, or `UNCLASSIFIED` if the classifier fails."""
        missing = np.isnan(windows.values[:, :, 0])
        probabilities = np.full((len(windows), len(self.classes)), np.nan)
        chunk_size = max(1, _CHUNK_BYTES * len(windows) // max(windows.values.nbytes, 1))
        for chunk in (slice(start, start + chunk_size) for start in range(0, len(windows), chunk_size)):
            try:
                probabilities[chunk] = self.predict_proba(windows.values[chunk])
            except Exception:  # an error in the site's code must not stop the daemon
                log.exception("The site's model failed; its windows are unclassified")
        is_classified = np.isfinite(probabilities).all(axis=1)
        label = np.where(is_classified, np.nan_to_num(probabilities).argmax(axis=1), UNCLASSIFIED)
        is_anomaly_class = np.arange(len(self.classes)) > 0
        raised = (label[:, None] == np.arange(len(self.classes))) & is_anomaly_class
        # It is unknown which metrics a black box needs, so any missing metric affects every fault.
        unevaluable = missing.any(axis=1)[:, None] & is_anomaly_class
        features = np.empty((len(windows), 0), np.float32)
        return Predictions(self.classes, probabilities, label, raised, unevaluable, missing, features)


def _compute_version(schema: Schema, probabilities: np.ndarray) -> str:
    """Digest `schema` and the distractors' `probabilities`. Events carry it, so the text must not change."""
    metrics = ", ".join(
        f"Metric(name={metric.name!r}, kind={metric.kind!r}, sources=(), summary='max')"
        for metric in schema.metrics
    )
    text = (
        f"Schema(metrics=({metrics}{',' * (len(schema.metrics) == 1)}), interval={schema.interval_us!r}, "
        f"length={schema.length!r}, hop={schema.hop!r}, periods={schema.periods!r})"
    )
    return hashlib.sha256(text.encode() + probabilities.round(6).tobytes()).hexdigest()[:8]
