"""The arrays that the time grid shares with its compiled kernels."""

from typing import NamedTuple

import numpy as np

from stream_explainer.telemetry.schema import Schema
from stream_explainer.time_conversion import SECOND_US

NEVER = 2**61
NO_ROW = -2
"""In place of a job code: no row fell in this cell."""
NO_READING = 2**16 - 1
"""A reading's phase is its offset in its cell, scaled from 0 to just below this value."""
COUNTER_MODULUS = 2.0**51
"""A counter above LARGE_VALUE_THRESHOLD is kept as that plus its remainder, so differences stay exact."""

WINDOW, INCOMPLETE, ACTIVATION, TIMEOUT = range(4)


def _build_dtype(int_fields: str, **other_fields: type) -> np.dtype:
    return np.dtype([(name, np.int64) for name in int_fields.split()] + [*other_fields.items()], align=True)


CONTROL = _build_dtype(
    "interval_us length hop gap_limit lateness_us lateness_cells timeout_us "  # constants
    "watermark_us previous_watermark_us flush can_grow cursor output_count window_count free_page "
    "late duplicate buffer_full resets"  # counters
)
NODE = _build_dtype(
    "active started job "
    "window "  # the index of the next window to close
    "last_filled_window "  # the index of the last window that had a page
    "head "  # the oldest open page, or -1
    "first_cell last_cell "
    "latest_cell "  # of the row that arrived last
    "recent_cell "  # the minimum of that and its predecessor, so that one row dated ahead closes nothing
    "last_seen_us "
    "closed_us "  # the record time at which the last window closed
    "closed_cell closed_seen_us"  # of the last row in a closed window
)
PAGE = _build_dtype(
    "window next first_timestamp_us last_arrival_us last_seen_us reading_count expected_count"
)
OUTPUT = _build_dtype(
    "kind slot time_us job last_seen_us window_start_us closed_us", busy=np.float32, timed_out=np.bool_
)


class ColumnMapping(NamedTuple):
    """How raw columns become a schema's metrics."""

    is_counter: np.ndarray  # (columns,)
    periods: np.ndarray  # (columns,) cells between readings
    max_steps: np.ndarray  # (columns,) readings this many cells apart give no rate
    sources: np.ndarray  # the columns of all metrics, concatenated
    source_offsets: np.ndarray  # (metrics + 1,) into `sources`
    uses_minimum: np.ndarray  # (metrics,) summarised by min, not max
    max_gaps: np.ndarray  # (metrics,) the longest run of cells that is interpolated
    cell_seconds: float


class NodeBuffers(NamedTuple):
    """What each node slot carries from one window to the next."""

    table: np.ndarray  # (nodes,) NODE
    history: np.ndarray  # (nodes, length - hop, metrics) float32, before interpolation
    readings: np.ndarray  # (nodes, 2, columns): each counter's last value, and its time in cells
    jobs: np.ndarray  # (nodes, length) job codes or NO_ROW
    timestamps_us: np.ndarray  # (nodes, ring size): the first record timestamp of each recent page


class PageBuffers(NamedTuple):
    """Raw readings of open windows, one hop to a page."""

    table: np.ndarray  # (pages,) PAGE; free pages are linked by `next`
    values: np.ndarray  # (pages, hop, columns) float64
    phases: np.ndarray  # (pages, hop, columns) uint16
    jobs: np.ndarray  # (pages, hop) job codes or NO_ROW
    arrivals_us: np.ndarray  # (pages, hop): the record timestamp of the last row to add to each cell


class IncomingRows(NamedTuple):
    """Rows of all layouts. For i in a row's range of columns, value `sources[i]` goes to `targets[i]`."""

    order: np.ndarray
    slots: np.ndarray
    event_times_us: np.ndarray
    timestamps_us: np.ndarray
    jobs: np.ndarray
    value_offsets: np.ndarray
    column_starts: np.ndarray
    column_ends: np.ndarray
    sources: np.ndarray
    targets: np.ndarray
    values: np.ndarray


class OutputBuffers(NamedTuple):
    """The kernel's results and scratch space."""

    table: np.ndarray  # (capacity,) OUTPUT
    values: np.ndarray  # (capacity, metrics, length) float32
    scratch: np.ndarray  # (length, metrics) float32
    rates: np.ndarray  # (columns,) float32
    empty_phases: np.ndarray  # (hop, columns): the phases of a hop without rows


def build_column_mapping(schema: Schema, max_gap_cells: int) -> tuple[dict[str, int], ColumnMapping]:
    """Return the index of each raw column that `schema` reads, by name, and the mapping for the kernel."""
    metrics = {source: metric for metric in schema.metrics for source in metric.sources or (metric.name,)}
    indices = {name: column for column, name in enumerate(metrics)}
    sources = [[indices[name] for name in metric.sources or (metric.name,)] for metric in schema.metrics]
    periods = np.array([schema.periods.get(metric.sampler, 1) for metric in metrics.values()], np.int64)
    # A slow sampler may miss one reading, even if that exceeds `max_gap_cells`.
    max_gaps = periods - 1 + (np.maximum(max_gap_cells, periods) if max_gap_cells else 0)
    return indices, ColumnMapping(
        is_counter=np.array([metric.kind == "counter" for metric in metrics.values()], bool),
        periods=periods,
        max_steps=(max_gaps + 1 + periods).astype(np.float64) - 0.025,
        sources=np.array([column for columns in sources for column in columns], np.int64),
        source_offsets=np.cumsum([0, *map(len, sources)]),
        uses_minimum=np.array([metric.summary == "min" for metric in schema.metrics], bool),
        max_gaps=max_gaps[[columns[0] for columns in sources]],
        cell_seconds=schema.interval_us / SECOND_US,
    )
