"""The grids of a set of models, each fed the rows of its own nodes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from stream_explainer.pipeline.grid_set import advance_grids
from stream_explainer.pipeline.model_router import NO_MODEL, ModelAssignment, ModelRouter, UnroutedRows
from stream_explainer.pipeline.stage import DecodedBatch
from stream_explainer.telemetry.batch import PipelineCounters
from stream_explainer.telemetry.grid.alignment import GridUpdate
from stream_explainer.telemetry.grid.time_grid import TimeGrid
from stream_explainer.telemetry.input_config import InputConfig
from stream_explainer.telemetry.windows import (
    ClosedWindows,
    FeedGap,
    IncompleteWindows,
    NodeOutput,
    NodeTimeout,
)


class ModelGrids:
    """One of `grids` for each distinct schema of `assignments`, and the `router` that feeds them."""

    def __init__(
        self, assignments: Sequence[ModelAssignment], input_config: InputConfig, counters: PipelineCounters
    ) -> None:
        self.router = ModelRouter(assignments, input_config.limits.nodes)
        self.grids = [TimeGrid(schema, input_config, counters) for schema in self.router.schemas]

    def add_batch(self, decoded: DecodedBatch) -> Iterator[GridUpdate | FeedGap | UnroutedRows]:
        """Route the rows of `decoded`, and yield what the grids close for the nodes that are theirs."""
        subsets, unrouted = self.router.route_rows(decoded.blocks)
        if not decoded.batch.replaying:
            yield from unrouted
        keys = [grid.key for grid in self.grids]
        for item in advance_grids(self.grids, subsets, [decoded.batch] * len(keys), decoded.blocks):
            if isinstance(item, GridUpdate) and item.outputs:
                indices = np.flatnonzero(np.equal(self.router.schema_indices, keys.index(item.key)))
                outputs = [self._filter_output(output, indices) for output in item.outputs]
                item = replace(item, outputs=[output for output in outputs if output])
            yield item

    def _filter_output(self, output: NodeOutput, model_indices: np.ndarray) -> NodeOutput | None:
        """Remove the nodes that turned out not to belong to one of `model_indices`."""
        router = self.router
        match output:
            case ClosedWindows():
                is_routed = np.isin(router.find_model_indices(output.nodes, finalize=True), model_indices)
                return output if is_routed.all() else output[is_routed]
            case IncompleteWindows():
                return IncompleteWindows(
                    output.nodes[np.isin(router.find_model_indices(output.nodes), model_indices)]
                )
            case NodeTimeout():
                index = router.find_model_indices([output.node])[0]
                if index not in model_indices and router.has_seen_node(output.node):
                    return None
                model = router.assignments[model_indices[0] if index == NO_MODEL else index].model
                return msgspec.structs.replace(output, model_version=model.version)
        return output
