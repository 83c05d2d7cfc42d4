"""Routes decoded rows to schemas that are inferred from those rows.

A finite reading in an unknown column starts an observation of its layout, which buffers rows until the
interval and the kinds are known. Known columns are observed again periodically. Every decision is taken at a
boundary in record time that the watermark has passed, from the rows before that boundary. So neither batch
sizes, the order of rows within a batch, nor restarts affect the output.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from stream_explainer.telemetry.batch import Batch, PipelineCounters, Rows
from stream_explainer.telemetry.catalog.lookup import load_catalog
from stream_explainer.telemetry.input_config import InputConfig
from stream_explainer.telemetry.schema_discovery.layouts import (
    DiscoveryLayout,
    LayoutBlock,
    build_block,
    split_blocks,
)
from stream_explainer.telemetry.schema_discovery.observation import (
    MIN_OBSERVATION_US,
    LayoutObservation,
    ObservationResult,
)
from stream_explainer.telemetry.schema_discovery.planner import SchemaPlanner
from stream_explainer.telemetry.schema_discovery.state import (
    NEVER_US,
    DiscoveredSchema,
    DiscoveryState,
    ObservationState,
    decode_state,
    encode_state,
    find_next_boundary_us,
)

# Values of `SchemaDiscovery.excluded_metrics`, besides the catalog's reasons.
SINGLE_READING_REASON = "no node has two readings"
COLUMN_LIMIT_REASON = "past limits.metrics_per_row"

_MAX_LAYOUTS = 20_000  # cached, and under observation
_MAX_REPORTED_EXCLUSIONS = 1000
_BUFFER_LIMIT_DIVISOR = 4  # the buffer may use limits.buffer_mib divided by this
_JOB_CONTEXT_REASON = "job context"  # as in the catalog's exclusions.toml

type _ObservationKey = tuple[bytes, bool]  # the layout's digest, and whether it has new columns


@dataclass
class RoutedBatch:
    """The rows for each live schema, up to a watermark. A schema that `schemas` lacks has been retired."""

    schemas: tuple[DiscoveredSchema, ...]
    blocks: dict[int, list[Rows]]  # by schema id
    watermark_us: int = 0
    final: bool = False
    job_blocks: list[Rows] = field(default_factory=list)  # of samplers of job events, which are in no schema

    def is_final_for_schema(self, entry: DiscoveredSchema) -> bool:
        """Return whether these are the last rows of `entry`, so that its grid must close all windows."""
        return self.final or entry.retire_us <= self.watermark_us


class SchemaDiscovery:
    """Infers schemas from a stream of rows, without I/O.

    `excluded_metrics` gives the reason for up to 1,000 metrics that this process has left out of the schemas.
    """

    def __init__(self, input_config: InputConfig, counters: PipelineCounters) -> None:
        self.excluded_metrics: dict[str, str] = {}
        self._counters = counters
        self._catalog = load_catalog(input_config.metrics)
        self._max_buffer_bytes = input_config.limits.buffer_mib * 2**20 // _BUFFER_LIMIT_DIVISOR
        self._state = DiscoveryState()
        self._planner = SchemaPlanner(self._state, input_config)
        self._get_layout = lru_cache(_MAX_LAYOUTS)(self._build_layout)
        self._revision = 0  # incremented whenever columns or schemas may have changed
        self._schema_columns: dict[int, frozenset[str]] = {}
        self._observations: dict[_ObservationKey, LayoutObservation] = {}
        self._buffer_bytes = 0  # of the observations with new columns
        self._held_blocks: list[LayoutBlock] = []  # the rows that the watermark has not passed
        self._restored_watermark_us = 0

    @property
    def schemas(self) -> tuple[DiscoveredSchema, ...]:
        """The live schemas, oldest first."""
        return tuple(self._state.schemas)

    @property
    def is_observing(self) -> bool:
        """Whether rows are buffered for columns that are in no schema yet."""
        return any(has_new_columns for _, has_new_columns in self._observations)

    def route_rows(self, blocks: Sequence[Rows], batch: Batch) -> list[RoutedBatch]:
        """Consume the decoded `blocks` of `batch`, and return the rows that its watermark releases.

        The result has one more element for each change of the live schemas, and is never empty.
        """
        state = self._state
        output = [self._create_batch()]
        pending = self._held_blocks + self._prepare_blocks(blocks, output[0].job_blocks)
        pending, self._held_blocks = split_blocks(pending, NEVER_US if batch.final else batch.watermark_us)
        end_us = max([batch.watermark_us, *(block.last_us + 1 for block in pending)])

        replayed, pending = split_blocks(pending, self._restored_watermark_us)
        self._consume_blocks(replayed, output[-1])
        while True:
            triggers = self._find_triggers(pending)
            boundary_us = self._find_boundary_us(pending, triggers)
            segment, pending = split_blocks(pending, boundary_us)
            self._start_observations(triggers, boundary_us)
            self._consume_blocks(segment, output[-1])
            if segment and self._buffer_bytes > self._max_buffer_bytes:
                for observation in self._observations.values():
                    if observation.state.has_new_columns:
                        observation.state.due_us = min(observation.state.due_us, boundary_us)
            if boundary_us > end_us or boundary_us == NEVER_US:
                break
            self._complete_due_observations(boundary_us, output, is_final=False)
        if batch.final:
            self._complete_due_observations(end_us, output, is_final=True)

        state.watermark_us = max(state.watermark_us, batch.watermark_us)
        output[-1].watermark_us, output[-1].final = batch.watermark_us, batch.final
        return output

    def get_replay_start_us(self) -> int | None:
        """Return the record timestamp from which a restart must replay rows, or None if none is buffered."""
        starts_us = [observation.state.start_us for observation in self._observations.values()]
        return min([*starts_us, *(block.first_us for block in self._held_blocks)], default=None)

    def create_snapshot(self) -> bytes:
        """Return the decisions so far. Their size depends on the number of columns, not of nodes or rows."""
        self._state.observations = [self._observations[key].state for key in sorted(self._observations)]
        return encode_state(self._state)

    def restore_snapshot(self, data: bytes) -> None:
        """Add the result of `create_snapshot`, before the first batch. Raises `ValueError` if it is corrupt.

        With the snapshots of several shards, the first one that has a grid or column decides it.
        """
        state = self._state
        state.merge_state(decode_state(data))
        # The config may have changed. The schemas follow at the next decision.
        for name in [name for name in state.columns if self._catalog.describe_metric(name).exclusion_reason]:
            del state.columns[name]
        self._observations = {
            (restored.layout_digest, restored.has_new_columns): LayoutObservation(restored)
            for restored in state.observations
        }
        self._restored_watermark_us = state.watermark_us
        self._invalidate_caches()

    def _prepare_blocks(self, blocks: Sequence[Rows], job_blocks: list[Rows]) -> list[LayoutBlock]:
        """Apply the catalog's exclusions and "no value" markers. Job events are appended to `job_blocks`."""
        prepared = []
        for rows in filter(len, blocks):
            layout = self._get_layout(rows.columns)
            if layout.has_metrics:
                prepared.append(
                    build_block(
                        layout, self._catalog.mask_sentinel_values(replace(rows, columns=layout.columns))
                    )
                )
            elif layout.is_job_context:
                job_blocks.append(rows)
        return prepared

    def _build_layout(self, columns: tuple[str, ...]) -> DiscoveryLayout:
        reasons = {
            name: reason
            for name in columns
            if name and (reason := self._catalog.describe_metric(name).exclusion_reason)
        }
        for name, reason in reasons.items():
            self._report_exclusion(name, reason)
        names = tuple("" if name in reasons else name for name in columns)
        return DiscoveryLayout(names, _JOB_CONTEXT_REASON in reasons.values())

    def _find_triggers(self, blocks: Iterable[LayoutBlock]) -> dict[_ObservationKey, int]:
        """Return the record timestamp at which `blocks` would start each observation that is not open."""
        triggers: dict[_ObservationKey, int] = {}
        for layout, rows, _, last_us in blocks:
            layout.refresh_cache(self._state.columns, self._revision)
            masks = {}
            if len(layout.unknown_indices) and not self._planner.is_full:
                masks[layout.digest, True] = ~np.isnan(rows.values[:, layout.unknown_indices]).all(axis=1)
            if last_us >= layout.recheck_us:
                masks[layout.digest, False] = rows.timestamps_us >= layout.recheck_us
            for key, mask in masks.items():
                if key not in self._observations and mask.any():
                    triggers[key] = min(int(rows.timestamps_us[mask].min()), triggers.get(key, NEVER_US))
        return triggers

    def _find_boundary_us(self, blocks: Sequence[LayoutBlock], triggers: dict[_ObservationKey, int]) -> int:
        """Return the next boundary at which the state can change."""
        timestamps_us = list(triggers.values())
        if self.is_observing:  # the buffer limit is checked at each boundary
            timestamps_us += [block.first_us for block in blocks]
        boundaries_us = [observation.state.due_us for observation in self._observations.values()]
        boundaries_us += [entry.retire_us for entry in self._state.schemas]
        return min([*boundaries_us, *map(find_next_boundary_us, timestamps_us)], default=NEVER_US)

    def _start_observations(self, triggers: dict[_ObservationKey, int], boundary_us: int) -> None:
        for start_us, key in sorted((start_us, key) for key, start_us in triggers.items()):
            if start_us < boundary_us and len(self._observations) < _MAX_LAYOUTS:
                # Only a late row has a record timestamp below the watermark.
                due_us = find_next_boundary_us(
                    max(start_us + MIN_OBSERVATION_US - 1, self._state.watermark_us)
                )
                self._observations[key] = LayoutObservation(ObservationState(*key, start_us, due_us))

    def _consume_blocks(self, blocks: Iterable[LayoutBlock], routed: RoutedBatch) -> None:
        state = self._state
        for block in blocks:
            state.latest_event_time_us = max(state.latest_event_time_us, int(block.rows.event_times_us.max()))
            if observation := self._observations.get((block.layout.digest, True)):
                self._buffer_bytes += observation.add_rows(block.rows)
            if observation := self._observations.get((block.layout.digest, False)):
                observation.add_rows(block.rows)
            for entry in routed.schemas:
                self._route_block(block, entry, routed)

    def _route_block(self, block: LayoutBlock, entry: DiscoveredSchema, routed: RoutedBatch) -> None:
        for layout, rows, _, _ in split_blocks([block], entry.feed_start_us)[1]:
            layout.refresh_cache(self._state.columns, self._revision)
            if projected := layout.project_rows(rows, entry.schema_id, self._schema_columns[entry.schema_id]):
                routed.blocks[entry.schema_id].append(projected)

    def _complete_due_observations(self, boundary_us: int, output: list[RoutedBatch], is_final: bool) -> None:
        """Complete the observations that are due, and extend `output` if that changes the schemas."""
        results = self._evaluate_observations(boundary_us, is_final)
        if not results and all(entry.retire_us > boundary_us for entry in self._state.schemas):
            return
        buffers = [
            observation for observation in self._observations.values() if observation.state.has_new_columns
        ]
        self._planner.prepare_update(boundary_us)
        new_names = self._apply_results(results, boundary_us)
        buffer_start_us = min((observation.state.start_us for observation in buffers), default=boundary_us)
        self._planner.update_schemas(boundary_us, new_names, buffer_start_us)
        self._invalidate_caches()

        if self.schemas != output[-1].schemas:
            output[-1].watermark_us = boundary_us
            previous_ids = output[-1].blocks.keys()
            output.append(self._create_batch())
            for entry in output[-1].schemas:
                if entry.schema_id not in previous_ids and entry.feed_start_us < boundary_us:
                    for rows in (rows for observation in buffers for rows in observation.blocks):
                        self._route_block(
                            build_block(self._get_layout(rows.columns), rows), entry, output[-1]
                        )

    def _evaluate_observations(
        self, boundary_us: int, is_final: bool
    ) -> dict[_ObservationKey, ObservationResult]:
        """Return the results of the observations that end at `boundary_us`. Reschedule other due ones."""
        is_buffer_full = self._buffer_bytes > self._max_buffer_bytes
        results = {}
        for key, observation in self._observations.items():
            state = observation.state
            if state.has_new_columns if is_final else state.due_us <= boundary_us:
                result = observation.evaluate_rows(boundary_us, self._planner.is_kind_known)
                state.interval_us = result.interval_us
                if result.retry_us is None or is_final or (is_buffer_full and state.has_new_columns):
                    results[key] = result
                else:
                    state.due_us = result.retry_us
        if not (is_final or is_buffer_full):
            self._postpone_results(results, boundary_us)
        return results

    def _postpone_results(self, results: dict[_ObservationKey, ObservationResult], boundary_us: int) -> None:
        """Remove new layouts from `results` while another that started with them may yet share their grid.

        They then enter its first schema together, and none of them loses its buffered rows.
        """
        incomplete = [
            other
            for key, other in self._observations.items()
            if other.state.has_new_columns and key not in results
        ]
        for key in list(results):
            state = self._observations[key].state
            if not (state.has_new_columns and state.interval_us):
                continue
            start_limit_us = state.start_us + max(MIN_OBSERVATION_US, state.interval_us)
            max_interval_us = self._planner.compute_max_shared_interval_us(state.interval_us)
            if due_times_us := [
                other.state.due_us
                for other in incomplete
                if other.state.start_us < start_limit_us
                and other.may_have_interval(max_interval_us, boundary_us)
            ]:
                state.due_us = min(due_times_us)
                del results[key]

    def _apply_results(self, results: dict[_ObservationKey, ObservationResult], boundary_us: int) -> set[str]:
        """End the observations in `results`, update their columns, and return the new columns' names."""
        evidence: dict[str, tuple[int, int, int]] = {}  # interval, increases and decreases over all layouts
        observed_names: set[str] = set()
        is_buffer_full = self._buffer_bytes > self._max_buffer_bytes
        for key, (interval_us, change_counts, _) in results.items():
            observation = self._observations.pop(key)
            observed_names.update(*(rows.columns for rows in observation.blocks[:1]))
            if observation.state.has_new_columns:
                self._buffer_bytes -= sum(rows.values.nbytes for rows in observation.blocks)
                if is_buffer_full and not interval_us:
                    self._counters.rejected["buffer_full"] += sum(map(len, observation.blocks))
            for name, (increase_count, decrease_count) in change_counts.items():
                if interval_us:
                    previous = evidence.get(name, (interval_us, 0, 0))
                    evidence[name] = (
                        min(previous[0], interval_us),
                        previous[1] + increase_count,
                        previous[2] + decrease_count,
                    )
                elif name not in self._state.columns:
                    self._report_exclusion(name, SINGLE_READING_REASON)

        new_names = set()
        # Fast columns come first, so that slower ones can join their grids.
        for name in sorted(evidence, key=lambda name: (evidence[name][0], name)):
            if name not in self._state.columns:
                if self._planner.is_full:
                    self._report_exclusion(name, COLUMN_LIMIT_REASON)
                    continue
                new_names.add(name)
                self.excluded_metrics.pop(name, None)
            self._planner.update_column(name, *evidence[name])
        for name in observed_names:
            self._planner.schedule_recheck(name, boundary_us)
        return new_names

    def _invalidate_caches(self) -> None:
        self._revision += 1
        self._schema_columns = {
            entry.schema_id: frozenset(
                name for metric in entry.schema.metrics for name in metric.sources or (metric.name,)
            )
            for entry in self._state.schemas
        }

    def _create_batch(self) -> RoutedBatch:
        return RoutedBatch(self.schemas, {entry.schema_id: [] for entry in self.schemas})

    def _report_exclusion(self, name: str, reason: str) -> None:
        if len(self.excluded_metrics) < _MAX_REPORTED_EXCLUSIONS:
            self.excluded_metrics[name] = reason
