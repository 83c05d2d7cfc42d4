"""Schema inference from the first rows of a history, which gives a read plan its window length."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np

from stream_explainer.telemetry.batch import Batch, PipelineCounters, Rows
from stream_explainer.telemetry.decoder import Decoder
from stream_explainer.telemetry.input_config import InputConfig
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.schema_inference import infer_schema
from stream_explainer.training.history.read_plan import (
    ALL_TIME,
    PROBE_RECORD_COUNT,
    TelemetryHistory,
    TimeRange,
    is_in_ranges,
)

_MAX_PROBED_NODES = 8  # per column list
_MAX_STREAM_RECORDS = 500_000  # ends the probe of a stream in which no node has a second usable row


def decode_rows_in_ranges(
    batches: Iterable[Batch],
    time_ranges: Sequence[TimeRange],
    input_config: InputConfig,
    counters: PipelineCounters,
) -> Iterator[Rows]:
    """Decode `batches` by `input_config`, and yield the rows whose event times lie in `time_ranges`.

    The ranges must be sorted and disjoint. Read and rejected messages are counted in `counters`.
    """
    decoder = Decoder(input_config, counters)
    for batch in batches:
        for rows in decoder.decode_batch(batch)[0]:
            in_range = is_in_ranges(rows.event_times_us, time_ranges)
            if in_range.any():
                yield rows if in_range.all() else rows.select_indices(np.flatnonzero(in_range))


def probe_schema(history: TelemetryHistory, input_config: InputConfig) -> Schema:
    """Infer a schema from the first rows of `history`, decoded by `input_config`.

    Its time grid is correct unless a sampler starts late. It may lack some metrics.
    """
    blocks: list[Rows] = []
    for stream in history.open_probe_streams():
        decoded = decode_rows_in_ranges(
            _truncate_stream(stream), [ALL_TIME], input_config, PipelineCounters()
        )
        blocks += _select_probe_rows(decoded)
    if blocks:
        return infer_schema([Batch(blocks, 0)], input_config).schema
    # Schema inference reports why there is no usable row if it receives the undecoded records.
    batches = chain.from_iterable(map(_truncate_stream, history.open_probe_streams()))
    return infer_schema(batches, input_config).schema


def _truncate_stream(batches: Iterable[Batch]) -> Iterator[Batch]:
    record_count = 0
    for batch in batches:
        yield batch
        record_count += sum(map(len, batch.parts))
        if record_count > _MAX_STREAM_RECORDS:
            return


def _select_probe_rows(blocks: Iterable[Rows]) -> list[Rows]:
    """Return the rows of the first few nodes of each column list.

    Reading stops after `PROBE_RECORD_COUNT` rows, as soon as a probed node has a second row.
    """
    probed_nodes: defaultdict[tuple[str, ...], set[str]] = defaultdict(set)
    selected_blocks: defaultdict[tuple[str, ...], list[Rows]] = defaultdict(list)
    row_count = 0
    for block in blocks:
        nodes, selected = probed_nodes[block.columns], selected_blocks[block.columns]
        nodes.update(list(dict.fromkeys(block.nodes))[: _MAX_PROBED_NODES - len(nodes)])
        selected.append(block.select_indices(np.flatnonzero([node in nodes for node in block.nodes])))
        row_count += len(block)
        if row_count > PROBE_RECORD_COUNT and sum(map(len, selected)) > len(nodes):
            break
    return [Rows.concatenate_parts(parts) for parts in selected_blocks.values()]
