"""Command lines of Kafka's administration tools, for an administrator to run. They contain no secret."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from stream_explainer.runtime.config import KafkaConfig


class AdminCommandFormatter:
    """Formats commands for the brokers and the principal of `kafka_config`."""

    def __init__(self, kafka_config: KafkaConfig) -> None:
        self._connection_options = ["--bootstrap-server", ",".join(kafka_config.servers)]
        self._principal = "ANONYMOUS"
        if kafka_config.security_protocol != "PLAINTEXT":
            self._connection_options += ["--command-config", "admin.properties"]
            self._principal = kafka_config.sasl_plain_username or "YOUR_PRINCIPAL"

    def format_create_topic(self, topic: str, topic_spec: Mapping[str, Any]) -> str:
        """Return the command that creates `topic` from `topic_spec`, in the admin client's format."""
        options = ["--create", "--topic", topic]
        if partition_count := topic_spec.get("num_partitions"):
            options += ["--partitions", str(partition_count)]
        options += ["--replication-factor", str(topic_spec["replication_factor"])]
        for name, value in topic_spec["configs"].items():
            options += ["--config", f"{name}={value}"]
        return self._format_command("kafka-topics.sh", *options)

    def format_add_partitions(self, topic: str, partition_count: int) -> str:
        """Return the command that grows `topic` to `partition_count` partitions."""
        options = "--alter", "--topic", topic, "--partitions", str(partition_count)
        return self._format_command("kafka-topics.sh", *options)

    def format_alter_config(self, topic: str, setting: str) -> str:
        """Return the command that applies `setting`, written NAME=VALUE, to `topic`."""
        entity = "--entity-type", "topics", "--entity-name", topic
        return self._format_command("kafka-configs.sh", "--alter", *entity, "--add-config", setting)

    def format_add_acl(
        self,
        operations: Iterable[str],
        resource_type: Literal["topic", "group"],
        *names: str,
        prefixed: bool = False,
    ) -> str:
        """Return the command that allows `operations` on the resources `names`, or on those prefixes."""
        options = ["--add", "--allow-principal", f"User:{self._principal}"]
        for operation in operations:
            options += ["--operation", operation]
        for name in names:
            options += [f"--{resource_type}", name]
        if prefixed:
            options += ["--resource-pattern-type", "prefixed"]
        return self._format_command("kafka-acls.sh", *options)

    def _format_command(self, tool: str, *options: str) -> str:
        return shlex.join([tool, *self._connection_options, *options])
