"""Reading the compacted topic that holds the pipeline's state, so that the daemon needs no disk."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

from kafka.errors import KafkaTimeoutError

from stream_explainer.incidents.state import NodeState, decode_node_states
from stream_explainer.pipeline.stages.tracking import TrackingStage
from stream_explainer.runtime.kafka.client.factory import TIMEOUT_MS, ClientFactory
from stream_explainer.runtime.kafka.client.offsets import fetch_end_offsets, list_partitions
from stream_explainer.runtime.kafka.group.snapshot_records import StoredState


def load_shard_state(clients: ClientFactory, topic: str, shard_index: int, shard_count: int) -> StoredState:
    """Return the records of one of `shard_count` shards, with those of the shards that merged into it."""
    records = read_to_end(clients, topic, lambda partition: partition % shard_count == shard_index)
    return StoredState(topic, ((record.partition, record.key, record.value) for record in records))


def load_node_states(clients: ClientFactory, topic: str) -> dict[str, NodeState]:
    """Return the newest incident state of the nodes of all shards."""
    name = TrackingStage.state_name
    states: dict[str, NodeState] = {}
    for snapshots in load_shard_state(clients, topic, 0, 1).select_snapshots(names=[name]):
        states |= decode_node_states(snapshots[name])
    return states


def read_to_end(
    clients: ClientFactory, topic: str, includes_partition: Callable[[int], bool] = lambda partition: True
) -> Iterator[Any]:
    """Yield every record that `topic` holds now, in the partitions that `includes_partition` accepts."""
    with closing(clients.create_consumer(auto_offset_reset="earliest")) as consumer:
        partitions = [
            entry for entry in list_partitions(consumer, [topic]) if includes_partition(entry.partition)
        ]
        if not partitions:
            raise KafkaTimeoutError(f"the topic {topic} has no partitions yet")
        consumer.assign(partitions)
        ends = fetch_end_offsets(consumer, partitions)
        last_record_time = time.monotonic()
        while any(
            (consumer.position(partition, timeout_ms=TIMEOUT_MS) or 0) < ends[partition] for partition in ends
        ):
            for records in consumer.poll(timeout_ms=200).values():
                yield from records
                last_record_time = time.monotonic()
            if time.monotonic() - last_record_time > 2 * TIMEOUT_MS / 1000:
                raise KafkaTimeoutError(f"the topic {topic} cannot be read to its end")
