"""The sentences of event summaries: how a series differs from a healthy one, and how an incident ended."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from stream_explainer.incidents.events import Contrast
from stream_explainer.telemetry.catalog.units import Unit
from stream_explainer.telemetry.name_resolution import strip_sampler

# Over a window, a straight ramp moves 3.5 standard deviations. Noise moves far fewer.
_MIN_TREND_DEVIATIONS = 2.0
_ENDINGS = {
    "recovered": "the node is healthy again",
    "job_ended": "its job has ended",
    "no_data": "there is no more data from the node",
}


class SeriesSummary(NamedTuple):
    """A series in three numbers. The slope is per second."""

    level: float
    spread: float
    slope: float


@dataclass(frozen=True)
class SeriesDifference:
    """A statistic of two series, and a phrase for the value of each."""

    contrast: Contrast
    observed: str
    healthy: str


def compare_series(
    observed: SeriesSummary, healthy: SeriesSummary, unit: Unit, window_seconds: float
) -> SeriesDifference:
    """Return the statistic that best separates two series, which are in `unit` and last `window_seconds`.

    >>> observed, healthy = SeriesSummary(23e6, 5e5, -4e4), SeriesSummary(24e6, 90, 3)
    >>> leak = compare_series(observed, healthy, Unit("kB", False), 45)
    >>> leak.contrast.statistic, leak.observed, leak.healthy
    ('slope', 'falling by 39 MiB/s', 'steady')
    """
    shift = abs(observed.level - healthy.level)
    drift = abs(observed.slope - healthy.slope) * window_seconds
    noise = max(observed.spread, healthy.spread)
    # A rate that climbs through a window is a change of level that began inside it.
    if not unit.per_second and drift > max(_MIN_TREND_DEVIATIONS * noise, shift / 20):
        slopes = [_format_trend(series, unit, window_seconds, drift) for series in (observed, healthy)]
        if slopes[0] != slopes[1]:
            return SeriesDifference(Contrast("slope", observed.slope, healthy.slope), *slopes)

    widening = abs(observed.spread - healthy.spread)
    similar_levels = shift < 0.3 * max(abs(observed.level), abs(healthy.level))
    if widening > max(shift, noise / 2) and similar_levels:
        spreads = [
            f"swinging by ±{unit.format_value(series.spread)}" if series.spread > noise / 100 else "steady"
            for series in (observed, healthy)
        ]
        return SeriesDifference(Contrast("spread", observed.spread, healthy.spread), *spreads)

    for digits in range(2, 8):
        levels = unit.format_value(observed.level, digits), unit.format_value(healthy.level, digits)
        if levels[0] != levels[1]:
            break
    return SeriesDifference(Contrast("level", observed.level, healthy.level), *levels)


def _format_trend(series: SeriesSummary, unit: Unit, window_seconds: float, drift: float) -> str:
    if abs(series.slope) * window_seconds < max(series.spread, drift / 50):
        return "steady"
    direction = "rising" if series.slope > 0 else "falling"
    return f"{direction} by {Unit(unit.base, per_second=True).format_value(abs(series.slope))}"


def format_heading(labels: Iterable[str], node: str, job_id: str | None) -> str:
    """Return the start of a summary, such as "memleak on cn01 (job 7)"."""
    return f"{' and '.join(labels)} on {node}" + (f" (job {job_id})" if job_id else "")


def format_cause(metrics: Sequence[str], first: SeriesDifference) -> str:
    """Return a sentence about the swapped `metrics`, of which the first differs as `first` says."""
    lead, *others = map(strip_sampler, metrics)
    sentence = f"{lead} is {first.observed}; on a comparable healthy node it is {first.healthy}"
    return f"{sentence} (also blamed: {', '.join(others)})" if others else sentence


def format_resolution(reason: str, duration: timedelta) -> str:
    """Return the end of the summary of an incident that resolved for `reason` after `duration`."""
    return f"ended after {format_duration(duration)}: {_ENDINGS[reason]}"


def format_duration(span: timedelta) -> str:
    """Return `span` in one unit.

    >>> [format_duration(timedelta(seconds=seconds)) for seconds in (75, 600, 9000, 216_000)]
    ['75 s', '10 min', '2.5 h', '2.5 days']
    """
    seconds = span.total_seconds()
    if seconds < 180:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h" if span.days < 2 else f"{seconds / 86_400:.1f} days"
