"""The daemon's topic of text events: its model, how it is read, and its metrics."""

from collections.abc import Iterator
from dataclasses import replace

from prometheus_client.core import CounterMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_explainer.runtime.kafka.source.kafka_source import PartitionSelector
from stream_explainer.runtime.model_reloader import ModelReloader
from stream_explainer.runtime.status import DaemonStatus
from stream_explainer.sinks.prometheus_gauges import METRIC_PREFIX, build_labelled_gauge
from stream_explainer.text.incident_join import TextConfig, TextJoiner


def include_text_topic(
    selector: PartitionSelector, config: TextConfig, joiner: TextJoiner
) -> PartitionSelector:
    """Return `selector` with the text topic's own start, and a replay that covers `joiner.retention_us`."""
    topic, at_end = config.topic, config.start == "latest"
    return replace(
        selector,
        starts_at_end=lambda partition: (
            at_end if partition.topic == topic else selector.starts_at_end(partition)
        ),
        get_lookback_us=lambda partition: joiner.retention_us if partition.topic == topic else 0,
    )


class TextMetrics(Collector):
    """Only the present model's classes are series, so their number is bounded."""

    def __init__(self, models: ModelReloader, status: DaemonStatus) -> None:
        self._models, self._counts = models, status.text_counts

    def collect(self) -> Iterator[Metric]:
        """Yield the counts of text events and the version of the text model."""
        if not (model := self._models.text_model):
            return
        texts = CounterMetricFamily(f"{METRIC_PREFIX}texts", "Text events classified.", labels=["label"])
        for label in model.classes:
            texts.add_metric([label], self._counts[label])
        yield texts
        yield CounterMetricFamily(
            f"{METRIC_PREFIX}texts_without_evidence",
            "Text events with no known word.",
            value=self._counts[None],
        )
        info = build_labelled_gauge("text_model_info", "The text model in use.", "version")
        info.add_metric([model.version], 1)
        yield info
