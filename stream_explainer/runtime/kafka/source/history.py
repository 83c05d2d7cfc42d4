"""Reads ranges of record time from Kafka by seeking. It joins no group and commits nothing."""

import contextlib
import re
import time
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache

from kafka import KafkaConsumer
from kafka.errors import KafkaError, KafkaTimeoutError, OffsetOutOfRangeError

from stream_explainer.errors import UserError
from stream_explainer.runtime.config import Config
from stream_explainer.runtime.kafka.client.factory import ClientFactory
from stream_explainer.runtime.kafka.client.offsets import (
    Offsets,
    fetch_end_offsets,
    fetch_offsets_at,
    list_partitions,
)
from stream_explainer.runtime.kafka.client.record_batches import enable_record_batches
from stream_explainer.runtime.kafka.source.subscription import Subscription
from stream_explainer.telemetry.batch import Batch, Messages
from stream_explainer.telemetry.name_resolution import parse_sampler_name
from stream_explainer.time_conversion import SECOND_US, format_rfc3339
from stream_explainer.training.history.read_plan import PROBE_RECORD_COUNT, TimeRange

_TIMEOUT_SECONDS = 30
_LDMS_TOPIC = re.compile(r".+_[0-9a-f]{7}")
_MAX_LISTED_TOPICS = 10
_MAX_FETCHES_PER_POLL = 4  # a fetch has up to 1 MiB, and may decompress to 30 times that


@contextlib.contextmanager
def open_consumer(config: Config) -> Iterator[KafkaConsumer]:
    """Yield a consumer without a group for `config.kafka`. A KafkaError in the block becomes a UserError."""
    if not config.kafka:
        raise UserError(
            "Name telemetry files, or give -c a config that has `kafka: {bootstrap_servers: HOST:9092}`."
        )
    try:
        consumer = ClientFactory(config.kafka).create_consumer(fetch_max_bytes=2**24)
        with contextlib.closing(consumer):
            yield consumer
    except KafkaError as error:
        raise UserError(
            f"Cannot read from Kafka at {config.kafka.bootstrap_servers} ({type(error).__name__}). "
            "Check that it is up, and that the config's user may describe and read the topics."
        ) from error


def find_telemetry_topics(
    consumer: KafkaConsumer, config: Config, samplers: Collection[str] = ()
) -> list[str]:
    """Return the topics that `config` names, or else those with LDMS names or named after `samplers`.

    Raises UserError if there are none.
    """
    topics = sorted(consumer.topics())
    ldms_samplers = {parse_sampler_name(topic) for topic in topics if _LDMS_TOPIC.fullmatch(topic)}
    input_config = config.build_input_config()
    subscription = Subscription(input_config, {*samplers, *ldms_samplers}, config.reserved_topics)
    if selected := list(filter(subscription.includes_topic, topics)):
        return selected
    listed = ", ".join(topics[:_MAX_LISTED_TOPICS]) + ", ..." * (len(topics) > _MAX_LISTED_TOPICS)
    raise UserError(f"No topic is named as telemetry. The broker has: {listed or 'none'}. Set input.topics.")


class KafkaHistory:
    """A `TelemetryHistory` of the records that `topics` hold at construction, within `limits`.

    `time_range` is `limits` narrowed to those records. `on_progress` receives the fraction that is read.
    """

    def __init__(
        self,
        consumer: KafkaConsumer,
        topics: Sequence[str],
        limits: TimeRange,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> None:
        self._consumer, self._topics, self._on_progress = enable_record_batches(consumer), topics, on_progress
        partitions = list_partitions(consumer, topics)
        consumer.assign(partitions)  # the consumer drops the leader metadata of unassigned partitions
        consumer.pause(*partitions)
        self._end_offsets = fetch_end_offsets(consumer, partitions)
        for partition, end_offset in self._end_offsets.items():
            consumer.seek(partition, end_offset)
        self._get_cached_offsets = lru_cache(64)(self._fetch_offsets)
        self._limit_us = limits[1]
        start_us, end_position = self.locate_time(limits[0])[1], self.locate_time(self._limit_us)[0]
        times_us = range(start_us, self._limit_us, SECOND_US)
        seconds = bisect_left(times_us, end_position, key=lambda time_us: self.locate_time(time_us)[0])
        self.time_range: TimeRange = start_us, min(start_us + seconds * SECOND_US, self._limit_us)

    def require_records(self) -> None:
        """Raise UserError if `time_range` has no record."""
        if self.time_range[0] >= self.time_range[1]:
            oldest_us = self._fetch_offsets(0)[1]
            hint = f"The oldest is from {format_rfc3339(oldest_us)}. " if oldest_us else ""
            raise UserError(
                f"{', '.join(self._topics)} have no record in that time. {hint}Check the range, or use files."
            )

    def locate_time(self, time_us: int) -> tuple[int, int]:
        """Return the sum of the partitions' offsets at `time_us`, and the timestamp of the next record."""
        offsets, next_timestamp_us = self._get_cached_offsets(time_us)
        return sum(offsets.values()), min(next_timestamp_us or self._limit_us, self._limit_us)

    def open_probe_streams(self) -> Iterator[Iterator[Batch]]:
        """Yield, for each topic, batches of up to `PROBE_RECORD_COUNT` of its first records."""
        (start_offsets, _), (end_offsets, _) = map(self._get_cached_offsets, self.time_range)
        for topic in self._topics:
            topic_starts = {key: offset for key, offset in start_offsets.items() if key.topic == topic}
            # Read equally from all partitions, since a node's successive rows are spread over them.
            topic_ends = {
                partition: min(end_offsets[partition], offset + PROBE_RECORD_COUNT // len(topic_starts))
                for partition, offset in topic_starts.items()
            }
            yield self._read_offsets(topic_starts, topic_ends)

    def read_ranges(self, time_ranges: Sequence[TimeRange]) -> Iterator[Batch]:
        """Yield the records in `time_ranges`, one range after another."""
        offset_ranges = [
            [fetch_offsets_at(self._consumer, self._end_offsets, time_us) for time_us in time_range]
            for time_range in time_ranges
        ]
        total_count = sum(sum(ends.values()) - sum(starts.values()) for starts, ends in offset_ranges)
        read_count = 0
        for start_offsets, end_offsets in offset_ranges:
            for batch in self._read_offsets(start_offsets, end_offsets):
                yield batch
                read_count += sum(map(len, batch.parts))
                self._on_progress(read_count / max(total_count, read_count))

    def _fetch_offsets(self, time_us: int) -> tuple[Offsets, int | None]:
        """Return each partition's first offset from `time_us` on, and those records' minimum timestamp."""
        response = self._consumer.offsets_for_times(
            dict.fromkeys(self._end_offsets, -(-time_us // 1000)), timeout_ms=1000 * _TIMEOUT_SECONDS
        )
        matches = {
            key: match for key, match in response.items() if match and match.offset < self._end_offsets[key]
        }
        offsets = self._end_offsets | {partition: match.offset for partition, match in matches.items()}
        return offsets, min((match.timestamp * 1000 for match in matches.values()), default=None)

    def _read_offsets(self, start_offsets: Offsets, end_offsets: Offsets) -> Iterator[Batch]:
        consumer = self._consumer
        unread = {partition for partition, offset in start_offsets.items() if offset < end_offsets[partition]}
        if not unread:
            return
        consumer.pause(*self._end_offsets)
        consumer.resume(*unread)
        for partition in unread:
            consumer.seek(partition, start_offsets[partition])
        progressed_at = time.monotonic()
        while unread:
            parts = list(self._fetch_messages(end_offsets))
            # Transaction markers and compaction advance a position without records.
            done = {key for key in unread if (consumer.position(key, timeout_ms=0) or 0) >= end_offsets[key]}
            consumer.pause(*done)
            unread -= done
            if parts:
                yield Batch(parts, 0)
            if parts or done:
                progressed_at = time.monotonic()
            elif time.monotonic() - progressed_at > _TIMEOUT_SECONDS:
                raise KafkaTimeoutError(f"no records from {min(unread)} in {_TIMEOUT_SECONDS} s")

    def _fetch_messages(self, end_offsets: Offsets) -> Iterable[Messages]:
        try:
            fetched = self._consumer.poll(timeout_ms=200, max_records=_MAX_FETCHES_PER_POLL)
        except OffsetOutOfRangeError as error:  # retention has deleted the start of the range
            self._consumer.seek_to_beginning(*error.args[0])
            return
        for partition, record_batches in fetched.items():
            for records in record_batches:
                if records.offset >= end_offsets[partition]:
                    records = records.select_records(records.offsets < end_offsets[partition])
                if records.values:
                    yield Messages(partition.topic, records.values, records.timestamps_us)
