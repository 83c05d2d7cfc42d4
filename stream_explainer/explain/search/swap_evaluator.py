"""The inputs and the result of a search, and the interface through which it evaluates a model."""

from typing import NamedTuple, Protocol

import numpy as np

from stream_explainer.jit import register_kernel_function

# The rows of `SwapEvaluator.results`
SCORE, PROBABILITY, FLIPS, RANKING_VALUE = range(4)
# The elements of `SwapEvaluator.counters`
SPENT, BUDGET, EXHAUSTED = range(3)

DEFAULT_DISTRACTOR_COUNT = 2


class SearchTarget(NamedTuple):
    """The search must make the model predict output `target` or, with `avoid`, any other.

    The result is ordered by how much each metric lowers `ranking_output`. -1 means the current prediction.
    """

    target: int = 0
    avoid: bool = False
    ranking_output: int = -1


class SearchLimits(NamedTuple):
    """Limits on the size of the result and on evaluations. An evaluation scores one set of swapped metrics.

    `budget` bounds all evaluations. At most `proof_budget` for each distractor are used to rule out smaller
    sets.
    """

    max_metrics: int = 2**31
    budget: int = 50_000
    proof_budget: int = 500


class SearchResult(NamedTuple):
    """The swapped `metrics` in order, and the index of the `distractor` that they come from."""

    metrics: np.ndarray
    distractor: int
    probabilities: np.ndarray  # of the search target: before any swap, then after each
    flipped: bool
    minimal: bool
    evaluations: int
    exhausted: bool

    @staticmethod
    def build_from_kernel_result(
        kernel_result: KernelResult, work: np.ndarray, probabilities: np.ndarray, counters: np.ndarray
    ) -> SearchResult:
        """Build from a search's return value, its `work` and `probabilities` arrays and its `counters`."""
        size, distractor, flipped, minimal = kernel_result
        return SearchResult(
            work[0, :size],
            int(distractor),
            probabilities[: size + 1],
            bool(flipped),
            bool(minimal),
            int(counters[SPENT]),
            bool(counters[EXHAUSTED]),
        )


type KernelResult = tuple[int, int, bool, bool]
"""A search's return value: the size of the set, its distractor, and whether it flips and is minimal."""


class SwapEvaluator(Protocol):
    """Scores one window with a set of its metrics swapped for those of one distractor.

    Each search is written once against this protocol. It runs compiled for a compiled model, and as Python
    otherwise. Arrays have one extra metric, the last, whose toggle changes nothing.
    """

    @property
    def is_swapped(self) -> np.ndarray:
        """(metrics + 1,) bool: the current set. The extra metric is never in it."""

    @property
    def candidates(self) -> np.ndarray:
        """(metrics + 1,) int64: the metrics that can have an effect, by descending potential.

        The last element is always the extra metric.
        """

    @property
    def potential(self) -> np.ndarray:
        """(metrics + 1,): upper bounds. No set flips the model unless its potentials sum to at least 1."""

    @property
    def results(self) -> np.ndarray:
        """(4, metrics + 1): the output of `score_toggles`. A higher `SCORE` is closer to a flip."""

    @property
    def counters(self) -> np.ndarray:
        """int64: `SPENT`, `BUDGET` and `EXHAUSTED`, then any elements that the implementation uses."""

    def load_distractor(self, distractor: int, allowed_metrics: np.ndarray) -> int:
        """Select the `distractor` at this index, with nothing swapped. Return the number of candidates.

        Unless `allowed_metrics` is empty, the caller will use only those metrics.
        """

    def toggle_metric(self, metric: int) -> None:
        """Add the candidate `metric` to the current set, or remove it."""

    def score_toggles(self, metrics: np.ndarray) -> None:
        """For each of `metrics`, write to `results` the score of the current set with that metric toggled."""

    def score_prefixes(self, metrics: np.ndarray, probabilities: np.ndarray) -> bool:
        """Write the probability of each prefix of `metrics` to `probabilities`, starting with the empty one.

        Nothing may be swapped yet. Return whether all of `metrics` flip the model.
        """


@register_kernel_function
def reserve_evaluations(counters: np.ndarray, evaluations: int) -> bool:
    """Add `evaluations` to `counters` and return True, or mark the budget as exhausted and return False."""
    if counters[SPENT] + evaluations > counters[BUDGET]:
        counters[EXHAUSTED] = 1
        return False
    counters[SPENT] += evaluations
    return True
