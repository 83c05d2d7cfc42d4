"""The events that the product publishes. event.schema.json is generated from these types."""

import hashlib
from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal, get_args

import msgspec

from stream_explainer.time_conversion import convert_to_microseconds

EventState = Literal["opened", "updated", "resolved"]
Severity = Literal["info", "warning", "critical"]
SEVERITY_RANKS: dict[str, int] = {severity: rank for rank, severity in enumerate(get_args(Severity))}
SILENT = "silent"
TEXT_REASON = "text"  # the reason of an update that only adds texts


class Span(msgspec.Struct, frozen=True):
    """The window behind an event. Its end is excluded."""

    start: datetime
    end: datetime
    step_seconds: float


class Contrast(msgspec.Struct, frozen=True):
    """The statistic that a summary cites: level, slope (per second) or spread (standard deviation)."""

    statistic: str
    observed: float
    healthy: float


class BlamedMetric(msgspec.Struct, frozen=True):
    """A metric that was swapped. `gain` is the rise in the target's probability as it is added."""

    name: str
    kind: str
    unit: str
    gain: float
    aliases: list[str]
    summary: str
    contrast: Contrast
    observed: list[float | None]
    healthy: list[float | None]


class Distractor(msgspec.Struct, frozen=True, omit_defaults=True):
    """The healthy window that the swapped metrics came from. `kind` names its live reference, if any."""

    node: str
    job_id: str | None
    start: datetime | None
    kind: str | None = None


class EventExplanation(msgspec.Struct, frozen=True):
    """Metrics which, taken from the distractor, move the model's answer to the target."""

    target: str
    probability_before: float
    probability_after: float
    flipped: bool
    minimal: bool
    distractor: Distractor
    metrics: list[BlamedMetric]


class NodeText(msgspec.Struct, frozen=True):
    """A text event that names the node. Its pertinent positives alone give its label."""

    id: str
    time: datetime
    text: str
    label: str | None
    margin: float
    pertinent_positives: list[str]
    pertinent_negatives: dict[str, list[str]]


class Event(msgspec.Struct, frozen=True, kw_only=True):
    """One change of an incident. Ignore fields and codes that you do not know, and drop a repeated id."""

    schema: int = 1
    id: str
    incident: str
    sequence: int
    state: EventState
    severity: Severity
    node: str
    job_id: str | None
    model: str
    label: str
    probability: float
    labels: dict[str, float]
    started: datetime
    ended: datetime | None = None
    reason: str | None = None
    missing: list[str] = []
    window: Span
    summary: str
    explanation: EventExplanation | None = None
    no_explanation: str | None = None
    texts: list[NodeText] = []

    @property
    def new_texts(self) -> list[NodeText]:
        """The texts that this event adds. Texts from before the opening come together, later ones singly."""
        if self.reason != TEXT_REASON:
            return []
        return self.texts if self.sequence == 1 else self.texts[-1:]

    @property
    def swapped_metrics(self) -> list[BlamedMetric]:
        """The metrics of the explanation, or none without one."""
        return self.explanation.metrics if self.explanation else []


encode_event = msgspec.json.Encoder().encode
decode_event = msgspec.json.Decoder(Event).decode


def build_json_schema() -> dict[str, Any]:
    """Return the JSON Schema of `Event`."""
    schema = encode_event(msgspec.json.schema(Event))
    schema = schema.replace(EventExplanation.__name__.encode(), b"Explanation")  # the published key in $defs
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.decode(schema)}


def compute_incident_id(node: str, is_silent: bool, started: datetime, grid: Sequence[int] = ()) -> str:
    """Return the id of the anomaly or silence of `node` that began at `started`.

    `grid` tells apart incidents that several grids raise on one node.
    """
    return _compute_digest(node, SILENT if is_silent else "anomaly", convert_to_microseconds(started), *grid)


def compute_event_id(incident: str, state: str, window: Span) -> str:
    """Return the id of the event in which `window` takes `incident` to `state`."""
    return _compute_digest(incident, state, convert_to_microseconds(window.end))


def compute_text_update_id(incident: str, text: NodeText) -> str:
    """Return the id of the event that adds `text` to `incident`."""
    return _compute_digest(incident, TEXT_REASON, text.id)


def _compute_digest(*parts: str | int) -> str:
    return hashlib.sha256(encode_event(parts)).hexdigest()[:24]
