"""The headers and lines of CSV files: those of LDMS's store_csv, and plain tables of time, node and metrics.

A header may recur anywhere, with other columns, and the last line may be truncated. csv_parser.py parses the
cells.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from stream_explainer.csv_tables import SEPARATORS, normalize_column_name, split_cells
from stream_explainer.errors import UserError
from stream_explainer.telemetry.batch import Rows
from stream_explainer.telemetry.column_layout import get_time_column_names
from stream_explainer.telemetry.files.csv_parser import CsvColumnTypes, CsvHeader, CsvParser
from stream_explainer.telemetry.files.dataframe_reader import is_header
from stream_explainer.telemetry.files.number_parsing import CellError
from stream_explainer.telemetry.messages.base import DecoderConfig

# ldmsd appends a header at each start, even directly after a truncated line.
_APPENDED_HEADER = re.compile(r'#"?Time')
_BLANK_CHARACTERS = f'{SEPARATORS}" '
_QUOTED_CELL = re.compile(r'"[^"]*"')
_MAX_LINES_PER_ROW = 20


class _KernelAttempt(NamedTuple):
    """The `content` of a block that the kernel has rejected, and its sampled column `types`."""

    content: str
    types: CsvColumnTypes


class _LineError(ValueError):
    def __init__(self, line: str, message: str) -> None:
        super().__init__(message)
        self.line = line


class CsvReader:
    """Reads one CSV file block by block, and corrects timestamp jumps of over `max_ahead_us`."""

    def __init__(self, config: DecoderConfig, max_ahead_us: int) -> None:
        self._config = config
        self._parser = CsvParser(config, max_ahead_us)
        self._header = CsvHeader()
        self._line_count = 0

    @property
    def is_from_ldms(self) -> bool:
        """Whether the current header is one that store_csv writes."""
        return self._header.is_from_ldms

    def find_header(self, lines: Sequence[str]) -> bool:
        """Adopt the first header among `lines`, and return whether there was one."""
        header = next(filter(None, map(self._parse_header, lines)), None)
        self._header = header or self._header
        return header is not None

    def read_block(self, text: str, rejected: Counter[str]) -> list[Rows]:
        """Return the rows in the lines of `text`, and count truncated lines in `rejected`.

        Raise `UserError`, with the line number, for an ambiguous value. Most blocks are parsed by the kernel
        without being split into lines. It is tried at most once on any line.
        """
        if not self._header.names:
            first_line, _, remainder = text.partition("\n")
            if self.find_header([first_line]):
                text = remainder
                self._line_count += 1
        rows: list[Rows] = []
        attempt = None
        if (
            self._header.names
            and text.endswith("\n")
            and "#" not in text
            and self._header.is_kernel_compatible(text)
        ):
            attempt = _KernelAttempt(text, self._parser.sample_column_types(text, self._header))
            with suppress(CellError):  # `_read_lines` raises it again, with its line number
                rows = self._parser.parse_with_kernel(text, self._header, attempt.types)
        rows = rows or self._read_lines(text.split("\n"), rejected, attempt)
        self._line_count += text.count("\n")
        return rows

    def _read_lines(
        self, lines: list[str], rejected: Counter[str], attempt: _KernelAttempt | None
    ) -> list[Rows]:
        """Split `lines` into sections at each header, and parse the data lines of each."""
        rows: list[Rows] = []
        section: list[str] = []
        try:
            for line in lines:
                if (
                    self._header.time_name not in line
                    and "#" not in line
                    and line[:1] not in _BLANK_CHARACTERS
                ):
                    section.append(line)
                    continue
                appended = _APPENDED_HEADER.search(line) if line[:1].isdigit() else None
                if header := self._parse_header(line[appended.start() :] if appended else line):
                    if appended and self._header.names:
                        rejected["cut_line"] += 1
                    rows += self._read_section(section, rejected, attempt, is_unterminated=False)
                    section, self._header = [], header
                elif self._header.names and line.strip(_BLANK_CHARACTERS) and line.lstrip(' "')[:1] != "#":
                    section.append(line)
            return rows + self._read_section(section, rejected, attempt, section[-1:] == lines[-1:])
        except _LineError as error:
            indices = (index for index, line in enumerate(lines) if line.startswith(error.line))
            raise UserError(f"line {self._line_count + next(indices, 0) + 1:,}: {error}") from error

    def _parse_header(self, line: str) -> CsvHeader | None:
        separator = max(SEPARATORS, key=line.count)
        names = split_cells(line.lstrip("\ufeff#"), separator)
        while names and not names[-1]:
            names.pop()
        if not is_header(names, self._config):
            return None
        time_names = get_time_column_names(self._config.fields)
        return CsvHeader(
            tuple(name or f"Unnamed: {index}" for index, name in enumerate(names)),
            separator,
            time_name=next(name for name in names if normalize_column_name(name) in time_names),
            is_from_ldms="time_usec" in map(normalize_column_name, names),
        )

    def _read_section(
        self, lines: list[str], rejected: Counter[str], attempt: _KernelAttempt | None, is_unterminated: bool
    ) -> list[Rows]:
        """Parse data `lines` under the current header. With `is_unterminated`, the last has no newline."""
        header, complete_lines = self._header, self._select_complete_lines(lines, rejected)
        if (
            is_unterminated
            and header.is_from_ldms
            and complete_lines[-1:] == lines[-1:]
            and _is_last_cell_shorter(complete_lines, header.separator)
        ):
            complete_lines.pop()
            rejected["cut_line"] += 1
        if not complete_lines:
            return []
        content = "\n".join([*complete_lines, ""])
        is_unchanged = attempt and attempt.content == content
        types = (
            attempt.types if attempt and is_unchanged else self._parser.sample_column_types(content, header)
        )
        try:
            tries_kernel = attempt is None and header.is_kernel_compatible(content)
            rows = self._parser.parse_with_kernel(content, header, types) if tries_kernel else []
            return rows or self._parser.parse_with_polars(content, header, types)
        except CellError as error:
            raise _LineError(complete_lines[error.row_index], str(error)) from error

    def _select_complete_lines(self, lines: list[str], rejected: Counter[str]) -> list[str]:
        """Return the `lines` that have a cell for each column, joining those of a multi-line row."""
        separator, separator_count = self._header.separator, len(self._header.names) - 1
        complete_lines: list[str] = []
        pending: list[str] = []  # the first lines of a row that has a newline inside quotes
        for line in lines:
            if '"' not in line and line.count(separator) == separator_count:
                complete_lines.append(line)
                continue
            is_in_quotes = line.count('"') % 2 or pending
            if is_in_quotes and (trimmed := self._trim_line(" ".join([*pending, line]))):
                complete_lines.append(trimmed)
                pending = []
            elif trimmed := self._trim_line(line):
                complete_lines.append(trimmed)
            elif is_in_quotes and len(pending) < _MAX_LINES_PER_ROW and not self.is_from_ldms:
                pending.append(line)
            else:
                rejected["cut_line"] += 1 + len(pending)
                pending = []
        rejected += Counter(cut_line=len(pending))
        return complete_lines

    def _trim_line(self, line: str) -> str | None:
        """Return `line` without surplus trailing empty cells, or None if it does not fit the header."""
        unquoted = _QUOTED_CELL.sub("x", line)
        surplus_count = unquoted.count(self._header.separator) + 1 - len(self._header.names)
        if '"' in unquoted or surplus_count < 0:
            return None
        trimmed, *surplus_cells = line.rsplit(self._header.separator, surplus_count)
        return None if "".join(surplus_cells).strip('" ') else trimmed


def _is_last_cell_shorter(lines: Sequence[str], separator: str) -> bool:
    """Return whether the last cell of the last line is shorter than that of the line before it.

    A final line without a newline is complete if it was typed by hand. A shorter cell indicates truncation.
    """
    last_cells = [line.rpartition(separator)[2] for line in lines[-2:]]
    return len(last_cells) == 2 and len(last_cells[1]) < len(last_cells[0])
