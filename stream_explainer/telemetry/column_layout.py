"""The role of each column of a row (time, node, job, device label or metric), in any format."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from stream_explainer.csv_tables import normalize_column_name
from stream_explainer.jobs.job_codes import UNKNOWN_JOB, encode_job_ids, encode_job_numbers
from stream_explainer.telemetry.batch import Rows
from stream_explainer.telemetry.input_config import FieldConfig
from stream_explainer.telemetry.name_resolution import NodeNameResolver, build_metric_name, strip_sampler
from stream_explainer.time_conversion import SECOND_US, parse_time

TIME_NAMES = ("timestamp", "time", "time_msec", "m_timestamp", "datetime", "date_time", "epoch", "ts", "date")
NODE_NAMES = (
    *("producername", "producer_name", "producer", "m_producer", "prdcr"),
    *("host", "hostname", "host_name", "node", "nodename", "node_name", "node_id"),
)
MAX_NAME_LENGTH = 255

_JOB_NAMES = ("job_id", "jobid")
_COMPONENT_NAMES = ("component_id", "comp_id")
_NON_METRIC_NAMES = {
    *TIME_NAMES,
    *_COMPONENT_NAMES,
    *_JOB_NAMES,
    *("time_usec", "app_id", "newest_pid", "btime", "sc_clk_tck"),
    *("m_card", "m_duration", "m_gid", "m_perm", "m_uid"),  # set metadata in a static LDMS decomposition
    *("", "index", "label"),  # columns of a saved data frame
}
_NON_METRIC_PATTERN = re.compile(r".*(_entry_idx|\.userdata)|unnamed:_\d+")
# CSV and Avro join a list's name to its member's by `_`, so only a known list name shows the boundary.
_LIST_MEMBER_PATTERN = re.compile(r"(\w+?[_ ]list|(?:ib_)?nics|netdev)[._ \[](.+?)\]?", re.IGNORECASE)
# The members that identify the device of a record in an LDMS list.
_RECORD_LABELS = (("name",), ("ca_name", "port"))
# The columns that identify the device, for samplers that send one metric set per device.
_SET_LABELS = (("fs_name",), ("ca_name", "port"), ("gpu_id",), ("device",))
_MAX_EPOCH_SECONDS = 1e11  # about the year 5000
_NO_COLUMN = "\0"


def get_time_column_names(fields: FieldConfig) -> tuple[str, ...]:
    """Return the normalized names that the time column may have under `fields`, in order of preference."""
    return (normalize_column_name(fields.time),) if fields.time else TIME_NAMES


def get_node_column_names(fields: FieldConfig) -> tuple[str, ...]:
    """Return the normalized names that the node column may have under `fields`, in order of preference."""
    return (normalize_column_name(fields.node),) if fields.node else NODE_NAMES


def get_job_column_names(fields: FieldConfig) -> tuple[str, ...]:
    """Return the normalized names that the job column may have under `fields`."""
    return (normalize_column_name(fields.job),) if fields.job else _JOB_NAMES


def find_job_column(names: Sequence[str], fields: FieldConfig) -> int | None:
    """Return the index of the first job column in `names`, or None. LDMS's `.value` suffix is ignored."""
    job_names = get_job_column_names(fields)
    normalized_names = (normalize_column_name(name.removesuffix(".value")) for name in names)
    return next((index for index, name in enumerate(normalized_names) if name in job_names), None)


def is_metric_column(column: str) -> bool:
    """Return whether the name `column` may be a metric's. Identifiers and times are not metrics."""
    name = normalize_column_name(strip_sampler(column))
    return name not in _NON_METRIC_NAMES and not _NON_METRIC_PATTERN.fullmatch(name)


def parse_timestamp_us(text: str, time_format: str | None) -> int:
    """Return `text` as microseconds since the epoch, or 0 if invalid. `time_format` is as for `strptime`."""
    try:
        time_us = parse_time(text, time_format)
    except ValueError:
        return 0
    # `convert_to_epoch_us` would take a smaller value for a count of milliseconds or seconds.
    return time_us if _MAX_EPOCH_SECONDS * 1000 <= time_us < _MAX_EPOCH_SECONDS * SECOND_US else 0


def convert_to_epoch_us(times: np.ndarray) -> np.ndarray:
    """Return `times` as int64 microseconds, with 0 for an invalid time.

    Each value's magnitude determines its unit: seconds, milliseconds, microseconds or nanoseconds.

    >>> convert_to_epoch_us(np.array([1800000000.25, 1800000000250.0, np.nan])).tolist()
    [1800000000250000, 1800000000250000, 0]
    """
    fits_unit = [times < _MAX_EPOCH_SECONDS * 1000**power for power in range(4)]
    scale = np.select(fits_unit, [SECOND_US, 1000, 1, 0.001], 0)
    with np.errstate(invalid="ignore", over="ignore"):
        return np.where((times > 0) & (scale > 0), np.rint(times * scale), 0).astype(np.int64)


def extract_job_codes(
    values: np.ndarray, residuals: np.ndarray | None, column: int | None, empty_job_code: int = UNKNOWN_JOB
) -> np.ndarray:
    """Return the job codes in `column` of `values` and `residuals`, both of shape (rows, columns).

    NaN gives `empty_job_code`. If `column` is None, every job is unknown.
    """
    if column is None:
        return np.full(len(values), UNKNOWN_JOB, np.int64)
    return encode_job_numbers(
        values[:, column], None if residuals is None else residuals[:, column], empty_job_code
    )


class ColumnLayout:
    """The roles of the columns `numeric_names` and `text_names`, under the overrides in `fields`.

    `sampler` completes the metric names that have none. `empty_job_code` is the code of an empty job cell.
    """

    def __init__(
        self,
        sampler: str,
        numeric_names: Sequence[str],
        text_names: Sequence[str],
        fields: FieldConfig,
        empty_job_code: int = UNKNOWN_JOB,
    ) -> None:
        self._sampler, self._time_format, self._empty_job_code = sampler, fields.time_format, empty_job_code
        numeric_names = [name.removesuffix(".value") for name in numeric_names]
        # Both are keyed by normalized name. Numeric columns are addressed by index, text columns by name.
        indices = {normalize_column_name(name): index for index, name in enumerate(numeric_names)}
        text_keys = {normalize_column_name(name.removesuffix(".value")): name for name in text_names}

        time_name = _find_first_name(indices | text_keys, get_time_column_names(fields))
        self._time_index = indices.get(time_name)
        time_parts = ("date", "time") if time_name == "time" else (time_name,)
        self._time_keys = [text_keys[name] for name in time_parts if name in text_keys]
        # After #Time, Time_usec repeats the fraction. After #Time_msec, it is the remainder.
        self._remainder_index = indices.get("time_usec") if time_name == "time_msec" else None
        node_columns = get_node_column_names(fields)
        self._node_key = text_keys.get(_find_first_name(text_keys, node_columns))
        self._component_index = indices.get(_find_first_name(indices, (*node_columns, *_COMPONENT_NAMES)))
        self._job_index = find_job_column(numeric_names, fields)
        self._job_key = None if (index := find_job_column(text_names, fields)) is None else text_names[index]

        record_labels = _find_record_labels([*indices, *text_keys])
        set_labels = _find_set_labels(indices | text_keys, fields)
        # A long table has one row per reading, with the columns `metric` and `value`.
        has_devices = record_labels or (fields.devices and set_labels)
        self._is_long = "metric" in text_keys and "value" in indices and not has_devices
        labels = ("metric",) if self._is_long else record_labels or set_labels
        self._device_columns = [text_keys.get(label) or indices[label] for label in labels]
        self._is_list_record = bool(record_labels)

        reserved = {self._time_index, self._component_index, self._job_index, *self._device_columns}
        self._metric_names = [
            name if index not in reserved and is_metric_column(name) else ""
            for index, name in enumerate(numeric_names)
        ]
        self._has_sampler_suffixes = any("::" in name for name in self._metric_names)
        self._get_column_names = lru_cache(maxsize=1024)(self._build_column_names)

    def build_rows(
        self,
        values: np.ndarray,
        residuals: np.ndarray | None,
        texts: Mapping[str, Sequence[str]],
        message_indices: np.ndarray,
        timestamps_us: np.ndarray,
        node_name_resolver: NodeNameResolver,
        times_us: np.ndarray | None = None,
    ) -> Iterator[Rows]:
        """Yield one block of rows per device and sampler.

        Parameters
        ----------
        values, residuals : ndarray of shape (rows, numeric columns)
            As in `Rows`.
        texts : mapping
            The cells of each text column, by its name.
        message_indices, timestamps_us : ndarray of shape (rows,)
            As in `Rows`.
        node_name_resolver : NodeNameResolver
            Names the nodes if the rows have only a component id.
        times_us : ndarray of shape (rows,), optional
            The result of `compute_times_us`, if the caller already has it.
        """
        times_us = self.compute_times_us(values, texts) if times_us is None else times_us
        if self._node_key is None:
            component_ids = _extract_integers(values, self._component_index, default=-1)
            nodes = node_name_resolver(component_ids.tolist())
        elif normalize_column_name(self._node_key) in ("instance", "m_instance"):  # LDMS's host/sampler
            nodes = np.array([name.partition("/")[0] for name in texts[self._node_key]], object)
        else:
            nodes = np.array(texts[self._node_key], object)
        if self._job_key is None:
            jobs = extract_job_codes(values, residuals, self._job_index, self._empty_job_code)
        else:
            jobs = encode_job_ids(texts[self._job_key], self._empty_job_code)
        all_rows = Rows((), values, nodes, times_us, timestamps_us, jobs, message_indices, residuals)
        for rows in self._split_by_device(all_rows, texts):
            yield from split_by_sampler(rows) if self._has_sampler_suffixes else [rows]

    def compute_times_us(self, values: np.ndarray, texts: Mapping[str, Sequence[str]]) -> np.ndarray:
        """Return each row's event time, or 0 if it has none. The parameters are as in `build_rows`."""
        if self._time_index is not None:
            times_us = convert_to_epoch_us(values[:, self._time_index])
        elif self._time_keys:
            time_texts = self.get_time_texts(texts)
            parsed_us = {text: parse_timestamp_us(text, self._time_format) for text in set(time_texts)}
            times_us = np.fromiter(map(parsed_us.__getitem__, time_texts), np.int64, len(values))
        else:
            return np.zeros(len(values), np.int64)
        remainders_us = _extract_integers(values, self._remainder_index, default=0) % 1000
        return np.where(times_us > 0, times_us + remainders_us, 0)

    def get_time_texts(self, texts: Mapping[str, Sequence[str]]) -> list[str]:
        """Return each row's time from `texts`, joining a separate date column. Empty if times are numeric."""
        return list(map(" ".join, zip(*(texts[key] for key in self._time_keys), strict=True)))

    def _split_by_device(self, rows: Rows, texts: Mapping[str, Sequence[str]]) -> Iterator[Rows]:
        if not self._device_columns:
            yield replace(rows, columns=self._get_column_names(""))
            return
        labels = [
            texts[column]
            if isinstance(column, str)
            else map(str, _extract_integers(rows.values, column, default=0).tolist())
            for column in self._device_columns
        ]
        row_devices = list(labels[0] if len(labels) == 1 else map(".".join, zip(*labels, strict=True)))
        device_indices = {device: index for index, device in enumerate(dict.fromkeys(row_devices))}
        row_groups = np.fromiter(map(device_indices.__getitem__, row_devices), np.int64, len(row_devices))
        groups = np.split(np.argsort(row_groups, kind="stable"), np.bincount(row_groups).cumsum())
        for device, row_indices in zip(device_indices, groups, strict=False):
            columns = self._get_column_names(device[:MAX_NAME_LENGTH])
            yield replace(rows, columns=columns).select_indices(row_indices)

    def _build_column_names(self, device: str) -> tuple[str, ...]:
        """Return `Rows.columns` for the rows of `device`, which in a long table is the metric's name."""

        def build_name(name: str) -> str:
            if self._is_long:
                is_value = normalize_column_name(name) == "value" and is_metric_column(device)
                return build_metric_name(device, "", self._sampler) if is_value else ""
            member = _LIST_MEMBER_PATTERN.fullmatch(name) if self._is_list_record else None
            suffix = f"#{device}" if member or (device and not self._is_list_record) else ""
            return build_metric_name(member[2] if member else name, suffix, self._sampler)

        return tuple(name and build_name(name) for name in self._metric_names)


def split_by_sampler(rows: Rows) -> Iterator[Rows]:
    """Yield one block of `rows` per sampler, without the rows in which that sampler has no value."""
    for names, indices in _group_columns_by_sampler(rows.columns):
        residuals = None if rows.residuals is None else rows.residuals.take(indices, axis=1)
        block = replace(rows, columns=names, values=rows.values.take(indices, axis=1), residuals=residuals)
        has_value = ~np.isnan(block.values).all(axis=1)
        if has_value.any():
            yield block if has_value.all() else block.select_indices(np.flatnonzero(has_value))


@lru_cache(maxsize=256)
def _group_columns_by_sampler(names: tuple[str, ...]) -> list[tuple[tuple[str, ...], np.ndarray]]:
    groups: dict[str, list[int]] = {}
    for index, name in enumerate(names):
        if name:
            groups.setdefault(name.rpartition("::")[2], []).append(index)
    return [(tuple(names[index] for index in indices), np.array(indices)) for indices in groups.values()]


def _find_record_labels(names: Iterable[str]) -> list[str]:
    """Return those of `names` that identify the device, if the row is one record of an LDMS list."""
    members = {match[2]: name for name in names if (match := _LIST_MEMBER_PATTERN.fullmatch(name))}
    candidates = (labels for labels in _RECORD_LABELS if members.keys() >= set(labels))
    return [members[label] for label in next(candidates, ())]


def _find_set_labels(columns: Mapping[str, object], fields: FieldConfig) -> tuple[str, ...]:
    """Return the keys of `columns` that identify the device, if the row is one device's metric set."""
    candidates = _SET_LABELS if fields.device is None else [tuple(map(normalize_column_name, fields.devices))]
    return next((labels for labels in candidates if columns.keys() >= set(labels)), ())


def _find_first_name(columns: Mapping[str, object], names: Sequence[str]) -> str:
    return next((name for name in names if name in columns), _NO_COLUMN)


def _extract_integers(values: np.ndarray, column: int | None, default: int) -> np.ndarray:
    """Return `column` of `values` as int64, with `default` for a missing, negative or oversized value."""
    if column is None:
        return np.full(len(values), default, np.int64)
    numbers = values[:, column]
    return np.where((numbers >= 0) & (numbers < 2.0**63), numbers, default).astype(np.int64)
