"""The metrics and the time grid of a set of windows."""

import hashlib
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec

from stream_explainer.time_conversion import SECOND_US

MetricKind = Literal["gauge", "counter"]
_Cells = Annotated[int, msgspec.Meta(ge=1, le=10_000)]


class Metric(msgspec.Struct, frozen=True, omit_defaults=True):
    """One series of a window. A counter appears there as a rate per second.

    With `sources`, the series is their `summary` at each step, such as the busiest core's rate.
    """

    name: str
    kind: MetricKind
    sources: tuple[str, ...] = ()
    summary: Literal["max", "min"] = "max"

    @property
    def sampler(self) -> str:
        """The part of the name after `::`."""
        return self.name.rpartition("::")[2]


class Schema(msgspec.Struct, frozen=True):
    """Windows are `length` cells of `interval_us`, and start on multiples of `hop` cells.

    `periods` gives the cells between readings for samplers that are slower than the grid.
    """

    metrics: tuple[Metric, ...]
    interval_us: Annotated[int, msgspec.Meta(ge=1_000, le=86_400 * SECOND_US)] = msgspec.field(
        name="interval", default=SECOND_US
    )
    length: _Cells = 45
    hop: _Cells = 15
    periods: dict[str, _Cells] = {}

    def __post_init__(self) -> None:
        if self.hop > self.length:
            raise ValueError(f"hop must be at most length ({self.length}), got {self.hop}")

    @property
    def names(self) -> list[str]:
        """The names of the metrics, in order."""
        return [metric.name for metric in self.metrics]

    @property
    def samplers(self) -> list[str]:
        """The distinct samplers of the metrics, sorted."""
        return sorted({metric.sampler for metric in self.metrics})

    @property
    def duration_us(self) -> int:
        """The length of a window."""
        return self.length * self.interval_us

    @property
    def max_period_us(self) -> int:
        """The longest time between two readings of a metric."""
        return self.interval_us * max(self.periods.values(), default=1)

    def compute_digest(self) -> str:
        """Return a key that is the same for equal schemas, in any process."""
        return hashlib.sha256(msgspec.json.encode(self, order="deterministic")).hexdigest()[:16]

    def select_metrics(self, indices: Iterable[int]) -> Schema:
        """Return the same time grid with only the metrics at `indices`, in that order."""
        return msgspec.structs.replace(self, metrics=tuple(self.metrics[index] for index in indices))
