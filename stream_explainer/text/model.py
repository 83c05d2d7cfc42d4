"""A linear classifier on binary unigrams, with one weight per word and class."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from stream_explainer import model_file
from stream_explainer.text import _kernels
from stream_explainer.text.tokenizer import split_words

TEXT_MODEL_KIND = "text"
MAX_CLASSES = 256
MAX_WORD_LENGTH = 64
_CANDIDATES_PER_RANKING = 32
_MAX_CACHED_WORDS = 2**16


class TokenizedTexts(NamedTuple):
    """Each text's distinct known words. Text `t` has `word_indices[offsets[t]:offsets[t + 1]]`."""

    offsets: np.ndarray  # int64, (texts + 1,)
    word_indices: np.ndarray  # int64 indices into the vocabulary


class _TextModelHeader(msgspec.Struct):
    classes: list[str]
    words: list[str]


class _WordIndexCache(dict[str, int | None]):
    """Maps recently seen words to their index in `words`. It fits the CPU cache for any vocabulary size."""

    def __init__(self, words: Sequence[str]) -> None:
        self._all_indices = {word: index for index, word in enumerate(words)}

    def __missing__(self, word: str) -> int | None:
        index = self._all_indices.get(word)
        if len(self) >= _MAX_CACHED_WORDS:
            self.clear()
        if len(word) <= MAX_WORD_LENGTH:
            self[word] = index and index + 0  # allocates a new int, near its key in memory
        return index


class TextModel:
    """A linear text classifier. `train_text_model` and `TextModel.load` create one.

    Parameters
    ----------
    classes : sequence
        The class labels.
    words : sequence of str
        The vocabulary.
    weights : ndarray of shape (words, classes)
        A class's score is the sum of its weights over the distinct words of a text.
    intercept : ndarray of shape (classes,), optional
        Added to the scores. A model with a nonzero intercept cannot be saved.
    split : callable, default=split_words
        Splits a text into words. A model with another tokenizer cannot be saved.
    """

    def __init__(
        self,
        classes: Sequence[Any],
        words: Sequence[str],
        weights: np.ndarray,
        intercept: np.ndarray | None = None,
        split: Callable[[str], Iterable[str]] = split_words,
    ) -> None:
        self.classes, self.words, self.split = list(classes), tuple(words), split
        self.weights = np.ascontiguousarray(weights, np.float64)
        self.intercept = np.zeros(len(classes)) if intercept is None else np.array(intercept, np.float64)
        self._word_indices = _WordIndexCache(self.words)

    @classmethod
    def load(cls, path: str | Path) -> TextModel:
        """Read the model file at `path`. Raise `UserError` if it is missing, damaged or of another kind."""
        with model_file.open_model_file(Path(path), TEXT_MODEL_KIND, written_by="text train") as contents:
            header, weights = msgspec.convert(contents.meta, _TextModelHeader), contents.arrays["weights"]
            if weights.shape != (expected_shape := (len(header.words), len(header.classes))):
                raise ValueError(f"weights must have the shape {expected_shape}, got {weights.shape}")
            if non_finite_count := np.count_nonzero(~np.isfinite(weights)):
                raise ValueError(f"weights must be finite, got {non_finite_count} NaN or infinite values")
            if not 2 <= len(header.classes) <= MAX_CLASSES:
                raise ValueError(f"classes must have 2 to {MAX_CLASSES} labels, got {len(header.classes)}")
            model = cls(header.classes, header.words, weights)
            model.version = contents.version
            return model

    def save(self, path: str | Path) -> None:
        """Write the model to `path`, with the weights as float32."""
        model_file.write_model_file(Path(path), TEXT_MODEL_KIND, *self._serialize_model())

    @cached_property
    def version(self) -> str:
        """A digest of the classes, words and weights."""
        return model_file.compute_version(TEXT_MODEL_KIND, *self._serialize_model())

    def _serialize_model(self) -> tuple[_TextModelHeader, dict[str, np.ndarray]]:
        if self.split is not split_words or self.intercept.any():
            raise ValueError(
                "A model file requires the default `split` and a zero `intercept`, "
                f"got split={self.split!r} and intercept={self.intercept}."
            )
        return _TextModelHeader(self.classes, list(self.words)), {"weights": self.weights.astype(np.float32)}

    def tokenize_texts(self, texts: Iterable[str]) -> TokenizedTexts:
        """Return the vocabulary indices of the distinct known words in each of `texts`."""
        return encode_words(map(self.split, texts), self._word_indices)

    def compute_scores(self, tokenized: TokenizedTexts, compiled: bool = True) -> np.ndarray:
        """Return the scores of `tokenized`, of shape (texts, classes). `compiled` selects Numba."""
        scores = np.zeros((len(tokenized.offsets) - 1, 1)) + self.intercept
        _kernels.select_kernel(_kernels.add_scores, compiled)(*tokenized, self.weights, scores)
        return scores

    def predict(self, texts: Iterable[str]) -> list[Any]:
        """Return the class of each of `texts`, or None for a text with no known word."""
        texts = list(texts)
        tokenized = self.tokenize_texts(texts)
        scores = self.compute_scores(tokenized, _kernels.should_compile(sum(map(len, texts))))
        return [
            self.classes[class_index] if word_count else None
            for class_index, word_count in zip(
                scores.argmax(axis=1).tolist(), np.diff(tokenized.offsets), strict=True
            )
        ]

    @cached_property
    def candidate_indices(self) -> np.ndarray:
        """Word indices of shape (classes, candidates), from which pertinent negatives are chosen.

        They have the largest margins over the best other class, and over the mean of all classes.
        """
        second_largest, largest = np.sort(self.weights, axis=1)[:, -2:].T
        mean = self.weights.mean(axis=1)
        rows = []
        for class_weights in self.weights.T:
            best_other = np.where(class_weights == largest, second_largest, largest)
            margins = class_weights - best_other, class_weights - mean
            rows.append(
                np.concatenate([find_top_indices(margin, _CANDIDATES_PER_RANKING) for margin in margins])
            )
        return np.array(rows, np.int64)


def encode_words(word_lists: Iterable[Iterable[str]], vocabulary: Mapping[str, int | None]) -> TokenizedTexts:
    """Map each of `word_lists` to its distinct indices in `vocabulary`, where None means unknown."""
    offsets: list[int] = [0]
    word_indices: list[int | None] = []
    for words in word_lists:
        distinct_indices = dict.fromkeys(map(vocabulary.__getitem__, words))
        distinct_indices.pop(None, None)
        word_indices += distinct_indices
        offsets.append(len(word_indices))
    return TokenizedTexts(np.array(offsets, np.int64), np.array(word_indices, np.int64))


def find_top_indices(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` largest `values`, largest first. Ties go to the lowest index."""
    threshold = np.partition(values, -count)[-count] if len(values) > count else -np.inf
    indices = np.flatnonzero(values >= threshold)
    return indices[np.argsort(-values[indices], kind="stable")[:count]]
