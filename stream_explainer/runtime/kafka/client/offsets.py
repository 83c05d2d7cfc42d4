"""Queries for partitions, end offsets, offsets by timestamp and committed offsets.

In a request for several partitions, kafka-python omits one whose leader is unknown. In a request for that
partition alone, it waits for the leader. Treating an omitted partition as exhausted would skip records.
"""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
from kafka import KafkaConsumer, TopicPartition
from numpy.typing import ArrayLike

from stream_explainer.runtime.kafka.client.commit_metadata import Commits
from stream_explainer.runtime.kafka.client.factory import TIMEOUT_MS

type Offsets = dict[TopicPartition, int]


def list_partitions(consumer: KafkaConsumer, topics: Iterable[str]) -> list[TopicPartition]:
    """Return all partitions of `topics`."""
    return [
        TopicPartition(topic, index) for topic in topics for index in consumer.partitions_for_topic(topic)
    ]


def fetch_commits(consumer: KafkaConsumer, partitions: Iterable[TopicPartition]) -> Commits:
    """Return the commits that the group of `consumer` has for `partitions`. It need not have joined."""
    commits = {partition: consumer.committed(partition, True, TIMEOUT_MS) for partition in partitions}
    return {partition: commit for partition, commit in commits.items() if commit}


def fetch_end_offsets(consumer: KafkaConsumer, partitions: Collection[TopicPartition]) -> Offsets:
    """Return the end offset of every one of `partitions`."""
    try:
        end_offsets = consumer.end_offsets(list(partitions), timeout_ms=TIMEOUT_MS)
    except KeyError:
        end_offsets = {}
    for partition in set(partitions) - end_offsets.keys():
        end_offsets |= consumer.end_offsets([partition], timeout_ms=TIMEOUT_MS)
    return end_offsets


def fetch_offsets_at(
    consumer: KafkaConsumer, end_offsets: Mapping[TopicPartition, int], timestamp_us: int
) -> Offsets:
    """Return each partition's first offset at or after `timestamp_us`, at most its value in `end_offsets`."""
    timestamp_ms, offsets = max(0, -(-timestamp_us // 1000)), dict(end_offsets)
    response = consumer.offsets_for_times(dict.fromkeys(end_offsets, timestamp_ms), timeout_ms=TIMEOUT_MS)
    for partition, match in response.items():
        single_request = {partition: timestamp_ms}
        if match := match or consumer.offsets_for_times(single_request, timeout_ms=TIMEOUT_MS)[partition]:
            offsets[partition] = min(match.offset, end_offsets[partition])
    return offsets


def convert_record_timestamps(timestamps_ms: ArrayLike) -> np.ndarray:
    """Return `timestamps_ms` as int64 microseconds, clipped: -1 means none, and producers set any value."""
    return np.asarray(timestamps_ms, np.int64).clip(0, 10**14) * 1000
