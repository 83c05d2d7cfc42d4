"""A global report on a text classifier: its confusion matrix, class biases and strongest words.

The structs' encoded field names are the public JSON of `text report --json`.
"""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Literal

import msgspec
import numpy as np

from stream_explainer.classification_metrics import ClassMetrics, compute_class_metrics, compute_macro_f1
from stream_explainer.errors import UserError
from stream_explainer.text.model import TextModel, find_top_indices

_MAX_WORDS_PER_CLASS = 10
_MAX_CONFUSED_PAIRS = 5


class ClassWords(msgspec.Struct):
    """The words whose weight for `label` is farthest above and below their mean over all classes."""

    label: str
    words_for: list[str]
    words_against: list[str]


class TextClassScore(msgspec.Struct):
    """The scores of one class. A ratio is None if its denominator is 0."""

    label: str
    text_count: int = msgspec.field(name="texts")
    predicted_count: int = msgspec.field(name="predicted")
    precision: float | None
    recall: float | None
    bias: float | None  # predicted_count / text_count - 1
    # None unless the bias is statistically significant.
    bias_direction: Literal["toward", "against"] | None = msgspec.field(name="leaning")


class ConfusedClassPair(msgspec.Struct):
    """The numbers of errors between two classes, in each direction."""

    first: str
    second: str
    first_as_second: int
    second_as_first: int
    error_fraction: float = msgspec.field(name="share")  # of all errors


class TextScores(msgspec.Struct):
    """The scores on labelled texts. A text with no known word is an error, and is not in `confusion`."""

    text_count: int = msgspec.field(name="texts")
    accuracy: float
    macro_f1: float
    no_evidence_count: int = msgspec.field(name="no_evidence")
    classes: list[TextClassScore]
    confusion: list[list[int]]  # [true class][predicted class]
    confused_pairs: list[ConfusedClassPair]


class TextReport(msgspec.Struct):
    """The report on the model whose version is `model`."""

    model: str
    vocabulary_size: int = msgspec.field(name="vocabulary")
    words: list[ClassWords]
    scores: TextScores | None


def build_text_report(model: TextModel, texts: Sequence[str] = (), labels: Sequence[str] = ()) -> TextReport:
    """Return the strongest words of `model`, and its scores if `texts` and their `labels` are given."""
    centred_weights = model.weights - model.weights.mean(axis=1, keepdims=True)

    def find_top_words(weights: np.ndarray) -> list[str]:
        indices = find_top_indices(weights, _MAX_WORDS_PER_CLASS)
        return [model.words[index] for index in indices if weights[index] > 1e-6]

    class_words = [
        ClassWords(label, find_top_words(weights), find_top_words(-weights))
        for label, weights in zip(model.classes, centred_weights.T, strict=True)
    ]
    scores = _score_model(model, texts, labels) if texts else None
    return TextReport(model.version, len(model.words), class_words, scores)


def _score_model(model: TextModel, texts: Sequence[str], labels: Sequence[str]) -> TextScores:
    classes = model.classes
    if unknown_labels := sorted(set(labels) - set(classes)):
        raise UserError(
            f"The model has no class {unknown_labels[0]!r}; it has {', '.join(classes)}. "
            "Correct those labels, or train on texts that have them."
        )
    predictions = model.predict(texts)
    class_metrics = compute_class_metrics(labels, [label or "" for label in predictions], classes=classes)
    pair_counts = Counter(zip(labels, predictions, strict=True))
    confusion = [[pair_counts[actual, predicted] for predicted in classes] for actual in classes]
    correct_counts, predicted_counts = np.diag(confusion).tolist(), np.sum(confusion, axis=0).tolist()
    error_count = len(texts) - sum(correct_counts)
    confused_pairs = [
        ConfusedClassPair(
            first, second, pair_counts[first, second], pair_counts[second, first], total / error_count
        )
        for first, second in combinations(classes, 2)
        if (total := pair_counts[first, second] + pair_counts[second, first])
    ]
    return TextScores(
        text_count=len(texts),
        accuracy=sum(correct_counts) / len(texts),
        macro_f1=compute_macro_f1(class_metrics),
        no_evidence_count=len(texts) - sum(predicted_counts),
        classes=list(map(_build_class_score, class_metrics, correct_counts, predicted_counts, strict=True)),
        confusion=confusion,
        confused_pairs=sorted(confused_pairs, key=lambda pair: -pair.error_fraction)[:_MAX_CONFUSED_PAIRS],
    )


def _build_class_score(metrics: ClassMetrics, correct_count: int, predicted_count: int) -> TextClassScore:
    support = metrics.support
    # McNemar's test at 5%. Without a bias, false positives and false negatives are equally likely.
    is_significant = abs(predicted_count - support) > 1.96 * math.sqrt(
        predicted_count + support - 2 * correct_count
    )
    return TextClassScore(
        label=metrics.name,
        text_count=support,
        predicted_count=predicted_count,
        precision=metrics.precision if predicted_count else None,
        recall=metrics.recall if support else None,
        bias=predicted_count / support - 1 if support else None,
        bias_direction=("toward" if predicted_count > support else "against") if is_significant else None,
    )
