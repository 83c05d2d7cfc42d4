"""Group testing, which finds the few relevant metrics among hundreds without scoring each alone."""

from collections.abc import Callable, Sequence

import numpy as np

from stream_explainer.explain.search.swap_evaluator import FLIPS, SCORE

type ScoreSets = Callable[[Sequence[frozenset[int]]], np.ndarray]

_GROUP_COUNT = 16
_GROUPS_PER_ROUND = 7


def select_shortlist(score_sets: ScoreSets, metrics: np.ndarray) -> list[int]:
    """Return a few of `metrics` that together flip the model, provided that all of them together do.

    `score_sets` maps sets of metrics to (4, sets) results, laid out as `SwapEvaluator.results`.
    """
    selected: list[int] = []
    while helpful := _find_best_metrics(
        score_sets, frozenset(selected), metrics[~np.isin(metrics, selected)]
    ):
        flips = score_sets([frozenset(selected + helpful[:size]) for size in range(1, len(helpful) + 1)])[
            FLIPS
        ]
        if flips.any():
            return selected + helpful[: flips.argmax() + 1]
        selected += helpful
    return _eliminate_groups(score_sets, metrics)


def _find_best_metrics(score_sets: ScoreSets, base: frozenset[int], metrics: np.ndarray) -> list[int]:
    """Score each group added to `base`, and bisect those with the highest gain down to single metrics.

    Only one half is scored. The other is credited with the rest of the group's gain.
    """

    def compute_gains(groups: Sequence[np.ndarray]) -> np.ndarray:
        scores = score_sets([base, *(base.union(group.tolist()) for group in groups)])[SCORE]
        return scores[1:] - scores[0]

    groups = [group for group in np.array_split(metrics, _GROUP_COUNT) if len(group)]
    pool = list(zip(compute_gains(groups), groups, strict=True))
    while True:
        pool = sorted((pair for pair in pool if pair[0] > 0), key=lambda pair: -pair[0])
        best, pool = pool[:_GROUPS_PER_ROUND], pool[_GROUPS_PER_ROUND:]
        halved = [(gain, *np.array_split(group, 2)) for gain, group in best if len(group) > 1]
        if not halved:
            return [int(group[0]) for _, group in best]
        pool += [pair for pair in best if len(pair[1]) == 1]
        for (gain, first, second), first_gain in zip(
            halved, compute_gains([half for _, half, _ in halved]), strict=True
        ):
            pool += [(first_gain, first), (gain - first_gain, second)]


def _eliminate_groups(score_sets: ScoreSets, metrics: np.ndarray) -> list[int]:
    """Start with all `metrics` swapped and remove unneeded groups. For a model where no group gains alone."""
    group_count = _GROUP_COUNT // 2
    while len(metrics) > 1:
        groups = np.array_split(metrics, min(group_count, len(metrics)))
        full_set = frozenset(metrics.tolist())
        leave_out_results = score_sets([full_set.difference(group.tolist()) for group in groups])
        removable = [
            groups[index]
            for index in np.argsort(-leave_out_results[SCORE], kind="stable")
            if leave_out_results[FLIPS, index]
        ]
        if removable:
            remainders = [
                full_set.difference(np.concatenate(removable[: n + 1]).tolist())
                for n in range(len(removable))
            ]
            metrics = metrics[
                np.isin(metrics, list(remainders[np.flatnonzero(score_sets(remainders)[FLIPS])[-1]]))
            ]
        elif group_count < len(metrics) and score_sets([full_set])[FLIPS, 0]:
            group_count *= 2
        else:
            break
    return metrics.tolist()
