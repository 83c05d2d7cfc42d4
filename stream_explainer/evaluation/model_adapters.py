"""One interface for evaluating the explanations of a daemon's model and of any fitted classifier."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.pipeline import Pipeline

from stream_explainer.detection.features.series_statistics import compute_window_features
from stream_explainer.detection.features.sklearn_transformer import WindowFeatures
from stream_explainer.detection.window_classifier import WindowClassifier
from stream_explainer.evaluation.background_set import BackgroundSet
from stream_explainer.evaluation.window_samples import WindowSample
from stream_explainer.explain.explainer import Explainer
from stream_explainer.explain.search.black_box import BlackBoxModel
from stream_explainer.explain.search.swap_evaluator import (
    DEFAULT_DISTRACTOR_COUNT,
    SearchLimits,
    SearchTarget,
)
from stream_explainer.explain.window_explainer import WindowExplainer
from stream_explainer.telemetry.windows import Windows

_MAX_BATCH_BYTES = 16 * 2**20
_BLACK_BOX_LIMITS = SearchLimits(budget=3000)


class MetricSwap(NamedTuple):
    """A search result: the metrics to copy from `distractor`, and whether that gives the target class."""

    metric_indices: list[int]
    distractor: np.ndarray  # (metrics, steps)
    flipped: bool


class ModelAdapter(ABC):
    """A model and the counterfactual search that explains it."""

    name: str
    classes: Sequence[str]
    metric_names: Sequence[str]
    background: BackgroundSet
    counter_indices: frozenset[int] = frozenset()  # the metrics whose values are rates

    @abstractmethod
    def explain_sample(self, sample: WindowSample, target: str) -> MetricSwap | None:
        """Explain `sample` toward the class `target`. Return None if there is no distractor or no swap."""

    @abstractmethod
    def classify_windows(self, encoded: np.ndarray, busy: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the (windows, classes) probabilities and the (windows,) predicted class indices.

        `encoded` is a result of `encode_windows`, and `busy` is the windows' fraction of steps with a job.
        """

    def encode_windows(self, values: np.ndarray) -> np.ndarray:
        """Apply the model's per-metric preprocessing: (..., metrics, steps) to (..., metrics, features)."""
        return values

    def classify_swaps(
        self, sample: WindowSample, distractor: np.ndarray, masks: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return `classify_windows` of `sample` with each set of metrics copied from `distractor`.

        `masks` has the shape (sets, metrics). A metric that is missing from either window is not copied.
        """
        original, replacement = np.split(self.encode_windows(np.stack([sample.values, distractor])), 2)
        masks = masks & find_swappable_metrics(sample, distractor)
        batch_count = min(len(masks), 1 + len(masks) * original.nbytes // _MAX_BATCH_BYTES)
        results = [
            self.classify_windows(np.where(batch[..., None], replacement, original), sample.busy)
            for batch in np.array_split(masks, batch_count)
        ]
        probabilities, class_indices = map(np.concatenate, zip(*results, strict=True))
        return probabilities, class_indices


def find_swappable_metrics(sample: WindowSample, distractor: np.ndarray) -> np.ndarray:
    """Return a (metrics,) mask of those that differ between `sample` and `distractor` and have no NaN."""
    return np.abs(sample.values - distractor).sum(axis=1) > 0


class DaemonModelAdapter(ModelAdapter):
    """A daemon's `model`. `explainer` serves the target `healthy`, and a black-box search the others."""

    def __init__(
        self, model: WindowClassifier, explainer: WindowExplainer, background: BackgroundSet
    ) -> None:
        self.name, self.metric_names = model.version, model.schema.names
        self.classes = model.classify_windows(_build_windows(background.values[:1], 0)).classes
        self.background, self._model, self._explainer = background, model, explainer
        self.counter_indices = frozenset(
            index for index, metric in enumerate(model.schema.metrics) if metric.kind == "counter"
        )

    def classify_windows(self, encoded: np.ndarray, busy: float) -> tuple[np.ndarray, np.ndarray]:
        predictions = self._model.classify_windows(_build_windows(encoded, busy))
        return predictions.probabilities, predictions.label

    def explain_sample(self, sample: WindowSample, target: str) -> MetricSwap | None:
        if target != self.classes[0]:
            return self._search_black_box(sample, target)
        windows = _build_windows(sample.values[None], sample.busy)
        counterfactual = self._explainer.explain_window(windows, self._model.classify_windows(windows), 0)
        if isinstance(counterfactual, str):
            return None
        distractor = counterfactual.distractor.values[0]
        return MetricSwap(list(counterfactual.indices), distractor, counterfactual.flipped)

    def _search_black_box(self, sample: WindowSample, target: str) -> MetricSwap | None:
        def predict_scores(values: np.ndarray) -> np.ndarray:
            # Classes are scored independently, so add an offset that makes the predicted class the argmax.
            probabilities, class_indices = self.classify_windows(values, sample.busy)
            return (probabilities + 2 * (class_indices[:, None] == np.arange(len(self.classes)))) / 3

        eligible = [other.label == other.predicted_label == target for other in self.background.samples]
        candidates = self.background.find_neighbours(sample, DEFAULT_DISTRACTOR_COUNT, eligible)
        if not len(candidates):
            return None
        values, search_target = self.background.values, SearchTarget(self.classes.index(target))
        result = BlackBoxModel(predict_scores).find_counterfactual(
            sample.values, values, candidates, search_target, _BLACK_BOX_LIMITS
        )
        if not len(result.metrics):
            return None
        return MetricSwap(result.metrics.tolist(), values[result.distractor], result.flipped)


def _build_windows(values: np.ndarray, busy: float) -> Windows:
    zeros = np.zeros(len(values), np.int64)
    return Windows(
        np.full(len(values), "", object), zeros, zeros, np.full(len(values), busy, np.float32), values
    )


class ClassifierAdapter(ModelAdapter):
    """A fitted `model` with `predict_proba` and string classes. `settings` are passed to `Explainer`."""

    def __init__(
        self, name: str, model: Any, metric_names: Sequence[str], background: BackgroundSet, **settings: Any
    ) -> None:
        self.name, self.classes, self.metric_names = name, list(map(str, model.classes_)), metric_names
        self.background, self._model, self._settings = background, model, settings
        self._has_feature_step = isinstance(model, Pipeline) and isinstance(model[0], WindowFeatures)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self._model, **self._settings).fit(self.background.values, self.background.labels)

    def encode_windows(self, values: np.ndarray) -> np.ndarray:
        return (
            compute_window_features(values, self._model[0].statistics) if self._has_feature_step else values
        )

    def classify_windows(self, encoded: np.ndarray, busy: float) -> tuple[np.ndarray, np.ndarray]:
        if self._has_feature_step:
            probabilities = self._model[1:].predict_proba(encoded.reshape(len(encoded), -1))
        else:
            probabilities = self._model.predict_proba(encoded)
        return probabilities, probabilities.argmax(axis=1)

    def explain_sample(self, sample: WindowSample, target: str) -> MetricSwap | None:
        if target not in self.background.labels[self._explainer.distractor_indices_]:
            return None
        explanation = self._explainer.explain(sample.values, target)
        if not explanation.indices:
            return None
        return MetricSwap(explanation.indices, explanation.distractor, explanation.flipped)
