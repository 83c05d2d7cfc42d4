"""The report sections on window predictions and incidents."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from stream_explainer.detection.predictions import UNKNOWN
from stream_explainer.evaluation.report.elements import (
    ReportCell,
    ReportFigure,
    ReportSection,
    ReportTable,
    Tone,
    build_fraction_cell,
    build_number_cell,
)
from stream_explainer.evaluation.results import (
    LIVE_REFERENCES_NAME,
    AlarmResult,
    ClassificationResult,
    DetectionResult,
    IncidentDiff,
    ModelEvaluation,
    ScoredIncident,
)
from stream_explainer.incidents.summary_formatting import format_duration
from stream_explainer.message_formatting import format_count
from stream_explainer.telemetry.name_resolution import strip_sampler

_HALF_PAGE_CHARACTERS = 52


def build_detection_section(model: ModelEvaluation, title: str, scores_only: bool = False) -> ReportSection:
    """Return the section `title` on `model`. `scores_only` omits the headline figures and incident lists."""
    tables = list(_build_classification_tables(model.classification)) if model.classification else []
    detection = model.detection
    if detection and detection.alarms:
        tables.append(_build_fault_table(detection.alarms))
    if detection and not scores_only:
        tables += _build_listings(detection)
    figures = [] if scores_only else list(_build_figures(model))
    intro = _describe_data(detection) if detection else ""
    return ReportSection(title, intro, figures, [table for table in tables if table.rows])


def build_comparison_section(models: Sequence[ModelEvaluation], changes: IncidentDiff) -> ReportSection:
    """Return the section on the `changes` from the first of two `models` to the second."""
    figures = [
        ReportFigure(f"{len(changes.appeared):,}", "incidents appear"),
        ReportFigure(f"{len(changes.disappeared):,}", "disappear"),
        ReportFigure(f"{len(changes.relabelled):,}", "change their label"),
        ReportFigure(f"{changes.unchanged:,}", "stay the same"),
    ]
    columns = [{figure.caption: figure for figure in _build_figures(model)} for model in models]
    figure_rows = [
        [
            ReportCell(caption[0].upper() + caption[1:]),
            *(_build_figure_cell(column.get(caption)) for column in columns),
        ]
        for caption in columns[0] | columns[1]
    ]
    relabelled_rows = [
        [
            ReportCell(change.after.node),
            _build_time_cell(change.after.started),
            ReportCell(change.before.label),
            ReportCell(change.after.label),
            _build_metrics_cell(change.after),
        ]
        for change in changes.relabelled
    ]
    first, second = (model.name for model in models)
    class_sets = {frozenset(model.classification.classes) for model in models if model.classification}
    note = "The two macro F1 are over different classes, so they do not compare." * (len(class_sets) > 1)
    relabelled_headings = "Node", "Began (UTC)", first, second, "Explained by"
    tables = [
        ReportTable("Side by side", ("", first, second), figure_rows, note),
        _build_incident_table(f"Only {second} raises", changes.appeared),
        _build_incident_table(f"Only {first} raises", changes.disappeared),
        ReportTable("Labelled differently", relabelled_headings, relabelled_rows, truncatable=True),
    ]
    intro = (
        f"What would change if {second} replaced {first}. Incidents that overlap on a node count as the same."
    )
    return ReportSection("Changes", intro, figures, [table for table in tables if table.rows])


def _describe_data(detection: DetectionResult) -> str:
    text = (
        f"{format_count(detection.windows, 'window')} classified by the daemon's pipeline: "
        f"{format_duration(timedelta(days=detection.node_days))} of data from "
        f"{format_count(detection.nodes, 'node')}."
    )
    if detection.unjudged_windows:
        text += f" {detection.unjudged_windows:,} more had too little data."
    if detection.silences:
        text += f" {format_count(detection.silences, 'silence')} counted apart."
    return text


def _build_figures(model: ModelEvaluation) -> Iterator[ReportFigure]:
    if model.classification:
        yield ReportFigure(f"{model.classification.macro_f1:.3f}", "macro F1")
    if not (detection := model.detection):
        return
    incident_count = len(detection.incidents)
    if alarms := detection.alarms:
        totals, false_count = alarms.total, alarms.false_incidents
        if totals.faults:
            tone: Tone = "good" if totals.found == totals.faults else "critical"
            yield ReportFigure(f"{totals.found:,} of {totals.faults:,}", "faults found", tone)
        if totals.median_delay_seconds is not None:
            yield ReportFigure(f"{totals.median_delay_seconds:,.0f} s", "median delay")
        tone = "critical" if false_count else "good"
        yield ReportFigure(f"{false_count:,} of {incident_count:,}", "incidents are false", tone)
        yield ReportFigure(f"{alarms.false_incidents_per_node_day:,.2f}", "false per node-day")
    else:
        yield ReportFigure(f"{incident_count:,}", "incidents")
        yield ReportFigure(f"{incident_count / detection.node_days:,.2f}", "incidents per node-day")
    if detection.published.mean_metrics is not None:
        yield ReportFigure(f"{detection.published.mean_metrics:.1f}", "metrics an event")
    # For a model, the section on explanations reports flips.
    if model.name == LIVE_REFERENCES_NAME and detection.published.flipped is not None:
        yield ReportFigure(f"{detection.published.flipped:.0%}", "of events flip the prediction")


def _build_classification_tables(result: ClassificationResult) -> Iterator[ReportTable]:
    predicted_labels = list(next(iter(result.confusion.values())))
    wide = len("   ".join(predicted_labels)) > _HALF_PAGE_CHARACTERS
    rows = [
        [
            ReportCell(name, is_bold=True),
            build_number_cell(scores.windows),
            build_number_cell(scores.precision, ".2f"),
            build_number_cell(scores.recall, ".2f"),
            build_fraction_cell(scores.f1),
        ]
        for name, scores in result.classes.items()
    ]
    yield ReportTable("Windows by class", ("Class", "Windows", "Precision", "Recall", "F1"), rows, wide=wide)

    rows = []
    for true_label, counts in result.confusion.items():
        expected_label, total = true_label if true_label in result.classes else UNKNOWN, sum(counts.values())
        cells = [
            ReportCell(
                f"{count:,}",
                is_number=True,
                tone="muted" if not count else "" if predicted_label == expected_label else "critical",
                heat=count / total,
            )
            for predicted_label, count in counts.items()
        ]
        rows.append([ReportCell(true_label, is_bold=True), *cells])
    yield ReportTable("Confusion", ("True \\ answer", *predicted_labels), rows, wide=wide)


def _build_fault_table(alarms: AlarmResult) -> ReportTable:
    rows = [
        [
            ReportCell(label, is_bold=True),
            build_number_cell(totals.faults),
            *(
                build_number_cell(count, tone="critical" if count < totals.faults else "")
                for count in (totals.found, totals.named)
            ),
            build_number_cell(totals.median_delay_seconds, ",.0f"),
            build_number_cell(totals.longest_delay_seconds, ",.0f"),
        ]
        for label, totals in alarms.by_label.items()
    ]
    headings = "Fault", "Labelled", "Found", "Named", "Median delay (s)", "Longest (s)"
    note = "The delay runs from a fault's start to the first event that names it."
    return ReportTable("Faults", headings, rows, note)


def _build_listings(detection: DetectionResult) -> Iterator[ReportTable]:
    """Yield the tables of missed faults and false incidents or, without labels, of all incidents."""
    if not detection.alarms:
        yield _build_incident_table("Incidents", detection.incidents)
        return
    rows = [
        [
            ReportCell(fault.node),
            _build_time_cell(fault.start),
            ReportCell(fault.label),
            ReportCell("misnamed" if fault.found else "missed", tone="critical"),
        ]
        for fault in detection.alarms.faults
        if fault.delay_seconds is None
    ]
    headings = "Node", "Began (UTC)", "Fault", "Outcome"
    yield ReportTable("Faults missed or misnamed", headings, rows, truncatable=True)
    false_incidents = [incident for incident in detection.incidents if incident.false]
    yield _build_incident_table("False incidents", false_incidents)


def _build_incident_table(title: str, incidents: Sequence[ScoredIncident]) -> ReportTable:
    has_labels = any(incident.false is not None for incident in incidents)
    rows = [
        [
            ReportCell(incident.node),
            _build_time_cell(incident.started),
            ReportCell(format_duration(incident.ended - incident.started)),
            ReportCell(incident.label, is_bold=True),
            *[ReportCell(incident.why_false or "real", tone="critical" if incident.false else "good")]
            * has_labels,
            _build_metrics_cell(incident),
        ]
        for incident in incidents
    ]
    headings = ("Node", "Began (UTC)", "Lasted", "Label", *["In truth"] * has_labels, "Explained by")
    return ReportTable(title, headings, rows, truncatable=True)


def _build_figure_cell(figure: ReportFigure | None) -> ReportCell:
    return ReportCell(figure.value, is_number=True, tone=figure.tone) if figure else build_number_cell(None)


def _build_metrics_cell(incident: ScoredIncident) -> ReportCell:
    first, *others = [*map(strip_sampler, incident.metrics)] or ["-"]
    return ReportCell(f"{first} +{len(others)}" if others else first, detail=incident.summary)


def _build_time_cell(time: datetime) -> ReportCell:
    return ReportCell(f"{time:%Y-%m-%d %H:%M:%S}", no_wrap=True)
