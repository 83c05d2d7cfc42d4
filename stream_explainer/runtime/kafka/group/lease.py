"""Consumer group membership, used only to assign ownership. Other consumers read the records."""

from collections.abc import Collection, Iterable
from itertools import count

from kafka import ConsumerRebalanceListener, TopicPartition
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from stream_explainer.runtime.kafka.client.commit_metadata import Commits
from stream_explainer.runtime.kafka.client.factory import TIMEOUT_MS, ClientFactory
from stream_explainer.runtime.kafka.client.offsets import fetch_commits

_JOIN_TIMEOUT_MS = 500


class GroupLease(ConsumerRebalanceListener):
    """A member of the group `group_id`, subscribed to `topics`.

    If the topics change, create a new lease: kafka-python can lose a rejoin that a metadata update triggers.
    """

    def __init__(self, clients: ClientFactory, group_id: str, topics: Collection[str]) -> None:
        settings = clients.settings
        self._terms: dict[TopicPartition, int] = {}
        self._term_counter = count()
        self._generation = 0
        self._is_stable = False
        self._consumer = clients.create_consumer(
            group_id=group_id,
            auto_offset_reset="latest",
            metadata_max_age_ms=3000,  # so that added partitions are assigned promptly
            session_timeout_ms=round(settings.session_timeout_seconds * 1000),
            heartbeat_interval_ms=round(settings.session_timeout_seconds * 100),
            max_poll_interval_ms=round(settings.max_poll_interval_seconds * 1000),
            partition_assignment_strategy=[StickyPartitionAssignor],
        )
        self._consumer.subscribe(sorted(topics), listener=self)

    def poll_assignment(self) -> dict[TopicPartition, int] | None:
        """Return the term of each assigned partition, or None during a rebalance.

        A term changes if another member may have owned the partition since the last assignment.
        """
        self._consumer.poll(timeout_ms=0 if self._is_stable else _JOIN_TIMEOUT_MS)
        return self._terms if self._is_stable else None

    def fetch_commits(self, partitions: Iterable[TopicPartition]) -> Commits:
        """Return the group's commits for `partitions`."""
        return fetch_commits(self._consumer, partitions)

    def commit_offsets(self, commits: Commits) -> None:
        """Commit `commits`. Raises KafkaError if this member has been evicted from the group."""
        self._consumer.commit(commits, timeout_ms=TIMEOUT_MS)

    def close(self) -> None:
        """Leave the group without committing."""
        self._consumer.close(autocommit=False, timeout_ms=TIMEOUT_MS)

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self._is_stable = False

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        generation = self._consumer.group_metadata().generation_id
        retained_terms = self._terms if generation - self._generation in (0, 1) else {}
        self._terms = {key: retained_terms.get(key, next(self._term_counter)) for key in assigned}
        self._generation, self._is_stable = generation, True
