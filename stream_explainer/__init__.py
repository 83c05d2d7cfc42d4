"""Counterfactual explanations of anomalies in multivariate telemetry."""

# Imported on first use, so that the command line starts without NumPy, Numba and scikit-learn.
lazy from stream_explainer.detection.custom_model import SiteModel, WindowSet
lazy from stream_explainer.detection.features.sklearn_transformer import WindowFeatures
lazy from stream_explainer.errors import UserError
lazy from stream_explainer.explain.explainer import Explainer
lazy from stream_explainer.explain.explanation import Explanation
lazy from stream_explainer.runtime.window_sets import read_windows
lazy from stream_explainer.text.explainer import TextExplainer
lazy from stream_explainer.text.explanation import TextExplanation
lazy from stream_explainer.text.model import TextModel
lazy from stream_explainer.text.training import train_text_model
lazy from stream_explainer.training.novelty_estimator import NoveltyDetector

__all__ = [
    "Explainer",
    "Explanation",
    "NoveltyDetector",
    "SiteModel",
    "TextExplainer",
    "TextExplanation",
    "TextModel",
    "UserError",
    "WindowFeatures",
    "WindowSet",
    "read_windows",
    "train_text_model",
]
