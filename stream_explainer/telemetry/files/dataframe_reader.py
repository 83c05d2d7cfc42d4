"""Conversion of a table of time, node and metrics into rows, for both CSV and Parquet."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import numpy as np
import polars as pl

from stream_explainer.csv_tables import normalize_column_name
from stream_explainer.errors import UserError
from stream_explainer.jobs.job_codes import NO_JOB
from stream_explainer.telemetry.batch import LARGE_VALUE_THRESHOLD, Rows
from stream_explainer.telemetry.column_layout import (
    ColumnLayout,
    get_node_column_names,
    get_time_column_names,
)
from stream_explainer.telemetry.files.number_parsing import CellError
from stream_explainer.telemetry.messages.base import DecoderConfig
from stream_explainer.telemetry.timestamp_correction import FileTimestampCorrector
from stream_explainer.time_conversion import SECOND_US, AmbiguousTimeError, parse_time

# A spreadsheet's day numbers for the years 2000 and 2100, misread as epoch seconds.
_SPREADSHEET_DAY_RANGE_US = (36_526 * SECOND_US, 73_051 * SECOND_US)
_YEAR_2200_US = 7_258_118_400 * SECOND_US
_MAX_INVALID_TIMES_CHECKED = 100


def is_header(names: Sequence[str], config: DecoderConfig) -> bool:
    """Return whether the column `names` include a time and a node.

    Raise `UserError` if they do, but are too many or not unique.
    """
    normalized_names = set(map(normalize_column_name, names))
    node_names = (*get_node_column_names(config.fields), "component_id", "component_id.value")
    if any(map(normalized_names.isdisjoint, (get_time_column_names(config.fields), node_names))):
        return False
    if len(names) > (max_count := config.limits.metrics_per_row):
        raise UserError(
            f"its header has {len(names):,} columns, more than limits.metrics_per_row ({max_count:,})."
        )
    if duplicates := [name for name, count in Counter(names).items() if name and count > 1]:
        raise UserError(f"its header has the column {duplicates[0][:100]!r} twice. Rename or remove one.")
    return True


class DataFrameReader:
    """Converts the consecutive blocks of one file, and corrects timestamp jumps of over `max_ahead_us`."""

    def __init__(self, config: DecoderConfig, max_ahead_us: int) -> None:
        self._config = config
        self._corrector = FileTimestampCorrector(max_ahead_us)
        self._get_layout = lru_cache(4)(
            partial(ColumnLayout, config.sampler, fields=config.fields, empty_job_code=NO_JOB)
        )

    def convert_frame(self, frame: pl.DataFrame) -> list[Rows]:
        """Return the rows of `frame`, whose columns are text or numbers. Raise `CellError` for bad times."""
        text_names = [name for name, dtype in frame.schema.items() if dtype == pl.String]
        numbers = frame[:, [index for index, dtype in enumerate(frame.dtypes) if dtype != pl.String]]
        if not numbers.width or not len(frame):
            return []
        floats = numbers if set(numbers.dtypes) == {pl.Float64} else numbers.cast(pl.Float64)
        values = np.array(floats.to_numpy(), order="C")
        texts = {
            name: frame.get_column(name).fill_null("").str.strip_chars().to_list() for name in text_names
        }
        return self.convert_arrays(numbers.columns, values, texts, _compute_frame_residuals(numbers, values))

    def convert_arrays(
        self,
        numeric_names: Sequence[str],
        values: np.ndarray,
        texts: Mapping[str, Sequence[str]],
        residuals: np.ndarray | None = None,
    ) -> list[Rows]:
        """As `convert_frame`, for `values` and `residuals` of shape (rows, numeric_names), and `texts`."""
        layout = self._get_layout(tuple(numeric_names), tuple(texts))
        times_us = layout.compute_times_us(values, texts)
        if not times_us.all():
            self._check_time_texts(layout.get_time_texts(texts), times_us)
        _check_time_unit(times_us)
        timestamps_us, indices = self._corrector.correct_timestamps(times_us), np.arange(len(values))
        resolver = self._config.node_name_resolver
        return list(layout.build_rows(values, residuals, texts, indices, timestamps_us, resolver, times_us))

    def _check_time_texts(self, time_texts: Sequence[str], times_us: np.ndarray) -> None:
        """Raise `CellError` for an ambiguous time, or if no time is valid. Any other loses only its row."""
        for row in np.flatnonzero(times_us == 0)[: _MAX_INVALID_TIMES_CHECKED if time_texts else 0].tolist():
            try:
                parse_time(time_texts[row], self._config.fields.time_format)
            except ValueError as error:
                if isinstance(error, AmbiguousTimeError) or (len(times_us) > 1 and not times_us.any()):
                    raise CellError(row, f"{error} Or give input.fields.time_format.") from error


def _check_time_unit(times_us: np.ndarray) -> None:
    """Raise `CellError` if the numbers behind `times_us` were not epoch times."""
    known_us = times_us[times_us > 0]
    min_day_us, max_day_us = _SPREADSHEET_DAY_RANGE_US
    days_us = np.unique(known_us[(known_us > min_day_us) & (known_us < max_day_us)])
    if len(days_us) > 1 and known_us.max() == days_us[-1] and np.median(np.diff(days_us)) < 0.05 * SECOND_US:
        raise CellError(
            0,
            f"times such as {days_us[0] / SECOND_US} look like a spreadsheet's day numbers. "
            "Save them as ISO 8601 dates.",
        )
    if len(known_us) > 1 and known_us.min() > _YEAR_2200_US:
        raise CellError(
            0,
            "the times are no epoch times: all would be after 2200. Write epoch seconds or ISO 8601.",
        )


def _compute_frame_residuals(numbers: pl.DataFrame, values: np.ndarray) -> np.ndarray | None:
    """Return the integer columns of `numbers` minus their float64 `values`, or None if all are small."""
    large_columns = [
        index
        for index, dtype in enumerate(numbers.dtypes)
        if dtype.is_integer()
        and ((values[:, index] >= LARGE_VALUE_THRESHOLD) & (values[:, index] <= 2.0**64)).any()
    ]
    if not large_columns:
        return None
    residuals = np.zeros(values.shape, np.int16)
    for index in large_columns:
        exact = numbers.to_series(index).fill_null(0)
        errors = exact.cast(pl.Int128) - exact.cast(pl.Float64).cast(pl.Int128)
        residuals[:, index] = errors.cast(pl.Int16, strict=False).fill_null(0).to_numpy()
    return residuals
