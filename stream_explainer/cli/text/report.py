"""`stream-explainer text report`."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from stream_explainer.cli.report_file import validate_report_path, write_html
from stream_explainer.cli.terminal import (
    build_compact_table,
    escape_control_characters,
    print_message,
    stdout_console,
)
from stream_explainer.cli.text.printing import format_json_line
from stream_explainer.text.csv_reader import read_labelled_texts
from stream_explainer.text.model import TextModel
from stream_explainer.text.report import TextClassScore, TextScores, build_text_report
from stream_explainer.web.rendering import render_template

_MAX_MATRIX_CLASSES = 12


def run_text_report(
    model_path: Path, input_path: Path | None, as_json: bool, report_path: Path | None
) -> None:
    """Print the model's strongest words, and its scores on the labelled CSV file `input_path` if given.

    The output is tables or JSON. HTML is also written to `report_path`, if given.
    """
    if report_path:
        validate_report_path(report_path)
    model = TextModel.load(model_path)
    report = build_text_report(model, *read_labelled_texts(input_path, model.classes) if input_path else ())
    if as_json:
        sys.stdout.write(format_json_line(report))
    else:
        if report.scores:
            _print_scores(report.scores)
        rows = [
            (entry.label, ", ".join(entry.words_for), ", ".join(entry.words_against))
            for entry in report.words
        ]
        _print_table("Strongest words", ("Class", "For", "Against"), rows, text_column_count=3)
    if not input_path:
        print_message("For the confusion matrix and biases, also give a FILE of labelled texts.")
    if report_path:
        html = render_template(
            "text-report.html", report=report, format_ratio=_format_ratio, format_bias=_format_bias
        )
        write_html(report_path, [html])


def _print_scores(scores: TextScores) -> None:
    no_evidence_note = f" {scores.no_evidence_count:,} had no known word." if scores.no_evidence_count else ""
    summary = f"Accuracy {scores.accuracy:.3f} and macro F1 {scores.macro_f1:.3f}"
    stdout_console.print(f"{summary} on {scores.text_count:,} texts.{no_evidence_note}")
    _print_table(
        "Classes",
        ("Class", "Texts", "Predicted", "Precision", "Recall", "Bias"),
        [
            (
                score.label,
                score.text_count,
                score.predicted_count,
                _format_ratio(score.precision),
                _format_ratio(score.recall),
                _format_bias(score),
            )
            for score in scores.classes
        ],
    )
    if len(scores.classes) <= _MAX_MATRIX_CLASSES:
        row_headings = [f"{number} {score.label}" for number, score in enumerate(scores.classes, 1)]
        _print_table(
            "Confusion matrix: true classes down, predicted across",
            ("", *(name.split()[0] for name in row_headings)),
            [(name, *row) for name, row in zip(row_headings, scores.confusion, strict=True)],
        )
    else:
        stdout_console.print("\nThe confusion matrix is too wide for a terminal: see --report or --json.")
    _print_table(
        "Most confused pairs",
        ("A", "B", "A as B", "B as A", "Of errors"),
        [
            (
                pair.first,
                pair.second,
                pair.first_as_second,
                pair.second_as_first,
                f"{pair.error_fraction:.0%}",
            )
            for pair in scores.confused_pairs
        ],
        text_column_count=2,
    )


def _print_table(
    title: str, header: Sequence[str], rows: Iterable[Sequence[object]], text_column_count: int = 1
) -> None:
    """Print `rows` with the first `text_column_count` columns left-aligned, and the rest right-aligned."""
    table = build_compact_table()
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index < text_column_count else "right", overflow="fold")
    for row in rows:
        table.add_row(*(escape_control_characters(str(cell)) for cell in row))
    stdout_console.print(f"\n{title}", style="bold")
    stdout_console.print(table, soft_wrap=False)


def _format_ratio(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def _format_bias(score: TextClassScore) -> str:
    return " ".join(filter(None, (score.bias_direction, "" if score.bias is None else f"{score.bias:+z.0%}")))
