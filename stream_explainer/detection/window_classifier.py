"""The interface between the pipeline and a model, whether trained here or a site's own."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from stream_explainer.detection.predictions import Predictions
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.windows import Windows


class WindowClassifier(Protocol):
    """Classifies windows on its `schema`. `create_explainer` gives the explainer for each implementation."""

    @property
    def schema(self) -> Schema:
        """The metrics and the time grid of the windows that it classifies."""

    @property
    def version(self) -> str:
        """A digest that identifies the model in events."""

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels that it can predict, with `healthy` first."""

    @property
    def aliases(self) -> Mapping[str, Sequence[str]]:
        """For a metric's name, the names of the metrics that are equivalent to it."""

    def classify_windows(self, windows: Windows) -> Predictions:
        """Return one prediction for each of `windows`."""
