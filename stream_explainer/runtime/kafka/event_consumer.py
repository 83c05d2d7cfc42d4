"""A thread that fills the page's incident cache from the output topic, with the events of all daemons."""

import logging
import threading
import time
from contextlib import closing

import msgspec
from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaError, UnknownTopicOrPartitionError

from stream_explainer.errors import UserError
from stream_explainer.incidents.events import decode_event
from stream_explainer.runtime.kafka.client.factory import TIMEOUT_MS, ClientFactory
from stream_explainer.runtime.kafka.client.offsets import fetch_end_offsets, fetch_offsets_at, list_partitions
from stream_explainer.runtime.kafka.group.state_topic import load_node_states
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.web.incident_cache import IncidentCache

log = logging.getLogger(__name__)

_RETRY_SECONDS = 1.0
_METADATA_INTERVAL_SECONDS = 5.0
_STATE_INTERVAL_SECONDS = 6 * 3600
_STATE_RETRY_SECONDS = 60.0


class EventConsumer:
    """Reads `topic` into `cache`, and restores older open incidents from `state_topic`.

    It joins no consumer group and never blocks the daemon. Errors appear in `cache.notice`.
    """

    def __init__(self, clients: ClientFactory, topic: str, state_topic: str, cache: IncidentCache) -> None:
        self._clients, self._topic, self._state_topic, self._cache = clients, topic, state_topic, cache
        self._is_loaded = False
        self._state_due_at = 0.0
        self._stopping = threading.Event()
        self._loading_notice = cache.notice = f"Still reading earlier incidents from the topic {topic}."
        threading.Thread(target=self._consume_events, name="page", daemon=True).start()

    def close(self) -> None:
        """Signal the thread to exit, without waiting for it."""
        self._stopping.set()

    def _consume_events(self) -> None:
        while not self._stopping.is_set():
            try:
                consumer = self._clients.create_consumer(
                    auto_offset_reset="earliest", max_poll_records=200, fetch_max_wait_ms=500
                )
            except KafkaError as error:
                self._report_error(error)
                continue
            with closing(consumer):
                while not self._stopping.is_set():
                    try:
                        self._read_events(consumer, self._refresh_assignment(consumer))
                    except KafkaError as error:
                        self._report_error(error)

    def _report_error(self, error: KafkaError) -> None:
        problem = f"Cannot read the topic {self._topic} ({type(error).__name__})"
        self._cache.notice = f"{problem}, so incidents may be missing here."
        self._stopping.wait(_RETRY_SECONDS)

    def _refresh_assignment(self, consumer: KafkaConsumer) -> dict[TopicPartition, int]:
        """Assign any new partitions, and return the end offsets of all."""
        if self._topic not in consumer.topics():
            raise UnknownTopicOrPartitionError(self._topic)
        partitions = list_partitions(consumer, [self._topic])
        end_offsets = fetch_end_offsets(consumer, partitions)
        if new_ends := {key: end_offsets[key] for key in set(partitions) - consumer.assignment()}:
            start_offsets = fetch_offsets_at(consumer, new_ends, round(self._cache.expiry_cutoff * SECOND_US))
            consumer.assign(partitions)
            for partition, offset in start_offsets.items():
                consumer.seek(partition, offset)
        return end_offsets

    def _read_events(self, consumer: KafkaConsumer, end_offsets: dict[TopicPartition, int]) -> None:
        deadline = time.monotonic() + _METADATA_INTERVAL_SECONDS
        while time.monotonic() < deadline and not self._stopping.is_set():
            for records in consumer.poll(timeout_ms=200).values():
                for record in records:
                    try:
                        event = decode_event(record.value or b"")
                    except msgspec.DecodeError, UnicodeError, RecursionError:
                        continue
                    self._cache.add_event(event, record.timestamp / 1000)
            self._is_loaded = self._is_loaded or all(
                (consumer.position(partition, timeout_ms=TIMEOUT_MS) or 0) >= end
                for partition, end in end_offsets.items()
            )
            if self._is_loaded and time.monotonic() >= self._state_due_at:
                self._restore_open_incidents()
            self._cache.notice = None if self._is_loaded else self._loading_notice

    def _restore_open_incidents(self) -> None:
        """An incident can stay open without an event for longer than the page's retention."""
        self._state_due_at = time.monotonic() + _STATE_INTERVAL_SECONDS
        try:
            states = load_node_states(self._clients, self._state_topic)
        except (KafkaError, UserError) as error:
            self._state_due_at = time.monotonic() + _STATE_RETRY_SECONDS
            log.info("The page cannot read the state topic yet", extra={"error": repr(error)})
        else:
            self._cache.restore_incidents([event for state in states.values() for event in state.open_events])
