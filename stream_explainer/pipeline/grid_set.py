"""The time grids of several schemas, advanced together."""

from collections.abc import Iterator, Sequence

from stream_explainer.pipeline.stage import Tick
from stream_explainer.telemetry.batch import MAX_TIME_US, Batch, Rows
from stream_explainer.telemetry.grid.alignment import GridUpdate
from stream_explainer.telemetry.grid.release_schedule import GridPosition
from stream_explainer.telemetry.grid.time_grid import TimeGrid
from stream_explainer.telemetry.windows import FeedGap, NodeOutput


def advance_grids(
    grids: Sequence[TimeGrid],
    subsets: Sequence[Sequence[Rows]],
    batches: Sequence[Batch],
    feed: Sequence[Rows],
) -> Iterator[GridUpdate | FeedGap]:
    """Give each of `grids` its subset of the rows in `feed` and its batch, and yield an update for each.

    Every grid meets the same gaps in a recording, and none goes past one before the others reach it.
    """
    min_gap_us = max((grid.timeout_us for grid in grids), default=0)
    streams = [
        grid.add_rows(rows, batch, feed, min_gap_us)
        for grid, rows, batch in zip(grids, subsets, batches, strict=True)
    ]
    while True:
        has_gap = False
        for grid, stream, batch in zip(grids, streams, batches, strict=True):
            replay_start_us = grid.get_replay_start_us()
            outputs: list[NodeOutput] = []
            for output in stream:
                if isinstance(output, FeedGap):
                    has_gap = True
                    break
                outputs.append(output)
            yield build_update(grid, outputs, replay_start_us, has_gap or batch.final, batch.replaying)
        if not has_gap:
            return
        yield FeedGap()


def build_update(
    grid: TimeGrid, outputs: list[NodeOutput], replay_start_us: int, final: bool, replaying: bool = False
) -> GridUpdate:
    """Return the update that reports `outputs` and the present position of `grid`."""
    position = GridPosition(grid.watermark_us, grid.get_open_start_us(), grid.lateness_us, grid.timeout_us)
    return GridUpdate(grid.key, grid.schema, outputs, position, replay_start_us, final, replaying)


def build_tick(grids: Sequence[TimeGrid], batch: Batch) -> Tick:
    """Return the tick that ends `batch`, once `grids` have been advanced by it."""
    watermark_us = max((grid.watermark_us for grid in grids), default=batch.watermark_us)
    max_idle_us = 2 * max((grid.timeout_us for grid in grids), default=MAX_TIME_US // 2)
    return Tick(watermark_us, max_idle_us, lambda node: any(node in grid for grid in grids))
