"""Precision, recall and F1 of predicted labels, computed by scikit-learn."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
lazy from sklearn.metrics import precision_recall_fscore_support


class ClassMetrics(NamedTuple):
    """The scores of one class. `support` is the number of samples whose true label is `name`."""

    name: str
    support: int
    precision: float
    recall: float
    f1: float


def compute_class_metrics(
    true_labels: Sequence[str] | np.ndarray,
    predicted_labels: Sequence[str] | np.ndarray,
    *,
    classes: Sequence[str] | None = None,
    sample_counts: Sequence[int] | None = None,
) -> list[ClassMetrics]:
    """Return the scores of each of `classes`, by default the sorted distinct `true_labels`.

    Both label arrays have the shape (samples,). `sample_counts` gives the number of occurrences of each pair
    of labels, by default 1. A prediction outside `classes` is an error, and an undefined ratio is 0.
    Without samples the result is empty.

    >>> compute_class_metrics(["a", "a", "b"], ["a", "c", "b"])[0]
    ClassMetrics(name='a', support=2, precision=1.0, recall=0.5, f1=0.6666666666666666)
    >>> compute_class_metrics(["a", "b"], ["a", "a"], classes=["c", "a"], sample_counts=[1, 3])[1]
    ClassMetrics(name='a', support=1, precision=0.25, recall=1.0, f1=0.4)
    """
    if not len(true_labels):
        return []
    true_labels, predicted_labels = np.asarray(true_labels, str), np.asarray(predicted_labels, str)
    names = np.unique(true_labels).tolist() if classes is None else list(classes)
    columns = precision_recall_fscore_support(
        true_labels,
        predicted_labels,
        labels=names,
        average=None,
        sample_weight=sample_counts,
        zero_division=0,
    )
    return [
        ClassMetrics(name, round(support), precision, recall, f1)
        for name, (precision, recall, f1, support) in zip(names, np.transpose(columns).tolist(), strict=True)
    ]


def compute_macro_f1(class_metrics: Iterable[ClassMetrics]) -> float:
    """Return the mean F1 of the classes in `class_metrics` that have support. There must be at least one."""
    return fmean(metrics.f1 for metrics in class_metrics if metrics.support)
