"""The default detector for labelled data."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Self

import msgspec
import numpy as np

from stream_explainer.detection.detector import (
    CompiledScorer,
    DetectorScores,
    FalsePositiveBudget,
    FaultNames,
    FitResult,
)
from stream_explainer.detection.features.window_statistics import StatisticsExtractor
from stream_explainer.detection.predictions import HEALTHY, MAX_FAULTS, THRESHOLD, UNKNOWN
from stream_explainer.detection.ranges.novelty_score import NoveltyScorer
from stream_explainer.detection.ranges.outlier_filter import find_unlabelled_outliers
from stream_explainer.detection.supervised.fault_disambiguation import FaultDisambiguator
from stream_explainer.detection.supervised.rule_induction import learn_rules
from stream_explainer.detection.supervised.signature import FaultSignatures, SignatureRule
from stream_explainer.detection.training_set import TrainingSet
from stream_explainer.telemetry.schema import Schema


class _DiagnoserMetadata(msgspec.Struct):
    faults: FaultNames
    rules: Annotated[tuple[SignatureRule, ...], msgspec.Meta(max_length=16 * MAX_FAULTS)]


class Diagnoser:
    """A `Detector` that predicts labelled faults, and raises `unknown` for other anomalies.

    It has three stages: signature rules for each fault, disambiguation between faults whose rules fire
    together, and a novelty score. Only the first and the last decide whether a window is healthy. So
    disambiguation may use every metric, while an explanation needs only the one or two of a signature.
    """

    needs_labels: ClassVar[bool] = True

    def __init__(
        self,
        schema: Schema,
        faults: tuple[str, ...],
        signatures: FaultSignatures,
        disambiguator: FaultDisambiguator,
        novelty_scorer: NoveltyScorer,
    ) -> None:
        self.classes = (HEALTHY, *faults, UNKNOWN)
        self._extractor = StatisticsExtractor(schema)
        self._signatures = signatures
        self._disambiguator = disambiguator
        self._novelty_scorer = novelty_scorer
        self._signature_column_count = len(signatures.column_metrics)
        self.scorer = CompiledScorer(
            np.r_[signatures.column_metrics, novelty_scorer.column_metrics],
            signatures.forest,
            neighbours=novelty_scorer.neighbours._replace(
                columns=novelty_scorer.neighbours.columns + self._signature_column_count
            ),
            thresholds=np.full(len(signatures.rules), THRESHOLD),
            novelty_limit=novelty_scorer.limit,
        )

    @classmethod
    def fit(cls, training_set: TrainingSet, budget: FalsePositiveBudget) -> FitResult:
        schema, faults = training_set.schema, training_set.faults
        outlier_mask = find_unlabelled_outliers(
            training_set
        )  # these may be unlabelled cases of a labelled fault
        rules = learn_rules(training_set[~outlier_mask] if outlier_mask.any() else training_set)
        rules_by_fault = [[rule for rule in rules if rule.fault == fault] for fault in range(len(faults))]
        metrics = [
            {condition.metric for rule in fault_rules for condition in rule.conditions}
            for fault_rules in rules_by_fault
        ]
        novelty_scorer, estimate = NoveltyScorer.fit(
            training_set, training_set.healthy & ~outlier_mask, budget, metrics
        )
        signatures = FaultSignatures(rules, len(faults), len(schema.metrics))
        strengths = signatures.compute_strengths(
            signatures.compute_columns(training_set.statistics, training_set.windows.busy)
        )
        detector = cls(
            schema,
            faults,
            signatures,
            FaultDisambiguator.fit(training_set, strengths >= THRESHOLD),
            novelty_scorer,
        )
        descriptions = {
            fault: "; or ".join(rule.format_rule(schema) for rule in fault_rules)
            or "nothing: no metric tells it from healthy time"
            for fault, fault_rules in zip(faults, rules_by_fault, strict=True)
        }
        return FitResult(detector, descriptions, outlier_mask, estimate)

    def score_windows(self, values: np.ndarray, busy: np.ndarray) -> DetectorScores:
        statistics = self._extractor(values)
        conditions = self._signatures.compute_columns(statistics, busy)
        excesses = self._novelty_scorer.compute_columns(statistics, busy)
        strengths = self._signatures.compute_strengths(conditions)
        novelty = self._novelty_scorer.compute_score(excesses)
        fired = strengths >= THRESHOLD
        fired_rows = np.flatnonzero(fired.any(axis=1))
        # A known fault is outside the healthy ranges too. Only the unexplained excess is unknown.
        unknown = novelty.copy()
        unknown[fired_rows] = self._novelty_scorer.compute_unexplained_score(
            excesses[fired_rows], fired[fired_rows], busy[fired_rows]
        )
        faults = self._disambiguator.compute_probabilities(strengths, values, statistics)
        faults[unknown > THRESHOLD] = np.minimum(faults[unknown > THRESHOLD], THRESHOLD)
        scores = DetectorScores.build_from_anomaly_scores(
            np.c_[faults, unknown],
            np.c_[
                self._signatures.find_unevaluable_windows(conditions),
                self._novelty_scorer.find_unevaluable_windows(excesses, busy),
            ],
            np.c_[conditions, excesses],
        )
        scores.probabilities[:, 0] = 1 - np.maximum(strengths.max(axis=1), novelty)
        return scores

    def find_output_index(self, row: np.ndarray, label: int) -> int:
        rules = np.flatnonzero(self._signatures.rule_faults == label - 1)
        if len(rules) > 1:
            return int(rules[self._signatures.forest.predict_rows(row[None])[0, rules].argmax()])
        return int(rules[0]) if len(rules) else len(self._signatures.rules)

    def serialize_state(self) -> tuple[Any, dict[str, np.ndarray]]:
        return _DiagnoserMetadata(
            self.classes[1:-1], self._signatures.rules
        ), self._disambiguator.serialize_arrays() | self._novelty_scorer.serialize_arrays()

    @classmethod
    def load_state(cls, schema: Schema, metadata: Any, arrays: Mapping[str, np.ndarray]) -> Self:
        parsed = msgspec.convert(metadata, _DiagnoserMetadata)
        sizes = len(parsed.faults), len(schema.metrics)
        return cls(
            schema,
            parsed.faults,
            FaultSignatures(parsed.rules, *sizes),
            FaultDisambiguator.load_arrays(arrays, *sizes),
            NoveltyScorer.load_arrays(arrays, *sizes),
        )
