"""Pertinent positives and negatives (Ayachitula, Khandekar and Sharma), verified against the model."""

from collections.abc import Iterable, Sequence
from itertools import batched, pairwise
from typing import Any

import numpy as np

from stream_explainer.errors import UserError, format_suggestion
from stream_explainer.text import _kernels
from stream_explainer.text.explanation import NO_EVIDENCE, NOT_FOUND, TextExplanation
from stream_explainer.text.model import TextModel, TokenizedTexts
from stream_explainer.text.tokenizer import MAX_CHARACTERS
lazy from stream_explainer.text.sklearn_adapter import SklearnTextAdapter  # imports scikit-learn

DEFAULT_L1 = 0.25
DEFAULT_L2 = 0.1
MAX_NEGATIVES = 10
_BATCH_SIZE = 2_000


class TextExplainer:
    """Explains the predictions of a linear text classifier by a few words.

    The words show what influences the model, which need not be the cause of a problem. The cost grows with
    the number of classes and of a text's words, and not with the vocabulary.

    Parameters
    ----------
    model : TextModel or sklearn.pipeline.Pipeline
        A pipeline must be fitted, and lead from a vectorizer to a linear classifier.
    l1, l2 : float, default=0.25, 0.1
        Penalties, with `l1 >= 0` and `l2 > 0`. A word is selected if the class requires it, or if it raises
        the class's margin by more than `l1 + l2` times the margin of the text's strongest word.
    compiled : bool or None, default=None
        Whether to use Numba. With None, the first 50,000 characters are explained in plain Python, so that
        a few texts do not wait for the compiler.

    Examples
    --------
    >>> from stream_explainer import train_text_model
    >>> texts = ["disk is full", "no disk space", "link is down", "no link on port"]
    >>> model = train_text_model(texts, ["storage", "storage", "network", "network"])
    >>> explanation = TextExplainer(model).explain("cn042 says its disk is bad")
    >>> explanation.label, explanation.pertinent_positives
    ('storage', ['disk'])
    """

    def __init__(
        self, model: Any, *, l1: float = DEFAULT_L1, l2: float = DEFAULT_L2, compiled: bool | None = None
    ) -> None:
        if not (0 <= l1 < np.inf and 0 < l2 < np.inf):
            raise UserError(f"l1 must be finite and >= 0, and l2 finite and > 0, got l1={l1} and l2={l2}.")
        self.l1, self.l2, self._compiled_override = float(l1), float(l2), compiled
        self._character_count = 0  # of all texts explained so far
        self._adapter: SklearnTextAdapter | None = None  # set if a pipeline must verify the results
        if not isinstance(model, TextModel):
            adapter = SklearnTextAdapter(model)
            model, self._adapter = adapter.surrogate, None if adapter.is_exact else adapter
        self._model: TextModel = model

    def explain(self, text: str, target: Any = None) -> TextExplanation:
        """Classify and explain one text.

        Parameters
        ----------
        text : str
            At most 100,000 characters.
        target : class label, optional
            The class that the pertinent negatives lead to. The default is the runner-up class.
        """
        return self._explain_batch([text], self._get_class_index(target))[0]

    def explain_many(self, texts: Iterable[str], target: Any = None) -> list[TextExplanation]:
        """Return `explain(text, target)` for each of `texts`, computed in batches."""
        if isinstance(texts, str):
            raise UserError("explain_many takes a list of texts, got one str. For one text, call explain.")
        target_index = self._get_class_index(target)
        return [
            explanation
            for batch in batched(texts, _BATCH_SIZE, strict=False)
            for explanation in self._explain_batch(batch, target_index)
        ]

    @property
    def _compiled(self) -> bool:
        if self._compiled_override is None:
            return _kernels.should_compile(self._character_count)
        return self._compiled_override

    def _get_class_index(self, target: Any) -> int | None:
        classes = self._model.classes
        if target is not None and target not in classes:
            names = list(map(str, classes))
            hint = format_suggestion(str(target), names) or f" It has: {', '.join(names)}."
            raise UserError(f"The model has no class {target!r}.{hint}")
        return None if target is None else classes.index(target)

    def _explain_batch(self, texts: Sequence[str], target_index: int | None) -> list[TextExplanation]:
        _validate_texts(texts)
        self._character_count += sum(map(len, texts))
        adapter = self._adapter
        model = adapter.get_surrogate(texts) if adapter else self._model
        tokenized = model.tokenize_texts(texts)
        scores = adapter.compute_scores(texts) if adapter else model.compute_scores(tokenized, self._compiled)
        ranking = (-scores).argsort(axis=1, kind="stable")
        labels = ranking[:, 0].copy()
        targets = ranking[:, 1].copy() if target_index is None else np.full(len(texts), target_index)
        positives = self._find_positives(model, tokenized, labels)
        negatives = self._find_negatives(model, tokenized, scores, texts, targets)

        explanations, offsets, classes = [], tokenized.offsets.tolist(), model.classes
        rows = zip(texts, scores.tolist(), ranking[:, :2].tolist(), targets.tolist(), strict=True)
        for index, (text, text_scores, (label, runner_up), target) in enumerate(rows):
            if offsets[index] == offsets[index + 1]:
                explanations.append(TextExplanation(text, None, 0.0, [], {}, NO_EVIDENCE))
                continue
            margin = round(text_scores[label] - text_scores[runner_up], 6)
            by_class = {classes[target]: negatives[index]} if negatives[index] and target != label else {}
            reason = None if positives[index] else NOT_FOUND if adapter else NO_EVIDENCE
            explanations.append(
                TextExplanation(text, classes[label], margin, positives[index], by_class, reason)
            )
        return explanations

    def _find_positives(
        self, model: TextModel, tokenized: TokenizedTexts, labels: np.ndarray
    ) -> list[list[str]]:
        ranked_indices, counts = np.empty_like(tokenized.word_indices), np.zeros(len(labels), np.int64)
        kernel = _kernels.select_kernel(_kernels.find_positives, self._compiled)
        kernel(*tokenized, model.weights, model.intercept, labels, self.l1, self.l2, ranked_indices, counts)
        rows, offsets, get_word = ranked_indices.tolist(), tokenized.offsets.tolist(), model.words.__getitem__
        if self._adapter:
            candidates = [list(map(get_word, rows[start:end])) for start, end in pairwise(offsets)]
            return self._adapter.find_sufficient_prefixes(
                [""] * len(labels), candidates, counts.tolist(), labels
            )
        return [
            list(map(get_word, rows[offsets[index] : offsets[index] + count]))
            for index, count in enumerate(counts.tolist())
        ]

    def _find_negatives(
        self,
        model: TextModel,
        tokenized: TokenizedTexts,
        scores: np.ndarray,
        texts: Sequence[str],
        targets: np.ndarray,
    ) -> list[list[str]]:
        if self._adapter:
            candidates = self._adapter.find_absent_words(texts, targets, MAX_NEGATIVES)
            return self._adapter.find_sufficient_prefixes(texts, candidates, [1] * len(texts), targets)
        added_indices, counts = (
            np.zeros((len(texts), MAX_NEGATIVES), np.int64),
            np.zeros(len(texts), np.int64),
        )
        kernel = _kernels.select_kernel(_kernels.find_negatives, self._compiled)
        kernel(*tokenized, model.weights, scores, targets, model.candidate_indices, added_indices, counts)
        get_word = model.words.__getitem__
        return [
            list(map(get_word, rows[:count]))
            for rows, count in zip(added_indices.tolist(), counts.tolist(), strict=True)
        ]


def _validate_texts(texts: Iterable[str]) -> None:
    for text in texts:
        if not isinstance(text, str):
            raise UserError(f"A text must be a string, got {type(text).__name__}.")
        if len(text) > MAX_CHARACTERS:
            raise UserError(
                f"A text must have at most {MAX_CHARACTERS:,} characters, got {len(text):,}. Truncate it."
            )
