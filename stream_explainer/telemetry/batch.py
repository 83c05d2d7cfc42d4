"""The input of the pipeline: batches of messages or rows, and counters of what became of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

LARGE_VALUE_THRESHOLD = 2.0**52
"""From this value up, a float may not hold a counter exactly, and `Rows.residuals` holds the difference."""
MAX_TIME_US = 2**62
"""Later than any timestamp."""


@dataclass(frozen=True)
class Messages:
    """Undecoded Kafka records of one topic."""

    topic: str
    values: Sequence[bytes | None]
    timestamps_us: np.ndarray  # int64 record timestamps
    positions: np.ndarray | None = None  # (records, 2): partition and offset, where the source knows them

    def __len__(self) -> int:
        return len(self.timestamps_us)

    @staticmethod
    def concatenate_parts(parts: Sequence[Messages]) -> Messages:
        """Return the records of `parts`, which must share one topic, in order."""
        values = list(chain.from_iterable(part.values for part in parts))
        positions = [part.positions for part in parts if part.positions is not None]
        timestamps_us = np.concatenate([part.timestamps_us for part in parts])
        return Messages(
            parts[0].topic, values, timestamps_us, np.concatenate(positions) if positions else None
        )

    def build_rejection(self, index: int, reason: str, format_name: str) -> Rejection:
        """Return the rejection of the record at `index`, which was read as `format_name`."""
        position = () if self.positions is None else self.positions[index].tolist()
        timestamp_us = int(self.timestamps_us[index])
        return Rejection(reason, self.topic, self.values[index], format_name, timestamp_us, *position)

    def select_indices(self, indices: np.ndarray) -> Messages:
        """Return the records at `indices`."""
        values = [self.values[index] for index in indices.tolist()]
        return Messages(
            self.topic,
            values,
            self.timestamps_us[indices],
            None if self.positions is None else self.positions[indices],
        )


@dataclass(frozen=True)
class Rows:
    """Raw readings of the same columns, from any nodes."""

    columns: tuple[str, ...]  # metric names; "" marks a column that is no metric
    values: np.ndarray  # (rows, columns) float64, NaN where missing
    nodes: np.ndarray  # str objects; "" where the row names no node
    event_times_us: np.ndarray  # int64 event times; 0 where the row has none
    timestamps_us: np.ndarray  # int64 record timestamps
    jobs: np.ndarray  # int64 job codes
    message_indices: np.ndarray  # each row's position in the Messages it came from
    residuals: np.ndarray | None = None  # exact value minus `values`, if any reaches LARGE_VALUE_THRESHOLD
    matches_any_sampler: bool = False  # its sampler is only a table's file name, and need not be the model's

    def __len__(self) -> int:
        return len(self.timestamps_us)

    def select_indices(self, indices: np.ndarray) -> Rows:
        """Return the rows at `indices`."""
        arrays = {name: value[indices] for name, value in vars(self).items() if isinstance(value, np.ndarray)}
        return replace(self, **arrays)

    @staticmethod
    def build_for_node(
        node: str,
        columns: tuple[str, ...],
        event_times_us: np.ndarray,
        jobs: np.ndarray,
        values: np.ndarray,
        residuals: np.ndarray | None,
    ) -> Rows:
        """Return rows of `node`, with `values` (rows, columns) and event times as record timestamps."""
        nodes, indices = np.full(len(values), node, object), np.arange(len(values))
        return Rows(columns, values, nodes, event_times_us, event_times_us, jobs, indices, residuals)

    @staticmethod
    def concatenate_parts(parts: Sequence[Rows]) -> Rows:
        """Return the rows of `parts`, which must have the same columns, in order."""
        names = ("values", "nodes", "event_times_us", "timestamps_us", "jobs", "message_indices")
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        if any(part.residuals is not None for part in parts):
            exact = [
                np.zeros_like(part.values) if part.residuals is None else part.residuals for part in parts
            ]
            arrays["residuals"] = np.concatenate(exact)
        return replace(parts[0], **arrays)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Batch:
    """Records and a watermark: every record with an earlier timestamp is in this batch or an earlier one."""

    parts: Sequence[Messages | Rows]
    watermark_us: int
    live: bool = False  # in a recording, a gap in the whole feed times out no node
    final: bool = False  # nothing follows, so no window has anything to wait for
    replaying: bool = False  # processed before a restart, and read again only to refill the buffers
    rejected: Counter[str] = field(default_factory=Counter)  # lines that the source could not read

    def compute_size_bytes(self) -> int:
        """Return the size of the records' values, and of the readings of rows that come decoded."""
        return sum(
            part.values.nbytes if isinstance(part, Rows) else sum(map(len, filter(None, part.values)))
            for part in self.parts
        )


@dataclass(frozen=True)
class Rejection:
    """A message that could not be used, as it was received."""

    reason: str
    topic: str
    value: bytes | None
    format: str  # the one that it was read as
    timestamp_us: int  # of the record
    partition: int | None = None
    offset: int | None = None

    @property
    def headers(self) -> list[tuple[str, bytes]]:
        """The Kafka headers of its copy on the dead-letter topic."""
        known = {
            "reason": self.reason,
            "format": self.format,
            "topic": self.topic,
            "partition": self.partition,
            "offset": self.offset,
            "timestamp_ms": self.timestamp_us // 1000,
        }
        return [(name, str(value).encode()) for name, value in known.items() if value is not None]


@dataclass
class PipelineCounters:
    """Running totals of what became of the input."""

    messages: int = 0
    rejected: Counter[str] = field(default_factory=Counter)
    windows: Counter[str] = field(default_factory=Counter)
    explanations: Counter[str] = field(default_factory=Counter)
    missing_values: int = 0
    counter_resets: int = 0
    format_hints: dict[str, str] = field(default_factory=dict)  # by topic, if it resembles another format
