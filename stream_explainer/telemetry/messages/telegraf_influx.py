"""InfluxDB's line protocol, Telegraf's default: `mem,host=cn01 free=12i,used=3.5 1800000000000000000`.

A line's series key is its measurement and tags: the text before the first unescaped space.
"""

import re
from collections.abc import Iterator
from functools import lru_cache

from stream_explainer.telemetry.batch import Messages, Rows
from stream_explainer.telemetry.messages.base import (
    DecoderConfig,
    InvalidMessageError,
    MessageFormat,
    RejectCallback,
)
from stream_explainer.telemetry.messages.json_values import is_text
from stream_explainer.telemetry.messages.tags import SeriesIdentity, TagParser
from stream_explainer.telemetry.messages.telegraf_points import ParsedPoint, PointAccumulator

_NAME = r"(?:[^\\,= \n]++|\\[^\n])++"
_TAG = re.compile(rf",({_NAME})=((?:[^\\, \n]++|\\[^\n])*+)")
_SERIES_KEY = re.compile(rf"((?:[^\\, \n]++|\\[^\n])++)((?:{_TAG.pattern})*+)")
_FIELD = re.compile(rf'({_NAME})=("(?:[^"\\]++|\\.)*+"|[^", \r\n]++)', re.DOTALL)
_LINE = re.compile(
    rf"\s*+(?:#[^\n]*+|(?P<key>{_SERIES_KEY.pattern}) ++(?P<fields>{_FIELD.pattern}(?:,{_FIELD.pattern})*+)"
    r"(?: ++(?P<time>-?[0-9]{1,19}))?)[ \r]*+(?:\n\s*+|\Z)",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\([,= ])")
_INTEGER = re.compile(r"-?[0-9]{1,20}[iu]?")
_BOOLEANS = {"t": 1, "true": 1, "f": 0, "false": 0}
_MAX_CACHED_KEYS = 2**16
_MAX_CACHED_KEY_BYTES = 512


class TelegrafInfluxFormat(MessageFormat):
    """The `telegraf-influx` format."""

    default_topic = "telegraf"

    def __init__(self, config: DecoderConfig) -> None:
        self._tag_parser, self._accumulator = TagParser(config), PointAccumulator(config)
        self._get_series = lru_cache(_MAX_CACHED_KEYS)(self._parse_series_key)

    @staticmethod
    def matches_message(value: bytes) -> bool:
        line = _LINE.match(value.decode(errors="replace"))
        return bool(line and line["key"]) and not value.startswith(b"{")

    def decode_messages(self, messages: Messages, reject_message: RejectCallback) -> Iterator[Rows]:
        return self._accumulator.collect_rows(messages, self._parse_message, reject_message)

    def _parse_message(self, value: bytes) -> list[ParsedPoint]:
        if b'"' in value or b"\\" in value:
            points = self._parse_with_regex(value)
        else:
            points = [point for line in value.split(b"\n") if line for point in self._parse_simple_line(line)]
        if not points:
            raise InvalidMessageError("empty")
        return points

    def _parse_simple_line(self, line: bytes) -> list[ParsedPoint]:
        """Parse a `line` without quotes or escapes, by rewriting its fields as JSON for a typed decoder."""
        parts = line.split(b" ")
        if (
            len(parts) == 3
            and len(parts[0]) < _MAX_CACHED_KEY_BYTES
            and len(parts[2]) < 20
            and parts[2].isdigit()
            and (key := self._get_series(parts[0]))
        ):
            fields = (parts[1] + b",").replace(b"i,", b",").replace(b"u,", b",")[:-1]
            fields_json = b'{"%b}' % fields.replace(b",", b',"').replace(b"=", b'":')
            if packed := self._accumulator.pack_json_fields(key[0], fields_json):
                return [(key[1], packed, int(parts[2]))]
        return self._parse_with_regex(line)

    def _parse_with_regex(self, value: bytes) -> list[ParsedPoint]:
        if not is_text(value):
            raise InvalidMessageError("not_text")
        text, points, offset = value.decode().rstrip(), [], 0
        while offset < len(text):
            if not (line := _LINE.match(text, offset)):
                raise InvalidMessageError("bad_line")
            offset = line.end()
            if line["key"] and (key := self._parse_series_key(line["key"].encode())):
                measurement, series = key
                fields = {
                    _unescape_name(name): _parse_field_value(field_text)
                    for name, field_text in _FIELD.findall(line["fields"])
                }
                packed = self._accumulator.pack_fields(measurement, fields)
                points.append((series, packed, float(line["time"] or 0)))
        return points

    def _parse_series_key(self, key: bytes) -> tuple[str, SeriesIdentity] | None:
        """Return the measurement and the identity in `key`, or None if it is malformed."""
        match = _SERIES_KEY.fullmatch(key.decode()) if is_text(key) else None
        if not match:
            return None
        tags = {_unescape_name(name): _unescape_name(value) for name, value in _TAG.findall(match[2])}
        return _unescape_name(match[1]), self._tag_parser.parse_tags(tags)


def _unescape_name(text: str) -> str:
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text


def _parse_field_value(text: str) -> object:
    if text[0] == '"':
        return text[1:-1]
    if _INTEGER.fullmatch(text):
        return int(text.rstrip("iu"))
    try:
        return _BOOLEANS[text.lower()] if text[0] in "tTfF" else float(text)
    except KeyError, ValueError:
        raise InvalidMessageError("bad_line") from None
