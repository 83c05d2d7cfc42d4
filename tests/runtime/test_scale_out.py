"""Several daemons and `rekey` instances give the events of one. See also benchmarks/cluster/faults.py."""

import signal

import pytest
from kafka import TopicPartition
from kafka.partitioner import murmur2

from stream_explainer.runtime.config import KafkaConfig
from stream_explainer.runtime.kafka.client.commit_metadata import CommitMetadata
from stream_explainer.runtime.kafka.client.factory import ClientFactory
from stream_explainer.runtime.kafka.group.state_topic import load_node_states
from tests.cluster import select_final_events, select_interval, simulate_cluster
from tests.recording import replay_events, write_capture
from tests.runtime.doctor.feed_factories import find_single_message, get_messages, run_doctor_checks
from tests.services import wait_until
from tests.services.deployment import DeploymentFixture

DURATION_SECONDS = 330


@pytest.fixture
def assert_events_match(site, recording_model, tmp_path):
    def assert_events_match(records):
        expected = select_final_events(
            replay_events(recording_model, write_capture(tmp_path / "capture", records)), DURATION_SECONDS
        )
        assert {"silent", "cpuoccupy"} <= {event["label"] for event in expected}
        wait_until(
            lambda: len(select_final_events(site.read_events(), DURATION_SECONDS)) >= len(expected),
            f"{len(expected)} events",
            150,
        )
        assert select_final_events(site.read_events(), DURATION_SECONDS) == expected

    return assert_events_match


def test_keyed_input_scales_out(site, assert_events_match):
    records = simulate_cluster(8, DURATION_SECONDS, keyed=True)
    site.send_records(select_interval(records, 0, 160))
    daemons = [site.start_daemon(input={"keyed": True}) for _ in range(2)]
    wait_until(
        lambda: all(0 < daemon.sum_metric("nodes_seen") < 8 for daemon in daemons), "the nodes to be shared"
    )
    daemons[0].stop(signal.SIGKILL)
    site.send_records(select_interval(records, 160))
    assert_events_match(records)


def assign_partitions(records, partition_count):
    """Return `records` as partitioned by a producer that knows of `partition_count` partitions."""
    return [
        record | {"partition": (murmur2(record["key"].encode()) & 0x7FFFFFFF) % partition_count}
        for record in records
    ]


def fetch_committed_shard_count(site, partition):
    commits = site.admin.list_group_offsets(site.group_id)[site.group_id]
    commit = commits.get(TopicPartition(site.get_topic_name("meminfo"), partition))
    return commit and CommitMetadata.parse_commit(commit).shard_count


@pytest.mark.parametrize(("sizes", "shards"), [([8], 4), ([6, 12], 2)])
def test_incidents_survive_partition_count_change(site, assert_events_match, sizes, shards, request):
    records, keyed = simulate_cluster(8, DURATION_SECONDS, keyed=True), {"keyed": True}
    site.send_records(assign_partitions(select_interval(records, 0, 160), 4))
    daemon = site.start_daemon(input=keyed)

    clients = ClientFactory(KafkaConfig(bootstrap_servers=site.address))
    upper_shard_nodes = {
        f"node{int(record['key']):02d}"
        for record in assign_partitions(records, 4)
        if record["partition"] >= 2
    }

    def list_stored_anomalies():
        states = load_node_states(clients, f"{site.group_id}-state")
        return sorted(node for node, state in states.items() if state.anomaly)

    wait_until(
        lambda: site.read_events() and upper_shard_nodes.intersection(list_stored_anomalies()),
        "open incidents",
    )
    for size in sizes:
        site.admin.create_partitions(
            dict.fromkeys({site.get_topic_name(record["topic"]) for record in records}, size)
        )
        wait_until(lambda last=size - 1: fetch_committed_shard_count(site, last) == shards, "a commit")
    site.send_records(
        assign_partitions(select_interval(records, 160, 200), 4)
    )  # producers have stale metadata
    updated_site = DeploymentFixture(site.address, site.directory, site.model_path, site.suffix)
    request.addfinalizer(updated_site.close)
    updated_site.send_records(assign_partitions(select_interval(records, 200, 240), sizes[-1]))
    assert daemon.stop() == 0
    updated_site.send_records(assign_partitions(select_interval(records, 240), sizes[-1]))
    daemon = site.start_daemon(input=keyed)
    assert_events_match(records)

    assert daemon.stop() == 0
    latest = {event["node"]: event["state"] for event in site.read_events() if event["label"] != "silent"}
    assert list_stored_anomalies() == [node for node in latest if latest[node] != "resolved"]
    assert find_single_message(
        get_messages(run_doctor_checks(site, input=keyed), "note"),
        f"keeps {shards} shards",
        f"allows {sizes[-1]}",
    )


def test_keyed_input_rejects_records_without_key(site):
    records = simulate_cluster(1, 100)
    site.send_records(records)
    daemon = site.start_daemon(input={"keyed": True})
    wait_until(lambda: daemon.sum_metric("rejected_total", reason="no_key") == len(records), "the rejections")
    assert daemon.sum_metric("windows_total") == 0


def test_rekey_group_survives_rebalances(site, assert_events_match):
    records, rekey = (
        simulate_cluster(8, DURATION_SECONDS),
        {"topic": f"by-node-{site.suffix}", "partitions": 3},
    )
    site.send_records(select_interval(records, 0, 160))
    forwarders = [site.start_daemon(command="rekey", rekey=rekey) for _ in range(2)]
    daemons = [site.start_daemon(rekey=rekey) for _ in range(2)]
    wait_until(
        lambda: all(daemon.sum_metric("messages_total") for daemon in daemons), "the nodes to be shared"
    )
    wait_until(
        lambda: all(process.sum_metric("owner") for process in forwarders), "the partitions to be shared"
    )

    site.send_records(select_interval(records, 160, 240))
    for process in (forwarders[0], daemons[0]):
        process.stop(signal.SIGKILL)
    site.start_daemon(rekey=rekey)
    site.send_records(select_interval(records, 240))
    assert_events_match(records)
    assert forwarders[1].stop() == 0
