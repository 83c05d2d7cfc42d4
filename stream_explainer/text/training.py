"""Training of the passive-aggressive text classifier."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from stream_explainer.errors import UserError
from stream_explainer.text import _kernels
from stream_explainer.text.model import MAX_CLASSES, MAX_WORD_LENGTH, TextModel, TokenizedTexts, encode_words
from stream_explainer.text.tokenizer import split_words

DEFAULT_STEP = 0.07
DEFAULT_EPOCHS = 10
_MIN_UPDATES = 2_000  # at this step size, a small training set needs more epochs
_MIN_TEXTS_PER_DIGIT_WORD = 3  # a rarer word with a digit is usually an id or a host name
_PSEUDO_COUNT = 1  # class-neutral occurrences added to each word, which lower a rare word's learning rate
_MAX_WEIGHTS = 2**27


def train_text_model(
    texts: Sequence[str],
    labels: Sequence[str],
    *,
    step: float = DEFAULT_STEP,
    epochs: int = DEFAULT_EPOCHS,
    compiled: bool | None = None,
) -> TextModel:
    """Fit an averaged passive-aggressive classifier. The order of the texts does not affect the result.

    Parameters
    ----------
    texts, labels : sequence of str
        One label per text, with 2 to 256 distinct labels.
    step : float, default=0.07
        The aggressiveness of PA-I, which bounds each update.
    epochs : int, default=10
        Passes over the texts. A small training set gets more, for about 2,000 updates.
    compiled : bool or None, default=None
        Whether to use Numba. With None, it is used for more than 50,000 characters.
    """
    if len(texts) != len(labels):
        raise UserError(
            f"texts and labels must have the same length, got {len(texts):,} and {len(labels):,}."
        )
    samples = sorted(zip(texts, map(str, labels), strict=True))
    classes = sorted({label for _, label in samples})
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(
            f"Training needs 2 to {MAX_CLASSES} different labels, got {len(classes):,}. "
            "Check the label column."
        )
    words, tokenized = _build_vocabulary(text for text, _ in samples)
    if not words:
        raise UserError(f"The {len(texts):,} texts hold no words. Check the text column.")
    if len(words) * len(classes) > _MAX_WEIGHTS:
        raise UserError(
            f"{len(words):,} words in {len(classes)} classes exceed the limit of {_MAX_WEIGHTS:,} weights. "
            "Merge some classes, or train on fewer texts."
        )

    mean_weights = np.zeros((len(words), len(classes)))
    rng, epoch_count = np.random.default_rng(0), max(epochs, _MIN_UPDATES // len(samples))
    text_order = np.concatenate([rng.permutation(len(samples)) for _ in range(epoch_count)])
    class_indices = {label: index for index, label in enumerate(classes)}
    label_indices = np.array([class_indices[label] for _, label in samples], np.int64)
    learning_rates = _compute_learning_rates(tokenized, label_indices, mean_weights.shape)
    if compiled is None:
        compiled = _kernels.should_compile(sum(map(len, texts)))
    kernel = _kernels.select_kernel(_kernels.fit_passive_aggressive, compiled)
    kernel(*tokenized, label_indices, text_order, learning_rates, float(step), mean_weights)

    weights = mean_weights.astype(np.float32)  # the precision of a model file
    nonzero_rows = np.flatnonzero(weights.any(axis=1))
    if not len(nonzero_rows):
        raise UserError(
            f"No word discriminates between the {len(classes)} labels. Check that the texts differ."
        )
    return TextModel(classes, [words[row] for row in nonzero_rows], weights[nonzero_rows])


def _build_vocabulary(texts: Iterable[str]) -> tuple[list[str], TokenizedTexts]:
    """Return the sorted vocabulary of `texts`, and `texts` as indices into it."""
    seen_indices: defaultdict[str, int | None] = defaultdict(itertools.count().__next__)
    offsets, word_indices = encode_words(map(split_words, texts), seen_indices)
    text_counts = zip(seen_indices, np.bincount(word_indices).tolist(), strict=True)
    words = sorted(word for word, text_count in text_counts if _is_vocabulary_word(word, text_count))
    new_indices = np.full(len(seen_indices), -1)
    new_indices[np.array([seen_indices[word] for word in words], np.int64)] = np.arange(len(words))
    word_indices = new_indices[word_indices]
    offsets = offsets - np.searchsorted(np.flatnonzero(word_indices < 0), offsets)
    return words, TokenizedTexts(offsets, word_indices[word_indices >= 0])


def _compute_learning_rates(
    tokenized: TokenizedTexts, label_indices: np.ndarray, weights_shape: tuple[int, ...]
) -> np.ndarray:
    """Return each word's L1 distance from the overall class distribution, scaled to a weighted mean of 1.

    Words such as `the` and `please` thus get small weights.
    """
    counts = np.zeros(weights_shape)
    np.add.at(counts, (tokenized.word_indices, label_indices.repeat(np.diff(tokenized.offsets))), 1)
    word_counts, class_fractions = counts.sum(axis=1), counts.sum(axis=0) / counts.sum()
    expected_counts = word_counts[:, None] * class_fractions
    distances = np.abs(counts - expected_counts).sum(axis=1) / (word_counts + _PSEUDO_COUNT)
    return distances / (np.average(distances, weights=word_counts) or 1)


def _is_vocabulary_word(word: str, text_count: int) -> bool:
    is_identifier = text_count < _MIN_TEXTS_PER_DIGIT_WORD and any(map(str.isdigit, word))
    return len(word) <= MAX_WORD_LENGTH and not is_identifier
