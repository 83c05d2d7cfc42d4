"""A linear surrogate of a scikit-learn text pipeline, built by scoring each word alone.

With binary unigrams the surrogate is exact. With counts, TF-IDF, n-grams or hashing it only guides the
search, and the pipeline's `predict` verifies each result.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, NuSVC
from sklearn.utils.validation import check_is_fitted

from stream_explainer.errors import UserError
from stream_explainer.text.model import TextModel
from stream_explainer.text.tokenizer import split_words

_SCORE_METHODS = ("decision_function", "predict_joint_log_proba", "predict_proba")


class SklearnTextAdapter:
    """Wraps `model`: a fitted pipeline from a vectorizer to a classifier, or a parameter search over one.

    `surrogate` is its `TextModel` approximation, and `is_exact` is true if the two give the same scores.
    """

    def __init__(self, model: Any) -> None:
        pipeline = getattr(model, "best_estimator_", model)
        if not isinstance(pipeline, Pipeline) or len(pipeline) < 2:
            raise UserError(
                "model must be a TextModel or a fitted make_pipeline(vectorizer, classifier), "
                f"got {type(model).__name__}."
            )
        self._transformers, self._classifier = [step for _, step in pipeline.steps[:-1]], pipeline[-1]
        try:
            check_is_fitted(self._classifier)
        except NotFittedError:
            raise UserError(f"The {type(self._classifier).__name__} is not fitted. Call fit first.") from None
        method_name = next((name for name in _SCORE_METHODS if hasattr(self._classifier, name)), None)
        if not method_name or not hasattr(self._classifier, "classes_"):
            raise UserError(
                f"The pipeline's last step must have classes_ and one of {', '.join(_SCORE_METHODS)}, "
                f"got {type(self._classifier).__name__}."
            )
        self._score_method = getattr(self._classifier, method_name)
        self._classes = np.asarray(self._classifier.classes_)

        vectorizer = self._transformers[0]
        has_word_analyzer = getattr(vectorizer, "analyzer", None) == "word"
        self._split_words: Callable[[str], list[str]] = split_words
        if has_word_analyzer:
            preprocess, tokenize = vectorizer.build_preprocessor(), vectorizer.build_tokenizer()
            self._split_words = lambda text: tokenize(preprocess(text))
        self._has_vocabulary = has_word_analyzer and hasattr(vectorizer, "vocabulary_")
        terms = vectorizer.vocabulary_ if self._has_vocabulary else ()
        self.surrogate = self._build_surrogate(sorted({word for term in terms for word in term.split(" ")}))
        self.is_exact = (
            self._has_vocabulary
            and [type(step) for step in self._transformers] == [CountVectorizer]
            and (vectorizer.binary, tuple(vectorizer.ngram_range)) == (True, (1, 1))
            and (method_name == "predict_joint_log_proba" or hasattr(self._classifier, "coef_"))
            and not isinstance(self._classifier, SVC | NuSVC)  # one-vs-one voting is not additive
            and self._matches_pipeline(self.surrogate)
        )

    def get_surrogate(self, texts: Sequence[str]) -> TextModel:
        """Return a surrogate that covers `texts`. Without a vocabulary, it is built from their words."""
        if self._has_vocabulary:
            return self.surrogate
        return self._build_surrogate(sorted({word for text in texts for word in self._split_words(text)}))

    def compute_scores(self, texts: Sequence[str]) -> np.ndarray:
        """Return the pipeline's scores for `texts`, of shape (texts, classes)."""
        return self._score_features(self._extract_features(texts))

    def find_absent_words(self, texts: Sequence[str], targets: np.ndarray, max_words: int) -> list[list[str]]:
        """Return for each of `texts` the strongest words of its class in `targets` that it lacks.

        A list has at most `max_words`. Without a vocabulary, each list is empty.
        """
        candidates = [
            list(dict.fromkeys(self.surrogate.words[index] for index in indices))
            for indices in self.surrogate.candidate_indices
        ]
        word_sets = (set(self._split_words(text)) for text in texts)
        return [
            [word for word in candidates[target] if word not in present][:max_words]
            for target, present in zip(targets.tolist(), word_sets, strict=True)
        ]

    def find_sufficient_prefixes(
        self,
        texts: Sequence[str],
        candidates: list[list[str]],
        min_lengths: Sequence[int],
        targets: np.ndarray,
    ) -> list[list[str]]:
        """Return for each of `texts` a prefix of its `candidates` that yields its class in `targets`.

        The prefix is appended to the text, and grows from `min_lengths` until the pipeline predicts that
        class. It is empty if no prefix succeeds.
        """
        prefixes: list[list[str]] = [[] for _ in texts]
        pending = {index: max(1, min_lengths[index]) for index, words in enumerate(candidates) if words}
        while pending:
            inputs = [
                " ".join([texts[index], *candidates[index][:length]]) for index, length in pending.items()
            ]
            predictions = self._classifier.predict(self._extract_features(inputs))
            evaluated, pending = pending, {}
            for (index, length), prediction in zip(evaluated.items(), predictions, strict=True):
                if prediction == self._classes[targets[index]]:
                    prefixes[index] = candidates[index][:length]
                elif length < len(candidates[index]):
                    pending[index] = length + 1 + length // 8
        return prefixes

    def _extract_features(self, texts: Sequence[str]) -> Any:
        features = list(texts)
        for step in self._transformers:
            features = features if step in (None, "passthrough") else step.transform(features)
        return features

    def _score_features(self, features: Any) -> np.ndarray:
        scores = np.asarray(self._score_method(features), np.float64)
        return np.column_stack([np.zeros_like(scores), scores]) if scores.ndim == 1 else scores

    def _build_surrogate(self, words: list[str]) -> TextModel:
        features = self._extract_features(["", " ".join(words), *words])
        scores, rows = self._score_features(features), sparse.csr_array(features, dtype=np.float64)
        # Normalisation cancels the IDF of a word alone. Its projection on the text of all words restores it.
        squared_norms = (rows[2:] * rows[2:]).sum(axis=1)
        scales = np.abs(rows[2:] @ rows[[1]].toarray()[0]) / np.where(squared_norms > 0, squared_norms, 1)
        scales = scales / np.median(scales[scales > 0]) if scales.any() else np.ones(len(words))
        weights = (scores[2:] - scores[0]) * scales[:, None]
        known_indices = np.flatnonzero((squared_norms > 0) | self._has_vocabulary)
        if not self._has_vocabulary:  # an unseen word is hashed to a feature with zero weight
            known_indices = known_indices[weights[known_indices].any(axis=1)]
        known_words = [words[index] for index in known_indices]
        return TextModel(
            self._classes.tolist(), known_words, weights[known_indices], scores[0], self._split_words
        )

    def _matches_pipeline(self, surrogate: TextModel) -> bool:
        texts = [" ".join(surrogate.words[start :: len(surrogate.words) // 20 + 1]) for start in range(5)]
        surrogate_scores = surrogate.compute_scores(surrogate.tokenize_texts(texts), compiled=False)
        return np.allclose(surrogate_scores, self.compute_scores(texts))
