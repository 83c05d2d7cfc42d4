"""The stage that explains each anomalous window of an incident, and publishes what has changed."""

from collections.abc import Iterator, Mapping
from typing import Any

from stream_explainer.explain.counterfactual import Counterfactual
from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.event_builder import build_next_event, build_opened_event
from stream_explainer.incidents.events import Event, compute_event_id
from stream_explainer.incidents.explanation_builder import build_explanation
from stream_explainer.incidents.explanation_queue import ExplainFunction, ExplanationQueue
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.incidents.state import NodeState, OpenAnomaly
from stream_explainer.incidents.summary_formatting import format_heading
from stream_explainer.incidents.tracker import AnomalousWindow
from stream_explainer.pipeline.stage import Tick
from stream_explainer.telemetry.catalog.lookup import MetricCatalog

_PENDING = "pending"


def explain_row(classified: ClassifiedWindows, row: int) -> Counterfactual | str:
    """Return the counterfactual of the window at `row`, or the code for why there is none."""
    return classified.explainer.explain_window(classified.windows, classified.predictions, row)


class ExplanationStage:
    """Turns each `AnomalousWindow` into an `opened` event, an `updated` event or nothing.

    With a `queue`, the events of a slow explainer are published at once, and its explanation follows as an
    update. `states` are the tracker's, and `catalog` gives the metrics' units.
    """

    def __init__(
        self,
        states: Mapping[str, NodeState],
        config: IncidentConfig,
        catalog: MetricCatalog,
        explain: ExplainFunction,
        queue: ExplanationQueue | None,
    ) -> None:
        self._states, self._config, self._explain, self._queue = states, config, explain, queue
        self._catalog = catalog

    def process_item(self, item: object) -> Iterator[object]:
        """Explain an `AnomalousWindow`. After a `Tick`, publish the queued explanations that are ready."""
        if not isinstance(item, AnomalousWindow):
            yield item
            if self._queue and isinstance(item, Tick):
                for window, result in self._queue.collect_results():
                    yield from self._publish_queued_result(window, result)
            return
        classified, row = item.classified, item.row
        queue = self._queue if classified.explainer.is_slow else None
        yield from self._publish_changes(item, _PENDING if queue else self._explain(classified, row))
        if queue and self._find_unexplained_anomaly(classified, row):
            queue.submit_request(classified, row, self._explain)

    def _publish_changes(self, item: AnomalousWindow, result: Counterfactual | str) -> Iterator[Event]:
        state, classified, row = item.state, item.classified, item.row
        labels, metrics = sorted(classified.get_labels_over_threshold(row)), classified.model.schema.metrics
        swapped = [] if isinstance(result, str) else sorted(metrics[index].name for index in result.indices)
        if not (anomaly := state.anomaly):
            assert state.pending
            started, job_id = state.pending.started, state.pending.job_id
            fields = self._build_window_fields(classified, row, result, job_id)
            grid = [classified.model.schema.interval_us] if classified.is_slow_grid else []
            event = build_opened_event(classified.windows.nodes[row], started, job_id, grid, **fields)
            state.pending, state.anomaly = None, OpenAnomaly(event, event.window.end, 0, labels, swapped)
            yield event
            return

        latest = anomaly.latest
        has_new_labels = labels == anomaly.labels != sorted(latest.labels)
        has_new_metrics = swapped == anomaly.swapped_metrics != sorted(m.name for m in latest.swapped_metrics)
        anomaly.labels, anomaly.swapped_metrics = labels, swapped
        if has_new_labels or (has_new_metrics and swapped and labels == sorted(latest.labels)):
            fields = self._build_window_fields(classified, row, result, latest.job_id)
            anomaly.latest = build_next_event(latest, "updated", **fields)
            yield anomaly.latest

    def _publish_queued_result(
        self, window: ClassifiedWindows, result: Counterfactual | str
    ) -> Iterator[Event]:
        if anomaly := self._find_unexplained_anomaly(window, 0):
            fields = self._build_window_fields(window, 0, result, anomaly.latest.job_id)
            # The event that it follows may be an update about the same window.
            event_id = compute_event_id(anomaly.latest.incident, "explained", fields["window"])
            anomaly.latest = build_next_event(anomaly.latest, "updated", id=event_id, **fields)
            yield anomaly.latest

    def _find_unexplained_anomaly(self, classified: ClassifiedWindows, row: int) -> OpenAnomaly | None:
        """Return the incident that was published without an explanation and that this window can explain."""
        state = self._states.get(classified.windows.nodes[row])
        if not state or not state.anomaly or (latest := state.anomaly.latest).no_explanation != _PENDING:
            return None
        is_current = classified.get_span(row).end >= latest.window.end
        return state.anomaly if is_current and classified.get_label(row) == latest.label else None

    def _build_window_fields(
        self, classified: ClassifiedWindows, row: int, result: Counterfactual | str, job_id: str | None
    ) -> dict[str, Any]:
        """Return the fields of an event that describe the window at `row`."""
        label, labels = classified.get_label(row), classified.get_labels_over_threshold(row)
        summary, explanation = format_heading(labels, classified.windows.nodes[row], job_id), None
        if not isinstance(result, str):
            explanation, cause = build_explanation(classified, row, result, self._catalog)
            summary = f"{summary}: {cause}"
        return {
            "model": classified.model.version,
            "severity": self._config.get_severity(label),
            "label": label,
            "probability": labels[label],
            "labels": labels,
            "missing": classified.get_missing_metrics(row),
            "window": classified.get_span(row),
            "summary": summary,
            "explanation": explanation,
            "no_explanation": result if isinstance(result, str) else None,
        }
