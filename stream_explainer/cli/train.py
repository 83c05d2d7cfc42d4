"""`stream-explainer train`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stream_explainer.cli.history import open_feedback_store, open_history, parse_time_range
from stream_explainer.cli.terminal import (
    build_escaped_text,
    escape_control_characters,
    print_message,
    show_progress,
    stdout_console,
)
from stream_explainer.detection.detector import FalsePositiveBudget
from stream_explainer.detection.model_bundle import KINDS, save_models
from stream_explainer.errors import UserError
from stream_explainer.hostlists import fold_hostnames
from stream_explainer.message_formatting import format_counts
from stream_explainer.model_file import validate_output_path
from stream_explainer.runtime.config import load_config
from stream_explainer.telemetry.batch import PipelineCounters
from stream_explainer.time_conversion import SECOND_US, format_rfc3339
from stream_explainer.training.cluster_training import (
    ClusterTrainingResult,
    TrainingAnnotations,
    train_cluster,
)
from stream_explainer.training.history.read_plan import DEFAULT_MAX_RECORDS, ReadPlan, build_read_plan
from stream_explainer.training.history.schema_probe import decode_rows_in_ranges, probe_schema
from stream_explainer.training.labels import describe_unmatched_spans, read_labels
from stream_explainer.training.model_fitting import choose_detector
from stream_explainer.training.report import build_summary_grid


@dataclass(frozen=True)
class TrainingInputs:
    """The options of `train` that select its data. `start_time` and `end_time` are as typed."""

    paths: Sequence[Path]
    label_paths: Sequence[Path]
    feedback_directory: Path | None
    start_time: str | None
    end_time: str | None
    max_records: int | None
    config_path: Path | None


def run_training(
    inputs: TrainingInputs, detector_name: str | None, budget: FalsePositiveBudget, output_path: Path
) -> None:
    """Train one model per node type within `budget`, save them to `output_path` and print a report.

    If `detector_name` is None, the detector depends on whether `inputs` has fault labels.
    """
    validate_output_path(output_path, *KINDS)
    if inputs.feedback_directory and not inputs.feedback_directory.is_dir():
        raise UserError(f"The feedback directory {inputs.feedback_directory} does not exist.")
    config = load_config(inputs.config_path)
    time_range = parse_time_range(inputs.start_time, inputs.end_time)
    input_config = config.build_input_config()
    store = open_feedback_store(inputs.feedback_directory, config, inputs.config_path)
    annotations = TrainingAnnotations.read_feedback(read_labels(inputs.label_paths), store.list_paths())
    # Reject an invalid detector before the history is read, which is slow.
    choose_detector(detector_name, bool(annotations.merged_labels.faults))
    counters = PipelineCounters()
    with (
        show_progress("Looking at the history") as progress,
        open_history(inputs.paths, config, time_range, progress) as history,
    ):
        schema = probe_schema(history, input_config)
        max_records = inputs.max_records or DEFAULT_MAX_RECORDS
        read_plan = build_read_plan(history, schema, annotations.labels.spans, max_records)
        progress.start_stage("Reading")
        batches = history.read_ranges(read_plan.time_ranges)
        rows = decode_rows_in_ranges(batches, [time_range], input_config, counters)
        result = train_cluster(
            rows, schema, annotations, detector_name, input_config, budget, progress.start_stage
        )
    save_models(result.models, output_path)
    _print_report(result, read_plan, counters, store.directory)
    versions = ", ".join(model.version for model in result.models)
    print_message(f"Wrote {output_path} (version{'s' * (len(result.models) > 1)} {versions})")


def _print_report(
    result: ClusterTrainingResult, read_plan: ReadPlan, counters: PipelineCounters, feedback_directory: Path
) -> None:
    summary_rows = _build_summary_rows(result, read_plan, counters, feedback_directory)
    summary = build_summary_grid((heading, escape_control_characters(text)) for heading, text in summary_rows)
    stdout_console.print(summary, soft_wrap=False)
    for type_number, node_type in enumerate(result.node_types, 1):
        report = node_type.report
        if len(result.node_types) > 1:
            heading = f"\nNode type {type_number}: {fold_hostnames(node_type.nodes)}"
            stdout_console.print(build_escaped_text(heading, "bold"))
        elif report:
            rejected = counters.rejected + report.counters.rejected
            report = replace(report, counters=replace(counters, rejected=rejected))
        stdout_console.print(
            report or build_escaped_text(f"No model: {node_type.error_message}", "yellow"), soft_wrap=False
        )
    for note in _build_notes(result, read_plan):
        stdout_console.print(build_escaped_text(f"Note: {note}", "yellow"), soft_wrap=False)


def _build_summary_rows(
    result: ClusterTrainingResult, read_plan: ReadPlan, counters: PipelineCounters, feedback_directory: Path
) -> Iterator[tuple[str, str]]:
    """Yield the (heading, text) rows that precede the reports of the node types."""
    has_multiple_types, is_sampled = len(result.node_types) > 1, result.sampled_fraction < 1
    if has_multiple_types or is_sampled or not read_plan.is_complete:
        sampling = f"; {result.sampled_fraction:.1%} of them sampled" * is_sampled
        yield "History", _describe_history(read_plan, counters.messages) + sampling
    if has_multiple_types:
        yield "Rejected", format_counts(counters.rejected) or "none"
    records = (record for node_type in result.node_types for record in node_type.feedback_records)
    if label_counts := Counter(record.label for record in records):
        yield "Feedback", f"{format_counts(label_counts)}, from {feedback_directory}"
    for type_number, node_type in enumerate(result.node_types, 1):
        heading = f"Node type {type_number}" if has_multiple_types else "Node type"
        samplers = f"; {', '.join(sorted(node_type.attributes.samplers))}" * has_multiple_types
        yield heading, f"{node_type.attributes.hardware}{samplers}"


def _describe_history(read_plan: ReadPlan, message_count: int) -> str:
    if read_plan.is_complete:
        return f"{message_count:,} rows"
    ranges = read_plan.time_ranges
    minutes = sum(end_us - start_us for start_us, end_us in ranges) / SECOND_US / 60
    return (
        f"{message_count:,} of {read_plan.total_record_count:,} records, in {len(ranges):,} slices "
        f"({minutes:,.0f} min) from {format_rfc3339(ranges[0][0])} to {format_rfc3339(ranges[-1][1])}"
    )


def _build_notes(result: ClusterTrainingResult, read_plan: ReadPlan) -> Iterator[str]:
    nodes = [node for node_type in result.node_types for node in node_type.nodes]
    yield from describe_unmatched_spans(result.unmatched_spans, nodes)
    if unread_spans := read_plan.unread_spans:
        yield f"{len(unread_spans):,} of the oldest labelled spans were not read. Raise --max-records."
    if result.untyped_nodes:
        host_list = fold_hostnames(result.untyped_nodes)
        yield f"Left out, as they never sent the cores or memory to tell their type: {host_list}."
    if paths := result.unused_feedback_paths:
        yield f"{len(paths):,} feedback files are on hardware that the history lacks, such as {paths[0]}."
