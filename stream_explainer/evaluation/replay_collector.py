"""Collection of an evaluation's inputs from one pass of a history through the daemon's pipeline."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from stream_explainer.detection.predictions import UNKNOWN
from stream_explainer.detection.window_classifier import WindowClassifier
from stream_explainer.evaluation.window_samples import MAX_SAMPLE_BYTES, StratifiedSampler, WindowSample
from stream_explainer.explain.window_explainer import WindowExplainer
from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.events import SILENT, Event
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.telemetry.batch import Batch
from stream_explainer.time_conversion import convert_to_microseconds
from stream_explainer.training.labels import IGNORE, Labels


class TracedEvent(NamedTuple):
    """An `opened` or `updated` event, without its series. The times are those of its window."""

    start_us: int
    end_us: int
    labels: tuple[str, ...]  # the predicted label first
    metrics: tuple[str, ...]
    flipped: bool


@dataclass
class IncidentTrace:
    """The events and times of one incident. The last two times are infinite while it is open."""

    node: str
    start_us: int
    summary: str
    window_duration_us: int
    events: list[TracedEvent] = field(default_factory=list)
    end_us: float = np.inf  # the end of its last anomalous window
    resolved_us: float = np.inf  # the event time at which its `resolved` event was published


@dataclass
class NodeTimeline:
    """The time that one node's windows cover, and the classes of its model.

    With no model, a node has windows of another duration for each sampling rate.
    """

    classes: Sequence[str]
    data_ranges: list[list[int]] = field(default_factory=list)  # disjoint [start, end], in microseconds
    anomalous_starts_us: dict[int, list[int]] = field(default_factory=dict)  # by window duration

    def add_window(self, start_us: int, duration_us: int, is_anomalous: bool) -> None:
        """Record the window that starts at `start_us`. Those of one `duration_us` must come in time order."""
        end_us = start_us + duration_us
        first = bisect_left(self.data_ranges, start_us, key=itemgetter(1))
        last = bisect_right(self.data_ranges, end_us, key=itemgetter(0))
        bounds_us = [start_us, end_us, *chain.from_iterable(self.data_ranges[first:last])]
        self.data_ranges[first:last] = [[min(bounds_us), max(bounds_us)]]
        if is_anomalous:
            self.anomalous_starts_us.setdefault(duration_us, []).append(start_us)

    def measure_data_us(self, start_us: float = 0, end_us: float = np.inf) -> int:
        """Return the microseconds between `start_us` and `end_us` that the windows cover."""
        return int(sum(max(0, min(last, end_us) - max(first, start_us)) for first, last in self.data_ranges))


def get_expected_label(label: str, classes: Sequence[str]) -> str:
    """Return the correct prediction for `label`: `unknown` if `classes` has that and lacks `label`."""
    return UNKNOWN if label not in classes and UNKNOWN in classes else label


class ReplayCollector:
    """Feeds batches to `pipeline` and records its predictions and incidents against `labels`, if any.

    Memory grows with the number of incidents and of gaps in the data, but not with healthy time.
    """

    def __init__(self, pipeline: Pipeline, labels: Labels | None) -> None:
        self.pipeline, self.labels = pipeline, labels
        self.timelines: dict[str, NodeTimeline] = {}  # by node
        self.traces: dict[str, IncidentTrace] = {}  # by incident id
        self.node_timeout_count = 0
        self.window_counts: Counter[tuple[str, str, str]] = Counter()  # by true, expected and predicted label
        self.samplers: dict[WindowClassifier, StratifiedSampler] = defaultdict(
            lambda: StratifiedSampler(MAX_SAMPLE_BYTES // len(pipeline.assignments))
        )
        self.explainers: dict[WindowClassifier, WindowExplainer] = {}

    @property
    def node_time_ranges(self) -> dict[str, tuple[int, int]]:
        """The start of each node's first window and the end of its last, in epoch microseconds."""
        return {
            node: (timeline.data_ranges[0][0], timeline.data_ranges[-1][1])
            for node, timeline in self.timelines.items()
        }

    def process_batch(self, batch: Batch) -> None:
        """Pass `batch` through the pipeline and record the outputs."""
        for output in self.pipeline.process_batch(batch):
            if isinstance(output, ClassifiedWindows):
                self._record_predictions(output)
            elif isinstance(output, Event):
                self._record_event(output)

    def _record_predictions(self, classified: ClassifiedWindows) -> None:
        model, windows = classified.model, classified.windows
        duration_us, classes = model.schema.duration_us, classified.predictions.classes
        if self.pipeline.assignments:
            self.explainers[model] = classified.explainer

        def build_sample(row: int, expected: str | None, predicted: str) -> WindowSample:
            start_us, values = int(windows.starts_us[row]), windows.values[row].copy()
            busy, node = windows.busy[row], windows.nodes[row]
            return WindowSample(values, expected, predicted, busy, node, start_us, start_us + duration_us)

        class_indices, true_labels = classified.predictions.label.tolist(), self._get_true_labels(classified)
        rows = zip(windows.nodes, windows.starts_us.tolist(), class_indices, true_labels, strict=True)
        for row, (node, start_us, class_index, label) in enumerate(rows):
            if node not in self.timelines:
                self.timelines[node] = NodeTimeline(classes)
            self.timelines[node].add_window(start_us, duration_us, class_index > 0)
            if class_index >= 0 and label != IGNORE:
                expected, predicted = label and get_expected_label(label, classes), classes[class_index]
                if label and expected:
                    self.window_counts[label, expected, predicted] += 1
                if self.pipeline.assignments:  # live references cannot classify a window a second time
                    self.samplers[model].sample_window(
                        expected, predicted, partial(build_sample, row, expected, predicted)
                    )

    def _get_true_labels(self, classified: ClassifiedWindows) -> list[str | None]:
        if self.labels is None:
            return [None] * len(classified.windows)
        return self.labels.label_windows(classified.windows, classified.model.schema).tolist()

    def _record_event(self, event: Event) -> None:
        start_us, end_us = map(convert_to_microseconds, (event.window.start, event.window.end))
        if event.label == SILENT:
            self.node_timeout_count += event.state == "opened"
        elif event.ended:
            trace = self.traces[event.incident]
            trace.end_us = convert_to_microseconds(event.ended)
            # A `no_data` event repeats the window of the previous event, so use the end of the node's data.
            data_end_us = self.timelines[event.node].data_ranges[-1][1]
            trace.resolved_us = data_end_us if event.reason == "no_data" else end_us
        else:
            new_trace = IncidentTrace(
                event.node, convert_to_microseconds(event.started), event.summary, end_us - start_us
            )
            metrics = tuple(metric.name for metric in event.swapped_metrics)
            flipped = bool(event.explanation and event.explanation.flipped)
            traced_event = TracedEvent(start_us, end_us, tuple(event.labels), metrics, flipped)
            self.traces.setdefault(event.incident, new_trace).events.append(traced_event)
