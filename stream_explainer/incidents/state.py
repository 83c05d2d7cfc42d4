"""The incident state of one node. Checkpoints store it, so the JSON keys are a format."""

from datetime import datetime

import msgspec

from stream_explainer.incidents.events import Event


class PendingIncident(msgspec.Struct):
    """Consecutive anomalous windows that have not opened an incident yet."""

    started: datetime
    job_id: str | None
    window_count: int = msgspec.field(name="windows", default=0)


class OpenAnomaly(msgspec.Struct):
    """An open incident that anomalous windows raised."""

    latest: Event
    anomalous_until: datetime  # the end of the last anomalous window
    healthy_windows: int = 0
    # Of the last anomalous window. A change is published only once two consecutive windows show it.
    labels: list[str] = []
    swapped_metrics: list[str] = msgspec.field(name="blamed", default=[])


class NodeState(msgspec.Struct):
    """A node's pending and open incidents. The tracking, explanation and text stages update it in turn."""

    version: int = 1
    # A window or timeout that is not later than these is a repeat.
    last_window_end_us: int = msgspec.field(name="applied", default=0)
    last_timeout_start_us: int = msgspec.field(name="silence_applied", default=0)
    last_seen_us: int = msgspec.field(name="clock", default=0)  # a watermark; 0 until the next eviction pass
    pending: PendingIncident | None = msgspec.field(name="streak", default=None)
    anomaly: OpenAnomaly | None = None
    silence: Event | None = None

    @property
    def open_events(self) -> list[Event]:
        """The latest event of each open incident."""
        return [event for event in (self.anomaly and self.anomaly.latest, self.silence) if event]

    @property
    def is_empty(self) -> bool:
        """Whether no incident is pending or open."""
        return not (self.pending or self.anomaly or self.silence)


decode_node_states = msgspec.json.Decoder(dict[str, NodeState]).decode
