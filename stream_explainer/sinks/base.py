"""The interface between the daemon and any output other than its Kafka topics.

To add an output, subclass `SinkConfig` to open a `Sink`, and give it a key in `runtime.config.Config`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from stream_explainer.incidents.events import Event
from stream_explainer.settings import ConfigSection


class Sink(Protocol):
    """Converges on each incident's latest state. No method blocks or raises, even if a server is down."""

    def restore_incidents(self, open_events: Sequence[Event]) -> None:
        """Set the open incidents that this daemon owns. `open_events` holds the last event of each.

        Any other open incident now belongs to another daemon, and must be dropped without being resolved.
        """

    def publish_events(self, events: Sequence[Event]) -> None:
        """Apply new `events` in order. After a restart, some may be duplicates."""

    def close(self) -> None:
        """Flush pending writes, for a few seconds at most."""


@dataclass(frozen=True)
class SinkContext:
    """The daemon state that a sink can read. The callbacks are thread-safe."""

    external_url: str  # public base URL of the incident pages
    on_failure: Callable[[], None]  # counts a failed write
    in_backlog: Callable[[], bool]  # if true, an open incident may already have ended in wall time
    feed_stopped: Callable[[], bool]  # true if no node is sending

    def build_incident_url(self, incident_id: str) -> str:
        """Return the absolute URL of the page for `incident_id`."""
        return f"{self.external_url}/incidents/{incident_id}"


class SinkConfig(ConfigSection, frozen=True):
    """A section of config.yaml that configures one sink."""

    def open_sink(self, context: SinkContext) -> Sink:
        """Create and start the sink, which reads the daemon's state through `context`."""
        raise NotImplementedError
