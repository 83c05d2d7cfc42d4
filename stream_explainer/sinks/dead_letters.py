"""Best-effort copies of rejected messages. They are samples for debugging, and never apply backpressure."""

import time
from collections import Counter, deque
from typing import Any

from kafka import KafkaProducer
from kafka.errors import KafkaError

from stream_explainer.telemetry.batch import Rejection

_BURST_SECONDS = 10
_MAX_VALUE_BYTES = 900_000  # a broker's default limit is 1 MiB
_MAX_IN_FLIGHT_BYTES = 16 * 2**20
_RECORD_OVERHEAD_BYTES = 200


class DeadLetterWriter:
    """Writes rejected messages to `topic`, limited by a token bucket to `max_per_second` on average.

    Each message increments one key of `result_counts`: `written`, `failed` or `dropped`.
    """

    def __init__(
        self, producer: KafkaProducer, topic: str, max_per_second: float, result_counts: Counter[str]
    ) -> None:
        self._producer, self._topic, self._result_counts = producer, topic, result_counts
        self._max_per_second = max_per_second
        self._tokens = self._max_tokens = max_per_second * _BURST_SECONDS
        self._refilled_at = time.monotonic()
        self._in_flight: deque[tuple[Any, int]] = deque()  # future, size in bytes
        self._in_flight_bytes = 0

    def send_rejection(self, rejection: Rejection) -> None:
        """Send `rejection`, truncated to `_MAX_VALUE_BYTES`, or drop it if a limit is reached."""
        self.collect_results()
        now = time.monotonic()
        self._tokens = min(self._tokens + (now - self._refilled_at) * self._max_per_second, self._max_tokens)
        self._refilled_at = now
        if self._tokens < 1 or self._in_flight_bytes > _MAX_IN_FLIGHT_BYTES:
            self._result_counts["dropped"] += 1
            return
        self._tokens -= 1
        value, headers = rejection.value or b"", rejection.headers
        if len(value) > _MAX_VALUE_BYTES:
            headers = [*headers, ("cut_from_bytes", str(len(value)).encode())]
            value = value[:_MAX_VALUE_BYTES]
        try:
            future = self._producer.send(self._topic, value, headers=headers)
        except KafkaError:
            self._result_counts["failed"] += 1
            self._tokens = -self._max_tokens  # back off, because each failed `send` blocks briefly
        else:
            size_bytes = len(value) + _RECORD_OVERHEAD_BYTES
            self._in_flight.append((future, size_bytes))
            self._in_flight_bytes += size_bytes

    def collect_results(self) -> None:
        """Count the sends that have completed, without blocking."""
        while self._in_flight and self._in_flight[0][0].is_done:
            future, size_bytes = self._in_flight.popleft()
            self._in_flight_bytes -= size_bytes
            self._result_counts["written" if future.succeeded() else "failed"] += 1
