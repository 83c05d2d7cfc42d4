"""Statistics of successive readings, from which sampling intervals and metric kinds are inferred."""

from collections import Counter

import numpy as np

from stream_explainer.telemetry.batch import Rows
from stream_explainer.time_conversion import SECOND_US

_TRACKED_NODE_COUNT = 32
_MAX_TRACKED_LAYOUTS = 50_000
_COMMON_INTERVALS_SECONDS = np.array(
    [0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5, 1, 2, 3, 4, 5, 6, 10, 12, 15, 20, 30]
    + [60 * minutes for minutes in (1, 2, 3, 4, 5, 10, 15, 20, 30, 60)]
)


class ReadingStatistics:
    """Counts the changes of each metric and the spacings of each sampler's rows.

    `change_counts` maps each metric that had a finite reading to its numbers of increases and decreases.
    `interval_counts` maps a sampler to the number of its row spacings that round to each interval in
    microseconds.
    """

    def __init__(self) -> None:
        self.change_counts: dict[str, tuple[int, int]] = {}
        self.interval_counts: dict[str, Counter[int]] = {}
        # On a large cluster a block has one row of each node, so a few nodes are tracked across blocks.
        self._last_rows: dict[tuple[str, ...], tuple[np.ndarray, ...]] = {}

    def add_rows(self, rows: Rows) -> None:
        """Compare each of `rows` with the preceding row of the same node and columns."""
        names, times_us, values = rows.nodes.astype(str), rows.event_times_us, rows.values
        if last_rows := self._last_rows.get(rows.columns):
            names, times_us, values = map(
                np.concatenate, zip(last_rows, (names, times_us, values), strict=True)
            )
        _, node_indices = np.unique(names, return_inverse=True)
        order = np.lexsort((times_us, node_indices))
        last_indices = order[np.flatnonzero(np.diff(node_indices[order], append=-1))[:_TRACKED_NODE_COUNT]]
        if last_rows or len(self._last_rows) < _MAX_TRACKED_LAYOUTS:
            self._last_rows[rows.columns] = names[last_indices], times_us[last_indices], values[last_indices]

        spacings_us = np.diff(times_us[order])
        is_successive = (np.diff(node_indices[order]) == 0) & (spacings_us > 0)
        changes = values[order[1:][is_successive]] - values[order[:-1][is_successive]]
        for name, increase_count, decrease_count, has_reading in zip(
            rows.columns,
            (changes > 0).sum(axis=0).tolist(),
            (changes < 0).sum(axis=0).tolist(),
            np.isfinite(rows.values).any(axis=0),
            strict=True,
        ):
            if name and has_reading:
                previous = self.change_counts.get(name, (0, 0))
                self.change_counts[name] = (previous[0] + increase_count, previous[1] + decrease_count)
        if is_successive.any() and (name := max(rows.columns)):
            intervals_us, counts = np.unique(
                _round_to_intervals(spacings_us[is_successive]), return_counts=True
            )
            sampler_counts = self.interval_counts.setdefault(name.rpartition("::")[2], Counter())
            sampler_counts.update(dict(zip(intervals_us.tolist(), counts.tolist(), strict=True)))

    def compute_intervals_us(self) -> dict[str, int]:
        """Return each sampler's most frequent row spacing."""
        return {sampler: counts.most_common(1)[0][0] for sampler, counts in self.interval_counts.items()}


def _round_to_intervals(spacings_us: np.ndarray) -> np.ndarray:
    """Round each spacing to a commonly configured interval if one is within 8%, else to whole seconds."""
    seconds = spacings_us / SECOND_US
    midpoints = np.sqrt(_COMMON_INTERVALS_SECONDS[1:] * _COMMON_INTERVALS_SECONDS[:-1])
    nearest = _COMMON_INTERVALS_SECONDS[np.searchsorted(midpoints, seconds)]
    whole_seconds = np.clip(np.rint(seconds), 1, 86_400)
    is_common = (seconds < 2.5) | (np.abs(seconds / nearest - 1) < 0.08)
    return np.rint(np.where(is_common, nearest, whole_seconds) * SECOND_US).astype(np.int64)
