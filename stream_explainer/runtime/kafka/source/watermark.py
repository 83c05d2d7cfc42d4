"""The watermark of a Kafka source: the record timestamp before which all records have been delivered.

A partition with unread records bounds the watermark by its progress. A partition at its end offset gives no
such bound: it may be idle, or a producer that is flushing a burst may not have written to it yet. Producers
are allowed the lateness, in real time, between their writes to different partitions. Records that have been
on the broker for that long are *settled*, and only they can move the watermark faster than real time.

The rule depends on when a record was appended, not on when it was fetched. It therefore applies equally at
start-up, after a replay, in a backlog and on a live feed, and a backlog waits at most once.
"""

from dataclasses import dataclass

from stream_explainer.telemetry.batch import MAX_TIME_US


@dataclass
class _UnsettledRecords:
    """Summary of the fetched records that share an append time."""

    min_timestamp_us: int = MAX_TIME_US
    max_progress_us: int = 0
    is_on_time: bool = True  # no fetch began more than the lateness behind the wall clock


class WatermarkTracker:
    """Computes the watermark from fetch progress. All times are in microseconds.

    `committed_watermark_us` is the watermark in the group's commits, or 0. A watermark of 0 means unknown.
    """

    def __init__(self, lateness_us: int, committed_watermark_us: int = 0) -> None:
        self.watermark_us = committed_watermark_us
        self.release_limit_us = MAX_TIME_US  # the source buffers records with later timestamps
        self._lateness_us = lateness_us
        self._committed_watermark_us = self._max_progress_us = committed_watermark_us
        self._idle_us = 0
        self._polled_us = 0  # total time spent polling while the broker responded
        self._last_plausible_fetch_us: int | None = None  # in the time base of `_polled_us`
        self._unsettled: dict[int, _UnsettledRecords] = {}  # by append time
        self._settled_progress_us = 0
        self._settled_skew_us = -MAX_TIME_US  # maximum of progress minus append time
        self._complete_until_us = 0

    def observe_fetch(
        self, first_timestamp_us: int | None, progress_us: int, appended_at_us: int, wall_us: int
    ) -> None:
        """Register the records of one fetch from one partition.

        `first_timestamp_us` is the timestamp of the first record that is not replayed, or None if all are.
        `progress_us` is the partition's progress after the fetch. `appended_at_us` is the broker uptime
        (see `EndOffsetSnapshot`) by which all the records had been appended.
        """
        self._idle_us = 0
        records = self._unsettled.setdefault(appended_at_us, _UnsettledRecords())
        records.max_progress_us = max(records.max_progress_us, progress_us)
        if first_timestamp_us is None:
            records.is_on_time = False
        else:
            records.min_timestamp_us = min(records.min_timestamp_us, first_timestamp_us)
            records.is_on_time &= first_timestamp_us >= wall_us - self._lateness_us
        if (first_timestamp_us or progress_us) <= wall_us + self._lateness_us:
            self._last_plausible_fetch_us = self._polled_us

    def mark_complete(self, timestamp_us: int) -> None:
        """Declare that every partition has been read up to `timestamp_us`, so no burst is awaited there."""
        self._complete_until_us = max(self._complete_until_us, timestamp_us)

    def advance_watermark(
        self, elapsed_us: int, wall_us: int, uptime_us: int, min_progress_us: int | None, max_progress_us: int
    ) -> int:
        """Update `watermark_us` and `release_limit_us`, and return the former.

        Call this only while the broker responds. `elapsed_us` is the time since the last call, and
        `uptime_us` the broker uptime at the latest end offsets. `min_progress_us` is the minimum progress of
        the partitions with unread records, or None if there are none: the watermark then advances in real
        time. `max_progress_us` is the maximum progress of all partitions.
        """
        self._polled_us += elapsed_us
        if min_progress_us is None:
            self._max_progress_us = max_progress_us or self._max_progress_us
            self._idle_us += elapsed_us
            watermark_us = self._max_progress_us and self._max_progress_us + self._idle_us
        else:
            watermark_us = min_progress_us

        self._settle_records(uptime_us)
        limit_us = self._compute_burst_limit_us(uptime_us, wall_us)
        # The margin keeps jitter from delaying a live feed. Buffering the rest bounds the pipeline's memory.
        release_limit_us = limit_us + self._lateness_us
        self.release_limit_us = release_limit_us if max_progress_us > release_limit_us else MAX_TIME_US

        # One producer whose clock is ahead must not make the nodes of other producers time out.
        last_plausible_us = self._last_plausible_fetch_us
        if last_plausible_us is not None and self._polled_us - last_plausible_us <= self._lateness_us:
            limit_us = min(limit_us, wall_us + self._lateness_us)
        self.watermark_us = min(watermark_us, limit_us)
        return self.watermark_us

    def _settle_records(self, uptime_us: int) -> None:
        for appended_at_us in [key for key in self._unsettled if uptime_us - key >= self._lateness_us]:
            progress_us = self._unsettled.pop(appended_at_us).max_progress_us
            self._settled_progress_us = max(self._settled_progress_us, progress_us)
            self._settled_skew_us = max(self._settled_skew_us, progress_us - appended_at_us)

    def _compute_burst_limit_us(self, uptime_us: int, wall_us: int) -> int:
        """Return the highest watermark that is safe if the unsettled records are part of a burst."""
        unsettled = self._unsettled.values()
        if not unsettled:
            return MAX_TIME_US
        extrapolated_us = max(self._committed_watermark_us, uptime_us + self._settled_skew_us)
        # Extrapolation assumes that the feed was idle. It was delayed instead if older records then arrive.
        burst_start_us = max(self._settled_progress_us, min(entry.min_timestamp_us for entry in unsettled))
        limit_us = max(min(extrapolated_us, burst_start_us + self._lateness_us), self._complete_until_us)
        return max(limit_us, wall_us) if all(entry.is_on_time for entry in unsettled) else limit_us
