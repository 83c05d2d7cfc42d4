from dataclasses import dataclass

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_explainer.telemetry.schema import Metric, Schema
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training.history.read_plan import DEFAULT_MAX_RECORDS, build_read_plan, is_in_ranges
from stream_explainer.training.labels import LabelSpan

SCHEMA = Schema((Metric("MemFree::meminfo", "gauge"),))
DAY_US = 86_400 * SECOND_US


@dataclass
class ConstantRateHistory:
    """A history with a constant record rate, except during one outage."""

    records_per_second: int
    days: int = 7
    outage_range: tuple = (0, 0)

    @property
    def time_range(self):
        return 0, self.days * DAY_US

    def locate_time(self, time_us):
        start_us, end_us = self.outage_range
        outage_us = min(max(time_us, start_us), end_us) - start_us
        record_count = (time_us - outage_us) * self.records_per_second // SECOND_US
        return record_count, end_us if start_us <= time_us < end_us else time_us


def count_records(history, time_ranges):
    return sum(history.locate_time(end)[0] - history.locate_time(start)[0] for start, end in time_ranges)


def build_span(start_us, duration_seconds=90, label="leak"):
    return LabelSpan("n", start_us, start_us + duration_seconds * SECOND_US, label)


@given(st.integers(1, 28_000), st.integers(1, 400))
def test_plan_is_bounded_and_distributed(records_per_second, days):
    history = ConstantRateHistory(records_per_second, days)
    time_ranges = build_read_plan(history, SCHEMA, []).time_ranges
    assert count_records(history, time_ranges) <= DEFAULT_MAX_RECORDS
    assert time_ranges[-1][1] - time_ranges[0][0] > 0.5 * days * DAY_US
    assert all(end - start >= 2 * SCHEMA.duration_us for start, end in time_ranges)


def test_ranges_skip_outage_and_vary_time_of_day():
    plan = build_read_plan(ConstantRateHistory(2000, outage_range=(DAY_US, 6 * DAY_US)), SCHEMA, [])
    assert not any(DAY_US <= start < 6 * DAY_US for start, _ in plan.time_ranges)
    assert len({start % DAY_US * 6 // DAY_US for start, _ in plan.time_ranges}) == 6


def test_labelled_spans_are_padded_by_one_window():
    spans = [build_span(DAY_US // 2 * index + 777 * SECOND_US) for index in range(1, 13)]
    skipped_spans = [build_span(DAY_US // 3, label="ignore"), build_span(9 * DAY_US)]
    plan = build_read_plan(ConstantRateHistory(21_000), SCHEMA, spans + skipped_spans)
    bounds_us = [(span.start_us - SCHEMA.duration_us, span.end_us + SCHEMA.duration_us - 1) for span in spans]
    assert is_in_ranges(np.ravel(bounds_us), plan.time_ranges).all()
    assert not plan.unread_spans
    assert len(plan.time_ranges) == 12 + 4


def test_label_budget_drops_oldest_spans_and_retains_rare_label():
    history, rare_span = ConstantRateHistory(21_000), build_span(1000 * SECOND_US, 5 * 86_400, "rare")
    spans = [build_span(DAY_US + 3000 * SECOND_US * index) for index in range(100)]
    plan = build_read_plan(history, SCHEMA, [*spans, rare_span])
    assert count_records(history, plan.time_ranges) < 5 * DEFAULT_MAX_RECORDS
    assert is_in_ranges(np.array([rare_span.start_us]), plan.time_ranges).all()
    read_spans = [span for span in spans if span not in plan.unread_spans]
    assert read_spans == spans[-len(read_spans) :] != spans
    assert is_in_ranges(np.array([span.start_us for span in read_spans]), plan.time_ranges).all()
