"""Open incidents as Prometheus gauges. A series exists only while its incident is open."""

import heapq
from collections.abc import Iterator, Sequence

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_explainer.incidents.events import SEVERITY_RANKS, SILENT, Event

METRIC_PREFIX = "stream_explainer_"
_SERIES_PER_METRIC = 3


class IncidentGauges(Collector):
    """A `Sink` that exports at most `max_series` per-node series, and three uncapped totals."""

    def __init__(self, max_series: int) -> None:
        self._max_series = max_series
        self._open: dict[str, Event] = {}  # the last event, by incident id

    def restore_incidents(self, open_events: Sequence[Event]) -> None:
        """Replace the open incidents with those of `open_events`."""
        self._open = {event.incident: event for event in open_events}

    def publish_events(self, events: Sequence[Event]) -> None:
        """Apply `events` in order."""
        for event in events:
            if event.state == "resolved":
                self._open.pop(event.incident, None)
            else:
                self._open[event.incident] = event

    def close(self) -> None:
        pass

    def collect(self) -> Iterator[Metric]:
        """Yield the gauges. The cap admits anomalies by severity and age, and then the newest silences."""
        events = list(self._open.copy().values())  # a scrape runs on another thread
        anomalies = [event for event in events if event.label != SILENT]
        anomalies.sort(key=lambda event: (-SEVERITY_RANKS[event.severity], event.started, event.node))

        metric_labels = "node", "metric", "rank"
        contrast_labels = *metric_labels, "statistic", "unit"
        anomaly = build_labelled_gauge(
            "anomaly", "Probability of an open incident's label.", "node", "label", "job_id"
        )
        gain = build_labelled_gauge(
            "metric_gain", "Rise in the probability of healthy as a metric is swapped.", *metric_labels
        )
        observed = build_labelled_gauge(
            "metric_observed", "A swapped metric's statistic on the node.", *contrast_labels
        )
        healthy = build_labelled_gauge(
            "metric_healthy",
            "The same statistic on a comparable healthy node, or a live reference.",
            *contrast_labels,
        )
        remaining_series, exported_count = self._max_series, 0
        for event in anomalies:
            remaining_series -= 1 + _SERIES_PER_METRIC * len(event.swapped_metrics)
            if remaining_series < 0:
                break
            exported_count += 1
            anomaly.add_metric([event.node, event.label, event.job_id or ""], event.probability)
            for rank, metric in enumerate(event.swapped_metrics, start=1):
                labels = [event.node, metric.name, str(rank)]
                gain.add_metric(labels, metric.gain)
                labels += [metric.contrast.statistic, metric.unit]
                observed.add_metric(labels, metric.contrast.observed)
                healthy.add_metric(labels, metric.contrast.healthy)
        silent = build_labelled_gauge(
            "silent_since_timestamp_seconds", "When a silent node last sent a row.", "node"
        )
        silences = ((event.started, event.node) for event in events if event.label == SILENT)
        for started, node in heapq.nlargest(max(remaining_series, 0), silences):
            silent.add_metric([node], started.timestamp())
        yield from (anomaly, gain, observed, healthy, silent)

        hidden_count, silent_count = len(anomalies) - exported_count, len(events) - len(anomalies)
        yield build_scalar_gauge("incidents_open", "Open anomalies, shown or not.", len(anomalies))
        yield build_scalar_gauge(
            "incidents_hidden", "Open anomalies left out by the cap on series.", hidden_count
        )
        yield build_scalar_gauge("nodes_silent", "Nodes that have stopped sending.", silent_count)


def build_labelled_gauge(name: str, documentation: str, *labels: str) -> GaugeMetricFamily:
    """Return an empty gauge family named `METRIC_PREFIX + name`, with the label names `labels`."""
    return GaugeMetricFamily(METRIC_PREFIX + name, documentation, labels=labels)


def build_scalar_gauge(name: str, documentation: str, value: float) -> GaugeMetricFamily:
    """Return a gauge named `METRIC_PREFIX + name`, with one unlabelled sample of `value`."""
    return GaugeMetricFamily(METRIC_PREFIX + name, documentation, value=value)
