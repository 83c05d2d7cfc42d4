"""The daemon's own Prometheus metrics."""

from collections import Counter
from collections.abc import Iterator, Mapping
from importlib.metadata import version

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_explainer.detection.references.detector import ReferenceDetector
from stream_explainer.runtime.status import DaemonStatus
from stream_explainer.sinks.prometheus_gauges import METRIC_PREFIX, build_labelled_gauge, build_scalar_gauge
from stream_explainer.time_conversion import SECOND_US

# These label values start at 0, because PromQL's increase() otherwise misses a counter's first increment.
_REJECTION_REASONS = (
    "bad_line bad_names buffer_full duplicate empty future late no_key no_model no_node no_time not_a_bundle "
    "not_a_row not_avro not_json not_text too_deep too_large too_many_metrics too_many_nodes uneven_window "
    "unknown_schema unsupported_schema"
)
_WINDOW_RESULTS = "anomalous healthy incomplete unjudged"
_EXPLANATION_RESULTS = "dropped flipped no_counterfactual no_distractor not_flipped out_of_budget"
_DEAD_LETTER_RESULTS = "dropped failed written"
_MAX_MISSING_METRIC_SERIES = 50


class DaemonMetrics(Collector):
    """Exports `status` at each scrape. `url` is the base URL of the incident pages, for the `info` series."""

    def __init__(self, status: DaemonStatus, url: str = "") -> None:
        self._status = status
        self._info = build_labelled_gauge(
            "info", "The daemon's version, and where its pages are.", "version", "url"
        )
        self._info.add_metric([version("stream-explainer"), url], 1)

    def collect(self) -> Iterator[Metric]:
        """Yield the metric families of docs/metrics.md, except those of incidents, models and texts."""
        status, counters = self._status, self._status.counters
        yield self._info
        yield _build_counter("messages", "Input messages read.", counters.messages)
        yield _build_labelled_counter(
            "rejected",
            "Messages or rows that were not used.",
            "reason",
            counters.rejected,
            _REJECTION_REASONS,
        )
        yield _build_counter("missing_values", "Values that were not numbers.", counters.missing_values)
        yield _build_counter("resets", "Input counters that fell.", counters.counter_resets)
        yield _build_counter(
            "lost_messages", "Messages that the broker deleted unread.", status.lost_messages
        )
        yield _build_labelled_counter(
            "windows", "Windows closed.", "result", counters.windows, _WINDOW_RESULTS
        )
        yield _build_labelled_counter(
            "events", "Events made.", "state", status.events, "opened resolved updated"
        )
        yield _build_labelled_counter(
            "sink_failures", "Failed writes to an output.", "sink", status.sink_failures
        )
        yield _build_labelled_counter(
            "explanations", "Explanations asked for.", "result", counters.explanations, _EXPLANATION_RESULTS
        )
        yield _build_labelled_counter(
            "dead_letters",
            "Copies of rejected messages.",
            "result",
            status.dead_letters,
            _DEAD_LETTER_RESULTS,
        )
        yield _build_counter("model_reloads", "New models loaded.", status.reloads)
        yield build_scalar_gauge(
            "model_reload_failed", "1 while the model file is unusable.", status.reload_failed
        )
        yield build_scalar_gauge("ready", "1 if /readyz answers 200.", status.get_readiness_problem() is None)
        yield build_scalar_gauge(
            "owner",
            "1 if this daemon classifies input, 0 if it stands by.",
            bool(status.pipelines or status.feeds),
        )
        yield from status.explanation_seconds.collect()
        yield from self._collect_feed_metrics()
        yield from self._collect_pipeline_metrics()

    def _collect_feed_metrics(self) -> Iterator[Metric]:
        feeds = self._status.feeds
        lag = build_labelled_gauge("lag_messages", "Messages not yet read.", "topic", "partition")
        lag_by_partition = {key: count for feed in feeds for key, count in feed.lag.items()}
        for (topic, partition), count in sorted(lag_by_partition.items()):
            lag.add_metric([topic, str(partition)], count)
        yield lag
        if watermark_us := min((feed.watermark_us for feed in feeds if feed.watermark_us), default=0):
            yield build_scalar_gauge(
                "clock_timestamp_seconds", "The record time reached.", watermark_us / SECOND_US
            )

    def _collect_pipeline_metrics(self) -> Iterator[Metric]:
        status = self._status
        if not status.pipelines:
            return
        yield build_scalar_gauge("nodes_seen", "Nodes that are sending.", status.active_node_count)
        unclassified = build_labelled_gauge(
            "nodes_unjudged", "Nodes whose last window got no verdict.", "reason"
        )
        reason_counts = Counter(status.unclassified_nodes.values())
        for reason in ("incomplete", "missing_metrics", "no_model"):
            unclassified.add_metric([reason], reason_counts[reason])
        yield unclassified
        counts_by_metric_set = Counter(status.missing_metrics_by_node.values())
        yield build_scalar_gauge(
            "nodes_lacking_metrics", "Nodes without some metric that is needed.", counts_by_metric_set.total()
        )
        counts_by_metric: Counter[str] = Counter()
        for metrics, node_count in counts_by_metric_set.items():
            counts_by_metric.update(dict.fromkeys(metrics, node_count))
        missing = build_labelled_gauge(
            "metric_missing_nodes", "Nodes without this metric, for the most missed.", "metric"
        )
        for name, node_count in counts_by_metric.most_common(_MAX_MISSING_METRIC_SERIES):
            missing.add_metric([name], node_count)
        yield missing


class ModelMetrics(Collector):
    """Exports the models of `status`, or the reference detector if `uses_live_references`."""

    def __init__(self, status: DaemonStatus, uses_live_references: bool = False) -> None:
        self._status, self._uses_live_references = status, uses_live_references

    def collect(self) -> Iterator[Metric]:
        """Yield `model_info`. It has no series in a standby, or in a daemon that reads only texts."""
        for pipeline in self._status.pipelines[:1]:
            models = build_labelled_gauge("model_info", "The models in use.", "version", "nodes")
            for assignment in pipeline.assignments:
                models.add_metric([assignment.model.version, assignment.nodes], 1)
            if self._uses_live_references:
                models.add_metric([ReferenceDetector.version, "*"], 1)
            yield models


def _build_counter(name: str, documentation: str, count: int) -> Metric:
    return CounterMetricFamily(METRIC_PREFIX + name, documentation, value=count)


def _build_labelled_counter(
    name: str, documentation: str, label: str, counts: Mapping[str, int], initial_values: str = ""
) -> Metric:
    """Return a counter with one series per key of `counts` and per word of `initial_values`."""
    family = CounterMetricFamily(METRIC_PREFIX + name, documentation, labels=[label])
    for key, count in sorted((dict.fromkeys(initial_values.split(), 0) | dict(counts)).items()):
        family.add_metric([key], count)
    return family
