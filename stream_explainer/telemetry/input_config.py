"""Settings for turning records into windows. They are sections of config.yaml."""

import math
import re
from collections.abc import Callable
from typing import Annotated, Literal

import msgspec

from stream_explainer.settings import ConfigSection, DurationSeconds, PositiveInt
from stream_explainer.telemetry.catalog.config import MetricsConfig
from stream_explainer.telemetry.schema import MetricKind, Schema
from stream_explainer.time_conversion import SECOND_US


class FieldConfig(ConfigSection, frozen=True):
    """The columns that hold a row's time, node and job, where they do not have their usual names."""

    time: str | None = None
    node: str | None = None
    job: str | None = None
    device: str | tuple[str, ...] | None = None
    sampler: str | None = None  # a tag or label
    time_format: str | None = None  # as for strptime

    @property
    def devices(self) -> tuple[str, ...]:
        """`device` as a tuple."""
        return (self.device,) if isinstance(self.device, str) else self.device or ()


class TopicConfig(ConfigSection, frozen=True):
    """A set of topics that are read the same way."""

    topics: str | tuple[str, ...] = ()
    format: str = "ldms-json"
    sampler: str | None = None
    fields: FieldConfig = FieldConfig()
    start: Literal["latest", "earliest"] = "latest"
    keyed: bool = False  # producers key each message by its node, so daemons can share the partitions

    def __post_init__(self) -> None:
        for pattern in self.patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from error

    @property
    def patterns(self) -> tuple[str, ...]:
        """`topics` as a tuple of regular expressions."""
        return (self.topics,) if isinstance(self.topics, str) else self.topics

    def matches_topic(self, topic: str) -> bool:
        """Return whether one of the patterns matches all of `topic`."""
        return any(re.fullmatch(pattern, topic) for pattern in self.patterns)


class TimeConfig(ConfigSection, frozen=True):
    """How long to wait for rows. Those left unset grow with the sampling interval."""

    max_gap_seconds: Annotated[float, msgspec.Meta(ge=0, le=86_400)] | None = None
    lateness_seconds: DurationSeconds | None = None
    silence_seconds: DurationSeconds | None = None
    max_ahead_seconds: DurationSeconds = 600

    def compute_max_gap_cells(self, schema: Schema) -> int:
        """Return the longest run of empty cells of `schema` that is interpolated."""
        if self.max_gap_seconds is None:
            return max(1, 3 * SECOND_US // schema.interval_us)
        return math.floor(self.max_gap_seconds * SECOND_US / schema.interval_us)

    def compute_lateness_us(self, schema: Schema) -> int:
        """Return how long a window of `schema` waits for a missing row."""
        default_us = max(10 * SECOND_US, 2 * schema.max_period_us)
        return round((self.lateness_seconds or 0) * SECOND_US) or default_us

    def compute_node_timeout_us(self, schema: Schema) -> int:
        """Return the time without a row after which a node on the grid of `schema` is silent."""
        default_us = max(60 * SECOND_US, 5 * schema.max_period_us, 2 * self.compute_lateness_us(schema))
        return round((self.silence_seconds or 0) * SECOND_US) or default_us


class WindowConfig(ConfigSection, frozen=True):
    """The grid of a new model. Those left unset follow from the data's sampling interval."""

    interval_seconds: Annotated[float, msgspec.Meta(ge=0.001, le=86_400)] | None = None
    length_seconds: DurationSeconds | None = None
    hop_seconds: DurationSeconds | None = None


class InputLimits(ConfigSection, frozen=True):
    """Input beyond these limits is rejected."""

    nodes: PositiveInt = 50_000
    message_bytes: PositiveInt = 2**20
    metrics_per_row: PositiveInt = 20_000
    nesting: Annotated[int, msgspec.Meta(ge=4, le=100)] = 16
    buffer_mib: PositiveInt = 4096


AvroSchemaLookup = Callable[[int], str | None]
"""The Avro schema with this id, or None if the registry has none. Raises if the registry cannot say."""


def _lookup_without_registry(schema_id: int) -> None:
    return None


class InputConfig(msgspec.Struct, frozen=True, kw_only=True):
    """All settings that affect how records become windows."""

    inputs: tuple[TopicConfig, ...] = ()
    node_template: str = "{component_id}"
    node_names: dict[int, str] = {}
    kinds: dict[str, MetricKind] = {}
    rename: dict[str, str] = {}
    metrics: MetricsConfig = MetricsConfig()
    lookup_avro_schema: AvroSchemaLookup = _lookup_without_registry
    time: TimeConfig = TimeConfig()
    window: WindowConfig = WindowConfig()
    limits: InputLimits = InputLimits()

    def get_topic_config(self, topic: str) -> TopicConfig:
        """Return the first input that matches `topic` (or a file name), else the first without patterns."""
        named = (config for config in self.inputs if config.matches_topic(topic))
        general = (config for config in self.inputs if not config.patterns)
        return next(named, None) or next(general, TopicConfig())


DEFAULT_INPUT_CONFIG = InputConfig()
