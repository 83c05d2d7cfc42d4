"""The JSON of prometheus-kafka-adapter: one sample per message, with its value as a string."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Annotated, Any

import msgspec
import numpy as np

from stream_explainer.jobs.job_codes import encode_job_ids
from stream_explainer.telemetry.batch import Messages, Rows
from stream_explainer.telemetry.column_layout import (
    MAX_NAME_LENGTH,
    convert_to_epoch_us,
    is_metric_column,
    parse_timestamp_us,
)
from stream_explainer.telemetry.messages.base import (
    DecoderConfig,
    InvalidMessageError,
    MessageFormat,
    RejectCallback,
    compute_residuals,
)
from stream_explainer.telemetry.messages.json_values import (
    TYPED_DECODE_ERRORS,
    convert_to_number,
    get_top_level_keys,
    parse_object,
)
from stream_explainer.telemetry.messages.tags import SeriesIdentity, TagParser
from stream_explainer.telemetry.name_resolution import build_metric_name


class _PrometheusSample(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
    value: str | int | float | None
    labels: dict[str, str] = {}
    timestamp: Annotated[str, msgspec.Meta(max_length=100)] | float = 0


_decode_sample = msgspec.json.Decoder(_PrometheusSample).decode


class PrometheusJsonFormat(MessageFormat):
    """The `prometheus-json` format."""

    default_topic = "metrics"

    def __init__(self, config: DecoderConfig) -> None:
        self._config = config
        self._tag_parser = TagParser(config)
        self._parse_time_us = lru_cache(4096)(
            partial(parse_timestamp_us, time_format=config.fields.time_format)
        )

    @staticmethod
    def matches_message(value: bytes) -> bool:
        return get_top_level_keys(value) >= {"name", "value", "labels"}

    def decode_messages(self, messages: Messages, reject_message: RejectCallback) -> Iterator[Rows]:
        groups: defaultdict[tuple[str, str, str], list[tuple[Any, ...]]] = defaultdict(list)
        series_by_labels: dict[tuple[object, ...], SeriesIdentity] = {}
        for index, value in enumerate(messages.values):
            try:
                try:
                    sample = _decode_sample(value)  # type: ignore[arg-type]
                except TYPED_DECODE_ERRORS:
                    sample = self._parse_untyped_message(value)
                labels = sample.labels
                labels.pop("__name__", None)
                if not (series := series_by_labels.get(key := (*labels, *labels.values()))):
                    series = series_by_labels[key] = self._tag_parser.parse_tags(labels)
            except InvalidMessageError as error:
                reject_message(index, str(error))
                continue
            time = sample.timestamp
            epoch_time = self._parse_time_us(time) if type(time) is str else time
            groups[sample.name, series.device_suffix, series.sampler].append(
                (index, series.node, series.job_id, epoch_time, sample.value)
            )
        return (self._build_block(*key, samples, messages) for key, samples in groups.items())

    def _parse_untyped_message(self, value: bytes | None) -> _PrometheusSample:
        parsed = parse_object(value, self._config.limits)
        known_fields = {key: parsed[key] for key in _PrometheusSample.__struct_fields__ & parsed.keys()}
        try:
            return msgspec.convert(known_fields, _PrometheusSample)
        except msgspec.ValidationError as error:
            raise InvalidMessageError("not_a_row") from error

    def _build_block(
        self, name: str, device_suffix: str, sampler: str, samples: list[Any], messages: Messages
    ) -> Rows:
        indices, nodes, job_ids, times, raw_values = zip(*samples, strict=True)
        try:
            values = np.array(raw_values, np.float64)[:, None]
        except ValueError, OverflowError:
            values = np.array(list(map(_parse_exact_value, raw_values)), np.float64)[:, None]
        message_indices = np.array(indices)
        sampler = self._config.topic_config.sampler or sampler or self._config.sampler
        return Rows(
            (build_metric_name(name, device_suffix, sampler) if is_metric_column(name) else "",),
            values,
            np.array(nodes, object),
            convert_to_epoch_us(np.array(times, np.float64)),
            messages.timestamps_us[message_indices],
            encode_job_ids(job_ids),
            message_indices,
            compute_residuals(values, lambda row: [_parse_exact_value(raw_values[row])]),
        )


def _parse_exact_value(value: object) -> float:
    """Return a sample's `value` as an exact int or a float, or NaN if it is not a number."""
    try:
        if isinstance(value, str):
            value = int(value) if value.isdecimal() else float(value)
    except ValueError:
        return math.nan
    return convert_to_number(value)
