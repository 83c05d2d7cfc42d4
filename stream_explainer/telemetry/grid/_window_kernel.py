"""The compiled step from one hop of raw readings to a window: rates, summaries and interpolation."""

import numpy as np

from stream_explainer.jit import register_kernel_function
from stream_explainer.telemetry.batch import LARGE_VALUE_THRESHOLD
from stream_explainer.telemetry.grid._grid_state import COUNTER_MODULUS, NO_READING, ColumnMapping

# Elapsed time is rounded to this fraction of a cell. Smaller jitter would only add noise to rates, and
# would make them differ between formats that keep milliseconds and microseconds.
_TIME_RESOLUTION_CELLS = 0.05
_MAX_MAGNITUDE = 1e37


@register_kernel_function
def build_window(
    columns: ColumnMapping,
    values: np.ndarray,
    phases: np.ndarray,
    first_cell: int,
    readings: np.ndarray,
    history: np.ndarray,
    steps: np.ndarray,
    rates: np.ndarray,
    window: np.ndarray,
) -> tuple[int, int]:
    """Write `window` (metrics, length) from one hop of `values` and `phases` (hop, columns).

    Advances the node's `history` and `readings`. `steps` and `rates` are scratch space. Returns the
    number of complete metrics and the number of counter resets.
    """
    overlap, metric_count = history.shape
    hop = len(values)
    for step in range(overlap):
        for metric in range(metric_count):
            steps[step, metric] = history[step, metric]

    reset_count = 0
    for step in range(hop):
        for column in range(len(rates)):
            value = np.nan if phases[step, column] == NO_READING else values[step, column]
            if columns.is_counter[column] and value == value:
                period = columns.periods[column]
                time = first_cell + step + period * (phases[step, column] / NO_READING - 1)
                increase, elapsed = value - readings[0, column], time - readings[1, column]
                readings[0, column], readings[1, column] = value, time
                if value >= LARGE_VALUE_THRESHOLD:
                    increase -= COUNTER_MODULUS * np.rint(increase / COUNTER_MODULUS)
                reset_count += increase < 0
                elapsed = max(np.rint(elapsed / _TIME_RESOLUTION_CELLS), 1.0) * _TIME_RESOLUTION_CELLS
                usable = increase >= 0 and elapsed < columns.max_steps[column]
                value = increase / (elapsed * columns.cell_seconds) if usable else np.nan
            rates[column] = value if abs(value) < _MAX_MAGNITUDE else np.nan
        for metric in range(metric_count):
            first = columns.source_offsets[metric]
            summary = rates[columns.sources[first]]
            for index in range(first + 1, columns.source_offsets[metric + 1]):
                other = rates[columns.sources[index]]
                if summary != summary or (
                    other < summary if columns.uses_minimum[metric] else other > summary
                ):
                    summary = other
            steps[overlap + step, metric] = summary

    for step in range(overlap):
        for metric in range(metric_count):
            history[step, metric] = steps[step + hop, metric]

    complete_count = 0
    for metric in range(metric_count):
        series = window[metric]
        gap_count = 0
        for step in range(len(series)):
            series[step] = steps[step, metric]
            gap_count += series[step] != series[step]
        is_counter = columns.is_counter[columns.sources[columns.source_offsets[metric]]]
        if gap_count == 0 or _interpolate_gaps(series, columns.max_gaps[metric], is_counter):
            complete_count += 1
        else:
            series.fill(np.nan)
    return complete_count, reset_count


@register_kernel_function
def _interpolate_gaps(series: np.ndarray, max_gap: int, is_counter: bool) -> bool:
    """Interpolate the NaNs of `series` in place. Return False if a gap exceeds `max_gap` cells."""
    before = -1
    for after in range(len(series) + 1):
        if after < len(series) and series[after] != series[after]:
            continue
        if after - before - 1 > min(max_gap, len(series) - 1):
            return False
        for step in range(before + 1, after):
            if after == len(series):
                series[step] = series[before]
            elif before < 0 or is_counter:  # the rate after a gap is the mean rate across it
                series[step] = series[after]
            else:
                fraction = (step - before) / (after - before)
                series[step] = series[before] + fraction * (series[after] - series[before])
        before = after
    return True
