"""Learning the edges of a metric's healthy range, and how far beyond them is still no news."""

import re

import numpy as np

from stream_explainer.detection.features.window_statistics import (
    HIGH,
    LEVEL,
    LOW,
    SPREAD,
    TREND,
    MetricScale,
    compute_nan_mean,
)
from stream_explainer.telemetry.schema import Schema

MONITORED_STATISTIC_COUNT = 3
"""The first statistics of a profile: level, trend and spread."""

_SIGNS = np.array([1, -1], np.float32)[:, None, None]
_LONGEST_STRETCH, _STRETCHES = 20, 16  # windows; and how many stretches a short history is cut into
_TAIL = 8  # stretches
_MOST_SPARED = 0.1  # of the stretches
_COMMON_SHARE, _COMMON_STRETCHES, _LASTING = 0.14, 25, 4
_LEAST_SLACK, _SLACK_WINDOWS = 0.01, 10  # the slack is this many windows over the number seen, or the least
_STEADY, _DRIFTING = 0.1, 0.15
_BURSTS, _TREND_NOISE = 0.1, 0.5
_FEW_STEPS, _LEVEL_OF_SPAN, _SPREAD_OF_SPAN = 10, 0.1, 0.02
# Linux lends spare memory to caches and takes it back at will, so these can swing widely at any time.
_CACHES = re.compile(
    r"(Buffers|Cached|Active|Inactive|.*\(file\)|File.*|.Reclaimable|Slab|Mapped)::meminfo"
    r"|(nr_.*file.*|nr_slab_reclaimable|nr_mapped|nr_free_pages_blocks|workingset_nodes)::vmstat"
)
_CACHE_SLACK = 2.0


def compute_signed_statistics(statistics: np.ndarray) -> np.ndarray:
    """(windows, sides, metrics, statistics): as they are and negated, so every edge is an upper one."""
    return statistics[:, None, :, :MONITORED_STATISTIC_COUNT] * _SIGNS


def estimate_bounds(
    statistics: np.ndarray, trusted: np.ndarray, excluded_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Edges around every trusted window and all but `excluded_count` stretches, and their uncertainty.

    Overlapping windows are not separate evidence, so each stretch of time counts once, by its extreme. Where
    most stretches reach the same edge it is a hard limit, and a little beyond it is news. Where their
    extremes are spread out, the next will be too.
    """
    sides = compute_signed_statistics(statistics)
    extremes = _compute_block_maxima(sides, _choose_block_length(statistics))
    rank = 0 if trusted.all() else min(excluded_count, int(_MOST_SPARED * len(extremes)))
    edges = _select_rank(extremes, rank)
    uncertainty = edges - _select_rank(extremes, 3 * rank + _TAIL)
    return np.fmax(edges, np.fmax.reduce(sides[trusted], initial=np.nan)) if rank else edges, uncertainty


def estimate_common_bounds(statistics: np.ndarray) -> np.ndarray:
    """Around what fills a good share of the time or, in a long history, lasts a while in many stretches."""
    sides = compute_signed_statistics(statistics)
    filling = _select_rank(_compute_block_maxima(sides, 1), int(_COMMON_SHARE * len(sides)))
    lasting = np.lib.stride_tricks.sliding_window_view(sides, _LASTING, axis=0).min(axis=-1)
    return np.fmax(
        filling,
        _select_rank(_compute_block_maxima(lasting, _choose_block_length(statistics)), _COMMON_STRETCHES),
    )


def estimate_tolerances(
    statistics: np.ndarray, edges: np.ndarray, scale: MetricScale, schema: Schema
) -> np.ndarray:
    """The tolerance of a hard limit: a share of the metric's size, which shrinks as the history grows.

    It is infinite for what is not watched.
    """
    counters = np.array([metric.kind == "counter" for metric in schema.metrics])
    caches = np.array([bool(_CACHES.fullmatch(name)) for name in schema.names])
    levels = statistics[..., LEVEL].astype(float)
    seen = np.maximum((levels == levels).sum(axis=0), 1)
    share = np.maximum(_LEAST_SLACK, _SLACK_WINDOWS / seen) + _CACHE_SLACK * caches
    variance = compute_nan_mean((levels - compute_nan_mean(levels)) ** 2)
    movement = compute_nan_mean((levels[3:] - levels[:-3]) ** 2) / 2 + scale.noise**2
    # A gauge that holds its value gives few separate readings, however long it is watched.
    # One that drifts has not shown its range at all, and may well double.
    restless = (statistics[..., SPREAD] > 0).sum(axis=0) > 0.9 * seen
    only_noise = restless & (variance * schema.length < 3 * scale.noise**2)
    steady = ~counters & ~only_noise & (scale.noise < _STEADY * scale.magnitude)
    drifting = ~counters & (movement < _DRIFTING * variance)

    tolerance = np.full_like(edges, np.inf)
    level, trend = abs(edges[..., LEVEL]), abs(edges[..., TREND])
    tolerance[..., LEVEL] = (np.maximum(share, _STEADY * steady) + drifting) * np.maximum(
        level, scale.magnitude
    )
    tolerance[..., LEVEL] += _BURSTS * scale.noise * (scale.noise > level) + counters  # a rate's step is 1/s
    if schema.length > _FEW_STEPS:
        tolerance[..., TREND] = (
            share * trend + (_TREND_NOISE * scale.noise + share * scale.magnitude) / schema.length
        )
        tolerance[:, counters, TREND] = np.inf
    else:
        # Sampling is slow. So one reading is no passing spike, but a few make an unsure level and no trend.
        span = np.fmax.reduce(statistics[..., HIGH]) - np.fmin.reduce(statistics[..., LOW])
        tolerance[..., LEVEL] += _LEVEL_OF_SPAN * span
        tolerance[0, :, SPREAD] = _SPREAD_OF_SPAN * span + share * scale.magnitude + counters
    tolerance[:, ~counters & (movement == 0)] = np.inf  # it never moved, so its step is unknown
    return tolerance


def _choose_block_length(statistics: np.ndarray) -> int:
    return min(max(3, len(statistics) // _STRETCHES), _LONGEST_STRETCH)


def _compute_block_maxima(sides: np.ndarray, block_length: int) -> np.ndarray:
    """The highest value of each stretch of this many windows, from the highest down, with NaN last."""
    return -np.sort(-np.fmax.reduceat(sides, np.arange(0, len(sides), block_length)), axis=0)


def _select_rank(extremes: np.ndarray, rank: int) -> np.ndarray:
    last = (extremes == extremes).sum(axis=0, keepdims=True) - 1
    return np.take_along_axis(extremes, np.minimum(rank, last), axis=0)[0].astype(float)
