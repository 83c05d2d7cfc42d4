"""The options and help of `stream-explainer text`. See `cli.main` for the conventions."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from stream_explainer.errors import UserError
lazy from stream_explainer.cli.text.commands import run_text_explanation, run_text_training
lazy from stream_explainer.cli.text.report import run_text_report

app = typer.Typer(
    help="Classify tickets and event messages, and explain each by a few of its words.",
    no_args_is_help=True,
    rich_markup_mode=None,
)

ModelOption = Annotated[Path, Option("--model", metavar="MODEL", help="Written by `text train`.")]
ReportOption = Annotated[Path | None, Option("--report", metavar="FILE.html", help="Also write a page.")]


@app.command("train")
def invoke_train(
    input_path: Annotated[Path, Argument(metavar="FILE", help="CSV with the columns text and label.")],
    output_path: Annotated[Path, Option("-o", "--output", metavar="MODEL", help="The file to write.")],
) -> None:
    """Fit a passive-aggressive classifier to labelled texts."""
    run_text_training(input_path, output_path)


@app.command("explain")
def invoke_explain(
    model_path: ModelOption,
    text: Annotated[str | None, Argument(metavar="[TEXT]", help="One text, in quotes.")] = None,
    input_path: Annotated[
        Path | None, Option("--input", metavar="FILE", help="CSV with a text column.")
    ] = None,
    target_class: Annotated[
        str | None,
        Option("--target", metavar="CLASS", help="For pertinent negatives. [default: the runner-up]"),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object per text.")] = False,
    report_path: ReportOption = None,
) -> None:
    """Classify texts, and highlight the words that alone give each its class."""
    if (text is None) == (input_path is None):
        raise UserError("Give either one TEXT in quotes, or --input FILE.")
    run_text_explanation(model_path, input_path or text or "", target_class, as_json, report_path)


@app.command("report")
def invoke_report(
    model_path: ModelOption,
    input_path: Annotated[
        Path | None, Argument(metavar="[FILE]", help="Labelled texts that the model has not seen.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    report_path: ReportOption = None,
) -> None:
    """Show each class's strongest words and, given a file, the confusions and biases."""
    run_text_report(model_path, input_path, as_json, report_path)
