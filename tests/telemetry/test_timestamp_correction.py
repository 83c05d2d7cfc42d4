import numpy as np
import pytest

from stream_explainer.telemetry.timestamp_correction import FileTimestampCorrector, correct_live_timestamps


def correct_file_blocks(*blocks):
    corrector = FileTimestampCorrector(max_ahead_us=600)
    return [time for block in blocks for time in corrector.correct_timestamps(np.array(block, np.int64))]


@pytest.mark.parametrize(
    "times",
    [[], [0, 0], [10, 9000], [*range(1, 20), *range(9000, 9020)], [*range(900, 30_000, 900)] * 2],
    ids=["empty", "unknown", "two rows", "gap", "slow sampler sorted by node"],
)
def test_plausible_file_times_are_unchanged(times):
    assert correct_file_blocks(times) == times


def test_file_jump_at_block_start_is_corrected():
    assert max(correct_file_blocks(range(1, 20), [9000, 21, 22])) == 22


@pytest.mark.parametrize(
    ("timestamps_us", "wall_time_us", "expected_us"),
    [
        ([11, 9000], 11, [11, 11]),
        ([11, 9000, 9001, 12], 9001, [11, 11, 11, 12]),
        ([11, 9000, 9001], 9001, [11, 9000, 9001]),
    ],
    ids=["future", "reverted", "gap"],
)
def test_live_correction(timestamps_us, wall_time_us, expected_us):
    assert correct_live_timestamps(np.array(timestamps_us), 10, wall_time_us, 600).tolist() == expected_us
