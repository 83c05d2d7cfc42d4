"""One telemetry file: detection of its type, and reading of its content in chunks."""

import gzip
import io
import re
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from stream_explainer.csv_tables import MAX_TITLE_LINES
from stream_explainer.errors import UserError
from stream_explainer.telemetry.batch import Messages, Rows
from stream_explainer.telemetry.files.capture_reader import CaptureReader
from stream_explainer.telemetry.files.csv_reader import CsvReader
from stream_explainer.telemetry.files.dataframe_reader import is_header
from stream_explainer.telemetry.files.line_sampling import sample_block
from stream_explainer.telemetry.files.parquet_reader import ParquetReader
from stream_explainer.telemetry.messages.base import DecoderConfig

_HEAD_BYTES = 2**21
_MAX_LINE_MIB = 16
_SAMPLED_ROWS_PER_BLOCK = 256
_ROLLOVER_NAME = re.compile(r"(.*?)(\.\d+)?(\.gz)?", re.DOTALL)

type BatchPart = Messages | Rows


@dataclass(frozen=True)
class FileChunk:
    """The parsed content of one block of a file."""

    parts: Sequence[BatchPart]
    stored_bytes: int  # the block's size on disk

    @property
    def timestamps_us(self) -> np.ndarray:
        """The record timestamps of all parts."""
        return np.concatenate([part.timestamps_us for part in self.parts])


class NotTelemetryError(Exception):
    """Its text is the reason for skipping a file."""


class TelemetryFile(ABC):
    """The file at `path`, decoded under `config`. Timestamp jumps of over `max_ahead_us` are corrected."""

    is_capture = False
    is_plain_table = False  # not written by LDMS, so its name need not be a sampler's
    matches_any_sampler = False  # as in `Rows`

    def __init__(self, path: Path, config: DecoderConfig, max_ahead_us: int) -> None:
        self.path, self.config, self._max_ahead_us = path, config, max_ahead_us
        self.size_bytes = path.stat().st_size

    def read_chunks(self, chunk_bytes: int, rejected: Counter[str]) -> Iterator[FileChunk]:
        """Yield the content in blocks of about `chunk_bytes`, and count invalid lines in `rejected`."""
        reader = self._create_reader()
        with _translate_read_errors(self.path):
            for block, stored_bytes in self._read_blocks(chunk_bytes):
                if parts := reader.read_block(block, rejected):
                    if self.matches_any_sampler:
                        parts = [replace(part, matches_any_sampler=True) for part in parts]
                    yield FileChunk(parts, stored_bytes)

    def sample_timestamps_us(self, chunk_bytes: int) -> list[np.ndarray]:
        """Return evenly spaced timestamps of each block of `chunk_bytes`, or none if there is only one block.

        This is much faster than parsing the blocks.
        """
        reader, samples_us = self._create_reader(), []
        with _translate_read_errors(self.path):
            blocks = (block for block, _ in self._read_blocks(chunk_bytes))
            first, second = next(blocks, None), next(blocks, None)
            for block in chain([first, second], blocks) if second is not None else ():
                try:
                    parts = reader.read_block(self._sample_block(block), Counter())
                except UserError:  # the complete block may be unambiguous, or gives the correct line number
                    return [
                        chunk.timestamps_us[:: len(chunk.timestamps_us) // _SAMPLED_ROWS_PER_BLOCK + 1]
                        for chunk in self.read_chunks(chunk_bytes, Counter())
                    ]
                samples_us += [FileChunk(parts, 0).timestamps_us] if parts else []
        return samples_us

    @abstractmethod
    def _create_reader(self) -> Any:
        """Return an object with a `read_block` method, for one pass over the file."""

    @abstractmethod
    def _read_blocks(self, chunk_bytes: int) -> Iterator[tuple[Any, int]]:
        """Yield each block, as the reader accepts it, with its size on disk in bytes."""

    @abstractmethod
    def _sample_block(self, block: Any) -> Any:
        """Return a smaller block with evenly spaced rows of `block`."""


class _TextFile(TelemetryFile):
    def _read_blocks(self, chunk_bytes: int) -> Iterator[tuple[str, int]]:
        with self.path.open("rb") as raw_file, _open_text(raw_file, self.path) as text_file:
            offset = 0
            while block := text_file.read(chunk_bytes):
                rest_of_line = text_file.readline(_MAX_LINE_MIB * 2**20)
                if len(rest_of_line) == _MAX_LINE_MIB * 2**20:
                    raise UserError(f"it has a line of over {_MAX_LINE_MIB} MiB, so it is damaged.")
                yield block + rest_of_line, raw_file.tell() - offset
                offset = raw_file.tell()

    def _sample_block(self, block: str) -> str:
        return sample_block(block, _SAMPLED_ROWS_PER_BLOCK)


class _CaptureFile(_TextFile):
    is_capture = True

    def _create_reader(self) -> CaptureReader:
        return CaptureReader(self._max_ahead_us)


class _CsvFile(_TextFile):
    header_lines: Sequence[str] = ()  # from a separate header file

    def _create_reader(self) -> CsvReader:
        reader = CsvReader(self.config, self._max_ahead_us)
        reader.find_header(self.header_lines)
        return reader


class _ParquetFile(TelemetryFile):
    is_plain_table = True

    def scan_table(self) -> pl.LazyFrame:
        """Return the file as a lazy frame."""
        return pl.scan_parquet(self.path, glob=False)

    def _create_reader(self) -> ParquetReader:
        return ParquetReader(self.config, self._max_ahead_us)

    def _read_blocks(self, chunk_bytes: int) -> Iterator[tuple[pl.DataFrame, int]]:
        table = self.scan_table()
        row_count = table.select(pl.len()).collect().item()
        for block in table.collect_batches(chunk_size=chunk_bytes // (8 * len(table.collect_schema())) + 1):
            yield block, self.size_bytes * len(block) // max(row_count, 1)

    def _sample_block(self, block: pl.DataFrame) -> pl.DataFrame:
        return pl.concat([block.gather_every(len(block) // _SAMPLED_ROWS_PER_BLOCK + 1), block.tail(1)])


def open_telemetry_file(path: Path, config: DecoderConfig, max_ahead_us: int) -> TelemetryFile:
    """Detect the type of the file at `path`, and return its `TelemetryFile` with these parameters.

    Raise `NotTelemetryError` for a file to skip, and `UserError` for one that cannot be read.
    """
    if re.search(r"\.KIND(\.\d+)?(\.gz)?$", path.name):
        raise NotTelemetryError("it holds types, not data")
    with _translate_read_errors(path):
        first_lines = _read_first_lines(path)
        if first_lines[0].startswith("PAR1"):
            parquet_file = _ParquetFile(path, config, max_ahead_us)
            if is_header(parquet_file.scan_table().collect_schema().names(), config):
                return parquet_file
            raise NotTelemetryError("it has no time column or no node column")
        if CaptureReader.is_capture(first_lines):
            return _CaptureFile(path, config, max_ahead_us)
        csv_file, reader = _CsvFile(path, config, max_ahead_us), CsvReader(config, max_ahead_us)
        if not reader.find_header(first_lines):
            header_path = _find_header_file(path)
            csv_file.header_lines = _read_first_lines(header_path) if header_path else ()
            if not reader.find_header(csv_file.header_lines):
                raise NotTelemetryError("not UTF-8 text" if "\0" in first_lines[0] else "not telemetry")
        csv_file.is_plain_table = not reader.is_from_ldms
        return csv_file


def _find_header_file(path: Path) -> Path | None:
    """With altheader=1, the header of `meminfo.1700000000` is in `meminfo.HEADER.1700000000`."""
    stem, rollover, _ = _ROLLOVER_NAME.fullmatch(path.name).groups("")  # type: ignore[union-attr]
    names = (f"{stem}.HEADER{infix}{suffix}" for infix in (rollover, "") for suffix in ("", ".gz"))
    return next(
        (path.with_name(name) for name in names if len(name) < 256 and path.with_name(name).is_file()), None
    )


def _read_first_lines(path: Path) -> list[str]:
    with path.open("rb") as raw_file, _open_text(raw_file, path) as text_file:
        return text_file.read(_HEAD_BYTES).split("\n", MAX_TITLE_LINES)[:MAX_TITLE_LINES]


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    """Convert the errors of reading `path` into a `UserError` that names it."""
    try:
        yield
    except UserError as error:
        if str(path) in str(error):
            raise
        raise UserError(f"Cannot read {path}: {error}") from error
    except (gzip.BadGzipFile, zlib.error, pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0][:200]
        raise UserError(
            f"Cannot read {path}: it is damaged ({cause}). Copy it again or leave it out."
        ) from error
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror or error}.") from error


class _TruncatedGzipFile(gzip.GzipFile):
    """Treats truncation as the end of the file, because the file may still be being written."""

    def read1(self, size: int = -1) -> bytes:
        try:
            return super().read1(size)
        except EOFError:
            return b""

    def read(self, size: int | None = -1) -> bytes:
        return self.read1(size or -1)


def _open_text(raw_file: io.BufferedReader, path: Path) -> io.TextIOWrapper:
    content = _TruncatedGzipFile(fileobj=raw_file) if path.suffix.lower() == ".gz" else raw_file
    return io.TextIOWrapper(content, encoding="utf-8-sig", errors="replace")
