"""The two searches of CoMTE (Ates, Aksar, Leung and Coskun, 2021). They run as Python and compiled."""

from typing import NamedTuple

import numpy as np

from stream_explainer.explain.search.minimal_search import run_greedy_search
from stream_explainer.explain.search.swap_evaluator import (
    FLIPS,
    PROBABILITY,
    KernelResult,
    SearchLimits,
    SwapEvaluator,
    reserve_evaluations,
)
from stream_explainer.jit import pass_by_reference, register_kernel_function


class ComteParameters(NamedTuple):
    """The searches minimise `max(0, tau - probability)^2 + penalty * max(0, size - delta)`.

    If `start_count` is 0, the search is sequential greedy. Otherwise it is hill climbing from that many
    random starts, each ending after `max_iterations` steps or `max_attempts` consecutive rejected steps.
    """

    tau: float = 0.95
    delta: int = 3
    penalty: float = 0.8
    start_count: int = 0
    max_attempts: int = 1000
    max_iterations: int = 1000

    def draw_random_numbers(self, seed: int) -> np.ndarray:
        """Return (starts, steps) uniform numbers that select the starting metrics and then the neighbours."""
        return np.random.default_rng(seed).random((self.start_count, self.delta + self.max_iterations))


def run_comte_search(
    evaluator_record: SwapEvaluator,
    distractor_indices: np.ndarray,
    limits: SearchLimits,
    comte_parameters: ComteParameters,
    draws: np.ndarray,
    work: np.ndarray,
    probabilities: np.ndarray,
) -> KernelResult:
    """Like `run_minimal_search`, but the flipping set with the lowest loss wins, in the order found.

    `draws` comes from `draw_random_numbers`. If hill climbing flips the model with no distractor, the greedy
    search runs.
    """
    evaluator = pass_by_reference(evaluator_record)
    best, selected = work[0], work[1]
    best_size, best_distractor, best_loss, flipped = 0, distractor_indices[0], np.inf, False
    for greedy in range(0 if comte_parameters.start_count else 1, 2):
        for distractor in distractor_indices:
            candidates = evaluator.candidates[: evaluator.load_distractor(distractor, best[:0])]
            if greedy:
                size, probability, flips = run_greedy_search(
                    evaluator, candidates, limits.max_metrics, comte_parameters.tau, selected
                )
            else:
                size = _run_hill_climbing(
                    evaluator, candidates, limits.max_metrics, comte_parameters, draws, selected
                )
                size, probability, flips = _prune_by_probability(evaluator, selected, size)
            loss = _compute_loss(comte_parameters, probability, size)
            if flips > flipped or (flips == flipped and loss < best_loss):
                best_size, best_distractor, best_loss, flipped = size, distractor, loss, flips
                for index in range(size):
                    best[index] = selected[index]
        if flipped:
            break
    evaluator.load_distractor(best_distractor, best[:best_size])
    flipped = evaluator.score_prefixes(best[:best_size], probabilities)
    return best_size, best_distractor, flipped, False


@register_kernel_function
def _compute_loss(comte_parameters: ComteParameters, probability: float, size: int) -> float:
    return max(0.0, comte_parameters.tau - probability) ** 2 + comte_parameters.penalty * max(
        0, size - comte_parameters.delta
    )


@register_kernel_function
def _run_hill_climbing(
    evaluator: SwapEvaluator,
    candidates: np.ndarray,
    max_size: int,
    comte_parameters: ComteParameters,
    draws: np.ndarray,
    selected: np.ndarray,
) -> int:
    """Leave the best set of all starts swapped and in `selected`, and return its size."""
    is_swapped, probability = evaluator.is_swapped, evaluator.results[PROBABILITY]
    best_size, best_loss = 0, np.inf
    for start in range(comte_parameters.start_count if len(candidates) else 0):
        size, failed_attempts, loss = 0, 0, np.inf
        for step in range(draws.shape[1]):
            if failed_attempts >= comte_parameters.max_attempts or not reserve_evaluations(
                evaluator.counters, 1
            ):
                break
            index = int(draws[start, step] * len(candidates))
            metric = candidates[index]
            new_size = size - 1 if is_swapped[metric] else size + 1
            failed_attempts += 1
            if new_size <= max_size:
                evaluator.score_toggles(candidates[index : index + 1])
                if (
                    step < comte_parameters.delta
                    or _compute_loss(comte_parameters, probability[metric], new_size) <= loss
                ):
                    evaluator.toggle_metric(metric)
                    size = new_size
                    failed_attempts = 0
                    loss = _compute_loss(comte_parameters, probability[metric], new_size)
        better = loss < best_loss
        if better:
            best_size, best_loss = 0, loss
        for metric in candidates:
            if is_swapped[metric]:
                evaluator.toggle_metric(metric)
                if better:
                    selected[best_size] = metric
                    best_size += 1
    for index in range(best_size):
        evaluator.toggle_metric(selected[index])
    return best_size


@register_kernel_function
def _prune_by_probability(
    evaluator: SwapEvaluator, selected: np.ndarray, size: int
) -> tuple[int, float, bool]:
    """Remove the metrics that add no probability, as in the paper. Return the size, probability and flip."""
    probability, flips = evaluator.results[PROBABILITY], evaluator.results[FLIPS]
    evaluator.score_toggles(evaluator.candidates[-1:])
    best_probability, flipped, index = probability[-1], flips[-1] > 0, 0
    while index < size and reserve_evaluations(evaluator.counters, 1):
        metric = selected[index]
        evaluator.score_toggles(selected[index : index + 1])
        if probability[metric] >= best_probability and flips[metric] >= flipped:
            evaluator.toggle_metric(metric)
            best_probability, flipped, size = probability[metric], flips[metric] > 0, size - 1
            selected[index], index = selected[size], 0
        else:
            index += 1
    return size, best_probability, flipped
