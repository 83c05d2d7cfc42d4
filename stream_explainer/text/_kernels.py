"""The inner loops of training and explanation. They also run uncompiled, so small inputs need no Numba.

`weights` has the shape (words, classes). The words of text `t` are its rows
`word_indices[offsets[t]:offsets[t + 1]]`. A *margin* is the score of one class minus that of another.
"""

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
lazy from numba import njit
lazy from numba.extending import register_jitable

lazy from stream_explainer.jit import IS_CACHE_WRITABLE

_MAX_INTERPRETED_CHARACTERS = 50_000  # the interpreter processes this much in less time than Numba loads
_MIN_MARGIN = 1e-9  # above rounding error, so that the summation order cannot change a result
_SMOOTHING = 0.1  # temperature of the soft maximum over the other classes, which makes it differentiable
_MAX_ITERATIONS = 200
_CONVERGENCE_TOLERANCE = 1e-3

type Kernel = Callable[..., Any]


def should_compile(character_count: int) -> bool:
    """Return whether the compiled kernels, with their load time, are faster for `character_count` of text."""
    return character_count > _MAX_INTERPRETED_CHARACTERS


def select_kernel(kernel: Kernel, compiled: bool) -> Kernel:
    """Return `kernel` compiled by Numba if `compiled`, and otherwise as plain Python."""
    return _load_compiler()(kernel) if compiled else kernel


@cache
def _load_compiler() -> Callable[[Kernel], Kernel]:
    for helper in (
        _find_runner_up,
        _solve_ista,
        _sort_indices_descending,
        _select_best_prefix,
        _refine_selection,
        _evaluate_move,
    ):
        register_jitable(helper)
    return cache(njit(cache=IS_CACHE_WRITABLE))


def _find_runner_up(scores: np.ndarray, label: int) -> int:
    """Return the index of the largest of `scores` other than `label`. Ties go to the lowest index."""
    runner_up = 1 if label == 0 else 0
    for other in range(len(scores)):
        if other != label and scores[other] > scores[runner_up]:
            runner_up = other
    return runner_up


def fit_passive_aggressive(
    offsets: np.ndarray,
    word_indices: np.ndarray,
    labels: np.ndarray,
    text_order: np.ndarray,
    learning_rates: np.ndarray,
    aggressiveness: float,
    mean_weights: np.ndarray,
) -> None:
    """Run multiclass PA-I (Crammer et al., 2006), and add the averaged weights to `mean_weights`.

    `labels` (texts,) holds class indices, and `text_order` the text of each update. `learning_rates` has one
    rate per word, and a longer text requires a larger margin. That is equivalent to training on scaled,
    normalised vectors, but yields weights for binary ones.
    """
    weights, scores = np.zeros(mean_weights.shape), np.zeros(mean_weights.shape[1])
    for update in range(len(text_order)):
        text = text_order[update]
        start, end, label, squared_norm = offsets[text], offsets[text + 1], labels[text], 0.0
        for column in range(len(scores)):
            scores[column] = 0.0
        for position in range(start, end):
            squared_norm += learning_rates[word_indices[position]]
            for column in range(len(scores)):
                scores[column] += weights[word_indices[position], column]
        runner_up, norm = _find_runner_up(scores, label), math.sqrt(squared_norm)
        loss = norm - scores[label] + scores[runner_up]
        if loss > 0 and squared_norm > 0:
            step = min(aggressiveness / norm, loss / (2 * squared_norm))
            remaining_fraction = 1 - update / len(text_order)
            for position in range(start, end):
                word = word_indices[position]
                delta = step * learning_rates[word]
                weights[word, label] += delta
                weights[word, runner_up] -= delta
                mean_weights[word, label] += delta * remaining_fraction
                mean_weights[word, runner_up] -= delta * remaining_fraction


def add_scores(
    offsets: np.ndarray, word_indices: np.ndarray, weights: np.ndarray, scores: np.ndarray
) -> None:
    """Add the weights of each text's words to its row of `scores` (texts, classes)."""
    for text in range(len(scores)):
        for position in range(offsets[text], offsets[text + 1]):
            for column in range(scores.shape[1]):
                scores[text, column] += weights[word_indices[position], column]


def find_positives(
    offsets: np.ndarray,
    word_indices: np.ndarray,
    weights: np.ndarray,
    intercept: np.ndarray,
    labels: np.ndarray,
    l1: float,
    l2: float,
    ranked_indices: np.ndarray,
    positive_counts: np.ndarray,
) -> None:
    """Find the pertinent positives of each text for its class in `labels`, under the penalties `l1` and `l2`.

    `ranked_indices` receives `word_indices` with each text's positives first, by descending weight.
    `positive_counts` (texts,) must be zeroed, and stays 0 for a text if no subset yields its class.
    """
    other_count = len(intercept) - 1
    for text in range(len(labels)):
        start, word_count, label = offsets[text], offsets[text + 1] - offsets[text], labels[text]
        # Each word's margin over each other class, divided by `scale`, the largest mean margin of a word.
        margins, base_margins = np.zeros((word_count, other_count)), np.zeros(other_count)
        mean_margins, scale = np.zeros(word_count), 0.0
        for word in range(word_count):
            row = word_indices[start + word]
            ranked_indices[start + word] = row
            for other in range(other_count):
                margins[word, other] = weights[row, label] - weights[row, other + (other >= label)]
                mean_margins[word] += margins[word, other] / other_count
            scale = max(scale, mean_margins[word])
        if scale <= _MIN_MARGIN:
            continue
        for other in range(other_count):
            base_margins[other] = (intercept[label] - intercept[other + (other >= label)]) / scale
            for word in range(word_count):
                margins[word, other] /= scale

        order = _sort_indices_descending(_solve_ista(margins, base_margins, l1, l2))
        selected = _select_best_prefix(margins, base_margins, order, l1 + l2)
        _refine_selection(margins, base_margins, selected, l1 + l2)
        for word in range(word_count):
            positive_counts[text] += selected[word] > 0
            mean_margins[word] = (
                mean_margins[word] / scale + 1e6 * selected[word]
            )  # selected words sort first
        order = _sort_indices_descending(mean_margins)
        for rank in range(word_count):
            ranked_indices[start + rank] = word_indices[start + order[rank]]


def _solve_ista(margins: np.ndarray, base_margins: np.ndarray, l1: float, l2: float) -> np.ndarray:
    """Minimise `l1 * sum(x) + l2 * sum(x ** 2) - gap(x)` over 0 <= x <= 1 by shrinkage-thresholding.

    `gap(x)` is the soft minimum of `base_margins + x @ margins`. The result is x before it is shrunk and
    clipped, so it also ranks the words that converge to 0 or 1.
    """
    word_count, other_count = margins.shape
    # A word with no margin above l1 stays at 0, and is left out of the active set.
    active_words, active_count, curvature = np.zeros(word_count, np.int64), 0, 2 * l2
    for word in range(word_count):
        low = high = margins[word, 0]
        for other in range(other_count):
            low, high = min(low, margins[word, other]), max(high, margins[word, other])
        if high > l1:
            active_words[active_count] = word
            active_count += 1
            curvature += (high - low) * (high - low) / (4 * _SMOOTHING)

    x, unshrunk, softmin = np.zeros(word_count), np.zeros(word_count), np.zeros(other_count)
    for _ in range(_MAX_ITERATIONS):
        gap, total, max_change = math.inf, 0.0, 0.0
        for other in range(other_count):
            softmin[other] = base_margins[other]
            for index in range(active_count):
                softmin[other] += margins[active_words[index], other] * x[active_words[index]]
            gap = min(gap, softmin[other])
        for other in range(other_count):
            softmin[other] = math.exp((gap - softmin[other]) / _SMOOTHING)
            total += softmin[other]
        for other in range(other_count):
            softmin[other] /= total
        for index in range(active_count):
            word = active_words[index]
            gradient = -2 * l2 * x[word]
            for other in range(other_count):
                gradient += softmin[other] * margins[word, other]
            shrunk = min(1.0, max(0.0, x[word] + (gradient - l1) / curvature))
            max_change, x[word] = max(max_change, abs(shrunk - x[word])), shrunk
        if max_change < _CONVERGENCE_TOLERANCE:
            break
    for word in range(word_count):
        unshrunk[word] = x[word]
        for other in range(other_count):
            unshrunk[word] += softmin[other] * margins[word, other] / curvature
    return unshrunk


def _sort_indices_descending(values: np.ndarray) -> np.ndarray:
    """Return the indices of `values`, largest first, by Shell sort: NumPy's sorts take seconds to compile."""
    order, stride = np.zeros(len(values), np.int64), len(values)
    for position in range(len(values)):
        order[position] = position
    while stride > 1:
        stride = (stride + 1) // 3
        for start in range(stride, len(values)):
            position, index = start, order[start]
            while position >= stride and values[order[position - stride]] < values[index]:
                order[position] = order[position - stride]
                position -= stride
            order[position] = index
    return order


def _evaluate_move(gaps: np.ndarray, margins: np.ndarray, word: int, sign: float, penalty: float) -> float:
    """Return the smallest gap minus `penalty` after `word` is added (`sign` 1) or removed (`sign` -1).

    The result is -inf if the predicted class would change.
    """
    gap = math.inf
    for other in range(len(gaps)):
        gap = min(gap, gaps[other] + sign * margins[word, other])
    return gap - penalty if gap > _MIN_MARGIN else -math.inf


def _select_best_prefix(
    margins: np.ndarray, base_margins: np.ndarray, order: np.ndarray, word_penalty: float
) -> np.ndarray:
    """Return, as a 0/1 mask, the prefix of `order` that preserves the class and has the best objective."""
    gaps, selected = np.zeros(len(base_margins)), np.zeros(len(order))
    for other in range(len(base_margins)):
        gaps[other] = base_margins[other]
    best_value, best_length = -math.inf, 0
    for rank in range(len(order)):
        value = _evaluate_move(gaps, margins, order[rank], 1.0, word_penalty * (rank + 1))
        if value > best_value:
            best_value, best_length = value, rank + 1
        for other in range(len(base_margins)):
            gaps[other] += margins[order[rank], other]
    for rank in range(best_length):
        selected[order[rank]] = 1.0
    return selected


def _refine_selection(
    margins: np.ndarray, base_margins: np.ndarray, selected: np.ndarray, word_penalty: float
) -> None:
    """Flip single words of the mask `selected` while the objective improves, to undo rounding losses."""
    gaps = np.zeros(len(base_margins))
    for _ in range(_MAX_ITERATIONS):
        selected_count = 0.0
        for other in range(len(base_margins)):
            gaps[other] = base_margins[other]
        for word in range(len(selected)):
            selected_count += selected[word]
            for other in range(len(base_margins)):
                gaps[other] += selected[word] * margins[word, other]
        best_word = -1
        best_value = (
            _evaluate_move(gaps, margins, best_word, 0.0, word_penalty * selected_count) + _MIN_MARGIN
        )
        for word in range(len(selected)):
            sign = 1 - 2 * selected[word]
            value = _evaluate_move(gaps, margins, word, sign, word_penalty * (selected_count + sign))
            if value > best_value and selected_count and selected_count + sign:
                best_value, best_word = value, word
        if best_word < 0:
            return
        selected[best_word] = 1 - selected[best_word]


def find_negatives(
    offsets: np.ndarray,
    word_indices: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    targets: np.ndarray,
    candidate_indices: np.ndarray,
    added_indices: np.ndarray,
    negative_counts: np.ndarray,
) -> None:
    """Greedily add absent words to each text until its class in `targets` has the highest of its `scores`.

    The words come from the target's row of `candidate_indices`, and go into `added_indices` (texts, maximum
    words). `negative_counts` (texts,) must be zeroed, and stays 0 for a text whose target is not reached.
    """
    current_scores, trial_scores = np.zeros(scores.shape[1]), np.zeros(scores.shape[1])
    for text in range(len(targets)):
        target = targets[text]
        for column in range(len(current_scores)):
            current_scores[column] = scores[text, column]
        for added_count in range(added_indices.shape[1]):
            best_margin, best_word = -math.inf, -1
            for candidate in range(candidate_indices.shape[1]):
                word = candidate_indices[target, candidate]
                for column in range(len(current_scores)):
                    trial_scores[column] = current_scores[column] + weights[word, column]
                margin = trial_scores[target] - trial_scores[_find_runner_up(trial_scores, target)]
                if margin > best_margin:
                    is_absent = True
                    for position in range(offsets[text], offsets[text + 1]):
                        is_absent &= word_indices[position] != word
                    for position in range(added_count):
                        is_absent &= added_indices[text, position] != word
                    if is_absent:
                        best_margin, best_word = margin, word
            if best_word < 0:
                break
            added_indices[text, added_count] = best_word
            for column in range(len(current_scores)):
                current_scores[column] += weights[best_word, column]
            if best_margin > _MIN_MARGIN:
                negative_counts[text] = added_count + 1
                break
