"""The stage that turns rows into windows when there is no model, on schemas inferred from the rows."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from stream_explainer.pipeline.grid_set import advance_grids, build_tick
from stream_explainer.pipeline.stage import DecodedBatch
from stream_explainer.telemetry.batch import MAX_TIME_US, Batch, PipelineCounters
from stream_explainer.telemetry.grid.alignment import GridUpdate
from stream_explainer.telemetry.grid.time_grid import TimeGrid
from stream_explainer.telemetry.input_config import InputConfig
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.schema_discovery.discovery import RoutedBatch, SchemaDiscovery
from stream_explainer.telemetry.schema_discovery.state import DiscoveredSchema
from stream_explainer.telemetry.windows import ClosedWindows, NodeOutput, NodeTimeout


class DiscoveryStage:
    """Takes the place of `GriddingStage`, and yields the same items.

    `on_new_schemas` is called with the schemas for which it creates grids.
    """

    state_name = "schemas"

    def __init__(
        self,
        input_config: InputConfig,
        counters: PipelineCounters,
        on_new_schemas: Callable[[Sequence[Schema]], None] = lambda schemas: None,
    ) -> None:
        self.discovery = SchemaDiscovery(input_config, counters)
        self._input_config, self._counters, self._on_new_schemas = input_config, counters, on_new_schemas
        self._grids: dict[int, TimeGrid] = {}  # by schema id
        self._watermark_us = 0

    @property
    def grids(self) -> Sequence[TimeGrid]:
        """The grids of the live schemas."""
        return list(self._grids.values())

    def process_item(self, item: object) -> Iterator[object]:
        """Route the rows of a `DecodedBatch` to the grids of their schemas."""
        if not isinstance(item, DecodedBatch):
            yield item
            return
        for routed in self.discovery.route_rows(item.blocks, item.batch):
            self._update_grids(routed.schemas)
            yield from self._advance_grids(routed, item.batch)
        self._watermark_us = item.batch.watermark_us
        if not item.batch.replaying:
            yield build_tick(self.grids, item.batch)

    def get_replay_start_us(self) -> int:
        """Return the record timestamp from which a replay rebuilds the grids and the buffered rows."""
        buffer_start_us = self.discovery.get_replay_start_us() or MAX_TIME_US
        return min(self._watermark_us, buffer_start_us, *(grid.get_replay_start_us() for grid in self.grids))

    def create_snapshot(self) -> bytes:
        """Return the inferred schemas and the observations in progress."""
        return self.discovery.create_snapshot()

    def restore_snapshot(self, data: bytes) -> None:
        """Add the schemas in `data`."""
        self.discovery.restore_snapshot(data)
        self._update_grids(self.discovery.schemas)

    def _update_grids(self, entries: Sequence[DiscoveredSchema]) -> None:
        if new_entries := [entry for entry in entries if entry.schema_id not in self._grids]:
            self._on_new_schemas([entry.schema for entry in new_entries])
        for entry in new_entries:
            self._grids[entry.schema_id] = TimeGrid(entry.schema, self._input_config, self._counters)
        self._grids = {entry.schema_id: self._grids[entry.schema_id] for entry in entries}

    def _advance_grids(self, routed: RoutedBatch, batch: Batch) -> Iterator[object]:
        batches = [
            replace(batch, watermark_us=routed.watermark_us, final=routed.is_final_for_schema(entry))
            for entry in routed.schemas
        ]
        subsets = [routed.blocks[entry.schema_id] for entry in routed.schemas]
        entries = {self._grids[entry.schema_id].key: entry for entry in routed.schemas}
        feed = [rows for subset in subsets for rows in subset]
        # Every grid must have advanced before a timeout on one is compared with the others.
        for item in list(advance_grids(self.grids, subsets, batches, feed)):
            if isinstance(item, GridUpdate):
                outputs = [self._filter_output(output, entries[item.key]) for output in item.outputs]
                item = replace(item, outputs=[output for output in outputs if output])
            yield item

    def _filter_output(self, output: NodeOutput, entry: DiscoveredSchema) -> NodeOutput | None:
        """Remove what another generation of the schema, or a faster grid, reports for the same node."""
        match output:
            case ClosedWindows():
                is_covered = entry.covers_windows(output.starts_us)
                return output if is_covered.all() else output[is_covered]
            case NodeTimeout():
                faster = (grid for grid in self.grids if grid.schema.interval_us < entry.schema.interval_us)
                if output.since_us > entry.end_window_us or any(output.node in grid for grid in faster):
                    return None
        return output
