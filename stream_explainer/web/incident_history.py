"""An incident's events in order, and the values that the pages derive from them."""

import re
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from stream_explainer.incidents import summary_formatting
from stream_explainer.incidents.events import Event

MAX_EVENTS = 50
_INCIDENT_ID = re.compile(r"[\w-]{1,64}", re.ASCII)
_VALID_YEARS = range(1970, 3000)


def is_displayable(event: Event) -> bool:
    """Return whether `event` has a URL-safe incident id, and times that have a zone and a valid year.

    Any producer can write to the output topic, and the schema allows values that a daemon never sends.
    """
    times = [event.started, event.ended or event.started, event.window.start, event.window.end]
    times += [text.time for text in event.texts]
    if event.explanation and event.explanation.distractor.start:
        times.append(event.explanation.distractor.start)
    has_valid_times = all(time.tzinfo and time.year in _VALID_YEARS for time in times)
    return bool(_INCIDENT_ID.fullmatch(event.incident)) and has_valid_times


@dataclass(frozen=True)
class IncidentHistory:
    """An incident's first event and its latest ones, `MAX_EVENTS` at most."""

    events: tuple[Event, ...]

    def insert_event(self, event: Event) -> IncidentHistory:
        """Return a copy with `event` at its sorted position. Only the first and last explanations remain."""
        events = sorted(
            (*self.events, event),
            key=lambda event: (event.state == "resolved", event.sequence, event.window.end),
        )
        del events[1 : max(1, len(events) - MAX_EVENTS + 1)]
        explained_indices = [index for index, stored in enumerate(events) if stored.explanation]
        for index in explained_indices[1:-1]:
            events[index] = replace(events[index], explanation=None)
        return IncidentHistory(tuple(events))

    @property
    def latest(self) -> Event:
        """The newest event."""
        return self.events[-1]

    @property
    def diagnosis(self) -> Event:
        """The last event before the resolution, because a `resolved` event has no explanation."""
        return next((event for event in reversed(self.events) if event.state != "resolved"), self.latest)

    @property
    def ended(self) -> datetime | None:
        """The end of the incident, or None while it is open."""
        return self.latest.ended or self.latest.window.end if self.latest.state == "resolved" else None

    @property
    def faults(self) -> list[str]:
        """Every label that the incident has had, the current one first."""
        labels = (label for event in reversed(self.events) for label in (event.label, *event.labels))
        return list(dict.fromkeys((self.diagnosis.label, *labels)))

    @property
    def cause(self) -> str:
        """The summary without its heading, which the page shows separately."""
        event = self.diagnosis
        heading = summary_formatting.format_heading(event.labels, event.node, event.job_id)
        return event.summary.removeprefix(f"{heading}: ")
