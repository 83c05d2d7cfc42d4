"""Times in these tests are in seconds."""

import pytest

from stream_explainer.runtime.kafka.source.watermark import WatermarkTracker
from stream_explainer.telemetry.batch import MAX_TIME_US
from stream_explainer.time_conversion import SECOND_US

WALL_TIME = 1_800_000_000
LATENESS = 10


class TrackerDriver:
    """Drives a tracker with a simulated clock that advances one second per poll."""

    def __init__(self, committed_watermark=0):
        self.tracker = WatermarkTracker(LATENESS * SECOND_US, committed_watermark * SECOND_US)
        self.uptime = self.max_progress = 0

    def fetch_records(self, first, last, appended_at=None):
        """Fetch the timestamps from `first` (None for a replay) to `last`, by default just appended."""
        appended_at = self.uptime if appended_at is None else appended_at
        self.max_progress = max(self.max_progress, last)
        times = last, appended_at, WALL_TIME + self.uptime
        self.tracker.observe_fetch(first and first * SECOND_US, *(time * SECOND_US for time in times))

    def poll_watermarks(self, count=1, min_progress=None):
        watermarks = []
        for _ in range(count):
            self.uptime += 1
            watermark_us = self.tracker.advance_watermark(
                SECOND_US,
                (WALL_TIME + self.uptime) * SECOND_US,
                self.uptime * SECOND_US,
                min_progress and min_progress * SECOND_US,
                self.max_progress * SECOND_US,
            )
            watermarks.append(watermark_us / SECOND_US)
        return watermarks


def test_backlog_follows_slowest_partition():
    driver = TrackerDriver()
    driver.fetch_records(1, 900, appended_at=-LATENESS)
    assert [driver.poll_watermarks(1, progress) for progress in (500, 500, 700)] == [[500], [500], [700]]


def test_idle_watermark_advances_in_real_time():
    driver = TrackerDriver()
    driver.fetch_records(1, 900, appended_at=-LATENESS)
    assert driver.poll_watermarks(30) == list(range(901, 931))
    driver.fetch_records(901, 901)
    assert driver.poll_watermarks() == [902]


def test_burst_after_catch_up_waits_for_lateness():
    driver = TrackerDriver()
    driver.fetch_records(1, 900, appended_at=-LATENESS)
    driver.poll_watermarks()
    driver.fetch_records(901, 2000)
    assert driver.poll_watermarks(10, min_progress=2000) == [911] * 9 + [2000]


@pytest.mark.parametrize("min_progress", [None, 2000])
def test_burst_at_first_start_waits_for_lateness(min_progress):
    driver = TrackerDriver()
    driver.fetch_records(800, 2000)
    assert driver.poll_watermarks(9, min_progress) == [0] * 9
    assert driver.poll_watermarks(1, min_progress)[0] >= 2000


@pytest.mark.parametrize(("committed", "expected"), [(900, 900), (950, 911)])
def test_burst_after_replay_waits_for_lateness(committed, expected):
    driver = TrackerDriver(committed)
    driver.fetch_records(None, 900)
    driver.fetch_records(901, 2000)
    assert driver.poll_watermarks(10, min_progress=2000) == [expected] * 9 + [2000]


def test_replayed_burst_is_not_trusted():
    driver = TrackerDriver(committed_watermark=900)
    driver.fetch_records(None, 920)
    assert driver.poll_watermarks(9) == [900] * 9


def test_burst_during_backlog_delays_only_new_records():
    driver = TrackerDriver()
    driver.poll_watermarks(60)
    driver.fetch_records(1, 5000, appended_at=0)
    assert driver.poll_watermarks(1, min_progress=5000) == [5000]
    driver.fetch_records(5001, 9000, appended_at=57)
    assert driver.poll_watermarks(6, min_progress=9000) == [5011] * 5 + [9000]


def test_backlog_with_idle_partition_waits_once():
    driver = TrackerDriver()
    watermarks = []
    for progress in range(1000, 31_000, 1000):
        driver.fetch_records(progress - 999, progress, appended_at=0)
        watermarks += driver.poll_watermarks(1, progress)
    assert watermarks == [0] * 9 + list(range(10_000, 31_000, 1000))


def test_progress_on_every_partition_needs_no_wait():
    driver = TrackerDriver()
    driver.fetch_records(1, 900)
    driver.tracker.mark_complete(700 * SECOND_US)
    assert driver.poll_watermarks(1, min_progress=700) == [700]


def test_delayed_burst_cancels_idle_extrapolation():
    driver = TrackerDriver()
    driver.fetch_records(1, 900, appended_at=-LATENESS)
    assert driver.poll_watermarks(50)[-1] == 950
    driver.fetch_records(901, 950)
    assert driver.poll_watermarks(9) == [911] * 9


def test_release_limit_applies_only_during_burst():
    driver = TrackerDriver(committed_watermark=900)
    driver.fetch_records(901, 2000)
    driver.poll_watermarks(9)
    assert driver.tracker.release_limit_us == (900 + LATENESS) * SECOND_US
    driver.poll_watermarks()
    assert driver.tracker.release_limit_us == MAX_TIME_US


@pytest.mark.parametrize("interval", [1, 7, 60])
@pytest.mark.parametrize(("clock_offset", "warm_up"), [(0, 0), (-3600, LATENESS)])
def test_live_feed_is_not_delayed(interval, clock_offset, warm_up):
    driver = TrackerDriver()
    for second in range(200):
        timestamp = WALL_TIME + clock_offset + second
        if second % interval == 0:
            driver.fetch_records(timestamp, timestamp)
        [watermark] = driver.poll_watermarks()
        if second >= warm_up:
            assert watermark == timestamp + 1 and driver.tracker.release_limit_us == MAX_TIME_US


def test_one_producer_with_fast_clock_is_capped():
    driver = TrackerDriver()
    for second in range(30):
        driver.fetch_records(WALL_TIME + second, WALL_TIME + second)
        driver.fetch_records(WALL_TIME + second + 1800, WALL_TIME + second + 1800)
        assert driver.poll_watermarks()[0] <= WALL_TIME + driver.uptime + LATENESS
    assert driver.tracker.watermark_us == (WALL_TIME + driver.uptime + LATENESS) * SECOND_US
