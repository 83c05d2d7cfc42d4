"""Kafka as a source of batches: merges partitions by record timestamp and computes the offsets to commit."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from kafka import TopicPartition
from kafka.errors import KafkaError, OffsetOutOfRangeError

from stream_explainer.runtime.kafka.client.commit_metadata import CommitMetadata, Commits
from stream_explainer.runtime.kafka.client.factory import TIMEOUT_MS, ClientFactory
from stream_explainer.runtime.kafka.client.offsets import fetch_end_offsets, fetch_offsets_at
from stream_explainer.runtime.kafka.client.record_batches import RecordBatch, enable_record_batches
from stream_explainer.runtime.kafka.source.end_offset_monitor import EndOffsetMonitor, find_append_time_us
from stream_explainer.runtime.kafka.source.flow_control import FlowController, format_partition
from stream_explainer.runtime.kafka.source.partition_buffer import PartitionBuffer
from stream_explainer.runtime.kafka.source.watermark import WatermarkTracker
from stream_explainer.telemetry.batch import MAX_TIME_US, Batch, Messages
from stream_explainer.telemetry.input_config import TimeConfig
from stream_explainer.time_conversion import SECOND_US

log = logging.getLogger(__name__)

POLL_TIMEOUT_MS = 100

type PartitionPredicate = Callable[[TopicPartition], bool]


@dataclass(frozen=True)
class PartitionSelector:
    """Selects which of the monitored partitions a source reads, and how."""

    is_owned: PartitionPredicate = lambda partition: True
    # Read by this source, but committed by another.
    is_shared: PartitionPredicate = lambda partition: False
    # Applies only to a group that has no commits.
    starts_at_end: PartitionPredicate = lambda partition: False
    requires_key: PartitionPredicate = lambda partition: False
    # The producer has already corrected timestamp spikes and waited for bursts.
    allows_timestamp_jumps: PartitionPredicate = lambda partition: False
    # How much further back than the others a partition is replayed.
    get_lookback_us: Callable[[TopicPartition], int] = lambda partition: 0
    # Stored in each commit's metadata.
    get_shard_count: Callable[[], int] = lambda: 0
    # Other sources read other partitions of the same nodes, and adopt this source's watermark.
    has_peers: bool = False


@dataclass
class SourceStatus:
    """A source's state, for the health endpoints and metrics. `lag` counts undelivered records."""

    problem: str | None = None
    caught_up_at: float = -math.inf  # all records that the broker held at this monotonic time are processed
    watermark_us: int = 0
    lag: dict[TopicPartition, int] = field(default_factory=dict)


class KafkaSource:
    """Reads the partitions of `monitor` that `selector` selects, from the result of `fetch_commits`.

    It first replays the records that had been processed before those commits. `lateness_us` is how long a
    burst may take to reach all partitions. `on_loss` receives the number of records lost to retention.
    """

    def __init__(
        self,
        clients: ClientFactory,
        monitor: EndOffsetMonitor,
        selector: PartitionSelector,
        fetch_commits: Callable[[Iterable[TopicPartition]], Commits],
        time_config: TimeConfig,
        lateness_us: int,
        on_loss: Callable[[int], None] = lambda count: None,
    ) -> None:
        self.status = SourceStatus()
        self.is_idle = False  # the last poll left no record unread or buffered
        self._monitor, self._selector, self._on_loss = monitor, selector, on_loss
        # The source has caught up once it has delivered all records of the target snapshot.
        self._target_snapshot, self._reached_target = monitor.latest_snapshot, False
        self._initial_end_offsets = {} if selector.has_peers else self._target_snapshot.end_offsets
        self._lateness_us = lateness_us
        self._max_ahead_us = round(time_config.max_ahead_seconds * SECOND_US)
        self._polled_at = time.monotonic()
        self._rejected: Counter[str] = Counter()
        self._resume_time_us = self._committed_watermark_us = self._max_watermark_us = 0

        start_buffers = self._restore_commits(fetch_commits(self._target_snapshot.end_offsets))
        self.replaying = any(buffer.replay_end_offset > buffer.position for buffer in start_buffers.values())
        self._tracker = WatermarkTracker(lateness_us, self._committed_watermark_us)
        self._buffers: dict[TopicPartition, PartitionBuffer] = {}
        self._consumer = enable_record_batches(clients.create_consumer(fetch_min_bytes=2**16))
        self._flow_controller = FlowController(self._consumer)
        try:
            self._assign_partitions(self._target_snapshot.end_offsets, start_buffers)
        except KafkaError:
            self.close()
            raise

    @property
    def partitions(self) -> Collection[TopicPartition]:
        return self._buffers.keys()

    def close(self) -> None:
        """Close the consumer without committing."""
        self._consumer.close(timeout_ms=0)

    def build_commits(self, oldest_needed_us: int, resume_time_us: int | None = None) -> Commits:
        """Return commits for the owned partitions that replay all records from `oldest_needed_us` on.

        Partitions that appear later are read from `resume_time_us`, by default `oldest_needed_us`.
        """
        resume_time_us = oldest_needed_us if resume_time_us is None else resume_time_us
        self._resume_time_us = max(0, resume_time_us) or self._resume_time_us
        shard_count, commits = self._selector.get_shard_count(), {}
        # A replay must close every window that has been closed, also if the watermark has just stepped back.
        max_progress_us = max((buffer.progress_us for buffer in self._buffers.values()), default=0)
        watermark_us = max(self._tracker.watermark_us, min(self._max_watermark_us, max_progress_us))
        for partition, buffer in self._buffers.items():
            # Shared partitions need this call too, because it evicts old index entries.
            offset = buffer.find_offset(oldest_needed_us - self._selector.get_lookback_us(partition))
            if self._selector.is_owned(partition):
                commits[partition] = CommitMetadata(
                    processed_offset=buffer.delivered_offset,
                    watermark_us=watermark_us,
                    resume_time_us=self._resume_time_us,
                    is_idle=self.is_idle,
                    shard_count=shard_count,
                ).build_commit(offset)
        return commits

    def poll_batch(self, wait_ms: int = POLL_TIMEOUT_MS) -> Batch:
        """Return the next records and the watermark, waiting up to `wait_ms` for records."""
        if self._reached_target:  # with the previous batch, which the caller has processed since
            self.status.caught_up_at = self._target_snapshot.requested_at
        snapshot = self._monitor.latest_snapshot
        target_is_obsolete = self._reached_target or not self._target_snapshot.is_fresh
        if snapshot is not self._target_snapshot and target_is_obsolete:
            self._target_snapshot, self._reached_target = snapshot, False
        if snapshot.end_offsets.keys() != self._known_partitions:
            self._assign_partitions(snapshot.end_offsets, {})
        self._fetch_records(wait_ms)
        for partition, buffer in self._buffers.items():
            buffer.end_offset = max(snapshot.end_offsets[partition], self._consumer.highwater(partition) or 0)
            if buffer.position < buffer.end_offset:
                # Transaction markers and compaction advance the position without records.
                buffer.position = self._consumer.position(partition, timeout_ms=0) or buffer.position

        now = time.monotonic()
        # A long pause of this process is not time in which the feed was observed to be idle.
        elapsed_us, self._polled_at = round(min(now - self._polled_at, 1) * SECOND_US), now
        if not snapshot.is_fresh:
            batch = Batch([], self._tracker.watermark_us, live=True, replaying=self.replaying)
        elif self.replaying:
            batch = self._build_replay_batch()
        else:
            batch = self._build_batch(elapsed_us, snapshot.uptime_us)
        self._update_status(snapshot.is_fresh)
        return batch

    def _restore_commits(self, commits: Commits) -> dict[TopicPartition, PartitionBuffer]:
        """Set the resume time and committed watermark. Return buffers for partitions with a known start."""
        metadata = {partition: CommitMetadata.parse_commit(commit) for partition, commit in commits.items()}
        owned = {key: entry for key, entry in metadata.items() if self._selector.is_owned(key)}
        resume_times_us = (entry.resume_time_us for entry in (owned or metadata).values())
        self._resume_time_us = min(filter(None, resume_times_us), default=0)
        watermarks_us = (entry.watermark_us for entry in owned.values())
        self._committed_watermark_us = min(filter(None, watermarks_us), default=0)
        buffers = {
            partition: PartitionBuffer(commits[partition].offset, entry.processed_offset)
            for partition, entry in owned.items()
        }
        for partition, end_offset in self._monitor.first_snapshot.end_offsets.items():
            if not self._resume_time_us and self._selector.starts_at_end(partition):
                buffers.setdefault(partition, PartitionBuffer(end_offset))
        return buffers

    def _assign_partitions(
        self, end_offsets: Mapping[TopicPartition, int], start_buffers: dict[TopicPartition, PartitionBuffer]
    ) -> None:
        """Assign the selected partitions. New ones without `start_buffers` start at the resume time."""
        selector = self._selector
        selected = [key for key in sorted(end_offsets) if selector.is_owned(key) or selector.is_shared(key)]
        unpositioned = [key for key in selected if key not in self._buffers and key not in start_buffers]
        self._consumer.assign(selected)
        for lookback_us in set(map(selector.get_lookback_us, unpositioned)):
            group = {
                key: end_offsets[key] for key in unpositioned if selector.get_lookback_us(key) == lookback_us
            }
            offsets = fetch_offsets_at(self._consumer, group, self._resume_time_us - lookback_us)
            start_buffers |= {partition: PartitionBuffer(offset) for partition, offset in offsets.items()}
        self._known_partitions = end_offsets.keys()
        self._buffers = {key: self._buffers.get(key) or start_buffers[key] for key in selected}
        for partition in start_buffers.keys() & self._buffers.keys():
            self._consumer.seek(partition, self._buffers[partition].position)

    def _fetch_records(self, wait_ms: int) -> None:
        try:
            fetched = self._consumer.poll(timeout_ms=wait_ms)
        except OffsetOutOfRangeError as error:
            for partition, requested_offset in error.args[0].items():
                self._reset_position(partition, requested_offset)
            return
        wall_us = time.time_ns() // 1000
        for partition, record_batches in fetched.items():
            for records in record_batches:
                self._buffer_records(partition, records, wall_us)

    def _buffer_records(self, partition: TopicPartition, records: RecordBatch, wall_us: int) -> None:
        buffer, accepted = self._buffers[partition], records
        appended_at_us = find_append_time_us(self._monitor.history, partition, records.offset)
        max_ahead_us = self._max_ahead_us
        if self._selector.allows_timestamp_jumps(partition):
            max_ahead_us = MAX_TIME_US
            appended_at_us = -self._lateness_us  # settled at once
        if self._selector.requires_key(partition) and not records.has_key.all():
            # Without keys, a node's rows are spread over all shards, and each would classify a subset.
            self._rejected["no_key"] += int((~records.has_key).sum())
            accepted = records.select_records(records.has_key)
        if accepted.values:
            buffer.add_records(accepted, wall_us, max_ahead_us)
        new_timestamps_us = records.timestamps_us[records.offsets.searchsorted(buffer.replay_end_offset) :]
        first_timestamp_us = int(new_timestamps_us[0]) if len(new_timestamps_us) else None
        self._tracker.observe_fetch(first_timestamp_us, buffer.progress_us, appended_at_us, wall_us)

    def _reset_position(self, partition: TopicPartition, requested_offset: int) -> None:
        """Seek `partition` to a valid offset, after the broker reported `requested_offset` out of range."""
        buffer = self._buffers[partition]
        log_fields = {"partition": format_partition(partition), "wanted": requested_offset}
        offset = self._consumer.beginning_offsets([partition], timeout_ms=TIMEOUT_MS)[partition]
        if requested_offset < offset:
            lost_count = max(0, offset - max(requested_offset, buffer.replay_end_offset))
            self._on_loss(lost_count)
            log.error(
                "The broker no longer has the offset to read; resuming at the earliest offset",
                extra=log_fields | {"lost": lost_count},
            )
            buffer.position = offset
        else:  # Recreated, or truncated by an unclean election. Its earliest records may be days old.
            log.error("A partition ends before the offset to read; resuming by timestamp", extra=log_fields)
            start_us = self._resume_time_us - self._selector.get_lookback_us(partition)
            end_offsets = fetch_end_offsets(self._consumer, [partition])
            offset = fetch_offsets_at(self._consumer, end_offsets, start_us)[partition]
            self._buffers[partition] = PartitionBuffer(offset)  # the old replay end offset is invalid
        self._consumer.seek(partition, offset)

    def _get_lagging_progress(self) -> dict[TopicPartition, int]:
        """Return the progress of each partition that has unread records, or records left to replay."""
        return {
            partition: buffer.progress_us
            for partition, buffer in self._buffers.items()
            if buffer.position < buffer.end_offset
            and (not self.replaying or buffer.position < buffer.replay_end_offset)
        }

    def _build_replay_batch(self) -> Batch:
        """Return a batch that has only records that were processed before the restart."""
        progress_us = self._get_lagging_progress().values()
        parts = self._release_messages(min(progress_us, default=MAX_TIME_US))
        self.replaying = bool(progress_us)
        return Batch(parts, min([*progress_us, self._committed_watermark_us]), live=True, replaying=True)

    def _build_batch(self, elapsed_us: int, uptime_us: int) -> Batch:
        self._mark_initial_progress()
        min_progress_us = min(self._get_lagging_progress().values(), default=None)
        max_progress_us = max((buffer.progress_us for buffer in self._buffers.values()), default=0)
        watermark_us = self._tracker.advance_watermark(
            elapsed_us, time.time_ns() // 1000, uptime_us, min_progress_us, max_progress_us
        )
        limit_us = self._tracker.release_limit_us
        parts = self._release_messages(
            limit_us if min_progress_us is None else min(limit_us, min_progress_us)
        )
        awaits_burst = limit_us < MAX_TIME_US
        self.is_idle = min_progress_us is None and not awaits_burst
        self._reached_target = self._reached_target or all(
            (buffer.delivered_offset if awaits_burst else buffer.position)
            >= self._target_snapshot.end_offsets.get(partition, 0)
            for partition, buffer in self._buffers.items()
        )
        rejected, self._rejected = +self._rejected, Counter()
        self._max_watermark_us = max(self._max_watermark_us, self._committed_watermark_us, watermark_us)
        return Batch(parts, watermark_us, live=True, rejected=rejected)

    def _mark_initial_progress(self) -> None:
        """Let the initial backlog through, without a wait, as far as every partition has records.

        Later bursts always wait, because they may include a topic or partition that is not yet listed.
        """
        if not (end_offsets := self._initial_end_offsets):
            return
        self._tracker.mark_complete(min((buffer.progress_us for buffer in self._buffers.values()), default=0))
        if all(buffer.position >= end_offsets.get(key, 0) for key, buffer in self._buffers.items()):
            self._initial_end_offsets = {}

    def _release_messages(self, until_us: int) -> list[Messages]:
        parts_by_topic: dict[str, list[Messages]] = {}
        for partition, buffer in self._buffers.items():
            if messages := buffer.release_messages(partition, until_us, self.replaying):
                parts_by_topic.setdefault(partition.topic, []).append(messages)
        return [Messages.concatenate_parts(parts) for parts in parts_by_topic.values()]

    def _update_status(self, broker_responds: bool) -> None:
        """Apply flow control and refresh `status`."""
        lagging = self._get_lagging_progress() if broker_responds else {}
        releasable = [key for key in lagging if lagging[key] <= self._tracker.release_limit_us]
        blocking_partition = min(releasable, key=lagging.__getitem__, default=None)
        self._flow_controller.pause_full_partitions(self._buffers, blocking_partition)
        stalled = self._flow_controller.recover_stalled_partitions(self._buffers if broker_responds else {})
        status = self.status
        status.problem = f"stalled: {', '.join(stalled)}" if stalled else None
        if not broker_responds:
            status.problem = "the broker does not answer"
        status.lag = {
            partition: max(0, buffer.end_offset - buffer.delivered_offset)
            for partition, buffer in self._buffers.items()
        }
        status.watermark_us = self._tracker.watermark_us
