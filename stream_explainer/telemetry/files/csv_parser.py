"""Parsing of the cells of CSV data lines: by the compiled kernel if they are simple, otherwise by Polars."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_explainer.csv_tables import normalize_column_name, split_cells
from stream_explainer.telemetry.batch import LARGE_VALUE_THRESHOLD, Rows
from stream_explainer.telemetry.column_layout import (
    find_job_column,
    get_node_column_names,
    get_time_column_names,
)
from stream_explainer.telemetry.files._csv_kernel import parse_simple_lines
from stream_explainer.telemetry.files.dataframe_reader import DataFrameReader
from stream_explainer.telemetry.files.line_sampling import sample_lines
from stream_explainer.telemetry.files.number_parsing import (
    MISSING_MARKERS,
    CellError,
    NumberParser,
    check_array_length,
    is_numeric_column,
)
from stream_explainer.telemetry.messages.base import DecoderConfig

_ARRAY_ITEM = r"-?(?:[0-9][0-9.]*(?:e[-+]?[0-9]+)?|nan|inf)"
_PACKED_ARRAY = re.compile(rf"[\[({{']?{_ARRAY_ITEM}(?:(?P<separator>[:;|/,]){_ARRAY_ITEM})++[\])}}']?")
_GROUPED_NUMBER = re.compile(r"-?[0-9]{1,3}(,[0-9]{3})*(\.[0-9]+)?")
_EPOCH_TIME = re.compile(
    r"(?![0-9]{1,4}\.[0-9]{1,2}\.[0-9]{1,4}$)[0-9][0-9.,' \u00a0\u202f\u2019]*(?:[eE]\+?[0-9]+)?"
)
_POSSIBLE_THOUSANDS = re.compile(r"\.[0-9]{3}(?![0-9])")
_SAMPLED_LINE_COUNT = 8


class CsvHeader(NamedTuple):
    """A parsed header line. The default, without `names`, means that none has been read."""

    names: tuple[str, ...] = ()
    separator: str = ","
    time_name: str = ""
    is_from_ldms: bool = False

    def is_kernel_compatible(self, content: str) -> bool:
        """Return whether `content` is unquoted, and the separator implies no locale-specific numbers."""
        return self.separator != ";" and '"' not in content


class CsvColumnTypes(NamedTuple):
    """The columns that are not plain text."""

    numeric_names: list[str]
    array_separators: dict[str, str]  # by column name, for arrays packed into one cell


class CsvParser:
    """Parses the consecutive blocks of one file, and corrects timestamp jumps of over `max_ahead_us`.

    In each method, `content` is newline-terminated data lines under `header`.
    """

    def __init__(self, config: DecoderConfig, max_ahead_us: int) -> None:
        self._config = config
        self._frame_reader = DataFrameReader(config, max_ahead_us)
        self._number_parser = NumberParser()

    def sample_column_types(self, content: str, header: CsvHeader) -> CsvColumnTypes:
        """Infer the column types from a few lines of `content`."""
        fields, names = self._config.fields, header.names
        rows = (split_cells(line, header.separator) for line in sample_lines(content, _SAMPLED_LINE_COUNT))
        columns = zip(*(row for row in rows if len(row) >= len(names)), strict=False)
        samples = dict(zip(names, columns, strict=False))
        # Job ids are text: as numbers, `4119.1` and `4119.10` would be equal and `7;12` would be an array.
        job_name = None if (index := find_job_column(names, fields)) is None else names[index]
        array_separators = {
            name: separator
            for name, cells in samples.items()
            if name != job_name and (separator := _find_array_separator(cells, header, samples))
        }
        label_names = {*get_node_column_names(fields), *map(normalize_column_name, fields.devices)}

        def is_numeric(name: str) -> bool:
            cells = samples.get(name, ())
            if normalize_column_name(name) in get_time_column_names(fields):
                is_epoch = [bool(_EPOCH_TIME.fullmatch(cell)) for cell in cells if cell[:1].isdigit()]
                return not fields.time_format and 2 * sum(is_epoch) > len(is_epoch)
            is_text = (
                name == job_name or name in array_separators or normalize_column_name(name) in label_names
            )
            return not is_text and is_numeric_column(cells)

        return CsvColumnTypes(list(filter(is_numeric, names)), array_separators)

    def parse_with_kernel(self, content: str, header: CsvHeader, types: CsvColumnTypes) -> list[Rows]:
        """Return the rows of `content`, or none unless every line is complete and has only short decimals.

        `content` must satisfy `header.is_kernel_compatible`. Raise `CellError` for invalid times.
        """
        numeric_names = types.numeric_names
        if types.array_separators or not numeric_names:
            return []
        data = content.encode()
        data_array = np.frombuffer(data, np.uint8)
        row_count = int(np.count_nonzero(data_array == ord("\n")))
        if row_count * len(header.names) > len(data):  # some lines are incomplete: do not allocate for them
            return []
        is_text = ~np.isin(header.names, numeric_names)
        values = np.empty((row_count, len(numeric_names)))
        text_spans = np.empty((row_count, is_text.sum(), 2), np.int64)
        if not parse_simple_lines(data_array, ord(header.separator), is_text, values, text_spans):
            return []
        if np.isnan(values[np.isnan(values[:, 0])]).all(axis=1).any():  # possibly a blank line
            return []
        texts = {
            name: _decode_text_cells(data, text_spans[:, column])
            for column, name in enumerate(compress(header.names, is_text))
        }
        return self._frame_reader.convert_arrays(numeric_names, values, texts)

    def parse_with_polars(self, content: str, header: CsvHeader, types: CsvColumnTypes) -> list[Rows]:
        """Return the rows of `content`, whose lines must be complete. Raise `CellError` for a bad value."""
        separator = header.separator
        if f'{separator} "' in content:
            content = content.replace(f'{separator} "', f'{separator}"')
        table, reparsed_names = None, types.numeric_names
        if "E+" not in content and not (separator == ";" and _POSSIBLE_THOUSANDS.search(content)):
            with suppress(pl.exceptions.ComputeError):
                table = _read_frame(content, header, types.numeric_names)
        if table is not None:
            floats = table[:, [dtype == pl.Float64 for dtype in table.dtypes]].to_numpy()
            is_large = (floats >= LARGE_VALUE_THRESHOLD).any(axis=0)
            reparsed_names = list(compress(types.numeric_names, np.ravel(is_large)))
        if table is None or reparsed_names:
            try:
                text_table = _read_frame(content, header, [])
            except pl.exceptions.ComputeError as error:
                row_index = content.count("\n", 0, max(content.find('"'), 0))
                raise CellError(row_index, "from here on, the quotes do not enclose whole cells.") from error
            table = text_table if table is None else table
            if reparsed_names:
                table = table.with_columns(
                    self._number_parser.parse_columns(
                        text_table[reparsed_names], separator, header.is_from_ldms
                    )
                )
        for name, array_separator in types.array_separators.items():
            items = self._unpack_arrays(table[name], array_separator, separator)
            table = table.drop(pl.selectors.by_index(table.get_column_index(name))).with_columns(items)
        return self._frame_reader.convert_frame(table)

    def _unpack_arrays(self, column: pl.Series, array_separator: str, cell_separator: str) -> pl.DataFrame:
        items = column.str.strip_chars("[](){}' ").str.split(array_separator)
        length = int(items.list.len().mode().max() or 1)  # type: ignore[arg-type]
        check_array_length(column.name, length, self._config.limits.metrics_per_row)
        name = column.name.removesuffix(".value")
        cells = {f"{name}{index}": items.list.get(index, null_on_oob=True) for index in range(length)}
        return self._number_parser.parse_columns(pl.DataFrame(cells), cell_separator, lenient=True)


def _decode_text_cells(data: bytes, spans: np.ndarray) -> list[str]:
    """Return the cells of `data` at `spans`, of shape (rows, 2), stripped, and empty if missing."""
    cells = list(map(data.__getitem__, map(slice, *spans.T.tolist(), strict=True)))
    texts = {cell: "" if (text := cell.decode()) in MISSING_MARKERS else text.strip() for cell in set(cells)}
    return list(map(texts.__getitem__, cells))


def _read_frame(content: str, header: CsvHeader, numeric_names: Sequence[str]) -> pl.DataFrame:
    float_names = set(numeric_names)
    return pl.read_csv(
        content.encode(),
        has_header=False,
        separator=header.separator,
        schema={name: pl.Float64 if name in float_names else pl.String for name in header.names},
        null_values=MISSING_MARKERS,
        truncate_ragged_lines=True,
    )


def _find_array_separator(
    cells: Sequence[str], header: CsvHeader, samples: dict[str, tuple[str, ...]]
) -> str | None:
    """Return the item separator of a column's `cells`, if LDMS wrote arrays there with expand_array=false."""
    match = _PACKED_ARRAY.fullmatch(cells[0])
    if not match or not header.is_from_ldms:
        return None
    # LDMS packs signed arrays with commas. A spreadsheet's commas would also appear in the time column.
    if match["separator"] == "," and (header.separator != "," or "," in samples[header.time_name][0]):
        return None
    return None if all(map(_GROUPED_NUMBER.fullmatch, cells)) else match["separator"]
