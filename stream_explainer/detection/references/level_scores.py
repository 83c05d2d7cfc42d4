"""Scores of the rules that compare a metric's level with its references."""

from collections.abc import Callable

import numpy as np

from stream_explainer.detection.references import constants
from stream_explainer.detection.references.checks import Checks, ScoredMetrics
from stream_explainer.detection.references.envelope import compute_burst_extremes, get_baseline_range
from stream_explainer.detection.references.observation import Observation
from stream_explainer.detection.references.rules import Comparison, JobContext
from stream_explainer.detection.references.state import ReferenceState, Signal

_TINY = np.float32(1e-20)  # a minimum effect for a reference of exactly 0


class LevelScorer:
    """Scores each of `checks` on each node. A score of 1 is the threshold.

    Each comparison gives a distance in units of its tolerance: NaN if its reference does not exist, and 0
    if the reference exists but has not been learnt yet. A check's score is the smallest, so one reference
    that finds the level ordinary excuses it.
    """

    def __init__(
        self, checks: Checks, metrics: ScoredMetrics, observation: Observation, state: ReferenceState
    ) -> None:
        self._checks, self._metrics, self._observation, self._state = checks, metrics, observation, state
        capacity = np.where(np.isnan(observation.capacity), state.cluster_peak, observation.capacity)
        self._fixed_effect = np.fmax(
            np.maximum(checks.absolute, _TINY), checks.of_capacity * capacity[:, checks.columns]
        )
        own_level = np.abs(state.level[:, Signal.OWN, checks.columns])
        is_use = metrics.polarity[checks.columns] > 0  # a fraction of what is still free means nothing
        self._relative = np.where(is_use, checks.relative, np.float32(0))
        self.min_effect = np.fmax(self._fixed_effect, self._relative * own_level)
        """(nodes, checks): the smallest change from the node's baseline that matters."""

    def compute_scores(self) -> np.ndarray:
        """Return (nodes, checks) scores, NaN where no comparison could be made."""
        comparisons: dict[Comparison, Callable[[np.ndarray], np.ndarray]] = {
            Comparison.OWN_CHANGE: lambda subset: self._compare_with_baseline(subset, Signal.OWN),
            Comparison.PEER_CHANGE: lambda subset: self._compare_with_baseline(subset, Signal.PEER_OFFSET),
            Comparison.DEVICE_CHANGE: lambda subset: self._compare_with_baseline(
                subset, Signal.DEVICE_OFFSET
            ),
            Comparison.PEER_DISTANCE: self._compare_with_peers,
            Comparison.DEVICE_DISTANCE: self._compare_with_devices,
            Comparison.ENVELOPE: self._compare_with_envelope,
            Comparison.MAGNITUDE: self._compare_with_zero,
        }
        excuses = {
            Comparison.SAME_LOAD: self._find_load_changes,
            Comparison.NO_IO: self._find_io_rises,
            Comparison.MEMORY_HELD: self._find_memory_releases,
            Comparison.UNMATCHED_TRAFFIC: self._find_internal_traffic,
        }
        scores = np.full(self.min_effect.shape, np.nan, np.float32)
        for kind, compare in comparisons.items():
            if len(subset := self._checks.requiring[kind]):
                scores[:, subset] = np.fmin(scores[:, subset], compare(subset))
        for kind, find_excused in excuses.items():
            if len(subset := self._checks.requiring[kind]):
                scores[:, subset] = np.where(find_excused(subset), 0, scores[:, subset])
        return scores

    def _compute_sustained_difference(self, subset: np.ndarray, differences: np.ndarray) -> np.ndarray:
        """Reduce (nodes, segments, subset) to the difference that holds, in the anomalous direction."""
        directed = differences * self._checks.sign[subset]
        recent = np.minimum(directed[:, 1], directed[:, 2])
        return np.where(self._checks.segments[subset] > 2, np.minimum(recent, directed[:, 0]), recent)

    def _compare_with_baseline(self, subset: np.ndarray, signal: Signal) -> np.ndarray:
        columns, state = self._checks.columns[subset], self._state
        values = self._observation.signals[:, signal][..., columns]
        change = self._compute_sustained_difference(
            subset, values - state.level[:, signal, None][..., columns]
        )
        tolerance = np.maximum(
            self.min_effect[:, subset], constants.NOISE_MULTIPLE * state.noise[:, signal, columns]
        )
        is_learnt = state.baseline_windows[:, signal, columns] >= constants.MIN_BASELINE_WINDOWS
        return np.where(is_learnt | np.isnan(values[:, -1]), change / tolerance, 0)

    def _compare_with_peers(self, subset: np.ndarray) -> np.ndarray:
        checks, peers = self._checks, self._observation.peers
        columns = checks.columns[subset]
        edge = np.where(checks.sign[subset] > 0, peers.upper[..., columns], peers.lower[..., columns])
        distance = self._compute_sustained_difference(subset, self._observation.segments[..., columns] - edge)
        tolerance = np.maximum(
            self._fixed_effect[:, subset], self._relative[subset] * np.abs(edge).min(axis=1)
        )
        fraction = np.where(checks.is_single_comparison[subset], 1, constants.PEER_DISTANCE_FRACTION)
        return distance / (tolerance * fraction.astype(np.float32))

    def _compare_with_devices(self, subset: np.ndarray) -> np.ndarray:
        offsets = self._observation.signals[:, Signal.DEVICE_OFFSET][..., self._checks.columns[subset]]
        return self._compute_sustained_difference(subset, offsets) / (
            constants.PEER_DISTANCE_FRACTION * self.min_effect[:, subset]
        )

    def _compare_with_envelope(self, subset: np.ndarray) -> np.ndarray:
        checks, state = self._checks, self._state
        columns, is_rise = checks.columns[subset], checks.sign[subset] > 0
        low, high = (edge[:, columns] for edge in get_baseline_range(state))
        edge = np.where(is_rise, high, low)
        distance = self._compute_sustained_difference(
            subset, self._observation.segments[..., columns] - edge[:, None]
        )
        if (is_burst := self._metrics.counts_bursts[columns]).any():
            extremes = compute_burst_extremes(self._observation.series[:, columns[is_burst]])
            distance[:, is_burst] = np.where(
                is_rise[is_burst], extremes[:, 0] - high[:, is_burst], extremes[:, 1] + low[:, is_burst]
            )
        width = state.envelope[:, 0, columns] + state.envelope[:, 1, columns]
        margin = checks.envelope_margin[subset] * width
        # A wide range leaves no room for a margin above 0, which would hide a drop to 0.
        stays_positive = ~is_rise & (low > constants.ZERO_CLEARANCE * high)
        margin = np.where(stays_positive, np.minimum(margin, constants.DROP_FRACTION * low), margin)
        tolerance = np.maximum(self._fixed_effect[:, subset], self._relative[subset] * np.abs(edge))
        # Beside another comparison the envelope only excuses. With a margin it is the main evidence.
        min_windows = np.where(checks.envelope_margin[subset] > 0, constants.MIN_ENVELOPE_WINDOWS, 0)
        is_unsupported = (self._observation.context == JobContext.UNKNOWN)[:, None]
        min_windows = np.where(is_unsupported, constants.MIN_ENVELOPE_WINDOWS, min_windows)
        is_learnt = state.envelope_windows[:, columns] >= min_windows
        return np.where(is_learnt, distance / np.maximum(tolerance, margin), 0)

    def _compare_with_zero(self, subset: np.ndarray) -> np.ndarray:
        levels = self._observation.segments[..., self._checks.columns[subset]]
        return self._compute_sustained_difference(subset, levels) / self._fixed_effect[:, subset]

    def _measure_relative_changes(self, columns: np.ndarray) -> np.ndarray:
        """Return (nodes, columns): the change of the last two segments from the baseline, in [-1, 1]."""
        level = self._state.level[:, Signal.OWN, columns]
        current = self._observation.segments[:, 1:, columns].mean(axis=1)
        # A metric that is small beside its own minimum effect, such as `nice` time, is not a change of load.
        significant = np.zeros(self._state.cluster_peak.shape, np.float32)
        self._checks.reduce_to_columns(np.maximum, self._fixed_effect, significant)
        return (current - level) / np.maximum(
            np.maximum(np.abs(level), np.abs(current)), significant[:, columns] + _TINY
        )

    def _find_load_changes(self, subset: np.ndarray) -> np.ndarray:
        """Return (nodes, subset): whether another load metric moved the same way, or has just shifted."""
        loads = np.flatnonzero(self._metrics.is_load)
        changes = self._measure_relative_changes(loads)[:, None] * self._checks.sign[subset, None]
        is_recent = self._state.baseline_windows[:, Signal.OWN, loads] < constants.MIN_BASELINE_WINDOWS
        moved = (changes > constants.LOAD_CHANGE_FRACTION) | (is_recent[:, None] & np.isfinite(changes))
        # Power follows throttling, so it is load only for temperatures and fans.
        is_cause = (
            ~self._metrics.is_power[loads] | self._metrics.is_thermal[self._checks.columns[subset], None]
        )
        # A controller that slows all fans, as in a shared chassis, sees no overheating.
        fan_changes = self._measure_relative_changes(np.flatnonzero(self._metrics.is_fan))
        fastest = np.fmax.reduce(fan_changes, axis=1, keepdims=True, initial=np.nan)
        fans_slowed = (fastest < -constants.LOAD_CHANGE_FRACTION) & (self._checks.sign[subset] > 0)
        return (moved & is_cause).any(axis=2) | fans_slowed

    def _find_memory_releases(self, subset: np.ndarray) -> np.ndarray:
        columns = np.flatnonzero(self._metrics.is_memory)
        level, noise = self._state.level[:, Signal.OWN, columns], self._state.noise[:, Signal.OWN, columns]
        fall = (level - self._observation.segments[:, -1, columns]) * self._metrics.polarity[columns]
        return (fall > np.maximum(constants.MEMORY_RELEASE_FRACTION * level, 2 * noise)).any(
            axis=1, keepdims=True
        )

    def _find_io_rises(self, subset: np.ndarray) -> np.ndarray:
        changes = self._measure_relative_changes(np.flatnonzero(self._metrics.is_io))
        return (changes > constants.IO_RISE_FRACTION).any(axis=1, keepdims=True)

    def _find_internal_traffic(self, subset: np.ndarray) -> np.ndarray:
        """Return (nodes, subset): whether the job's external traffic misses most of the node's rise."""
        columns = self._checks.columns[subset]
        changes = (
            self._observation.signals[:, :, 1:][..., columns].mean(axis=2) - self._state.level[..., columns]
        )
        return np.abs(changes[:, Signal.DEVICE_OFFSET]) < changes[:, Signal.OWN] / 2
