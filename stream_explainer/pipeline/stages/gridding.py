"""The stage that turns rows into windows on the grids of the models, and that replaces models."""

from collections.abc import Iterator, Sequence

from stream_explainer.pipeline.grid_set import build_tick, build_update
from stream_explainer.pipeline.model_grids import ModelGrids
from stream_explainer.pipeline.model_router import ModelAssignment, ModelRouter
from stream_explainer.pipeline.stage import DecodedBatch
from stream_explainer.telemetry.batch import MAX_TIME_US, PipelineCounters
from stream_explainer.telemetry.grid.time_grid import TimeGrid
from stream_explainer.telemetry.input_config import InputConfig


class GriddingStage:
    """Turns a `DecodedBatch` into `UnroutedRows`, each `GridUpdate` and `FeedGap` and a `Tick`."""

    def __init__(
        self, assignments: Sequence[ModelAssignment], input_config: InputConfig, counters: PipelineCounters
    ) -> None:
        self._input_config, self._counters = input_config, counters
        self._current = ModelGrids(assignments, input_config, counters)
        self._successor: ModelGrids | None = None
        self._handover_us = 0

    @property
    def router(self) -> ModelRouter:
        """The router of the models in use."""
        return self._current.router

    @property
    def grids(self) -> Sequence[TimeGrid]:
        """The grids of the models in use."""
        return self._current.grids

    def replace_models(self, assignments: Sequence[ModelAssignment]) -> None:
        """Switch to `assignments`: at once if they use the same grids, else once new grids hold a window."""
        successor = ModelGrids(assignments, self._input_config, PipelineCounters())
        self._successor, self._handover_us = successor, 0
        if successor.router.has_same_grids(self.router):
            successor.router.inherit_nodes(self.router)
            self._current.router, self._successor = successor.router, None

    def get_replay_start_us(self) -> int:
        """Return the record timestamp from which a replay rebuilds the grids."""
        return min(grid.get_replay_start_us() for grid in self.grids)

    def process_item(self, item: object) -> Iterator[object]:
        """Add the rows of a `DecodedBatch` to the grids."""
        if not isinstance(item, DecodedBatch):
            yield item
            return
        yield from self._current.add_batch(item)
        if self._successor:
            yield from self._feed_successor_grids(self._successor, item)
        if not item.batch.replaying:
            yield build_tick(self.grids, item.batch)

    def _feed_successor_grids(self, successor: ModelGrids, decoded: DecodedBatch) -> Iterator[object]:
        for _ in successor.add_batch(decoded):
            pass
        watermark_us = max(grid.watermark_us for grid in self.grids)
        if decoded.blocks and not self._handover_us:
            # By then the present grids have also reported any node that the new ones never receive.
            delay_us = max(
                max(grid.schema.duration_us, grid.timeout_us) + 2 * grid.lateness_us
                for grid in (*self.grids, *successor.grids)
            )
            first_rows_us = (int(rows.timestamps_us.min()) for rows in decoded.blocks)
            self._handover_us = max(watermark_us, *first_rows_us) + delay_us
        if watermark_us >= self._handover_us > 0:
            # The present models classify the windows that still wait for alignment.
            yield from (build_update(grid, [], MAX_TIME_US, final=True) for grid in self.grids)
            for grid in successor.grids:
                grid.counters = self._counters
            self._current, self._successor = successor, None
