"""The JSON rows of LDMS's store_kafka.

Nearly all rows of a topic have the same keys, so the first row with each signature is parsed and becomes a
template for the rest. A row that matches no template is parsed too, and gives the same numbers.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import count
from typing import Any, cast

import numpy as np

from stream_explainer.telemetry.batch import Messages, Rows
from stream_explainer.telemetry.column_layout import MAX_NAME_LENGTH, ColumnLayout
from stream_explainer.telemetry.messages.base import (
    DecoderConfig,
    InvalidMessageError,
    MessageFormat,
    RejectCallback,
    compute_residuals,
)
from stream_explainer.telemetry.messages.json_template import TEXT_COLUMN, JsonTemplate, TemplateRows
from stream_explainer.telemetry.messages.json_values import (
    convert_to_number,
    get_top_level_keys,
    parse_object,
)

_SCALAR_COLUMN = -2
_MAX_CACHED_SIGNATURES = 64
_MAX_TEMPLATES_PER_BATCH = 8  # each costs one pass over the remaining messages

type _Signature = tuple[tuple[str, int], ...]
"""Each key of a row with _SCALAR_COLUMN, TEXT_COLUMN or the length of its array."""


class _JsonRowParser:
    """Parses the rows that have one signature."""

    def __init__(self, signature: _Signature, config: DecoderConfig) -> None:
        self._template: JsonTemplate | None = None
        self._signature, self._node_name_resolver = signature, config.node_name_resolver
        self._text_names = [key for key, kind in signature if kind == TEXT_COLUMN]
        numeric_names = [
            name
            for key, kind in signature
            for name in ([key] if kind == _SCALAR_COLUMN else (f"{key}{index}" for index in range(kind)))
        ]
        self._layout = ColumnLayout(config.sampler, numeric_names, self._text_names, config.fields)

    def match_template(self, values: Sequence[bytes], first_row: dict[str, Any]) -> TemplateRows | None:
        """Return the rows of the messages `values` that match the template, or None if none does.

        `first_row` is `values[0]` parsed. It becomes the template if the current one matches neither it nor
        half of `values`.
        """
        rows = self._template and self._template.parse_messages(values)
        if not rows or (2 * len(rows.message_indices) < len(values) and 0 not in rows.message_indices[:1]):
            self._template = self._build_template(values[0], first_row)
            rows = self._template and self._template.parse_messages(values)
        return rows if rows and len(rows.message_indices) else None

    def convert_objects(self, objects: dict[int, dict[str, Any]]) -> TemplateRows:
        """Return the rows of `objects`, which are parsed messages by their index."""
        exact_rows = [list(map(convert_to_number, _flatten_non_strings(row))) for row in objects.values()]
        values = np.array(exact_rows, float)
        texts = [[row[key] for row in objects.values()] for key in self._text_names]
        residuals = compute_residuals(values, exact_rows.__getitem__)
        return TemplateRows(np.fromiter(objects, np.int64), values, residuals, texts)

    def build_rows(self, rows: TemplateRows, timestamps_us: np.ndarray) -> Iterator[Rows]:
        """Yield `rows` as blocks. `timestamps_us` has the record timestamp of every message."""
        indices, values, residuals, text_columns = rows
        texts = dict(zip(self._text_names, text_columns, strict=True))
        return self._layout.build_rows(
            values, residuals, texts, indices, timestamps_us[indices], self._node_name_resolver
        )

    def _build_template(self, value: bytes, row: dict[str, Any]) -> JsonTemplate | None:
        if any(isinstance(item, dict | list) for item in _flatten_non_strings(row)):
            return None
        numeric_columns = count()
        columns = [
            TEXT_COLUMN if kind == TEXT_COLUMN else next(numeric_columns)
            for _, kind in self._signature
            for _ in range(1 if kind < 0 else kind)
        ]
        return JsonTemplate.build_from_example(value, columns)


class LdmsJsonFormat(MessageFormat):
    """The `ldms-json` format."""

    def __init__(self, config: DecoderConfig) -> None:
        self._limits = config.limits
        self._get_parser = lru_cache(_MAX_CACHED_SIGNATURES)(partial(_JsonRowParser, config=config))

    @staticmethod
    def matches_message(value: bytes) -> bool:
        return get_top_level_keys(value) >= {"timestamp", "component_id"}

    def decode_messages(self, messages: Messages, reject_message: RejectCallback) -> Iterator[Rows]:
        values = messages.values if all(messages.values) else [value or b"" for value in messages.values]
        pending = np.arange(len(values))
        tried_parsers: set[_JsonRowParser] = set()
        unmatched: dict[_JsonRowParser, dict[int, dict[str, Any]]] = {}
        while len(pending):
            index = int(pending[0])
            try:
                row = parse_object(values[index], self._limits)
                parser = self._get_parser(self._compute_signature(row))
            except InvalidMessageError as error:
                reject_message(index, str(error))
                pending = pending[1:]
                continue
            if parser not in tried_parsers and len(tried_parsers) < _MAX_TEMPLATES_PER_BATCH:
                tried_parsers.add(parser)
                is_first = len(pending) == len(values)
                pending_values = values if is_first else list(map(values.__getitem__, pending.tolist()))
                if matched := parser.match_template(cast(Sequence[bytes], pending_values), row):
                    rows = matched._replace(message_indices=pending[matched.message_indices])
                    yield from parser.build_rows(rows, messages.timestamps_us)
                    pending = np.delete(pending, matched.message_indices)
                    continue
            unmatched.setdefault(parser, {})[index] = row
            pending = pending[1:]
        for parser, objects in unmatched.items():
            yield from parser.build_rows(parser.convert_objects(objects), messages.timestamps_us)

    def _compute_signature(self, row: dict[str, Any]) -> _Signature:
        signature = tuple(
            (
                key,
                len(value)
                if isinstance(value, list)
                else (TEXT_COLUMN if isinstance(value, str) else _SCALAR_COLUMN),
            )
            for key, value in row.items()
        )
        if sum(max(kind, 1) for _, kind in signature) > self._limits.metrics_per_row:
            raise InvalidMessageError("too_many_metrics")
        if not any(kind == _SCALAR_COLUMN for _, kind in signature):
            raise InvalidMessageError("no_time")
        if max(map(len, row)) > MAX_NAME_LENGTH:
            raise InvalidMessageError("bad_names")
        return signature


def _flatten_non_strings(row: dict[str, Any]) -> list[Any]:
    """Return the values of the numeric columns of `row`, in order, with arrays expanded."""
    return [
        item
        for value in row.values()
        if not isinstance(value, str)
        for item in (value if isinstance(value, list) else [value])
    ]
