"""The CPU time of decoding each input format, compared with a naive parser: python -m benchmarks.formats

The input is the recording's test part, repeated under 10 component ids. Both sides end in float arrays.
"""

import csv
import io
import json
import tempfile
from collections import defaultdict
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path

import fastavro
import numpy as np
import pandas as pd

from benchmarks.timing import measure_cpu_seconds
from stream_explainer.runtime.files.source import FileSource
from stream_explainer.telemetry.batch import PipelineCounters
from stream_explainer.telemetry.decoder import Decoder
from tests.telemetry.files import table_writers
from tests.telemetry.messages import message_writers

NODE_COUNT = 10


def build_arrays(rows):
    """Return one float array per key and column list of `rows`, which are (key, numbers by name)."""
    groups = defaultdict(list)
    for key, numbers in rows:
        groups[key, tuple(numbers)].append(list(numbers.values()))
    return [np.array(group, float) for group in groups.values()]


def flatten_ldms_row(row):
    numbers = {}
    for name, value in row.items():
        if isinstance(value, list):
            numbers.update({f"{name}{index}": item for index, item in enumerate(value)})
        elif isinstance(value, int | float):
            numbers[name] = value
    return row.get("netdev_list.name"), numbers


def parse_avro_baseline(values):
    schemas = {key: fastavro.parse_schema(json.loads(text)) for key, text in message_writers.SCHEMAS.items()}
    for value in values:
        yield flatten_ldms_row(
            fastavro.schemaless_reader(io.BytesIO(value[5:]), schemas[int.from_bytes(value[1:5])])
        )


def parse_influx_baseline(values):
    """Parse line protocol without support for escapes or strings."""
    for value in values:
        series_key, fields, timestamp = value.decode().split(" ")
        name, *tags = series_key.split(",")
        pairs = (field.split("=") for field in fields.split(","))
        numbers = {key: float(number.rstrip("iu")) for key, number in pairs}
        yield (
            (name, dict(tag.split("=") for tag in tags).get("interface")),
            numbers | {"time": int(timestamp)},
        )


def parse_prometheus_baseline(values):
    for sample in map(json.loads, values):
        timestamp = datetime.fromisoformat(sample["timestamp"]).timestamp()
        yield (
            (sample["name"], sample["labels"].get("interface")),
            {"time": timestamp, "value": float(sample["value"])},
        )


BASELINES = {
    "ldms-json": ("json", lambda values: build_arrays(map(flatten_ldms_row, map(json.loads, values)))),
    "ldms-avro": ("fastavro", lambda values: build_arrays(parse_avro_baseline(values))),
    "telegraf-json": (
        "json",
        lambda values: build_arrays(
            ((point["name"], point["tags"].get("interface")), point["fields"])
            for point in map(json.loads, values)
        ),
    ),
    "telegraf-influx": ("str.split", lambda values: build_arrays(parse_influx_baseline(values))),
    "prometheus-json": ("json", lambda values: build_arrays(parse_prometheus_baseline(values))),
    "windows": (
        "json",
        lambda values: [np.array(list(json.loads(value)["metrics"].values()), float) for value in values],
    ),
}


def print_comparison(name, value_count, decode_input, *baselines):
    """Print the nanoseconds per value of `decode_input` and of `baselines`, which are (label, function)."""
    decoder_seconds = measure_cpu_seconds(decode_input)
    costs = ((label, measure_cpu_seconds(function)) for label, function in baselines)
    comparison = ", ".join(
        f"{label} {cost / value_count * 1e9:,.0f} ({cost / decoder_seconds:.1f}x)" for label, cost in costs
    )
    print(f"{name:16} {decoder_seconds / value_count * 1e9:6,.0f} ns a value; {comparison}", flush=True)


def benchmark_messages(name, samples):
    messages = list(message_writers.WRITERS[name](samples))
    if name == "windows":
        messages = messages[2 * NODE_COUNT : -3 * NODE_COUNT]  # only complete windows
    batch, values = message_writers.build_batch(messages), [value for *_, value in messages]
    value_count = sum(len(sample.flat_values) for sample in samples)
    if name == "windows":
        value_count = sum(len(series) for value in values for series in json.loads(value)["metrics"].values())
    decoder = Decoder(message_writers.build_input_config(name), PipelineCounters())
    label, baseline = BASELINES[name]
    # A reused decoder would drop repeated windows.
    create_decoder = partial(Decoder, message_writers.build_input_config(name), PipelineCounters())
    print_comparison(
        name,
        value_count,
        lambda: (create_decoder() if name == "windows" else decoder).decode_batch(batch),
        (label, partial(baseline, values)),
    )


def read_with_csv_module(directory):
    for path in directory.iterdir():
        with path.open() as file:
            _, *rows = csv.reader(file)
        numeric = [index for index, cell in enumerate(rows[0]) if cell[:1].isdigit()]
        np.array([[row[index] or "nan" for index in numeric] for row in rows], float)


def read_with_pandas(read_file, directory):
    for path in directory.iterdir():
        read_file(path).select_dtypes("number").to_numpy(float)


def benchmark_table(name, directory, value_count):
    def decode_input():
        decoder = Decoder(message_writers.build_input_config(), PipelineCounters())
        for batch in FileSource([directory]):
            decoder.decode_batch(batch)

    baselines = [
        ("csv", partial(read_with_csv_module, directory)),
        ("pandas", partial(read_with_pandas, pd.read_csv, directory)),
    ]
    print_comparison(name, value_count, decode_input, *baselines)


def main():
    def build_cluster_samples(seconds):
        recorded = message_writers.load_recorded_samples(0, seconds)
        return [replace(sample, component=node) for sample in recorded for node in range(NODE_COUNT)]

    for name in BASELINES:
        benchmark_messages(name, build_cluster_samples(10 if name == "prometheus-json" else 100))
    samples = build_cluster_samples(1200)
    value_count = sum(len(sample.flat_values) for sample in samples)
    with tempfile.TemporaryDirectory() as directory:
        benchmark_table(
            "store_csv", table_writers.write_store_csv(Path(directory, "a"), samples), value_count
        )
        benchmark_table("wide CSV", table_writers.write_wide_csv(Path(directory, "b"), samples), value_count)


if __name__ == "__main__":
    main()
