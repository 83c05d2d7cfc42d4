"""The changes to kafka-python apply to this product's clients only."""

import ast
import subprocess
import sys
from contextlib import closing

from kafka import KafkaConsumer, TopicPartition, codec
from kafka.consumer.fetcher import Fetcher

from stream_explainer.runtime.config import KafkaConfig
from stream_explainer.runtime.kafka.client.factory import ClientFactory
from stream_explainer.runtime.kafka.client.record_batches import enable_record_batches
from tests.services import ROOT, wait_until

VALUE = b"x" * 300_000
PUBLIC_MODULES = {
    "kafka",
    "kafka.admin",
    "kafka.errors",
    "kafka.partitioner",
    "kafka.coordinator.assignors.sticky.sticky_assignor",
}
IMPORT_CHECK = """
import sys, kafka, kafka.net.transport

def list_attributes():
    modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "kafka"]
    classes = [value for module in modules for value in vars(module).values() if isinstance(value, type)]
    return {(owner, name): value for owner in modules + classes for name, value in vars(owner).items()}

before = list_attributes()
from stream_explainer.runtime.kafka.client import factory, record_batches
after = list_attributes()
assert not (changed := [key for key, value in before.items() if after[key] is not value]), changed
"""


def send_value(site, **topic_configs):
    site.create_topics(["meminfo"], **topic_configs)
    site.send_records([{"topic": "meminfo", "key": None, "partition": 0, "timestamp_ms": 1, "value": VALUE}])


def poll_first_record(site, consumer):
    partition = TopicPartition(site.get_topic_name("meminfo"), 0)
    consumer.assign([partition])
    consumer.seek(partition, 0)
    return wait_until(lambda: consumer.poll(timeout_ms=200), "a record")[partition][0]


def list_read_overrides(consumer):
    """Return, for each open connection of `consumer`, whether its transport's read method is replaced."""
    transports = [connection.transport for connection in consumer._client._manager._conns.values()]
    return ["_sock_recv" in vars(transport) for transport in transports if transport]


def test_import_patches_nothing():
    result = subprocess.run([sys.executable, "-c", IMPORT_CHECK], capture_output=True, text=True, cwd=ROOT)
    assert result.returncode == 0, result.stderr


def test_other_consumer_is_unmodified(site):
    send_value(site)
    clients = ClientFactory(KafkaConfig(bootstrap_servers=site.address))
    with (
        closing(enable_record_batches(clients.create_consumer())) as product_consumer,
        closing(KafkaConsumer(bootstrap_servers=site.address)) as other_consumer,
    ):
        assert poll_first_record(site, product_consumer).values == [VALUE]
        assert poll_first_record(site, other_consumer).value == VALUE
        assert set(list_read_overrides(product_consumer)) == {True}
        assert set(list_read_overrides(other_consumer)) == {False}
        assert other_consumer._fetcher.PartitionRecords is Fetcher.PartitionRecords


def test_zstd_topic_needs_no_zstandard_package(site, monkeypatch):
    monkeypatch.setattr(codec, "zstd", None)
    send_value(site, **{"compression.type": "zstd"})
    clients = ClientFactory(KafkaConfig(bootstrap_servers=site.address))
    with closing(clients.create_consumer()) as consumer:
        assert poll_first_record(site, consumer).value == VALUE
    with closing(enable_record_batches(clients.create_consumer())) as consumer:
        assert poll_first_record(site, consumer).values == [VALUE]


def test_only_private_api_imports_client_internals():
    importers = {
        path.name
        for path in (ROOT / "stream_explainer").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom)
        and node.module.partition(".")[0] == "kafka"
        and node.module not in PUBLIC_MODULES
    }
    assert importers == {"private_api.py"}
