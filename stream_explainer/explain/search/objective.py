"""The search's objective: how close a model's outputs are to the search target."""

import math

import numpy as np

from stream_explainer.explain.search.swap_evaluator import FLIPS, PROBABILITY, SCORE
from stream_explainer.jit import register_kernel_function


@register_kernel_function
def find_runner_up_index(outputs: np.ndarray, target: int) -> int:
    """Return the index of the largest of `outputs` other than `target`. Ties go to the lowest index."""
    runner_up = 0 if target else 1
    for output in range(runner_up + 1, len(outputs)):
        if output != target and outputs[output] > outputs[runner_up]:
            runner_up = output
    return runner_up


@register_kernel_function
def compute_log_softmax(logits: np.ndarray, index: int) -> float:
    """Return the logarithm of the softmax of `logits` at `index`."""
    top = 0
    for output in range(len(logits)):
        top = output if logits[output] > logits[top] else top
    others_sum = 0.0
    for output in range(len(logits)):
        others_sum += math.exp(logits[output] - logits[top]) if output != top else 0.0
    return logits[index] - logits[top] - math.log1p(others_sum)


@register_kernel_function
def score_by_argmax(
    outputs: np.ndarray, voter_count: float, target: int, avoid: bool, results: np.ndarray, slot: int
) -> None:
    """Fill column `slot` of `results` for a model that predicts its largest output, the first on a tie.

    `outputs` are votes out of `voter_count` or, if that is 0, logits. `target` and `avoid` are as in
    `SearchTarget`.
    """
    runner_up = find_runner_up_index(outputs, target)
    margin = outputs[target] - outputs[runner_up]
    probability = (
        outputs[target] / voter_count if voter_count else math.exp(compute_log_softmax(outputs, target))
    )
    wins = margin > 0 or (margin == 0 and target < runner_up)
    results[SCORE, slot] = -margin if avoid else margin
    results[PROBABILITY, slot] = 1 - probability if avoid else probability
    results[FLIPS, slot] = wins != avoid


@register_kernel_function
def score_by_thresholds(
    outputs: np.ndarray, voters: np.ndarray, thresholds: np.ndarray, results: np.ndarray, slot: int
) -> None:
    """Fill column `slot` of `results` for the target that all `outputs / voters` are below `thresholds`."""
    excess, max_excess, max_value = 0.0, -1.0, 0.0
    for output in range(len(outputs)):
        value = outputs[output] / voters[output]
        output_excess = value - thresholds[output]
        excess += output_excess if output_excess > 0 else 0.0
        max_excess = output_excess if output_excess > max_excess else max_excess
        max_value = value if value > max_value else max_value
    results[SCORE, slot] = -max_excess if max_excess < 0 else -excess
    results[PROBABILITY, slot] = 1 - max_value
    results[FLIPS, slot] = max_excess < 0
