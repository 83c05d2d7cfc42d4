"""The life cycle of incidents: when they open and resolve. A healthy node takes no memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.event_builder import build_opened_event, build_resolved_event
from stream_explainer.incidents.events import SILENT, Event, Span
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.incidents.state import NodeState, PendingIncident
from stream_explainer.incidents.summary_formatting import format_duration
from stream_explainer.jobs.job_codes import has_job_ended
from stream_explainer.telemetry.windows import NodeTimeout
from stream_explainer.time_conversion import SECOND_US, convert_to_datetime

_EVICTION_INTERVAL_US = 10 * SECOND_US
_EMPTY_STATE_IDLE_FACTOR = 5  # longer than the range of any replay
_GRID_SEPARATOR = "\0"


@dataclass(frozen=True)
class NodeProgress:
    """The next change to `state` happens at the event time `time_us`."""

    state: NodeState
    time_us: int
    opened: Event | None = None  # set if that change has just opened an incident


@dataclass(frozen=True)
class AnomalousWindow:
    """The window at `row` opens the pending incident of `state`, or continues its open one."""

    state: NodeState
    classified: ClassifiedWindows
    row: int


type TrackerOutput = Event | NodeProgress | AnomalousWindow


class IncidentTracker:
    """Keeps at most twice `max_nodes` of `states`, by node.

    A slower grid has other metrics and window ends, so its incidents have a separate state and key.

    The consumer of an `AnomalousWindow` builds its event and stores it in the state, before it asks for the
    next output.
    """

    def __init__(self, config: IncidentConfig, max_nodes: int) -> None:
        self.states: dict[str, NodeState] = {}
        self._config, self._max_nodes = config, max_nodes
        self._watermark_us = self._last_eviction_us = 0
        self._last_jump_watermark_us = 0  # time that the watermark skipped does not count as idle time

    def get_open_events(self) -> list[Event]:
        """Return the latest event of every open incident."""
        return [event for state in self.states.values() for event in state.open_events]

    def apply_predictions(self, classified: ClassifiedWindows) -> Iterator[TrackerOutput]:
        """Advance each node by its windows in `classified`. Unclassified windows do not count."""
        windows, labels = classified.windows, classified.predictions.label
        suffix = f"{_GRID_SEPARATOR}{classified.model.schema.interval_us}" if classified.is_slow_grid else ""
        for row in np.flatnonzero(labels >= 0).tolist():
            key = windows.nodes[row] + suffix
            if not labels[row] and (key not in self.states or self.states[key].is_empty):
                continue
            state, start_us = self.states.setdefault(key, NodeState()), int(windows.starts_us[row])
            yield from self.resolve_silence(key, start_us)  # a clock that was set back hides the activation
            end_us = start_us + classified.model.schema.duration_us
            if end_us <= state.last_window_end_us:
                continue
            state.last_window_end_us, state.last_seen_us = end_us, 0
            yield NodeProgress(state, end_us)
            apply_window = self._apply_anomalous_window if labels[row] else self._apply_healthy_window
            yield from apply_window(state, classified, row)

    def open_silence(self, timeout: NodeTimeout) -> Iterator[TrackerOutput]:
        """Open a `silent` incident for the node of `timeout`."""
        node, state = timeout.node, self.states.setdefault(timeout.node, NodeState())
        if timeout.since_us <= state.last_timeout_start_us or state.silence:
            return
        state.last_timeout_start_us, state.last_seen_us = timeout.since_us, timeout.last_seen_us
        start, end = map(convert_to_datetime, (timeout.since_us, timeout.since_us + timeout.timeout_us))
        state.pending = None
        state.silence = build_opened_event(
            node,
            start,
            timeout.job_id,
            model=timeout.model_version,
            severity=self._config.get_severity(SILENT),
            label=SILENT,
            probability=1.0,
            labels={SILENT: 1.0},
            window=Span(start, end, timeout.interval_us / SECOND_US),
            summary=f"{node} has sent nothing since {start:%Y-%m-%d %H:%M:%S} UTC",
        )
        yield state.silence
        yield NodeProgress(state, timeout.since_us + timeout.timeout_us, state.silence)

    def resolve_silence(self, node: str, time_us: int) -> Iterator[TrackerOutput]:
        """Resolve the `silent` incident of `node`, if any, given a row with the event time `time_us`."""
        state = self.states.get(node)
        if state and state.silence and time_us >= state.last_timeout_start_us:
            yield NodeProgress(state, time_us)
            latest, state.silence, state.last_seen_us = state.silence, None, 0
            window = replace(latest.window, end=convert_to_datetime(time_us))
            summary = f"{node} is sending again after {format_duration(window.end - window.start)}"
            yield build_resolved_event(latest, "recovered", window.end, window=window, summary=summary)

    def resolve_unrouted_nodes(
        self, nodes: np.ndarray, event_times_us: np.ndarray, max_idle_us: int
    ) -> Iterator[TrackerOutput]:
        """Given the node and time of rows that match no model, resolve what no prediction will resolve.

        An anomaly stays open until `max_idle_us` after its last window, to tolerate one wrong reading.
        """
        for node in sorted(self.states.keys() & set(nodes)):
            node_times_us, state = event_times_us[nodes == node], self.states[node]
            yield from self.resolve_silence(node, int(node_times_us.min()))
            if node_times_us.max() > state.last_window_end_us + max_idle_us:
                yield from _resolve_without_data(state)

    def evict_all_nodes(self) -> Iterator[Event]:
        """Resolve every incident as `no_data`."""
        for key in sorted(self.states):
            yield from self._evict_state(key)

    def evict_idle_nodes(
        self, watermark_us: int, max_idle_us: int, is_sending: Callable[[str], bool]
    ) -> Iterator[Event]:
        """Evict nodes without a prediction for `forget_after_seconds`, and the oldest of too many.

        A node that stops is reported silent within `max_idle_us`. An anomalous one that by then is neither
        silent nor sending was renamed, or left out of the input, at a restart, and is evicted too.
        """
        if abs(watermark_us - self._watermark_us) > max_idle_us:
            self._last_jump_watermark_us = watermark_us
        self._watermark_us = watermark_us
        if not watermark_us or abs(watermark_us - self._last_eviction_us) < _EVICTION_INTERVAL_US:
            return
        self._last_eviction_us = watermark_us
        for state in self.states.values():
            # The watermark can step far back for a moment, when a long idle partition gets a record.
            state.last_seen_us = state.last_seen_us or max(watermark_us, state.last_window_end_us)
        oldest_first = sorted((state.last_seen_us, key) for key, state in self.states.items())
        for last_seen_us, key in oldest_first:
            state, node = self.states[key], key.partition(_GRID_SEPARATOR)[0]
            is_silent = self.states.get(node, state).silence
            has_expired = watermark_us - last_seen_us >= self._config.forget_after_seconds * SECOND_US
            # An empty state only keeps a replay from applying the same windows again.
            has_expired |= (
                state.is_empty and watermark_us - last_seen_us > _EMPTY_STATE_IDLE_FACTOR * max_idle_us
            )
            is_idle = watermark_us - max(last_seen_us, self._last_jump_watermark_us) > max_idle_us
            is_lost = is_idle and state.anomaly and not is_silent and not is_sending(node)
            if has_expired or is_lost or len(self.states) > 2 * self._max_nodes:
                yield from self._evict_state(key)

    def _evict_state(self, key: str) -> Iterator[Event]:
        state = self.states.pop(key)
        yield from _resolve_without_data(state)
        if state.silence:
            summary = f"{state.silence.node} is still silent, and is no longer tracked"
            yield build_resolved_event(state.silence, "no_data", state.silence.window.end, summary=summary)

    def _apply_anomalous_window(
        self, state: NodeState, classified: ClassifiedWindows, row: int
    ) -> Iterator[TrackerOutput]:
        span = classified.get_span(row)
        if state.anomaly:
            state.anomaly.anomalous_until, state.anomaly.healthy_windows = span.end, 0
        else:
            state.pending = state.pending or PendingIncident(span.start, classified.get_job_id(row))
            state.pending.window_count += 1
            if state.pending.window_count < self._config.open_after:
                return
        was_open = bool(state.anomaly)
        yield AnomalousWindow(state, classified, row)
        if state.anomaly and not was_open:
            yield NodeProgress(state, state.last_window_end_us, state.anomaly.latest)

    def _apply_healthy_window(
        self, state: NodeState, classified: ClassifiedWindows, row: int
    ) -> Iterator[TrackerOutput]:
        state.pending, anomaly = None, state.anomaly
        # Without the metrics that showed the fault, a healthy prediction is no evidence of recovery.
        if not anomaly or classified.lacks_evidence(row, anomaly.latest):
            return
        anomaly.healthy_windows += 1
        if anomaly.healthy_windows < self._config.resolve_after:
            return
        state.anomaly, latest = None, anomaly.latest
        yield build_resolved_event(
            latest,
            "job_ended" if has_job_ended(latest.job_id, int(classified.windows.jobs[row])) else "recovered",
            anomaly.anomalous_until,
            model=classified.model.version,
            probability=classified.get_probability(row, latest.label),
            missing=classified.get_missing_metrics(row),
            window=classified.get_span(row),
        )


def _resolve_without_data(state: NodeState) -> Iterator[Event]:
    anomaly, state.anomaly, state.pending = state.anomaly, None, None
    if anomaly:
        yield build_resolved_event(anomaly.latest, "no_data", anomaly.anomalous_until)
