"""Synthetic rows and a threshold model, for tests that need to control every number."""

import json
from dataclasses import dataclass, field

import numpy as np

from stream_explainer.detection.custom_model import CustomModelAdapter, SiteModel, WindowSet
from stream_explainer.incidents.events import Event
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.telemetry.batch import Batch, Messages, PipelineCounters
from stream_explainer.telemetry.decoder import Decoder
from stream_explainer.telemetry.grid.time_grid import TimeGrid
from stream_explainer.telemetry.input_config import InputConfig
from stream_explainer.telemetry.schema import Metric, Schema
from stream_explainer.telemetry.windows import Windows
from stream_explainer.time_conversion import SECOND_US

T = 1_800_000_000
"""The epoch second that all offsets count from."""
INPUT_CONFIG = InputConfig()
SCHEMA = Schema((Metric("level::mem", "gauge"), Metric("total::net", "counter")))


@dataclass
class RowMessage:
    """One message. `time` is in seconds after T, and its record timestamp is `delay` seconds later."""

    topic: str
    node: str
    time: float
    values: dict
    delay: float = 0.25

    @property
    def timestamp_us(self):
        return round((T + self.time + self.delay) * SECOND_US)

    @property
    def value(self):
        return json.dumps({"timestamp": T + self.time, "host": self.node, **self.values}).encode()


def build_rows(
    seconds,
    node="n01",
    level=lambda second: 4096,
    total=lambda second: 500 + 100 * second,
    delay=0.25,
    **columns,
):
    """Return a gauge on the topic `mem` and a counter on `net`. Each column is a function of the second."""
    return [
        RowMessage(topic, node, second, {key: get(second) for key, get in (metric | columns).items()}, delay)
        for second in seconds
        for topic, metric in (("mem", {"level": level}), ("net", {"total": total}))
    ]


def build_batch(rows, watermark_us, **flags):
    """Return `rows` as one batch, with a part for each topic."""
    parts = [[row for row in rows if row.topic == topic] for topic in sorted({row.topic for row in rows})]
    messages = [
        Messages(part[0].topic, [row.value for row in part], np.array([row.timestamp_us for row in part]))
        for part in parts
    ]
    return Batch(messages, watermark_us, **flags)


def split_into_batches(rows, batch_size=50, until=None):
    """Yield live batches in order of record time, then an empty one at the second `until` if that is set."""
    ordered = sorted(rows, key=lambda row: row.timestamp_us)
    for start in range(0, len(ordered), batch_size):
        members = ordered[start : start + batch_size]
        yield build_batch(members, members[-1].timestamp_us, live=True)
    if until is not None:
        yield build_batch([], round((T + until) * SECOND_US), live=True)


@dataclass
class GridResult:
    """All that a grid yielded and counted."""

    outputs: list = field(default_factory=list)
    counters: PipelineCounters = field(default_factory=PipelineCounters)

    def get_windows(self, node="n01"):
        """Return the values of each window of `node`, by its start in seconds after T."""
        return {
            int(start_us) // SECOND_US - T: values
            for output in self.outputs
            if isinstance(output, Windows)
            for name, start_us, values in zip(output.nodes, output.starts_us, output.values, strict=True)
            if name == node
        }


def run_grid(batches, schema=SCHEMA, input_config=INPUT_CONFIG):
    """Decode `batches` and add them to a new grid."""
    result = GridResult()
    decoder, grid = Decoder(input_config, result.counters), TimeGrid(schema, input_config, result.counters)
    for batch in batches:
        result.outputs += grid.add_rows(decoder.decode_batch(batch)[0], batch)
    return result


class ThresholdClassifier:
    """`high` if the gauge's median is over 5,000, else `flood` if the counter's is over 1,000 a second."""

    classes_ = ("flood", "healthy", "high")

    def predict_proba(self, windows):
        level, rate = np.median(windows, axis=2).T
        class_indices = np.select([level > 5000, rate > 1000], [2, 0], 1)
        return np.eye(3)[class_indices] * 0.85 + 0.05


def build_site_model(classifier=None, **window_set_options):
    """Return a model of SCHEMA whose healthy windows have the default values of `build_rows`."""
    healthy = np.broadcast_to(np.array([[4096.0], [100.0]]), (3, 2, 45))
    windows = WindowSet(healthy, ["healthy"] * 3, SCHEMA.names, counters={"total::net"}, **window_set_options)
    return SiteModel(classifier or ThresholdClassifier(), windows)


def build_pipeline(incident_config=None, input_config=INPUT_CONFIG, classifier=None, **options):
    """Return a pipeline in which `build_site_model(classifier)` classifies every node."""
    assignment = ModelAssignment(CustomModelAdapter(build_site_model(classifier)))
    return Pipeline([assignment], input_config, incident_config or IncidentConfig(), **options)


def collect_events(batches, pipeline=None):
    """Return the events of `batches`, by node and then in order."""
    pipeline = pipeline or build_pipeline()
    outputs = (output for batch in batches for output in pipeline.process_batch(batch))
    return sorted((output for output in outputs if isinstance(output, Event)), key=lambda event: event.node)


def build_high_gauge(*intervals):
    """Return a gauge that is anomalous in these half-open intervals of seconds."""
    return lambda second: 9000 if any(start <= second < end for start, end in intervals) else 4096


def build_flood_counter(start, end=10**6):
    """Return a counter whose rate is anomalous from the second `start` to `end`."""
    return lambda second: 100 * second + 5000 * (min(max(second, start), end) - start)


def build_faulty_cluster():
    """Return 330 s of three nodes, with faults, jobs, gaps, a silence and a late start."""
    with_gaps = [second for second in range(330) if second % 41 and not 150 < second < 230]
    gauge = build_high_gauge((60, 130), (200, 260))
    return (
        build_rows(range(330), level=gauge, job_id=lambda second: 1 + second // 100)
        + build_rows(with_gaps, "n02", level=build_high_gauge((90, 280)))
        + build_rows(range(20, 330), "n03", total=build_flood_counter(100, 220))
    )


def compute_offset_seconds(time):
    """Return the datetime `time` in seconds after T."""
    return round(time.timestamp()) - T
