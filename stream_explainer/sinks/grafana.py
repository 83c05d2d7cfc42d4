"""The Grafana sink: one region annotation per incident, extended until the incident ends."""

import math
import re
from dataclasses import dataclass
from datetime import datetime
from html import escape

import httpx
import msgspec

from stream_explainer.settings import DurationSeconds
from stream_explainer.sinks.base import Sink, SinkContext
from stream_explainer.sinks.delivery.http_endpoint import HttpSinkConfig
from stream_explainer.sinks.delivery.incident_store import IncidentSnapshot, IncidentStore
from stream_explainer.sinks.delivery.workers import DeliveryWorkerPool
from stream_explainer.time_conversion import convert_to_microseconds

PRODUCT_TAG = "stream-explainer"

_ANNOTATIONS_PATH = "/api/annotations"
_MAX_WRITES_PER_SYNC = 100
_UNCONFIRMED_POST_SECONDS = 60  # Grafana may still execute a POST for this long after it failed or timed out
# Grafana allows 500 characters for all tags, including quotes and commas.
_MAX_TAG_VALUE_BYTES, _MAX_CONFIGURED_TAGS_BYTES = 100, 120
_VERBATIM_TAG = re.compile(r"(?! )[^:]{1,100}(?<! )(:(?! )[^:]{1,100}(?<! ))?")  # Grafana stores it unchanged


class GrafanaConfig(HttpSinkConfig, frozen=True, kw_only=True):
    """The `grafana` section of config.yaml. docs/alerts.md describes its keys."""

    url: str
    tags: tuple[str, ...] = ()
    extend_seconds: DurationSeconds = 60

    def __post_init__(self) -> None:
        super().__post_init__()
        if (size_bytes := len(msgspec.json.encode(self.tags))) > _MAX_CONFIGURED_TAGS_BYTES:
            raise ValueError(
                f"tags must be shorter than {_MAX_CONFIGURED_TAGS_BYTES + 1} bytes as JSON, got {size_bytes}"
            )
        for tag in self.tags:
            if not _VERBATIM_TAG.fullmatch(tag):
                raise ValueError(f"Grafana would alter the tag {tag!r}. Write it as 'name' or 'name:value'")

    @property
    def server_urls(self) -> tuple[str, ...]:
        return (self.url,)

    def probe_server(self, client: httpx.Client) -> None:
        """Request one annotation through `client`, and parse the response as JSON."""
        client.get(_ANNOTATIONS_PATH, params={"limit": 1}).json()

    def open_sink(self, context: SinkContext) -> Sink:
        """Start the delivery thread."""
        target = GrafanaTarget(self, IncidentStore(self.max_ended), context)
        return DeliveryWorkerPool([target], context.on_failure)


@dataclass
class _RegionState:
    """The delivery state of one incident's annotation. Times are epoch seconds."""

    annotation_id: int | None = None
    written_snapshot: IncidentSnapshot | None = None
    written_at: float = -math.inf
    unconfirmed_until: float = -math.inf  # until then, a failed POST may still create a duplicate


class _StoredAnnotation(msgspec.Struct):
    id: int
    tags: frozenset[str] = frozenset()


class GrafanaTarget:
    """The `DeliveryTarget` that mirrors the incidents in `store` to the Grafana server of `config`."""

    def __init__(self, config: GrafanaConfig, store: IncidentStore, context: SinkContext) -> None:
        self.client, self.store = config.create_client(config.url), store
        self._config, self._context = config, context
        self._regions: dict[str, _RegionState] = {}  # by incident id
        self._last_success_at = -math.inf

    def sync_incidents(self) -> bool:
        """Write up to `_MAX_WRITES_PER_SYNC` annotations that are due, and return whether more are due."""
        now = self.store.clock()
        if now - self._last_success_at >= self._config.extend_seconds:
            # Detects a wrong URL or token before the first incident.
            self._find_annotation_ids("none", int(now * 1000))
            self._last_success_at = now
        _, incidents = self.store.read_incidents()
        self._regions = regions = {key: self._regions.get(key) or _RegionState() for key in incidents}
        due_incidents = [
            incident
            for incident in incidents.values()
            if self._is_write_due(incident, regions[incident.id], now)
        ]
        due_incidents.sort(key=lambda incident: _compute_write_order(incident, regions[incident.id]))
        for incident in due_incidents[:_MAX_WRITES_PER_SYNC]:
            self._write_annotation(incident, regions[incident.id])
        return len(due_incidents) > _MAX_WRITES_PER_SYNC

    def _is_write_due(self, incident: IncidentSnapshot, region: _RegionState, now: float) -> bool:
        if incident != region.written_snapshot:
            return True
        if incident.ended:
            return now >= region.unconfirmed_until
        return now - region.written_at >= self._config.extend_seconds

    def _write_annotation(self, incident: IncidentSnapshot, region: _RegionState) -> None:
        now = self.store.clock()
        cached_id, is_unconfirmed = region.annotation_id, region.written_at < region.unconfirmed_until
        # Record the write as failed until it completes, because any request below may raise.
        region.annotation_id, region.written_snapshot, region.written_at = None, None, now
        self._last_success_at = -math.inf
        if cached_id and not (is_unconfirmed or incident.ended):
            annotation_ids = [cached_id]
        else:  # POST has no idempotency key, so the incident's tag identifies earlier annotations
            annotation_ids = self._find_annotation_ids(
                incident.id, _convert_to_milliseconds(incident.started)
            )
        body = self._build_request_body(incident, now)
        if annotation_ids:
            self.client.patch(f"{_ANNOTATIONS_PATH}/{annotation_ids[0]}", json=body)
            for duplicate_id in annotation_ids[1:]:
                self.client.delete(f"{_ANNOTATIONS_PATH}/{duplicate_id}")
            region.annotation_id = annotation_ids[0]
        else:
            region.annotation_id = self._create_annotation(body, region)
        region.written_snapshot, self._last_success_at = incident, now
        if incident.ended and now >= region.unconfirmed_until:
            self.store.evict_incident(incident.id)

    def _create_annotation(self, body: dict[str, object], region: _RegionState) -> int:
        try:
            response = self.client.post(_ANNOTATIONS_PATH, json=body)
        except httpx.HTTPError:
            region.unconfirmed_until = self.store.clock() + _UNCONFIRMED_POST_SECONDS
            raise
        return msgspec.json.decode(response.content, type=_StoredAnnotation).id

    def _find_annotation_ids(self, incident_id: str, started_ms: int) -> list[int]:
        """Return the sorted ids of this sink's annotations for `incident_id` that cover `started_ms`.

        Without a time range, Grafana would run a subquery for every stored annotation.
        """
        query: dict[str, str | int] = {
            "tags": _format_tag("incident", incident_id),
            "from": started_ms,
            "to": started_ms,
            "type": "annotation",
        }
        response = self.client.get(_ANNOTATIONS_PATH, params=query)
        annotations = msgspec.json.decode(response.content, type=list[_StoredAnnotation])
        # Filtered here, because in a query a bare tag such as `node` also matches `node:x`.
        required_tags = {PRODUCT_TAG, *self._config.tags}
        return sorted(annotation.id for annotation in annotations if annotation.tags >= required_tags)

    def _build_request_body(self, incident: IncidentSnapshot, now: float) -> dict[str, object]:
        end_ms = _convert_to_milliseconds(incident.ended or incident.last_window_end)
        if not incident.ended and not self._context.in_backlog():
            end_ms = max(end_ms, int(now * 1000))
        lines = map(escape, filter(None, [incident.summary, *incident.details, incident.resolution_summary]))
        link = f'<a href="{escape(self._context.build_incident_url(incident.id))}">Incident page</a>'
        tag_values = {
            "incident": incident.id,
            "node": incident.node,
            "fault": incident.label,
            "job": incident.job_id,
        }
        tags = [PRODUCT_TAG, "silence" if incident.is_silence else "anomaly", *self._config.tags]
        return {
            "time": _convert_to_milliseconds(incident.started),
            "timeEnd": end_ms,
            "tags": tags + [_format_tag(name, value) for name, value in tag_values.items() if value],
            "text": "<br>".join([*lines, link]),
        }


def _compute_write_order(incident: IncidentSnapshot, region: _RegionState) -> tuple[bool, float, bool]:
    """Return a sort key that puts changes before extensions and retries, and anomalies before silences."""
    has_failed = region.written_snapshot is None and region.written_at > -math.inf
    return has_failed or region.written_snapshot == incident, region.written_at, incident.is_silence


def _convert_to_milliseconds(time: datetime) -> int:
    return convert_to_microseconds(time) // 1000


def _format_tag(name: str, value: str) -> str:
    """Return `name:value`. Colons in `value` are replaced, because Grafana truncates at the second one."""
    return f"{name}:{value.replace(':', '_').encode()[:_MAX_TAG_VALUE_BYTES].decode(errors='ignore')}"
