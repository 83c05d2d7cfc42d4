"""Lookup of incidents by id prefix, in the output topic or by replaying files."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import msgspec
import numpy as np

from stream_explainer.errors import UserError
from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.events import SILENT, Event, decode_event
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.runtime.config import Config
from stream_explainer.telemetry.batch import Batch
from stream_explainer.time_conversion import convert_to_microseconds
lazy from stream_explainer.runtime.kafka.client.factory import ClientFactory
lazy from stream_explainer.runtime.kafka.group.state_topic import load_node_states, read_to_end
lazy from stream_explainer.runtime.kafka.source.history import open_consumer


class IncidentLookupResult(NamedTuple):
    """An incident, from the start of its first anomalous window to the end of its last."""

    id: str
    node: str
    start_us: int
    end_us: int


class _IncidentSearch:
    """Keeps the latest event of each incident whose id starts with one of `id_prefixes`."""

    def __init__(self, id_prefixes: Collection[str]) -> None:
        self._id_prefixes = tuple(id_prefixes)
        self.latest_event_by_id: dict[str, Event] = {}
        self.anomalous_until_us_by_id: dict[str, int] = {}  # used for incidents that are still open

    def add_event(self, event: Event) -> None:
        previous = self.latest_event_by_id.get(event.incident, event)
        if event.incident.startswith(self._id_prefixes) and event.sequence >= previous.sequence:
            self.latest_event_by_id[event.incident] = event

    def resolve_prefixes(self, source_description: str) -> list[IncidentLookupResult]:
        return [self._resolve_prefix(prefix, source_description) for prefix in self._id_prefixes]

    def _resolve_prefix(self, prefix: str, source_description: str) -> IncidentLookupResult:
        matches = [event for event in self.latest_event_by_id.values() if event.incident.startswith(prefix)]
        if not matches:
            raise UserError(
                f"There is no incident {prefix} in {source_description}. Give an event's `incident` field, "
                "or the node and time with --node, --from and --to."
            )
        if len(matches) > 1:
            raise UserError(f"{len(matches)} incident ids start with {prefix}. Give a longer prefix.")
        [event] = matches
        if event.label == SILENT:
            raise UserError(
                f"The incident {prefix} has the label `silent`, so it has no windows to train on."
            )
        if event.ended:
            end_us = convert_to_microseconds(event.ended)
        else:
            end_us = self.anomalous_until_us_by_id.get(
                event.incident, convert_to_microseconds(event.window.end)
            )
        return IncidentLookupResult(
            event.incident, event.node, convert_to_microseconds(event.started), end_us
        )


def find_replayed_incidents(
    id_prefixes: Collection[str], pipeline: Pipeline, batches: Iterable[Batch]
) -> list[IncidentLookupResult]:
    """Run `batches` through `pipeline`, and return the incident that matches each of `id_prefixes`.

    Raises `UserError` unless each prefix matches exactly one incident, and that one is not `silent`.
    """
    search = _IncidentSearch(id_prefixes)
    anomalous_until_us_by_node: dict[str, int] = {}
    for batch in batches:
        for output in pipeline.process_batch(batch):
            if isinstance(output, Event):
                search.add_event(output)
            elif isinstance(output, ClassifiedWindows):
                for index in np.flatnonzero(output.predictions.label > 0).tolist():
                    end_us = convert_to_microseconds(output.get_span(index).end)
                    anomalous_until_us_by_node[output.windows.nodes[index]] = end_us
    search.anomalous_until_us_by_id = {
        incident_id: anomalous_until_us_by_node[event.node]
        for incident_id, event in search.latest_event_by_id.items()
        if event.node in anomalous_until_us_by_node
    }
    return search.resolve_prefixes("a replay of these files")


def find_published_incidents(id_prefixes: Collection[str], config: Config) -> list[IncidentLookupResult]:
    """Return the incident that matches each of `id_prefixes` in the output and state topics of `config`.

    Raises `UserError` as `find_replayed_incidents` does.
    """
    search, encoded_prefixes = _IncidentSearch(id_prefixes), [prefix.encode() for prefix in id_prefixes]
    with open_consumer(config) as consumer:
        assert config.kafka
        clients, topics = ClientFactory(config.kafka), consumer.topics()
        for record in read_to_end(clients, config.output.topic) if config.output.topic in topics else ():
            if any(prefix in (record.value or b"") for prefix in encoded_prefixes):
                try:
                    search.add_event(decode_event(record.value))
                except msgspec.DecodeError, UnicodeError, RecursionError:
                    continue
        # An open incident extends beyond its last event, which the topic's retention may have deleted.
        states = load_node_states(clients, config.state_topic) if config.state_topic in topics else {}
        for state in states.values():
            if anomaly := state.anomaly:
                search.add_event(anomaly.latest)
                end_us = convert_to_microseconds(anomaly.anomalous_until)
                search.anomalous_until_us_by_id[anomaly.latest.incident] = end_us
    return search.resolve_prefixes(f"the topic {config.output.topic}")
