"""Sampling of the most recent input, through the same source, decoder and stages as the daemon."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl
from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaTimeoutError

from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.model_router import ModelAssignment, UnroutedRows
from stream_explainer.pipeline.stage import DecodedBatch, Stage, run_stages
from stream_explainer.pipeline.stages.alignment import AlignmentStage
from stream_explainer.pipeline.stages.detection import DetectionStage
from stream_explainer.pipeline.stages.discovery import DiscoveryStage
from stream_explainer.pipeline.stages.gridding import GriddingStage
from stream_explainer.runtime.kafka.client.factory import TIMEOUT_MS, ClientFactory
from stream_explainer.runtime.kafka.client.offsets import (
    convert_record_timestamps,
    fetch_end_offsets,
    fetch_offsets_at,
)
from stream_explainer.runtime.kafka.source.end_offset_monitor import EndOffsetMonitor
from stream_explainer.runtime.kafka.source.kafka_source import KafkaSource, PartitionSelector
from stream_explainer.runtime.kafka.source.subscription import Subscription
from stream_explainer.telemetry.batch import Batch, Messages, PipelineCounters, Rejection, Rows
from stream_explainer.telemetry.decoder import Decoder
from stream_explainer.telemetry.grid.alignment import AlignedWindows
from stream_explainer.telemetry.input_config import InputConfig, TimeConfig
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.schema_discovery.discovery import SchemaDiscovery

_TAIL_RECORD_COUNT = 3
_READ_TIMEOUT_SECONDS = 30


@dataclass
class FeedSample:
    """What `FeedSampler` observed in the last `duration_us` of record time."""

    duration_us: int = 0
    is_complete: bool = True  # False if `max_messages` made the sample too short for a window
    counters: PipelineCounters = field(default_factory=PipelineCounters)
    rejections: dict[str, Rejection] = field(default_factory=dict)  # one example per reason
    rows: pl.DataFrame = field(default_factory=pl.DataFrame)  # see `_summarize_rows`
    unrouted_nodes: set[str] = field(default_factory=set)
    labels: dict[str, str | None] = field(default_factory=dict)  # latest label by node
    missing_metrics: dict[str, set[str]] = field(default_factory=dict)  # by node; absent in all windows
    # With no model:
    inferred_schemas: list[Schema] = field(default_factory=list)  # the finest grid first
    excluded_metrics: dict[str, str] = field(default_factory=dict)  # reason by name
    nodes_with_windows: set[str] = field(default_factory=set)


def read_tails(consumer: KafkaConsumer, partitions: Sequence[TopicPartition]) -> dict[str, Messages]:
    """Return up to `_TAIL_RECORD_COUNT` of the last records of each of `partitions`, by topic."""
    first_offsets = consumer.beginning_offsets(partitions, timeout_ms=TIMEOUT_MS)
    end_offsets = fetch_end_offsets(consumer, partitions)
    pending_partitions = [
        partition for partition in partitions if first_offsets[partition] < end_offsets[partition]
    ]
    consumer.assign(pending_partitions)
    for partition in pending_partitions:
        consumer.seek(partition, max(first_offsets[partition], end_offsets[partition] - _TAIL_RECORD_COUNT))
    records_by_topic: defaultdict[str, list[Any]] = defaultdict(list)
    deadline = time.monotonic() + _READ_TIMEOUT_SECONDS
    while pending_partitions:
        if time.monotonic() > deadline:
            raise KafkaTimeoutError(
                f"{pending_partitions[0].topic} returned no records in {_READ_TIMEOUT_SECONDS} s"
            )
        for partition, records in consumer.poll(timeout_ms=200).items():
            records_by_topic[partition.topic] += records[:_TAIL_RECORD_COUNT]
            consumer.pause(partition)
            end_offsets[partition] = 0
        pending_partitions = [
            partition
            for partition in pending_partitions
            if (consumer.position(partition, TIMEOUT_MS) or 0) < end_offsets[partition]
        ]
    consumer.unsubscribe()
    return {
        topic: Messages(
            topic,
            [record.value for record in records],
            convert_record_timestamps([record.timestamp for record in records]),
        )
        for topic, records in records_by_topic.items()
    }


def find_start_offsets(
    consumer: KafkaConsumer,
    partitions: Sequence[TopicPartition],
    end_us: int,
    duration_us: int,
    max_messages: int,
) -> tuple[dict[TopicPartition, int], int]:
    """Return the offsets of `partitions` at the record time `end_us - duration_us`, and that duration.

    The duration is reduced until at most `max_messages` messages follow the offsets.
    """
    end_offsets = fetch_end_offsets(consumer, partitions)
    while True:
        start_offsets = fetch_offsets_at(consumer, end_offsets, end_us - duration_us)
        message_count = sum(end_offsets[partition] - start_offsets[partition] for partition in partitions)
        if message_count <= max_messages or not duration_us:
            return start_offsets, duration_us
        duration_us = int(0.95 * duration_us * max_messages / message_count)


class FeedSampler:
    """Decodes batches and classifies their windows with `assignments`, recording the results in `sample`.

    With no assignments it infers schemas and classifies nothing, since live references need a longer history.
    """

    def __init__(
        self, assignments: Sequence[ModelAssignment], input_config: InputConfig, sample: FeedSample
    ) -> None:
        self._sample = sample
        self._decoder = Decoder(input_config, sample.counters)
        self._stages: list[Stage]
        self._discovery: SchemaDiscovery | None = None
        if assignments:
            gridding = GriddingStage(assignments, input_config, sample.counters)
            detection = DetectionStage(lambda: gridding.router, IncidentConfig())
            self._stages = [gridding, AlignmentStage(input_config), detection]
        else:
            stage = DiscoveryStage(input_config, sample.counters)
            self._stages, self._discovery = [stage, AlignmentStage(input_config)], stage.discovery

    def process_batches(self, batches: Iterator[Batch]) -> None:
        """Update the sample with all of `batches`."""
        sample, row_summaries = self._sample, []
        for batch in batches:
            blocks, rejections = self._decoder.decode_batch(batch)
            sample.rejections |= {rejection.reason: rejection for rejection in rejections}
            row_summaries += [_summarize_rows(rows) for rows in blocks if any(rows.columns)]
            for output in run_stages(self._stages, DecodedBatch(blocks, batch)):
                if isinstance(output, UnroutedRows):
                    sample.unrouted_nodes.update(output.nodes)
                elif isinstance(output, ClassifiedWindows):
                    self._record_predictions(output)
                elif isinstance(output, AlignedWindows):
                    sample.nodes_with_windows.update(*(group.nodes for group in output.split_groups()))
        if self._discovery:
            newest_by_grid = {entry.grid_key: entry.schema for entry in self._discovery.schemas}
            sample.inferred_schemas = [newest_by_grid[key] for key in sorted(newest_by_grid)]
            sample.excluded_metrics = self._discovery.excluded_metrics
        if row_summaries:
            sample.rows = pl.concat(row_summaries)

    def _record_predictions(self, classified: ClassifiedWindows) -> None:
        sample, metric_names = self._sample, classified.model.schema.names
        predictions = classified.predictions
        for node, label, is_missing in zip(
            classified.windows.nodes, predictions.label.tolist(), predictions.missing, strict=True
        ):
            sample.labels[node] = predictions.classes[label] if label >= 0 else sample.labels.get(node)
            missing = {metric_names[index] for index in np.flatnonzero(is_missing)}
            sample.missing_metrics[node] = sample.missing_metrics.get(node, missing) & missing


def read_batches(
    clients: ClientFactory,
    subscription: Subscription,
    time_config: TimeConfig,
    start_offsets: Mapping[TopicPartition, int],
    end_us: int,
    max_messages: int,
    on_progress: Callable[[int], None],
) -> Iterator[Batch]:
    """Yield the batches that the daemon would read from `start_offsets`, and then a final batch.

    Reading stops at the end of the input, the record time `end_us` or `max_messages`. `on_progress` receives
    the watermark in microseconds after each non-empty batch.
    """
    commits = {partition: OffsetAndMetadata(offset, "", -1) for partition, offset in start_offsets.items()}
    message_count, last_message_time = 0, time.monotonic()
    with (
        closing(EndOffsetMonitor(clients, subscription.includes_topic)) as monitor,
        closing(
            KafkaSource(clients, monitor, PartitionSelector(), lambda partitions: commits, time_config, 0)
        ) as source,
    ):
        status = source.status
        while (
            status.caught_up_at == -math.inf
            and status.watermark_us <= end_us
            and message_count < max_messages
        ):
            batch = source.poll_batch()
            yield batch
            if batch.parts:
                message_count += sum(map(len, batch.parts))
                last_message_time = time.monotonic()
                on_progress(batch.watermark_us)
            elif time.monotonic() - last_message_time > _READ_TIMEOUT_SECONDS:
                raise KafkaTimeoutError(status.problem or "the input returned no records")
    yield Batch([], status.watermark_us, live=True, final=True)


def _summarize_rows(rows: Rows) -> pl.DataFrame:
    """Return `rows` without their values. `layout` distinguishes devices, and `digest` differing rows."""
    return pl.DataFrame(
        {
            "node": rows.nodes.tolist(),
            "sampler": max(rows.columns).rpartition("::")[2],
            "layout": np.full(len(rows), hash(rows.columns)),
            "event_time_us": rows.event_times_us,
            "timestamp_us": rows.timestamps_us,
            "job": rows.jobs,
            "digest": np.nansum(rows.values, axis=1),
        }
    )
