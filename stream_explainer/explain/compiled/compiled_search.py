"""The searches compiled with Numba, for models whose parameters are available as arrays."""

import numpy as np

from stream_explainer.detection.array_serialization import validate_rows
from stream_explainer.detection.scorers.forest import Forest
from stream_explainer.detection.scorers.linear import LinearModel
from stream_explainer.detection.scorers.neighbours import NeighbourDistance
from stream_explainer.explain.compiled import divergent_splits
from stream_explainer.explain.compiled.compiled_evaluator import CompiledEvaluator
from stream_explainer.explain.compiled.packed_forest import pack_forest
from stream_explainer.explain.search.comte_search import ComteParameters, run_comte_search
from stream_explainer.explain.search.minimal_search import run_minimal_search
from stream_explainer.explain.search.swap_evaluator import BUDGET, SearchLimits, SearchResult, SearchTarget
from stream_explainer.jit import compile_entry_point

_compiled_minimal_search = compile_entry_point(run_minimal_search)
_compiled_comte_search = compile_entry_point(run_comte_search)


class CompiledModel:
    """A model over feature rows, in which column `i` belongs to metric `column_metrics[i]`.

    Columns of metric -1 are context. They are never swapped, and nor is a metric with a NaN in either row.

    Without `thresholds`, the model is `forest` or `linear`, and its highest output wins. With them, the
    search must bring each output of `forest` under its threshold, and the distance `d` to `neighbours` under
    `novelty_limit`. The last output is then `d / (d + novelty_limit)`, and the target's probability is 1
    minus the highest output.
    """

    def __init__(
        self,
        column_metrics: np.ndarray,
        forest: Forest | None = None,
        linear: LinearModel | None = None,
        neighbours: NeighbourDistance | None = None,
        thresholds: np.ndarray | None = None,
        novelty_limit: float = np.inf,
    ) -> None:
        if linear is not None and not (forest is None and neighbours is None and thresholds is None):
            raise ValueError("`linear` cannot be combined with `forest`, `neighbours` or `thresholds`")
        forest = Forest.build_empty_forest() if forest is None else forest
        voters = forest.voters if linear is None else np.ones(len(linear.bias))
        output_thresholds = np.array([] if thresholds is None else thresholds, np.float64)
        if neighbours is not None:
            voters, output_thresholds = np.append(voters, 1.0), np.append(output_thresholds, 0.5)
        if (
            not (output_thresholds.shape == voters.shape if len(output_thresholds) else len(voters) > 1)
            or not novelty_limit > 0
        ):
            raise ValueError(
                "a model needs novelty_limit above 0, and a threshold for each output or two outputs and no "
                f"thresholds, got {novelty_limit=}, {len(voters)} outputs and {len(output_thresholds)} "
                "thresholds"
            )
        linear = LinearModel(np.empty((0, 0)), np.empty(0)) if linear is None else linear
        neighbours = (
            NeighbourDistance.build_from_references(np.empty((0, 0)), [])
            if neighbours is None
            else neighbours
        )
        column_metrics = np.asarray(column_metrics, np.int64)
        if len(column_metrics) < max(
            1, forest.min_column_count, len(linear.weights), neighbours.min_column_count
        ):
            raise ValueError(
                f"the model reads more columns than the {len(column_metrics)} in `column_metrics`"
            )
        self._slot_count = int(column_metrics.max(initial=-1)) + 2
        self._column_count = len(column_metrics)
        self._output_count = len(voters)
        self._has_thresholds = len(output_thresholds) > 0
        self._tree_count, self._node_count = len(forest.roots), len(forest.column)
        self._reference_count = neighbours.references.shape[1]
        column_metrics = np.where(column_metrics < 0, self._slot_count - 1, column_metrics)
        packed = pack_forest(forest, column_metrics, self._slot_count - 1)
        self._model_fields = (
            *packed,
            linear,
            neighbours,
            column_metrics,
            output_thresholds,
            voters,
            float(novelty_limit),
        )
        self._scratch_pool: list[tuple[np.ndarray, ...]] = []  # one for each concurrent search

    def find_counterfactual(
        self,
        row: np.ndarray,
        distractors: np.ndarray,
        distractor_indices: np.ndarray,
        search_target: SearchTarget,
        limits: SearchLimits,
        comte_parameters: ComteParameters | None = None,
        seed: int = 0,
    ) -> SearchResult:
        """Search for metrics to swap into the (columns,) `row` from (distractors, columns) `distractors`.

        `distractor_indices` are the ones to try, nearest first. With `comte_parameters`, run the paper's
        search, whose random numbers come from `seed`. It is safe to call from several threads.
        """
        distractor_indices = np.array(distractor_indices, np.int64)
        inputs = self._validate_inputs(row, distractors, distractor_indices.tolist(), search_target, limits)
        try:
            scratch = self._scratch_pool.pop()
        except IndexError:
            scratch = self._allocate_scratch()
        evaluator = CompiledEvaluator._make(inputs + self._model_fields + scratch)
        work, probabilities = np.empty((3, self._slot_count), np.int64), np.empty(self._slot_count)
        if comte_parameters is None:
            kernel_result = _compiled_minimal_search(
                evaluator, distractor_indices, limits, work, probabilities
            )
        else:
            kernel_result = _compiled_comte_search(
                evaluator,
                distractor_indices,
                limits,
                comte_parameters,
                comte_parameters.draw_random_numbers(seed),
                work,
                probabilities,
            )
        self._scratch_pool.append(scratch)
        return SearchResult.build_from_kernel_result(kernel_result, work, probabilities, evaluator.counters)

    def _validate_inputs(
        self,
        row: np.ndarray,
        distractors: np.ndarray,
        distractor_indices: list[int],
        search_target: SearchTarget,
        limits: SearchLimits,
    ) -> tuple[SearchTarget, np.ndarray, np.ndarray, np.ndarray]:
        """Return the first fields of an evaluator, after the checks that the kernels omit."""
        output_count = self._output_count
        if (
            not distractor_indices
            or min(distractor_indices) < 0
            or max(distractor_indices) >= len(distractors)
        ):
            raise ValueError(
                f"distractor_indices must be non-empty and below {len(distractors)}, got {distractor_indices}"
            )
        if not (0 <= search_target.target < output_count and search_target.ranking_output < output_count) or (
            search_target.avoid and self._has_thresholds
        ):
            raise ValueError(
                f"search_target must index {output_count} outputs, and cannot avoid one with thresholds, "
                f"got {search_target}"
            )
        counters = np.zeros(4, np.int64)
        counters[BUDGET] = limits.budget
        search_target = SearchTarget(
            int(search_target.target), bool(search_target.avoid), int(search_target.ranking_output)
        )
        return (
            search_target,
            validate_rows(row[None], self._column_count)[0],
            validate_rows(distractors, self._column_count),
            counters,
        )

    def _allocate_scratch(self) -> tuple[np.ndarray, ...]:
        """Return the last fields of an evaluator, which are the kernels' scratch memory."""
        slot_count = self._slot_count
        output_count = self._output_count
        row_count = self._node_count + divergent_splits.PADDING_ROWS
        arrays = {
            "is_swapped": np.empty(slot_count, bool),
            "candidates": np.empty(slot_count, np.int64),
            "potential": np.empty(slot_count),
            "results": np.empty((4, slot_count)),
            "outputs": np.empty((2, output_count)),
            "changes": np.empty((slot_count, output_count)),
            "distances": np.empty((slot_count + 1, self._reference_count)),
            "queue": np.empty(2 * row_count, np.uint32),
            "splits_table": np.empty((row_count, divergent_splits.FIELD_COUNT), np.uint32),
            "trees": np.empty((divergent_splits.TREE_FIELD_COUNT, self._tree_count + 1), np.uint32),
            "scratch": np.empty((2, row_count)),
            "gains": np.empty(slot_count),
            "metric_state": np.zeros((2, slot_count), np.int64),
            "flags": np.empty((2, slot_count), bool),
        }
        return tuple(arrays[name] for name in CompiledEvaluator._fields[-len(arrays) :])


def compile_search() -> None:
    """Compile the search into Numba's cache. That takes seconds, so a separate process can do it early."""
    rows = np.zeros((1, 1), np.float32)
    CompiledModel(np.zeros(1), Forest.build_empty_forest(2)).find_counterfactual(
        rows[0], rows, np.zeros(1), SearchTarget(), SearchLimits()
    )
