"""The searches for a model whose only interface is a prediction function."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from stream_explainer.explain.search.comte_search import ComteParameters, run_comte_search
from stream_explainer.explain.search.group_testing import select_shortlist
from stream_explainer.explain.search.minimal_search import run_minimal_search, sort_by_effect
from stream_explainer.explain.search.objective import find_runner_up_index, score_by_argmax
from stream_explainer.explain.search.swap_evaluator import (
    BUDGET,
    FLIPS,
    PROBABILITY,
    RANKING_VALUE,
    SCORE,
    KernelResult,
    SearchLimits,
    SearchResult,
    SearchTarget,
)

type PredictFunction = Callable[[np.ndarray], np.ndarray]
type _MetricSet = frozenset[int]

_BATCH_BYTES = 32 * 2**20
_MAX_UNGROUPED_METRICS = 50
# The extra time that ordering the result may take, as a fraction of the time limit.
_ORDERING_TIME_FRACTION = 0.25


class BlackBoxModel:
    """`predict` maps a batch of windows to (windows, classes) probabilities, of which the highest wins.

    A window is any array with one metric a row. A metric that is not finite throughout, in the window or in
    the distractor, is never swapped. With `time_limit_seconds`, measured by `clock`, results depend on the
    machine's speed.
    """

    def __init__(
        self,
        predict: PredictFunction,
        time_limit_seconds: float | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.predict, self.time_limit_seconds, self.clock = predict, time_limit_seconds, clock

    def find_counterfactual(
        self,
        window: np.ndarray,
        distractors: np.ndarray,
        distractor_indices: np.ndarray,
        search_target: SearchTarget,
        limits: SearchLimits,
        comte_parameters: ComteParameters | None = None,
        seed: int = 0,
        frozen: Sequence[int] = (),
    ) -> SearchResult:
        """As `CompiledModel.find_counterfactual`. The metrics in `frozen` are context, and never swapped."""
        evaluator = _BlackBoxEvaluator(
            self, window, distractors, search_target, limits, int(distractor_indices[0])
        )
        evaluator.allowed[list(frozen)] = False
        work, probabilities = np.empty((3, len(window) + 1), np.int64), np.empty(len(window) + 1)

        def search_all_metrics() -> KernelResult:
            return run_minimal_search(evaluator, distractor_indices, limits, work, probabilities)

        def search_shortlist() -> KernelResult:
            evaluator.restrict_to_shortlist(distractor_indices, np.random.default_rng(seed))
            size, distractor, flipped, _ = run_minimal_search(
                evaluator, distractor_indices, limits._replace(proof_budget=0), work, probabilities
            )
            return size, distractor, flipped, flipped and size <= 1

        def search_with_comte() -> KernelResult:
            assert comte_parameters is not None
            return run_comte_search(
                evaluator,
                distractor_indices,
                limits,
                comte_parameters,
                comte_parameters.draw_random_numbers(seed),
                work,
                probabilities,
            )

        has_few_candidates = evaluator.load_distractor(distractor_indices[0]) <= max(
            _MAX_UNGROUPED_METRICS, limits.proof_budget // 10
        )
        strategies = [search_all_metrics, search_shortlist] if has_few_candidates else [search_shortlist]
        if comte_parameters is not None:
            strategies = [search_with_comte]
        try:
            for strategy in strategies:
                result = SearchResult.build_from_kernel_result(
                    strategy(), work, probabilities, evaluator.counters
                )
                if result.flipped:
                    break
            if not result.flipped and comte_parameters is None:
                result = evaluator.build_best_result(exhausted=False)
        except _BudgetExhaustedError:
            result = evaluator.build_best_result(exhausted=True)
        return result._replace(evaluations=evaluator.evaluation_count)


class _BudgetExhaustedError(Exception):
    """The evaluation budget or the time limit was reached."""


class _BlackBoxEvaluator:
    """A `SwapEvaluator` that caches results, and enforces the budget by counting the windows scored."""

    def __init__(
        self,
        model: BlackBoxModel,
        window: np.ndarray,
        distractors: np.ndarray,
        search_target: SearchTarget,
        limits: SearchLimits,
        first_distractor: int,
    ) -> None:
        slot_count = len(window) + 1
        self.is_swapped, self.candidates = np.zeros(slot_count, bool), np.full(slot_count, slot_count - 1)
        self.potential, self.results = np.ones(slot_count), np.zeros((4, slot_count))
        self.counters = np.zeros(3, np.int64)
        self.counters[BUDGET] = np.iinfo(np.int64).max // 2
        self.allowed = _find_finite_metrics(window)
        self.evaluation_count = 0
        self._model, self._window, self._distractors = model, window, distractors
        self._search_target = search_target
        self._max_metrics = limits.max_metrics
        self._budget = float(limits.budget)
        self._deadline = (
            np.inf if model.time_limit_seconds is None else model.clock() + model.time_limit_seconds
        )
        self._seconds_per_window = np.inf  # the minimum so far
        self._first_distractor = self._distractor = first_distractor
        self._results_cache: dict[tuple[int, _MetricSet], np.ndarray] = {}

    def load_distractor(self, distractor: int, allowed_metrics: np.ndarray | None = None) -> int:
        self._distractor, distractor_values = int(distractor), self._distractors[distractor]
        differs = (distractor_values != self._window).reshape(len(distractor_values), -1).any(axis=1)
        candidates = np.flatnonzero(self.allowed & differs & _find_finite_metrics(distractor_values))
        self.is_swapped[:] = False
        self.candidates[: len(candidates)] = candidates
        return len(candidates)

    def toggle_metric(self, metric: int) -> None:
        self.is_swapped[metric] ^= True

    def score_toggles(self, metrics: np.ndarray) -> None:
        current_set, extra_metric = frozenset(np.flatnonzero(self.is_swapped).tolist()), len(self._window)
        self.results[:, metrics] = self.score_sets(
            [current_set ^ ({metric} - {extra_metric}) for metric in metrics.tolist()]
        )

    def score_prefixes(self, metrics: np.ndarray, probabilities: np.ndarray) -> bool:
        results = self.score_sets([frozenset(metrics[:size].tolist()) for size in range(len(metrics) + 1)])
        probabilities[: len(metrics) + 1] = results[PROBABILITY]
        return bool(results[FLIPS, -1])

    def score_sets(self, sets: Sequence[_MetricSet]) -> np.ndarray:
        """Return (4, sets) results, laid out as `results`."""
        keys = [(self._distractor if swaps else self._first_distractor, swaps) for swaps in sets]
        uncached = [
            key
            for key in dict.fromkeys([(self._first_distractor, frozenset()), *keys])
            if key not in self._results_cache
        ]
        while uncached:
            batch_size = self._compute_batch_size()
            batch, uncached = uncached[:batch_size], uncached[batch_size:]
            self._results_cache.update(
                zip(batch, self._call_model([swaps for _, swaps in batch]).T, strict=True)
            )
        return np.array([self._results_cache[key] for key in keys]).reshape(-1, 4).T

    def restrict_to_shortlist(self, distractor_indices: np.ndarray, rng: np.random.Generator) -> None:
        """Allow only the metrics that group testing selects, with the first distractor that can flip."""
        if self.score_sets([frozenset()])[FLIPS, 0]:
            return
        for distractor in distractor_indices:
            candidates = self.candidates[: self.load_distractor(distractor)]
            if self.score_sets([frozenset(candidates.tolist())])[FLIPS, 0]:
                break
        self.allowed = np.isin(
            np.arange(len(self.allowed)), select_shortlist(self.score_sets, rng.permutation(candidates))
        )

    def build_best_result(self, exhausted: bool) -> SearchResult:
        """Return the smallest flipping set scored, or else the closest, if there is time to order it."""
        max_size = float(self._max_metrics)
        if self._model.time_limit_seconds is not None and self._seconds_per_window > 0:
            max_size = min(
                max_size,
                max(
                    1,
                    _ORDERING_TIME_FRACTION * self._model.time_limit_seconds / (2 * self._seconds_per_window),
                ),
            )

        def compute_rank(key: tuple[int, _MetricSet]) -> tuple[bool, float, int]:
            result, size = self._results_cache[key], len(key[1])
            return not result[FLIPS], size if result[FLIPS] else -result[SCORE], size

        distractor, swaps = min(
            (key for key in self._results_cache if len(key[1]) <= max_size), key=compute_rank
        )
        self._budget = self._deadline = np.inf
        metrics, probabilities = np.array(sorted(swaps), np.int64), np.empty(len(swaps) + 1)
        self.load_distractor(distractor)
        sort_by_effect(self, metrics)
        flipped = self.score_prefixes(metrics, probabilities)
        return SearchResult(
            metrics, distractor, probabilities, flipped, flipped and len(swaps) <= 1, 0, exhausted
        )

    def _compute_batch_size(self) -> int:
        """Return how many windows the next call may score. The unchanged window is always scored."""
        batch_size = min(max(1, _BATCH_BYTES // self._window.nbytes), self._budget - self.evaluation_count)
        if self._deadline < np.inf:
            remaining_seconds = self._deadline - self._model.clock()
            batch_size = min(
                batch_size,
                max(1, remaining_seconds / max(self._seconds_per_window, 1e-9))
                if remaining_seconds > 0
                else 0,
            )
        if batch_size < 1 and self.evaluation_count:
            raise _BudgetExhaustedError
        return max(1, int(batch_size))

    def _call_model(self, sets: Sequence[_MetricSet]) -> np.ndarray:
        batch = np.repeat(self._window[None], len(sets), axis=0)
        distractor_values = self._distractors[self._distractor]
        for window, swaps in zip(batch, map(list, sets), strict=True):
            window[swaps] = distractor_values[swaps]
        start_time = self._model.clock()
        outputs = np.asarray(self._model.predict(batch), np.float64)
        self._seconds_per_window = min(
            self._seconds_per_window, (self._model.clock() - start_time) / len(sets)
        )
        self.evaluation_count += len(sets)

        target, avoid, ranking_output = self._search_target
        if ranking_output < 0:
            ranking_output = target if avoid else find_runner_up_index(outputs[0], target)
            self._search_target = self._search_target._replace(ranking_output=ranking_output)
        results = np.empty((4, len(sets)))
        for slot, output in enumerate(outputs):
            score_by_argmax(output, 1.0, target, avoid, results, slot)
        # A confident model's margin rounds to -1, but the logarithms still rank the sets.
        logs = np.log(np.maximum(outputs, np.finfo(float).tiny))
        log_odds = logs[:, target] - np.delete(logs, target, axis=1).max(axis=1)
        results[SCORE] += 1e-9 * (-log_odds if avoid else log_odds)
        results[RANKING_VALUE] = outputs[:, ranking_output]
        return results


def _find_finite_metrics(window: np.ndarray) -> np.ndarray:
    return np.isfinite(window).reshape(len(window), -1).all(axis=1)
