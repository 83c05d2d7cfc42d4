"""The protocol of a pipeline stage, and the items that several stages exchange."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Protocol, runtime_checkable

from stream_explainer.telemetry.batch import Batch, Rows


class Stage(Protocol):
    """One step of the pipeline. It performs no I/O, never blocks and reads no clock."""

    def process_item(self, item: object) -> Iterable[object]:
        """Return what `item` gives rise to, which is `item` itself if it is meant for a later stage.

        Each result passes through all later stages before the next one is requested.
        """


@runtime_checkable
class StatefulStage(Protocol):
    """A stage with state that a replay of recent records cannot rebuild.

    The snapshots of all stages are taken between two batches, and committed atomically with the offsets.
    """

    state_name: str  # identifies its snapshots in the state topic

    def create_snapshot(self) -> bytes:
        """Return the whole state. Every later release must be able to restore it."""

    def restore_snapshot(self, data: bytes) -> None:
        """Add the state in `data`, before the first batch. Shards that merge each bring a snapshot."""


@runtime_checkable
class BufferingStage(Protocol):
    """A stage that holds input, which a restart reads again in batches marked `replaying`."""

    def get_replay_start_us(self) -> int:
        """Return the record timestamp from which a replay rebuilds all that the stage holds."""


@dataclass(frozen=True)
class DecodedBatch:
    """The valid telemetry rows of `batch`."""

    blocks: Sequence[Rows]
    batch: Batch


@dataclass(frozen=True)
class Tick:
    """The last item of each batch that is not replayed. All that closed before `watermark_us` precedes it."""

    watermark_us: int
    max_idle_us: int  # within this time, a node that has stopped is sure to have timed out
    is_sending: Callable[[str], bool]


def run_stages(stages: Sequence[Stage], item: object) -> Iterator[object]:
    """Yield what the last of `stages` returns, once `item` is given to the first."""
    items = iter([item])
    for stage in stages:
        items = chain.from_iterable(map(stage.process_item, items))
    return items
