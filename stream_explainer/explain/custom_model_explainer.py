"""Counterfactual explanations for a site's own classifier."""

import logging
from functools import cached_property
from typing import Any

import numpy as np

from stream_explainer.detection.custom_model import CustomModelAdapter
from stream_explainer.detection.predictions import HEALTHY, Predictions
from stream_explainer.errors import UserError
from stream_explainer.explain.counterfactual import Counterfactual, build_counterfactual
from stream_explainer.explain.explainer import Explainer
from stream_explainer.telemetry.windows import Windows

log = logging.getLogger(__name__)


class CustomModelExplainer:
    """A `WindowExplainer` that runs the library's `Explainer` on the classifier of `model`.

    A search swaps at most `max_metrics` metrics, and a black-box search stops after `time_limit_seconds`.
    """

    is_slow = True

    def __init__(self, model: CustomModelAdapter, max_metrics: int, time_limit_seconds: float) -> None:
        self._model, self._max_metrics, self._time_limit_seconds = model, max_metrics, time_limit_seconds

    def explain_window(self, windows: Windows, predictions: Predictions, row: int) -> Counterfactual | str:
        """Return the counterfactual of `windows[row]`, or a `no_explanation` code."""
        values = windows.values[row]
        try:
            if predictions.missing[row].any():
                explanation = self._partial_window_explainer.explain(values, HEALTHY)
            else:
                explanation = self._complete_window_explainer.explain(values, self._model.site_model.healthy)
        except UserError:
            return "no_distractor"
        except Exception:  # an error in the site's code must not stop the daemon
            log.exception("The site's model failed while it was being explained")
            return "model_failed"
        distractor = self._model.distractors[np.array([explanation.distractor_index])]
        return build_counterfactual(explanation, explanation.indices, distractor)

    @cached_property
    def _complete_window_explainer(self) -> Explainer:
        """Wraps the classifier directly, so that a supported pipeline gets the compiled search."""
        return self._fit_explainer(self._model.site_model.classifier)

    @cached_property
    def _partial_window_explainer(self) -> Explainer:
        """Wraps the adapter, which imputes missing metrics."""
        return self._fit_explainer(self._model)

    def _fit_explainer(self, classifier: Any) -> Explainer:
        explainer = Explainer(classifier, max_metrics=self._max_metrics, time_limit=self._time_limit_seconds)
        return explainer.fit(self._model.distractors.values)
