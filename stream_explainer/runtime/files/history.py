"""Files as training history. They have no time index, so they are read once, in full."""

from collections.abc import Iterator, Sequence

from stream_explainer.runtime.files.source import FileSource
from stream_explainer.telemetry.batch import Batch
from stream_explainer.telemetry.name_resolution import parse_sampler_name
from stream_explainer.training.history.read_plan import TimeRange

_MAX_PROBED_FILES = 32


class FileHistory:
    """Adapts `source`, whose records of interest lie in `time_range`, to the protocol in `read_plan`."""

    def __init__(self, source: FileSource, time_range: TimeRange) -> None:
        self.time_range = time_range
        self._source = source

    def locate_time(self, time_us: int) -> tuple[int, int]:
        """Report no records before `time_us`. Partial reads save nothing, so the history counts as short."""
        return 0, time_us

    def open_probe_streams(self) -> Iterator[FileSource]:
        """Yield a source for the largest file of each sampler."""
        paths_by_size = sorted(self._source.paths, key=lambda path: path.stat().st_size)
        largest_paths = {parse_sampler_name(path.name): path for path in paths_by_size}
        for path in list(largest_paths.values())[-_MAX_PROBED_FILES:]:
            yield self._source.select_file(path)

    def read_ranges(self, time_ranges: Sequence[TimeRange]) -> Iterator[Batch]:
        """Return all batches, which include those in `time_ranges`."""
        return iter(self._source)
