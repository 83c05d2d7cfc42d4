"""Decoding of text messages from a topic, and the event that is published for each."""

import hashlib
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

_TEXT_FIELDS = ("text", "message")
_NODE_FIELDS = ("node", "host", "hostname")
_MAX_HOSTNAME_LENGTH = 253
_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


class TextMessage(NamedTuple):
    """A decoded input text. `id` is a hash of the record's timestamp and value."""

    timestamp_us: int
    id: str
    text: str
    node: str | None


class TextEvent(msgspec.Struct, frozen=True, kw_only=True):
    """A classified text. Consumers should ignore unknown fields and drop duplicate ids."""

    schema: int = 1
    id: str
    time: datetime
    node: str | None
    model: str
    text: str
    label: str | None
    margin: float
    pertinent_positives: list[str]
    pertinent_negatives: dict[str, list[str]]
    no_explanation: str | None


def decode_text_message(value: bytes, timestamp_us: int, field: str | None = None) -> TextMessage | str:
    """Decode a record's `value` as a JSON object, or else as plain text. A str is the rejection reason.

    `field` is the JSON key of the text. The default is the first of `text` and `message` that is present.

    >>> decode_text_message(b'{"host": "cn01", "message": "fan failed"}', 0)[2:]
    ('fan failed', 'cn01')
    >>> decode_text_message(b'{"host": "cn01"}', 0)
    'no_text'
    """
    try:
        text, node = value.decode("utf-8-sig").strip(), None
    except UnicodeError:
        return "not_text"
    if text.startswith("{") and (fields := _parse_json_object(text)) is not None:
        if (field_text := _get_first_string(fields, (field,) if field else _TEXT_FIELDS)) is None:
            return "no_text"
        text = field_text.strip()
        node = (_get_first_string(fields, _NODE_FIELDS) or "")[:_MAX_HOSTNAME_LENGTH] or None
    if not text:
        return "empty"
    message_id = hashlib.sha256(b"%d %b" % (timestamp_us, value)).hexdigest()[:24]
    return TextMessage(timestamp_us, message_id, text, node)


def _parse_json_object(text: str) -> dict[str, Any] | None:
    try:
        return _decode_object(text)
    except msgspec.DecodeError, RecursionError:  # such as the Linux kernel's "{1}[Hardware Error]: ..."
        return None


def _get_first_string(fields: dict[str, Any], names: tuple[str, ...]) -> str | None:
    return next((fields[name] for name in names if isinstance(fields.get(name), str)), None)
