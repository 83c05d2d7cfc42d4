"""`stream-explainer text train` and `text explain`."""

import sys
from pathlib import Path

from stream_explainer.cli.report_file import validate_report_path, write_html
from stream_explainer.cli.terminal import print_message, show_progress
from stream_explainer.cli.text.printing import format_json_line, print_explanation
from stream_explainer.errors import UserError
from stream_explainer.model_file import validate_output_path
from stream_explainer.text.csv_reader import read_labelled_texts, read_texts
from stream_explainer.text.explainer import TextExplainer
from stream_explainer.text.model import TEXT_MODEL_KIND, TextModel
from stream_explainer.text.training import train_text_model
lazy from stream_explainer.web.rendering import render_template

_MAX_REPORT_TEXTS = 5_000


def run_text_training(input_path: Path, output_path: Path) -> None:
    """Train a text model on the labelled CSV file `input_path`, and save it to `output_path`."""
    validate_output_path(output_path, TEXT_MODEL_KIND)
    with show_progress("Training"):
        texts, labels = read_labelled_texts(input_path)
        model = train_text_model(texts, labels)
    model.save(output_path)
    size = f"{len(model.words):,} words and {len(model.classes)} classes from {len(texts):,} texts"
    print_message(f"Wrote {output_path} (version {model.version}): {size}.")
    print_message(f"To measure it on other texts: stream-explainer text report --model {output_path} FILE")


def run_text_explanation(
    model_path: Path, source: Path | str, target_class: str | None, as_json: bool, report_path: Path | None
) -> None:
    """Print the explanations of `source`, a CSV file or one text, and write HTML to `report_path` if given.

    `target_class` is the class of the pertinent negatives, or None for each text's runner-up.
    """
    if isinstance(source, str) and source.lower().endswith((".csv", ".csv.gz")) and Path(source).is_file():
        raise UserError(f"{source} is a file. To explain the texts in it, write --input before it.")
    if report_path:
        validate_report_path(report_path)
    model = TextModel.load(model_path)
    texts = read_texts(source) if isinstance(source, Path) else [source.encode(errors="replace").decode()]
    with show_progress("Explaining"):
        explanations = TextExplainer(model).explain_many(texts, target_class)
    if as_json:
        sys.stdout.writelines(map(format_json_line, explanations))
    else:
        for explanation in explanations:
            print_explanation(explanation)
    if report_path:
        html = render_template(
            "text-explanations.html",
            explanations=explanations[:_MAX_REPORT_TEXTS],
            text_count=len(texts),
            model_version=model.version,
        )
        write_html(report_path, [html])
