"""The watermark contract of `KafkaSource`, on a real broker."""

import time
from contextlib import closing, contextmanager

import pytest

from stream_explainer.runtime.config import KafkaConfig
from stream_explainer.runtime.kafka.client.factory import ClientFactory
from stream_explainer.runtime.kafka.source.end_offset_monitor import EndOffsetMonitor
from stream_explainer.runtime.kafka.source.kafka_source import KafkaSource, PartitionSelector
from stream_explainer.telemetry.input_config import TimeConfig
from stream_explainer.time_conversion import SECOND_US
from tests.services import wait_until

START_SECOND = 1_700_000_000
LONG_LATENESS_SECONDS = 3600  # never elapses, so the result does not depend on the machine's speed


def send_seconds(site, seconds, partitions, value="{}"):
    """Send one record for each of `seconds` after START_SECOND to each of `partitions`."""
    template = {"topic": "meminfo", "key": None, "value": value}
    site.send_records(
        [
            template | {"partition": partition, "timestamp_ms": (START_SECOND + second) * 1000}
            for second in seconds
            for partition in partitions
        ]
    )


class SourceReader:
    """Polls `source`, and records the delivered count and the highest watermark after START_SECOND."""

    def __init__(self, source):
        self.source, self.record_count, self.max_watermark = source, 0, -START_SECOND

    def poll_until(self, condition):
        def poll_and_check_condition():
            batch = self.source.poll_batch()
            self.record_count += sum(map(len, batch.parts))
            self.max_watermark = max(self.max_watermark, batch.watermark_us / SECOND_US - START_SECOND)
            return condition()

        wait_until(poll_and_check_condition, "the source")

    def poll_for_duration(self, seconds):
        deadline = time.monotonic() + seconds
        self.poll_until(lambda: time.monotonic() > deadline)


@contextmanager
def open_reader(site, lateness_seconds, commits=None, has_peers=False):
    clients, lateness_us = (
        ClientFactory(KafkaConfig(bootstrap_servers=site.address)),
        lateness_seconds * 10**6,
    )
    selector = PartitionSelector(has_peers=has_peers)
    with closing(EndOffsetMonitor(clients, lambda topic: topic.endswith(f"_{site.suffix}"))) as monitor:
        source = KafkaSource(clients, monitor, selector, lambda _: commits or {}, TimeConfig(), lateness_us)
        with closing(source):
            yield SourceReader(source)


def test_watermark_waits_for_empty_partition_at_start(site):
    send_seconds(site, range(100), [0, 1, 2])
    with open_reader(site, LONG_LATENESS_SECONDS) as reader:
        reader.poll_for_duration(2)
        assert reader.max_watermark <= 0 and not reader.source.is_idle
        assert reader.source.status.caught_up_at < 0


def test_watermark_waits_for_partial_burst_after_replay(site):
    send_seconds(site, range(100), range(4))
    with open_reader(site, lateness_seconds=0) as reader:
        reader.poll_until(lambda: reader.record_count == 400)
        commits = reader.source.build_commits((START_SECOND + 50) * SECOND_US)
    committed_watermark = reader.max_watermark
    send_seconds(site, range(100, 500), [0, 1, 2])
    with open_reader(site, LONG_LATENESS_SECONDS, commits) as reader:
        reader.poll_until(lambda: reader.record_count == 200 + 1200)
        reader.poll_for_duration(1)
        assert reader.max_watermark <= committed_watermark < 200


def test_backlog_on_all_partitions_does_not_wait(site):
    send_seconds(site, range(100), range(4))
    with open_reader(site, LONG_LATENESS_SECONDS) as reader:
        reader.poll_until(lambda: reader.record_count == 400 and reader.max_watermark >= 97)
    with open_reader(site, LONG_LATENESS_SECONDS, has_peers=True) as reader:
        reader.poll_for_duration(1)
        assert reader.max_watermark <= 0


def test_idle_partition_delays_backlog_by_lateness(site):
    send_seconds(site, range(100), [0])
    started_at = time.monotonic()
    with open_reader(site, lateness_seconds=2) as reader:
        reader.poll_until(lambda: reader.max_watermark >= 97)
        assert time.monotonic() - started_at >= 2 and reader.record_count == 100


@pytest.mark.parametrize("partitions", [[0], [0, 1]])
def test_buffers_stay_bounded_during_wait(site, partitions):
    send_seconds(site, range(80), partitions, value="x" * 100_000)
    with open_reader(site, LONG_LATENESS_SECONDS) as reader:
        reader.poll_for_duration(1.5)
        assert max(buffer.buffered_bytes for buffer in reader.source._buffers.values()) < 3 * 2**20
        assert reader.source.status.problem is None
