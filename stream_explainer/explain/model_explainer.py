"""Counterfactual explanations for a trained `Model`."""

import numpy as np

from stream_explainer.detection.model import Model
from stream_explainer.detection.predictions import Predictions
from stream_explainer.explain.compiled.compiled_search import CompiledModel
from stream_explainer.explain.counterfactual import Counterfactual, build_counterfactual
from stream_explainer.explain.distractors import SummaryScaler
from stream_explainer.explain.nearest_neighbours import find_neighbours
from stream_explainer.explain.search.black_box import BlackBoxModel
from stream_explainer.explain.search.swap_evaluator import (
    DEFAULT_DISTRACTOR_COUNT,
    SearchLimits,
    SearchTarget,
)
from stream_explainer.jobs.job_codes import has_job
from stream_explainer.telemetry.windows import Windows

_MAX_SERIES_SUM = 1e38


class ModelExplainer:
    """A `WindowExplainer` that swaps in metrics of the nearest healthy windows stored in `model`.

    It finds the fewest metrics, at most `max_metrics`, that change the prediction to `healthy`. They show
    what the model depends on, which need not be the cause. `budget` limits evaluations of the model.
    """

    is_slow = False

    def __init__(self, model: Model, max_metrics: int = 10, budget: int = 50_000) -> None:
        self._model, self._limits = model, SearchLimits(max_metrics, budget)
        scorer = model.detector.scorer
        self._search_model = BlackBoxModel(scorer) if callable(scorer) else CompiledModel(*scorer)
        distractors = model.distractors
        self._distractor_features = model.classify_windows(distractors).features
        self._substitutable_metrics = np.array([pair.metric for pair in model.header.substitutes], int)
        # A distractor has the window's job context, unless no stored window has that context.
        contexts = has_job(distractors.busy)
        self._eligible_by_context = [mask if mask.any() else ~mask for mask in (~contexts, contexts)]
        self._stored_contexts = set(contexts.tolist())
        sums = _sum_series(distractors.values)
        self._scaler = SummaryScaler(sums, method="clipped_range")
        self._distractor_points = self._scaler(sums)

    def explain_window(self, windows: Windows, predictions: Predictions, row: int) -> Counterfactual | str:
        """Return the counterfactual of `windows[row]`, or a `no_explanation` code."""
        model, label = self._model, int(predictions.label[row])
        if label <= 0:
            return "not_anomalous"
        if not len(model.distractors):
            return "no_distractor"
        sums, context = _sum_series(windows.values[row]), bool(has_job(windows.busy[row]))
        eligible = self._eligible_by_context[context]
        nearest = find_neighbours(
            self._distractor_points, self._scaler(sums), DEFAULT_DISTRACTOR_COUNT, eligible
        )
        is_missing = np.isnan(sums)
        distractor_features, substitutes = self._distractor_features[nearest], {}
        if context not in self._stored_contexts or is_missing[self._substitutable_metrics].any():
            # Swapped metrics are scored in this window's job context and through its substitutes.
            masked_values = np.where(is_missing[:, None], np.nan, model.distractors.values[nearest])
            busy = windows.busy[[row] * len(nearest)]
            distractor_features = model.score_windows(masked_values, busy).features
            substitutes = {
                pair.metric: pair.substitute for pair in model.header.substitutes if is_missing[pair.metric]
            }

        features = predictions.features[row]
        target = SearchTarget(ranking_output=model.detector.find_output_index(features, label))
        result = self._search_model.find_counterfactual(
            features, distractor_features, np.arange(len(nearest)), target, self._limits
        )
        metrics = (substitutes.get(metric, metric) for metric in result.metrics.tolist())
        distractor = model.copy_distractor(int(nearest[result.distractor]))
        return build_counterfactual(result, metrics, distractor)


def _sum_series(values: np.ndarray) -> np.ndarray:
    """Sum the last axis, giving NaN for a missing series. Clipping keeps differences within float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.maximum(np.minimum(values.sum(axis=-1), _MAX_SERIES_SUM), -_MAX_SERIES_SUM)
