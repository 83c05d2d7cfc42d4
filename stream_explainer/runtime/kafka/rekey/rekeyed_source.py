"""The consumer side of `rekey`: a source whose watermark is that of the slowest sender."""

import time
from collections import Counter
from collections.abc import Collection
from dataclasses import replace

import msgspec
from kafka import TopicPartition

from stream_explainer.errors import UserError
from stream_explainer.runtime.kafka.client.commit_metadata import Commits
from stream_explainer.runtime.kafka.rekey import messages
from stream_explainer.runtime.kafka.source.kafka_source import KafkaSource
from stream_explainer.telemetry.batch import Batch, Messages, Rows

_HEARTBEAT_TIMEOUT_SECONDS = 30


class RekeyedSource:
    """Wraps `source` and decodes its records of `topic` into rows. Other topics pass through unchanged."""

    def __init__(self, source: KafkaSource, topic: str) -> None:
        self.status = replace(source.status)
        self._source, self._topic = source, topic
        # For each input partition of `rekey`: its watermark, and the monotonic time of its last update.
        self._progress: dict[str, tuple[int, float]] = {}
        self._last_heartbeat_at = time.monotonic()
        self._watermark_us = 0

    @property
    def replaying(self) -> bool:
        return self._source.replaying

    @property
    def partitions(self) -> Collection[TopicPartition]:
        return self._source.partitions

    def close(self) -> None:
        """Close the wrapped source."""
        self._source.close()

    def build_commits(self, oldest_needed_us: int) -> Commits:
        """Return commits that replay all rows from `oldest_needed_us` on."""
        return self._source.build_commits(oldest_needed_us)

    def poll_batch(self, wait_ms: int) -> Batch:
        """Return the next rows and the senders' minimum watermark, waiting up to `wait_ms` for records."""
        batch = self._source.poll_batch(wait_ms)
        parts = [part for part in batch.parts if isinstance(part, Messages) and part.topic != self._topic]
        blocks_by_columns: dict[tuple[str, ...], list[Rows]] = {}
        rejected: Counter[str] = Counter()
        for part in batch.parts:
            for value in part.values if isinstance(part, Messages) and part.topic == self._topic else ():
                try:
                    for rows in self._process_message(value or b""):
                        blocks_by_columns.setdefault(rows.columns, []).append(rows)
                except UserError:  # a subclass of ValueError
                    raise
                except msgspec.DecodeError, ValueError:
                    rejected["not_a_bundle"] += 1
        # An input partition that has not reported yet has the watermark 0, which retains the previous value.
        min_watermark_us = min((watermark_us for watermark_us, _ in self._progress.values()), default=0)
        self._watermark_us = min_watermark_us or self._watermark_us
        self._update_status()
        all_parts: list[Messages | Rows] = [*parts, *map(Rows.concatenate_parts, blocks_by_columns.values())]
        rejected += batch.rejected
        return replace(batch, parts=all_parts, watermark_us=self._watermark_us, rejected=rejected)

    def _process_message(self, value: bytes) -> list[Rows]:
        message = messages.decode_message(value)
        if message.version > messages.VERSION:
            raise UserError(
                f"{self._topic} has a message of version {message.version} from a newer `rekey`, and this "
                f"release reads up to {messages.VERSION}. Upgrade the daemons first."
            )
        blocks = message.decode_rows()
        if progress := message.progress:
            now = self._last_heartbeat_at = time.monotonic()
            known = self._progress | dict.fromkeys(progress.owned_partitions, (progress.watermark_us, now))
            self._progress = {name: known.get(name, (0, now)) for name in progress.source_partitions}
        return blocks

    def _update_status(self) -> None:
        cutoff = time.monotonic() - _HEARTBEAT_TIMEOUT_SECONDS
        timed_out = [name for name, (_, updated_at) in self._progress.items() if updated_at < cutoff]
        problem = self._source.status.problem
        if not problem and self._source.is_idle and (timed_out or self._last_heartbeat_at < cutoff):
            problem = f"no heartbeat from rekey for {', '.join(timed_out[:5]) or 'any partition'}"
        vars(self.status).update(vars(self._source.status), problem=problem, watermark_us=self._watermark_us)
