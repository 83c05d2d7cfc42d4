"""Parquet tables of time, node and metrics."""

from collections import Counter

import polars as pl

from stream_explainer.csv_tables import normalize_column_name
from stream_explainer.errors import UserError
from stream_explainer.telemetry.batch import Rows
from stream_explainer.telemetry.column_layout import get_node_column_names, get_time_column_names
from stream_explainer.telemetry.files.dataframe_reader import DataFrameReader
from stream_explainer.telemetry.files.number_parsing import CellError, check_array_length
from stream_explainer.telemetry.messages.base import DecoderConfig


class ParquetReader:
    """Reads one Parquet file block by block, and corrects timestamp jumps of over `max_ahead_us`."""

    def __init__(self, config: DecoderConfig, max_ahead_us: int) -> None:
        self._config = config
        self._frame_reader = DataFrameReader(config, max_ahead_us)

    def read_block(self, frame: pl.DataFrame, rejected: Counter[str]) -> list[Rows]:
        """Return the rows of `frame`. `rejected` is unused, because Parquet has no malformed lines."""
        try:
            columns = {scalar.name: scalar for column in frame for scalar in self._flatten_column(column)}
            return self._frame_reader.convert_frame(pl.DataFrame(columns))
        except CellError as error:
            raise UserError(str(error)) from error

    def _flatten_column(self, column: pl.Series) -> list[pl.Series]:
        """Return `column` as text or numbers. An array gives one column per item, and other types none."""
        dtype, name, fields = column.dtype, normalize_column_name(column.name), self._config.fields
        if dtype in (pl.Datetime, pl.Date):
            return [column.dt.epoch("us")] if name in get_time_column_names(fields) else []
        is_node_number = dtype.is_integer() and name in get_node_column_names(fields)
        if dtype in (pl.String, pl.Categorical, pl.Enum) or is_node_number:
            return [column.cast(pl.String)]
        if dtype.is_numeric() or dtype == pl.Boolean:
            return [] if name.startswith("__index_level_") else [column]
        if isinstance(dtype, pl.List | pl.Array) and dtype.inner.is_numeric():
            items = column.cast(pl.List(dtype.inner)).list
            length = int(items.len().max() or 0)  # type: ignore[arg-type]
            check_array_length(column.name, length, self._config.limits.metrics_per_row)
            return [
                items.get(index, null_on_oob=True).alias(f"{column.name}{index}") for index in range(length)
            ]
        return []
