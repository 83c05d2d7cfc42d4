"""Synthetic events, and a `SinkContext` with a manual clock."""

from datetime import UTC, datetime

from msgspec.structs import replace

from stream_explainer.incidents.events import (
    BlamedMetric,
    Contrast,
    Distractor,
    Event,
    EventExplanation,
    Span,
    compute_event_id,
    compute_incident_id,
)
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.sinks.base import SinkContext

START_SECONDS = 1_800_000_000
EXTERNAL_URL = "http://explainer.example.org"


def convert_to_utc(seconds):
    return datetime.fromtimestamp(seconds, UTC)


def parse_epoch_seconds(iso_time):
    return datetime.fromisoformat(iso_time).timestamp()


def _build_diagnosis_fields(node, label, probability, metrics):
    series = [float(step) for step in range(45)]
    contrast, summary = Contrast("slope", -40_000, 3), "falling by 39 MiB/s; healthy: steady"
    swapped_metrics = [
        BlamedMetric(name, "gauge", "kB", 0.4, [], summary, contrast, series, series) for name in metrics
    ]
    explanation = EventExplanation(
        "healthy", 0.02, 0.91, True, True, Distractor("n99", None, convert_to_utc(0)), swapped_metrics
    )
    return {
        "severity": IncidentConfig().get_severity(label),
        "label": label,
        "probability": probability,
        "labels": {label: probability},
        "summary": f"{label} on {node}" + (f": {metrics[0]} is falling by 39 MiB/s" if metrics else ""),
        "explanation": explanation if metrics else None,
    }


def build_opened_event(
    node="n01",
    label="memleak",
    started=START_SECONDS,
    job="4119",
    probability=0.71,
    metrics=("MemFree::meminfo",),
):
    incident = compute_incident_id(node, label == "silent", convert_to_utc(started))
    window = Span(convert_to_utc(started + 15), convert_to_utc(started + 60), 1)
    return Event(
        id=compute_event_id(incident, "opened", window),
        incident=incident,
        sequence=0,
        state="opened",
        node=node,
        job_id=job,
        model="3fa9c1d2",
        started=convert_to_utc(started),
        window=window,
        **_build_diagnosis_fields(node, label, probability, metrics),
    )


def build_silent_event(node="n01", started=START_SECONDS):
    return build_opened_event(node, "silent", started, probability=1.0, metrics=())


def _build_next_event(event, state, end, **overrides):
    window = Span(convert_to_utc(end - 45), convert_to_utc(end), 1)
    event_id = compute_event_id(event.incident, state, window)
    return replace(event, id=event_id, sequence=event.sequence + 1, state=state, window=window, **overrides)


def build_updated_event(event, label=None, probability=0.93, metrics=("pgfault::vmstat",)):
    fields = _build_diagnosis_fields(event.node, label or event.label, probability, metrics)
    return _build_next_event(event, "updated", event.window.end.timestamp() + 30, **fields)


def build_resolved_event(event, ended=None):
    ended = ended or event.window.end.timestamp()
    summary = f"{event.label} on {event.node} ended: the node is healthy again"
    overrides = {
        "ended": convert_to_utc(ended),
        "reason": "recovered",
        "explanation": None,
        "summary": summary,
    }
    return _build_next_event(event, "resolved", ended + 30, **overrides)


class FakeSinkContext:
    """Holds a `SinkContext` that reads this object's attributes. `now` is in epoch seconds."""

    def __init__(self, now):
        self.now, self.in_backlog, self.feed_stopped, self.failure_count = now, False, False, 0
        self.context = SinkContext(
            EXTERNAL_URL, self._count_failure, lambda: self.in_backlog, lambda: self.feed_stopped
        )

    def get_time(self):
        return self.now

    def advance_time(self, target, seconds, step=1):
        """Advance the clock by `seconds`, and sync `target` after every `step` seconds."""
        for _ in range(0, seconds, step):
            self.now += step
            target.sync_incidents()

    def _count_failure(self):
        self.failure_count += 1
