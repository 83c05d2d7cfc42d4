"""The producer side of `rekey`: sends rows and heartbeats, commits, and tracks its group's progress."""

import logging
import time
from collections import deque
from collections.abc import Collection, Sequence

from kafka import KafkaAdminClient, TopicPartition
from kafka.errors import KafkaError

from stream_explainer.runtime.kafka.client.commit_metadata import CommitMetadata, Commits
from stream_explainer.runtime.kafka.group.lease import GroupLease
from stream_explainer.runtime.kafka.rekey import messages
from stream_explainer.runtime.kafka.source.flow_control import format_partition
from stream_explainer.runtime.kafka.source.kafka_source import KafkaSource
from stream_explainer.sinks.kafka_topic import TopicWriter
from stream_explainer.telemetry.batch import MAX_TIME_US, Rows
from stream_explainer.time_conversion import SECOND_US

log = logging.getLogger(__name__)

_COMMIT_INTERVAL_SECONDS = 0.2  # commits also publish this instance's watermark to its peers
_HEARTBEAT_INTERVAL_SECONDS = 1.0
_FINAL_COMMIT_TIMEOUT_SECONDS = 10.0
_MAX_PENDING_COMMITS = 100
_MAX_PENDING_BYTES_FOR_HEARTBEAT = 2**24
_MAX_TIMESTAMP_LEAD_US = 3000 * SECOND_US  # a broker rejects timestamps more than an hour ahead


class PeerProgress:
    """The watermarks of the other instances in the group `group_id`, from their commit metadata.

    `max_watermark_us` is the watermark above which this instance pauses: the slowest peer that is not idle,
    plus `max_lead_seconds`.
    """

    def __init__(
        self,
        admin: KafkaAdminClient,
        group_id: str,
        owned_partitions: Collection[TopicPartition],
        max_lead_seconds: float,
    ) -> None:
        self.owned_partitions = owned_partitions
        self.max_watermark_us = 0
        self._admin, self._group_id = admin, group_id
        self._max_lead_us = round(max_lead_seconds * SECOND_US)
        self._history: deque[tuple[float, int]] = deque(maxlen=100)  # (monotonic time, highest watermark)

    def refresh_progress(self, source_partitions: Collection[TopicPartition]) -> None:
        """Fetch the commits of those `source_partitions` that other instances own."""
        commits = self._admin.list_group_offsets(self._group_id)[self._group_id]
        metadata = [
            CommitMetadata.parse_commit(commits[partition]) if partition in commits else CommitMetadata()
            for partition in source_partitions
            if partition not in self.owned_partitions
        ]
        active_watermarks_us = (entry.watermark_us for entry in metadata if not entry.is_idle)
        self.max_watermark_us = min(active_watermarks_us, default=MAX_TIME_US) + self._max_lead_us
        self._history.append((time.monotonic(), max((entry.watermark_us for entry in metadata), default=0)))

    def get_max_watermark_at(self, monotonic_time: float) -> int:
        """Return the highest watermark that a peer had reached by `monotonic_time`, or 0 if unknown."""
        return next((value for seen_at, value in reversed(self._history) if seen_at <= monotonic_time), 0)


class RowForwarder:
    """Writes rows of `source` to the `partition_count` partitions of the topic of `writer`.

    It commits through `lease` only the input whose rows the broker has acknowledged.
    """

    def __init__(
        self,
        source: KafkaSource,
        writer: TopicWriter,
        partition_count: int,
        lease: GroupLease,
        peers: PeerProgress,
        lateness_us: int,
    ) -> None:
        self.source = source
        self._writer, self._partition_count = writer, partition_count
        self._lease, self._peers, self._lateness_us = lease, peers, lateness_us
        self._owned_names = sorted(map(format_partition, peers.owned_partitions))
        self._heartbeat_due_at = self._commit_due_at = 0.0
        self._pending_commits: deque[tuple[int, Commits]] = deque()  # (acknowledgements required, commits)

    def needs_pause(self, max_pending_bytes: int) -> bool:
        """Return whether more than `max_pending_bytes` are unsent, or this instance is far ahead of a peer.

        Rows sent ahead of the group's watermark would only accumulate in the daemons.
        """
        is_ahead = not self.source.is_idle and self.source.status.watermark_us > self._peers.max_watermark_us
        return is_ahead or self._writer.pending_bytes > max_pending_bytes

    def send_rows(self, blocks: Sequence[Rows], source_partitions: Collection[TopicPartition]) -> None:
        """Send `blocks`, and a periodic heartbeat to the partitions that get no rows.

        `source_partitions` are the input partitions of the whole group.
        """
        status, now = self.source.status, time.monotonic()
        # Idle partitions adopt the watermark that a peer had before they were observed at their end offsets.
        watermark_us = max(status.watermark_us, self._peers.get_max_watermark_at(status.caught_up_at))
        source_names = sorted(map(format_partition, source_partitions))
        progress = messages.SenderProgress(watermark_us, self._owned_names, source_names)
        sends_heartbeat = (
            now >= self._heartbeat_due_at and self._writer.pending_bytes <= _MAX_PENDING_BYTES_FOR_HEARTBEAT
        )
        if sends_heartbeat:
            self._heartbeat_due_at = now + _HEARTBEAT_INTERVAL_SECONDS
        for partition, subset in enumerate(messages.partition_rows(blocks, self._partition_count)):
            if subset or sends_heartbeat:
                # Daemons seek by the message's timestamp, so it must not be below those of its rows.
                timestamp_us = max([watermark_us, *(int(rows.timestamps_us.max()) for rows in subset)])
                timestamp_ms = -(-min(timestamp_us, time.time_ns() // 1000 + _MAX_TIMESTAMP_LEAD_US) // 1000)
                for value in messages.encode_messages(subset, progress):
                    self._writer.enqueue_record(value=value, partition=partition, timestamp_ms=timestamp_ms)
        self._writer.send_pending_records()

    def commit_offsets_if_due(self, source_partitions: Collection[TopicPartition]) -> None:
        """Commit the acknowledged input, and refresh the peers' progress on `source_partitions`."""
        if time.monotonic() < self._commit_due_at:
            return
        try:
            self._commit_acknowledged_offsets()
            self._peers.refresh_progress(source_partitions)
        except KafkaError as error:
            log.warning("Cannot commit; will retry", extra={"error": repr(error)})
        self._commit_due_at = time.monotonic() + _COMMIT_INTERVAL_SECONDS

    def flush_and_commit_offsets(self) -> None:
        """Wait up to 10 s for outstanding acknowledgements, then commit the acknowledged input."""
        deadline = time.monotonic() + _FINAL_COMMIT_TIMEOUT_SECONDS
        while self._writer.acknowledged_count < self._writer.enqueued_count and time.monotonic() < deadline:
            time.sleep(0.01)
            self._writer.send_pending_records()
        self._commit_acknowledged_offsets()

    def _commit_acknowledged_offsets(self) -> None:
        pending = self._pending_commits
        if len(pending) > _MAX_PENDING_COMMITS:
            pending.pop()
        resume_time_us = self.source.status.watermark_us - 2 * self._lateness_us
        latest_commits = self.source.build_commits(MAX_TIME_US, resume_time_us)
        pending.append((self._writer.enqueued_count, latest_commits))
        commits = None
        while pending and pending[0][0] <= self._writer.acknowledged_count:
            commits = pending.popleft()[1]
        if commits:
            self._lease.commit_offsets(commits)
