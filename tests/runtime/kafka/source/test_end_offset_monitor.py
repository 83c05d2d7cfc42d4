from kafka import TopicPartition

from stream_explainer.runtime.kafka.source.end_offset_monitor import EndOffsetSnapshot, find_append_time_us

PARTITION = TopicPartition("any", 0)


def build_history(*end_offsets):
    return [
        EndOffsetSnapshot(0.0, {} if end_offset is None else {PARTITION: end_offset}, index * 500_000)
        for index, end_offset in enumerate(end_offsets)
    ]


def test_append_time_is_first_snapshot_with_offset():
    history = build_history(10, 10, 20)
    times_us = [find_append_time_us(history, PARTITION, offset) for offset in (9, 10, 19, 20)]
    assert times_us == [0, 1_000_000, 1_000_000, 1_500_000]


def test_append_time_restarts_for_new_or_truncated_partition():
    assert find_append_time_us(build_history(None, 20), PARTITION, 5) == 500_000
    assert find_append_time_us(build_history(20, 0, 20), PARTITION, 5) == 1_000_000
