"""The training report: input counts, dropped metrics and validation scores, rendered with Rich."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from rich import box
from rich.console import Console, ConsoleOptions, RenderableType
from rich.table import Table
from rich.text import Text

from stream_explainer.classification_metrics import ClassMetrics, compute_macro_f1
from stream_explainer.detection.detector import FalsePositiveEstimate
from stream_explainer.message_formatting import format_count, format_counts
from stream_explainer.telemetry.batch import PipelineCounters
from stream_explainer.training.metric_selection import CORRELATED_PREFIX

_MAX_LISTED_METRICS = 3


@dataclass(frozen=True)
class TrainingReport:
    """The summary of one model's training. It is a Rich renderable."""

    detector: str
    version: str
    counters: PipelineCounters
    node_count: int
    window_count: int
    ignored_window_count: int
    sampled_window_count: int
    outlier_window_count: int
    metric_count: int  # of those that the detector reads
    dropped_metrics: Mapping[str, str]  # the reason, by metric name
    class_descriptions: Mapping[str, str]  # the conditions that raise a class, by class name
    class_metrics: tuple[ClassMetrics, ...]  # from cross-validation
    false_positive_estimate: FalsePositiveEstimate | None
    warnings: tuple[str, ...]

    @property
    def macro_f1(self) -> float | None:
        """The cross-validated macro F1, or None without validation."""
        return compute_macro_f1(self.class_metrics) if self.class_metrics else None

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[RenderableType]:
        yield build_summary_grid(self._list_summary_rows())
        if self.class_metrics:
            yield self._build_class_table()
        if self.class_descriptions:
            descriptions = self.class_descriptions.items()
            yield build_summary_grid((name, f"raised by {conditions}") for name, conditions in descriptions)
        for warning in self.warnings:
            yield Text(f"Note: {warning}", style="yellow")

    def _list_summary_rows(self) -> Iterator[tuple[str, str]]:
        yield "Model", f"{self.detector}, version {self.version}"
        rows, nodes = format_count(self.counters.messages, "row"), format_count(self.node_count, "node")
        yield "Read", f"{rows} from {nodes}"
        yield "Rejected", format_counts(self.counters.rejected) or "none"
        yield "Windows", self._format_window_counts()
        yield "Metrics", f"{self.metric_count:,} used, {len(self.dropped_metrics):,} dropped"
        names_by_reason = defaultdict(list)
        for name, reason in self.dropped_metrics.items():
            if reason.startswith(CORRELATED_PREFIX):
                names_by_reason["redundant, kept as aliases"].append(f"{name} ({reason})")
            else:
                names_by_reason[reason].append(name)
        for reason, names in names_by_reason.items():
            listed_names = names[:_MAX_LISTED_METRICS] + ["..."] * (len(names) > _MAX_LISTED_METRICS)
            yield "", f"{len(names):,} {reason}: {', '.join(listed_names)}"
        if self.false_positive_estimate:
            yield "False alarms", _format_estimate(self.false_positive_estimate)

    def _format_window_counts(self) -> str:
        unused_counts = {
            "labelled ignore": self.ignored_window_count,
            "left out by sampling": self.window_count - self.ignored_window_count - self.sampled_window_count,
            "set aside as likely anomalies": self.outlier_window_count,
        }
        details = [f"{count:,} {reason}" for reason, count in unused_counts.items() if count]
        return ", ".join([f"{self.window_count:,}", *details])

    def _build_class_table(self) -> Table:
        caption = f"Macro F1 {self.macro_f1:.2f} on time left out of fitting\n"
        table = Table("Class", box=box.SIMPLE_HEAD, caption=caption, caption_justify="left", pad_edge=False)
        for heading in ("Windows", "Precision", "Recall", "F1"):
            table.add_column(heading, justify="right")
        for name, support, *scores in self.class_metrics:
            table.add_row(Text(name), f"{support:,}", *(f"{score:.2f}" for score in scores))
        return table


def build_summary_grid(rows: Iterable[tuple[str, str]]) -> Table:
    """Return a borderless table of `rows`, each a heading and a text. Neither is parsed as Rich markup."""
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True, min_width=len("False alarms"))
    table.add_column(overflow="fold")
    for heading, text in rows:
        table.add_row(Text(heading), Text(text))
    return table


def _format_estimate(estimate: FalsePositiveEstimate) -> str:
    if math.isinf(estimate.upper):
        return "The history is too short to tell: no time could be held out."
    nodes, incidents = format_count(estimate.nodes, "node"), format_count(estimate.incident_count, "incident")
    evidence = f"{incidents} in {24 * estimate.held_out_days:,.1f} node-hours of held-out time"
    if estimate.is_history_too_short:
        return (
            f"The history is too short to tell whether {nodes} will keep to {estimate.budget:g} unknown "
            f"incidents a day: that takes {24 * estimate.required_days:,.0f} node-hours. It had {evidence}."
        )
    return (
        f"{estimate.expected:,.1f} unknown incidents a day projected on {nodes}, at most "
        f"{estimate.upper:,.1f} (95% bound), for a budget of {estimate.budget:g}. That is from {evidence}."
    )
