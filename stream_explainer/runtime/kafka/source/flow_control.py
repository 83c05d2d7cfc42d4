"""Flow control: pauses partitions that are read too far ahead, and seeks those that have stalled."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass

from kafka import KafkaConsumer, TopicPartition

from stream_explainer.runtime.kafka.source.partition_buffer import PartitionBuffer

log = logging.getLogger(__name__)

_MAX_BUFFERED_BYTES = 2**20  # per partition
_STALL_TIMEOUT_SECONDS = 10.0


@dataclass
class _FetchProgress:
    position: int
    updated_at: float
    is_stalled: bool = False


class FlowController:
    """Pauses, resumes and seeks the partitions assigned to `consumer`."""

    def __init__(self, consumer: KafkaConsumer) -> None:
        self._consumer = consumer
        self._progress: dict[TopicPartition, _FetchProgress] = {}

    def pause_full_partitions(
        self, buffers: Mapping[TopicPartition, PartitionBuffer], blocking_partition: TopicPartition | None
    ) -> None:
        """Pause the partitions whose `buffers` are full, and resume the others.

        `blocking_partition` limits the watermark, so it is never paused.
        """
        full_partitions = {
            partition
            for partition, buffer in buffers.items()
            if partition != blocking_partition and buffer.buffered_bytes > _MAX_BUFFERED_BYTES
        }
        paused_partitions = self._consumer.paused()
        self._consumer.pause(*full_partitions - paused_partitions)
        self._consumer.resume(*paused_partitions - full_partitions)

    def recover_stalled_partitions(self, buffers: Mapping[TopicPartition, PartitionBuffer]) -> list[str]:
        """Return the names of partitions that have unread records but do not advance, and seek them again."""
        now, paused_partitions = time.monotonic(), self._consumer.paused()
        previous_progress, self._progress = self._progress, {}
        for partition, buffer in buffers.items():
            progress = previous_progress.get(partition)
            is_inactive = buffer.position >= buffer.end_offset or partition in paused_partitions
            if not progress or is_inactive or progress.position != buffer.position:
                progress = _FetchProgress(buffer.position, now)
            elif now - progress.updated_at > _STALL_TIMEOUT_SECONDS:
                name = format_partition(partition)
                log.warning("A partition has stalled; seeking again", extra={"partition": name})
                self._consumer.seek(partition, buffer.position)
                progress = _FetchProgress(buffer.position, now, is_stalled=True)
            self._progress[partition] = progress
        return sorted(format_partition(key) for key, value in self._progress.items() if value.is_stalled)


def format_partition(partition: TopicPartition) -> str:
    """Return `partition` as Kafka's tools print it, such as `meminfo-2`."""
    return f"{partition.topic}-{partition.partition}"
