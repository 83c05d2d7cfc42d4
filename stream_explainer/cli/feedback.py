"""`stream-explainer feedback`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.table import Table

from stream_explainer.cli.history import open_feedback_store, open_history, parse_time_range
from stream_explainer.cli.inputs import open_files
from stream_explainer.cli.terminal import (
    ProgressReporter,
    build_escaped_text,
    print_message,
    show_progress,
    stdout_console,
)
from stream_explainer.detection.predictions import HEALTHY
from stream_explainer.errors import UserError
from stream_explainer.incidents.events import compute_incident_id
from stream_explainer.message_formatting import format_count
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.runtime.config import Config, ModelEntry, load_config
from stream_explainer.runtime.incident_search import (
    IncidentLookupResult,
    find_published_incidents,
    find_replayed_incidents,
)
from stream_explainer.runtime.model_loader import load_models
from stream_explainer.time_conversion import convert_to_datetime, format_rfc3339
from stream_explainer.training.feedback.row_extraction import extract_feedback_rows, trim_window_margins
from stream_explainer.training.feedback.store import FeedbackRecord, FeedbackStore, read_feedback_file
from stream_explainer.training.history.read_plan import ALL_TIME
from stream_explainer.training.history.schema_probe import probe_schema
from stream_explainer.training.labels import normalize_label


@dataclass(frozen=True)
class IncidentSelector:
    """What to label: either `incident_ids`, or `node` from `start_time` to `end_time`, as typed."""

    incident_ids: Sequence[str]
    node: str | None
    start_time: str | None
    end_time: str | None


@dataclass(frozen=True)
class FeedbackInputs:
    """The options of `feedback` that locate its data, model, store and config."""

    paths: Sequence[Path]
    model_path: Path | None
    feedback_directory: Path | None
    config_path: Path | None


def run_feedback(
    selector: IncidentSelector, is_false_alarm: bool, fault_name: str | None, inputs: FeedbackInputs
) -> None:
    """Store the rows that `selector` matches, labelled healthy if `is_false_alarm`, or else `fault_name`.

    With an empty `selector` and no label, list the stored feedback instead.
    """
    config = load_config(inputs.config_path)
    store = open_feedback_store(inputs.feedback_directory, config, inputs.config_path)
    interval_options = [selector.node, selector.start_time, selector.end_time]
    if not (selector.incident_ids or any(interval_options) or is_false_alarm or fault_name):
        _print_stored_feedback(store)
        return
    if any(interval_options) if selector.incident_ids else not all(interval_options):
        raise UserError("Give either incident ids, or all of --node, --from and --to.")
    label, input_config = _parse_label(is_false_alarm, fault_name), config.build_input_config()
    with show_progress("Finding the incident") as progress:
        incidents = _find_incidents(selector, inputs, config, progress)
        with open_history(inputs.paths, config, ALL_TIME, progress) as history:
            schema = probe_schema(history, input_config)
            records = [FeedbackRecord(*incident, label) for incident in incidents]
            if selector.incident_ids:
                records = [trim_window_margins(record, schema) for record in records]
            progress.start_stage("Reading its rows")
            feedback_rows = extract_feedback_rows(records, history, schema, input_config)
    for record, row_blocks, window_count in feedback_rows:
        store.write_record(record, row_blocks)
        print_message(
            f"{record.node} from {format_rfc3339(record.start_us)} to {format_rfc3339(record.end_us)} is "
            f"{record.label}. Kept {window_count:,} windows in {store.get_path(record)} for the next train."
        )


def _parse_label(is_false_alarm: bool, fault_name: str | None) -> str:
    if is_false_alarm == bool(fault_name and fault_name.strip()):
        raise UserError("Give either --false-alarm, or the fault's name with --name.")
    try:
        return normalize_label(fault_name.strip()) if fault_name and not is_false_alarm else HEALTHY
    except ValueError as error:
        raise UserError(f"--name: {error}") from error


def _parse_id_prefix(text: str) -> str:
    """Return the incident id prefix in `text`, which may also be the URL of an incident's page."""
    prefix = text.strip().rstrip("/").rpartition("/")[2].lower()
    if not re.fullmatch("[0-9a-f]{6,}", prefix):
        raise UserError(
            f"{prefix!r} is not an incident id. Give at least 6 of its hex digits, and files with --data."
        )
    return prefix


def _find_incidents(
    selector: IncidentSelector, inputs: FeedbackInputs, config: Config, progress: ProgressReporter
) -> list[IncidentLookupResult]:
    if selector.node:
        start_us, end_us = parse_time_range(selector.start_time, selector.end_time)
        incident_id = compute_incident_id(selector.node, False, convert_to_datetime(start_us))
        return [IncidentLookupResult(incident_id, selector.node, start_us, end_us)]
    id_prefixes = list(dict.fromkeys(map(_parse_id_prefix, selector.incident_ids)))
    if not inputs.paths or (config.kafka and not inputs.model_path):
        return find_published_incidents(id_prefixes, config)
    input_config = config.build_input_config()
    assignments = load_models([ModelEntry(path=inputs.model_path)] if inputs.model_path else config.model)
    pipeline = Pipeline(assignments, input_config, config.incidents)
    return find_replayed_incidents(id_prefixes, pipeline, open_files(inputs.paths, input_config, progress))


def _print_stored_feedback(store: FeedbackStore) -> None:
    records = [read_feedback_file(path)[0] for path in store.list_paths()]
    table = Table("Incident", "Node", "From", "To", "Label", box=None, pad_edge=False)
    for record in sorted(records, key=lambda record: record.start_us):
        start, end = format_rfc3339(record.start_us), format_rfc3339(record.end_us)
        table.add_row(*map(build_escaped_text, (record.incident[:8], record.node, start, end, record.label)))
    if records:
        stdout_console.print(table, soft_wrap=False)
    print_message(f"{format_count(len(records), 'incident')} marked in {store.directory}.")
