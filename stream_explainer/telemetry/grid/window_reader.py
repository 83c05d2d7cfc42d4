"""Windows from a recording, built by the same decoder and grid as the daemon's."""

from collections.abc import Iterable, Iterator

from stream_explainer.telemetry.batch import Batch, PipelineCounters
from stream_explainer.telemetry.decoder import Decoder
from stream_explainer.telemetry.grid.time_grid import TimeGrid
from stream_explainer.telemetry.input_config import DEFAULT_INPUT_CONFIG, InputConfig
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.windows import Windows


def extract_windows(
    batches: Iterable[Batch],
    schema: Schema,
    input_config: InputConfig = DEFAULT_INPUT_CONFIG,
    counters: PipelineCounters | None = None,
) -> Iterator[Windows]:
    """Yield every window of `schema` with a complete metric. Input totals are added to `counters`."""
    counters = counters or PipelineCounters()
    decoder, grid = Decoder(input_config, counters), TimeGrid(schema, input_config, counters)
    for batch in batches:
        blocks, _ = decoder.decode_batch(batch)
        yield from (output for output in grid.add_rows(blocks, batch) if isinstance(output, Windows))
