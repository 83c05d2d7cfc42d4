"""The records of the state topic.

Format 2 stores snapshots. Each has a random epoch, and consists of every stage's state, compressed and cut
into chunks, and a JSON manifest that lists them. Records are never overwritten, so a daemon that has lost
its shard cannot damage its successor's state. A snapshot counts once a committed offset names its epoch.

Format 1 had one JSON record for each node with an incident, keyed by the node.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from compression import zstd
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from stream_explainer.errors import UserError
from stream_explainer.incidents.state import NodeState
from stream_explainer.pipeline.stages.tracking import TrackingStage
from stream_explainer.runtime.kafka.client.commit_metadata import CommitMetadata

log = logging.getLogger(__name__)

STATE_FORMAT_VERSION = 2
_KEY_PREFIX = b"\xffsnapshot/"  # not UTF-8, so no node has this key
_CHUNK_BYTES = 2**19  # below Kafka's default limit for a record

type Snapshots = Mapping[str, bytes]
"""The state of each stage, by its `state_name`."""


class RecordKey(NamedTuple):
    """Compaction and deletion apply within one partition, so the partition is part of a record's identity."""

    partition: int
    key: bytes


class _Versioned(msgspec.Struct):
    version: int


class _Manifest(_Versioned):
    chunk_counts: dict[str, int]  # by stage


def encode_snapshots(epoch: str, snapshots: Snapshots) -> dict[bytes, bytes]:
    """Return the value of each record, by key, in the order of writing: the manifest comes last."""
    records, chunk_counts, manifest_key = {}, {}, _KEY_PREFIX + epoch.encode()
    for name, data in snapshots.items():
        compressed = zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})
        offsets = range(0, len(compressed), _CHUNK_BYTES)
        chunk_counts[name] = len(offsets)
        for index, offset in enumerate(offsets):
            records[_build_chunk_key(manifest_key, name, index)] = compressed[offset : offset + _CHUNK_BYTES]
    return records | {manifest_key: msgspec.json.encode(_Manifest(STATE_FORMAT_VERSION, chunk_counts))}


class StoredState:
    """The live records among `records`, which are the partition, key and value of each, oldest first."""

    def __init__(self, topic: str, records: Iterable[tuple[int, bytes | None, bytes | None]]) -> None:
        self._topic = topic
        self._values: dict[RecordKey, bytes] = {}
        for partition, key, value in records:
            self._values.pop(RecordKey(partition, key or b""), None)
            if key and value:
                self._values[RecordKey(partition, key)] = value

    @property
    def keys(self) -> list[RecordKey]:
        """The key of every live record."""
        return list(self._values)

    def select_snapshots(
        self, commits: Collection[CommitMetadata] = (), names: Collection[str] | None = None
    ) -> list[Snapshots]:
        """Return the state that goes with `commits`, for each shard that wrote to these partitions.

        If the commits have expired or been reset, that is the newest state. `names` limits it to some stages.
        """
        manifests = [
            key for key in self._values if key.key.startswith(_KEY_PREFIX) and key.key.count(b"/") == 1
        ]
        committed_keys = {_KEY_PREFIX + commit.epoch.encode() for commit in commits}
        committed = [manifest for manifest in manifests if manifest.key in committed_keys]
        if not committed and any(commit != CommitMetadata() and not commit.epoch for commit in commits):
            manifests = []  # the commits are of format 1, so any snapshot is ahead of them
        by_partition = {}
        for manifest in reversed(committed or manifests):
            if manifest.partition not in by_partition and (
                snapshots := self._read_snapshots(manifest, names)
            ):
                by_partition[manifest.partition] = snapshots
        return list(by_partition.values()) or [self._convert_format_1()]

    def _read_snapshots(self, manifest_key: RecordKey, names: Collection[str] | None) -> Snapshots:
        """Return the stages of one snapshot that are intact."""
        partition, key = manifest_key
        snapshots, chunk_counts = {}, {}
        with _skip_damaged_state(key):
            chunk_counts = self._decode_record(manifest_key, _Manifest).chunk_counts
        for name in chunk_counts.keys() & (names or chunk_counts):
            keys = (
                RecordKey(partition, _build_chunk_key(key, name, index))
                for index in range(chunk_counts[name])
            )
            with _skip_damaged_state(_build_chunk_key(key, name, 0)):
                snapshots[name] = zstd.decompress(b"".join(map(self._values.__getitem__, keys)))
        return snapshots

    def _convert_format_1(self) -> Snapshots:
        states = {}
        for record_key in self._values:
            if not record_key.key.startswith(_KEY_PREFIX):
                with _skip_damaged_state(record_key.key):
                    states[record_key.key.decode()] = self._decode_record(record_key, NodeState)
        return {TrackingStage.state_name: msgspec.json.encode(states)}

    def _decode_record[T](self, key: RecordKey, record_type: type[T]) -> T:
        version = msgspec.json.decode(self._values[key], type=_Versioned).version
        if version > STATE_FORMAT_VERSION:
            raise UserError(
                f"The topic {self._topic} holds state of version {version} and this release reads up to "
                f"{STATE_FORMAT_VERSION}. Upgrade stream-explainer, or set output.state_topic to start anew."
            )
        return msgspec.json.decode(self._values[key], type=record_type)


@contextmanager
def _skip_damaged_state(key: bytes) -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeError, KeyError, zstd.ZstdError) as error:
        log.error(
            "Skipping a damaged record of the state topic", extra={"key": repr(key), "error": repr(error)}
        )


def _build_chunk_key(manifest_key: bytes, name: str, index: int) -> bytes:
    return b"%s/%s/%d" % (manifest_key, name.encode(), index)
