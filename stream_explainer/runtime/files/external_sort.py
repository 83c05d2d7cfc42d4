"""An external bucket sort, in bounded memory, for files that are not in time order."""

import os
import pickle
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from stream_explainer.errors import UserError
from stream_explainer.runtime.files.telemetry_file import BatchPart, FileChunk, TelemetryFile

_MAX_CHUNKS_PER_BUCKET = 8


def is_in_order(samples_us: Sequence[np.ndarray], tolerance_us: int) -> bool:
    """Return whether a file can be merged unsorted, given sampled timestamps of each of its chunks.

    No chunk may start more than `tolerance_us` before the start of the previous chunk or the end of any
    earlier one.
    """
    starts_us = np.array([sample.min() for sample in samples_us], np.int64)
    ends_us = np.array([sample.max() for sample in samples_us], np.int64)
    bounds_us = np.minimum.accumulate(starts_us[::-1])[::-1] + tolerance_us
    return bool((starts_us <= bounds_us).all() and (ends_us[:-2] <= bounds_us[2:]).all())


class SortedFile:
    """The rows of `file`, partitioned into time buckets in an anonymous temporary file.

    `file` is read in chunks of `chunk_bytes`, and `samples_us` is as for `is_in_order`. The temporary file is
    deleted with this object.
    """

    def __init__(self, file: TelemetryFile, chunk_bytes: int, samples_us: Sequence[np.ndarray]) -> None:
        self._size_bytes = file.size_bytes
        self._rejected: Counter[str] = Counter()
        # Each chunk writes one segment to each bucket, so a large file gets larger buckets.
        bucket_count = len(samples_us) // min(len(samples_us) // 64 + 1, _MAX_CHUNKS_PER_BUCKET)
        quantiles = np.linspace(0, 1, bucket_count + 1)[1:-1]
        bounds_us = np.unique(np.quantile(np.concatenate(samples_us), quantiles))
        offsets = []
        try:
            self._temporary_file = tempfile.TemporaryFile()  # noqa: SIM115
            for chunk in file.read_chunks(chunk_bytes, self._rejected):
                segments = _split_into_buckets(chunk.parts, bounds_us)
                offsets.append(np.array([self._temporary_file.tell(), *map(self._write_segment, segments)]))
            self._temporary_file.flush()
        except OSError as error:
            raise UserError(
                f"{file.path} is not in time order, and sorting it in {tempfile.gettempdir()} failed: "
                f"{error.strerror}. Set TMPDIR to a directory with more free space."
            ) from error
        self._offsets = np.array(offsets).reshape(-1, len(bounds_us) + 2)  # (chunks, buckets + 1)

    def read_chunks(self, rejected: Counter[str]) -> Iterator[FileChunk]:
        """Yield one chunk per bucket, in time order, and add the file's invalid lines to `rejected`."""
        rejected += self._rejected
        bucket_count = self._offsets.shape[1] - 1
        for bucket in range(bucket_count):
            segments = (
                os.pread(self._temporary_file.fileno(), end - start, start)
                for start, end in self._offsets[:, bucket : bucket + 2].tolist()
                if end > start
            )
            if parts := [part for segment in segments for part in pickle.loads(segment)]:
                yield FileChunk(parts, self._size_bytes // bucket_count)

    def _write_segment(self, parts: list[BatchPart]) -> int:
        """Append `parts` to the temporary file, and return the offset after them."""
        if parts:
            pickle.dump(parts, self._temporary_file, pickle.HIGHEST_PROTOCOL)
        return self._temporary_file.tell()


def _split_into_buckets(parts: Sequence[BatchPart], bounds_us: np.ndarray) -> list[list[BatchPart]]:
    segments: list[list[BatchPart]] = [[] for _ in range(len(bounds_us) + 1)]
    for part in parts:
        buckets = np.searchsorted(bounds_us, part.timestamps_us)
        order = np.argsort(buckets, kind="stable")
        for indices in np.split(order, np.flatnonzero(np.diff(buckets[order])) + 1):
            segments[buckets[indices[0]]].append(part.select_indices(indices))
    return segments
