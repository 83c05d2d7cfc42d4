"""A tolerant CSV reader for user-edited tables: any common separator, any header case, title lines."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from pathlib import Path

from stream_explainer.errors import UserError

SEPARATORS = ",;\t|"
MAX_TITLE_LINES = 20
_GZIP_MAGIC = b"\x1f\x8b"

type _ColumnAliases = Mapping[str, Sequence[str]]


@lru_cache(maxsize=2**16)
def normalize_column_name(column: str) -> str:
    """Return `column` in lower snake case, without quotes, a leading # or a "(UTC)" suffix.

    >>> [normalize_column_name(name) for name in ('#"Time"', " Job ID ", "start-time (UTC)")]
    ['time', 'job_id', 'start_time']
    """
    return re.sub(r"[\s-]+", "_", column.strip('#" \t\u00a0\ufeff').lower().removesuffix(" (utc)"))


def split_cells(line: str, separator: str) -> list[str]:
    """Split `line` at `separator` into stripped cells. Returns [] if its quotes are unbalanced."""
    if line.count('"') % 2:
        return []
    try:
        return [
            cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
        ]
    except csv.Error:
        return []


def read_table[Record](
    path: Path,
    description: str,
    columns: _ColumnAliases,
    parse_row: Callable[[dict[str, str]], Record],
    *,
    max_mib: int = 64,
    free_text: bool = False,
    is_data_row: Callable[[list[str]], bool] = lambda cells: False,
) -> Iterator[Record]:
    """Yield `parse_row(row)` for each data row of a CSV file.

    Parameters
    ----------
    path
        A UTF-8 file, optionally gzip-compressed.
    description
        Names the file in error messages, such as "the labels".
    columns
        Maps each required column to its aliases.
    parse_row
        Converts a `{column: cell}` row. Its `ValueError` becomes a `UserError` with the path and line number.
    max_mib
        Maximum uncompressed size in MiB.
    free_text
        If false, a required cell must not be empty, and a row that starts with # is a comment.
    is_data_row
        If true of the first row, the file needs no header, and has the columns in the order of `columns`.
    """
    lines = _read_lines(path, description, max_mib)
    data_start_index, separator, header = _find_header(lines, columns, is_data_row, path)
    reader = csv.reader(lines[data_start_index:], delimiter=separator, skipinitialspace=True)
    line_number = data_start_index + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and (free_text or not cells[0].startswith("#")):
                if row[-1].endswith(("\n", "\r")) and "".join(lines[line_number - 1 :]).count('"') % 2:
                    raise ValueError("unterminated quote. Close it or remove it.")
                # Concatenated files repeat the header.
                if _resolve_column_names(cells, columns)[: len(header)] != header:
                    yield parse_row(_build_row(cells, header, columns, free_text))
            line_number = data_start_index + reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line_number}: {error}. Check the quotes.") from error
    except ValueError as error:
        raise UserError(f"{path}, line {line_number}: {error}") from error


def _read_lines(path: Path, description: str, max_mib: int) -> list[str]:
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == _GZIP_MAGIC else file
            content = stream.read(max_mib * 2**20 + 1)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is cut or damaged ({error}). Copy it again.") from error
    except OSError as error:
        raise UserError(f"Cannot read {description} {path}: {error.strerror}.") from error
    if len(content) > max_mib * 2**20:
        raise UserError(f"{path} exceeds {max_mib} MiB, the size limit for {description}.")
    try:
        return io.StringIO(content.decode("utf-8-sig"), newline="").readlines()
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None


def _find_header(
    lines: Sequence[str], columns: _ColumnAliases, is_data_row: Callable[[list[str]], bool], path: Path
) -> tuple[int, str, list[str]]:
    """Return the index of the first data line, the separator and the column names."""
    for line_index, line in enumerate(lines[:MAX_TITLE_LINES]):
        for separator in SEPARATORS:
            cells = split_cells(line, separator)
            header = _resolve_column_names(cells, columns)
            if all(header.count(column) == 1 for column in columns):
                return line_index + 1, separator, header
            if len(cells) >= len(columns) and not any(cells[len(columns) :]) and is_data_row(cells):
                return line_index, separator, list(columns)
    raise UserError(
        f"{path} has no header naming each of these columns once: {','.join(columns)}. Add that line."
    )


def _resolve_column_names(cells: Sequence[str], columns: _ColumnAliases) -> list[str]:
    """Normalise header `cells`. For each required column that is absent, rename its first alias present."""
    names = [normalize_column_name(cell[:100]) for cell in cells]
    for column, aliases in columns.items():
        if column not in names and (alias := next((name for name in aliases if name in names), None)):
            names[names.index(alias)] = column
    return names


def _build_row(
    cells: list[str], header: list[str], columns: _ColumnAliases, free_text: bool
) -> dict[str, str]:
    if any(cells[len(header) :]):
        raise ValueError(
            f"it has {len(cells)} cells, but the header has {len(header)}. "
            "Quote any value that contains the separator."
        )
    row = dict.fromkeys(columns, "") | dict(zip(header, cells, strict=False))
    if not free_text and (empty_columns := [column for column in columns if not row[column]]):
        raise ValueError(f"it has no {empty_columns[0]}. Fill it in or delete the line.")
    return row
