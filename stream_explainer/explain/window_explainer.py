"""The interface between the pipeline and the explainers, and the explainer for each kind of model."""

from functools import singledispatch
from typing import Protocol

from stream_explainer.detection.custom_model import CustomModelAdapter
from stream_explainer.detection.model import Model
from stream_explainer.detection.predictions import Predictions
from stream_explainer.detection.references.detector import ReferenceDetector
from stream_explainer.detection.window_classifier import WindowClassifier
from stream_explainer.explain.counterfactual import Counterfactual
from stream_explainer.explain.model_explainer import ModelExplainer
from stream_explainer.explain.reference_explainer import ReferenceExplainer
from stream_explainer.telemetry.windows import Windows

# It imports scikit-learn, which takes a second and which stored models do not need.
lazy from stream_explainer.explain.custom_model_explainer import CustomModelExplainer


class WindowExplainer(Protocol):
    """Explains the predictions of one `WindowClassifier`."""

    @property
    def is_slow(self) -> bool:
        """Whether an explanation can take seconds, so that the daemon must compute it on another thread."""

    def explain_window(self, windows: Windows, predictions: Predictions, row: int) -> Counterfactual | str:
        """Explain `windows[row]`, given the model's `predictions` for all of `windows`.

        If there is no counterfactual, return the `no_explanation` code of the event.
        """


@singledispatch
def create_explainer(model: WindowClassifier, max_metrics: int, time_limit_seconds: float) -> WindowExplainer:
    """Create the explainer that is registered for the type of `model`, which must be passed by position.

    An explanation swaps at most `max_metrics` metrics. `time_limit_seconds` applies only to slow explainers:
    the others count evaluations, so that their results do not depend on the machine.
    """
    raise TypeError(f"no explainer is registered for a model of type {type(model).__name__}")


@create_explainer.register
def _create_model_explainer(model: Model, max_metrics: int, time_limit_seconds: float) -> WindowExplainer:
    return ModelExplainer(model, max_metrics)


@create_explainer.register
def _create_custom_model_explainer(
    model: CustomModelAdapter, max_metrics: int, time_limit_seconds: float
) -> WindowExplainer:
    return CustomModelExplainer(model, max_metrics, time_limit_seconds)


@create_explainer.register
def _create_reference_explainer(
    model: ReferenceDetector, max_metrics: int, time_limit_seconds: float
) -> WindowExplainer:
    return ReferenceExplainer(model, max_metrics)
