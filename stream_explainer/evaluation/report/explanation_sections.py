"""The report sections on explanations."""

from collections.abc import Callable, Iterator

from stream_explainer.evaluation.report.elements import (
    ReportCell,
    ReportSection,
    ReportTable,
    build_fraction_cell,
    build_number_cell,
)
from stream_explainer.evaluation.results import ExplanationResult, WindowGroupResult
from stream_explainer.message_formatting import format_count


def build_methods_section(result: ExplanationResult, title_suffix: str) -> ReportSection:
    """Return the section that compares the methods in `result`. `title_suffix` identifies the model."""
    title = f"Explanations{title_suffix}"
    if not any(result.windows.values()):
        return ReportSection(title, "No window had an explanation to measure.")
    columns = {
        "Method": [ReportCell(name, is_bold=True) for name in result.methods],
        "Size ↓": _build_measure_column(result, "size", min, ".1f"),
        "Flips ↑": _build_measure_column(result, "flipped", max, ".2f"),
        "Precision ↑": _build_measure_column(result, "precision", max, ".2f"),
        "Recall ↑": _build_measure_column(result, "recall", max, ".2f"),
        "Lipschitz ↓": _build_measure_column(result, "relative_lipschitz", min, ".2f"),
        "Coverage ↑": _build_measure_column(result, "coverage", max, ".2f"),
    }
    counts = {measure: format_count(count, "window") for measure, count in result.windows.items()}
    source = "training" if result.reference == "training" else "other"
    note = (
        f"Size: the metrics it takes to flip the model ({counts['size']}). "
        "The other columns cut each ranking to CoMTE's size. Flips: the share that flip the model. "
        "Precision and recall: against an L1 model that reads "
        f"{format_count(len(result.known_metrics), 'metric')} ({counts['precision']}). "
        f"Lipschitz: how much an explanation changes among the {result.neighbours} nearest {source} windows, "
        f"where a random pick has 1 ({counts['lipschitz']}). Coverage: the share of like mistakes that one "
        f"mistake's explanation also corrects ({counts['coverage']})."
    )
    table = ReportTable("Methods", list(columns), list(zip(*columns.values(), strict=True)), note)
    intro = f"Which metrics must change for the model to answer {_format_target(result.target)}? "
    intro += "Every method gets the same distractor."
    if result.windows["unexplained"]:
        intro += f" CoMTE had no answer for {counts['unexplained']}, left out for all."
    return ReportSection(title, intro, tables=[table])


def build_substitution_sections(result: ExplanationResult, title_suffix: str) -> Iterator[ReportSection]:
    """Yield the sections on the most frequently swapped metrics in `result`, by class and by confusion."""
    if tables := [_build_group_table(group.answer, group) for group in result.classes if group.metrics]:
        intro = f"The metrics most often swapped to turn each class into {_format_target(result.target)}."
        yield ReportSection(f"What the model goes by{title_suffix}", intro, tables=tables)
    groups = [group for group in result.confused if group.metrics]
    if tables := [_build_group_table(f"{group.truth}, taken for {group.answer}", group) for group in groups]:
        intro = "The metrics most often swapped to turn each mistake into the right answer."
        yield ReportSection(f"Where it goes wrong{title_suffix}", intro, tables=tables)


def _build_measure_column(
    result: ExplanationResult, measure: str, select_best: Callable[..., str], format_spec: str
) -> list[ReportCell]:
    """Return each method's cell for `measure`. Values that equal the best after rounding are bold."""
    values = [getattr(scores, measure) for scores in result.methods.values()]
    best = select_best(
        (format(value, format_spec) for value in values if value is not None), key=float, default=""
    )
    build_cell = build_fraction_cell if select_best is max else build_number_cell
    return [
        build_cell(value, format_spec, is_bold=value is not None and format(value, format_spec) == best)
        for value in values
    ]


def _format_target(target: str | None) -> str:
    return "its runner-up" if target is None else target


def _build_group_table(title: str, group: WindowGroupResult) -> ReportTable:
    rows = [
        [
            ReportCell(substitution.metric),
            ReportCell(substitution.direction),
            build_fraction_cell(substitution.share, ".0%"),
            ReportCell("", series=(substitution.observed, substitution.distractor)),
        ]
        for substitution in group.metrics
    ]
    note = f"{format_count(group.explained, 'window')} explained."
    if group.coverage:
        note += f" One explanation corrects {next(iter(group.coverage.values())):.0%} of the others."
    return ReportTable(title, ("Metric", "Direction", "Swapped in", "Example"), rows, note, wide=False)
