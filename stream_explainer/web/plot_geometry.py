"""SVG paths and labels for a plot of observed against healthy values. A template renders them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest

from stream_explainer.incidents.events import BlamedMetric
from stream_explainer.telemetry.catalog.units import Unit

WIDTH, HEIGHT = 1000, 400  # SVG user units
_MAX_TICK_INTERVALS = 5
_MAX_MAGNITUDE, _MIN_AXIS_RANGE = 1e40, 1e-9


@dataclass(frozen=True)
class PlotGeometry:
    """One plot. Each `*_path` is the `d` attribute of an SVG path."""

    tick_labels: list[str]  # evenly spaced, from the top
    observed_path: str
    healthy_path: str
    difference_path: str  # the area between the two lines
    grid_path: str
    step_labels: list[str]  # "observed|healthy" for each step
    view_box: str = f"0 0 {WIDTH} {HEIGHT}"


def compute_plot_geometry(metric: BlamedMetric) -> PlotGeometry | None:
    """Return the plot of `metric`, or None if it has no value below `_MAX_MAGNITUDE`."""
    unit = Unit.parse_symbol(metric.unit)
    observed, healthy = (
        [value if value is not None and abs(value) < _MAX_MAGNITUDE else None for value in series]
        for series in (metric.observed, metric.healthy)
    )
    values = [value for value in observed + healthy if value is not None]
    if not values:
        return None
    ticks = compute_ticks(min(values), max(values), binary="B" in unit.format_value(0))
    for digits in range(3, 10):
        tick_labels = [unit.format_value(tick, digits) for tick in ticks]
        if len(set(tick_labels)) == len(tick_labels):
            break
    x_scale = WIDTH / max(len(observed) - 1, len(healthy) - 1, 1)
    y_scale = HEIGHT / (ticks[-1] - ticks[0])

    def format_points(series: Sequence[float | None]) -> list[str | None]:
        return [
            None if value is None else f"{step * x_scale:.0f} {(ticks[-1] - value) * y_scale:.0f}"
            for step, value in enumerate(series)
        ]

    observed_points, healthy_points = format_points(observed), format_points(healthy)
    outline = [*filter(None, observed_points), *filter(None, reversed(healthy_points))]
    return PlotGeometry(
        tick_labels=tick_labels[::-1],
        observed_path=_build_line_path(observed_points),
        healthy_path=_build_line_path(healthy_points),
        difference_path=f"M{' '.join(outline)}Z" if any(observed_points) else "",
        grid_path="".join(f"M0 {HEIGHT * index // (len(ticks) - 1)}h{WIDTH}" for index in range(len(ticks))),
        step_labels=[
            "|".join("missing" if value is None else unit.format_value(value, digits) for value in pair)
            for pair in zip_longest(observed, healthy)
        ],
    )


def compute_ticks(low: float, high: float, binary: bool) -> list[float]:
    """Return round, evenly spaced ticks that enclose `low` and `high`. A `binary` step is a power of 2.

    The ticks include zero unless that would flatten the lines.

    >>> compute_ticks(3, 59, binary=False), compute_ticks(9020, 9047, binary=False)
    ([0, 20, 40, 60], [9020, 9030, 9040, 9050])
    >>> compute_ticks(300, 1900, binary=True)
    [0, 512, 1024, 1536, 2048]
    """
    if 0 < low < high / 2 or 0 < low == high:
        low = 0
    axis_range = max(high - low, abs(high) * 1e-7, _MIN_AXIS_RANGE) if high != low else max(abs(high), 1)
    base, multiples = (2, (1, 2, 4)) if binary else (10, (1, 2, 5, 10, 20))
    magnitude = base ** math.floor(math.log(axis_range / _MAX_TICK_INTERVALS, base))
    for multiple in multiples:
        step = magnitude * multiple
        first, last = math.floor(low / step), math.ceil(max(high, low + axis_range) / step)
        if last - first <= _MAX_TICK_INTERVALS:
            break
    return [step * index for index in range(first, last + 1)]


def _build_line_path(points: Sequence[str | None]) -> str:
    """Return an SVG path through `points`. None ends a subpath, and `h0` draws a lone point as a dot."""
    return "".join(
        f"L{point}" if previous else f"M{point}h0" for previous, point in pairwise([None, *points]) if point
    )
