"""How much of the input the doctor samples."""

from collections.abc import Callable, Iterable

from stream_explainer.runtime.doctor.feed_sampler import FeedSample
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.schema_discovery.discovery import SINGLE_READING_REASON
from stream_explainer.telemetry.schema_discovery.observation import MAX_WAIT_FOR_SECOND_READING_US

_GROWTH_FACTOR = 4  # of the duration, while a sampler has only one reading in the sample


def compute_sample_duration_us(schema: Schema) -> int:
    """Return the duration of one window, one hop for its alignment, and two periods for a first rate."""
    return schema.duration_us + schema.hop * schema.interval_us + 2 * schema.max_period_us


def read_sample_without_model(
    read_sample: Callable[[int], FeedSample], topic_ages_us: Iterable[int]
) -> FeedSample:
    """Call `read_sample` with growing durations in microseconds, until the sample shows every interval.

    `topic_ages_us` are the times from each topic's last record to the end of the input. The result's
    `is_complete` says whether it is long enough for a window on the finest grid.
    """
    max_interval_us = MAX_WAIT_FOR_SECOND_READING_US
    active_ages_us = [age_us + 1 for age_us in topic_ages_us if age_us < max_interval_us]
    duration_us = max([compute_sample_duration_us(Schema(())), *active_ages_us])
    while True:
        sample = read_sample(duration_us)
        window_duration_us = min(map(compute_sample_duration_us, sample.inferred_schemas), default=0)
        required_us = window_duration_us
        if SINGLE_READING_REASON in sample.excluded_metrics.values() and duration_us < 2 * max_interval_us:
            required_us = max(required_us, _GROWTH_FACTOR * duration_us)
        if required_us <= duration_us or not sample.is_complete:
            sample.is_complete |= 0 < window_duration_us <= sample.duration_us
            return sample
        duration_us = required_us
