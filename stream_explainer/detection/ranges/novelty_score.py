"""The score of `unknown`: how far a window is from healthy, leaving out what a known fault accounts for."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from stream_explainer.detection.array_serialization import prefix_keys, read_array
from stream_explainer.detection.detector import FalsePositiveBudget, FalsePositiveEstimate
from stream_explainer.detection.ranges.calibration import calibrate_threshold, compute_allowed_incidents
from stream_explainer.detection.ranges.envelope import MIN_WINDOWS, Envelope
from stream_explainer.detection.ranges.range_estimation import MONITORED_STATISTIC_COUNT
from stream_explainer.detection.scorers.neighbours import NeighbourDistance
from stream_explainer.detection.training_set import MIN_FAULT_COVERAGE, TrainingSet
from stream_explainer.errors import UserError
from stream_explainer.jobs.job_codes import has_job

_FOLD_COUNT = 6
_KNEE = 4.0  # tolerances, beyond which an excess counts by its logarithm
_OUT = 0.25  # tolerances
_SOMETIMES, _USUALLY = 0.1, 0.75  # shares of a fault's windows
_HEADROOM = 4.0  # a fault may come this many times as strong as in training
_ABSENCES = 0.6  # with this share of its usual side effects absent, a fault accounts for nothing
_DOUBT = 3.0  # thresholds
_MAX_PAIRS = 45


class FaultEffects(NamedTuple):
    """What each known fault does."""

    signature: np.ndarray  # (faults, metrics) bool: read by its rules
    usual: np.ndarray  # (faults, metrics, statistics) bool: usually well out of range
    reach: np.ndarray  # (contexts, faults, metrics, statistics): the excess that it sometimes causes, or 0

    @staticmethod
    def estimate_effects(
        training_set: TrainingSet, envelope: Envelope, signatures: Sequence[set[int]]
    ) -> FaultEffects:
        """Estimate how far each labelled fault of `training_set` moves metrics outside `envelope`."""
        reach = np.zeros((2, len(signatures), *envelope.monitored.shape), np.float32)
        signature, usual = np.zeros(reach.shape[1:3], bool), np.zeros(reach.shape[1:], bool)
        busy, alone = training_set.windows.busy, np.count_nonzero(training_set.coverage, axis=1) == 1
        jobs = training_set.statistics[training_set.healthy & has_job(busy) & bool(signatures)]
        of_jobs = (
            _compute_upper_quantile(envelope.compute_excess(jobs, np.zeros(len(jobs)))) if len(jobs) else 0
        )
        for fault, metrics in enumerate(signatures):
            signature[fault, list(metrics)] = True
            rows = np.flatnonzero(
                (training_set.coverage[:, fault] >= MIN_FAULT_COVERAGE) & envelope.has_context(busy)
            )
            rows = rows[alone[rows]] if alone[rows].any() else rows
            if metrics and len(rows):
                statistics = training_set.statistics[rows]
                excess = envelope.compute_excess(statistics, busy[rows])
                usual[fault] = (excess > 1).mean(axis=0) >= _USUALLY
                reach[:, fault] = _compute_upper_quantile(excess)
                # More shows against an idle node's narrow ranges, of which some is the job's doing.
                on_idle = _compute_upper_quantile(envelope.compute_excess(statistics, np.zeros(len(rows))))
                reach[0, fault] = np.maximum(reach[0, fault], on_idle * (on_idle > 2 * of_jobs))
        return FaultEffects(signature, usual, reach)


class NoveltyScorer:
    """A distance: the sum of squared excesses over the healthy ranges.

    A known fault has side effects, such as interrupts and context switches. They are excused while they come
    together as they did in training. So taking away the fault's signature leaves a healthy window, and its
    explanation need not list them; and when an unknown fault shares them, it is blamed on what is new.
    """

    def __init__(self, envelope: Envelope, limit: float, effects: FaultEffects) -> None:
        self.envelope, self.limit, self._effects = envelope, limit, effects
        self._metrics, self._statistics = np.nonzero(envelope.monitored)
        self._flat_indices = np.flatnonzero(envelope.monitored)
        reach, usual = (
            array[..., self._metrics, self._statistics] for array in (effects.reach, effects.usual)
        )
        signature = effects.signature[:, self._metrics]
        self._familiar_up_to = np.where(
            usual | (signature & (reach > 0)), np.inf, _compress_excess(_HEADROOM * reach)
        )
        side_effects = (reach.sum(axis=0) > 0) & ~signature
        faults, self._sides = np.nonzero(side_effects)
        self._ceilings = _HEADROOM * reach[:, side_effects]
        usually = np.maximum((usual & side_effects).sum(axis=1), 1)
        self._absence = (usual[side_effects] * np.sqrt(limit / _ABSENCES / usually[faults])).astype(
            np.float32
        )
        self.column_metrics = np.r_[self._metrics, self._metrics[self._sides]]

        # Each reference picks the columns that count when no fault, one fault or two account for the window.
        known = np.unique(faults).tolist()
        pairs = itertools.islice(itertools.combinations(known, 2), _MAX_PAIRS)
        counted = [np.arange(len(self.column_metrics)) < len(self._metrics)]
        for account in [*([fault] for fault in known), *map(list, pairs)]:
            furthest = np.array(account)[(reach.sum(axis=0) * side_effects)[account].argmax(axis=0)]
            counted.append(np.r_[~side_effects[account].any(axis=0), faults == furthest[self._sides]])
        self.neighbours = NeighbourDistance.build_from_references(
            np.where(counted, 0, np.nan), range(len(self.column_metrics))
        )

    @staticmethod
    def fit(
        training_set: TrainingSet,
        normal: np.ndarray,
        budget: FalsePositiveBudget,
        signatures: Sequence[set[int]] = (),
    ) -> tuple[NoveltyScorer, FalsePositiveEstimate]:
        """`normal` marks the windows that are healthy. `signatures` has the metrics of each fault's rules."""
        if normal.sum() < MIN_WINDOWS:
            raise UserError(
                f"Training needs at least {MIN_WINDOWS} healthy windows, and the data has "
                f"{normal.sum()}. Give a longer history."
            )
        # Where the budget allows many incidents in the history, its rare extremes need not be in range.
        excluded_count = max(0, int(compute_allowed_incidents(training_set, normal, budget)) - 2)
        envelope = Envelope.fit(training_set, normal, excluded_count)
        if not envelope.monitored.any():
            raise UserError("No metric ever changes in the healthy time, so its range cannot be learnt.")
        # The few metrics that known faults move are the likeliest to show another: watch them closely.
        effects = FaultEffects.estimate_effects(training_set, envelope, signatures)
        telling = (effects.signature | effects.usual.any(axis=2)).any(axis=0)
        envelope = envelope.halve_tolerances(telling)

        busy, held_out = training_set.windows.busy, np.full(len(training_set), np.nan)
        for fitted, held in training_set.split_by_time(_FOLD_COUNT):
            ranges = Envelope.fit(training_set, normal & fitted, excluded_count).halve_tolerances(telling)
            rows = np.flatnonzero(normal & held & ranges.has_context(busy))
            excess = _compress_excess(ranges.compute_excess(training_set.statistics[rows], busy[rows]))
            held_out[rows] = np.sqrt(np.nansum(excess**2, axis=(1, 2)))
        threshold, estimate = calibrate_threshold(training_set, held_out, budget)
        return NoveltyScorer(
            envelope, threshold**2, FaultEffects.estimate_effects(training_set, envelope, signatures)
        ), estimate

    def compute_columns(self, statistics: np.ndarray, busy: np.ndarray) -> np.ndarray:
        """Each excess, then how badly each side effect fits its fault: by being absent, or far too large."""
        excess = self.envelope.compute_excess_at(
            statistics[:, self._metrics, self._statistics], self._flat_indices, busy
        )
        sides = excess[:, self._sides]
        surplus = np.maximum(sides - self._ceilings[has_job(busy).astype(int)], 0)
        return np.c_[
            _compress_excess(excess), self._absence * np.maximum(1 - sides, 0) + _compress_excess(surplus)
        ]

    def compute_score(self, columns: np.ndarray) -> np.ndarray:
        """From 0 to 1, and 0.5 at the threshold."""
        distance = self.neighbours.compute_min_distance(columns)
        return distance / (distance + self.limit)

    def compute_unexplained_score(
        self, columns: np.ndarray, faults: np.ndarray, busy: np.ndarray
    ) -> np.ndarray:
        """From 0 to 1: over 0.5 where a window is far out, mostly in ways that its `faults` never were."""
        excess, context = np.nan_to_num(columns[:, : len(self._metrics)]), has_job(busy).astype(int)
        familiar, costs = np.zeros(excess.shape, bool), excess.astype(float) ** 2
        for fault, rows in enumerate(faults.T):
            familiar[rows] |= excess[rows] <= self._familiar_up_to[context[rows], fault]
        strange = (costs * ~familiar).sum(axis=1)
        return strange / (strange + np.maximum(2 * (costs * familiar).sum(axis=1), _DOUBT**2 * self.limit))

    def find_unevaluable_windows(self, columns: np.ndarray, busy: np.ndarray) -> np.ndarray:
        """Return a (windows,) mask of those with no usable column, or in an untrained job context."""
        return np.isnan(columns).all(axis=1) | ~self.envelope.has_context(busy)

    def serialize_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays to store, by their keys in the model file."""
        fields = {"limit": np.array([self.limit]), **self._effects._asdict()}
        return self.envelope.serialize_arrays() | prefix_keys("surprise.", fields)

    @staticmethod
    def load_arrays(arrays: Mapping[str, np.ndarray], fault_count: int, metric_count: int) -> NoveltyScorer:
        """Invert `serialize_arrays`. Raises ValueError if a shape or value is invalid."""
        envelope = Envelope.load_arrays(arrays, metric_count)
        limit = read_array(arrays, "surprise.limit", np.float64, 1)[0]
        effects = FaultEffects(
            read_array(arrays, "surprise.signature", np.bool_, fault_count, metric_count),
            read_array(
                arrays, "surprise.usual", np.bool_, fault_count, metric_count, MONITORED_STATISTIC_COUNT
            ),
            read_array(
                arrays, "surprise.reach", np.float32, 2, fault_count, metric_count, MONITORED_STATISTIC_COUNT
            ),
        )
        if not (0 < limit < 1e30 and envelope.monitored.any() and (abs(effects.reach) < 1e31).all()):
            raise ValueError("the limits for unknown faults are not usable")
        return NoveltyScorer(envelope, float(limit), effects)


def _compute_upper_quantile(excess: np.ndarray) -> np.ndarray:
    reached = np.quantile(np.nan_to_num(excess), 1 - _SOMETIMES, axis=0)
    return reached * (reached > _OUT)


def _compress_excess(excess: np.ndarray) -> np.ndarray:
    return _KNEE * np.arcsinh(excess / _KNEE)
