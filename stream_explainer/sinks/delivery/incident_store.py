"""The latest state of each incident, buffered for a server that may be slow or down."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Sequence
from datetime import datetime

import msgspec
from msgspec.structs import replace

from stream_explainer.incidents.events import SEVERITY_RANKS, SILENT, Event, Severity
from stream_explainer.message_formatting import format_truncated_list
from stream_explainer.sinks.reference_formatting import describe_reference_swap
from stream_explainer.telemetry.name_resolution import strip_sampler


class IncidentSnapshot(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """An incident's text fields, without its time series. A resolved one retains its last explanation."""

    id: str
    node: str
    job_id: str | None
    severity: Severity  # the highest so far
    fault: str  # the label with which it reached that severity
    label: str
    probability: float
    summary: str
    details: tuple[str, ...]
    metrics: tuple[str, ...]
    started: datetime
    last_window_end: datetime
    received_at: float  # wall time of the first event that this process received, in epoch seconds
    receive_delay_seconds: float  # from the end of that event's window to `received_at`
    ended: datetime | None = None
    resolution_summary: str = ""

    @property
    def is_silence(self) -> bool:
        """Whether the incident is a node timeout."""
        return self.label == SILENT


class IncidentStore:
    """Holds all open incidents, and the last `max_ended` resolved ones until they are evicted.

    The daemon's loop writes it and one delivery thread reads it. `clock` returns epoch seconds.
    """

    def __init__(self, max_ended: int, clock: Callable[[], float] = time.time) -> None:
        self.clock = clock
        self._max_ended = max_ended
        self._lock = threading.Lock()
        self._open: dict[str, IncidentSnapshot] = {}
        self._ended: OrderedDict[str, IncidentSnapshot] = OrderedDict()
        self._generation = 0

    def restore_incidents(self, open_events: Sequence[Event]) -> None:
        """Replace the open incidents with those of `open_events`, and increment the generation."""
        with self._lock:
            unresolved = (event for event in open_events if event.incident not in self._ended)
            self._open = {event.incident: self._build_snapshot(event) for event in unresolved}
            self._generation += 1

    def publish_events(self, events: Sequence[Event]) -> None:
        """Apply `events` in order. An event of an incident that is stored as resolved is a duplicate."""
        with self._lock:
            for event in events:
                if event.incident in self._ended:
                    continue
                if event.state != "resolved":
                    self._open[event.incident] = self._build_snapshot(event)
                    continue
                last = self._open.pop(event.incident, None) or self._build_snapshot(event)
                self._ended[event.incident] = replace(
                    last, ended=event.ended, resolution_summary=event.summary
                )
                if len(self._ended) > self._max_ended:
                    self._ended.popitem(last=False)

    def read_incidents(self) -> tuple[int, dict[str, IncidentSnapshot]]:
        """Return the generation, which counts the calls of `restore_incidents`, and the incidents by id."""
        with self._lock:
            return self._generation, self._open | dict(self._ended)

    def evict_incident(self, incident_id: str) -> None:
        """Remove the resolved incident `incident_id`, if it is present."""
        with self._lock:
            self._ended.pop(incident_id, None)

    def _build_snapshot(self, event: Event) -> IncidentSnapshot:
        previous, now = self._open.get(event.incident), self.clock()
        severity, fault = event.severity, event.label
        if previous and SEVERITY_RANKS[previous.severity] >= SEVERITY_RANKS[severity]:
            severity, fault = previous.severity, previous.fault
        delay_seconds = abs(now - event.window.end.timestamp())
        return IncidentSnapshot(
            id=event.incident,
            node=event.node,
            job_id=event.job_id,
            severity=severity,
            fault=fault,
            label=event.label,
            probability=event.probability,
            summary=event.summary,
            details=_format_details(event),
            metrics=tuple(metric.name for metric in event.swapped_metrics),
            started=event.started,
            last_window_end=event.window.end,
            received_at=previous.received_at if previous else now,
            receive_delay_seconds=previous.receive_delay_seconds if previous else delay_seconds,
        )


def _format_details(event: Event) -> tuple[str, ...]:
    lines = [f"{metric.name}: {metric.summary}" for metric in event.swapped_metrics]
    if (explanation := event.explanation) and explanation.distractor.kind:
        lines.append(describe_reference_swap(explanation))
    elif explanation:
        outcome = "calls" if explanation.flipped else "still does not call"
        lines.append(
            f"With {'this' if len(lines) == 1 else 'these'} taken from a healthy window, the model {outcome} "
            f"the node healthy ({explanation.probability_before:.0%} -> {explanation.probability_after:.0%})."
        )
    elif event.no_explanation:
        lines.append(f"No explanation: {event.no_explanation.replace('_', ' ')}.")
    # Only the pertinent positives are quoted: a ticket's full text may be long or confidential.
    lines += [
        f"A text about this node reads as {text.label}: {', '.join(text.pertinent_positives)}."
        for text in event.texts[-2:]
        if text.label
    ]
    if event.missing:
        missing_names = [strip_sampler(name) for name in event.missing]
        lines.append(f"Classified without {format_truncated_list(missing_names)}.")
    return tuple(lines)
