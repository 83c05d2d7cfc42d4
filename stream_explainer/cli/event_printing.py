"""Terminal rendering of events."""

from collections.abc import Iterator
from datetime import datetime

import numpy as np

from stream_explainer.cli.terminal import apply_style, escape_control_characters
from stream_explainer.cli.text.printing import highlight_words
from stream_explainer.incidents.events import BlamedMetric, Event
from stream_explainer.sinks.reference_formatting import describe_reference_swap

_SPARKLINE_BARS = "▁▂▃▄▅▆▇█"
_MAX_SPARKLINE_WIDTH = 45
_MAX_ALIASES = 3
_INDENT = " " * 4
_COLOUR_BY_SEVERITY = {"critical": "red", "warning": "yellow", "info": "blue"}


def print_event(event: Event) -> None:
    """Print the new texts of `event` if it has any, and otherwise its summary and explanation."""
    print(*(_format_new_texts(event) if event.new_texts else _format_event(event)), sep="\n", flush=True)


def _format_new_texts(event: Event) -> Iterator[str]:
    for text in event.new_texts:
        words = ", ".join(text.pertinent_positives)
        description = f"{text.label}, because of: {words}" if text.label else "no evidence"
        yield _format_heading(text.time, "text", "bold", f"on {event.node}: {description}")
        yield _INDENT + highlight_words(text.text, text.pertinent_positives)


def _format_event(event: Event) -> Iterator[str]:
    colour = "green" if event.state == "resolved" else _COLOUR_BY_SEVERITY[event.severity]
    yield _format_heading(event.window.end, event.state, f"bold {colour}", event.summary)
    for metric in event.swapped_metrics:
        yield from _format_metric(metric, colour)
    if explanation := event.explanation:
        metric_count = len(explanation.metrics)
        swapped = "that metric" if metric_count == 1 else f"those {metric_count} metrics"
        outcome = "calls this node healthy" if explanation.flipped else "still calls this node anomalous"
        probabilities = f"{explanation.probability_before:.0%} -> {explanation.probability_after:.0%}"
        if explanation.distractor.kind:
            yield _INDENT + escape_control_characters(describe_reference_swap(explanation))
        else:
            yield f"{_INDENT}With {swapped} swapped, the model {outcome} ({probabilities} healthy)."
    if event.no_explanation:
        yield f"{_INDENT}No explanation: {event.no_explanation}."
    if event.missing:
        yield apply_style(f"{_INDENT}Classified without {', '.join(event.missing)}.", "yellow")
    if event.state == "resolved":
        yield ""


def _format_heading(time: datetime, tag: str, tag_style: str, description: str) -> str:
    timestamp = apply_style(f"{time:%Y-%m-%d %H:%M:%S}", "dim")
    return f"{timestamp} {apply_style(tag, tag_style)} {escape_control_characters(description)}"


def _format_metric(metric: BlamedMetric, colour: str) -> Iterator[str]:
    aliases = ", ".join(metric.aliases[:_MAX_ALIASES]) + ", ..." * (len(metric.aliases) > _MAX_ALIASES)
    observed, healthy = _format_sparklines(np.array([metric.observed, metric.healthy], float))
    summaries = metric.summary.split("; healthy: ")
    yield _INDENT + apply_style(metric.name, "bold") + (aliases and apply_style(f"  = {aliases}", "dim"))
    yield f"{_INDENT}  observed {apply_style(observed, colour)} {summaries[0]}"
    yield f"{_INDENT}  healthy  {apply_style(healthy, 'green')} {summaries[-1]}"


def _format_sparklines(series: np.ndarray) -> list[str]:
    """Return one sparkline per row of `series`, of shape (series, steps), all on the same scale.

    NaN is shown as a space.
    """
    step_count = series.shape[1]
    series = series[:, np.linspace(0, step_count - 1, min(step_count, _MAX_SPARKLINE_WIDTH)).astype(int)]
    low, high = np.fmin.reduce(series, axis=None), np.fmax.reduce(series, axis=None)
    heights = np.rint((series - low) / (high - low or 1) * (len(_SPARKLINE_BARS) - 1))
    return [
        "".join(" " if np.isnan(height) else _SPARKLINE_BARS[int(height)] for height in row)
        for row in heights
    ]
