"""Pickles written by release 0.1.0 name `WindowFeatures` by this module path, so it must stay importable."""

from stream_explainer.detection.features.sklearn_transformer import WindowFeatures

__all__ = ["WindowFeatures"]
