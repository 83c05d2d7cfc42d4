"""At-least-once delivery, with the pipeline's state committed atomically with the offsets.

Each step of a checkpoint is acknowledged before the next begins:

1. All events so far.
2. A snapshot of the state, under a new epoch.
3. The offsets, whose metadata name that epoch. This one request makes the checkpoint take effect.
4. The deletion of all older state.
"""

import hashlib
import logging
import secrets
import time
from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

import msgspec
from kafka import KafkaProducer, TopicPartition
from kafka.errors import KafkaError

from stream_explainer.incidents.events import Event, encode_event
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.runtime.config import Config
from stream_explainer.runtime.kafka.client.commit_metadata import CommitMetadata, Commits
from stream_explainer.runtime.kafka.group.lease import GroupLease
from stream_explainer.runtime.kafka.group.snapshot_records import RecordKey, encode_snapshots
from stream_explainer.runtime.kafka.source.kafka_source import SourceStatus
from stream_explainer.runtime.status import DaemonStatus
from stream_explainer.sinks.kafka_topic import TopicWriter
from stream_explainer.telemetry.batch import Batch
from stream_explainer.text.messages import TextEvent

log = logging.getLogger(__name__)

# A snapshot above the minimum size postpones the next checkpoint until it is this fraction of the input.
_MAX_STATE_FRACTION = 0.02
_MIN_PACED_BYTES = 2**14
_MAX_POSTPONEMENT_SECONDS = 300
_COMMIT_RETRY_SECONDS = 1


class BatchSource(Protocol):
    """The input of one shard."""

    status: SourceStatus

    @property
    def replaying(self) -> bool:
        """Whether records remain that were processed before the last checkpoint."""

    @property
    def partitions(self) -> Collection[TopicPartition]:
        """The partitions that it reads."""

    def poll_batch(self, wait_ms: int, /) -> Batch:
        """Return the next records, after waiting up to `wait_ms` if there are none."""

    def build_commits(self, replay_start_us: int, /) -> Commits:
        """Return the offsets from which every record at or after `replay_start_us` is read again."""

    def close(self) -> None:
        """Release the connections."""


class Checkpointer:
    """Publishes the events of `pipeline` immediately, and runs checkpoints without blocking reads.

    State goes to partition `shard_index`. `stored_keys` are the shard's records that are already there.
    """

    def __init__(
        self,
        source: BatchSource,
        pipeline: Pipeline,
        producer: KafkaProducer,
        lease: GroupLease,
        config: Config,
        shard_index: int,
        stored_keys: Sequence[RecordKey],
        status: DaemonStatus,
    ) -> None:
        def create_writer(topic: str, sink_name: str) -> TopicWriter:
            return TopicWriter(producer, topic, status.create_failure_counter(sink_name))

        assert config.kafka
        self._source, self._pipeline, self._lease, self._shard_index = source, pipeline, lease, shard_index
        self._event_writer = create_writer(config.output.topic, "output_topic")
        self._state_writer = create_writer(config.state_topic, "state_topic")
        self._output_writers = [self._event_writer]
        if config.texts:
            self._text_writer = create_writer(config.texts.output_topic, "text_topic")
            self._output_writers.append(self._text_writer)
        self._interval_seconds = config.kafka.commit_interval_seconds
        self._max_pending_bytes = config.output.buffer_mib * 2**20
        self._steps: Iterator[bool] | None = None  # of the checkpoint in progress
        self._due_time = 0.0
        self._stored_keys, self._epoch, self._state_digest = list(stored_keys), "", b""
        self._state_bytes = self._input_bytes = 0  # of the last snapshot, and read since

    @property
    def is_full(self) -> bool:
        """Whether reading must pause until the broker has taken more events."""
        return sum(writer.pending_bytes for writer in self._output_writers) > self._max_pending_bytes

    def publish_events(self, events: Sequence[Event]) -> None:
        """Send `events` to the output topic, keyed by node."""
        for event in events:
            self._event_writer.enqueue_record(encode_event(event), key=event.node.encode())
        self._event_writer.send_pending_records()

    def publish_text(self, event: TextEvent) -> None:
        """Queue `event` for the topic of explained texts."""
        self._text_writer.enqueue_record(encode_event(event), key=(event.node or event.id).encode())

    def advance_checkpoint(self, input_bytes: int = 0) -> None:
        """Continue the checkpoint in progress, or start one if due, after a batch of `input_bytes`."""
        self._input_bytes += input_bytes
        is_within_budget = self._state_bytes <= max(_MIN_PACED_BYTES, _MAX_STATE_FRACTION * self._input_bytes)
        due_time = self._due_time + (0 if is_within_budget else _MAX_POSTPONEMENT_SECONDS)
        if not self._steps and not self._source.replaying and time.monotonic() >= due_time:
            self._steps = self._run_checkpoint()
        self._run_next_step()

    def complete_checkpoint(self, deadline: float) -> bool:
        """Complete the checkpoint in progress, or a new one. Return False if `deadline` passes."""
        if not self._steps and not self._source.replaying:
            self._steps = self._run_checkpoint()
        self._run_next_step()
        while self._steps and time.monotonic() < deadline:
            time.sleep(0.01)
            self._run_next_step()
        return not self._steps

    def _run_next_step(self) -> None:
        for writer in (*self._output_writers, self._state_writer):
            writer.send_pending_records()
        if self._steps and not next(self._steps, False):
            self._steps, self._due_time = None, time.monotonic() + self._interval_seconds

    def _run_checkpoint(self) -> Iterator[bool]:
        """Yield True whenever the next step has to wait."""
        commits = self._source.build_commits(self._pipeline.get_replay_start_us())
        records = self._encode_changed_state()
        yield from _wait_for_acknowledgement(self._output_writers)

        for key, value in records.items():
            self._state_writer.enqueue_record(value, key=key, partition=self._shard_index)
        yield from _wait_for_acknowledgement([self._state_writer])

        yield from self._commit_offsets(commits)

        if records:
            for partition, key in reversed(self._stored_keys):  # each manifest before its chunks
                self._state_writer.enqueue_record(None, key=key, partition=partition)
            self._stored_keys = [RecordKey(self._shard_index, key) for key in records]
            yield from _wait_for_acknowledgement([self._state_writer])

    def _encode_changed_state(self) -> dict[bytes, bytes]:
        """Begin a new epoch and return its records, or none if the state is that of the present epoch."""
        snapshots, self._input_bytes = self._pipeline.create_snapshots(), 0
        digest = b"".join(hashlib.sha256(data).digest() for data in snapshots.values())
        if digest == self._state_digest:
            return {}
        self._epoch, self._state_digest = secrets.token_hex(8), digest
        records = encode_snapshots(self._epoch, snapshots)
        self._state_bytes = sum(map(len, records.values()))
        return records

    def _commit_offsets(self, commits: Commits) -> Iterator[bool]:
        for partition, commit in commits.items():
            metadata = msgspec.structs.replace(CommitMetadata.parse_commit(commit), epoch=self._epoch)
            commits[partition] = metadata.build_commit(commit.offset)
        # The broker refuses a commit that names a deleted topic.
        while commits := {key: commit for key, commit in commits.items() if key in self._source.partitions}:
            try:
                self._lease.commit_offsets(commits)
            except KafkaError as error:
                log.warning("Cannot commit; will retry", extra={"error": repr(error)})
                retry_time = time.monotonic() + _COMMIT_RETRY_SECONDS
                while time.monotonic() < retry_time:
                    yield True
            else:
                return


def _wait_for_acknowledgement(writers: Sequence[TopicWriter]) -> Iterator[bool]:
    """Yield True until the broker has all the records that `writers` hold now."""
    counts = [writer.enqueued_count for writer in writers]
    while any(writer.acknowledged_count < count for writer, count in zip(writers, counts, strict=True)):
        yield True
