import numpy as np
import pytest
from kafka import TopicPartition

from stream_explainer.runtime.kafka.client.record_batches import RecordBatch
from stream_explainer.runtime.kafka.source.partition_buffer import PartitionBuffer
from stream_explainer.time_conversion import SECOND_US


def deliver_fetches(fetches, wall_time, max_ahead=600):
    """Return the buffer after `fetches` (lists of timestamps) and the delivered timestamps, in seconds."""
    buffer = PartitionBuffer(0)
    for seconds in fetches:
        offsets = buffer.position + np.arange(len(seconds))
        records = RecordBatch(offsets, np.array(seconds) * SECOND_US, offsets < 0, [b""] * len(seconds))
        buffer.add_records(records, wall_time * SECOND_US, max_ahead * SECOND_US)
    messages = buffer.release_messages(TopicPartition("any", 0), 2**62, False)
    return buffer, (messages.timestamps_us // SECOND_US).tolist()


@pytest.mark.parametrize(
    ("fetches", "wall_time"), [([[10, 11], [3000], [12, 13]], 11), ([[10, 11, 3000, 12, 13]], 9000)]
)
def test_future_timestamp_does_not_block_commit(fetches, wall_time):
    buffer, timestamps = deliver_fetches(fetches, wall_time)
    assert timestamps == [10, 11, 11, 12, 13] and buffer.find_offset(13 * SECOND_US) == 4


@pytest.mark.parametrize("fetches", [[[10, 11], [3000], [3001]], [[10, 11, 3000, 3001]]])
def test_timestamps_after_outage_are_unchanged(fetches):
    assert deliver_fetches(fetches, wall_time=3001)[1] == [10, 11, 3000, 3001]


def test_max_ahead_is_configurable():
    fetches = [[10, 11, 300, 12]]
    assert deliver_fetches(fetches, wall_time=12)[1] == [10, 11, 300, 12]
    assert deliver_fetches(fetches, wall_time=12, max_ahead=60)[1] == [10, 11, 11, 12]
