"""Conversion of Telegraf's points, from either serializer, into rows.

Nearly all points of a measurement have the same fields, so each list of fields gets a typed decoder.
"""

import struct
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from stream_explainer.jobs.job_codes import encode_job_ids
from stream_explainer.telemetry.batch import Messages, Rows
from stream_explainer.telemetry.column_layout import (
    MAX_NAME_LENGTH,
    convert_to_epoch_us,
    extract_job_codes,
    find_job_column,
    is_metric_column,
)
from stream_explainer.telemetry.messages.base import (
    DecoderConfig,
    InvalidMessageError,
    RejectCallback,
    compute_residuals,
)
from stream_explainer.telemetry.messages.json_values import (
    TYPED_DECODE_ERRORS,
    convert_to_number,
    parse_object,
)
from stream_explainer.telemetry.messages.tags import SeriesIdentity
from stream_explainer.telemetry.name_resolution import build_metric_name

_MAX_CACHED_FIELD_SETS = 1024
_MAX_FIELD_SETS_PER_MEASUREMENT = 3


class _FieldSet:
    """One list of numeric field `keys`. `text_job_key` is the string field that holds the job id, if any."""

    def __init__(self, keys: tuple[str, ...], text_job_key: str | None, config: DecoderConfig) -> None:
        self.keys, self.text_job_key = keys, text_job_key
        self.job_index = find_job_column(keys, config.fields)
        self.pack_values = struct.Struct(f"{len(keys)}d").pack
        self.metric_names = [
            key if is_metric_column(key) and index != self.job_index else "" for index, key in enumerate(keys)
        ]
        self.decode_json: Any = None
        with suppress(ValueError):  # msgspec rejects a key that needs escaping
            names = {f"f{index}": key for index, key in enumerate(keys)}
            fields = [(name, float) for name in names]
            typed = msgspec.defstruct("Fields", fields, rename=names, forbid_unknown_fields=True, gc=False)
            self.decode_json = msgspec.json.Decoder(typed).decode


type PackedFields = tuple[str, _FieldSet, bytes, Any]
"""A measurement, its field set, the values packed as float64, and the original fields (JSON or a dict)."""

type ParsedPoint = tuple[SeriesIdentity, PackedFields, float]
"""A point's identity, its fields, and its epoch time in any unit."""


class PointAccumulator:
    """Groups the points of one topic by sampler, device and field set."""

    def __init__(self, config: DecoderConfig) -> None:
        self._config = config
        self._get_field_set = lru_cache(_MAX_CACHED_FIELD_SETS)(partial(_FieldSet, config=config))
        self._get_recent_field_sets = lru_cache(_MAX_CACHED_FIELD_SETS)(lambda measurement: list[_FieldSet]())
        self._get_column_names = lru_cache(4 * _MAX_CACHED_FIELD_SETS)(_build_column_names)

    def pack_json_fields(self, measurement: str, fields: bytes | msgspec.Raw) -> PackedFields | None:
        """Pack `fields` if it is a JSON object of numbers with keys recently seen in `measurement`."""
        for field_set in self._get_recent_field_sets(measurement[:MAX_NAME_LENGTH]):
            try:
                values = field_set.pack_values(*astuple(field_set.decode_json(fields)))
            except TYPED_DECODE_ERRORS:
                continue
            return measurement, field_set, values, fields
        return None

    def pack_fields(self, measurement: str, fields: Mapping[str, object]) -> PackedFields:
        """Pack the numeric `fields` of `measurement`. Raise `InvalidMessageError` if they exceed a limit."""
        keys = tuple(key for key, value in fields.items() if not isinstance(value, str))
        if len(fields) > self._config.limits.metrics_per_row:
            raise InvalidMessageError("too_many_metrics")
        if not measurement or max(map(len, (measurement, *keys))) > MAX_NAME_LENGTH:
            raise InvalidMessageError("bad_names")
        text_keys = [
            key for key, value in fields.items() if isinstance(value, str) and len(key) <= MAX_NAME_LENGTH
        ]
        job_index = find_job_column(text_keys, self._config.fields)
        field_set = self._get_field_set(keys, None if job_index is None else text_keys[job_index])
        recent = self._get_recent_field_sets(measurement)
        if field_set.decode_json and field_set not in recent and len(keys) == len(fields):
            recent[:] = [field_set, *recent[: _MAX_FIELD_SETS_PER_MEASUREMENT - 1]]
        values = field_set.pack_values(*(convert_to_number(fields[key]) for key in keys))
        return measurement, field_set, values, fields

    def collect_rows(
        self,
        messages: Messages,
        parse_message: Callable[[bytes], list[ParsedPoint]],
        reject_message: RejectCallback,
    ) -> Iterator[Rows]:
        """Return the rows of `messages`. One for which `parse_message` raises goes to `reject_message`."""
        groups: defaultdict[tuple[str, str, _FieldSet], list[tuple[Any, ...]]] = defaultdict(list)
        configured_sampler = self._config.topic_config.sampler
        for index, value in enumerate(messages.values):
            try:
                points = parse_message(value or b"")
            except InvalidMessageError as error:
                reject_message(index, str(error))
                continue
            for series, (measurement, field_set, values, fields), time in points:
                if values:
                    sampler = configured_sampler or series.sampler or measurement
                    groups[sampler, series.device_suffix, field_set].append(
                        (index, series.node, series.job_id, time, values, fields)
                    )
        return (self._build_block(*key, points, messages) for key, points in groups.items())

    def _build_block(
        self, sampler: str, device_suffix: str, field_set: _FieldSet, points: list[Any], messages: Messages
    ) -> Rows:
        indices, nodes, tag_job_ids, times, packed_values, original_fields = zip(*points, strict=True)
        values = np.frombuffer(bytearray().join(packed_values)).reshape(len(points), -1)

        def get_exact_row(row: int) -> list[object]:
            fields = original_fields[row]
            parsed = fields if isinstance(fields, dict) else parse_object(bytes(fields), self._config.limits)
            return [parsed[key] for key in field_set.keys]

        residuals = compute_residuals(values, get_exact_row)
        if field_set.text_job_key:
            field_jobs = encode_job_ids([fields[field_set.text_job_key] for fields in original_fields])
        else:
            field_jobs = extract_job_codes(values, residuals, field_set.job_index)
        message_indices = np.array(indices)
        return Rows(
            self._get_column_names(sampler, device_suffix, field_set),
            values,
            np.array(nodes, object),
            convert_to_epoch_us(np.array(times, np.float64)),
            messages.timestamps_us[message_indices],
            np.maximum(encode_job_ids(tag_job_ids), field_jobs),
            message_indices,
            residuals,
        )


def _build_column_names(sampler: str, device_suffix: str, field_set: _FieldSet) -> tuple[str, ...]:
    return tuple(name and build_metric_name(name, device_suffix, sampler) for name in field_set.metric_names)
