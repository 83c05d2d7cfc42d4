"""Assembly of an evaluation's report sections, and their rendering as an HTML page."""

from collections.abc import Iterator
from functools import partial

from stream_explainer.evaluation.report.detection_sections import (
    build_comparison_section,
    build_detection_section,
)
from stream_explainer.evaluation.report.elements import ReportSection
from stream_explainer.evaluation.report.explanation_sections import (
    build_methods_section,
    build_substitution_sections,
)
from stream_explainer.evaluation.results import EvaluationResult
from stream_explainer.explain.sparklines import format_polylines
from stream_explainer.web import rendering

_MAX_TABLE_ROWS = 200
_SPARKLINE_WIDTH, _SPARKLINE_HEIGHT = 120, 28


def format_title(evaluation: EvaluationResult) -> str:
    """Return the names of the models and the data in `evaluation`."""
    return f"{' against '.join(model.name for model in evaluation.models)} on {evaluation.data}"


def build_sections(evaluation: EvaluationResult) -> Iterator[ReportSection]:
    """Yield the report sections of `evaluation` in display order."""
    if evaluation.changes:
        yield build_comparison_section(evaluation.models, evaluation.changes)
    for model in evaluation.models:
        if not evaluation.changes:
            yield build_detection_section(model, "Detection" if model.detection else "Classification")
        elif model.classification:
            yield build_detection_section(model, model.name, scores_only=True)
        for result in model.explanations:
            title_suffix = f" of {result.model}" if len(model.explanations) > 1 else ""
            yield build_methods_section(result, title_suffix)
            yield from build_substitution_sections(result, title_suffix)


def render_html(evaluation: EvaluationResult) -> str:
    """Return the report of `evaluation` as a self-contained HTML page."""
    return rendering.render_template(
        "evaluation.html",
        title=format_title(evaluation),
        notes=evaluation.notes,
        sections=list(build_sections(evaluation)),
        max_rows=_MAX_TABLE_ROWS,
        format_polylines=partial(format_polylines, width=_SPARKLINE_WIDTH, height=_SPARKLINE_HEIGHT),
    )
