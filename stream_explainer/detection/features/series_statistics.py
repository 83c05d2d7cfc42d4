"""Statistics of each series of a window, vectorised across series."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numba import njit, uint64

from stream_explainer.errors import UserError, format_suggestion
from stream_explainer.jit import ENTRY_POINT_OPTIONS, register_kernel_function

PAPER_STATISTICS = ("min", "max", "mean", "std", "skew", "kurtosis", "p5", "p25", "p50", "p75", "p95")
STATISTICS = (*PAPER_STATISTICS, "slope")

_MEAN, _STD, _SKEW, _KURTOSIS, _SLOPE = map(STATISTICS.index, ("mean", "std", "skew", "kurtosis", "slope"))
_QUANTILES = {"min": 0.0, "max": 1.0, "p5": 0.05, "p25": 0.25, "p50": 0.5, "p75": 0.75, "p95": 0.95}
# Series are processed in step-major blocks of this width, so that every inner loop uses SIMD lanes.
_LANES = 64


def compute_window_features(values: np.ndarray, statistics: Sequence[str] = PAPER_STATISTICS) -> np.ndarray:
    """Replace the last axis of `values`, time, by these statistics, in float32.

    Skew and excess kurtosis are the biased estimates, and 0 for a constant series. The slope is the median
    change per step between readings half a window apart. A series with a NaN or an infinity gives all NaN.

    >>> compute_window_features(np.array([[1, 2, 3, 4], [5, 5, np.nan, 5]]), ["mean", "slope"]).tolist()
    [[2.5, 1.0], [nan, nan]]
    """
    step_count = values.shape[-1]
    plan = _build_plan(tuple(statistics), step_count)
    series = np.ascontiguousarray(values, np.float32).reshape(-1, step_count)
    series.flags.writeable = False  # only this view; one compiled signature serves all input
    features = np.empty((len(series), len(statistics)), np.float32)
    blocks = np.zeros((2, step_count * _LANES), np.float32)
    table, sources = np.empty((len(STATISTICS), _LANES)), np.empty(_LANES, np.uint64)
    _compute_statistics(series, *plan, blocks[0], blocks[1], table, sources, features)
    return features.reshape(*values.shape[:-1], len(statistics))


@functools.lru_cache(maxsize=32)
def _build_plan(statistics: tuple[str, ...], step_count: int) -> tuple[np.ndarray, ...]:
    for name in statistics:
        if name not in STATISTICS:
            valid_names = ", ".join(STATISTICS)
            raise UserError(
                f"There is no statistic {name!r}.{format_suggestion(name, STATISTICS)} Use {valid_names}."
            )
    if not statistics or not step_count:
        raise UserError("Features need at least one statistic and one time step.")
    quantiles = np.array([_QUANTILES.get(name, -1.0) for name in statistics])
    return (
        np.array([STATISTICS.index(name) for name in statistics]),
        quantiles,
        _build_sorting_network(step_count if quantiles.max() >= 0 else 0),
        _build_sorting_network(step_count - step_count // 2 if "slope" in statistics else 0),
    )


def _build_sorting_network(size: int) -> np.ndarray:
    """Return the comparators of Batcher's merge exchange sort, as pairs of offsets into a block."""
    pairs = []
    top = 1 << (size - 1).bit_length() >> 1 if size else 0
    bit = top
    while bit:
        upper, side, gap = top, 0, bit
        while gap:
            pairs += [(low, low + gap) for low in range(size - gap) if low & bit == side]
            upper, side, gap = upper >> 1, bit, upper - bit
        bit >>= 1
    return np.array(pairs, np.uint64).reshape(-1, 2) * np.uint64(_LANES)


@register_kernel_function
def _sort_lanes(bits: np.ndarray, network: np.ndarray) -> None:
    """Sort each lane of floats, viewed as integers: LLVM turns a float minimum into a slow masked store."""
    for offset in range(len(bits)):
        bits[offset] ^= (bits[offset] >> 31) & 0x7FFFFFFF
    for pair in range(len(network)):
        low, high = network[pair, 0], network[pair, 1]
        for lane in range(_LANES):
            a, b = bits[low + uint64(lane)], bits[high + uint64(lane)]
            bits[low + uint64(lane)], bits[high + uint64(lane)] = min(a, b), max(a, b)
    for offset in range(len(bits)):
        bits[offset] ^= (bits[offset] >> 31) & 0x7FFFFFFF


@register_kernel_function
def _compute_quantile(block: np.ndarray, size: int, quantile: float, table: np.ndarray, row: int) -> None:
    position = quantile * (size - 1)
    below = int(position)
    low, high = uint64(below * _LANES), uint64((below + (position > below)) * _LANES)
    for lane in range(_LANES):
        a = np.float64(block[low + uint64(lane)])
        table[row, lane] = a + (block[high + uint64(lane)] - a) * (position - below)


@register_kernel_function
def _compute_moments(block: np.ndarray, step_count: int, table: np.ndarray) -> None:
    for lane in range(_LANES):
        table[_MEAN, lane] = table[_STD, lane] = table[_SKEW, lane] = table[_KURTOSIS, lane] = 0.0
    for step in range(step_count):
        for lane in range(_LANES):
            table[_MEAN, lane] += block[uint64(step * _LANES + lane)]
    for lane in range(_LANES):
        table[_MEAN, lane] /= step_count
    for step in range(step_count):
        for lane in range(_LANES):
            deviation = block[uint64(step * _LANES + lane)] - table[_MEAN, lane]
            square = deviation * deviation
            table[_STD, lane] += square
            table[_SKEW, lane] += square * deviation
            table[_KURTOSIS, lane] += square * square
    for lane in range(_LANES):
        variance = table[_STD, lane] / step_count
        std = table[_STD, lane] = math.sqrt(variance)
        table[_SKEW, lane] = table[_SKEW, lane] / (step_count * variance * std) if variance > 0 else 0.0
        table[_KURTOSIS, lane] = (
            table[_KURTOSIS, lane] / (step_count * variance * variance) - 3 if variance > 0 else 0.0
        )


@njit(**ENTRY_POINT_OPTIONS)
def _compute_statistics(
    series: np.ndarray,
    statistic_indices: np.ndarray,
    quantiles: np.ndarray,
    network: np.ndarray,
    slope_network: np.ndarray,
    block: np.ndarray,
    changes: np.ndarray,
    table: np.ndarray,
    sources: np.ndarray,
    features: np.ndarray,
) -> None:
    series_count, step_count = series.shape
    lag = step_count // 2
    index = 0
    while index < series_count:
        lane_count = 0
        while lane_count < _LANES and index < series_count:
            first, differing = series[index, 0], 0
            for step in range(step_count):
                differing |= series[index, step] != first
            if differing:
                for step in range(step_count):
                    block[uint64(step * _LANES + lane_count)] = series[index, step]
                sources[lane_count] = index
                lane_count += 1
            else:  # a constant series, as most are, needs no lane
                for column in range(len(statistic_indices)):
                    is_location = quantiles[column] >= 0 or statistic_indices[column] == _MEAN
                    features[index, column] = (first if is_location else 0) + (first - first)
            index += 1
        _compute_moments(block, step_count, table)
        for offset in range((step_count - lag) * _LANES):
            changes[offset] = block[uint64(offset + lag * _LANES)] - block[offset]
        _sort_lanes(block.view(np.int32), network)
        _sort_lanes(changes.view(np.int32), slope_network)
        for column in range(len(statistic_indices)):
            row, scale = statistic_indices[column], 1.0
            if quantiles[column] >= 0:
                _compute_quantile(block, step_count, quantiles[column], table, row)
            elif row == _SLOPE:
                _compute_quantile(changes, step_count - lag, np.float64(0.5), table, row)
                scale = 1 / lag if lag else 0.0
            for lane in range(lane_count):
                # Zero, or NaN if any reading was not finite.
                missing = table[_MEAN, lane] * 0.0
                features[sources[lane], column] = table[row, lane] * scale + missing
