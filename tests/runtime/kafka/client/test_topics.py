"""Topic creation on a cluster of two brokers with unsuitable defaults."""

from contextlib import closing

import pytest
from kafka.admin import ConfigResource

from stream_explainer.runtime.config import load_config
from stream_explainer.runtime.doctor import broker_checks
from stream_explainer.runtime.kafka.client import topics
from stream_explainer.runtime.kafka.client.factory import ClientFactory
from tests.runtime.doctor.feed_factories import (
    find_single_message,
    get_messages,
    run_doctor_checks,
    write_config,
)
from tests.services import wait_until
from tests.services.deployment import DeploymentFixture
from tests.services.kafka import LocalBroker

DEFAULTS = {
    "log.cleanup.policy": "compact",
    "log.message.timestamp.type": "LogAppendTime",
    "log.retention.ms": 3_600_000,
    "offsets.topic.replication.factor": 3,  # Kafka's default, with which two brokers have no coordinator
}


def create_product_topics(site):
    """Create the topics of the daemon and `rekey`, and return the configs of each."""
    config = load_config(write_config(site, rekey={"topic": f"by-node-{site.suffix}"}))
    specs = (
        topics.build_daemon_topics(config, 2)
        | topics.build_rekey_topics(config)
        | topics.build_dead_letter_topics(config)
    )
    topics.create_missing_topics(ClientFactory(config.kafka), specs)

    def fetch_configs(topic):
        configs = site.admin.describe_configs([ConfigResource("topic", topic)], config_filter="all")
        return {name: entry["value"] for name, entry in configs["topic"][topic].items()}

    wait_until(lambda: all(map(fetch_configs, specs)), "the topics")
    return {topic: fetch_configs(topic) for topic in specs}


def test_longer_default_retention_is_preserved(site):
    assert create_product_topics(site)[site.output_topic]["retention.ms"] == "-1"


@pytest.fixture
def brokers(tmp_path, monkeypatch):
    monkeypatch.setattr(broker_checks, "_COORDINATOR_TIMEOUT_SECONDS", 1)
    (tmp_path / "second").mkdir()
    with (
        LocalBroker(tmp_path, DEFAULTS) as first,
        LocalBroker(tmp_path / "second", DEFAULTS, cluster_member=first) as second,
    ):
        yield first, second


def test_created_topics_override_broker_defaults(brokers, tmp_path, model_path):
    with closing(DeploymentFixture(brokers[0].address, tmp_path, model_path)) as site:
        wait_until(lambda: len(site.admin.describe_cluster()["brokers"]) == 2, "the second broker")
        configs = create_product_topics(site)
        assert [config["cleanup.policy"] for config in configs.values()] == [
            "delete",
            "compact",
            "delete",
            "delete",
        ]
        assert configs[site.output_topic]["retention.ms"] == str(7 * 86_400_000)
        assert configs[f"by-node-{site.suffix}"]["message.timestamp.type"] == "CreateTime"
        described = site.admin.describe_topics(list(configs))
        assert {len(entry["replica_nodes"]) for topic in described for entry in topic["partitions"]} == {2}
        site.admin.create_topics(["unreplicated"], wait_for_metadata=True)

    def run_checks():
        return run_doctor_checks(site, output={"topic": "unreplicated"})

    results = run_checks()
    assert find_single_message(get_messages(results, "note"), "unreplicated has no second replica")
    assert find_single_message(get_messages(results), "no coordinator", "offsets.topic.replication.factor")
    brokers[1].stop()
    wait_until(
        lambda: "Partitions of unreplicated have no leader" in str(get_messages(run_checks())),
        "the missing leader",
    )
