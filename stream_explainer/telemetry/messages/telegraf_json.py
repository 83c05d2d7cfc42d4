"""Telegraf's `json` serializer: one point per message, one per line, or a batch under `metrics`."""

from collections.abc import Iterator
from typing import Any

import msgspec

from stream_explainer.telemetry.batch import Messages, Rows
from stream_explainer.telemetry.column_layout import parse_timestamp_us
from stream_explainer.telemetry.messages.base import (
    DecoderConfig,
    InvalidMessageError,
    MessageFormat,
    RejectCallback,
)
from stream_explainer.telemetry.messages.json_values import (
    TYPED_DECODE_ERRORS,
    convert_to_number,
    get_top_level_keys,
    parse_object,
)
from stream_explainer.telemetry.messages.tags import TagParser
from stream_explainer.telemetry.messages.telegraf_points import ParsedPoint, PointAccumulator


class _TelegrafPoint(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    name: str
    tags: dict[str, str]
    fields: msgspec.Raw
    timestamp: float | str


class _TelegrafBatch(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    metrics: list[_TelegrafPoint]


_decode_point = msgspec.json.Decoder(_TelegrafPoint).decode
_decode_batch = msgspec.json.Decoder(_TelegrafBatch).decode


class TelegrafJsonFormat(MessageFormat):
    """The `telegraf-json` format."""

    default_topic = "telegraf"

    def __init__(self, config: DecoderConfig) -> None:
        self._limits, self._time_format = config.limits, config.fields.time_format
        self._tag_parser, self._accumulator = TagParser(config), PointAccumulator(config)

    @staticmethod
    def matches_message(value: bytes) -> bool:
        keys = get_top_level_keys(value) or get_top_level_keys(value.partition(b"\n")[0])
        return keys == {"metrics"} or keys >= {"name", "fields"}

    def decode_messages(self, messages: Messages, reject_message: RejectCallback) -> Iterator[Rows]:
        return self._accumulator.collect_rows(messages, self._parse_message, reject_message)

    def _parse_message(self, value: bytes) -> list[ParsedPoint]:
        return self._parse_typed_message(value) or self._parse_untyped_message(value)

    def _parse_typed_message(self, value: bytes) -> list[ParsedPoint]:
        """Return the points of the message `value`, or none if a typed decoder rejects it."""
        try:
            is_batch = value.startswith(b'{"metrics"')
            points = _decode_batch(value).metrics if is_batch else [_decode_point(value)]
        except TYPED_DECODE_ERRORS:
            return []
        return [
            (
                self._tag_parser.parse_tags(point.tags),
                self._accumulator.pack_json_fields(point.name, point.fields)
                or self._accumulator.pack_fields(point.name, parse_object(bytes(point.fields), self._limits)),
                self._parse_epoch_time(point.timestamp),
            )
            for point in points
        ]

    def _parse_untyped_message(self, value: bytes) -> list[ParsedPoint]:
        if b"}\n{" in value:
            return [point for line in value.split(b"\n") if line for point in self._parse_message(line)]
        message = parse_object(value, self._limits)
        points = message.get("metrics", [message])
        if not (isinstance(points, list) and points):
            raise InvalidMessageError("not_a_row")
        return list(map(self._convert_point, points))

    def _convert_point(self, point: Any) -> ParsedPoint:
        match point:
            case {"name": str(name), "fields": dict(fields)} if isinstance(point.get("tags", {}), dict):
                tags = {key: str(value) for key, value in point.get("tags", {}).items()}
                return (
                    self._tag_parser.parse_tags(tags),
                    self._accumulator.pack_fields(name, fields),
                    self._parse_epoch_time(point.get("timestamp")),
                )
        raise InvalidMessageError("not_a_row")

    def _parse_epoch_time(self, time: object) -> float:
        return (
            parse_timestamp_us(time, self._time_format) if isinstance(time, str) else convert_to_number(time)
        )
