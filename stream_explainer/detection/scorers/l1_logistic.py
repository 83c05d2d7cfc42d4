"""Logistic regression with an L1 penalty."""

from typing import Literal

import numpy as np

# It takes a second to import, and only training needs it.
lazy from sklearn.linear_model import LogisticRegression


def fit_l1_logistic(
    rows: np.ndarray,
    is_positive: np.ndarray,
    alpha: float,
    sample_weights: np.ndarray | None = None,
    class_weight: Literal["balanced"] | None = None,
) -> LogisticRegression:
    """Fit a binary classifier to (samples, features) `rows` and the (samples,) labels `is_positive`.

    `alpha` is the weight of the L1 norm relative to the summed loss. The intercept is not penalised.
    """
    # The Gram matrix makes the solver faster, but its size is quadratic in the number of features.
    solver = "newton-cd-gram" if len(rows) >= rows.shape[1] else "newton-cd"
    model = LogisticRegression(alpha=alpha, l1_ratio=1, solver=solver, class_weight=class_weight)
    model.fit(np.asarray(rows, np.float64), is_positive, sample_weights)
    # The last digits of a float64 vary with the number of BLAS threads, and would change a model's version.
    model.coef_ = model.coef_.astype(np.float32).astype(np.float64)
    model.intercept_ = model.intercept_.astype(np.float32).astype(np.float64)
    return model
