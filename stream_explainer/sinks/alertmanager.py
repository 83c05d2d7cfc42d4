"""The Alertmanager sink: one alert per incident."""

import logging
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import batched
from typing import Annotated

import httpx
import msgspec

from stream_explainer.incidents.events import SEVERITY_RANKS, SILENT
from stream_explainer.settings import DurationSeconds
from stream_explainer.sinks import alertmanager_annotations
from stream_explainer.sinks.alertmanager_policy import AlertPolicy
from stream_explainer.sinks.base import Sink, SinkContext
from stream_explainer.sinks.delivery.http_endpoint import HttpSinkConfig, format_http_error
from stream_explainer.sinks.delivery.incident_store import IncidentSnapshot, IncidentStore
from stream_explainer.sinks.delivery.workers import DeliveryWorkerPool

log = logging.getLogger(__name__)

_ALERTS_PATH = "/api/v2/alerts"
_MAX_ALERTS_PER_REQUEST = 400  # keeps the body under the 1 MB that proxies commonly allow
_REPEAT_RESOLVED_SECONDS = 300  # an Alertmanager that restarts loses the notifications it has not yet sent
_LIST_ERRORS = (httpx.HTTPError, msgspec.DecodeError)  # a failed GET must not block the POST of an alert

type _GroupKey = tuple[str, str, bool]  # fault, severity, is muted
type _AlertKey = tuple[str, str]  # incident id, severity


class AlertmanagerConfig(HttpSinkConfig, frozen=True, kw_only=True):
    """The `alertmanager` section of config.yaml. docs/alerts.md describes its keys."""

    urls: str | Annotated[tuple[str, ...], msgspec.Meta(min_length=1)]
    labels: dict[str, str] = {}
    resend_seconds: DurationSeconds = 20
    expire_seconds: DurationSeconds = 1800
    backlog_wait_seconds: DurationSeconds = 600
    silence_wait_seconds: DurationSeconds = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.expire_seconds < 3 * self.resend_seconds:
            raise ValueError(
                f"expire_seconds must be at least three times resend_seconds ({self.resend_seconds:g}), "
                f"got {self.expire_seconds:g}"
            )
        for name, value in self.labels.items():
            if name in alertmanager_annotations.RESERVED_LABELS:
                raise ValueError(f"The daemon sets the label {name!r} itself. Choose another name")
            if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or not value:
                raise ValueError(
                    f"A label needs a value, and a name of letters, digits and _, got {name!r}: {value!r}"
                )

    @property
    def server_urls(self) -> tuple[str, ...]:
        return (self.urls,) if isinstance(self.urls, str) else self.urls

    def probe_server(self, client: httpx.Client) -> None:
        """Post an empty list of alerts through `client`."""
        client.post(_ALERTS_PATH, json=[])

    def open_sink(self, context: SinkContext) -> Sink:
        """Start one delivery thread per URL, because each replica of a cluster must receive every alert."""
        targets = [
            AlertmanagerTarget(self, url, IncidentStore(self.max_ended), context) for url in self.server_urls
        ]
        return DeliveryWorkerPool(targets, context.on_failure)


@dataclass
class _AlertState:
    """An alert and its delivery state. Times are epoch seconds."""

    labels: dict[str, str]
    # The time of the first POST, not the incident's start: Alertmanager skips `group_wait` for an alert
    # older than that interval, so the first node of an alert storm would be notified alone.
    starts_at: float
    ends_at: float | None = None
    annotations: dict[str, str] = field(default_factory=dict)
    posted_at: float = -math.inf
    is_muted: bool | None = None  # by a silence or an inhibition; None until Alertmanager has been queried

    @property
    def group_key(self) -> _GroupKey:
        return self.labels["fault"], self.labels["severity"], bool(self.is_muted)

    def set_annotations(self, annotations: dict[str, str]) -> None:
        """Replace the annotations. A change makes the alert due immediately."""
        if annotations != self.annotations:
            self.annotations, self.posted_at = annotations, -math.inf


class _ListedAlert(msgspec.Struct, rename="camel"):
    """An element of the response to GET /api/v2/alerts."""

    labels: dict[str, str]
    starts_at: datetime


class AlertmanagerTarget:
    """The `DeliveryTarget` that mirrors the incidents in `store` to the Alertmanager replica at `url`."""

    def __init__(
        self, config: AlertmanagerConfig, url: str, store: IncidentStore, context: SinkContext
    ) -> None:
        self.client, self.store = config.create_client(url), store
        self._config, self._context = config, context
        self._policy = AlertPolicy(context, config.backlog_wait_seconds, config.silence_wait_seconds)
        self._firing: dict[str, _AlertState] = {}  # by incident id
        self._all_silent_alert: _AlertState | None = None
        self._resolved: dict[_AlertKey, _AlertState] = {}
        self._inherited: dict[str, _AlertState] = {}  # posted by a previous process, by incident id
        self._groups: dict[_GroupKey, list[IncidentSnapshot]] = {}
        self._generation = 0
        self._last_success_at = self._mutes_fetched_at = -math.inf

    def sync_incidents(self) -> bool:
        """Post the alerts that are due. Return whether a change in muting requires another call."""
        if self.store.clock() - self._last_success_at >= self._config.resend_seconds:
            # Detects a wrong URL before the first incident, and an outage before any alert is created.
            self._post_alerts([])
        # Precedes the read, so that the store holds all events of a backlog that is reported as finished.
        self._policy.update_state(self.store.clock())
        generation, incidents = self.store.read_incidents()
        if generation != self._generation:
            self._post_alerts([])  # raises during an outage, which defers the fetch below
            self._generation, self._all_silent_alert, self._groups = generation, None, {}
            self._inherited = self._fetch_inherited_alerts()
        now = self.store.clock()
        self._update_incident_alerts(incidents.values(), now)
        self._update_all_silent_alert(incidents.values(), now)
        self._post_due_alerts(now)
        return self._refresh_mutes(now)

    def _list_alerts(self, **filters: bool) -> list[_ListedAlert]:
        alert_names = alertmanager_annotations.ANOMALY_ALERT, alertmanager_annotations.SILENT_NODE_ALERT
        matcher = f'alertname=~"{"|".join(alert_names)}"'
        response = self.client.get(_ALERTS_PATH, params={"filter": matcher, **filters})
        return msgspec.json.decode(response.content, type=list[_ListedAlert])

    def _fetch_inherited_alerts(self) -> dict[str, _AlertState]:
        """Return a previous process's alerts by incident id. Their labels identify them, so are reused."""
        try:
            alerts = self._list_alerts()
        except _LIST_ERRORS as error:
            log.warning("Cannot list the alerts of an earlier run", extra={"error": format_http_error(error)})
            return {}
        return {
            alert.labels["incident"]: _AlertState(alert.labels, alert.starts_at.timestamp())
            for alert in sorted(
                alerts, key=lambda alert: SEVERITY_RANKS.get(alert.labels.get("severity", ""), -1)
            )
            if "incident" in alert.labels
            and alert.labels.get("severity") in SEVERITY_RANKS
            and self._config.labels.items() <= alert.labels.items()
            and "fault" in alert.labels
        }

    def _refresh_mutes(self, now: float) -> bool:
        """Update `is_muted` of the firing alerts, and return whether any changed.

        Muted alerts form separate groups. Otherwise the `hosts` of a notification would list their nodes.
        """
        has_unknown = any(alert.is_muted is None for alert in self._firing.values())
        if not (
            has_unknown or (self._firing and now - self._mutes_fetched_at >= self._config.resend_seconds)
        ):
            return False
        self._mutes_fetched_at, has_changed = now, False
        try:
            muted = {frozenset(alert.labels.items()) for alert in self._list_alerts(active=False)}
        except _LIST_ERRORS:  # keep the last known state
            muted = {frozenset(alert.labels.items()) for alert in self._firing.values() if alert.is_muted}
        for alert in self._firing.values():
            was_muted, alert.is_muted = bool(alert.is_muted), frozenset(alert.labels.items()) in muted
            has_changed |= alert.is_muted != was_muted
        return has_changed

    def _update_incident_alerts(self, incidents: Iterable[IncidentSnapshot], now: float) -> None:
        """Fire, annotate and resolve alerts to match `incidents`.

        An alert whose incident is absent now belongs to another daemon, and is dropped unresolved.
        """
        firing: dict[str, _AlertState] = {}
        groups: defaultdict[_GroupKey, list[IncidentSnapshot]] = defaultdict(list)
        resolutions: defaultdict[_GroupKey, list[tuple[IncidentSnapshot, _AlertState]]] = defaultdict(list)
        for incident in incidents:
            inherited = self._inherited.pop(incident.id, None)
            alert = self._firing.get(incident.id) or inherited
            if incident.ended:
                self.store.evict_incident(incident.id)
                if alert:
                    resolutions[alert.group_key].append((incident, alert))
                continue
            has_escalated = (
                alert and SEVERITY_RANKS[incident.severity] > SEVERITY_RANKS[alert.labels["severity"]]
            )
            if (has_escalated or not alert) and self._can_fire_alert(incident, now):
                if alert:
                    resolutions[alert.group_key].append((incident, alert))
                alert = _AlertState(
                    self._config.labels | alertmanager_annotations.build_labels(incident), now
                )
            if alert:
                firing[incident.id] = alert
                groups[alert.group_key].append(incident)

        for key, members in groups.items():
            if members != self._groups.get(key):
                self._annotate_group(members, [firing[member.id] for member in members])
        self._firing, self._groups = firing, groups
        for pairs in resolutions.values():
            self._annotate_group([incident for incident, _ in pairs], [alert for _, alert in pairs])
            for incident, alert in pairs:
                summary = incident.resolution_summary or f"{incident.node} is now {incident.severity}"
                self._resolve_alert(alert, summary, now)

    def _can_fire_alert(self, incident: IncidentSnapshot, now: float) -> bool:
        is_duplicate = (incident.id, incident.severity) in self._resolved
        return not is_duplicate and self._policy.allows_alert(incident, now)

    def _annotate_group(self, incidents: Sequence[IncidentSnapshot], alerts: Sequence[_AlertState]) -> None:
        group_annotations = alertmanager_annotations.build_group_annotations(incidents)
        for incident, alert in zip(incidents, alerts, strict=True):
            url = self._context.build_incident_url(incident.id)
            alert.set_annotations(
                alertmanager_annotations.build_annotations(incident, url) | group_annotations
            )

    def _update_all_silent_alert(self, incidents: Iterable[IncidentSnapshot], now: float) -> None:
        if not self._policy.feed_stopped:
            if self._all_silent_alert:
                self._resolve_alert(self._all_silent_alert, "Nodes are sending again", now)
                self._all_silent_alert = None
        elif not self._all_silent_alert and self._policy.is_feed_stable(now):
            silences = [incident for incident in incidents if incident.is_silence and not incident.ended]
            if silences:
                labels = {
                    "alertname": alertmanager_annotations.ALL_SILENT_ALERT,
                    "fault": SILENT,
                    "severity": silences[0].severity,
                }
                self._all_silent_alert = alert = _AlertState(self._config.labels | labels, now)
                url = f"{self._context.external_url}/"
                alert.set_annotations(alertmanager_annotations.build_stopped_feed_annotations(silences, url))
                self._resolved.pop(_get_alert_key(labels), None)

    def _resolve_alert(self, alert: _AlertState, summary: str, now: float) -> None:
        # The notification templates report a resolved alert without an `ending` annotation as expired.
        alert.ends_at = max(now, alert.starts_at)
        alert.set_annotations(alert.annotations | {"ending": summary})
        self._resolved[_get_alert_key(alert.labels)] = alert

    def _post_due_alerts(self, now: float) -> None:
        for key, alert in list(self._resolved.items()):
            is_delivered = alert.posted_at > -math.inf
            retention_seconds = _REPEAT_RESOLVED_SECONDS if is_delivered else self._config.expire_seconds
            if now - (alert.ends_at or now) > retention_seconds:
                del self._resolved[key]
            elif is_delivered and alert.group_key in self._groups:
                alert.posted_at = math.inf  # a repeat would reappear in each notification of its group
        alerts = [*self._firing.values(), *filter(None, [self._all_silent_alert]), *self._resolved.values()]
        due_alerts = [alert for alert in alerts if now - alert.posted_at >= self._config.resend_seconds]
        due_alerts.sort(
            key=lambda alert: (alert.posted_at, -SEVERITY_RANKS[alert.labels["severity"]], -alert.starts_at)
        )
        for batch in batched(due_alerts, _MAX_ALERTS_PER_REQUEST, strict=False):
            self._post_alerts(batch)

    def _post_alerts(self, alerts: Sequence[_AlertState]) -> None:
        now, self._last_success_at = self.store.clock(), -math.inf
        body = [
            {
                "labels": alert.labels,
                "annotations": alert.annotations,
                "startsAt": datetime.fromtimestamp(alert.starts_at, UTC),
                "endsAt": datetime.fromtimestamp(alert.ends_at or now + self._config.expire_seconds, UTC),
                "generatorURL": alert.annotations["url"],
            }
            for alert in alerts
        ]
        self.client.post(
            _ALERTS_PATH, content=msgspec.json.encode(body), headers={"Content-Type": "application/json"}
        )
        self._last_success_at = now
        for alert in alerts:
            alert.posted_at = now


def _get_alert_key(labels: Mapping[str, str]) -> _AlertKey:
    return labels.get("incident", ""), labels["severity"]
