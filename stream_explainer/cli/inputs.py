"""Opening the telemetry files given on the command line."""

from collections.abc import Sequence
from pathlib import Path

from stream_explainer.cli.terminal import ProgressReporter, print_message
from stream_explainer.runtime.files.source import FileSource
from stream_explainer.telemetry.input_config import InputConfig

_MAX_LISTED_SKIPPED_FILES = 20


def open_files(paths: Sequence[Path], input_config: InputConfig, progress: ProgressReporter) -> FileSource:
    """Return a source for `paths` that reports to `progress`, and print why any file was skipped."""
    source = FileSource(paths, input_config, progress.update_fraction)
    skipped_files = list(source.skipped.items())
    for path, reason in skipped_files[:_MAX_LISTED_SKIPPED_FILES]:
        print_message(f"Skipped {path}: {reason}", "dim")
    if len(skipped_files) > _MAX_LISTED_SKIPPED_FILES:
        print_message(f"Skipped {len(skipped_files) - _MAX_LISTED_SKIPPED_FILES:,} more files", "dim")
    return source
