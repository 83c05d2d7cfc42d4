"""Extraction of the rows that feedback records refer to from a telemetry history."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from stream_explainer.detection.predictions import HEALTHY
from stream_explainer.errors import UserError
from stream_explainer.telemetry.batch import Batch, PipelineCounters, Rows
from stream_explainer.telemetry.grid.window_reader import extract_windows
from stream_explainer.telemetry.input_config import InputConfig
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.schema_inference import infer_schema
from stream_explainer.time_conversion import SECOND_US, format_rfc3339
from stream_explainer.training.feedback.store import FeedbackRecord
from stream_explainer.training.history.read_plan import (
    TelemetryHistory,
    TimeRange,
    is_in_ranges,
    merge_ranges,
    select_chunks,
)
from stream_explainer.training.history.schema_probe import decode_rows_in_ranges


class FeedbackRows(NamedTuple):
    """A feedback record, its node's rows with one block per column list, and the windows that they fill."""

    record: FeedbackRecord
    blocks: list[Rows]
    window_count: int


def trim_window_margins(record: FeedbackRecord, schema: Schema) -> FeedbackRecord:
    """Narrow a fault's `record` from the bounds of an incident's windows, of `schema`, to those of the fault.

    A fault starts after the start of its first anomalous window and ends before the end of its last.
    """
    margin_us = min(_compute_margin_us(record, schema), (record.end_us - record.start_us) // 3)
    return replace(record, start_us=record.start_us + margin_us, end_us=record.end_us - margin_us)


def extract_feedback_rows(
    records: Sequence[FeedbackRecord], history: TelemetryHistory, schema: Schema, input_config: InputConfig
) -> list[FeedbackRows]:
    """Return the rows of each of `records` from `history`, decoded by `input_config`.

    Only rows of windows that a record mostly covers are included, so that it labels no other time. Raise
    `UserError` if the rows of a record fill no window of `schema`.
    """
    ranges_by_record = [_select_record_ranges(record, schema) for record in records]
    all_ranges = merge_ranges(time_range for ranges in ranges_by_record for time_range in ranges)
    lateness_us = input_config.time.compute_lateness_us(schema)  # from event time to record timestamp
    batches = history.read_ranges(
        merge_ranges((start - schema.max_period_us, end + lateness_us) for start, end in all_ranges)
    )
    parts_by_record: list[defaultdict[tuple[str, ...], list[Rows]]] = [defaultdict(list) for _ in records]
    example_node = ""
    for rows in decode_rows_in_ranges(batches, all_ranges, input_config, PipelineCounters()):
        example_node = rows.nodes[0]
        for record, ranges, parts in zip(records, ranges_by_record, parts_by_record, strict=True):
            indices = np.flatnonzero((rows.nodes == record.node) & is_in_ranges(rows.event_times_us, ranges))
            if len(indices):
                parts[rows.columns].append(rows.select_indices(indices))

    results = []
    for record, parts in zip(records, parts_by_record, strict=True):
        if not parts:
            hint = (
                f"Other nodes have, such as {example_node!r}: check its name and the config's nodes section."
                if example_node
                else "If Kafka has deleted them, give files that contain them with --data."
            )
            raise UserError(f"The node {record.node!r} has no rows {_format_time_range(record)}. {hint}")
        blocks = list(map(Rows.concatenate_parts, parts.values()))
        if not (window_count := _count_windows(blocks, schema, input_config)):
            raise UserError(
                f"The rows of {record.node!r} {_format_time_range(record)} do not fill one window "
                f"of {schema.duration_us / SECOND_US:g} s."
            )
        results.append(FeedbackRows(_clip_record_end(record, blocks, schema), blocks, window_count))
    return results


def _compute_margin_us(record: FeedbackRecord, schema: Schema) -> int:
    return 0 if record.label == HEALTHY else schema.duration_us // 3


def _select_record_ranges(record: FeedbackRecord, schema: Schema) -> list[TimeRange]:
    margin_us = _compute_margin_us(record, schema)
    start_us = record.start_us - margin_us - schema.max_period_us
    return select_chunks(start_us, record.end_us + margin_us, schema)


def _clip_record_end(record: FeedbackRecord, blocks: list[Rows], schema: Schema) -> FeedbackRecord:
    """End `record` with the sampling period of the last row in `blocks`, so that it labels no future time."""
    last_row_us = max(int(rows.event_times_us.max()) for rows in blocks)
    data_end_us = (last_row_us // schema.max_period_us + 1) * schema.max_period_us
    return replace(record, end_us=max(record.start_us + 1, min(record.end_us, data_end_us)))


def _count_windows(blocks: list[Rows], schema: Schema, input_config: InputConfig) -> int:
    batches = [Batch(blocks, max(int(rows.timestamps_us.max()) for rows in blocks), final=True)]
    node_schema = replace(schema, metrics=infer_schema(batches, input_config).schema.metrics)
    return sum(map(len, extract_windows(batches, node_schema, input_config)))


def _format_time_range(record: FeedbackRecord) -> str:
    return f"from {format_rfc3339(record.start_us)} to {format_rfc3339(record.end_us)}"
