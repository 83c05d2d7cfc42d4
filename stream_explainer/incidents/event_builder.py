"""The first, next and last event of an incident, with their ids and sequence numbers."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from stream_explainer.incidents.events import SILENT, Event, EventState, compute_event_id, compute_incident_id
from stream_explainer.incidents.summary_formatting import format_heading, format_resolution


def build_opened_event(
    node: str, started: datetime, job_id: str | None, grid: Sequence[int] = (), **fields: Any
) -> Event:
    """Return the event that opens an incident, with the id of `compute_incident_id` and other `fields`."""
    incident = compute_incident_id(node, fields["label"] == SILENT, started, grid)
    return Event(
        id=compute_event_id(incident, "opened", fields["window"]),
        incident=incident,
        sequence=0,
        state="opened",
        node=node,
        job_id=job_id,
        started=started,
        **fields,
    )


def build_next_event(latest: Event, state: EventState, **changes: Any) -> Event:
    """Return the event that follows `latest` with `state` and the fields in `changes`."""
    event_id = compute_event_id(latest.incident, state, changes.get("window", latest.window))
    defaults = {"id": event_id, "reason": None}
    return replace(latest, sequence=latest.sequence + 1, state=state, **defaults | changes)


def build_resolved_event(latest: Event, reason: str, ended: datetime, **changes: Any) -> Event:
    """Return the event that follows `latest` and resolves its incident as of `ended`, for `reason`."""
    heading = format_heading([latest.label], latest.node, latest.job_id)
    fields = {"summary": f"{heading} {format_resolution(reason, ended - latest.started)}"} | changes
    return build_next_event(
        latest,
        "resolved",
        reason=reason,
        ended=ended,
        labels={},
        explanation=None,
        no_explanation=None,
        **fields,
    )
