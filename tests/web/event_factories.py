"""Synthetic events for the page tests."""

from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from stream_explainer.incidents.events import (
    BlamedMetric,
    Contrast,
    Distractor,
    Event,
    EventExplanation,
    Span,
)

START_TIME = datetime(2027, 1, 2, 9, tzinfo=UTC)


def build_metric(name="MemFree::meminfo", **overrides):
    falling = [2**20 - 10_240.0 * step for step in range(45)]
    summary, contrast = "falling by 10 MiB/s; healthy: steady", Contrast("slope", -10_240, 0)
    metric = BlamedMetric(
        name, "gauge", "kB", 0.89, ["nr_free_pages::vmstat"], summary, contrast, falling, [2**20] * 45
    )
    return replace(metric, **overrides)


def build_opened_event(
    incident_id="a", node="cn01", label="memleak", job_id="7", minute=0, metrics=None, **overrides
):
    started, metrics = START_TIME + timedelta(minutes=minute), metrics or [build_metric()]
    event = Event(
        id=f"{incident_id}-0",
        incident=incident_id,
        sequence=0,
        state="opened",
        severity="critical",
        node=node,
        job_id=job_id,
        model="3fa9c1d2",
        label=label,
        probability=0.97,
        labels={label: 0.97},
        started=started,
        window=Span(started + timedelta(seconds=15), started + timedelta(seconds=60), 1),
        summary=f"{label} on {node} (job {job_id}): {metrics[0].name} is falling",
        explanation=EventExplanation(
            "healthy", 0.02, 0.91, True, True, Distractor(node, job_id, START_TIME), metrics
        ),
    )
    return replace(event, **overrides)


def build_updated_event(event, **overrides):
    shift, sequence = timedelta(seconds=30), event.sequence + 1
    window = Span(event.window.start + shift, event.window.end + shift, 1)
    overrides = {"state": "updated", "window": window} | overrides
    return replace(event, id=f"{event.incident}-{sequence}", sequence=sequence, **overrides)


def build_resolved_event(event):
    resolution = {"reason": "recovered", "ended": event.window.end, "summary": "the node is healthy again"}
    return build_updated_event(event, state="resolved", labels={}, explanation=None, **resolution)
