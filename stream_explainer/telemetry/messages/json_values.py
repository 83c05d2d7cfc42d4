"""The slow, untyped parsing of a JSON message, for messages that a typed decoder has rejected."""

import math
import re
from typing import Any

import msgspec
import numpy as np

from stream_explainer.telemetry.input_config import InputLimits
from stream_explainer.telemetry.messages.base import InvalidMessageError

TYPED_DECODE_ERRORS = (msgspec.DecodeError, UnicodeError, TypeError, RecursionError)
"""The exceptions that a typed decoder raises for a message of another type."""

_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
# LDMS formats floats with printf. The pattern also matches strings, so that their content is not replaced.
_BARE_NON_FINITE = re.compile(rb"(%s)|(?<![a-z])[-+]?(?:nan|inf(?:inity)?)\b" % _STRING, re.I | re.S)
_STRING_PATTERN = re.compile(_STRING, re.S)
_UNTYPED_DECODER = msgspec.json.Decoder(float_hook=float)
_MAX_MAGNITUDE = 10**300
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{]}")] = 1, 1, -1, -1


def parse_object(value: bytes | None, limits: InputLimits) -> dict[str, Any]:
    """Return the JSON object in `value`, with None for a bare `nan` or `inf`.

    Raise `InvalidMessageError` for any other content, and for nesting deeper than `limits.nesting`.
    """
    if not value:
        raise InvalidMessageError("empty")
    if value.count(b"[") + value.count(b"{") > limits.nesting:
        structure = np.frombuffer(_STRING_PATTERN.sub(b"", value), np.uint8)
        if _DEPTH_CHANGE[structure].cumsum(dtype=np.int32).max(initial=0) > limits.nesting:
            raise InvalidMessageError("too_deep")
    try:
        try:
            parsed = _UNTYPED_DECODER.decode(value)
        except msgspec.DecodeError:
            parsed = _UNTYPED_DECODER.decode(_BARE_NON_FINITE.sub(lambda match: match[1] or b"null", value))
    except (msgspec.DecodeError, UnicodeError) as error:
        raise InvalidMessageError("not_json" if is_text(value) else "not_text") from error
    if not isinstance(parsed, dict):
        raise InvalidMessageError("not_a_row")
    return parsed


def get_top_level_keys(value: bytes) -> set[str]:
    """Return the keys of the JSON object in `value`, or an empty set for any other content."""
    try:
        return set(parse_object(value, InputLimits()))
    except InvalidMessageError:
        return set()


def convert_to_number(value: object) -> float:
    """Return `value` if it is a number of magnitude below 1e300, otherwise NaN. Integers stay exact."""
    return value if isinstance(value, int | float) and abs(value) < _MAX_MAGNITUDE else math.nan


def is_text(value: bytes) -> bool:
    """Return whether `value` is valid UTF-8 without a NUL byte."""
    return b"\0" not in value and len(value.decode(errors="ignore").encode()) == len(value)
