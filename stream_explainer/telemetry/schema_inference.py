"""Schema inference from recorded data: its metrics, their kinds and the time grid."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from stream_explainer.errors import UserError
from stream_explainer.message_formatting import format_counts
from stream_explainer.telemetry.batch import Batch, PipelineCounters
from stream_explainer.telemetry.catalog.lookup import load_catalog
from stream_explainer.telemetry.catalog.metric_info import MetricInfo, Role
from stream_explainer.telemetry.catalog.metric_kinds import infer_metric_kind
from stream_explainer.telemetry.decoder import Decoder
from stream_explainer.telemetry.input_config import DEFAULT_INPUT_CONFIG, InputConfig, WindowConfig
from stream_explainer.telemetry.name_resolution import get_core_family, strip_sampler
from stream_explainer.telemetry.reading_statistics import ReadingStatistics
from stream_explainer.telemetry.schema import Metric, MetricKind, Schema
from stream_explainer.time_conversion import SECOND_US

_MAX_METRIC_COUNT = 50_000
_DEFAULT_WINDOW_SECONDS = 45
_MIN_WINDOW_STEPS = 6
_HOPS_PER_WINDOW = 3
_DEFAULT_HINT = "Rows need a time and a node; set input.fields if those columns have other names."

type PerCoreMode = Literal["summarise", "keep"]


@dataclass(frozen=True)
class InferredSchema:
    """A schema, and for each metric of the data that it omits, the reason."""

    schema: Schema
    dropped: dict[str, str]


def infer_schema(
    batches: Iterable[Batch],
    input_config: InputConfig = DEFAULT_INPUT_CONFIG,
    per_core: PerCoreMode = "summarise",
) -> InferredSchema:
    """Return a schema for training, with every metric in `batches` that the catalog does not exclude.

    Raises `UserError` if no node has two usable rows, or if `input_config.window` does not fit the data.
    """
    counters = PipelineCounters()
    catalog = load_catalog(input_config.metrics)
    decoder, statistics = Decoder(input_config, counters), ReadingStatistics()
    for batch in batches:
        for rows in decoder.decode_batch(batch)[0]:
            statistics.add_rows(rows)
            if len(statistics.change_counts) > _MAX_METRIC_COUNT:
                raise UserError(
                    f"The data has more than {_MAX_METRIC_COUNT:,} metrics. Train on fewer samplers."
                )
    if not statistics.change_counts or not statistics.interval_counts:
        reasons = format_counts(counters.rejected)
        raise UserError(
            f"No node has two usable rows among the {counters.messages:,} read"
            + (f" (rejected: {reasons})." if reasons else ".")
            + f" {next(iter(counters.format_hints.values()), _DEFAULT_HINT)}"
        )

    dropped, kinds = {}, {}
    for name, change_counts in statistics.change_counts.items():
        if reason := _get_training_exclusion(catalog.describe_metric(name)):
            dropped[name] = reason
        else:
            kinds[name] = infer_metric_kind(name, *change_counts, input_config.kinds, catalog)
    # A sampler without metrics, such as one of job events, does not affect the time grid.
    samplers = {name.rpartition("::")[2] for name in kinds}
    intervals_us = {
        sampler: interval_us
        for sampler, interval_us in statistics.compute_intervals_us().items()
        if sampler in samplers
    }
    if not intervals_us:
        raise UserError(
            f"No metric has two readings, apart from {len(dropped):,} that are excluded "
            f"({', '.join(sorted(set(dropped.values())))}). Check metrics.exclude and metrics.include."
        )
    return InferredSchema(build_schema(kinds, intervals_us, input_config.window, per_core), dropped)


def build_schema(
    kinds: Mapping[str, MetricKind],
    intervals_us: Mapping[str, int],
    window: WindowConfig,
    per_core: PerCoreMode = "summarise",
) -> Schema:
    """Return the schema of the metrics in `kinds`, whose samplers have the intervals in `intervals_us`.

    Metrics are sorted, so the order of files and columns has no effect. Raises `UserError` if `window` does
    not fit the intervals.
    """
    metrics = [
        Metric(name, kinds[name]) for name in sorted(kinds, key=lambda name: (name.rpartition("::")[2], name))
    ]
    if per_core == "summarise":
        metrics = _summarize_cores(metrics)
    interval_us = round((window.interval_seconds or 0) * SECOND_US) or min(intervals_us.values())
    periods = {
        sampler: period
        for sampler, sampler_interval_us in sorted(intervals_us.items())
        if (period := round(sampler_interval_us / interval_us)) > 1
    }

    def count_cells(seconds: float) -> int:
        return max(1, round(seconds * SECOND_US / interval_us))

    # A window holds at least two readings of the slowest sampler.
    length = max(
        count_cells(_DEFAULT_WINDOW_SECONDS), _MIN_WINDOW_STEPS, 2 * max(periods.values(), default=1)
    )
    length = count_cells(window.length_seconds) if window.length_seconds else length
    hop = count_cells(window.hop_seconds) if window.hop_seconds else max(1, length // _HOPS_PER_WINDOW)
    if not (hop <= length and 2 <= length <= 10_000):
        raise UserError(
            f"With a row every {interval_us / SECOND_US:g} s, a window would have {length:,} steps and "
            f"move by {hop:,}. It needs 2 to 10,000 steps and a hop no longer: "
            "change `window` in the config."
        )
    return Schema(tuple(metrics), interval_us, length, hop, periods)


def _get_training_exclusion(info: MetricInfo) -> str | None:
    """Uptime leaves any range that a model can learn, so training omits it as well."""
    return info.exclusion_reason or ("clocks" if info.role is Role.UPTIME else None)


def _summarize_cores(metrics: list[Metric]) -> list[Metric]:
    """Replace per-core metrics by their maximum and minimum, so that a fault looks the same on any core."""
    families: dict[str, list[Metric]] = {}
    summarised = []
    for metric in metrics:
        if family := get_core_family(metric.name):
            families.setdefault(family, []).append(metric)
        else:
            summarised.append(metric)
    for family, cores in families.items():
        kind = max(cores, key=lambda core: core.kind == "counter").kind
        sources = tuple(core.name for core in cores)
        summaries: tuple[Literal["max", "min"], ...] = ("max", "min")
        summarised += [
            Metric(f"{strip_sampler(family)}.{summary}::{cores[0].sampler}", kind, sources, summary)
            for summary in summaries
        ]
    return sorted(summarised, key=lambda metric: metric.sampler)
