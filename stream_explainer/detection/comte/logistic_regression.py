"""The CoMTE paper's logistic regression with an L1 penalty."""

from typing import Any

import numpy as np

from stream_explainer.detection.comte.classifier import ComteClassifier, build_training_rows
from stream_explainer.detection.detector import FalsePositiveBudget, FitResult
from stream_explainer.detection.scorers.l1_logistic import fit_l1_logistic
from stream_explainer.detection.scorers.linear import LinearModel
from stream_explainer.detection.training_set import TrainingSet

L1_PENALTY = 0.005
_ABSENT_CLASS_LOGIT = -1e9  # the logit of a class with no training windows


def fit_sparse_logistic(rows: np.ndarray, y: np.ndarray, penalty: float = L1_PENALTY) -> Any:
    """Return a `LogisticRegression` fitted to standardised (samples, features) `rows` and labels `y`.

    `penalty` is the weight of the L1 norm relative to the mean loss. Each class is fitted against the rest.
    """
    classes, varying_columns = np.unique(y), np.flatnonzero(np.ptp(rows, axis=0))
    positives = classes[1:] if len(classes) == 2 else classes
    weights = np.zeros((len(positives), rows.shape[1]))
    bias = []
    features = rows.take(varying_columns, axis=1)
    for class_weights, positive in zip(weights, positives, strict=True):
        model = fit_l1_logistic(features, y == positive, alpha=penalty * len(y))
        class_weights[varying_columns] = model.coef_[0]
        bias.append(model.intercept_[0])
    model.classes_, model.coef_, model.intercept_ = classes, weights, np.array(bias)
    model.n_features_in_ = rows.shape[1]
    return model


class ComteLogisticRegression(ComteClassifier):
    """A sparse linear model on standardised statistics."""

    classifier_type, array_prefix = LinearModel, "linear."

    @classmethod
    def fit(cls, training_set: TrainingSet, budget: FalsePositiveBudget) -> FitResult:
        standardiser, rows, class_indices = build_training_rows(training_set)
        fitted = fit_sparse_logistic(rows, class_indices)
        weights, bias = LinearModel.convert_sklearn(fitted)
        class_mapping = np.eye(1 + len(training_set.faults))[fitted.classes_]
        linear = LinearModel(
            weights @ class_mapping,
            np.where(class_mapping.any(axis=0), bias @ class_mapping, _ABSENT_CLASS_LOGIT),
        )
        return FitResult(cls(training_set.faults, standardiser, linear))
