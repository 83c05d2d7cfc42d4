"""Cached facts about one tuple of input columns, and blocks of rows that carry them."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np

from stream_explainer.telemetry.batch import Rows
from stream_explainer.telemetry.schema_discovery.observation import select_rows
from stream_explainer.telemetry.schema_discovery.state import NEVER_US, ColumnState


class DiscoveryLayout:
    """A tuple of columns in which those that the catalog excludes are blank."""

    def __init__(self, columns: tuple[str, ...], is_job_context: bool) -> None:
        self.columns = columns
        self.is_job_context = is_job_context
        self.has_metrics = any(columns)
        self.digest = hashlib.blake2b(msgspec.msgpack.encode(columns), digest_size=12).digest()
        self.revision = -1  # that of the state from which the following were computed
        self.unknown_indices = np.empty(0, np.int64)
        self.recheck_us = NEVER_US
        self._projections: dict[int, tuple[tuple[str, ...], np.ndarray]] = {}

    def refresh_cache(self, known_columns: Mapping[str, ColumnState], revision: int) -> None:
        """Recompute `unknown_indices` and `recheck_us` from `known_columns`, unless `revision` is current."""
        if revision != self.revision:
            self.revision = revision
            self.unknown_indices = np.flatnonzero(
                [bool(name) and name not in known_columns for name in self.columns]
            )
            self.recheck_us = min(
                (known_columns[name].recheck_us for name in self.columns if name in known_columns),
                default=NEVER_US,
            )
            self._projections.clear()

    def project_rows(self, rows: Rows, schema_id: int, schema_columns: frozenset[str]) -> Rows | None:
        """Return the rows that have a reading in `schema_columns`, with all other columns blank."""
        if schema_id not in self._projections:
            names = tuple(name if name in schema_columns else "" for name in self.columns)
            self._projections[schema_id] = names, np.flatnonzero(list(map(bool, names)))
        names, indices = self._projections[schema_id]
        if not len(indices):
            return None
        if np.isnan(rows.values[:, indices[0]]).any():
            rows = select_rows(rows, ~np.isnan(rows.values[:, indices]).all(axis=1))
        return replace(rows, columns=names, matches_any_sampler=False) if len(rows) else None


class LayoutBlock(NamedTuple):
    """At least one row of a layout, with the range of their record timestamps."""

    layout: DiscoveryLayout
    rows: Rows
    first_us: int
    last_us: int


def build_block(layout: DiscoveryLayout, rows: Rows) -> LayoutBlock:
    """Wrap `rows`, which must not be empty."""
    return LayoutBlock(layout, rows, int(rows.timestamps_us.min()), int(rows.timestamps_us.max()))


def split_blocks(
    blocks: Iterable[LayoutBlock], timestamp_us: int
) -> tuple[list[LayoutBlock], list[LayoutBlock]]:
    """Return the rows with record timestamps below `timestamp_us`, and the others."""
    earlier, later = [], []
    for block in blocks:
        if block.last_us < timestamp_us:
            earlier.append(block)
        elif block.first_us >= timestamp_us:
            later.append(block)
        else:
            is_earlier = block.rows.timestamps_us < timestamp_us
            earlier.append(build_block(block.layout, select_rows(block.rows, is_earlier)))
            later.append(build_block(block.layout, select_rows(block.rows, ~is_earlier)))
    return earlier, later
