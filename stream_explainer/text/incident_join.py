"""Text events in the pipeline: each is explained, and joined to the incidents of the nodes that it names.

The join depends on record time alone, so it gives the same result live, from a backlog and after a restart.
A text is applied before the first window that ends half the lateness after it.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from stream_explainer.incidents.event_builder import build_next_event
from stream_explainer.incidents.events import TEXT_REASON, Event, NodeText, compute_text_update_id
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.incidents.state import NodeState
from stream_explainer.settings import ConfigSection, DurationSeconds, PositiveInt, TopicName
from stream_explainer.telemetry.batch import Messages, PipelineCounters, Rejection
from stream_explainer.telemetry.input_config import TimeConfig
from stream_explainer.telemetry.schema import Schema
from stream_explainer.text.explainer import TextExplainer
from stream_explainer.text.hostname_index import MINUTE_US, HostnameIndex
from stream_explainer.text.messages import TextEvent, TextMessage, decode_text_message
from stream_explainer.text.model import TextModel
from stream_explainer.text.tokenizer import MAX_CHARACTERS
from stream_explainer.time_conversion import SECOND_US, convert_to_datetime, convert_to_microseconds

# Of each text on an incident, whose events must stay below the broker's limit for a record.
_MAX_EVENT_CHARACTERS, _MAX_EVENT_WORDS = 1_000, 50


class TextConfig(ConfigSection, frozen=True, kw_only=True):
    """The `texts` section of config.yaml."""

    topic: TopicName
    model: Path
    output_topic: TopicName = "explained-texts"
    start: Literal["latest", "earliest"] = "latest"
    field: str | None = None
    max_bytes: Annotated[int, msgspec.Meta(ge=1, le=MAX_CHARACTERS)] = 32_768
    near_seconds: DurationSeconds = 600
    per_node: Annotated[int, msgspec.Meta(ge=1, le=20)] = 10
    memory_mib: PositiveInt = 128


class TextJoiner:
    """Indexes the texts of `config.topic` by host name, and explains them with `model`.

    Of the joiners that read one topic, one `publishes` text events. The others only update incidents.
    """

    def __init__(
        self, config: TextConfig, model: TextModel, *, publishes: bool = True, compiled: bool = True
    ):
        self.topic = config.topic
        self.retention_us = 0  # how long a text can still be joined to an incident
        self._config, self._publishes, self._compiled = config, publishes, compiled
        self._index = HostnameIndex(config.per_node, config.memory_mib * 2**20)
        self._lookback_us, self._lateness_us = round(config.near_seconds * SECOND_US), 0
        self.replace_model(model)

    def replace_model(self, model: TextModel) -> None:
        """Explain all later texts with `model`."""
        self._explainer, self._version = TextExplainer(model, compiled=self._compiled), model.version

    def extend_retention(
        self, schemas: Sequence[Schema], time_config: TimeConfig, incident_config: IncidentConfig
    ) -> None:
        """Retain texts for as long as an incident on any of `schemas` can take to open."""
        for schema in schemas:
            self._lateness_us = max(self._lateness_us, time_config.compute_lateness_us(schema))
            anomaly_delay_us = (
                schema.duration_us + incident_config.open_after * schema.hop * schema.interval_us
            )
            delay_us = max(anomaly_delay_us, time_config.compute_node_timeout_us(schema))
            retention_us = self._lookback_us + delay_us + 2 * self._lateness_us + MINUTE_US
            self.retention_us = max(self.retention_us, retention_us)

    def add_messages(
        self, messages: Messages, replaying: bool, counters: PipelineCounters
    ) -> Iterator[TextEvent | Rejection]:
        """Index `messages`. Yield their events and rejections, unless `replaying`."""
        results = list(
            map(self._decode_message, messages.values, messages.timestamps_us.tolist(), strict=True)
        )
        valid = [result for result in results if isinstance(result, TextMessage)]
        for message in valid if self.retention_us else ():
            self._index.add_message(message)
        if self._publishes and not replaying:
            counters.messages += len(messages)
            for index, reason in enumerate(results):
                if isinstance(reason, str):
                    counters.rejected[reason] += 1
                    yield messages.build_rejection(index, reason, "text")
            yield from self._build_text_events(valid)

    def join_texts(self, state: NodeState, time_us: int, opened: Event | None = None) -> Iterator[Event]:
        """Update the open incidents of `state` with the texts that precede a change at `time_us`.

        An incident that has just been `opened` gets its texts in one update, and any other one at a time.
        """
        for event in state.open_events:
            texts = self._find_new_texts(event, time_us, newest=event is opened)
            for added in [texts] if event is opened and texts else [[text] for text in texts]:
                event_id = compute_text_update_id(event.incident, added[-1])
                event = build_next_event(
                    event, "updated", id=event_id, reason=TEXT_REASON, texts=[*event.texts, *added]
                )
                if state.anomaly and state.anomaly.latest.incident == event.incident:
                    state.anomaly.latest = event
                else:
                    state.silence = event
                yield event

    def compute_settled_time_us(self, watermark_us: int) -> int:
        """Return an event time before which every window that will expire by its lateness has expired."""
        return watermark_us - 3 * self._lateness_us // 2

    def evict_texts(self, watermark_us: int) -> None:
        """Drop the texts that are more than `retention_us` before `watermark_us`."""
        self._index.evict_old_minutes(watermark_us - self.retention_us)

    def _find_new_texts(self, event: Event, time_us: int, newest: bool) -> list[NodeText]:
        capacity = self._config.per_node - len(event.texts)
        if capacity <= 0:
            return []
        known, messages = {text.text for text in event.texts}, []
        start_us = convert_to_microseconds(event.started) - self._lookback_us
        for message in self._index.find_messages(event.node, start_us, time_us - self._lateness_us // 2):
            if (text := _truncate_text(message.text)) not in known:
                known.add(text)
                messages.append(message)
        text_events = self._build_text_events(messages[-capacity:] if newest else messages[:capacity])
        return [_build_node_text(text_event) for text_event in text_events]

    def _decode_message(self, value: bytes | None, timestamp_us: int) -> TextMessage | str:
        if len(value or b"") > self._config.max_bytes:
            return "too_large"
        return decode_text_message(value or b"", timestamp_us, self._config.field)

    def _build_text_events(self, messages: list[TextMessage]) -> list[TextEvent]:
        explanations = self._explainer.explain_many(message.text for message in messages)
        return [
            TextEvent(
                id=message.id,
                time=convert_to_datetime(message.timestamp_us),
                node=message.node,
                model=self._version,
                **msgspec.structs.asdict(explanation),
            )
            for message, explanation in zip(messages, explanations, strict=True)
        ]


def _truncate_text(text: str) -> str:
    """Keep both ends of a long text: an alert begins with its source, and ends with its message."""
    half = _MAX_EVENT_CHARACTERS // 2
    return text if len(text) <= _MAX_EVENT_CHARACTERS else f"{text[:half]} … {text[-half:]}"


def _build_node_text(event: TextEvent) -> NodeText:
    return NodeText(
        event.id,
        event.time,
        _truncate_text(event.text),
        event.label,
        event.margin,
        event.pertinent_positives[:_MAX_EVENT_WORDS],
        event.pertinent_negatives,
    )
