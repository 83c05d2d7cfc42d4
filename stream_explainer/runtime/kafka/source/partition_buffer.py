"""One partition's records from fetch to delivery, and its offsets from delivery to commit."""

from collections import deque

import numpy as np
from kafka import TopicPartition

from stream_explainer.runtime.kafka.client.record_batches import RecordBatch
from stream_explainer.telemetry.batch import Messages
from stream_explainer.telemetry.timestamp_correction import correct_live_timestamps
from stream_explainer.time_conversion import SECOND_US

_PROGRESS_RECORD_COUNT = 3


class PartitionBuffer:
    """Buffers records from the offset `position` on.

    Records below `replay_end_offset` were processed before a restart.
    """

    def __init__(self, position: int, replay_end_offset: int = 0) -> None:
        self.position = position  # the next offset to fetch
        self.end_offset = position
        self.replay_end_offset = replay_end_offset
        self._values: list[bytes] = []
        self._timestamps_us = np.empty(0, np.int64)
        self._offsets = np.empty(0, np.int64)
        self._recent_timestamps_us = [0]
        self._time_index: deque[tuple[int, int]] = deque()  # (second, first delivered offset in that second)

    @property
    def progress_us(self) -> int:
        """The record timestamp read so far, or 0. One or two records with future timestamps are ignored."""
        return min(self._recent_timestamps_us)

    @property
    def delivered_offset(self) -> int:
        """The next offset to deliver."""
        return int(self._offsets[0]) if self._values else self.position

    @property
    def buffered_bytes(self) -> int:
        """An estimate from a sample, since the records of a topic have similar sizes."""
        sample = self._values[:: len(self._values) // 8 + 1]
        return len(self._values) * sum(200 + len(value) for value in sample) // max(len(sample), 1)

    def add_records(self, records: RecordBatch, wall_us: int, max_ahead_us: int) -> None:
        """Append `records`, which must not be empty, correcting timestamp spikes above `max_ahead_us`."""
        previous_us = self._recent_timestamps_us[-1] or int(records.timestamps_us[0])
        timestamps_us = correct_live_timestamps(records.timestamps_us, previous_us, wall_us, max_ahead_us)
        self._values += records.values
        self._timestamps_us = np.concatenate([self._timestamps_us, timestamps_us])
        self._offsets = np.concatenate([self._offsets, records.offsets])
        self._recent_timestamps_us = [
            *filter(None, self._recent_timestamps_us),
            *timestamps_us[-_PROGRESS_RECORD_COUNT:].tolist(),
        ][-_PROGRESS_RECORD_COUNT:]
        self.position = records.offset + 1

    def release_messages(self, partition: TopicPartition, until_us: int, replaying: bool) -> Messages:
        """Remove and return the records up to the last one whose timestamp is at most `until_us`.

        If `replaying`, records from `replay_end_offset` on stay in the buffer.
        """
        due_indices = np.flatnonzero(self._timestamps_us <= until_us)
        count = int(due_indices[-1]) + 1 if len(due_indices) else 0
        if replaying:
            count = min(count, int(np.searchsorted(self._offsets, self.replay_end_offset)))
        values, offsets = self._values[:count], self._offsets[:count]
        timestamps_us = self._timestamps_us[:count]
        if count:
            del self._values[:count]
            self._timestamps_us, self._offsets = self._timestamps_us[count:], self._offsets[count:]
            last_second = self._time_index[-1][0] if self._time_index else -1
            seconds = np.maximum.accumulate(np.maximum(timestamps_us // SECOND_US, last_second))
            starts = np.flatnonzero(np.diff(seconds, prepend=last_second))
            self._time_index.extend(zip(seconds[starts].tolist(), offsets[starts].tolist(), strict=True))
        positions = np.column_stack([np.full(count, partition.partition), offsets])
        return Messages(partition.topic, values, timestamps_us, positions)

    def find_offset(self, timestamp_us: int) -> int:
        """Return an offset that precedes every record at or after `timestamp_us`.

        This evicts earlier index entries, so later calls cannot return a lower offset.
        """
        while self._time_index and self._time_index[0][0] < timestamp_us // SECOND_US:
            self._time_index.popleft()
        return self._time_index[0][1] if self._time_index else self.delivered_offset
