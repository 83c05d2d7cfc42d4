"""Divides the input's partitions into shards, each of which has all the rows of its nodes.

A key's partition is its hash modulo the topic's partition count. While the shard count divides every
partition count that a topic has ever had, a node stays in its shard, no matter when its producer learns of
added partitions. A group's shards can therefore merge, but never split.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import closing

from kafka import TopicPartition

from stream_explainer.runtime.config import Config
from stream_explainer.runtime.kafka.client.commit_metadata import CommitMetadata
from stream_explainer.runtime.kafka.client.factory import ClientFactory
from stream_explainer.runtime.kafka.client.offsets import fetch_commits
from stream_explainer.runtime.kafka.source.kafka_source import PartitionSelector
from stream_explainer.runtime.kafka.source.subscription import Subscription


class Sharding:
    """The shards of the topics in `subscription`, or of the `rekey` topic if `config` has one."""

    def __init__(self, subscription: Subscription, config: Config) -> None:
        self._subscription = subscription
        self._rekey_topic = config.rekey.topic if config.rekey else None
        self._shared_topics = [config.texts.topic] if config.texts else []  # every shard reads these in full
        self._shard_count = 0  # the greatest common divisor of all partition counts so far

    def includes_topic(self, topic: str) -> bool:
        """Return whether the daemon reads `topic`."""
        if topic in self._shared_topics:
            return True
        return topic == self._rekey_topic if self._rekey_topic else self._subscription.includes_topic(topic)

    def find_unmatched_patterns(self, topics: Collection[str]) -> list[str]:
        """Return the configured topics, patterns and samplers that match none of `topics`."""
        missing = [name for name in (self._rekey_topic, *self._shared_topics) if name and name not in topics]
        return missing + ([] if self._rekey_topic else self._subscription.find_unmatched_patterns(topics))

    def compute_max_shard_count(self, partitions: Iterable[TopicPartition]) -> int:
        """Return the shard count of a new group for `partitions`, or 0 if none of them is telemetry."""
        counts = Counter(partition.topic for partition in partitions if not self._is_shared(partition))
        is_keyed = self._rekey_topic or all(map(self._subscription.is_keyed, counts))
        return math.gcd(*counts.values()) if is_keyed else 1

    def load_shard_count(self, clients: ClientFactory, partitions: Collection[TopicPartition]) -> None:
        """Restore the group's previous shard count from its commits for `partitions`."""
        if self.compute_max_shard_count(partitions) > 1:
            with closing(clients.create_consumer(group_id=clients.settings.group_id)) as consumer:
                commits = fetch_commits(consumer, (key for key in partitions if not self._is_shared(key)))
            counts = (CommitMetadata.parse_commit(commit).shard_count for commit in commits.values())
            self._shard_count = math.gcd(self._shard_count, *counts)

    def update_shard_count(self, partitions: Iterable[TopicPartition]) -> int:
        """Return the shard count, given `partitions` and all partition counts seen or loaded before."""
        self._shard_count = math.gcd(self._shard_count, self.compute_max_shard_count(partitions))
        return self._shard_count or 1

    def build_selector(self, shard_index: int, shard_count: int) -> PartitionSelector:
        """Return the selector for shard `shard_index` of `shard_count`. Shard 0 commits the shared topics."""
        needs_keys = shard_count > 1 and not self._rekey_topic

        def is_owned(partition: TopicPartition) -> bool:
            return (0 if self._is_shared(partition) else partition.partition % shard_count) == shard_index

        return PartitionSelector(
            is_owned=is_owned,
            is_shared=self._is_shared,
            starts_at_end=lambda partition: self._subscription.starts_at_end(partition.topic),
            get_shard_count=lambda: self._shard_count,
            allows_timestamp_jumps=lambda partition: partition.topic == self._rekey_topic,
            requires_key=lambda partition: needs_keys and not self._is_shared(partition),
        )

    def _is_shared(self, partition: TopicPartition) -> bool:
        return partition.topic in self._shared_topics
