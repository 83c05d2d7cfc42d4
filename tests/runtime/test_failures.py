"""Failure scenarios on a real broker. docs/failures.md maps record failure to its test."""

import signal
import threading
from contextlib import closing
from dataclasses import replace

import pytest
import yaml
from kafka import KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.admin import ConfigResource, ConfigResourceType
from kafka.errors import KafkaError

from stream_explainer.detection.model import Model
from stream_explainer.runtime.config import KafkaConfig, load_config
from stream_explainer.runtime.daemon import Daemon
from stream_explainer.runtime.kafka.client import factory
from stream_explainer.runtime.kafka.client.factory import ClientFactory
from stream_explainer.runtime.kafka.source import flow_control
from stream_explainer.runtime.kafka.source.end_offset_monitor import EndOffsetMonitor
from stream_explainer.runtime.kafka.source.kafka_source import KafkaSource, PartitionSelector
from stream_explainer.telemetry.batch import Messages
from stream_explainer.telemetry.input_config import TimeConfig
from tests import chaos, row_factories
from tests.recording import copy_as_node, merge_by_timestamp, read_capture, replay_events, write_capture
from tests.services import ROOT, find_free_port, wait_until
from tests.services.deployment import DeploymentFixture
from tests.services.kafka import LocalBroker

SLOW_MODEL = f"""
import sys, threading, time
sys.path.append({str(ROOT)!r})
from tests import row_factories

class SlowClassifier(row_factories.ThresholdClassifier):
    def predict_proba(self, windows):
        if threading.current_thread() is not threading.main_thread():
            time.sleep(2.5)
        return super().predict_proba(windows)

def load():
    return row_factories.build_site_model(SlowClassifier())
"""


@pytest.fixture
def compute_expected(recording_model, tmp_path):
    return lambda records: replay_events(recording_model, write_capture(tmp_path / "capture", records))


def find_log_entries(daemon, text):
    return [entry for entry in daemon.read_log_entries() if text in entry["message"]]


def alter_topic_config(site, topic, **configs):
    settings = {name.replace("_", "."): value for name, value in configs.items()}
    site.admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, settings)])


def test_new_topics_and_partitions_are_discovered(site, compute_expected):
    early, late = (
        read_capture(last=60),
        merge_by_timestamp(read_capture(60, 300), copy_as_node(read_capture(60, 300), 2)),
    )
    site.send_records(early)
    patterns = [f"[a-z0-9]+_{site.suffix}", f"meminfo_({site.suffix[::-1]})", "nothing_.*"]
    daemon = site.start_daemon(input={"topics": patterns})
    wait_until(lambda: daemon.sum_metric("messages_total") == len(early), "the first rows")
    wait_until(lambda: find_log_entries(daemon, "No topic matches 'nothing_.*'"), "the warning")

    site.admin.create_partitions({site.get_topic_name("vmstat"): 6})
    upgraded = [
        record for record in late if "meminfo" in record["topic"] and '"component_id":2' in record["value"]
    ]
    moved = [
        record | {"partition": 5} if "vmstat" in record["topic"] else record
        for record in late
        if record not in upgraded
    ]
    with (
        closing(
            DeploymentFixture(site.address, site.directory, site.model_path, site.suffix[::-1])
        ) as new_topic_site,
        closing(
            DeploymentFixture(site.address, site.directory, site.model_path, site.suffix)
        ) as new_partition_site,
    ):
        new_topic_site.send_records(upgraded)
        new_partition_site.send_records(moved)
        assert site.wait_for_events(4) == compute_expected(early + late)
        assert len(find_log_entries(daemon, "Shards held")) == 1


def test_invalid_messages_go_to_dead_letter_topic(site):
    records = read_capture(last=300)
    invalid = {
        b'{"timestamp":18': "not_json",
        b"\xff\xfe\x00": "not_text",
        b'{"timestamp":1798881120}': "no_node",
    }
    invalid[b'{"timestamp":1798967513,"component_id":1,"MemFree":1}'] = "future"
    site.send_records(merge_by_timestamp(records, [records[70] | {"value": value} for value in invalid]))
    daemon = site.start_daemon()
    wait_until(
        lambda: daemon.sum_metric("dead_letters_total", result="written") == len(invalid), "the copies"
    )
    copies = site.read_records(f"{site.group_id}-dead-letters")
    assert {copy.value: dict(copy.headers)["reason"].decode() for copy in copies} == invalid

    site.wait_for_events(2)
    last = max(int(dict(copy.headers)["offset"]) for copy in copies)
    wait_until(
        lambda: site.fetch_committed_offsets(records[70]["topic"])[records[70]["partition"]] > last,
        "the commit",
    )


def test_dead_letters_are_rate_limited(site):
    site.send_records([read_capture()[0] | {"value": "invalid"}] * 500)
    daemon = site.start_daemon(output={"dead_letters_per_second": 1}, time={"lateness_seconds": 1})
    wait_until(lambda: daemon.sum_metric("dead_letters_total") == 500, "all to be copied or dropped")
    assert 10 <= daemon.sum_metric("dead_letters_total", result="written") < 100


def test_slow_explanations_do_not_block(site, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_MODEL)
    level = row_factories.build_high_gauge((60, 150))
    rows = sorted(
        (row for n in range(20) for row in row_factories.build_rows(range(150), f"n{n}", level)),
        key=lambda row: row.timestamp_us,
    )
    shift_ms = 10**10  # the factories' timestamps are in the future, which a broker rejects
    site.send_records(
        [
            {
                "topic": row.topic,
                "key": None,
                "partition": None,
                "timestamp_ms": row.timestamp_us // 1000 - shift_ms,
                "value": replace(row, time=row.time - shift_ms / 1000 + 10).value,
            }
            for row in rows
        ]
    )
    daemon = site.start_daemon(
        model="slow:load", kafka={"max_poll_interval_seconds": 10}, incidents={"explanation_queue": 4}
    )
    events = wait_until(
        lambda: (actual := site.read_events()) and any(event["explanation"] for event in actual) and actual,
        "an explanation",
    )
    assert sum(event["state"] == "opened" and event["no_explanation"] == "pending" for event in events) == 20
    assert (
        daemon.sum_metric("windows_total", result="anomalous")
        + daemon.sum_metric("windows_total", result="healthy")
        == 160
    )
    assert daemon.sum_metric("explanations_total", result="dropped") >= 16
    assert len(find_log_entries(daemon, "Shards held")) == 1


def test_restart_mid_window_without_incident(site, compute_expected):
    site.send_records(read_capture(last=85))
    daemon = site.start_daemon()
    wait_until(lambda: daemon.sum_metric("windows_total", result="healthy"), "a window")
    daemon.stop(signal.SIGKILL)
    site.send_records(read_capture(85, 300))
    site.start_daemon()
    assert site.wait_for_events(2) == compute_expected(read_capture(last=300))


def test_stalled_partition_stops_watermark(site, compute_expected, monkeypatch, caplog):
    stalled, recovered = TopicPartition(site.get_topic_name("meminfo"), 2), threading.Event()
    create_consumer = ClientFactory.create_consumer

    def create_stalling_consumer(self, **options):
        consumer = create_consumer(self, **options)
        poll = consumer.poll

        def poll_other_partitions(**limits):
            if recovered.is_set() or stalled not in consumer.assignment():
                return poll(**limits)
            consumer.pause(stalled)
            try:
                return poll(**limits)
            finally:
                consumer.resume(stalled)

        consumer.poll = poll_other_partitions
        return consumer

    monkeypatch.setattr(ClientFactory, "create_consumer", create_stalling_consumer)
    monkeypatch.setattr(flow_control, "_STALL_TIMEOUT_SECONDS", 1)
    site.send_records(read_capture(last=300))
    config = site.directory / "config.yaml"
    config.write_text(yaml.safe_dump(site.build_config(http={"listen": "127.0.0.1:0"})))
    daemon = Daemon(load_config(config), False, stopping := threading.Event())
    (thread := threading.Thread(target=daemon.run)).start()
    try:
        wait_until(
            lambda: daemon.status.get_readiness_problem() == f"stalled: {stalled.topic}-2",
            "the stall to be detected",
        )
        assert daemon.status.feeds[0].lag[stalled] > 0
        assert f"{stalled.topic}-2" in [vars(record).get("partition") for record in caplog.records]
        assert not daemon.status.counters.windows and not site.read_events()
        recovered.set()
        assert site.wait_for_events(2) == compute_expected(read_capture(last=300))
        assert not daemon.status.counters.rejected and daemon.status.get_readiness_problem() is None
    finally:
        stopping.set()
        thread.join()


def test_compressed_topics_match_replay(site, compute_expected):
    for sampler, codec in {
        "meminfo": "zstd",
        "vmstat": "lz4",
        "procstat": "snappy",
        "loadavg": "gzip",
    }.items():
        site.create_topics([sampler], **{"compression.type": codec})
    site.send_records(read_capture(last=300))
    site.start_daemon()
    assert site.wait_for_events(2) == compute_expected(read_capture(last=300))


def test_undelivered_event_blocks_commit(site, compute_expected):
    site.admin.create_topics(
        {site.output_topic: {"configs": {"max.message.bytes": "100"}}}, wait_for_metadata=True
    )
    site.send_records(read_capture(last=280))
    daemon = site.start_daemon()
    wait_until(lambda: daemon.sum_metric("sink_failures_total", sink="output_topic") >= 2, "a retry")
    assert sum(site.fetch_committed_offsets("meminfo")) < 147 and not site.read_events()

    alter_topic_config(site, site.output_topic, max_message_bytes="1000000")
    assert site.wait_for_events(2) == compute_expected(read_capture(last=280))
    wait_until(lambda: sum(site.fetch_committed_offsets("meminfo")) > 147, "the commit to advance")


def test_retention_loss_is_reported(site):
    site.send_records(read_capture(last=20))
    assert site.start_daemon().wait_until_ready().stop() == 0
    site.send_records(read_capture(20, 200))
    lost = TopicPartition(site.get_topic_name("meminfo"), 1)
    site.admin.delete_records({lost: 30})
    daemon = site.start_daemon()
    assert 20 < wait_until(lambda: daemon.sum_metric("lost_messages_total"), "the loss to be counted") <= 30
    assert find_log_entries(daemon, "no longer has the offset")[0]["partition"] == f"{lost.topic}-1"


def test_truncated_partition_resumes_by_timestamp(site):
    site.send_records(records := read_capture(last=400))
    daemon = site.start_daemon()
    wait_until(lambda: daemon.sum_metric("messages_total") == len(records), "the backlog")
    assert daemon.stop() == 0
    truncated = TopicPartition(site.get_topic_name("meminfo"), 1)
    metadata = site.admin.list_group_offsets(site.group_id)[site.group_id][truncated].metadata
    site.admin.alter_group_offsets(site.group_id, {truncated: OffsetAndMetadata(10**6, metadata, -1)})

    parts = read_source_messages(site, site.admin.list_group_offsets(site.group_id)[site.group_id])
    offsets = [
        offset
        for part in parts
        if part.topic == truncated.topic
        for index, offset in part.positions
        if index == 1
    ]
    end = sum("meminfo" in record["topic"] and record["partition"] == 1 for record in records)
    assert offsets[0] > end / 2 and offsets[-1] == end - 1
    new_parts = read_source_messages(
        site, site.admin.list_group_offsets(site.group_id)[site.group_id], include_replay=False
    )
    assert [offset for part in new_parts for _, offset in part.positions][-1:] == [end - 1]


def read_source_messages(site, commits, include_replay=True):
    """Return the messages that a source reads from `commits` until it has caught up."""
    clients, parts = ClientFactory(KafkaConfig(bootstrap_servers=site.address)), []
    with (
        closing(EndOffsetMonitor(clients, lambda topic: topic.endswith(f"_{site.suffix}"))) as monitor,
        closing(
            KafkaSource(clients, monitor, PartitionSelector(), lambda partitions: commits, TimeConfig(), 0)
        ) as source,
    ):

        def has_drained_backlog():
            batch = source.poll_batch()
            parts.extend(batch.parts if include_replay or not batch.replaying else ())
            return source.status.caught_up_at > 0

        wait_until(has_drained_backlog, "the end")
    return parts


def test_source_handles_transactions_and_log_append_time(site):
    site.create_topics(["meminfo"], **{"message.timestamp.type": "LogAppendTime"})
    with closing(KafkaProducer(bootstrap_servers=site.address, transactional_id=site.group_id)) as producer:
        producer.init_transactions()
        for values in ([b"a", b"b"], [b"c"]):
            producer.begin_transaction()
            for value in values:
                producer.send(site.get_topic_name("meminfo"), value, partition=0, timestamp_ms=1000)
            producer.commit_transaction()
    messages = Messages.concatenate_parts(read_source_messages(site, {}))
    assert (messages.values, messages.positions[:, 1].tolist()) == ([b"a", b"b", b"c"], [0, 1, 3])
    assert messages.timestamps_us.tolist() == [
        record.timestamp * 1000 for record in site.read_records(site.get_topic_name("meminfo"))
    ]
    assert messages.timestamps_us.min() > 10**15


def test_model_reload_skips_corrupt_file(site, tmp_path, recording_model):
    path = tmp_path / "live.sem"
    path.write_bytes(original := site.model_path.read_bytes())
    daemon = site.start_daemon(model=str(path)).wait_until_ready()
    path.write_bytes(original[:1000])
    wait_until(lambda: daemon.sum_metric("model_reload_failed"), "the reload failure")
    site.send_records(read_capture(last=170))
    assert site.wait_for_events(1)[0]["model"] == recording_model.version

    new_model = Model(recording_model.header, recording_model.detector, recording_model.distractors[1:])
    new_model.save(path)
    wait_until(lambda: daemon.sum_metric("model_reloads_total") == 1, "the reload")
    assert not daemon.sum_metric("model_reload_failed")
    site.send_records(read_capture(170, 350))
    wait_until(
        lambda: daemon.sum_metric("model_info", version=new_model.version), "the new model to take over"
    )

    path.write_bytes(original)
    wait_until(lambda: daemon.sum_metric("model_reloads_total") == 2, "the rollback")
    site.send_records(read_capture(350, 520))
    wait_until(
        lambda: daemon.sum_metric("model_info", version=recording_model.version), "the old model to be back"
    )
    assert [event["state"] for event in site.wait_for_events(4)][:4] == ["opened", "resolved"] * 2


def test_daemon_waits_for_broker_at_start(tmp_path, model_path, compute_expected):
    with (
        LocalBroker(tmp_path) as broker,
        closing(DeploymentFixture(broker.address, tmp_path, model_path)) as site,
    ):
        site.send_records(read_capture(last=300))
        broker.stop()
        daemon = site.start_daemon()
        wait_until(
            lambda: "waiting for Kafka" in daemon.get_response("/readyz").text, "the readiness problem"
        )
        assert daemon.get_response("/healthz").status_code == 200
        broker.start()
        assert site.wait_for_events(2) == compute_expected(read_capture(last=300))


def test_chaos_run_matches_replay(tmp_path, model_path):
    actual, expected = chaos.run_chaos(
        tmp_path, model_path, nodes=8, seconds=300, kills=4, broker_restarts=1, seed=1
    )
    assert len(expected) > 10 and actual == expected


def test_commits_continue_after_topic_deletion(site):
    site.send_records([*read_capture(last=100), read_capture()[0] | {"topic": "retired"}])
    daemon = site.start_daemon().wait_until_ready()
    wait_until(
        lambda: all(offset is not None for offset in site.fetch_committed_offsets("retired")), "a commit"
    )
    site.admin.delete_topics([site.get_topic_name("retired")])
    site.send_records(read_capture(100, 400))
    wait_until(lambda: sum(site.fetch_committed_offsets("meminfo")) > 250, "the commit to advance")
    assert site.get_topic_name("retired") not in site.admin.list_topics() and daemon.stop() == 0


def test_failed_connection_leaks_no_thread(monkeypatch):
    monkeypatch.setattr(factory, "TIMEOUT_MS", 50)
    unreachable, initial_threads = (
        ClientFactory(KafkaConfig(bootstrap_servers=f"127.0.0.1:{find_free_port()}")),
        set(threading.enumerate()),
    )
    for connect in (unreachable.create_consumer, unreachable.create_admin, unreachable.create_producer):
        with pytest.raises(KafkaError):
            connect()
    assert set(threading.enumerate()) <= initial_threads
