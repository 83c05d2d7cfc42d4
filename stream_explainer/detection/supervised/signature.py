"""Fault signatures: a few threshold rules that separate a fault from healthy windows."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Annotated, Literal, get_args

import msgspec
import numpy as np

from stream_explainer.detection.array_serialization import Float32
from stream_explainer.detection.features.window_statistics import STATISTICS, TREND
from stream_explainer.detection.scorers.forest import Forest
from stream_explainer.jobs.job_codes import has_job
from stream_explainer.telemetry.catalog.lookup import get_metric_unit
from stream_explainer.telemetry.catalog.units import Unit
from stream_explainer.telemetry.schema import Schema
from stream_explainer.time_conversion import SECOND_US

_NonNegativeIndex = Annotated[int, msgspec.Meta(ge=0)]
JobContext = Literal["any", "no job", "a job"]
_CONTEXTS = get_args(JobContext)
THRESHOLD_COUNT = 9
"""Thresholds per condition, spread over the gap between healthy and faulty. The middle one decides."""


class RuleCondition(msgspec.Struct, frozen=True):
    """Holds when `sign` times the `statistic` of `metric` exceeds the middle one of `thresholds`."""

    metric: _NonNegativeIndex
    statistic: Annotated[int, msgspec.Meta(ge=0, lt=len(STATISTICS))]
    sign: Literal[-1, 1]
    thresholds: Annotated[
        tuple[Float32, ...], msgspec.Meta(min_length=THRESHOLD_COUNT, max_length=THRESHOLD_COUNT)
    ]

    def format_condition(self, schema: Schema) -> str:
        """Describe the condition with the metric's name in `schema`, and the threshold in its unit."""
        metric = schema.metrics[self.metric]
        threshold_value = self.sign * self.thresholds[THRESHOLD_COUNT // 2]
        unit = get_metric_unit(metric.name, metric.kind)
        if self.statistic == TREND:
            threshold_value = threshold_value * SECOND_US / schema.interval_us
            unit = Unit(unit.base, per_second=True)
        comparison = "over" if self.sign > 0 else "under"
        return (
            f"{metric.name} {STATISTICS[self.statistic]} {comparison} {unit.format_value(threshold_value, 3)}"
        )


class SignatureRule(msgspec.Struct, frozen=True):
    """Fires when all its `conditions` hold and the window is in its job `context`."""

    fault: _NonNegativeIndex
    conditions: Annotated[tuple[RuleCondition, ...], msgspec.Meta(min_length=1, max_length=16)]
    context: JobContext
    confidence: Annotated[float, msgspec.Meta(ge=0.95, le=1)]

    def format_rule(self, schema: Schema) -> str:
        """Describe the rule with the metric names in `schema`."""
        text = " and ".join(condition.format_condition(schema) for condition in self.conditions)
        return text if self.context == "any" else f"{text} with {self.context}"


def compute_context_masks(busy: np.ndarray) -> dict[JobContext, np.ndarray]:
    """Return a window mask for each job context, given the fraction `busy` of steps with a job.

    A window in which a job starts or ends is only in "any".
    """
    has_job_throughout = busy == 1
    return {"any": np.ones(len(busy), bool), "no job": ~has_job(busy), "a job": has_job_throughout}


class FaultSignatures:
    """`rules` as a forest with one output for each rule, over the columns of `compute_columns`."""

    def __init__(self, rules: Sequence[SignatureRule], fault_count: int, metric_count: int) -> None:
        self.rules = tuple(rules)
        conditions = [condition for rule in rules for condition in rule.conditions]
        if any(rule.fault >= fault_count for rule in rules) or any(
            condition.metric >= metric_count for condition in conditions
        ):
            raise ValueError(
                f"a rule's fault index must be below {fault_count} and its metric indices below "
                f"{metric_count}"
            )
        self._fault_count = fault_count
        self._metrics = np.array([condition.metric for condition in conditions], int)
        self._statistics = np.array([condition.statistic for condition in conditions], int)
        self._signs = np.array([condition.sign for condition in conditions], np.float32)
        bounds = np.cumsum([len(_CONTEXTS)] + [len(rule.conditions) for rule in rules])
        self._columns = [range(first, last) for first, last in pairwise(bounds)]
        self.column_metrics = np.r_[[-1] * len(_CONTEXTS), self._metrics]
        self.rule_faults = np.array([rule.fault for rule in rules], int)
        self.forest = Forest.join_forests(list(map(_build_trees, rules, self._columns, strict=True)))

    def compute_columns(self, statistics: np.ndarray, busy: np.ndarray) -> np.ndarray:
        """Return a column for each job context, then the signed statistic of each condition.

        `statistics` is (windows, metrics, statistics), and `busy` is (windows,).
        """
        signed_statistics = statistics[:, self._metrics, self._statistics] * self._signs
        return np.column_stack([*compute_context_masks(busy).values(), signed_statistics])

    def compute_strengths(self, columns: np.ndarray) -> np.ndarray:
        """Map `columns` to (windows, faults): the highest output among each fault's rules."""
        strengths = np.zeros((self._fault_count, len(columns)))
        for fault, output in zip(self.rule_faults, self.forest.predict_rows(columns).T, strict=True):
            strengths[fault] = np.maximum(strengths[fault], output)
        return strengths.T

    def find_unevaluable_windows(self, columns: np.ndarray) -> np.ndarray:
        """Map `columns` to (windows, faults) bool: an applicable rule lacks a metric, or there is no rule."""
        unevaluable = np.tile(~np.isin(np.arange(self._fault_count), self.rule_faults), (len(columns), 1))
        for rule, rule_columns in zip(self.rules, self._columns, strict=True):
            applies = columns[:, _CONTEXTS.index(rule.context)] > 0
            unevaluable[:, rule.fault] |= applies & np.isnan(columns[:, rule_columns]).any(axis=1)
        return unevaluable


def _build_trees(rule: SignatureRule, columns: range) -> Forest:
    """Build one tree for each threshold step: a chain of tests whose left children are negative leaves."""
    test_count = len(columns) + 1
    size = 2 * test_count + 1
    column = np.full((THRESHOLD_COUNT, size), -1, np.int32)
    threshold = np.zeros((THRESHOLD_COUNT, size), np.float32)
    column[:, :-1:2] = [_CONTEXTS.index(rule.context), *columns]
    threshold[:, 2:-1:2] = np.transpose([condition.thresholds for condition in rule.conditions])
    splits, nodes = column.ravel() >= 0, np.arange(THRESHOLD_COUNT * size, dtype=np.int32)
    votes = np.where(nodes % size == size - 1, rule.confidence, 1 - rule.confidence) * ~splits
    return Forest(
        roots=nodes[::size],
        column=column.ravel(),
        threshold=threshold.ravel(),
        missing_right=np.zeros(len(nodes), bool),
        children=np.column_stack([nodes + 1, nodes + 2]) * splits[:, None],
        votes=votes.astype(np.float32).astype(float)[:, None],  # rounded, so that sums are exact in any order
        voters=np.array([float(THRESHOLD_COUNT)]),
    )
