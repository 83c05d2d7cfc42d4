"""A thread-safe, size-bounded cache of the incidents that the pages show."""

import math
import threading
import time
import uuid
import zlib
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Annotated, NamedTuple

import msgspec

from stream_explainer.incidents.events import Event, encode_event
from stream_explainer.settings import ConfigSection, PositiveInt
from stream_explainer.web.incident_history import IncidentHistory, is_displayable

_SECONDS_PER_DAY = 86_400
_ENTRY_OVERHEAD_BYTES = 500  # Python's object overhead per entry
_decode_events = msgspec.json.Decoder(tuple[Event, ...]).decode


class PageConfig(ConfigSection, frozen=True):
    """The `page` section of config.yaml: the retention of resolved incidents, and the cache's size limit."""

    days: Annotated[float, msgspec.Meta(gt=0, le=3650)] = 7
    memory_mib: PositiveInt = 128


class _IncidentCacheEntry(NamedTuple):
    compressed_events: bytes
    row_json: bytes  # the incident's row in the list
    published_at: float  # of the last event added, in epoch seconds
    revision: int

    @property
    def size_bytes(self) -> int:
        return len(self.compressed_events) + len(self.row_json) + _ENTRY_OVERHEAD_BYTES

    def decode_history(self) -> IncidentHistory:
        return IncidentHistory(_decode_events(zlib.decompress(self.compressed_events)))


class IncidentListing(msgspec.Struct):
    """All rows of the incident list, or those changed since a cursor. incidents.js reads it as JSON."""

    cursor: str
    is_complete: bool = msgspec.field(name="whole")
    incident_count: int = msgspec.field(name="count")
    evicted_count: int = msgspec.field(name="dropped")
    rows: list[msgspec.Raw]
    notice: str | None


class IncidentCache:
    """A `Sink` that stores each incident's events, compressed. `clock` returns epoch seconds.

    At `config.memory_mib` it evicts resolved incidents, the oldest first, and only then open ones.
    """

    def __init__(self, config: PageConfig, clock: Callable[[], float] = time.time) -> None:
        self.config = config
        self.notice: str | None = None  # why the page may currently be incomplete
        self.evicted_count = 0  # because of the size limit
        self._clock = clock
        self._lock = threading.Lock()
        self._open: OrderedDict[str, _IncidentCacheEntry] = OrderedDict()
        self._ended: OrderedDict[str, _IncidentCacheEntry] = OrderedDict()
        self._size_bytes = self._revision = 0
        self._instance_id = uuid.uuid4().hex[:8]

    @property
    def expiry_cutoff(self) -> float:
        """A resolved incident expires if its last event was published before this time, in epoch seconds."""
        return self._clock() - self.config.days * _SECONDS_PER_DAY

    def publish_events(self, events: Sequence[Event]) -> None:
        """Add `events`, as published now."""
        for event in events:
            self.add_event(event)

    def restore_incidents(self, open_events: Sequence[Event]) -> None:
        """Add `open_events`, whatever their age, and evict other open incidents older than `expiry_cutoff`.

        The state of those was lost, so they will never resolve.
        """
        self.publish_events(open_events)
        open_ids, cutoff = {event.incident for event in open_events}, self.expiry_cutoff
        with self._lock:
            for incident_id in self._open.keys() - open_ids:
                if self._open[incident_id].published_at < cutoff:
                    self._size_bytes -= self._open.pop(incident_id).size_bytes

    def close(self) -> None:
        pass

    def add_event(self, event: Event, published_at: float = math.inf) -> None:
        """Add `event` unless it is a duplicate or not displayable.

        `published_at` is in epoch seconds, and is clamped to the current time.
        """
        if not is_displayable(event):
            return
        incident_id = event.incident
        with self._lock:
            previous = self._open.get(incident_id) or self._ended.get(incident_id)
            incident = previous.decode_history() if previous else IncidentHistory(())
            if any(stored.id == event.id for stored in incident.events):
                return
            incident = incident.insert_event(event)
            self._revision += 1
            entry = _IncidentCacheEntry(
                zlib.compress(encode_event(incident.events), 1),
                _encode_row(incident),
                min(published_at, self._clock()),
                self._revision,
            )
            self._open.pop(incident_id, None)
            self._ended.pop(incident_id, None)
            (self._ended if incident.ended else self._open)[incident_id] = entry
            self._size_bytes += entry.size_bytes - (previous.size_bytes if previous else 0)
            while self._size_bytes > self.config.memory_mib * 2**20:
                self._size_bytes -= (self._ended or self._open).popitem(last=False)[1].size_bytes
                self.evicted_count += 1

    def evict_expired_incidents(self) -> None:
        """Remove the resolved incidents whose last event was published before `expiry_cutoff`."""
        cutoff = self.expiry_cutoff
        with self._lock:
            for incident_id in [key for key, entry in self._ended.items() if entry.published_at < cutoff]:
                self._size_bytes -= self._ended.pop(incident_id).size_bytes

    def get_incident(self, incident_id: str) -> IncidentHistory | None:
        """Return the history of `incident_id`, or None if it is not cached."""
        with self._lock:
            entry = self._open.get(incident_id) or self._ended.get(incident_id)
        return entry.decode_history() if entry else None

    def list_incident_ids(self) -> list[str]:
        """Return the ids of the open incidents, followed by those of the resolved ones."""
        with self._lock:
            return [*self._open, *self._ended]

    def build_listing(self, cursor: str = "") -> IncidentListing:
        """Return the rows changed since `cursor`, or all rows if this instance did not issue `cursor`."""
        instance_id, _, digits = cursor.partition("-")
        is_valid = instance_id == self._instance_id and digits.isdecimal() and len(digits) < 20
        since_revision = int(digits) if is_valid else 0
        with self._lock:
            entries, revision = [*self._open.values(), *self._ended.values()], self._revision
        return IncidentListing(
            cursor=f"{self._instance_id}-{revision}",
            is_complete=not since_revision,
            incident_count=len(entries),
            evicted_count=self.evicted_count,
            rows=[msgspec.Raw(entry.row_json) for entry in entries if entry.revision > since_revision],
            notice=self.notice,
        )


def _encode_row(incident: IncidentHistory) -> bytes:
    event, ended = incident.diagnosis, incident.ended
    times = (round(time.timestamp()) if time else None for time in (event.started, ended, event.window.end))
    row = event.incident, event.node, event.job_id, incident.faults, event.severity, *times, incident.cause
    return bytes(memoryview(encode_event(row)))  # copied, because the encoder over-allocates its buffer
