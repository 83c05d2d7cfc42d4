"""Windows built upstream: `{"node": "cn01", "start": 1800000000, "metrics": {"MemFree::meminfo": [1, 2]}}`.

They are converted to rows, so they get the same rates, gap filling and predictions as any other input.
"""

import struct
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
    split_by_sampler,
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
from stream_explainer.telemetry.name_resolution import build_metric_name
from stream_explainer.time_conversion import SECOND_US

_Name = Annotated[str, msgspec.Meta(max_length=MAX_NAME_LENGTH)]
_JobId = int | str | None


class _WindowMessage(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    metrics: dict[_Name, list[float | None]]
    node: _Name = ""
    start: float | str = 0
    step_seconds: Annotated[float, msgspec.Meta(ge=0.001, le=86_400)] = 1
    job_id: _JobId | list[_JobId] = None


_decode_window = msgspec.json.Decoder(_WindowMessage).decode


class PrecomputedWindowsFormat(MessageFormat):
    """The `windows` format."""

    default_topic = "windows"

    def __init__(self, config: DecoderConfig) -> None:
        self._config = config
        self._get_column_names = lru_cache(64)(self._build_column_names)
        # A mutable [start, end] of the time that windows have covered, per node and list of metrics.
        self._get_covered_interval_us = lru_cache(4 * config.limits.nodes)(
            lambda node, names_hash: [0.0, 0.0]
        )

    @staticmethod
    def matches_message(value: bytes) -> bool:
        return get_top_level_keys(value) >= {"start", "metrics"}

    def decode_messages(self, messages: Messages, reject_message: RejectCallback) -> Iterator[Rows]:
        for index, value in enumerate(messages.values):
            try:
                try:
                    window = _decode_window(value)  # type: ignore[arg-type]
                except TYPED_DECODE_ERRORS:
                    window = self._parse_untyped_message(value)
                yield from split_by_sampler(self._build_rows(window, index, messages))
            except InvalidMessageError as error:
                reject_message(index, str(error))

    def _parse_untyped_message(self, value: bytes | None) -> _WindowMessage:
        parsed = parse_object(value, self._config.limits)
        try:
            metrics = msgspec.convert(parsed.get("metrics"), dict[_Name, list[Any]])
            known_fields = {key: parsed[key] for key in _WindowMessage.__struct_fields__ & parsed.keys()}
            window = msgspec.convert(known_fields | {"metrics": {}}, _WindowMessage)
        except msgspec.ValidationError as error:
            raise InvalidMessageError("not_a_row") from error
        window.metrics = {name: list(map(convert_to_number, series)) for name, series in metrics.items()}
        return window

    def _build_rows(self, window: _WindowMessage, message_index: int, messages: Messages) -> Rows:
        if len(window.metrics) > self._config.limits.metrics_per_row:
            raise InvalidMessageError("too_many_metrics")
        lengths = set(map(len, window.metrics.values()))
        step_count = max(lengths, default=0)
        job_ids = window.job_id if isinstance(window.job_id, list) else [window.job_id] * step_count
        if not step_count or lengths != {len(job_ids)}:
            raise InvalidMessageError("uneven_window")
        start = window.start
        if isinstance(start, str):
            start = parse_timestamp_us(start, self._config.fields.time_format)
        if not (start_us := int(convert_to_epoch_us(np.array(start, np.float64)))):
            raise InvalidMessageError("no_time")
        offsets_us = np.rint(np.arange(step_count) * (window.step_seconds * SECOND_US))
        times_us = start_us + offsets_us.astype(np.int64)
        pack_series = partial(_pack_series, struct.Struct(f"{step_count}d"))
        packed = bytearray().join(map(pack_series, window.metrics.values()))
        values = np.frombuffer(packed).reshape(-1, step_count).T
        get_exact_series = lru_cache(1)(
            lambda: self._parse_untyped_message(messages.values[message_index]).metrics.values()
        )
        rows = Rows(
            self._get_column_names(names := tuple(window.metrics)),
            values,
            np.full(step_count, window.node, object),
            times_us,
            np.full(step_count, messages.timestamps_us[message_index]),
            encode_job_ids(["" if job_id is None else str(job_id) for job_id in job_ids]),
            np.full(step_count, message_index),
            compute_residuals(values, lambda row: [series[row] for series in get_exact_series()]),
        )
        return rows.select_indices(self._register_new_steps(window, hash(names), times_us))

    def _register_new_steps(
        self, window: _WindowMessage, names_hash: int, times_us: np.ndarray
    ) -> np.ndarray:
        """Return the indices of the `times_us` that earlier windows did not cover, and mark them covered.

        Windows overlap by design, so their repeated steps must not be counted as duplicates.
        """
        covered_us = self._get_covered_interval_us(window.node, names_hash)
        half_step_us = window.step_seconds * SECOND_US / 2
        start_us, end_us = int(times_us[0]) - half_step_us, int(times_us[-1]) + half_step_us
        new_steps = np.flatnonzero((times_us < covered_us[0]) | (times_us > covered_us[1]))
        if start_us <= covered_us[1] and covered_us[0] <= end_us:
            start_us, end_us = min(start_us, covered_us[0]), max(end_us, covered_us[1])
        covered_us[:] = start_us, end_us
        return new_steps

    def _build_column_names(self, names: tuple[str, ...]) -> tuple[str, ...]:
        sampler = self._config.sampler
        return tuple(build_metric_name(name, "", sampler) if is_metric_column(name) else "" for name in names)


def _pack_series(packer: struct.Struct, series: list[float | None]) -> bytes:
    try:
        return packer.pack(*series)
    except struct.error:  # the series has a null
        return np.array(series, np.float64).tobytes()
