"""Checks of the topics that the daemon writes, its consumer groups, and its permissions on both."""

import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from kafka import KafkaAdminClient, TopicPartition
from kafka.admin import ConfigResource
from kafka.errors import BrokerResponseError, CoordinatorNotAvailableError, GroupAuthorizationFailedError

from stream_explainer.message_formatting import format_count, format_sorted_list
from stream_explainer.runtime.config import Config, KafkaConfig
from stream_explainer.runtime.doctor.admin_commands import AdminCommandFormatter
from stream_explainer.runtime.doctor.check_results import CheckResult, build_acl_result
from stream_explainer.runtime.kafka.client import topics

_REQUIRED_TOPIC_OPERATIONS = ("Read", "Write", "DescribeConfigs")
_COORDINATOR_TIMEOUT_SECONDS = 15


class BrokerChecker:
    """Checks `config` against the cluster metadata that `admin` returns at construction.

    `addresses` lists the brokers as HOST:PORT, and `topics` maps each visible topic to its description.
    """

    def __init__(self, admin: KafkaAdminClient, config: Config, kafka_config: KafkaConfig) -> None:
        self.commands = AdminCommandFormatter(kafka_config)
        self._groups = [kafka_config.group_id, *([kafka_config.rekey_group] if config.rekey else [])]
        self._admin, self._config = admin, config
        self.addresses = [f"{node['host']}:{node['port']}" for node in admin.describe_cluster()["brokers"]]
        self.topics: dict[str, Any] = {topic["name"]: topic for topic in admin.describe_topics()}

    def is_authorized(self, topic: str, operation: str) -> bool:
        """Return whether this user may perform `operation`, such as "READ", on the visible `topic`."""
        return _is_operation_authorized(self.topics[topic], operation)

    def is_offline(self, topic: str) -> bool:
        """Return whether any partition of `topic` has no leader."""
        return any(partition["leader_id"] < 0 for partition in self.topics[topic]["partitions"])

    def list_partitions(self, names: Iterable[str]) -> list[TopicPartition]:
        """Return all partitions of the topics `names`."""
        return [
            TopicPartition(topic, partition["partition_index"])
            for topic in names
            for partition in self.topics[topic]["partitions"]
        ]

    def check_groups(self) -> list[CheckResult]:
        """Check that each consumer group may be joined, and that no other program uses it."""
        return list(map(self._check_group, self._groups))

    def check_topics(self, shard_count: int) -> Iterator[CheckResult]:
        """Check that the topics written by a group of `shard_count` shards are usable or can be created."""
        output_topic, state_topic = self._config.output.topic, self._config.state_topic
        if output_topic == state_topic:
            fix = "Remove output.state_topic, or give it another name."
            yield CheckResult(
                "problem", "topics", f"{output_topic} is both the output and the state topic.", fix
            )
            return
        daemon_specs = topics.build_daemon_topics(self._config, shard_count)
        for topic, topic_spec in (daemon_specs | topics.build_rekey_topics(self._config)).items():
            yield from self._check_topic(topic, topic_spec)
        if (
            state_topic in self.topics
            and len(self.list_partitions([state_topic])) < shard_count
            and not self.is_authorized(state_topic, "ALTER")
        ):
            text = (
                f"{state_topic} needs a partition for each of {shard_count} shards, "
                "and this user may not add any."
            )
            command = self.commands.format_add_partitions(state_topic, shard_count)
            yield CheckResult("problem", "topics", text, "Have them added:", (command,))
        for topic, topic_spec in topics.build_dead_letter_topics(self._config).items():
            for result in self._check_topic(topic, topic_spec):
                text = f"{result.text} Rejected messages will be counted but not kept."
                yield replace(result, level="note", text=text) if result.level == "problem" else result

    def _check_topic(self, topic: str, topic_spec: topics.TopicSpec) -> list[CheckResult]:
        results = (
            self._check_existing_topic(topic)
            if topic in self.topics
            else self._check_absent_topic(topic, topic_spec)
        )
        return list(results) or [CheckResult("ok", "topics", f"{topic} is ready.")]

    def _check_absent_topic(self, topic: str, topic_spec: topics.TopicSpec) -> Iterator[CheckResult]:
        topic_spec = topics.adapt_to_cluster(self._admin, topic, topic_spec)
        try:
            self._admin.create_topics({topic: topic_spec}, validate_only=True)
        except BrokerResponseError as error:
            yield CheckResult(
                "problem",
                "topics",
                f"{topic} does not exist or is hidden from this user, and the broker refuses to create it "
                f"({type(error).__name__}).",
                "Have an administrator create it and grant its use:",
                (self.commands.format_create_topic(topic, topic_spec), self._format_topic_acl(topic)),
            )
        else:
            yield CheckResult("ok", "topics", f"{topic} does not exist yet; the daemon will create it.")

    def _check_existing_topic(self, topic: str) -> Iterator[CheckResult]:
        if denied_operations := [
            name for name in ("read", "write") if not self.is_authorized(topic, name.upper())
        ]:
            text = f"This user may not {' or '.join(denied_operations)} {topic}."
            yield build_acl_result("topics", text, self._format_topic_acl(topic))
        if len(self.addresses) > 1 and any(
            len(partition["replica_nodes"]) < 2 for partition in self.topics[topic]["partitions"]
        ):
            text = f"{topic} has no second replica, so it is lost with the broker that holds it."
            yield CheckResult(
                "note", "topics", text, "Have replicas added with kafka-reassign-partitions.sh."
            )
        if not self.is_authorized(topic, "DESCRIBE_CONFIGS"):
            if not denied_operations:
                text = f"This user may not see the settings of {topic}, so they were not checked."
                yield build_acl_result("topics", text, self._format_topic_acl(topic), "note")
            return
        response = self._admin.describe_configs([ConfigResource("topic", topic)], config_filter="all")
        settings = {name: entry["value"] for name, entry in response["topic"][topic].items()}
        yield from self._check_cleanup_policy(
            topic, settings["cleanup.policy"], int(settings["retention.ms"])
        )

    def _check_cleanup_policy(self, topic: str, policy: str, retention_ms: int) -> Iterator[CheckResult]:
        page_days, page_retention_ms = self._config.page.days, topics.get_page_retention_ms(self._config)
        if topic == self._config.state_topic:
            if policy != "compact":
                yield CheckResult(
                    "problem",
                    "topics",
                    f"The state topic {topic} has cleanup.policy={policy}, so the broker deletes the state "
                    "of incidents that are still open.",
                    "Make it compacted, and only that:",
                    (self.commands.format_alter_config(topic, "cleanup.policy=compact"),),
                )
        elif "compact" in policy:
            yield CheckResult(
                "problem",
                "topics",
                f"The output topic {topic} is compacted, so the broker keeps only each node's last record.",
                "Have it keep records by age:",
                (self.commands.format_alter_config(topic, "cleanup.policy=delete"),),
            )
        elif topic == self._config.output.topic and 0 <= retention_ms < page_retention_ms:
            yield CheckResult(
                "note",
                "topics",
                f"{topic} keeps events for {retention_ms / 3_600_000:.3g} h, so after a restart the page "
                f"shows less than its {page_days:g} days.",
                "Lower page.days, or keep them longer:",
                (self.commands.format_alter_config(topic, f"retention.ms={page_retention_ms}"),),
            )

    def _check_group(self, group: str) -> CheckResult:
        if (description := self._describe_group(group)) is None:
            fix = "Start the brokers that are down. With under 3, lower offsets.topic.replication.factor."
            return CheckResult("problem", "group", "The broker has no coordinator for consumer groups.", fix)
        if "Authorization" in str(description.get("error")) or not _is_operation_authorized(
            description, "READ"
        ):
            acl_command = self.commands.format_add_acl(["Read"], "group", group)
            return build_acl_result("group", f"This user may not join {group}.", acl_command)
        members = description["members"]
        if other_client_ids := {member["client_id"] for member in members} - {"stream-explainer"}:
            text = f"Other programs are in the group {group}: {format_sorted_list(other_client_ids)}."
            return CheckResult("problem", "group", text, "Give the daemon a dedicated kafka.group_id.")
        return CheckResult("ok", "group", f"{group} has {format_count(len(members), 'daemon')} running.")

    def _describe_group(self, group: str) -> dict[str, Any] | None:
        """Return the description of `group`, or None if no coordinator is available before the timeout.

        A broker that has never had a group must first create its offsets topic.
        """
        deadline = time.monotonic() + _COORDINATOR_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            try:
                description = self._admin.describe_groups([group])[group]
                if "Coordinator" not in str(description["error"]):
                    return description
            except GroupAuthorizationFailedError:
                return {"authorized_operations": []}
            except CoordinatorNotAvailableError:
                pass
            time.sleep(0.2)
        return None

    def _format_topic_acl(self, topic: str) -> str:
        return self.commands.format_add_acl(_REQUIRED_TOPIC_OPERATIONS, "topic", topic)


def _is_operation_authorized(description: Mapping[str, Any], operation: str) -> bool:
    """Return whether `description` allows `operation`, or True if the broker does not report that."""
    operations = description.get("authorized_operations")
    return operations is None or operation in operations
