"""`stream-explainer replay`."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from stream_explainer.cli.event_printing import print_event
from stream_explainer.cli.incident_report import write_report
from stream_explainer.cli.inputs import open_files
from stream_explainer.cli.report_file import validate_report_path
from stream_explainer.cli.terminal import print_message, show_progress
from stream_explainer.errors import UserError
from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.events import Event, encode_event
from stream_explainer.message_formatting import format_count, format_counts, format_truncated_list
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.runtime.config import ModelEntry, load_config
from stream_explainer.runtime.model_loader import load_models
from stream_explainer.telemetry.batch import Batch
from stream_explainer.text.incident_join import TextJoiner
from stream_explainer.text.model import TextModel
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.web.incident_cache import IncidentCache

type OutputFormat = Literal["text", "json", "predictions"]
_MAX_EXAMPLES = 3


def run_replay(
    paths: Sequence[Path],
    model_path: Path | None,
    config_path: Path | None,
    output_format: OutputFormat,
    report_path: Path | None,
) -> None:
    """Replay the files `paths` and print the output in `output_format`.

    `model_path` overrides the config's models. The incident page is written to `report_path`, if given.
    """
    if report_path:
        validate_report_path(report_path)
    config = load_config(config_path)
    input_config = config.build_input_config()
    assignments = load_models([ModelEntry(path=model_path)] if model_path else config.model)
    text_joiner = None
    if config.texts:
        text_joiner = TextJoiner(config.texts, TextModel.load(config.texts.model), publishes=False)
    pipeline = Pipeline(assignments, input_config, config.incidents, text_joiner=text_joiner)
    incident_cache, incident_count = IncidentCache(config.page), 0
    with show_progress("Replaying") as progress:
        for event in replay_batches(pipeline, open_files(paths, input_config, progress), output_format):
            incident_count += event.state == "opened"
            if report_path:
                incident_cache.add_event(event)
    print_replay_summary(pipeline, incident_count)
    if report_path:
        write_report(incident_cache, report_path)


def replay_batches(
    pipeline: Pipeline, batches: Iterable[Batch], output_format: OutputFormat
) -> Iterator[Event]:
    """Run `batches` through `pipeline`, print its output in `output_format`, and yield its events."""
    for batch in batches:
        for output in pipeline.process_batch(batch):
            if isinstance(output, ClassifiedWindows) and output_format == "predictions":
                sys.stdout.writelines(_format_predictions(output))
            elif isinstance(output, Event):
                if output_format == "json":
                    print(encode_event(output).decode())
                elif output_format == "text":
                    print_event(output)
                yield output


def print_replay_summary(pipeline: Pipeline, incident_count: int) -> None:
    """Print `incident_count` and `pipeline.counters`. Raises `UserError` if it classified nothing."""
    counters = pipeline.counters
    classified_count = counters.windows["healthy"] + counters.windows["anomalous"]
    incomplete_count = counters.windows.total() - classified_count
    rejections = f" Rejected: {format_counts(counters.rejected)}." if counters.rejected else ""
    rejections += "".join(f" {hint}" for hint in list(counters.format_hints.values())[:1])
    if not classified_count:
        requirement = _describe_required_rows(pipeline)
        raise UserError(
            f"No window could be classified in {counters.messages:,} rows.{rejections} {requirement}"
        )
    print_message(
        f"{format_count(incident_count, 'incident')} in {format_count(classified_count, 'window')} "
        f"({incomplete_count:,} more were incomplete) from {counters.messages:,} rows.{rejections}"
    )
    _print_coverage_warnings(pipeline)


def _describe_required_rows(pipeline: Pipeline) -> str:
    if not (schemas := pipeline.schemas):
        return "No node has two rows with a numeric reading, so the sampling interval is unknown."
    duration_seconds, interval_seconds = (
        schemas[0].duration_us / SECOND_US,
        schemas[0].interval_us / SECOND_US,
    )
    rows = f"{duration_seconds:g} s of rows, one every {interval_seconds:g} s"
    if not pipeline.assignments:
        return f"A window needs {rows}, from one node."
    samplers = ", ".join(sorted({sampler for schema in schemas for sampler in schema.samplers}))
    return (
        f"The model needs {rows}, from the samplers {samplers}. A file's or topic's name gives its sampler."
    )


def _print_coverage_warnings(pipeline: Pipeline) -> None:
    # Live references need no particular metric, and the files of several samplers seldom end together.
    missing_metrics = pipeline.coverage.missing_metrics if pipeline.assignments else {}
    for detail_by_node, description in (
        (pipeline.coverage.unclassified, "had no prediction"),
        (missing_metrics, "lacked needed metrics"),
    ):
        # An incomplete last window is normal at the end of a file.
        warnings = [(node, detail) for node, detail in detail_by_node.items() if detail != "incomplete"]
        for node, detail in warnings[:_MAX_EXAMPLES]:
            detail_text = detail if isinstance(detail, str) else format_truncated_list(detail, _MAX_EXAMPLES)
            print_message(f"The last window of {node} {description}: {detail_text}", "yellow")
        if len(warnings) > _MAX_EXAMPLES:
            print_message(f"So did those of {len(warnings) - _MAX_EXAMPLES:,} more nodes.", "yellow")


def _format_predictions(classified: ClassifiedWindows) -> Iterator[str]:
    """Yield one JSON line for each window of `classified` that has a label."""
    for index in np.flatnonzero(classified.predictions.label >= 0).tolist():
        span, label = classified.get_span(index), classified.get_label(index)
        prediction = {
            "node": classified.windows.nodes[index],
            "start": span.start,
            "end": span.end,
            "label": label,
            "probability": classified.get_probability(index, label),
        }
        if missing_metrics := classified.get_missing_metrics(index):
            prediction["missing"] = missing_metrics
        yield f"{encode_event(prediction).decode()}\n"
