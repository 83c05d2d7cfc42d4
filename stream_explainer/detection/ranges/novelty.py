"""The detector that needs no labels."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from stream_explainer.detection.detector import CompiledScorer, DetectorScores, FalsePositiveBudget, FitResult
from stream_explainer.detection.features.window_statistics import StatisticsExtractor
from stream_explainer.detection.predictions import HEALTHY, UNKNOWN
from stream_explainer.detection.ranges.novelty_score import NoveltyScorer
from stream_explainer.detection.ranges.outlier_filter import find_unlabelled_outliers
from stream_explainer.detection.training_set import TrainingSet
from stream_explainer.telemetry.schema import Schema


class RangeDetector:
    """Raises `unknown` when a metric's level or trend leaves the range that it kept in the history.

    It does not see an unusual mix of usual values, or anything that lasts under about half a window.
    """

    needs_labels: ClassVar[bool] = False
    classes = (HEALTHY, UNKNOWN)

    def __init__(self, schema: Schema, novelty_scorer: NoveltyScorer) -> None:
        self._extractor, self._novelty_scorer = StatisticsExtractor(schema), novelty_scorer
        self.scorer = CompiledScorer(
            novelty_scorer.column_metrics,
            None,
            None,
            novelty_scorer.neighbours,
            np.empty(0),
            novelty_scorer.limit,
        )

    @classmethod
    def fit(cls, training_set: TrainingSet, budget: FalsePositiveBudget) -> FitResult:
        outlier_mask = find_unlabelled_outliers(training_set)
        novelty_scorer, estimate = NoveltyScorer.fit(
            training_set, training_set.healthy & ~outlier_mask, budget
        )
        return FitResult(
            cls(training_set.schema, novelty_scorer),
            outlier_mask=outlier_mask,
            false_positive_estimate=estimate,
        )

    def score_windows(self, values: np.ndarray, busy: np.ndarray) -> DetectorScores:
        rows = self._novelty_scorer.compute_columns(self._extractor(values), busy)
        return DetectorScores.build_from_anomaly_scores(
            self._novelty_scorer.compute_score(rows)[:, None],
            self._novelty_scorer.find_unevaluable_windows(rows, busy)[:, None],
            rows,
        )

    def find_output_index(self, row: np.ndarray, label: int) -> int:
        return 0

    def serialize_state(self) -> tuple[Any, dict[str, np.ndarray]]:
        return None, self._novelty_scorer.serialize_arrays()

    @classmethod
    def load_state(cls, schema: Schema, metadata: Any, arrays: Mapping[str, np.ndarray]) -> Self:
        return cls(schema, NoveltyScorer.load_arrays(arrays, 0, len(schema.metrics)))
