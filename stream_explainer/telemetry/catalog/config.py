"""The `metrics` section of config.yaml, which extends the catalog."""

from fnmatch import fnmatchcase
from typing import Annotated

import msgspec

from stream_explainer.settings import ConfigSection, TopicName
from stream_explainer.telemetry.catalog.metric_info import CatalogKind, Role
from stream_explainer.telemetry.catalog.units import CONVERSIONS


class MetricDefinition(ConfigSection, frozen=True, omit_defaults=True):
    """A site's description of metrics. Each field that is set replaces the built-in value."""

    kind: CatalogKind | None = None
    role: Role | None = None
    unit: str | None = None  # of a raw reading
    capacity: Annotated[float, msgspec.Meta(gt=0)] | None = None  # in `unit`, per second for a counter
    no_value: tuple[float | tuple[float, float], ...] | None = None  # values and inclusive ranges
    harmful_bits: Annotated[int, msgspec.Meta(ge=0)] | None = None
    benign_codes: tuple[int, ...] | None = None

    def __post_init__(self) -> None:
        if self.unit and self.unit.removesuffix("/s") not in CONVERSIONS:
            raise ValueError(
                f"unit must be one of {', '.join(CONVERSIONS)}, optionally followed by /s; got {self.unit!r}"
            )
        for marker in self.no_value or ():
            if isinstance(marker, tuple) and not marker[0] <= marker[1]:
                raise ValueError(f"a range in no_value must be [lowest, highest], got {list(marker)}")


class MetricsConfig(ConfigSection, frozen=True):
    """Patterns are as for `matches_metric`. `exclude` takes precedence over `include`."""

    exclude: tuple[str, ...] = ()
    include: tuple[str, ...] = ()  # overrides the built-in exclusions
    definitions: dict[str, MetricDefinition] = {}  # the first matching pattern applies
    samplers: tuple[TopicName, ...] = ()  # further samplers whose topics are read by default


def matches_metric(pattern: str, metric: str) -> bool:
    """Match a shell pattern against a full metric name. The pattern may omit the sampler and the device.

    >>> [matches_metric(pattern, "rx#lo::net") for pattern in ("rx", "*#lo", "rx::net", "*::net", "rx::ib")]
    [True, True, True, True, False]
    """
    name, _, sampler = metric.rpartition("::")
    base_name = name.partition("#")[0]
    candidates = (metric, f"{base_name}::{sampler}") if "::" in pattern else (name, base_name)
    return any(pattern == candidate or fnmatchcase(candidate, pattern) for candidate in candidates)
