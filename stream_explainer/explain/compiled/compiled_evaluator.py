"""Evaluation of swaps on cached features, for a forest, a linear model and a distance to neighbours."""

from typing import NamedTuple

import numpy as np

from stream_explainer.detection.scorers.linear import LinearModel
from stream_explainer.detection.scorers.neighbours import NeighbourDistance, compute_column_cost
from stream_explainer.explain.compiled import divergent_splits
from stream_explainer.explain.search.minimal_search import rank_by_potential
from stream_explainer.explain.search.objective import (
    compute_log_softmax,
    find_runner_up_index,
    score_by_argmax,
    score_by_thresholds,
)
from stream_explainer.explain.search.swap_evaluator import (
    FLIPS,
    PROBABILITY,
    RANKING_VALUE,
    SPENT,
    SearchTarget,
)
from stream_explainer.jit import register_kernel_function, register_kernel_methods

# The rows of `CompiledEvaluator.outputs`, of its `metric_state` and of its `flags`
_CURRENT, _CANDIDATE = range(2)
_FIRST_SPLIT, _VISIT_MARKER = range(2)
_FROZEN, _HAS_EFFECT = range(2)
_RANKING_OUTPUT = 3  # an element of `counters`


@register_kernel_methods("load_distractor", "toggle_metric", "score_toggles", "score_prefixes")
class CompiledEvaluator(NamedTuple):
    """A `SwapEvaluator`. Its fields are the inputs, the model and, from `is_swapped` on, scratch memory.

    The parts of the model that are not in use are empty arrays.
    """

    search_target: SearchTarget
    window: np.ndarray  # (columns,)
    distractors: np.ndarray  # (distractors, columns)
    counters: np.ndarray
    nodes: np.ndarray  # these two are a forest, as `pack_forest` returns it
    votes: np.ndarray
    linear: LinearModel
    neighbours: NeighbourDistance
    column_metrics: np.ndarray  # (columns,): the metric of each, the extra one for context
    thresholds: np.ndarray  # (outputs,), or empty if the highest output wins
    voters: np.ndarray  # (outputs,)
    novelty_limit: float
    is_swapped: np.ndarray
    candidates: np.ndarray
    potential: np.ndarray
    results: np.ndarray
    outputs: np.ndarray  # (2, outputs)
    changes: np.ndarray  # (metrics + 1, outputs): what toggling each would add to the current outputs
    distances: np.ndarray  # (metrics + 2, references): the same for distances, then the current distances
    queue: np.ndarray  # pairs of a row of `splits_table` and a node
    splits_table: np.ndarray
    trees: np.ndarray
    scratch: np.ndarray  # (2, rows of `splits_table`)
    gains: np.ndarray  # (metrics + 1,)
    metric_state: np.ndarray  # (2, metrics + 1) int64
    flags: np.ndarray  # (2, metrics + 1) bool

    def load_distractor(self, distractor: int, allowed_metrics: np.ndarray) -> int:
        window = self.window
        distractor_row = self.distractors[distractor]
        column_metrics = self.column_metrics
        frozen = self.flags[_FROZEN]
        has_effect = self.flags[_HAS_EFFECT]
        first_split = self.metric_state[_FIRST_SPLIT]
        current = self.outputs[_CURRENT]
        changes = self.changes
        potential = self.potential
        candidates = self.candidates
        for metric in range(len(frozen)):
            self.is_swapped[metric] = False
            frozen[metric] = len(allowed_metrics) > 0
            has_effect[metric] = False
            first_split[metric], potential[metric] = divergent_splits.END, 0.0
        for output in range(len(current)):
            current[output] = 0.0
            for metric in range(len(frozen)):
                changes[metric, output] = 0.0
        for metric in allowed_metrics:
            frozen[metric] = False
        frozen[-1], missing = True, 0
        for column in range(len(column_metrics)):
            missing |= (window[column] != window[column]) | (distractor_row[column] != distractor_row[column])
        for column in range(len(column_metrics) if missing else 0):
            frozen[column_metrics[column]] |= (window[column] != window[column]) | (
                distractor_row[column] != distractor_row[column]
            )

        votes = self.votes
        row_count = divergent_splits.build_table(
            self.nodes, window, distractor_row, frozen, self.queue, self.splits_table, self.trees, first_split
        )
        divergent_splits.update_stale_trees(
            self.splits_table,
            self.trees,
            votes,
            self.is_swapped,
            current,
            changes,
            self.metric_state[_VISIT_MARKER],
        )
        _add_linear_terms(
            self.linear, column_metrics, window, distractor_row, frozen, has_effect, current, changes
        )
        if len(self.neighbours.columns):
            _add_neighbour_distances(
                self.neighbours, column_metrics, window, distractor_row, frozen, has_effect, self.distances
            )
            current[-1] = _compute_novelty(self.distances, len(frozen) - 1, np.float64(0), self.novelty_limit)

        # Each pass bounds one way to the target: output `up` minus output `down` must rise by `required`.
        search_target, gains, thresholds = self.search_target, self.gains, self.thresholds
        blocking_output = _find_blocking_output(
            current, self.voters, thresholds, votes.shape[1], search_target.target
        )
        for competitor in range(len(current)):
            if competitor == search_target.target if search_target.avoid else competitor != blocking_output:
                continue
            if len(thresholds):
                up = -1
                down = competitor
                required = current[competitor] - thresholds[competitor] * self.voters[competitor]
            else:
                up, down = (
                    (competitor, search_target.target)
                    if search_target.avoid
                    else (search_target.target, competitor)
                )
                required = current[down] - current[up]
            for metric in range(len(gains)):
                gains[metric] = changes[metric, up] - changes[metric, down] if len(self.linear.bias) else 0.0
            divergent_splits.add_gain_bounds(
                self.splits_table[:row_count], votes, up, down, self.scratch, gains
            )
            for metric in range(len(gains)):
                fraction = gains[metric] / required if gains[metric] < required else 1.0
                potential[metric] = max(potential[metric], fraction)
        if blocking_output < 0:
            _bound_novelty(self.distances, self.novelty_limit, potential)
        if search_target.ranking_output >= 0:
            self.counters[_RANKING_OUTPUT] = search_target.ranking_output
        else:
            self.counters[_RANKING_OUTPUT] = search_target.target if search_target.avoid else blocking_output

        count = 0
        for metric in range(len(frozen)):
            if has_effect[metric] or first_split[metric] != divergent_splits.END:
                candidates[count] = metric
                count += 1
        candidates[-1] = len(candidates) - 1
        rank_by_potential(candidates[:count], potential)
        return count

    def toggle_metric(self, metric: int) -> None:
        current, changes, is_swapped = self.outputs[_CURRENT], self.changes, self.is_swapped
        for output in range(len(self.linear.bias)):
            current[output] += changes[metric, output]
            changes[metric, output] = -changes[metric, output]
        for reference in range(self.distances.shape[1]):
            self.distances[-1, reference] += self.distances[metric, reference] * (
                -1 if is_swapped[metric] else 1
            )
        is_swapped[metric] = not is_swapped[metric]
        divergent_splits.mark_trees_stale(
            self.splits_table, self.metric_state[_FIRST_SPLIT, metric], self.trees
        )

    def score_toggles(self, metrics: np.ndarray) -> None:
        current, candidate, changes = self.outputs[_CURRENT], self.outputs[_CANDIDATE], self.changes
        divergent_splits.update_stale_trees(
            self.splits_table,
            self.trees,
            self.votes,
            self.is_swapped,
            current,
            changes,
            self.metric_state[_VISIT_MARKER],
        )
        results = self.results
        search_target = self.search_target
        ranking_output = self.counters[_RANKING_OUTPUT]
        has_logits = len(self.linear.bias) > 0
        for metric in metrics:
            for output in range(len(current)):
                candidate[output] = current[output] + changes[metric, output]
            if self.distances.shape[1]:
                sign = -1.0 if self.is_swapped[metric] else 1.0
                candidate[-1] = _compute_novelty(self.distances, metric, sign, self.novelty_limit)
            if len(self.thresholds):
                score_by_thresholds(candidate, self.voters, self.thresholds, results, metric)
            else:
                score_by_argmax(
                    candidate,
                    0.0 if has_logits else self.voters[0],
                    search_target.target,
                    search_target.avoid,
                    results,
                    metric,
                )
            results[RANKING_VALUE, metric] = (
                compute_log_softmax(candidate, ranking_output) if has_logits else candidate[ranking_output]
            )

    def score_prefixes(self, metrics: np.ndarray, probabilities: np.ndarray) -> bool:
        for index in range(len(metrics) + 1):
            if index:
                self.toggle_metric(metrics[index - 1])
            self.score_toggles(self.candidates[-1:])
            probabilities[index] = self.results[PROBABILITY, -1]
        self.counters[SPENT] += len(metrics)
        return self.results[FLIPS, -1] > 0


@register_kernel_function
def _find_blocking_output(
    current: np.ndarray, voters: np.ndarray, thresholds: np.ndarray, forest_output_count: int, target: int
) -> int:
    """Return the output that most opposes the target, or -1 if only the distance to the neighbours does."""
    if not len(thresholds):
        return find_runner_up_index(current, target)
    blocking_output, excess = -1, 0.0
    for output in range(forest_output_count):
        if current[output] / voters[output] - thresholds[output] >= excess:
            blocking_output, excess = output, current[output] / voters[output] - thresholds[output]
    return blocking_output


@register_kernel_function
def _add_linear_terms(
    linear: LinearModel,
    column_metrics: np.ndarray,
    window: np.ndarray,
    distractor_row: np.ndarray,
    frozen: np.ndarray,
    has_effect: np.ndarray,
    current: np.ndarray,
    changes: np.ndarray,
) -> None:
    weights, bias = linear
    for output in range(len(bias)):
        current[output] = bias[output]
    for column in range(len(weights)):
        value, metric = np.float64(window[column]), column_metrics[column]
        for output in range(len(bias)):
            if weights[column, output] and value == value:
                current[output] += weights[column, output] * value
                if not frozen[metric] and distractor_row[column] != value:
                    changes[metric, output] += weights[column, output] * (distractor_row[column] - value)
                    has_effect[metric] = True


@register_kernel_function
def _add_neighbour_distances(
    neighbours: NeighbourDistance,
    column_metrics: np.ndarray,
    window: np.ndarray,
    distractor_row: np.ndarray,
    frozen: np.ndarray,
    has_effect: np.ndarray,
    distances: np.ndarray,
) -> None:
    columns, references, cap = neighbours.columns, neighbours.references, neighbours.cap[0]
    for row in range(len(distances)):
        for reference in range(distances.shape[1]):
            distances[row, reference] = 0.0
    for index in range(len(columns)):
        value, metric = window[columns[index]], column_metrics[columns[index]]
        swapped = value if frozen[metric] else distractor_row[columns[index]]
        has_effect[metric] |= not frozen[metric] and swapped != value
        current, change = distances[-1], distances[metric]
        for reference in range(len(current)):
            window_cost = np.float64(compute_column_cost(value, references[index, reference], cap))
            current[reference] += window_cost
            change[reference] += compute_column_cost(swapped, references[index, reference], cap) - window_cost


@register_kernel_function
def _compute_novelty(distances: np.ndarray, metric: int, sign: float, limit: float) -> float:
    # Floats that are not negative sort as their bits do, and LLVM vectorises only an integer minimum.
    current, change = distances[-1], distances[metric]
    min_bits = np.float64(np.inf).view(np.int64)
    for reference in range(len(current)):
        bits = np.float64(abs(current[reference] + sign * change[reference])).view(np.int64)
        min_bits = bits if bits < min_bits else min_bits
    distance = np.int64(min_bits).view(np.float64)
    return distance / (distance + limit)


@register_kernel_function
def _bound_novelty(distances: np.ndarray, limit: float, potential: np.ndarray) -> None:
    """Set each metric's `potential` to the largest fraction that it removes of an excess distance."""
    for metric in range(len(potential)):
        max_fraction = 0.0
        for reference in range(distances.shape[1]):
            saving, required = -distances[metric, reference], distances[-1, reference] - limit
            fraction = saving / required if saving < required else 1.0
            max_fraction = fraction if fraction > max_fraction else max_fraction
        potential[metric] = max_fraction
