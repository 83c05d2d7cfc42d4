"""Specifies the topics that this product writes, and creates those that are missing."""

import logging
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from kafka import KafkaAdminClient
from kafka.errors import (
    ClusterAuthorizationFailedError,
    InvalidPartitionsError,
    PolicyViolationError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
)

from stream_explainer.errors import UserError
from stream_explainer.runtime.config import Config
from stream_explainer.runtime.kafka.client.factory import ClientFactory

log = logging.getLogger(__name__)

type TopicSpec = dict[str, Any]
"""A topic's options, in the format of `KafkaAdminClient.create_topics`."""

_PERMISSION_ERRORS = TopicAuthorizationFailedError, ClusterAuthorizationFailedError, PolicyViolationError
_REPLICA_COUNT = 3
_HOUR_MS = 3_600_000
_DELETE_POLICY = {"cleanup.policy": "delete"}  # overrides the broker's default


def build_daemon_topics(config: Config, shard_count: int) -> dict[str, TopicSpec]:
    """Return the output topics and the state topic, which has `shard_count` partitions, by name."""
    # Start-up reads the whole state topic. Its active segment is never compacted, and every checkpoint adds
    # tombstones, so both are limited.
    compacted = {
        "cleanup.policy": "compact",
        "segment.bytes": str(32 * 2**20),
        "segment.ms": str(_HOUR_MS),
        "delete.retention.ms": str(_HOUR_MS),
    }
    return {
        config.output.topic: {
            "configs": _DELETE_POLICY | {"retention.ms": str(get_page_retention_ms(config))}
        },
        config.state_topic: {"num_partitions": shard_count, "configs": compacted},
        **({config.texts.output_topic: {"configs": _DELETE_POLICY}} if config.texts else {}),
    }


def build_dead_letter_topics(config: Config) -> dict[str, TopicSpec]:
    """Return the dead-letter topic by name, or nothing if `config` disables it."""
    topic = {config.dead_letter_topic: {"num_partitions": 1, "configs": _DELETE_POLICY}}
    return topic if config.output.dead_letters_per_second else {}


def build_rekey_topics(config: Config) -> dict[str, TopicSpec]:
    """Return the output topic of `rekey` by name, or nothing if `config` has no `rekey` section."""
    configs = _DELETE_POLICY | {"message.timestamp.type": "CreateTime"}  # daemons seek by these timestamps
    rekey = config.rekey
    return {rekey.topic: {"num_partitions": rekey.partitions, "configs": configs}} if rekey else {}


def get_page_retention_ms(config: Config) -> int:
    """Return how far back the incident page reads the output topic."""
    return round(config.page.days * 86_400_000)


def adapt_to_cluster(admin: KafkaAdminClient, name: str, spec: TopicSpec) -> TopicSpec:
    """Return `spec` for the topic `name` with up to 3 replicas, since Kafka's default is 1.

    Where the cluster's defaults give more replicas or a longer retention, they take precedence.
    """
    defaults = admin.create_topics({name: {}}, validate_only=True, raise_errors=False)["topics"][0]
    replica_count = min(_REPLICA_COUNT, len(admin.describe_cluster()["brokers"]))
    configs = dict(spec["configs"])
    default_retention = defaults.get("configs", {}).get("retention.ms")
    required_ms = configs.get("retention.ms")
    if default_retention and required_ms and not 0 <= int(default_retention["value"]) < int(required_ms):
        del configs["retention.ms"]
    replica_count = max(replica_count, defaults.get("replication_factor") or 0)
    return spec | {"replication_factor": replica_count, "configs": configs}


def create_missing_topics(clients: ClientFactory, topics: Mapping[str, TopicSpec]) -> None:
    """Create those of `topics` that do not exist. Raises UserError if the broker denies that."""
    with closing(clients.create_admin()) as admin:
        for name in sorted(topics.keys() - set(admin.list_topics())):
            try:
                admin.create_topics(
                    {name: adapt_to_cluster(admin, name, topics[name])}, wait_for_metadata=True
                )
                log.info("Created a topic", extra={"topic": name})
            except TopicAlreadyExistsError:
                pass
            except _PERMISSION_ERRORS as error:
                raise UserError(
                    f"The broker refuses to create the topic {name} ({type(error).__name__}). "
                    "`stream-explainer doctor` prints the commands that an administrator must run."
                ) from error


def ensure_partition_count(clients: ClientFactory, topic: str, partition_count: int) -> None:
    """Extend `topic` to at least `partition_count` partitions. Raises UserError if the broker denies that."""
    with closing(clients.create_admin()) as admin:
        if len(admin.describe_topics([topic])[0]["partitions"]) >= partition_count:
            return
        try:
            admin.create_partitions({topic: partition_count})
        except InvalidPartitionsError:  # another daemon has already added them
            pass
        except _PERMISSION_ERRORS as error:
            raise UserError(
                f"The broker refuses to add partitions to {topic}. It needs {partition_count}."
            ) from error
