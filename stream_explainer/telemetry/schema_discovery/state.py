"""The checkpointed state of schema discovery. It holds decisions and no rows.

The structs are stored as MessagePack arrays, so the order of their fields is part of the stored format.
"""

from compression import zstd
from typing import Literal

import msgspec
import numpy as np

from stream_explainer.telemetry.schema import MetricKind, Schema

NEVER_US = 2**63 - 1  # above any watermark: that of a file source reaches 2**62 at the end of its input
DECISION_INTERVAL_US = 5_000_000
"""Decisions are taken only at multiples of this interval in record time."""


class DiscoveredSchema(msgspec.Struct, frozen=True, array_like=True):
    """One generation of a grid's schema. While a generation replaces another, both receive rows."""

    schema_id: int
    schema: Schema
    feed_start_us: int  # it receives the rows from this record timestamp on
    first_window_us: int = 0  # it covers the windows that start in [first_window_us, end_window_us)
    end_window_us: int = NEVER_US
    retire_us: int = NEVER_US  # the watermark at which it is removed

    @property
    def grid_key(self) -> int:
        """Equal for all generations of one grid."""
        return self.schema.interval_us

    def covers_windows(self, starts_us: np.ndarray) -> np.ndarray:
        """Return a mask of the window starts for which this generation, and no other, is to be used."""
        return (starts_us >= self.first_window_us) & (starts_us < self.end_window_us)


class ColumnState(msgspec.Struct, array_like=True):
    """What has been inferred about one input column."""

    kind: MetricKind
    interval_us: int
    grid_key: int
    increase_count: float
    decrease_count: float
    recheck_us: int = 0  # its next row from this record timestamp on starts another observation
    # Results of the last observation that take effect if the next one confirms them.
    candidate_interval_us: int = 0
    is_counter_candidate: bool = False


class ObservationState(msgspec.Struct, array_like=True):
    """An interval of record time in which the rows of one column layout are buffered."""

    layout_digest: bytes
    has_new_columns: bool  # otherwise it rechecks known columns, on a few nodes
    start_us: int
    due_us: int  # when it is next evaluated
    interval_us: int = 0  # the sampling interval found by the last evaluation; 0 if none


class DiscoveryState(msgspec.Struct, array_like=True):
    """Everything that is decided by the rows with record timestamps below `watermark_us`."""

    format_version: Literal[1] = 1
    watermark_us: int = 0
    latest_event_time_us: int = 0
    next_schema_id: int = 0
    schemas: list[DiscoveredSchema] = []
    columns: dict[str, ColumnState] = {}
    observations: list[ObservationState] = []

    def merge_state(self, other: DiscoveryState) -> None:
        """Add the columns, grids and observations that only `other`, another shard's state, has."""
        self.watermark_us = max(self.watermark_us, other.watermark_us)
        self.latest_event_time_us = max(self.latest_event_time_us, other.latest_event_time_us)
        grid_keys = {entry.grid_key for entry in self.schemas}
        self.schemas += [
            msgspec.structs.replace(entry, schema_id=self.next_schema_id + entry.schema_id)
            for entry in other.schemas
            if entry.grid_key not in grid_keys
        ]
        self.next_schema_id += other.next_schema_id
        self.columns = other.columns | self.columns
        keys = {(state.layout_digest, state.has_new_columns) for state in self.observations}
        self.observations += [
            state for state in other.observations if (state.layout_digest, state.has_new_columns) not in keys
        ]


def encode_state(state: DiscoveryState) -> bytes:
    """Return `state` as compressed MessagePack with a checksum."""
    options: dict[int, int] = {zstd.CompressionParameter.checksum_flag: 1}
    return zstd.compress(msgspec.msgpack.encode(state), options=options)


def decode_state(data: bytes) -> DiscoveryState:
    """Invert `encode_state`. Raises `ValueError` if `data` is corrupt or of another format version."""
    try:
        return msgspec.msgpack.decode(zstd.decompress(data), type=DiscoveryState)
    except (zstd.ZstdError, msgspec.DecodeError) as error:
        raise ValueError(f"the schema discovery snapshot of {len(data)} bytes is invalid: {error}") from error


def find_next_boundary_us(timestamp_us: int) -> int:
    """Return the first decision boundary after `timestamp_us`."""
    return (timestamp_us // DECISION_INTERVAL_US + 1) * DECISION_INTERVAL_US
