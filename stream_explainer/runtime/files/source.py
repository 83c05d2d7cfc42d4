"""Files as a source of batches: any number of files, merged by time, in bounded memory."""

import copy
import heapq
import os
import resource
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

from stream_explainer.errors import UserError
from stream_explainer.runtime.files.external_sort import SortedFile, is_in_order
from stream_explainer.runtime.files.table_names import TablePreview, assign_table_samplers
from stream_explainer.runtime.files.telemetry_file import (
    BatchPart,
    FileChunk,
    NotTelemetryError,
    TelemetryFile,
    open_telemetry_file,
)
from stream_explainer.telemetry.batch import Batch
from stream_explainer.telemetry.input_config import DEFAULT_INPUT_CONFIG, InputConfig
from stream_explainer.telemetry.messages.base import DecoderConfig
from stream_explainer.telemetry.name_resolution import NodeNameResolver
from stream_explainer.time_conversion import SECOND_US

_MAX_BUFFERED_BYTES = 256 * 2**20  # of text, over all files
_MIN_CHUNK_BYTES, _MAX_CHUNK_BYTES = 2**16, 2**23
_MAX_DISORDER_SECONDS = 5  # the grid tolerates this much, so it does not cause a file to be sorted
_ASSUMED_COMPRESSION_RATIO = 20
_FINAL_WATERMARK_US = 2**62


class FileSource:
    """The batches of the tables or Kafka captures in `paths`, which are files or directories.

    Rows may be in any order, and the source can be iterated repeatedly. `on_progress` receives the fraction
    of bytes read in the current pass. `skipped` maps each file that holds no telemetry to the reason.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        input_config: InputConfig = DEFAULT_INPUT_CONFIG,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> None:
        self.on_progress = on_progress
        self.skipped: dict[Path, str] = {}
        self._files: list[TelemetryFile] = []
        node_name_resolver = NodeNameResolver(input_config)
        max_ahead_us = round(input_config.time.max_ahead_seconds * SECOND_US)
        for path in _find_files(paths):
            config = DecoderConfig.build_for_source(path.name, input_config, node_name_resolver)
            try:
                self._files.append(open_telemetry_file(path, config, max_ahead_us))
            except NotTelemetryError as reason:
                self.skipped[path] = str(reason)
        self._check_file_types(paths)
        self._chunk_bytes = int(
            np.clip(_MAX_BUFFERED_BYTES // len(self._files), _MIN_CHUNK_BYTES, _MAX_CHUNK_BYTES)
        )
        self._size_bytes = sum(file.size_bytes for file in self._files)
        lateness_seconds = input_config.time.lateness_seconds or np.inf
        self._max_disorder_us = round(min(_MAX_DISORDER_SECONDS, lateness_seconds / 2) * SECOND_US)
        self._sorted_files: dict[TelemetryFile, SortedFile] = {}
        self._start_times_us: dict[TelemetryFile, int] = {}
        self._assign_samplers()
        _raise_open_file_limit(len(self._files))

    @property
    def paths(self) -> list[Path]:
        """The files that hold telemetry."""
        return [file.path for file in self._files]

    def select_file(self, path: Path) -> FileSource:
        """Return a source for `path`, one of `paths`. The file keeps the sampler name that it has here."""
        source = copy.copy(self)
        source._files = [file for file in self._files if file.path == path]
        source.on_progress, source._start_times_us = lambda fraction: None, {}
        return source

    def __iter__(self) -> Iterator[Batch]:
        rejected: Counter[str] = Counter()
        # Each entry has a file's next chunk, or None until the merge reaches the file and opens it.
        heap: list[tuple[int, int, FileChunk | None, Iterator[FileChunk]]] = [
            (self._prepare_file(file), file_index, None, self._read_chunks(file, rejected))
            for file_index, file in enumerate(self._files)
        ]
        heapq.heapify(heap)
        buffered: list[BatchPart] = []
        bytes_read = retained_count = 0
        while heap:
            _, file_index, chunk, chunks = heapq.heappop(heap)
            if next_chunk := next(chunks, None):
                heapq.heappush(heap, (int(next_chunk.timestamps_us.min()), file_index, next_chunk, chunks))
            if chunk:
                buffered += chunk.parts
                bytes_read += chunk.stored_bytes
            # Splitting scans every buffered part, so wait until their number has grown by a fifth.
            if chunk and heap and len(buffered) > 1.2 * retained_count:
                watermark_us = heap[0][0]
                ready, buffered = _split_at_watermark(buffered, watermark_us)
                retained_count = len(buffered)
                if ready:
                    yield Batch(ready, watermark_us, rejected=rejected.copy())
                    rejected.clear()
                self.on_progress(bytes_read / self._size_bytes)
        yield Batch(buffered, _FINAL_WATERMARK_US, final=True, rejected=rejected)
        self.on_progress(1.0)

    @property
    def _opens_files_lazily(self) -> bool:
        """Finding each file's start time costs a read, which pays only if the files may exceed the buffer."""
        return len(self._files) > 1 and self._size_bytes * _ASSUMED_COMPRESSION_RATIO > _MAX_BUFFERED_BYTES

    def _check_file_types(self, paths: Sequence[Path]) -> None:
        """Raise `UserError` if `paths` gave no telemetry, or both tables and captures."""
        examples = {file.is_capture: file.path for file in self._files}
        if not examples:
            raise UserError(
                f"No telemetry in {', '.join(map(str, paths))}. Give CSV or Parquet files with a time and a "
                "node column (input.fields names unusual ones), or a Kafka capture with one JSON record a "
                "line. Text must be UTF-8, and may be gzipped."
            )
        if len(examples) > 1:
            raise UserError(
                f"Found both CSV ({examples[False]}) and a Kafka capture ({examples[True]}), which would "
                f"count rows twice. Name one of them, such as {examples[False].parent} or {examples[True]}."
            )

    def _assign_samplers(self) -> None:
        assign_table_samplers(
            {
                file: TablePreview.build_from_chunk(chunk, file.config.sampler)
                for file in self._files
                if file.is_plain_table and not file.config.topic_config.sampler
                if (chunk := next(file.read_chunks(self._chunk_bytes, Counter()), None))
            }
        )

    def _prepare_file(self, file: TelemetryFile) -> int:
        """Sort `file` if necessary, once, and return the time in microseconds at which the merge opens it."""
        if file not in self._start_times_us:
            samples_us = file.sample_timestamps_us(self._chunk_bytes)
            if file not in self._sorted_files and not is_in_order(samples_us, self._max_disorder_us):
                self._sorted_files[file] = SortedFile(file, self._chunk_bytes, samples_us)
            chunk = next(self._read_chunks(file, Counter()), None) if self._opens_files_lazily else None
            self._start_times_us[file] = int(chunk.timestamps_us.min()) if chunk else 0
        return self._start_times_us[file]

    def _read_chunks(self, file: TelemetryFile, rejected: Counter[str]) -> Iterator[FileChunk]:
        if sorted_file := self._sorted_files.get(file):
            return sorted_file.read_chunks(rejected)
        return file.read_chunks(self._chunk_bytes, rejected)


def _raise_open_file_limit(file_count: int) -> None:
    """Allow `file_count` open files. With one file per node, the default soft limit is too low."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft_limit // 2 < file_count:
        new_limit = min(soft_limit + 2 * file_count, hard_limit % 2**63)
        resource.setrlimit(resource.RLIMIT_NOFILE, (new_limit, hard_limit))


def _find_files(paths: Sequence[Path]) -> list[Path]:
    """Return the distinct files in or below `paths`, sorted."""
    files_by_real_path: dict[Path, Path] = {}
    for path in paths:
        if not path.exists():
            raise UserError(f"{path} does not exist.")
        descendants = (
            Path(directory, name)
            for directory, _, names in os.walk(path, onerror=_raise_walk_error)
            for name in names
        )
        for file in descendants if path.is_dir() else [path]:
            if file.is_file():
                files_by_real_path.setdefault(file.resolve(), file)
    return sorted(files_by_real_path.values())


def _raise_walk_error(error: OSError) -> None:
    raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _split_at_watermark(
    parts: Sequence[BatchPart], watermark_us: int
) -> tuple[list[BatchPart], list[BatchPart]]:
    """Return the records of `parts` with a timestamp before `watermark_us`, and the others."""
    before: list[BatchPart] = []
    after: list[BatchPart] = []
    for part in parts:
        is_before = part.timestamps_us < watermark_us
        for output, mask in ((before, is_before), (after, ~is_before)):
            if mask.any():
                output.append(part if mask.all() else part.select_indices(np.flatnonzero(mask)))
    return before, after
