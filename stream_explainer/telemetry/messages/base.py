"""The interface of a message format, and helpers that all formats use."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from stream_explainer.telemetry.batch import LARGE_VALUE_THRESHOLD, Messages, Rows
from stream_explainer.telemetry.input_config import (
    AvroSchemaLookup,
    FieldConfig,
    InputConfig,
    InputLimits,
    TopicConfig,
)
from stream_explainer.telemetry.name_resolution import NodeNameResolver, parse_sampler_name

type RejectCallback = Callable[[int, str], None]
"""Called with a message's index and the reason for its rejection."""


@dataclass(frozen=True)
class DecoderConfig:
    """The settings for decoding one topic or file."""

    sampler: str
    topic_config: TopicConfig
    limits: InputLimits
    node_name_resolver: NodeNameResolver
    lookup_avro_schema: AvroSchemaLookup

    @property
    def fields(self) -> FieldConfig:
        """The configured column names."""
        return self.topic_config.fields

    @staticmethod
    def build_for_source(
        topic_or_file: str, input_config: InputConfig, node_name_resolver: NodeNameResolver
    ) -> DecoderConfig:
        """Return the settings that `input_config` gives the topic or file name `topic_or_file`."""
        topic_config = input_config.get_topic_config(topic_or_file)
        sampler = topic_config.sampler or parse_sampler_name(topic_or_file)
        return DecoderConfig(
            sampler, topic_config, input_config.limits, node_name_resolver, input_config.lookup_avro_schema
        )


class MessageFormat(ABC):
    """The decoder of one topic."""

    default_topic: str | None = None
    """The producer's default topic, or None if it uses one topic per sampler."""

    @abstractmethod
    def __init__(self, config: DecoderConfig) -> None: ...

    @staticmethod
    @abstractmethod
    def matches_message(value: bytes) -> bool:
        """Return whether the message `value` appears to be in this format. Used only for config hints."""

    def prepare_batch(self, parts: Sequence[Messages]) -> None:  # noqa: B027
        """Fetch what `parts` need, before any of their batch is decoded. Only this method may raise."""

    @abstractmethod
    def decode_messages(self, messages: Messages, reject_message: RejectCallback) -> Iterable[Rows]:
        """Return the rows of `messages`, and call `reject_message` for each invalid message.

        No content may raise an exception or affect the decoding of another message.
        """


class InvalidMessageError(Exception):
    """Raised and caught inside a format. Its text is the reason under which the rejection is counted."""


def compute_residuals(
    values: np.ndarray, get_exact_row: Callable[[int], Sequence[object]]
) -> np.ndarray | None:
    """Return the rounding errors of the integers in `values`, float64 of shape (rows, columns), as int16.

    `get_exact_row` returns a row's original numbers, and is called only for rows with a large value. The
    result is None if there is no such row.
    """
    is_large = (values >= LARGE_VALUE_THRESHOLD) & (values <= 2.0**64)
    if not is_large.any():
        return None
    residuals = np.zeros(values.shape, np.int16)
    for row in np.flatnonzero(is_large.any(axis=1)).tolist():
        exact_row = get_exact_row(row)
        for column in np.flatnonzero(is_large[row]).tolist():
            if isinstance(number := exact_row[column], int):
                residuals[row, column] = number - int(values[row, column])
    return residuals
