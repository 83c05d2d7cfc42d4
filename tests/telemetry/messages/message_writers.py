"""Encoders of LDMS samples in each message format, and helpers that decode them.

Each `encode_*` function of `WRITERS` yields (topic, time in seconds, value).
"""

import io
import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache

import fastavro
import msgspec
import numpy as np

from stream_explainer.telemetry.batch import Batch, Messages, PipelineCounters
from stream_explainer.telemetry.decoder import Decoder
from stream_explainer.telemetry.grid.window_reader import extract_windows
from stream_explainer.telemetry.input_config import InputConfig, TopicConfig
from stream_explainer.telemetry.name_resolution import parse_sampler_name
from tests.recording import read_capture

T = 1_800_000_000
SCHEMAS = {}
"""Every Avro schema written so far, by id."""


@dataclass(frozen=True)
class LdmsSample:
    """One sampler's reading on one node. `values` is as in store_kafka's JSON."""

    sampler: str
    time: float
    values: dict
    component: int = 1
    job: int | str | None = 0  # None omits the job id

    @property
    def node(self):
        return f"node{self.component:02d}"

    @property
    def row(self):
        job = {} if self.job is None else {"job_id": self.job}
        return {"timestamp": self.time, "component_id": self.component} | job | self.values

    @property
    def device(self):
        return self.values.get("netdev_list.name")

    @property
    def flat_values(self):
        """The numbers, with arrays expanded."""
        flat_values = {}
        for name, value in self.values.items():
            if isinstance(value, list):
                flat_values |= {f"{name}{index}": item for index, item in enumerate(value)}
            elif not isinstance(value, str):
                flat_values[name.removeprefix("netdev_list.")] = value
        return flat_values

    @property
    def metrics(self):
        suffix = f"#{self.device}" if self.device else ""
        return {f"{name}{suffix}::{self.sampler}": value for name, value in self.flat_values.items()}


@cache
def load_recorded_samples(start_second=0, end_second=10_000):
    """Return the samples of the bundled recording between two offsets from its start."""
    records = (
        (record["topic"], record["value"].replace('"app_id":0,', ""))
        for record in read_capture(start_second, end_second)
    )
    rows = ((parse_sampler_name(topic), json.loads(value)) for topic, value in records)
    return [
        LdmsSample(sampler, row.pop("timestamp"), row, row.pop("component_id"), row.pop("job_id"))
        for sampler, row in rows
    ]


def _encode_json(message):
    return json.dumps(message, separators=(",", ":")).encode()


def encode_ldms_json(samples):
    for sample in samples:
        yield (
            sample.sampler,
            sample.time,
            _encode_json(sample.row).replace(b"NaN", b"-nan").replace(b"Infinity", b"inf"),
        )


def _infer_avro_type(value):
    if isinstance(value, list):
        return {"type": "array", "items": _infer_avro_type(value[0])}
    unsigned = {"type": "long", "logicalType": "unsigned-long"}
    return (
        "string"
        if isinstance(value, str)
        else "double"
        if isinstance(value, float) or value < 0
        else unsigned
    )


@cache
def _register_schema(schema):
    SCHEMAS[len(SCHEMAS) + 1] = schema
    return len(SCHEMAS), fastavro.parse_schema(json.loads(schema))


def encode_avro_message(types, record):
    """Return `record` as a framed Avro message, registering a schema with the field `types`."""
    fields = [{"name": name, "type": avro_type} for name, avro_type in types.items()]
    schema_id, schema = _register_schema(json.dumps({"name": "row", "type": "record", "fields": fields}))
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, record)
    return b"\0" + schema_id.to_bytes(4) + body.getvalue()


def encode_ldms_avro(samples):
    for sample in samples:
        row = {re.sub(r"[^A-Za-z0-9-]", "_", name): value for name, value in sample.row.items()}
        types = {name: _infer_avro_type(value) for name, value in row.items()}
        types["timestamp"] = {"type": "long", "logicalType": "timestamp-millis"}
        signed = {name: value - 2**64 for name, value in row.items() if type(value) is int and value >= 2**63}
        record = row | signed | {"timestamp": round(sample.time * 10**6) // 1000}
        yield sample.sampler, sample.time, encode_avro_message(types, record)


def _build_tags(sample):
    device = {"interface": sample.device} if sample.device else {}
    job = {} if sample.job is None else {"job_id": str(sample.job)}
    return {"cluster": "a", "host": sample.node} | job | device


def encode_telegraf_json(samples):
    for sample in samples:
        fields = {name: value if math.isfinite(value) else None for name, value in sample.flat_values.items()}
        point = {"fields": fields, "name": sample.sampler, "tags": _build_tags(sample)}
        yield "telegraf", sample.time, _encode_json(point | {"timestamp": round(sample.time * 1000)})


def encode_telegraf_influx(samples):
    def escape_name(text):
        return re.sub(r"([,= ])", r"\\\1", text)

    for sample in samples:
        tags = "".join(f",{key}={escape_name(value)}" for key, value in _build_tags(sample).items())
        fields = ",".join(
            f"{escape_name(name)}={value}{'' if isinstance(value, float) else 'u' if value >= 2**63 else 'i'}"
            for name, value in sample.flat_values.items()
        )
        line = f"{sample.sampler}{tags} {fields} {round(sample.time * 10**6)}000\n"
        yield "telegraf", sample.time, line.encode()


def encode_prometheus_json(samples):
    for sample in samples:
        time = f"{datetime.fromtimestamp(int(sample.time), UTC):%Y-%m-%dT%H:%M:%SZ}"
        labels = _build_tags(sample) | {"job": "node", "sampler": sample.sampler}
        labels["instance"] = f"{labels.pop('host')}:9100"
        other_labels = _encode_json(labels).decode()[1:]
        for name, value in sample.flat_values.items():
            text = {"nan": "NaN", "inf": "+Inf"}.get(str(value), value)
            prefix = f'{{"labels":{{"__name__":"{name}",{other_labels},"name":"{name}"'
            yield "metrics", sample.time, f'{prefix},"timestamp":"{time}","value":"{text}"}}'.encode()


def group_by_second(samples):
    """Return the metrics and job of `samples`, by node and second."""
    seconds = defaultdict(dict)
    for sample in samples:
        seconds[sample.node, int(sample.time)] |= sample.metrics | {"job_id": sample.job}
    return seconds


def encode_windows(samples, length=45, hop=15):
    seconds = group_by_second(samples)
    starts = {
        (node, time // hop * hop - offset) for node, time in seconds for offset in range(0, length, hop)
    }
    for node, start in sorted(starts, key=lambda pair: pair[::-1]):
        steps = [seconds.get((node, time), {}) for time in range(start, start + length)]
        series = {
            name: [step.get(name) for step in steps] for name in {key: 0 for step in steps for key in step}
        }
        message = {"node": node, "start": start, "job_id": series.pop("job_id"), "metrics": series}
        yield "windows", start + length, _encode_json(message)


WRITERS = {
    "ldms-json": encode_ldms_json,
    "ldms-avro": encode_ldms_avro,
    "telegraf-json": encode_telegraf_json,
    "telegraf-influx": encode_telegraf_influx,
    "prometheus-json": encode_prometheus_json,
    "windows": encode_windows,
}


def build_input_config(format_name="ldms-json", input=None, **settings):
    """Return an `InputConfig` with `settings` and one `TopicConfig`, whose arguments are in `input`."""
    inputs = (TopicConfig(format=format_name, **input or {}),)
    return InputConfig(
        inputs=inputs,
        node_template="node{component_id:02d}",
        **{"lookup_avro_schema": SCHEMAS.get} | settings,
    )


def write_capture(path, messages):
    """Write `messages` to `path` as a Kafka capture, and return `path`."""
    with path.open("wb") as file:
        for topic, time, value in messages:
            content = {"value_base64": value} if value.startswith(b"\0") else {"value": value.decode()}
            record = {"topic": topic, "timestamp_ms": int(time * 1000) + 250} | content
            file.write(msgspec.json.encode(record) + b"\n")
    return path


def build_batch(messages):
    """Return a final batch of `messages`, with record timestamps 0.25 s after their times."""
    topics = defaultdict(list)
    for topic, time, value in messages:
        topics[topic].append((value, round((time + 0.25) * 10**6)))
    parts = [
        Messages(
            topic, [value for value, _ in records], np.array([timestamp_us for _, timestamp_us in records])
        )
        for topic, records in topics.items()
    ]
    return Batch(parts, 2**62, final=True)


@dataclass
class DecodeResult:
    """`readings` maps a node, a time in seconds after T and a metric to its exact value or None."""

    readings: dict = field(default_factory=dict)
    jobs: set = field(default_factory=set)
    rejections: list = field(default_factory=list)
    counters: PipelineCounters = field(default_factory=PipelineCounters)


def decode_batches(batches, input_config):
    """Return the `DecodeResult` of `batches`."""
    result = DecodeResult()
    decoder = Decoder(input_config, result.counters)
    for batch in batches:
        blocks, rejections = decoder.decode_batch(batch)
        result.rejections += rejections
        for rows in blocks:
            result.jobs |= set(rows.jobs.tolist())
            for (row, column), value in np.ndenumerate(rows.values):
                if rows.residuals is not None and rows.residuals[row, column]:
                    value = int(value) + int(rows.residuals[row, column])
                if name := rows.columns[column]:
                    time = (int(rows.event_times_us[row]) - T * 10**6) / 10**6
                    exact = value if isinstance(value, int) else None if np.isnan(value) else float(value)
                    result.readings[rows.nodes[row], time, name] = exact
    return result


def decode_values(format_name, *values, topic="mem", **settings):
    """Return the `DecodeResult` of the message `values`. `settings` are as for `build_input_config`."""
    return decode_batches(
        [build_batch((topic, T + 60, value) for value in values)], build_input_config(format_name, **settings)
    )


def build_windows(batches, schema, input_config, counters=None):
    """Return each window's values, of shape (metrics, steps), by its start in seconds after T."""
    return {
        start // 10**6 - T: values
        for windows in extract_windows(batches, schema, input_config, counters)
        for start, values in zip(windows.starts_us, windows.values, strict=True)
    }


def get_readings(samples):
    """Return the expected `DecodeResult.readings` of `samples`."""
    return {
        (sample.node, sample.time - T, name): value
        for sample in samples
        for name, value in sample.metrics.items()
    }
