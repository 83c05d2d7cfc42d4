"""Ordered, at-least-once writes to a Kafka topic."""

import logging
import time
from collections import deque
from collections.abc import Callable
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaError

log = logging.getLogger(__name__)

_RETRY_BACKOFF_SECONDS = 1.0
_MAX_IN_FLIGHT_RECORDS = 5_000

type _SendArguments = dict[str, Any]


class TopicWriter:
    """Buffers each record for `topic` until the broker acknowledges it, and retries without limit.

    `on_failure` is called for each failed attempt. The caller bounds memory by pausing its input while
    `pending_bytes`, the size of the unacknowledged values, is high.
    """

    def __init__(self, producer: KafkaProducer, topic: str, on_failure: Callable[[], None]) -> None:
        self.enqueued_count = self.acknowledged_count = self.pending_bytes = 0
        self._producer, self._topic, self._on_failure = producer, topic, on_failure
        self._unsent: deque[_SendArguments] = deque()
        self._in_flight: deque[tuple[_SendArguments, Any]] = deque()  # with the producer's future
        self._retry_at = 0.0

    def enqueue_record(self, value: bytes | None, **send_options: Any) -> None:
        """Buffer `value` for `send_pending_records`. `send_options` go to the producer's `send`."""
        self._unsent.append({"value": value, **send_options})
        self.enqueued_count += 1
        self.pending_bytes += len(value or b"")

    def send_pending_records(self) -> None:
        """Collect acknowledgements and send buffered records, without waiting for the broker's responses."""
        while self._in_flight and self._in_flight[0][1].succeeded():
            value = self._in_flight.popleft()[0]["value"]
            self.acknowledged_count += 1
            self.pending_bytes -= len(value or b"")
        if self._in_flight and self._in_flight[0][1].failed():
            if all(future.is_done for _, future in self._in_flight):
                # Resend all later records too, so that a node's last record in the topic is its newest.
                self._schedule_retry(self._in_flight[0][1].exception)
                self._unsent.extendleft(record for record, _ in reversed(self._in_flight))
                self._in_flight.clear()
            return
        while (
            self._unsent
            and len(self._in_flight) < _MAX_IN_FLIGHT_RECORDS
            and time.monotonic() >= self._retry_at
        ):
            try:
                future = self._producer.send(self._topic, **self._unsent[0])
            except KafkaError as error:
                self._schedule_retry(error)
            else:
                self._in_flight.append((self._unsent.popleft(), future))

    def _schedule_retry(self, error: BaseException) -> None:
        self._on_failure()
        self._retry_at = time.monotonic() + _RETRY_BACKOFF_SECONDS
        log.warning("Cannot write to a topic; will retry", extra={"topic": self._topic, "error": repr(error)})
