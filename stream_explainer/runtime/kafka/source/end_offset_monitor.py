"""A thread that polls the broker for the input's partitions and their end offsets.

A consumer cannot distinguish an idle partition from a stalled fetch or an unreachable broker by itself.
"""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kafka import TopicPartition
from kafka.errors import KafkaError

from stream_explainer.runtime.kafka.client.factory import ClientFactory
from stream_explainer.runtime.kafka.client.offsets import Offsets, fetch_end_offsets, list_partitions
from stream_explainer.time_conversion import SECOND_US

log = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.5
_METADATA_INTERVAL_SECONDS = 2.0
_MAX_AGE_SECONDS = 4.0
_MAX_UPTIME_STEP_SECONDS = 2.0
_MAX_HISTORY_LENGTH = 256


@dataclass(frozen=True)
class EndOffsetSnapshot:
    """The end offset of each partition, requested at the monotonic time `requested_at` in seconds.

    `uptime_us` is the time since the first snapshot, excluding outages, in which producers cannot write.
    """

    requested_at: float
    end_offsets: Offsets
    uptime_us: int = 0

    @property
    def is_fresh(self) -> bool:
        """Whether it was requested recently enough to show that the broker responds."""
        return time.monotonic() - self.requested_at < _MAX_AGE_SECONDS


def find_append_time_us(history: Sequence[EndOffsetSnapshot], partition: TopicPartition, offset: int) -> int:
    """Return the uptime by which `offset` of `partition` had been appended. `history` is oldest first.

    For a record that is newer than the last snapshot, this is the expected uptime of the next one.
    """
    uptime_us = history[-1].uptime_us + round(_POLL_INTERVAL_SECONDS * SECOND_US)
    for snapshot in reversed(history):
        if snapshot.end_offsets.get(partition, 0) <= offset:
            break
        uptime_us = snapshot.uptime_us
    return uptime_us


class EndOffsetMonitor:
    """Monitors the topics for which `includes_topic` is true. Raises KafkaError if the first request fails.

    `history` holds snapshots, oldest first. Older ones are thinned out, but the first is always retained.
    """

    def __init__(self, clients: ClientFactory, includes_topic: Callable[[str], bool]) -> None:
        self._consumer = clients.create_consumer()
        self._includes_topic = includes_topic
        self._partitions: list[TopicPartition] = []
        self._listed_at = -_METADATA_INTERVAL_SECONDS
        self._stopping = threading.Event()
        self.history: tuple[EndOffsetSnapshot, ...] = ()  # replaced, never mutated, so readers need no lock
        try:
            self._take_snapshot()
        except KafkaError:
            self._consumer.close(timeout_ms=0)
            raise
        threading.Thread(target=self._poll_broker, name="end-offset-monitor", daemon=True).start()

    @property
    def first_snapshot(self) -> EndOffsetSnapshot:
        """The oldest snapshot in `history`."""
        return self.history[0]

    @property
    def latest_snapshot(self) -> EndOffsetSnapshot:
        """The newest snapshot in `history`."""
        return self.history[-1]

    def close(self) -> None:
        """Signal the thread to close its consumer and exit, without waiting for it."""
        self._stopping.set()

    def _poll_broker(self) -> None:
        is_failing = False
        while not self._stopping.wait(_POLL_INTERVAL_SECONDS):
            try:
                self._take_snapshot()
                if is_failing:
                    log.info("The broker responds again")
                is_failing = False
            except KafkaError as error:
                if not is_failing:
                    message = "The broker does not respond; the watermark is stopped"
                    log.warning(message, extra={"error": repr(error)})
                is_failing = True
        self._consumer.close(timeout_ms=0)

    def _take_snapshot(self) -> None:
        requested_at, history, uptime_us = time.monotonic(), self.history, 0
        if requested_at - self._listed_at >= _METADATA_INTERVAL_SECONDS:
            topics = filter(self._includes_topic, self._consumer.topics())
            self._partitions = list_partitions(self._consumer, topics)
            self._listed_at = requested_at
            self._consumer.assign(self._partitions)  # otherwise the consumer drops their leaders' metadata
        end_offsets = fetch_end_offsets(self._consumer, self._partitions)
        if history:
            step_seconds = min(requested_at - history[-1].requested_at, _MAX_UPTIME_STEP_SECONDS)
            uptime_us = history[-1].uptime_us + round(step_seconds * SECOND_US)
        if len(history) >= _MAX_HISTORY_LENGTH:
            middle = len(history) // 2
            history = history[:middle:2] + history[middle:]
        self.history = (*history, EndOffsetSnapshot(requested_at, end_offsets, uptime_us))
