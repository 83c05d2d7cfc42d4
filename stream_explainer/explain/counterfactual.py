"""The result of explaining one window of a stream."""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

from stream_explainer.explain.explanation import Explanation
from stream_explainer.explain.reference_evidence import ReferenceEvidence
from stream_explainer.explain.search.swap_evaluator import SearchResult
from stream_explainer.telemetry.windows import Windows


class Counterfactual(NamedTuple):
    """Copying the metrics `indices` from `distractor` raises the probability of `healthy` by `gains`."""

    indices: tuple[int, ...]  # into the model's schema; the first lowers the predicted class the most
    gains: tuple[float, ...]  # one for each of `indices`, swapped cumulatively in that order
    probability_before: float
    probability_after: float
    flipped: bool  # the model classifies the window as healthy after all swaps
    minimal: bool  # it is proven that no smaller set flips with the distractors tried
    distractor: Windows  # of length 1, on the model's schema; a start of 0 means that its time is unknown
    exhausted: bool = False  # the search reached its evaluation budget or time limit
    evaluations: int = 0
    evidence: ReferenceEvidence | None = None  # only from the reference detector


def build_counterfactual(
    result: SearchResult | Explanation, metric_indices: Iterable[int], distractor: Windows
) -> Counterfactual | str:
    """Convert the `result` of a search that swapped `metric_indices` from the one window in `distractor`.

    If it swapped no metric, return the `no_explanation` code of the event instead.
    """
    indices, probabilities = tuple(metric_indices), result.probabilities.tolist()
    if not indices:
        return "out_of_budget" if result.exhausted else "no_counterfactual"
    return Counterfactual(
        indices=indices,
        gains=tuple(after - before for before, after in pairwise(probabilities)),
        probability_before=probabilities[0],
        probability_after=probabilities[-1],
        flipped=result.flipped,
        minimal=result.minimal,
        distractor=distractor,
        exhausted=result.exhausted,
        evaluations=result.evaluations,
    )
