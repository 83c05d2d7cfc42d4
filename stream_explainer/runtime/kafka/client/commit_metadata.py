"""The metadata of each committed offset. Its JSON keys are a format: each has a default."""

import msgspec
from kafka import OffsetAndMetadata, TopicPartition

type Commits = dict[TopicPartition, OffsetAndMetadata]


class CommitMetadata(msgspec.Struct, omit_defaults=True):
    """What a successor needs, beside the offset, to resume a partition."""

    # Records below this offset had been processed, and are only replayed.
    processed_offset: int = msgspec.field(name="read", default=0)
    watermark_us: int = msgspec.field(name="clock", default=0)
    resume_time_us: int = msgspec.field(name="resume", default=0)  # the record time of the committed offset
    is_idle: bool = msgspec.field(name="idle", default=False)  # nothing was left to read
    shard_count: int = msgspec.field(name="shards", default=0)
    epoch: str = ""  # of the state snapshot that was taken at `processed_offset`

    def build_commit(self, offset: int) -> OffsetAndMetadata:
        """Return a commit of `offset` with this metadata."""
        return OffsetAndMetadata(offset, msgspec.json.encode(self).decode(), -1)

    @staticmethod
    def parse_commit(commit: OffsetAndMetadata) -> CommitMetadata:
        """Return the metadata of `commit`, or the defaults if another program set the offset."""
        try:
            return msgspec.json.decode(commit.metadata or "{}", type=CommitMetadata)
        except msgspec.DecodeError:
            return CommitMetadata()
