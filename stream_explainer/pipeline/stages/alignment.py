"""The stage that releases each window's nodes together. telemetry/grid/release_schedule.py has the rules."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import msgspec

from stream_explainer.pipeline.stage import Tick
from stream_explainer.telemetry.batch import MAX_TIME_US
from stream_explainer.telemetry.grid.alignment import AlignmentSnapshot, GridUpdate, WindowAligner
from stream_explainer.telemetry.input_config import InputConfig


class AlignmentStage:
    """Turns each `GridUpdate` into `AlignedWindows`, `IncompleteWindows` and node changes."""

    state_name = "alignment"

    def __init__(self, input_config: InputConfig) -> None:
        max_bytes = input_config.limits.buffer_mib * 2**20
        self._aligners = defaultdict[str, WindowAligner](lambda: WindowAligner(max_bytes))
        self._updated_keys: set[str] = set()  # of the grids that reported in this batch

    def process_item(self, item: object) -> Iterator[object]:
        """Align a `GridUpdate`, and hold the watermark of a `Tick` back behind what is pending."""
        match item:
            case GridUpdate():
                self._updated_keys.add(item.key)
                yield from self._aligners[item.key].align_update(item)
            case Tick(watermark_us=watermark_us):
                for key in sorted(self._aligners.keys() - self._updated_keys):  # its schema is out of use
                    yield from self._aligners.pop(key).drain_node_changes()
                self._updated_keys.clear()
                for aligner in self._aligners.values():
                    watermark_us = aligner.limit_watermark(watermark_us)
                yield replace(item, watermark_us=watermark_us)
            case _:
                yield item

    def get_replay_start_us(self) -> int:
        """Return the record timestamp from which a replay rebuilds the pending windows."""
        return min(
            (aligner.get_replay_start_us() for aligner in self._aligners.values()), default=MAX_TIME_US
        )

    def create_snapshot(self) -> bytes:
        """Return what is pending on each grid, as MessagePack."""
        return msgspec.msgpack.encode(
            {key: aligner.create_snapshot() for key, aligner in self._aligners.items()}
        )

    def restore_snapshot(self, data: bytes) -> None:
        """Add the pending outputs in `data`."""
        for key, snapshot in msgspec.msgpack.decode(data, type=dict[str, AlignmentSnapshot]).items():
            self._aligners[key].restore_snapshot(snapshot)
