"""Selection of the time ranges to read from a long telemetry history."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from stream_explainer.telemetry.batch import Batch
from stream_explainer.telemetry.schema import Schema
from stream_explainer.training.history.interval_sampling import compute_sampling_interval_us
from stream_explainer.training.labels import IGNORE, LabelSpan

DEFAULT_MAX_RECORDS = 12_000_000
PROBE_RECORD_COUNT = 60_000  # per topic; exceeds the default `limits.nodes`
_MIN_RANGE_HOPS = 4  # in addition to one window
_MIN_RANGE_COUNT, _TARGET_RANGE_COUNT, _MAX_RANGE_COUNT = 4, 16, 256
_CHUNKS_PER_SPAN = 3
_LABEL_BUDGET_FACTOR = 4  # labelled spans may use this multiple of `max_records`
_GOLDEN_RATIO_CONJUGATE = (math.sqrt(5) - 1) / 2

type TimeRange = tuple[int, int]
"""An inclusive start and an exclusive end, in epoch microseconds."""
ALL_TIME: TimeRange = 0, 2**57 - 1


class TelemetryHistory(Protocol):
    """Telemetry records that can be read by time range."""

    @property
    def time_range(self) -> TimeRange:
        """A range that contains every record."""

    def locate_time(self, time_us: int, /) -> tuple[int, int]:
        """Return the approximate record count before `time_us`, and the next record's timestamp in µs."""

    def open_probe_streams(self) -> Iterable[Iterable[Batch]]:
        """Return streams whose first rows together show the period of every sampler."""

    def read_ranges(self, time_ranges: Sequence[TimeRange], /) -> Iterable[Batch]:
        """Return a superset of the records in `time_ranges`, in any order."""


@dataclass(frozen=True)
class ReadPlan:
    """The part of a history that training reads."""

    time_ranges: tuple[TimeRange, ...]  # sorted and disjoint
    total_record_count: int  # of the complete history
    is_complete: bool = False
    unread_spans: tuple[LabelSpan, ...] = ()  # labelled spans that exceed the record budget


class _LabelledChunk(NamedTuple):
    """Part of a labelled span. The fields are in order of read priority."""

    chunk_index: int  # within the span
    recency_rank: int  # among the spans with the same label; 0 is the newest
    span: LabelSpan
    time_range: TimeRange


def build_read_plan(
    history: TelemetryHistory,
    schema: Schema,
    spans: Iterable[LabelSpan],
    max_records: int = DEFAULT_MAX_RECORDS,
) -> ReadPlan:
    """Select all of `history` if it has at most `max_records` records, and otherwise a sample of it.

    The sample has the labelled `spans`, which may use four times `max_records`, and evenly distributed ranges
    that use the remainder of `max_records`. The window length and hop of `schema` set the ranges' lengths.
    """
    first_us, last_us = history.time_range
    total_count = _count_records(history, history.time_range)
    if total_count <= max_records:
        return ReadPlan((history.time_range,), total_count, is_complete=True)

    selected_ranges: list[TimeRange] = []
    unread_spans, selected_count = [], 0
    for chunk in _list_labelled_chunks(spans, history.time_range, schema):
        record_count = _count_records(history, chunk.time_range)
        budget = max_records if chunk.chunk_index else _LABEL_BUDGET_FACTOR * max_records
        if selected_count + record_count <= budget or chunk.chunk_index == chunk.recency_rank == 0:
            selected_ranges.append(chunk.time_range)
            selected_count += record_count
        elif not chunk.chunk_index:
            unread_spans.append(chunk.span)

    max_length_us = compute_sampling_interval_us(schema)
    min_length_us = min(max_length_us, schema.duration_us + _MIN_RANGE_HOPS * schema.hop * schema.interval_us)
    bin_count = min(_MAX_RANGE_COUNT, max(1, (last_us - first_us) // max_length_us))
    starts_us = _choose_range_starts(history, bin_count)
    probe_counts = (_count_records(history, (start, start + min_length_us)) for start in starts_us[:3])
    records_per_us = max(1, *probe_counts) / min_length_us
    length_us = int(np.clip(max_records / _TARGET_RANGE_COUNT / records_per_us, min_length_us, max_length_us))
    for range_count, start_us in enumerate(starts_us):
        time_range = start_us, min(start_us + length_us, last_us)
        selected_count += _count_records(history, time_range)
        if selected_count > max_records and range_count >= _MIN_RANGE_COUNT:
            break
        selected_ranges.append(time_range)
    return ReadPlan(merge_ranges(selected_ranges), total_count, unread_spans=tuple(unread_spans))


def select_chunks(start_us: int, end_us: int, schema: Schema) -> list[TimeRange]:
    """Return the range from `start_us` to `end_us`, or chunks at its start, middle and end if it is long.

    A chunk is one sampling interval of `schema`, and a range is long if it exceeds three.
    """
    length_us = compute_sampling_interval_us(schema)
    if end_us - start_us <= _CHUNKS_PER_SPAN * length_us:
        return [(start_us, end_us)]
    max_offset_us = end_us - start_us - length_us
    offsets_us = (max_offset_us * index // (_CHUNKS_PER_SPAN - 1) for index in range(_CHUNKS_PER_SPAN))
    return [(start_us + offset_us, start_us + offset_us + length_us) for offset_us in offsets_us]


def merge_ranges(time_ranges: Iterable[TimeRange]) -> tuple[TimeRange, ...]:
    """Return the union of `time_ranges` as sorted, disjoint ranges.

    >>> merge_ranges([(5, 9), (0, 2), (1, 3)])
    ((0, 3), (5, 9))
    """
    merged: list[TimeRange] = []
    for start_us, end_us in sorted(time_ranges):
        if merged and start_us <= merged[-1][1]:
            start_us, end_us = merged[-1][0], max(end_us, merged.pop()[1])
        merged.append((start_us, end_us))
    return tuple(merged)


def is_in_ranges(times_us: np.ndarray, time_ranges: Sequence[TimeRange]) -> np.ndarray:
    """Return a mask of the `times_us` that lie in `time_ranges`, which must be sorted and disjoint."""
    return np.searchsorted(np.ravel(time_ranges), times_us, "right") % 2 == 1


def _count_records(history: TelemetryHistory, time_range: TimeRange) -> int:
    return history.locate_time(time_range[1])[0] - history.locate_time(time_range[0])[0]


def _list_labelled_chunks(
    spans: Iterable[LabelSpan], history_range: TimeRange, schema: Schema
) -> list[_LabelledChunk]:
    """Return the chunks of `spans`, padded by one window on each side, in order of read priority.

    Every span's first chunk precedes any second chunk. Labels alternate, and newer spans come first.
    """
    first_us, last_us = history_range
    span_counts: Counter[str] = Counter()
    chunks = []
    for span in sorted(spans, key=lambda span: -span.start_us):
        if span.label != IGNORE and span.start_us < last_us and first_us < span.end_us:
            start_us = max(span.start_us - schema.duration_us, first_us)
            end_us = min(span.end_us + schema.duration_us, last_us)
            chunks += [
                _LabelledChunk(index, span_counts[span.label], span, time_range)
                for index, time_range in enumerate(select_chunks(start_us, end_us, schema))
            ]
            span_counts[span.label] += 1
    return sorted(chunks)


def _choose_range_starts(history: TelemetryHistory, bin_count: int) -> list[int]:
    """Return up to `bin_count` start times in µs. Every prefix is evenly distributed over the records.

    Sampling by record count skips outages. The golden-ratio sequence avoids aliasing with the time of day.
    """
    first_us, last_us = history.time_range
    bin_edges = [
        history.locate_time(first_us + (last_us - first_us) * index // bin_count)
        for index in range(bin_count + 1)
    ]
    # The counts are approximate, so an overestimate could make them non-monotonic.
    cumulative_counts = np.minimum.accumulate([count for count, _ in reversed(bin_edges)])[::-1]
    cumulative_counts -= cumulative_counts[0]
    quantiles = (0.5 + _GOLDEN_RATIO_CONJUGATE * np.arange(4 * bin_count)) % 1
    bin_indices = np.searchsorted(cumulative_counts, quantiles * cumulative_counts[-1], "right") - 1
    return [bin_edges[index][1] for index in dict.fromkeys(bin_indices.tolist())]
