"""Induction of fault signatures.

A fault changes dozens of metrics, and with few episodes many of them separate it from healthy windows
perfectly. The learner prefers the metric that the fault changes by the largest factor and that other faults
do not change. That is usually the affected resource, and its threshold has the widest margin for other
intensities and applications.
"""

from typing import NamedTuple

import numpy as np

from stream_explainer.detection.features.window_statistics import HIGH, LEVEL, LOW, SPREAD, TREND
from stream_explainer.detection.supervised.signature import (
    THRESHOLD_COUNT,
    JobContext,
    RuleCondition,
    SignatureRule,
    compute_context_masks,
)
from stream_explainer.detection.training_set import MIN_FAULT_COVERAGE, TrainingSet

# One spike affects the tails and the spread of three consecutive windows, so those statistics are penalised.
_STATISTIC_PENALTIES = {LEVEL: 0.0, TREND: 0.0, LOW: 0.1, HIGH: 0.1, SPREAD: 0.1}
# Costs, relative to a utility of 1 for detecting every faulty window.
_FALSE_POSITIVE_COST, _RELAXED_FALSE_POSITIVE_COST = 3.0, 0.7
_OTHER_FAULT_COST = 0.15
_EXTRA_CONDITION_COST = 0.05
_EXTRA_METRIC_COST = 0.03
_MIN_UTILITY, _SUFFICIENT_UTILITY = 0.3, 0.9
_MAX_CONDITIONS, _MAX_RULES = 3, 3
_MIN_EPISODE_RECALL = 0.3  # the fraction of an episode on which a rule must fire
_MIN_UNVALIDATED_GAP = 0.3  # a margin of about a third, if there are too few episodes to validate
_FOLD_COUNT, _SHORTLIST_SIZE, _SHORTLIST_WINDOWS = 4, 16, 500
_MISSING_VALUE = -1e3  # below any value on the logarithmic scale


class _ThresholdSplit(NamedTuple):
    feature: int
    below: float
    above: float
    gap_bonus: float  # for the width of its gap, minus its feature's penalty
    utility: float  # cross-validated, against healthy windows only
    passes: np.ndarray
    passes_held_out: np.ndarray


class _SplitObjective(NamedTuple):
    """The reward or cost of firing on each window: against healthy windows only, and against all others."""

    healthy_weights: np.ndarray
    all_weights: np.ndarray
    gap_weight: float
    penalties: np.ndarray


def learn_rules(training_set: TrainingSet) -> list[SignatureRule]:
    """Return the signature rules of all faults in `training_set`. A fault may get none."""
    learner = _RuleLearner(training_set)
    faults = range(len(training_set.faults))
    rules_by_fault = [learner.learn_fault_rules(fault, set()) for fault in faults]
    # Where another fault's rule fires as well, sharing its metric keeps the explanation to one.
    for fault in faults:
        fault_mask = training_set.coverage[:, fault] >= MIN_FAULT_COVERAGE
        others = [pair for other in faults if other != fault for pair in rules_by_fault[other]]
        shared_metrics = {
            condition.metric
            for rule, fires in others
            if fault_mask.any() and fires[fault_mask].mean() > 0.5
            for condition in rule.conditions
        }
        if shared_metrics and not shared_metrics & {
            condition.metric for rule, _ in rules_by_fault[fault] for condition in rule.conditions
        }:
            rules_by_fault[fault] = learner.learn_fault_rules(fault, shared_metrics)
    return [rule for rules in rules_by_fault for rule, _ in rules]


class _RuleLearner:
    """Learns rules on features scaled to be linear within a metric's noise and logarithmic beyond it.

    So a gap is a ratio, independent of the unit, and its midpoint is a geometric mean.
    """

    def __init__(self, training_set: TrainingSet) -> None:
        self._training_set = training_set
        self._folds = list(training_set.split_by_episode(_FOLD_COUNT))
        magnitude, noise = training_set.compute_scale(training_set.healthy)
        units = np.where(magnitude > 0, noise + 1e-3 * magnitude, 1.0)
        varies = np.fmax.reduce(training_set.statistics) > np.fmin.reduce(training_set.statistics)
        metrics, statistics = np.nonzero(
            varies & np.isin(np.arange(varies.shape[1]), list(_STATISTIC_PENALTIES))
        )
        self._metrics, self._statistics = np.repeat(metrics, 2), np.repeat(statistics, 2)
        self._signs = np.tile(np.array([1, -1], np.float32), len(metrics))
        # A steady ramp has a standard deviation of about a quarter of its rise.
        per_step = np.where(self._statistics == TREND, 4 / training_set.schema.length, 1)
        self._units = units[self._metrics] * per_step
        self._penalties = np.array(
            [_STATISTIC_PENALTIES[statistic] for statistic in self._statistics.tolist()]
        )
        self._contexts = compute_context_masks(training_set.windows.busy)

    def learn_fault_rules(
        self, fault: int, shared_metrics: set[int]
    ) -> list[tuple[SignatureRule, np.ndarray]]:
        """Return rules for `fault`, each with the mask of windows where it fires, until no episode is missed.

        Rules on `shared_metrics` are preferred. Episodes with and without a job are handled separately: they
        can differ greatly, and a rule that barely fits both is rarely on the cause.
        """
        episode_ids, idle = self._training_set.episode_ids, self._contexts["no job"]
        missed = self._training_set.coverage[:, fault] >= MIN_FAULT_COVERAGE
        rules: list[tuple[SignatureRule, np.ndarray]] = []
        context_masks: tuple[tuple[JobContext, np.ndarray], ...] = (("a job", ~idle), ("no job", idle))
        for context, context_mask in context_masks:
            for _ in range(_MAX_RULES):
                candidate = (
                    self._learn_rule(fault, missed & context_mask, context, shared_metrics)
                    if (missed & context_mask).any()
                    else None
                )
                if not candidate:
                    break
                rules.append(candidate)
                is_detected = np.bincount(
                    episode_ids, missed & candidate[1]
                ) >= _MIN_EPISODE_RECALL * np.bincount(episode_ids, missed)
                missed = missed & ~candidate[1] & ~is_detected[episode_ids]
        return rules

    def _learn_rule(
        self, fault: int, positives: np.ndarray, context: JobContext, shared_metrics: set[int]
    ) -> tuple[SignatureRule, np.ndarray] | None:
        """Return the best rule for the mask `positives`. A job context costs as much as a condition."""
        scope, healthy = self._contexts[context], self._training_set.healthy
        scopes: list[JobContext] = (
            ["any", context] if (scope & healthy).any() and (~scope & healthy).any() else ["any"]
        )
        options = []
        for name in scopes if len(self._metrics) else ():
            # If no single threshold suffices, the first must be allowed many false positives.
            for first_cost in (_FALSE_POSITIVE_COST, _RELAXED_FALSE_POSITIVE_COST):
                splits = self._learn_conjunction(
                    fault, positives, self._contexts[name], shared_metrics, first_cost
                )
                if splits:
                    extra_conditions = len(splits) - 1 + (name != "any")
                    options.append(
                        (
                            splits[-1].utility
                            + min(split.gap_bonus for split in splits)
                            - _EXTRA_CONDITION_COST * extra_conditions,
                            name,
                            splits,
                        )
                    )
                    if splits[-1].utility >= _SUFFICIENT_UTILITY:
                        break
        if not options:
            return None
        _, context, splits = max(options, key=lambda option: option[0])
        # Of two faults that are both certain, the one with the wider gap ranks first.
        confidence = round(1 - 0.02 / (1 + float(min(split.above - split.below for split in splits))), 4)
        return SignatureRule(fault, tuple(map(self._build_condition, splits)), context, confidence), splits[
            -1
        ].passes

    def _learn_conjunction(
        self,
        fault: int,
        positives: np.ndarray,
        scope: np.ndarray,
        shared_metrics: set[int],
        first_cost: float,
    ) -> list[_ThresholdSplit]:
        """Return splits that must all pass, or an empty list if their utility is too low for a rule."""
        training_set = self._training_set
        episode_sizes = np.bincount(training_set.episode_ids, positives)
        episode_count = np.count_nonzero(episode_sizes)
        faulty = positives / np.maximum(episode_sizes[training_set.episode_ids], 1) / episode_count
        healthy = _normalize_mask(training_set.healthy & scope)
        others = _normalize_mask((training_set.coverage[:, fault] == 0) & ~training_set.healthy & scope)
        rewards = faulty - _FALSE_POSITIVE_COST * healthy
        objective = _SplitObjective(
            rewards,
            rewards - _OTHER_FAULT_COST * others,
            0.1 / np.sqrt(episode_count),  # with more episodes, the counts outweigh the gap
            self._penalties + _EXTRA_METRIC_COST * ~np.isin(self._metrics, list(shared_metrics)),
        )
        first_objective = objective._replace(
            all_weights=objective.all_weights + (_FALSE_POSITIVE_COST - first_cost) * healthy
        )
        splits = [self._find_best_split(first_objective, scope, scope)]
        while (
            len(splits) < _MAX_CONDITIONS
            and _FALSE_POSITIVE_COST * healthy @ splits[-1].passes > _EXTRA_CONDITION_COST
        ):
            split = self._find_best_split(objective, splits[-1].passes, splits[-1].passes_held_out)
            if split.utility < splits[-1].utility + _EXTRA_CONDITION_COST:
                break
            splits.append(split)
        has_wide_gap = min(split.above - split.below for split in splits) >= _MIN_UNVALIDATED_GAP
        validated = len(np.unique(training_set.episode_ids[positives & splits[-1].passes])) > len(splits)
        return splits if splits[-1].utility >= _MIN_UTILITY and (validated or has_wide_gap) else []

    def _find_best_split(
        self, objective: _SplitObjective, scope: np.ndarray, scope_held_out: np.ndarray
    ) -> _ThresholdSplit:
        """Shortlist features on a sample, then choose among them by cross-validation."""
        weights = objective.all_weights * scope
        sample = np.zeros_like(weights)
        for group in (
            weights > 0,
            objective.healthy_weights * scope < 0,
            (weights < 0) & (objective.healthy_weights == 0),
        ):
            sampled = np.flatnonzero(group)[:: max(1, -(-group.sum() // _SHORTLIST_WINDOWS))]
            sample[sampled] = weights[sampled] * weights[group].sum() / (weights[sampled].sum() or 1)
        rows = np.flatnonzero(sample)
        scores = (
            _find_thresholds(self._scale_features(rows, slice(None)), sample[rows], objective.gap_weight)[2]
            - objective.penalties
        )
        shortlist = np.argsort(-scores, kind="stable")[:_SHORTLIST_SIZE]

        values = self._scale_features(np.arange(len(weights)), shortlist)
        below, above, _ = _find_thresholds(values, weights, objective.gap_weight)
        passes = (values > (below + above) / 2) & scope[:, None]
        held_out = passes.copy()
        for training, validation in self._folds:
            if (weights[training] > 0).any() and (weights[training] < 0).any():
                low, high, _ = _find_thresholds(values[training], weights[training], objective.gap_weight)
                held_out[validation] = values[validation] > (low + high) / 2
        held_out &= scope_held_out[:, None]
        gap_bonus = _compute_gap_bonus(above - below, objective.gap_weight) - objective.penalties[shortlist]
        best = int(np.argmax((objective.all_weights @ held_out + gap_bonus).round(6)))
        utility = float(objective.healthy_weights @ held_out[:, best])
        return _ThresholdSplit(
            shortlist[best],
            below[best],
            above[best],
            gap_bonus[best],
            utility,
            passes[:, best],
            held_out[:, best],
        )

    def _scale_features(self, rows: np.ndarray, features: np.ndarray | slice) -> np.ndarray:
        raw = self._training_set.statistics[
            rows[:, None], self._metrics[features], self._statistics[features]
        ]
        return np.nan_to_num(np.arcsinh(raw * (self._signs / self._units)[features]), nan=_MISSING_VALUE)

    def _build_condition(self, split: _ThresholdSplit) -> RuleCondition:
        steps = np.linspace(split.below, split.above, THRESHOLD_COUNT + 6)[3:-3]
        thresholds = (np.sinh(steps) * self._units[split.feature]).astype(np.float32)
        metric, statistic = int(self._metrics[split.feature]), int(self._statistics[split.feature])
        return RuleCondition(
            metric, statistic, 1 if self._signs[split.feature] > 0 else -1, tuple(thresholds.tolist())
        )


def _find_thresholds(values: np.ndarray, weights: np.ndarray, gap_weight: float) -> tuple[np.ndarray, ...]:
    """Return, for each column, the values just below and above its best threshold, and its score."""
    values, weights = values[weights != 0], weights[weights != 0]
    if len(values) < 2:
        return np.zeros((3, values.shape[1]))[0], np.zeros(values.shape[1]), np.full(values.shape[1], -np.inf)
    order = np.argsort(-values.T, axis=1)
    descending = np.take_along_axis(values.T, order, axis=1)
    gaps = descending[:, :-1] - descending[:, 1:]
    scores = np.cumsum(weights[order], axis=1)[:, :-1] + _compute_gap_bonus(gaps, gap_weight)
    scores[(gaps == 0) | (descending[:, 1:] == _MISSING_VALUE)] = -np.inf
    best, columns = scores.argmax(axis=1), np.arange(len(scores))
    usable = np.isfinite(scores[columns, best])
    below, above = descending[columns, best + 1], descending[columns, best]
    return (
        np.where(usable, below, -_MISSING_VALUE),
        np.where(usable, above, -_MISSING_VALUE),
        scores[columns, best],
    )


def _compute_gap_bonus(gaps: np.ndarray, weight: float) -> np.ndarray:
    return weight * np.log1p(gaps / 0.1)


def _normalize_mask(mask: np.ndarray) -> np.ndarray:
    return mask / max(mask.sum(), 1)
