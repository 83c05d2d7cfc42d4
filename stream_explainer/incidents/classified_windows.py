"""A model's predictions for some windows, with accessors in the terms of an event."""

import math
from dataclasses import dataclass, replace

import numpy as np

from stream_explainer.detection.predictions import UNKNOWN, Predictions
from stream_explainer.detection.window_classifier import WindowClassifier
from stream_explainer.explain.window_explainer import WindowExplainer
from stream_explainer.incidents.events import Event, Span
from stream_explainer.jobs.job_codes import get_job_id
from stream_explainer.telemetry.windows import Windows
from stream_explainer.time_conversion import SECOND_US, convert_to_datetime


@dataclass(frozen=True)
class ClassifiedWindows:
    """Predictions for `windows`. Explanations cost more, so `explainer` makes them on request.

    Every `row` parameter is an index into `windows`.
    """

    model: WindowClassifier
    windows: Windows
    predictions: Predictions
    explainer: WindowExplainer
    is_slow_grid: bool = False  # a faster grid may classify other metrics of the same nodes

    def copy_row(self, row: int) -> ClassifiedWindows:
        """Return a copy of one window, which does not keep the others in memory."""
        rows = np.array([row])
        fields = vars(self.predictions).items()
        arrays = {name: value[rows] for name, value in fields if isinstance(value, np.ndarray)}
        return replace(self, windows=self.windows[rows], predictions=replace(self.predictions, **arrays))

    def get_span(self, row: int) -> Span:
        """Return the window's time range."""
        start_us, schema = int(self.windows.starts_us[row]), self.model.schema
        end = convert_to_datetime(start_us + schema.duration_us)
        return Span(convert_to_datetime(start_us), end, schema.interval_us / SECOND_US)

    def get_job_id(self, row: int) -> str | None:
        """Return the id of the job in the window's last row, or None."""
        return get_job_id(int(self.windows.jobs[row]))

    def get_label(self, row: int) -> str:
        """Return the predicted class of a window that has one."""
        return self.predictions.classes[self.predictions.label[row]]

    def get_probability(self, row: int, label: str) -> float:
        """Return the rounded probability of `label`, or 0 if the model has no such class."""
        classes = self.predictions.classes
        if label not in classes:
            return 0.0
        return round_probability(self.predictions.probabilities[row, classes.index(label)])

    def get_labels_over_threshold(self, row: int) -> dict[str, float]:
        """Return the probability of every fault over its threshold, the predicted one first."""
        indices = np.flatnonzero(self.predictions.raised[row])
        labels = [self.get_label(row), *(self.predictions.classes[index] for index in indices if index)]
        return {label: self.get_probability(row, label) for label in labels}

    def get_missing_metrics(self, row: int) -> list[str]:
        """Return the names of the required metrics that the window lacks."""
        metrics = self.model.schema.metrics
        return [metrics[index].name for index in np.flatnonzero(self.predictions.missing[row])]

    def lacks_evidence(self, row: int, incident: Event) -> bool:
        """Return whether the window lacks metrics without which the fault of `incident` cannot be seen."""
        predictions, label = self.predictions, incident.label
        if not predictions.missing[row].any():
            return False
        if label == UNKNOWN:  # any metric can raise it, so only those that did count
            swapped = {metric.name for metric in incident.swapped_metrics}
            return not swapped.isdisjoint(self.get_missing_metrics(row))
        classes = predictions.classes
        return label in classes and bool(predictions.unevaluable[row, classes.index(label)])


def round_probability(probability: float) -> float:
    """Return `probability` to four decimals, and 0 for NaN, which JSON cannot hold."""
    return round(float(probability), 4) if math.isfinite(probability) else 0.0
