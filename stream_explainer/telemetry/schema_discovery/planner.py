"""Decisions of schema discovery: the kind and grid of each column, and the generations of each schema."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from stream_explainer.errors import UserError
from stream_explainer.telemetry.catalog.lookup import load_catalog
from stream_explainer.telemetry.catalog.metric_kinds import (
    MIN_CHANGE_COUNT,
    has_frequent_decreases,
    infer_metric_kind,
)
from stream_explainer.telemetry.input_config import InputConfig, WindowConfig
from stream_explainer.telemetry.schema import MetricKind, Schema
from stream_explainer.telemetry.schema_discovery.state import (
    NEVER_US,
    ColumnState,
    DiscoveredSchema,
    DiscoveryState,
    find_next_boundary_us,
)
from stream_explainer.telemetry.schema_inference import build_schema
from stream_explainer.time_conversion import SECOND_US

_MIN_READINGS_PER_WINDOW = 3  # of a sampler that shares a finer grid
_MIN_RECHECK_INTERVAL_US = 600 * SECOND_US
_READINGS_BETWEEN_RECHECKS = 120
_MAX_REMEMBERED_CHANGES = 64  # bounds the weight of earlier observations, so that a new one can outweigh them
_COLUMN_EXPIRY_US = 86_400 * SECOND_US


class SchemaPlanner:
    """Updates the columns and schemas of `state`."""

    def __init__(self, state: DiscoveryState, input_config: InputConfig) -> None:
        self._state = state
        self._config = input_config
        self._catalog = load_catalog(input_config.metrics)
        self._grid_keys: set[int] = set()  # those in use; `prepare_update` recomputes them
        self._get_empty_schema = lru_cache(256)(self._build_empty_schema)

    @property
    def is_full(self) -> bool:
        """Whether the number of columns has reached `limits.metrics_per_row`."""
        return len(self._state.columns) >= self._config.limits.metrics_per_row

    def is_kind_known(self, name: str) -> bool:
        """Return whether the config or the catalog gives the kind of column `name`."""
        return self._infer_kind(name, 0, 0) == self._infer_kind(name, MIN_CHANGE_COUNT, 0)

    def compute_max_shared_interval_us(self, interval_us: int) -> int:
        """Return the longest sampling interval that fits the grid of a sampler with `interval_us`."""
        return _compute_max_interval_us(self._get_empty_schema(interval_us))

    def update_column(self, name: str, interval_us: int, increase_count: int, decrease_count: int) -> None:
        """Add column `name`, or revise it, from an observation's sampling interval and change counts."""
        column = self._state.columns.get(name)
        if column is None:
            kind = self._infer_kind(name, increase_count, decrease_count)
            grid_key = self._choose_grid(interval_us)
            self._state.columns[name] = ColumnState(
                kind, interval_us, grid_key, float(increase_count), float(decrease_count)
            )
            return

        if interval_us == column.candidate_interval_us:
            column.interval_us, column.grid_key = interval_us, self._choose_grid(interval_us)
        column.candidate_interval_us = 0 if interval_us == column.interval_us else interval_us

        weight = _MAX_REMEMBERED_CHANGES / max(
            _MAX_REMEMBERED_CHANGES, column.increase_count + column.decrease_count
        )
        column.increase_count = weight * column.increase_count + increase_count
        column.decrease_count = weight * column.decrease_count + decrease_count
        counts = round(column.increase_count), round(column.decrease_count)
        if column.kind == "counter" and not has_frequent_decreases(*counts):
            counts = MIN_CHANGE_COUNT, 0  # neither a reset nor a quiet interval makes a counter a gauge
        kind = self._infer_kind(name, *counts)
        if kind == "gauge" or column.is_counter_candidate:
            column.kind = kind
        column.is_counter_candidate = kind != column.kind

    def schedule_recheck(self, name: str, boundary_us: int) -> None:
        """Set when column `name` is next observed: at once if a change of interval awaits confirmation."""
        if column := self._state.columns.get(name):
            delay_us = max(_MIN_RECHECK_INTERVAL_US, _READINGS_BETWEEN_RECHECKS * column.interval_us)
            column.recheck_us = boundary_us + (0 if column.candidate_interval_us else delay_us)

    def prepare_update(self, boundary_us: int) -> None:
        """Begin a decision. Above half of the column limit, columns without a row for a day expire."""
        columns = self._state.columns
        if 2 * len(columns) > self._config.limits.metrics_per_row:
            for name in [
                name for name in columns if columns[name].recheck_us + _COLUMN_EXPIRY_US < boundary_us
            ]:
                del columns[name]
        self._grid_keys = {column.grid_key for column in columns.values()}

    def update_schemas(self, boundary_us: int, new_names: Collection[str], buffer_start_us: int) -> None:
        """Retire and create generations so that the schemas come to match the columns.

        `new_names` are the columns added at `boundary_us`. Their rows are buffered from `buffer_start_us` on.
        """
        state = self._state
        state.schemas = [entry for entry in state.schemas if entry.retire_us > boundary_us]
        grids: dict[int, dict[str, ColumnState]] = {entry.grid_key: {} for entry in state.schemas}
        for name, column in state.columns.items():
            grids.setdefault(column.grid_key, {})[name] = column
        for grid_key, columns in sorted(grids.items()):
            generations = [entry for entry in state.schemas if entry.grid_key == grid_key]
            if any(entry.retire_us != NEVER_US for entry in generations):
                continue  # at most two generations of a grid are in memory, so this change waits
            schema = self._build_grid_schema(grid_key, columns) if columns else None
            if generations and generations[0].schema != schema:
                self._replace_generation(generations[0], schema, boundary_us)
            elif schema and not generations:
                is_buffered = all(name in new_names for name in columns)
                self._add_generation(schema, buffer_start_us if is_buffered else boundary_us, 0)

    def _replace_generation(
        self, previous: DiscoveredSchema, schema: Schema | None, boundary_us: int
    ) -> None:
        state, time_config = self._state, self._config.time
        # The first window of the successor needs earlier readings, for rates and to fill gaps.
        successor = schema or previous.schema
        margin_us = (
            3 * successor.max_period_us + time_config.compute_max_gap_cells(successor) * successor.interval_us
        )
        switch_us = state.latest_event_time_us + margin_us
        # A node that stops before the successor has seen it must still time out.
        drain_us = (
            margin_us + previous.schema.duration_us + time_config.compute_node_timeout_us(previous.schema)
        )
        retire_us = find_next_boundary_us(max(boundary_us, switch_us) + drain_us)
        state.schemas[state.schemas.index(previous)] = replace(
            previous, end_window_us=switch_us, retire_us=retire_us
        )
        if schema:
            self._add_generation(schema, boundary_us, switch_us)

    def _add_generation(self, schema: Schema, feed_start_us: int, first_window_us: int) -> None:
        state = self._state
        state.schemas.append(DiscoveredSchema(state.next_schema_id, schema, feed_start_us, first_window_us))
        state.next_schema_id += 1

    def _choose_grid(self, interval_us: int) -> int:
        """Return the key of the coarsest existing grid that suits `interval_us`, or else of a new grid."""
        suitable_keys = (
            key for key in self._grid_keys if key <= interval_us <= self.compute_max_shared_interval_us(key)
        )
        grid_key = max(suitable_keys, default=self._get_empty_schema(interval_us).interval_us)
        self._grid_keys.add(grid_key)
        return grid_key

    def _build_grid_schema(self, grid_key: int, columns: Mapping[str, ColumnState]) -> Schema:
        intervals_us: dict[str, int] = {}
        for name, column in columns.items():
            sampler = name.rpartition("::")[2]
            intervals_us[sampler] = max(column.interval_us, intervals_us.get(sampler, 0))
        empty_schema = self._get_empty_schema(grid_key)
        window = WindowConfig(
            interval_seconds=grid_key / SECOND_US,
            length_seconds=empty_schema.length * grid_key / SECOND_US,
            hop_seconds=empty_schema.hop * grid_key / SECOND_US,
        )
        return build_schema({name: column.kind for name, column in columns.items()}, intervals_us, window)

    def _build_empty_schema(self, interval_us: int) -> Schema:
        """Return the time grid for `interval_us`. The `window` section applies if it suits that interval."""
        window = self._config.window
        with suppress(UserError):
            schema = build_schema(
                {}, {"": round((window.interval_seconds or 0) * SECOND_US) or interval_us}, window
            )
            if interval_us <= _compute_max_interval_us(schema):
                return schema
        return build_schema({}, {"": interval_us}, WindowConfig())

    def _infer_kind(self, name: str, increase_count: int, decrease_count: int) -> MetricKind:
        return infer_metric_kind(name, increase_count, decrease_count, self._config.kinds, self._catalog)


def _compute_max_interval_us(schema: Schema) -> int:
    return max(schema.interval_us, schema.duration_us // _MIN_READINGS_PER_WINDOW)
