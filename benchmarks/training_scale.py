"""Time and memory of `train` on a generated history of a large cluster.

    python -m benchmarks.training_scale kafka [--nodes 3000] [--bursts 12]
    python -m benchmarks.training_scale files [--nodes 3000]

Every node replays the bundled training recording, all six samplers at 1 s, from a different offset.
A week of 3,000 such nodes is 12.7 billion records and 15 TB of JSON. So the broker holds only evenly spaced
bursts of 110 s, which together exceed what `train` reads of any history. They are written directly as log
segments, because producing them would take far longer than the measured run.
"""

import argparse
import csv
import gzip
import os
import struct
import tempfile
import time
from collections import defaultdict
from compression import zstd
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import crc32c
from kafka import KafkaAdminClient

from benchmarks.cost import measure_command
from stream_explainer.runtime.files.source import FileSource
from tests.recording import RECORDING_DIRECTORY
from tests.services.kafka import PARTITIONS, LocalBroker

WEEK_SECONDS, BURST_SECONDS = 7 * 86_400, 110
START_SECONDS = 1_790_000_000
FIRST_COMPONENT_ID = 10_000
RECORDS_PER_BATCH = 200
ZSTD_CODEC_ID = 4
TIME_PLACEHOLDER = b"@" * 10  # as long as a time in epoch seconds


def read_recorded_samplers():
    """Yield each sampler's name, its header from `job_id` on, and a list of its rows for each second."""
    for path in sorted((RECORDING_DIRECTORY / "train/csv").iterdir()):
        with gzip.open(path, "rt") as lines:
            header, *rows = csv.reader(lines)
        first_column, rows_by_second = header.index("job_id"), defaultdict(list)
        for row in rows:
            if len(row) == len(header) and row[0][0] != "#":
                rows_by_second[int(float(row[0]))].append(row[first_column:])
        yield path.stem, header[first_column:], list(rows_by_second.values())


def select_cluster_rows(second, node_count, rows_by_second):
    """Return (component id, row) for every row that `node_count` nodes send at `second` of a burst."""
    return [
        (FIRST_COMPONENT_ID + node, row)
        for node in range(node_count)
        for row in rows_by_second[node * 37 % 1900 + second]
    ]


@cache
def encode_varint(number):
    """Encode the non-negative `number` as a zigzag varint."""
    number, encoded = number << 1, b""
    while number > 127:
        number, encoded = number >> 7, encoded + bytes([number & 127 | 128])
    return encoded + bytes([number])


def encode_records(values):
    """Encode `values` in Kafka's record format 2, with no key, no headers and the batch's timestamp."""
    bodies = (
        b"\0\0%b\x01%b%b\0" % (encode_varint(index), encode_varint(len(value)), value)
        for index, value in enumerate(values)
    )
    return b"".join(encode_varint(len(body)) + body for body in bodies)


def encode_record_batch(records, record_count, base_offset, timestamp_ms):
    """Compress the encoded `records` and add the header of a Kafka record batch."""
    body = struct.pack(
        ">hiqqqhii", ZSTD_CODEC_ID, record_count - 1, timestamp_ms, timestamp_ms, -1, -1, -1, record_count
    )
    body += zstd.compress(records, 1)
    return struct.pack(">qiibI", base_offset, len(body) + 9, 0, 2, crc32c.crc32c(body)) + body


def encode_json_members(header, row):
    """Encode the CSV `row` as the members of a JSON object, without the braces."""
    values = (cell if cell.lstrip("-")[:1].isdigit() else f'"{cell}"' for cell in row)
    return ",".join(f'"{name}":{value}' for name, value in zip(header, values, strict=True)).encode()


def write_topic(log_directory, topic, header, rows_by_second, node_count, burst_count):
    """Replace the log segments of `topic` with one per burst and partition. Return the record count."""
    members_by_second = [[encode_json_members(header, row) for row in rows] for rows in rows_by_second]
    rows_per_second = len(select_cluster_rows(0, node_count, members_by_second))
    batches = [
        (second, first_row, (second + first_row // RECORDS_PER_BATCH) % PARTITIONS)
        for second in range(BURST_SECONDS)
        for first_row in range(0, rows_per_second, RECORDS_PER_BATCH)
    ]
    burst_sizes, written_counts = [0] * PARTITIONS, [0] * PARTITIONS  # records per partition
    for _, first_row, partition in batches:
        burst_sizes[partition] += min(RECORDS_PER_BATCH, rows_per_second - first_row)
    with ExitStack() as files:
        segments = {}
        for partition in range(PARTITIONS):
            partition_directory = log_directory / f"{topic}-{partition}"
            for empty_segment in partition_directory.glob("0*"):
                empty_segment.unlink()
            for burst in range(burst_count):
                path = partition_directory / f"{burst * burst_sizes[partition]:020}.log"
                segments[partition, burst] = files.enter_context(path.open("wb"))
        for second, first_row, partition in batches:
            if not first_row:
                rows = select_cluster_rows(second, node_count, members_by_second)
            batch_rows = rows[first_row : first_row + RECORDS_PER_BATCH]
            template = encode_records(
                b'{"timestamp":%b.002,"component_id":%d,%b}' % (TIME_PLACEHOLDER, *row) for row in batch_rows
            )
            for burst in range(burst_count):
                time_seconds = (
                    START_SECONDS + burst * (WEEK_SECONDS - BURST_SECONDS) // (burst_count - 1) + second
                )
                offset = burst * burst_sizes[partition] + written_counts[partition]
                records = template.replace(TIME_PLACEHOLDER, b"%d" % time_seconds)
                batch = encode_record_batch(records, len(batch_rows), offset, time_seconds * 1000 + 250)
                segments[partition, burst].write(batch)
            written_counts[partition] += len(batch_rows)
    return sum(burst_sizes) * burst_count


def print_training_cost(directory, *arguments):
    """Run `train` with `arguments` in `directory`, and print its report, time and peak memory."""
    usage = measure_command(directory, "train", *arguments, "-o", "model.sem", stdout=None)
    print(f"{usage.wall_seconds:.0f} s, {usage.cpu_seconds:.0f} s of CPU, {usage.peak_gib:.2f} GiB at most")
    print(f"Load average {os.getloadavg()[1]:.1f} on {os.cpu_count()} cores")


def measure_kafka_training(directory, node_count, burst_count):
    """Generate `burst_count` bursts of `node_count` nodes on a broker in `directory`, and train on them."""
    topics = {f"{sampler}_0a1b2c3": (header, rows) for sampler, header, rows in read_recorded_samplers()}
    broker = LocalBroker(directory)
    with broker, closing(KafkaAdminClient(bootstrap_servers=broker.address)) as admin:
        admin.create_topics(
            {topic: {"num_partitions": PARTITIONS} for topic in topics}, wait_for_metadata=True
        )
        time.sleep(2)  # until the broker has created the partition directories
    record_count = sum(
        write_topic(directory / "data", topic, header, rows_by_second, node_count, burst_count)
        for topic, (header, rows_by_second) in topics.items()
    )
    size_bytes = sum(path.stat().st_size for path in directory.rglob("*.log"))
    print(f"Generated {record_count:,} records, {size_bytes / 1e9:.1f} GB with zstd", flush=True)
    with broker:
        (directory / "config.yaml").write_text(f"kafka: {{bootstrap_servers: '{broker.address}'}}\n")
        time_range = "--from", START_SECONDS, "--to", START_SECONDS + WEEK_SECONDS
        print_training_cost(directory, "-c", "config.yaml", *time_range)


def measure_file_training(directory, node_count):
    """Generate one burst of `node_count` nodes as CSV files in `directory`, and train on them."""
    (csv_directory := directory / "csv").mkdir()
    for sampler, header, rows_by_second in read_recorded_samplers():
        lines_by_second = [[",".join(row) for row in rows] for rows in rows_by_second]
        with (csv_directory / sampler).open("w") as file:
            file.write(f"#Time,component_id,{','.join(header)}\n")
            for second in range(BURST_SECONDS):
                lines = select_cluster_rows(second, node_count, lines_by_second)
                file.writelines(f"{START_SECONDS + second}.002,{node},{line}\n" for node, line in lines)
    size_bytes = sum(path.stat().st_size for path in csv_directory.iterdir())
    print(f"Generated {size_bytes / 1e9:.2f} GB of CSV", flush=True)
    start_cpu_seconds = time.process_time()
    row_count = sum(len(part) for batch in FileSource([csv_directory]) for part in batch.parts)
    rows_per_second = row_count / (time.process_time() - start_cpu_seconds)
    print(f"Reading alone: {rows_per_second:,.0f} rows per second of CPU", flush=True)
    print_training_cost(directory, csv_directory)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", choices=["kafka", "files"])
    parser.add_argument("--nodes", type=int, default=3000)
    parser.add_argument("--bursts", type=int, default=12)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        if options.source == "kafka":
            measure_kafka_training(Path(temporary_directory), options.nodes, options.bursts)
        else:
            measure_file_training(Path(temporary_directory), options.nodes)
