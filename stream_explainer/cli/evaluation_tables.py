"""Terminal rendering of an evaluation."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from stream_explainer.cli.terminal import build_compact_table, build_escaped_text
from stream_explainer.evaluation.report import builder, elements
from stream_explainer.evaluation.results import EvaluationResult

_MAX_TRUNCATED_ROWS = 15
_STYLE_BY_TONE = {"": "", "good": "green", "warning": "yellow", "critical": "red", "muted": "dim"}


def render_evaluation(evaluation: EvaluationResult) -> Iterator[RenderableType]:
    """Yield the title and sections of the report on `evaluation` as Rich renderables."""
    yield build_escaped_text(builder.format_title(evaluation), "bold")
    for section in builder.build_sections(evaluation):
        yield build_escaped_text(f"\n{section.title}", "bold underline")
        if section.intro:
            yield build_escaped_text(section.intro, "dim")
        if section.figures:
            figure_grid = Table.grid(padding=(0, 1))
            figure_grid.add_column(justify="right")
            for figure in section.figures:
                figure_grid.add_row(Text(figure.value, f"bold {_STYLE_BY_TONE[figure.tone]}"), figure.caption)
            yield from ("", figure_grid)
        for table in section.tables:
            yield from _render_table(table)


def _render_table(table: elements.ReportTable) -> Iterator[RenderableType]:
    """Yield the title, body and note of `table`, without its plot columns."""
    column_indices = [index for index, cell in enumerate(table.rows[0]) if not cell.series]
    rich_table = build_compact_table("dim")
    for index in column_indices:
        first_cell = table.rows[0][index]
        rich_table.add_column(
            build_escaped_text(table.headings[index]),
            justify="right" if first_cell.is_number else "left",
            overflow="fold",
            no_wrap=first_cell.no_wrap,
        )
    rows = table.rows[:_MAX_TRUNCATED_ROWS] if table.truncatable else table.rows
    for row in rows:
        cells = (row[index] for index in column_indices)
        rich_table.add_row(
            *(
                build_escaped_text(cell.text, "bold " * cell.is_bold + _STYLE_BY_TONE[cell.tone])
                for cell in cells
            )
        )
    yield from (build_escaped_text(f"\n{table.title}", "bold"), rich_table)
    if len(rows) < len(table.rows):
        yield Text(f"{len(table.rows) - len(rows):,} more: see --json or --report.", "dim")
    if table.note:
        yield Text(table.note, "dim")
