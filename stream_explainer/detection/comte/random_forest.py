"""The CoMTE paper's random forest, after Tuncer et al. (2017)."""

import numpy as np
lazy from sklearn.ensemble import RandomForestClassifier

from stream_explainer.detection.comte.classifier import ComteClassifier, build_training_rows
from stream_explainer.detection.detector import FalsePositiveBudget, FitResult
from stream_explainer.detection.scorers.forest import Forest
from stream_explainer.detection.training_set import TrainingSet


class ComteRandomForest(ComteClassifier):
    """A random forest of 100 trees on standardised statistics."""

    classifier_type, array_prefix = Forest, "forest."

    @classmethod
    def fit(cls, training_set: TrainingSet, budget: FalsePositiveBudget) -> FitResult:
        standardiser, rows, class_indices = build_training_rows(training_set)
        fitted = RandomForestClassifier(random_state=0).fit(rows, class_indices)
        forest, class_count = Forest.convert_sklearn(fitted), 1 + len(training_set.faults)
        forest = forest._replace(
            missing_right=forest.threshold < 0,  # the branch that the healthy mean takes
            votes=forest.votes @ np.eye(class_count)[fitted.classes_],
            voters=np.full(class_count, forest.voters[0]),
        )
        return FitResult(cls(training_set.faults, standardiser, forest))
