"""The bundled recording, and helpers that run the product on it."""

import gzip
import json
import subprocess
from functools import cache

from stream_explainer.cli.demo import RECORDING_DIRECTORY
from stream_explainer.incidents.events import Event, encode_event
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.runtime.files.source import FileSource
from stream_explainer.telemetry.input_config import InputConfig
from tests.services import ROOT
from tests.services.deployment import COMMAND

SHARED = ROOT.parent / "shared" / "data"
INPUT_CONFIG = InputConfig(node_template="node{component_id:02d}")
CAPTURE = RECORDING_DIRECTORY / "test" / "kafka.jsonl.gz"
START = 1798881113
"""The first second of the test part. Its first fault, a leak, lasts from +95 s to +185 s."""


@cache
def _load_capture():
    with gzip.open(CAPTURE, "rt") as lines:
        return [json.loads(line) for line in lines]


def read_capture(first=0, last=10_000):
    """Return the test part's records from `first` up to `last` seconds after its start."""
    return [record for record in _load_capture() if first <= record["timestamp_ms"] / 1000 - START < last]


def copy_as_node(records, component_id):
    """Return `records` with another `component_id`."""
    original, replacement = '"component_id":1,', f'"component_id":{component_id},'
    return [record | {"value": record["value"].replace(original, replacement)} for record in records]


def merge_by_timestamp(*parts):
    return sorted((record for part in parts for record in part), key=lambda record: record["timestamp_ms"])


def write_capture(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def replay_events(model, *paths, input_config=INPUT_CONFIG, incident_config=None):
    """Return the events of a replay as JSON objects, by node and then in order. `model` may be None."""
    pipeline = Pipeline(
        [ModelAssignment(model)] if model else [], input_config, incident_config or IncidentConfig()
    )
    outputs = (
        output for batch in FileSource(paths, input_config) for output in pipeline.process_batch(batch)
    )
    events = [json.loads(encode_event(output)) for output in outputs if isinstance(output, Event)]
    return sorted(events, key=lambda event: event["node"])


def run_command(*arguments, **options):
    """Run the installed command."""
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, **options)
