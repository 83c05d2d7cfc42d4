"""The Avro of LDMS's store_avro_kafka: a zero byte, a 4-byte schema id, then one flat record."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stream_explainer.telemetry.batch import Messages, Rows
from stream_explainer.telemetry.column_layout import ColumnLayout
from stream_explainer.telemetry.messages import _avro_kernel as kernel
from stream_explainer.telemetry.messages.base import DecoderConfig, MessageFormat, RejectCallback
from stream_explainer.telemetry.messages.json_values import TYPED_DECODE_ERRORS

_TYPE_CODES = {
    "int": kernel.SIGNED,
    "long": kernel.SIGNED,
    "float": kernel.FLOAT,
    "double": kernel.DOUBLE,
    "boolean": kernel.BOOLEAN,
    "string": kernel.STRING,
}
_DISK_FIELDS = (
    "(?:reads|writes)_(?:comp|merg)|sect_(?:read|written)|time_(?:read|write|ios)"
    "|ios_in_progress|weighted_time"
)
_NETWORK_FIELDS = "[rt]x_(?:bytes|packets|errs|drop|fifo|frame|compressed|multicast|colls|carrier)"
# Avro names have `_` for all punctuation. These substitutions restore the names of known samplers.
_NAME_SUBSTITUTIONS = {
    "meminfo": [(r"^(\w+)_(anon|file)_$", r"\1(\2)")],
    "procnetdev": [(rf"^({_NETWORK_FIELDS})_", r"\1#")],
    "procdiskstats": [
        (r"^disk_(byte_(?:read|written))_", r"disk.\1#"),
        (rf"^({_DISK_FIELDS})_", r"\1#"),
        ("#rate_", ".rate#"),
    ],
}
_CACHE_SIZE = 64


class _AvroField(msgspec.Struct):
    name: str
    type: Any


class _AvroSchema(msgspec.Struct):
    fields: list[_AvroField]


class _AvroRecordParser:
    """Parses the records of one schema.

    The constructor raises ValueError unless every field is a number, an array of numbers or a string.
    """

    def __init__(self, schema: str, config: DecoderConfig) -> None:
        fields = msgspec.json.decode(schema, type=_AvroSchema).fields
        self._config = config
        self._fields = np.array([_encode_field_type(field.type) for field in fields], kernel.FIELD_DTYPE)
        names = [_restore_punctuation(field.name, config.sampler) for field in fields]
        types = list(zip(names, self._fields.tolist(), strict=True))
        self._text_names = [name for name, (code, _, _) in types if code == kernel.STRING]
        self._numeric_fields = [
            (name, is_array) for name, (code, is_array, _) in types if code != kernel.STRING
        ]
        self._get_layout = lru_cache(_CACHE_SIZE)(self._build_layout)

    def parse_messages(
        self, message_indices: np.ndarray, messages: Messages, reject_message: RejectCallback
    ) -> Iterator[Rows]:
        """Yield the rows of the `messages` at `message_indices`, and reject the invalid ones."""
        records: list[Any] = [messages.values[index] for index in message_indices.tolist()]
        data = b"".join([*records, bytes(kernel.PADDING_BYTES)])
        flat_values, flat_residuals = np.empty(len(data)), np.empty(len(data), np.int16)
        first_indices = np.empty(len(records), np.int64)
        array_lengths = np.zeros((len(records), self._fields["is_array"].sum()), np.int64)
        string_spans = np.zeros((len(records), len(self._text_names), 2), np.int64)
        kernel.parse_records(
            np.frombuffer(data, np.uint8),
            np.fromiter(map(len, records), np.int64, len(records)).cumsum(),
            self._fields,
            flat_values,
            flat_residuals,
            first_indices,
            array_lengths,
            string_spans,
        )
        for index in message_indices[first_indices < 0].tolist():
            reject_message(index, "not_avro")
        for group in _group_by_array_lengths(array_lengths, np.flatnonzero(first_indices >= 0)):
            group_indices, lengths = message_indices[group], array_lengths[group[0]]
            column_count = len(self._numeric_fields) + int((lengths - 1).sum())
            if column_count > self._config.limits.metrics_per_row:
                for index in group_indices.tolist():
                    reject_message(index, "too_many_metrics")
                continue
            values = sliding_window_view(flat_values, column_count)[first_indices[group]]
            residuals = sliding_window_view(flat_residuals, column_count)[first_indices[group]]
            texts = {
                name: [
                    data[start:end].decode(errors="replace")
                    for start, end in string_spans[group, column].tolist()
                ]
                for column, name in enumerate(self._text_names)
            }
            yield from self._get_layout(tuple(lengths.tolist())).build_rows(
                values,
                residuals if residuals.any() else None,
                texts,
                group_indices,
                messages.timestamps_us[group_indices],
                self._config.node_name_resolver,
            )

    def _build_layout(self, array_lengths: Sequence[int]) -> ColumnLayout:
        lengths = iter(array_lengths)
        numeric_names = [
            f"{name}{index}"
            for name, is_array in self._numeric_fields
            for index in (range(next(lengths)) if is_array else [""])
        ]
        return ColumnLayout(self._config.sampler, numeric_names, self._text_names, self._config.fields)


class LdmsAvroFormat(MessageFormat):
    """The `ldms-avro` format. `prepare_batch` looks up the schemas."""

    def __init__(self, config: DecoderConfig) -> None:
        self._config = config
        self._get_parser = lru_cache(_CACHE_SIZE)(self._create_parser)
        self._schemas_by_header: dict[bytes, str | None] = {}

    @staticmethod
    def matches_message(value: bytes) -> bool:
        return len(value) > kernel.HEADER_BYTES and value[0] == 0 and value[1] < 128

    def prepare_batch(self, parts: Sequence[Messages]) -> None:
        headers = {value[: kernel.HEADER_BYTES] for part in parts for value in part.values if value}
        self._schemas_by_header = {
            header: self._config.lookup_avro_schema(int.from_bytes(header))
            for header in headers
            if self.matches_message(header + b"\0")
        }

    def decode_messages(self, messages: Messages, reject_message: RejectCallback) -> Iterator[Rows]:
        indices_by_header: defaultdict[bytes, list[int]] = defaultdict(list)
        for index, value in enumerate(messages.values):
            indices_by_header[(value or b"")[: kernel.HEADER_BYTES]].append(index)
        for header, indices in indices_by_header.items():
            schema = self._schemas_by_header.get(header)
            if schema and (parser := self._get_parser(schema)):
                yield from parser.parse_messages(np.array(indices), messages, reject_message)
                continue
            if header in self._schemas_by_header:
                reason = "unsupported_schema" if schema else "unknown_schema"
            else:
                reason = "not_avro" if header else "empty"
            for index in indices:
                reject_message(index, reason)

    def _create_parser(self, schema: str) -> _AvroRecordParser | None:
        try:
            return _AvroRecordParser(schema, self._config)
        except (ValueError, *TYPED_DECODE_ERRORS):
            return None


def _encode_field_type(
    avro_type: Any, is_array: bool = False, null_branch: int = -1
) -> tuple[int, bool, int]:
    """Return `avro_type` as an element of `kernel.FIELD_DTYPE`."""
    is_outermost = not is_array and null_branch < 0
    match avro_type:
        case ["null", other] | [other, "null"] if is_outermost:
            return _encode_field_type(other, null_branch=avro_type.index("null"))
        case {"type": "array", "items": items} if is_outermost:
            return _encode_field_type(items, is_array=True)
        case {"type": "long", "logicalType": "unsigned-long"}:
            return kernel.UNSIGNED, is_array, null_branch
        case {"type": str(name)} | str(name) if name in _TYPE_CODES and not (is_array and name == "string"):
            return _TYPE_CODES[name], is_array, null_branch
    raise ValueError(f"a field's type must be a number, an array of numbers or a string, got {avro_type!r}")


def _restore_punctuation(name: str, sampler: str) -> str:
    for pattern, replacement in _NAME_SUBSTITUTIONS.get(sampler, ()):
        name = re.sub(pattern, replacement, name)
    return name


def _group_by_array_lengths(array_lengths: np.ndarray, rows: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the subsets of the indices `rows` that have equal rows in `array_lengths`."""
    while len(rows):
        is_equal = (array_lengths[rows] == array_lengths[rows[0]]).all(axis=1)
        yield rows[is_equal]
        rows = rows[~is_equal]
