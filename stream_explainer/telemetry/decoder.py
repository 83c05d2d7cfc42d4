"""Decoding of a batch of records into validated rows: each has a node and a plausible event time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from stream_explainer.telemetry.batch import Batch, Messages, PipelineCounters, Rejection, Rows
from stream_explainer.telemetry.catalog.lookup import load_catalog
from stream_explainer.telemetry.column_layout import MAX_NAME_LENGTH
from stream_explainer.telemetry.input_config import InputConfig
from stream_explainer.telemetry.messages import FORMATS, detect_format
from stream_explainer.telemetry.messages.base import DecoderConfig, MessageFormat
from stream_explainer.telemetry.name_resolution import NodeNameResolver, rename_columns
from stream_explainer.telemetry.timestamp_correction import is_too_far_ahead
from stream_explainer.time_conversion import SECOND_US

_MAX_CACHED_TOPICS = 1024
_MAX_CACHED_LAYOUTS = 4096

type _RejectionReasons = dict[int, str]
"""The first reason for which each message was rejected, by its index."""


@dataclass
class _TopicState:
    format_name: str
    format: MessageFormat
    has_produced_rows: bool = False


class Decoder:
    """Decodes each topic in the format that `input_config` gives it, and updates `counters`."""

    def __init__(self, input_config: InputConfig, counters: PipelineCounters) -> None:
        self._input_config = input_config
        self._counters = counters
        self._catalog = load_catalog(input_config.metrics)
        self._node_name_resolver = NodeNameResolver(input_config)
        self._get_topic_state = lru_cache(_MAX_CACHED_TOPICS)(self._create_topic_state)
        self._rename_columns = lru_cache(_MAX_CACHED_LAYOUTS)(
            partial(rename_columns, renames=input_config.rename)
        )

    def decode_batch(self, batch: Batch) -> tuple[list[Rows], list[Rejection]]:
        """Return the valid rows of `batch`, with NaN for "no value" markers, and its rejected messages.

        If a schema lookup raises, no state has changed, and the call can be retried with the same batch.
        """
        topics = self._prepare_topics([part for part in batch.parts if isinstance(part, Messages)])
        rows: list[Rows] = []
        rejections: list[Rejection] = []
        self._counters.rejected += batch.rejected
        self._counters.messages += batch.rejected.total()
        for part in batch.parts:
            self._counters.messages += len(part)
            reasons: _RejectionReasons = {}
            blocks = (
                [part] if isinstance(part, Rows) else self._decode_part(part, topics[part.topic], reasons)
            )
            valid_blocks = [valid for block in blocks if len(valid := self._validate_rows(block, reasons))]
            rows += valid_blocks
            self._counters.rejected.update(reasons.values())
            if isinstance(part, Messages):
                topic = topics[part.topic]
                rejections += [
                    part.build_rejection(index, reason, topic.format_name)
                    for index, reason in sorted(reasons.items())
                ]
                topic.has_produced_rows |= bool(valid_blocks)
                self._update_format_hint(part, topic)
        if self._input_config.rename:
            rows = [replace(block, columns=self._rename_columns(block.columns)) for block in rows]
        return list(map(self._catalog.mask_sentinel_values, rows)), rejections

    def _create_topic_state(self, topic_name: str) -> _TopicState:
        config = DecoderConfig.build_for_source(topic_name, self._input_config, self._node_name_resolver)
        format_name = config.topic_config.format
        return _TopicState(format_name, FORMATS[format_name](config))

    def _prepare_topics(self, parts: Sequence[Messages]) -> dict[str, _TopicState]:
        parts_by_topic: dict[str, list[Messages]] = {}
        for part in parts:
            parts_by_topic.setdefault(part.topic, []).append(part)
        topics = {name: self._get_topic_state(name) for name in parts_by_topic}
        for name, topic in topics.items():
            topic.format.prepare_batch(parts_by_topic[name])
        return topics

    def _decode_part(self, messages: Messages, topic: _TopicState, reasons: _RejectionReasons) -> list[Rows]:
        max_bytes = self._input_config.limits.message_bytes
        if max(map(len, filter(None, messages.values)), default=0) > max_bytes:
            sizes = (len(value or b"") for value in messages.values)
            reasons |= {index: "too_large" for index, size in enumerate(sizes) if size > max_bytes}
            values = [None if index in reasons else value for index, value in enumerate(messages.values)]
            messages = replace(messages, values=values)

        def reject_message(index: int, reason: str) -> None:
            reasons.setdefault(index, reason)

        return list(topic.format.decode_messages(messages, reject_message))

    def _update_format_hint(self, messages: Messages, topic: _TopicState) -> None:
        """Suggest another format for a topic until it has produced a row."""
        hints = self._counters.format_hints
        if topic.has_produced_rows:
            hints.pop(messages.topic, None)
        elif messages.topic not in hints and len(hints) < _MAX_CACHED_TOPICS:
            first_value = next(filter(None, messages.values), b"")
            detected = detect_format(first_value[: self._input_config.limits.message_bytes])
            if detected not in (None, topic.format_name):
                hints[messages.topic] = (
                    f"The topic {messages.topic} is read as {topic.format_name}, but looks like {detected}. "
                    f"Set `input: {{format: {detected}}}` in the config."
                )

    def _validate_rows(self, rows: Rows, reasons: _RejectionReasons) -> Rows:
        """Return the valid `rows`, with NaN for non-finite values. Record the others in `reasons`."""
        name_lengths = np.fromiter(map(len, rows.nodes), np.int64, len(rows))
        max_ahead_us = self._input_config.time.max_ahead_seconds * SECOND_US
        masks = {
            "no_time": rows.event_times_us <= 0,
            "no_node": (name_lengths == 0) | (name_lengths > MAX_NAME_LENGTH),
            "future": is_too_far_ahead(rows.event_times_us, rows.timestamps_us, max_ahead_us),
        }
        is_invalid = np.logical_or.reduce(list(masks.values()))
        if is_invalid.any():
            for reason, mask in masks.items():
                for index in rows.message_indices[mask].tolist():
                    reasons.setdefault(index, reason)
            rows = rows.select_indices(np.flatnonzero(~is_invalid))
        is_finite = np.isfinite(rows.values)
        if not is_finite.all():
            self._counters.missing_values += int(is_finite.size - np.count_nonzero(is_finite))
            rows.values[~is_finite] = np.nan
        return rows
