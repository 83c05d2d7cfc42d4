"""The default search: greedy selection, pruning, then an exhaustive search of smaller sets if it is cheap.

This code runs both as Python and compiled, so it allocates nothing and uses simple loops. Constant arguments
are cast, because Numba would otherwise compile the callee again for each literal.
"""

import numpy as np
from numba import boolean

from stream_explainer.explain.search.swap_evaluator import (
    FLIPS,
    PROBABILITY,
    RANKING_VALUE,
    SCORE,
    SPENT,
    KernelResult,
    SearchLimits,
    SwapEvaluator,
    reserve_evaluations,
)
from stream_explainer.jit import pass_by_reference, register_kernel_function

BY_SCORE = -1.0
_MIN_POTENTIAL = 1 - 1e-9  # of potential, allowing for rounding


def run_minimal_search(
    evaluator_record: SwapEvaluator,
    distractor_indices: np.ndarray,
    limits: SearchLimits,
    work: np.ndarray,
    probabilities: np.ndarray,
) -> KernelResult:
    """Find a small set of metrics from one distractor that flips the model, or else the closest set.

    Of equally good `distractor_indices`, the earlier wins. `work` is (3, metrics + 1) int64 scratch memory,
    whose first row receives the set. `probabilities` is (metrics + 1,), and receives those of its prefixes.
    """
    evaluator = pass_by_reference(evaluator_record)
    best, selected, positions = work[0], work[1], work[2]
    best_size, best_distractor, best_score, flipped = 0, distractor_indices[0], -np.inf, False
    ruled_out = len(best)  # no set of up to this size flips, with any distractor so far
    for distractor in distractor_indices:
        candidates = evaluator.candidates[: evaluator.load_distractor(distractor, best[:0])]
        infeasible_size = _find_infeasible_size(candidates, evaluator.potential)
        if not flipped or infeasible_size + 1 < best_size:
            max_size = best_size if flipped else limits.max_metrics
            size, score, flips = run_greedy_search(
                evaluator, candidates, max_size, np.float64(BY_SCORE), selected
            )
            if size > flips and not infeasible_size:
                infeasible_size = 1
            if flips:
                size = _prune_metrics(evaluator, selected, size)
            max_size = size - 1 if flips else max_size - flipped
            proof_budget = limits.proof_budget
            if (
                max_size > 2
                and _search_all_subsets(
                    evaluator, candidates, max_size, proof_budget, positions, boolean(True)
                )
                > proof_budget
            ):
                max_size = 2  # a proof exceeds the budget, but a flipping pair may still be found
            while infeasible_size < max_size and infeasible_size < len(candidates):
                cost = _search_all_subsets(
                    evaluator, candidates, infeasible_size + 1, proof_budget, positions, boolean(True)
                )
                if cost > proof_budget or not reserve_evaluations(evaluator.counters, cost):
                    break
                proof_budget -= cost
                if (
                    _search_all_subsets(
                        evaluator, candidates, infeasible_size + 1, cost, positions, boolean(False)
                    )
                    < 0
                ):
                    size, flips = infeasible_size + 1, True
                    for index in range(size):
                        selected[index] = candidates[positions[index]]
                    break
                infeasible_size += 1
            if (not flipped or size < best_size) if flips else (not flipped and score > best_score):
                best_size, best_distractor, best_score, flipped = size, distractor, score, flips
                for index in range(size):
                    best[index] = selected[index]
        if infeasible_size < ruled_out and infeasible_size < len(candidates):
            ruled_out = infeasible_size
        if flipped and best_size <= 1:
            break
    evaluator.load_distractor(best_distractor, best[:best_size])
    sort_by_effect(evaluator, best[:best_size])
    flipped = evaluator.score_prefixes(best[:best_size], probabilities)
    return best_size, best_distractor, flipped, flipped and ruled_out >= best_size - 1


@register_kernel_function
def _find_infeasible_size(candidates: np.ndarray, potential: np.ndarray) -> int:
    """Return the largest size at which even the metrics with the highest potential cannot flip the model."""
    total = 0.0
    for size in range(len(candidates)):
        total += potential[candidates[size]]
        if total >= _MIN_POTENTIAL:
            return size
    return len(candidates)


@register_kernel_function
def _find_best_index(values: np.ndarray, flips: np.ndarray, metrics: np.ndarray) -> int:
    """Return the index in `metrics` of the first maximum of `flips`, with ties broken by `values`."""
    best = 0
    for index in range(1, len(metrics)):
        metric, leader = metrics[index], metrics[best]
        if flips[metric] > flips[leader] or (
            flips[metric] == flips[leader] and values[metric] > values[leader]
        ):
            best = index
    return best


@register_kernel_function
def run_greedy_search(
    evaluator: SwapEvaluator, candidates: np.ndarray, max_size: int, tau: float, selected: np.ndarray
) -> tuple[int, float, bool]:
    """Swap the best of `candidates`, one at a time, until the model flips or `max_size` are swapped.

    The best has the highest score if `tau` is `BY_SCORE`. Otherwise it has the highest probability, which
    must also reach `tau`. Ties go to the highest potential. Return the length of the best prefix of
    `selected`, its score or probability, and whether it flips.
    """
    results = evaluator.results
    values = results[SCORE if tau == BY_SCORE else PROBABILITY]
    flips, primary_key = results[FLIPS], results[FLIPS if tau == BY_SCORE else PROBABILITY]
    evaluator.score_toggles(evaluator.candidates[-1:])
    size, best_size, value, flipped = 0, 0, values[-1], flips[-1] > 0
    for index in range(len(candidates)):
        selected[index] = candidates[index]
    while not (flipped and (tau == BY_SCORE or value >= tau)):
        if (
            size >= max_size
            or size == len(candidates)
            or not reserve_evaluations(evaluator.counters, len(candidates) - size)
        ):
            break
        remaining = selected[size : len(candidates)]
        evaluator.score_toggles(remaining)
        index = _find_best_index(values, primary_key, remaining)
        metric = remaining[index]
        for position in range(index, 0, -1):
            remaining[position] = remaining[position - 1]
        remaining[0] = metric
        evaluator.toggle_metric(metric)
        size += 1
        if flips[metric] > flipped or (flips[metric] == flipped and values[metric] > value):
            best_size, value, flipped = size, values[metric], flips[metric] > 0
    return best_size, value, flipped


@register_kernel_function
def _prune_metrics(evaluator: SwapEvaluator, selected: np.ndarray, size: int) -> int:
    """Remove in turn the metrics of `selected[:size]` that the flip does not need. Return the size."""
    while size > 2 and reserve_evaluations(evaluator.counters, size):
        evaluator.score_toggles(selected[:size])
        index = _find_best_index(evaluator.results[SCORE], evaluator.results[FLIPS], selected[:size])
        if not evaluator.results[FLIPS, selected[index]]:
            break
        evaluator.toggle_metric(selected[index])
        size -= 1
        selected[index] = selected[size]
    return size


@register_kernel_function
def _search_all_subsets(
    evaluator: SwapEvaluator,
    candidates: np.ndarray,
    size: int,
    proof_budget: int,
    positions: np.ndarray,
    count_only: bool,
) -> int:
    """Score every set of `size` `candidates` that has the potential to flip, or only count the evaluations.

    Return their number, stopping once it exceeds `proof_budget`. If a set flips, return -1 and leave its
    indices into `candidates` in `positions`.
    """
    potential = evaluator.potential
    depth, cost, total = 0, 0, 0.0
    positions[0] = 0
    for metric in candidates:
        if evaluator.is_swapped[metric] and not count_only:
            evaluator.toggle_metric(metric)
    while cost <= proof_budget:
        start = positions[depth]
        if depth == size - 1:
            stop = start
            while stop < len(candidates) and total + potential[candidates[stop]] >= _MIN_POTENTIAL:
                stop += 1
            cost += stop - start
            if stop > start and not count_only:
                evaluator.score_toggles(candidates[start:stop])
                positions[depth] += _find_best_index(
                    evaluator.results[SCORE], evaluator.results[FLIPS], candidates[start:stop]
                )
                if evaluator.results[FLIPS, candidates[positions[depth]]]:
                    return -1
        elif start + size - depth <= len(candidates):
            max_potential = total
            for index in range(start, start + size - depth):
                max_potential += potential[candidates[index]]
            if max_potential >= _MIN_POTENTIAL:
                if not count_only:
                    evaluator.toggle_metric(candidates[start])
                total += potential[candidates[start]]
                cost += 1
                depth += 1
                positions[depth] = start + 1
                continue
        if not depth:
            break
        depth -= 1
        if not count_only:
            evaluator.toggle_metric(candidates[positions[depth]])
        total -= potential[candidates[positions[depth]]]
        positions[depth] += 1
    return cost


@register_kernel_function
def sort_by_effect(evaluator: SwapEvaluator, metrics: np.ndarray) -> None:
    """Sort `metrics` in place by how much each alone lowers the ranking output. Nothing may be swapped."""
    evaluator.score_toggles(metrics)
    evaluator.counters[SPENT] += len(metrics)
    ranking_values = evaluator.results[RANKING_VALUE]
    for start in range(1, len(metrics)):
        metric, index = metrics[start], start
        while index and ranking_values[metrics[index - 1]] > ranking_values[metric]:
            metrics[index] = metrics[index - 1]
            index -= 1
        metrics[index] = metric


@register_kernel_function
def rank_by_potential(candidates: np.ndarray, potential: np.ndarray) -> None:
    """Sort `candidates` by descending `potential`. Shell sort, as NumPy's sort takes a second to compile."""
    gap = 1
    while gap < len(candidates) // 3:
        gap = 3 * gap + 1
    while gap:
        for start in range(gap, len(candidates)):
            metric, index = candidates[start], start
            while index >= gap and potential[candidates[index - gap]] < potential[metric]:
                candidates[index] = candidates[index - gap]
                index -= gap
            candidates[index] = metric
        gap //= 3
