"""A crash at any step of a checkpoint restores one snapshot, the one that the committed offsets name."""

import os
from itertools import count

import pytest
from kafka import TopicPartition
from kafka.future import Future

from stream_explainer.errors import UserError
from stream_explainer.runtime.config import Config, KafkaConfig
from stream_explainer.runtime.kafka.client.commit_metadata import CommitMetadata
from stream_explainer.runtime.kafka.group.checkpoints import Checkpointer
from stream_explainer.runtime.kafka.group.snapshot_records import StoredState, encode_snapshots
from stream_explainer.runtime.status import DaemonStatus

CONFIG = Config(kafka=KafkaConfig(bootstrap_servers="unused:9092", commit_interval_seconds=1e-9))
PARTITIONS = [TopicPartition("input", index) for index in range(2)]
PADDING = os.urandom(2**20)  # incompressible, so that it takes three chunks
FORMAT_1_RECORD = (0, b"cn01", b'{"version":1,"applied":5}')


class SimulatedCrash(BaseException):
    pass


class FakeBroker:
    """Stands in for the producer and the lease, and crashes before its write number `crash_index`."""

    def __init__(self, crash_index=None):
        self.records, self.commits = [], {}
        self.crash_index, self._write_indices = crash_index, count()

    def send(self, topic, value, key, partition):
        self._count_write()
        self.records.append((partition, key, value))
        return Future().success(None)

    def commit_offsets(self, commits):
        self._count_write()
        self.commits |= commits

    def load_state(self):
        stored = StoredState("state", self.records)
        return stored, stored.select_snapshots([*map(CommitMetadata.parse_commit, self.commits.values())])

    def _count_write(self):
        if next(self._write_indices) == self.crash_index:
            raise SimulatedCrash


class FakeShard:
    """A source and a pipeline of two stages, whose state is the offset that has been processed."""

    replaying, partitions = False, PARTITIONS

    def __init__(self, broker):
        self.offset = 0
        stored, _ = broker.load_state()
        self.checkpointer = Checkpointer(self, self, broker, broker, CONFIG, 0, stored.keys, DaemonStatus())

    def get_replay_start_us(self):
        return 0

    def build_commits(self, replay_start_us):
        return {
            partition: CommitMetadata(self.offset, shard_count=1).build_commit(0) for partition in PARTITIONS
        }

    def create_snapshots(self):
        return build_snapshots(self.offset)

    def commit_offset(self, offset):
        self.offset = offset
        assert self.checkpointer.complete_checkpoint(deadline=float("inf"))


def build_snapshots(offset):
    return {"small": b"%d" % offset, "large": b"%d" % offset + PADDING}


WRITES_PER_CHECKPOINT = 11  # 4 chunks, a manifest, the commit and 5 deletions


@pytest.mark.parametrize("crash_step", range(2 * WRITES_PER_CHECKPOINT))
def test_crash_at_any_step_restores_committed_snapshot(crash_step):
    broker = FakeBroker(crash_index=6 + crash_step)
    shard = FakeShard(broker)
    shard.commit_offset(1)
    with pytest.raises(SimulatedCrash):
        shard.commit_offset(2)
        shard.commit_offset(3)

    [offset] = {CommitMetadata.parse_commit(commit).processed_offset for commit in broker.commits.values()}
    assert offset == 1 + (crash_step + 5) // WRITES_PER_CHECKPOINT
    assert broker.load_state()[1] == [build_snapshots(offset)]

    FakeShard(broker).commit_offset(4)
    stored, snapshots = broker.load_state()
    assert snapshots == [build_snapshots(4)] and len(stored.keys) == 5, "the successor deletes what was left"


@pytest.mark.parametrize("crash_step", range(7))
def test_crash_during_upgrade_keeps_format_1_state(crash_step):
    broker = FakeBroker(crash_step)
    broker.records, broker.commits = [FORMAT_1_RECORD], FakeShard(FakeBroker()).build_commits(0)
    _, format_1 = broker.load_state()
    assert b'"cn01"' in format_1[0]["incidents"]
    with pytest.raises(SimulatedCrash):
        FakeShard(broker).commit_offset(1)
    assert broker.load_state()[1] == (format_1 if crash_step <= 5 else [build_snapshots(1)])


def test_fenced_daemon_cannot_change_restored_state():
    broker = FakeBroker()
    FakeShard(broker).commit_offset(1)
    broker.records += [(0, *record) for record in encode_snapshots("uncommitted", build_snapshots(9)).items()]
    assert broker.load_state()[1] == [build_snapshots(1)]


def test_expired_offsets_restore_newest_snapshot():
    broker = FakeBroker()
    FakeShard(broker).commit_offset(1)
    broker.commits = {}
    assert broker.load_state()[1] == [build_snapshots(1)]


def test_merged_shards_restore_all_snapshots():
    records = [
        (partition, *record)
        for partition, epoch in ((0, "a"), (2, "b"))
        for record in encode_snapshots(epoch, {"stage": epoch.encode()}).items()
    ]
    snapshots = StoredState("state", records).select_snapshots(
        [CommitMetadata(epoch=epoch) for epoch in "ab"]
    )
    assert sorted(snapshot["stage"] for snapshot in snapshots) == [b"a", b"b"]


def test_damaged_chunk_loses_only_its_stage():
    records = encode_snapshots("a", {"intact": b"1", "damaged": b"2"})
    stored = StoredState(
        "state", [(0, key, b"x" if b"damaged" in key else value) for key, value in records.items()]
    )
    assert stored.select_snapshots([CommitMetadata(epoch="a")]) == [{"intact": b"1"}]


def test_unchanged_state_is_not_rewritten():
    broker = FakeBroker()
    shard = FakeShard(broker)
    shard.commit_offset(1)
    shard.commit_offset(1)
    assert len(broker.records) == 5 and broker.load_state()[1] == [build_snapshots(1)]


def test_state_stays_below_two_percent_of_input():
    broker, batch_bytes = FakeBroker(), 2**22
    shard = FakeShard(broker)
    shard.commit_offset(1)
    broker.records.clear()
    for shard.offset in range(2, 102):
        shard.checkpointer.advance_checkpoint(batch_bytes)
    assert 0.01 < sum(len(value or b"") for *_, value in broker.records) / (100 * batch_bytes) <= 0.02


def test_newer_state_version_is_refused():
    with pytest.raises(UserError, match="state of version 3"):
        StoredState("state", [(0, b"\xffsnapshot/a", b'{"version":3}')]).select_snapshots()
