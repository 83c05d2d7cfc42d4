"""Fast parsing of JSON messages that differ from an example only in their numbers and strings.

A JSON parser spends its time creating objects for keys and values. A template compares the literal text in
bulk and writes the numbers directly to an array, which is several times faster. A message that does not match
exactly, and any number that is not a short decimal, is left to the parser.
"""

import re
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from stream_explainer.telemetry.input_config import InputLimits
from stream_explainer.telemetry.messages._json_template_kernel import (
    TEXT_COLUMN,
    TemplateMatches,
    TemplatePattern,
    match_messages,
)
from stream_explainer.telemetry.messages.base import InvalidMessageError, compute_residuals
from stream_explainer.telemetry.messages.json_values import convert_to_number, parse_object

__all__ = ["TEXT_COLUMN", "JsonTemplate", "TemplateRows"]

# Matches a key with no group, a string value as group 1, and any other scalar as group 2.
_KEY_OR_SCALAR = re.compile(rb'"(?:[^"\\]|\\.)*+"\s*:|"((?:[^"\\]|\\.)*+)"|([^\s,\[\]{}"]+)', re.S)
_PADDING = bytes(8)


class TemplateRows(NamedTuple):
    """The values of messages with the same keys."""

    message_indices: np.ndarray  # (rows,)
    values: np.ndarray  # (rows, numeric columns)
    residuals: np.ndarray | None  # as in `Rows`
    texts: list[list[str]]  # the cells of each text column


class JsonTemplate:
    """Matches `literals` with a value between each and the next. `columns` is as in `build_from_example`."""

    def __init__(self, literals: Sequence[bytes], columns: Sequence[int]) -> None:
        padded = [literal + bytes(-len(literal) % 8) for literal in literals]
        masks = [b"\xff" * len(literal) + bytes(-len(literal) % 8) for literal in literals]
        self._pattern = TemplatePattern(
            np.frombuffer(b"".join(padded), np.uint64),
            np.frombuffer(b"".join(masks), np.uint64),
            np.cumsum([0, *(len(literal) // 8 for literal in padded)]),
            np.array([len(literal) for literal in literals]),
            np.array(columns, np.int64),
        )
        self._text_count = columns.count(TEXT_COLUMN)
        self._numeric_count = len(columns) - self._text_count
        self._min_message_bytes = sum(map(len, literals)) + self._numeric_count

    @staticmethod
    def build_from_example(example: bytes, columns: Sequence[int]) -> JsonTemplate | None:
        """Return the template of the message `example`, or None if `columns` does not describe it.

        `columns` has, for each scalar value in order, its numeric column or `TEXT_COLUMN`.
        """
        scalars = [match for match in _KEY_OR_SCALAR.finditer(example) if match.lastindex]
        if [match.lastindex == 1 for match in scalars] != [column == TEXT_COLUMN for column in columns]:
            return None
        bounds = [
            0,
            *(bound for match in scalars for bound in match.span(match.lastindex or 0)),
            len(example),
        ]
        return JsonTemplate([example[start:end] for start, end in batched(bounds, 2, strict=True)], columns)

    def parse_messages(self, messages: Sequence[bytes]) -> TemplateRows:
        """Return the rows of those `messages` that match the template."""
        data = np.frombuffer(b"".join([*messages, _PADDING]), np.uint8)
        words = np.ndarray(len(data) - 7, np.uint64, data, strides=(1,))
        offsets = np.zeros(len(messages) + 1, np.int64)
        np.cumsum(np.fromiter(map(len, messages), np.int64, len(messages)), out=offsets[1:])
        max_rows = min(len(messages), len(data) // self._min_message_bytes)
        # Pages of these buffers that are never written are never made resident.
        out = TemplateMatches(
            np.empty(max_rows, np.int64),
            np.empty((max_rows, self._numeric_count)),
            np.empty(len(data), np.uint8),
            np.empty(len(data), np.uint8),
            np.empty(max_rows * self._numeric_count, np.int64),
        )
        row_count, text_bytes, token_bytes, token_count = match_messages(
            self._pattern, data, words, offsets, out
        )
        cells = out.texts[:text_bytes].tobytes().decode().split('"')[:-1]
        texts = [cells[column :: self._text_count] for column in range(self._text_count)]
        rows = TemplateRows(out.message_indices[:row_count], out.values[:row_count], None, texts)
        if not token_count:
            return rows
        return _insert_tokens(rows, out.tokens[: token_bytes - 1].tobytes(), out.token_indices[:token_count])


def _insert_tokens(rows: TemplateRows, tokens: bytes, token_indices: np.ndarray) -> TemplateRows:
    """Parse the comma-separated `tokens`, and write them at `token_indices` of the flattened values."""
    try:
        numbers = list(map(convert_to_number, parse_object(b'{"":[%s]}' % tokens, InputLimits())[""]))
    except InvalidMessageError:  # some token is invalid JSON: leave every row with a token to the parser
        retained = np.setdiff1d(np.arange(len(rows.message_indices)), token_indices // rows.values.shape[1])
        texts = [[column[row] for row in retained.tolist()] for column in rows.texts]
        return TemplateRows(rows.message_indices[retained], rows.values[retained], None, texts)
    token_values = np.array([numbers], float)
    rows.values.put(token_indices, token_values)
    if (token_residuals := compute_residuals(token_values, lambda row: numbers)) is None:
        return rows
    residuals = np.zeros(rows.values.shape, token_residuals.dtype)
    residuals.put(token_indices, token_residuals)
    return rows._replace(residuals=residuals)
