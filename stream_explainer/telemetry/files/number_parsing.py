"""Parsing of numbers in locale and spreadsheet formats, for CSV cells that the fast parsers reject."""

import re
from collections.abc import Sequence
from unicodedata import normalize

import polars as pl

from stream_explainer.telemetry.batch import LARGE_VALUE_THRESHOLD

MISSING_MARKERS = ["", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-", "-nan"]
_GROUP_SEPARATOR = "[ '\u00a0\u202f\u2009\u2019_]"
_SIGN = "[-+\u2212]?"
_NUMBER = rf"{_SIGN}(?:[0-9]|[.,][0-9])(?:[0-9.,]|{_GROUP_SEPARATOR}[0-9]{{3}})*(?:[eE][-+]?[0-9]+)?"
_CURRENCY = "[$\u20ac\u00a3\u00a5]"
# A number with a currency sign, a unit, a percent sign or an accounting minus.
_FORMATTED_NUMBER = (
    rf"^(?:{_SIGN}{_CURRENCY} ?{_NUMBER}|\({_NUMBER}\)|{_NUMBER}(?: ?{_CURRENCY}| ?%|-| [A-Za-z/]{{1,5}}))$"
)
_ANY_NUMBER = re.compile(rf"{_NUMBER}|{_FORMATTED_NUMBER}|(?i:[-+]?(?:nan|inf|infinity)|true|false)")
_ROUNDED_NUMBER = r"^-?[0-9](?:[.,][0-9]{1,5})?E\+(?:09|1[0-9])$"


class CellError(ValueError):
    """An invalid or ambiguous value in the block's row `row_index`."""

    def __init__(self, row_index: int, message: str) -> None:
        super().__init__(message)
        self.row_index = row_index


def is_numeric_column(sampled_cells: Sequence[str]) -> bool:
    """Return whether any of a column's `sampled_cells` is a number, or all of them are missing."""
    if sampled_cells and sampled_cells[0].isdecimal():
        return True
    present = [cell for cell in sampled_cells if cell not in MISSING_MARKERS]
    return not present or any(_ANY_NUMBER.fullmatch(normalize("NFKC", cell[:100])) for cell in present)


class NumberParser:
    """Parses the text cells of one file, and remembers its decimal mark from block to block."""

    def __init__(self) -> None:
        self._has_decimal_comma: bool | None = None

    def parse_columns(self, table: pl.DataFrame, separator: str, lenient: bool) -> pl.DataFrame:
        """Return the text columns `table` as floats, or as exact integers if floats would round them.

        `separator` is the file's. A cell that is not a number becomes null. An ambiguous number raises
        `CellError`, as does one with a unit or a currency sign unless `lenient`.
        """
        cell = pl.col("value")
        cells = table.with_row_index("\0").unpivot(index="\0").rename({"\0": "row"})
        cells = cells.with_columns(cell.str.normalize("NFKC").str.strip_chars())
        is_rounded = cell.str.contains(_ROUNDED_NUMBER)
        _reject_matching_cells(cells, is_rounded, "was rounded by a spreadsheet. Format it as a whole number")
        if not lenient:
            is_formatted = cell.str.contains(_FORMATTED_NUMBER)
            _reject_matching_cells(cells, is_formatted, "is not a plain number. Remove units and signs")
        ungrouped = cell.str.replace_all(f"{_GROUP_SEPARATOR}([0-9]{{3}})", "$1")
        cells = cells.with_columns(original=cell, value=ungrouped.str.replace("\u2212", "-", literal=True))

        comma, point = _implies_decimal_mark(cell, ",", "."), _implies_decimal_mark(cell, ".", ",")
        has_comma, has_point = cells.select(comma=comma.any(), point=point.any()).row(0)
        if has_comma != has_point:
            self._has_decimal_comma = has_comma
        elif has_comma:
            self._has_decimal_comma = None
        # Evidence in the cell takes precedence over its column's, and that over the file's.
        column_comma, column_point = comma.any().over("variable"), point.any().over("variable")
        by_column = (
            pl.when(column_comma != column_point).then(column_comma).otherwise(self._has_decimal_comma)
        )
        cells = cells.with_columns(decimal_comma=pl.when(comma | point).then(comma).otherwise(by_column))
        is_grouped = cell.str.contains(_build_thousands_pattern(",." if separator == ";" else ","))
        _reject_matching_cells(
            cells,
            pl.col("decimal_comma").is_null() & is_grouped,
            "could be a fraction or thousands. Save it with commas between cells, as 1.234 or 1234",
        )
        normalized = (
            pl.when(pl.col("decimal_comma").fill_null(False))
            .then(cell.str.replace_all(".", "", literal=True).str.replace(",", ".", literal=True))
            .otherwise(cell.str.replace_all(",", "", literal=True))
        )
        texts = cells.select(normalized.str.to_lowercase().replace({"true": "1", "false": "0"})).to_series()
        return pl.DataFrame(
            {
                name: _cast_to_numbers(texts.slice(index * len(table), len(table)))
                for index, name in enumerate(table.columns)
            }
        )


def _build_thousands_pattern(marks: str) -> str:
    return rf"^[-+]?[1-9][0-9]{{0,2}}(?:[{marks}][0-9]{{3}})+$"


def _implies_decimal_mark(cell: pl.Expr, mark: str, other: str) -> pl.Expr:
    """Return whether `cell` is valid only with `mark` as the decimal mark and `other` between groups."""
    has_fraction = cell.str.contains(rf"^[-+]?[0-9{other}]*[{mark}][0-9]+(?:[eE][-+]?[0-9]+)?$")
    has_groups = cell.str.contains(rf"^[-+]?[0-9]{{1,3}}(?:[{other}][0-9]{{2,3}})+[{other}][0-9]{{3}}$")
    return ((has_fraction & ~cell.str.contains(_build_thousands_pattern(mark))) | has_groups).fill_null(False)


def _reject_matching_cells(cells: pl.DataFrame, condition: pl.Expr, problem: str) -> None:
    if len(matches := cells.filter(condition).sort("row").head(1)):
        first = matches.row(0, named=True)
        value = first.get("original", first["value"])
        raise CellError(first["row"], f"{value[:100]!r} in {first['variable']} {problem}.")


def _cast_to_numbers(texts: pl.Series) -> pl.Series:
    floats = texts.cast(pl.Float64, strict=False)
    if (floats >= LARGE_VALUE_THRESHOLD).any():
        integers = texts.cast(pl.UInt64, strict=False)
        if integers.is_not_null().sum() == floats.is_finite().sum():
            return integers
    return floats


def check_array_length(column_name: str, length: int, max_length: int) -> None:
    """Raise `CellError` if the arrays in the column `column_name` have a `length` over `max_length`."""
    if length > max_length:
        raise CellError(
            0, f"{column_name} has {length:,} items, more than limits.metrics_per_row ({max_length:,})."
        )
