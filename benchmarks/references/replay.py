"""Running the pipeline of `stream-explainer replay`, with no model, in this process."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from benchmarks.references.data_sets import Tables
from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.events import Event, encode_event
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.pipeline import Pipeline, PipelineOutput
from stream_explainer.runtime.files.source import FileSource
from stream_explainer.telemetry.input_config import DEFAULT_INPUT_CONFIG


def run_pipeline(directory: Path) -> Iterator[PipelineOutput]:
    """Yield the pipeline's outputs for the files under `directory`, with the default config."""
    pipeline = Pipeline([], DEFAULT_INPUT_CONFIG, IncidentConfig())
    for batch in FileSource([directory], DEFAULT_INPUT_CONFIG):
        yield from pipeline.process_batch(batch)


def read_window_groups(directory: Path) -> list[ClassifiedWindows]:
    """Return the groups of windows that `replay` classifies in `directory`."""
    return [output for output in run_pipeline(directory) if isinstance(output, ClassifiedWindows)]


def decode_event(event: Event) -> dict:
    """Return `event` as a consumer of its JSON sees it."""
    return msgspec.json.decode(encode_event(event))


def replay_directory(directory: Path) -> list[dict]:
    """Return the events that `replay DIRECTORY --json` prints, decoded."""
    return [decode_event(output) for output in run_pipeline(directory) if isinstance(output, Event)]


@contextmanager
def write_temporary_tables(tables: Tables) -> Iterator[Path]:
    """Yield a temporary directory that holds `tables` as CSV files."""
    with tempfile.TemporaryDirectory() as directory:
        for file_name, table in tables.items():
            table.write_csv(Path(directory, file_name))
        yield Path(directory)


def replay_tables(tables: Tables) -> list[dict]:
    """Return the decoded events of a replay of `tables`."""
    with write_temporary_tables(tables) as directory:
        return replay_directory(directory)
