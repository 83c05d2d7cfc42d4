"""Send the bundled recording to Kafka in an endless loop, as live rows of a small cluster.

Every node is a copy of the one recorded node. The first three run one job together, and the others
are at different offsets in the recording. Usage: python feed.py HOST:PORT
"""

import gzip
import itertools
import json
import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from importlib.resources import files
from typing import Any

from kafka import KafkaProducer

# Each node's start offset in the recording. The first fault starts at 95 s.
START_OFFSETS_SECONDS = (60, 60, 60, 430, 800, 990)

type Row = tuple[str, dict[str, Any]]


def load_recording() -> list[list[Row]]:
    """Return the `(topic, row)` pairs of each recorded second."""
    seconds: defaultdict[int, list[Row]] = defaultdict(list)
    capture = files("stream_explainer") / "recording/test/kafka.jsonl.gz"
    for line in gzip.decompress(capture.read_bytes()).splitlines():
        record = json.loads(line)
        row = json.loads(record["value"])
        seconds[math.floor(row["timestamp"])].append((record["topic"], row))
    return [seconds[second] for second in range(min(seconds), max(seconds) + 1)]


def generate_messages(recording: list[list[Row]], start: int, elapsed: int) -> Iterator[tuple[str, bytes]]:
    """Yield the `(topic, value)` pairs due `elapsed` seconds after the epoch second `start`.

    When a node wraps around `recording`, its counters reset as in a reboot.
    """
    for component_id, offset_seconds in enumerate(START_OFFSETS_SECONDS, start=1):
        loop_count, second = divmod(offset_seconds + elapsed, len(recording))
        for topic, row in recording[second]:
            overrides = {
                "timestamp": start + elapsed + row["timestamp"] % 1,
                "component_id": component_id,
                "job_id": row["job_id"]
                and row["job_id"] + 10 * (offset_seconds + loop_count * len(recording)),
            }
            yield topic, json.dumps(row | overrides, separators=(",", ":")).encode()


def main(brokers: str) -> None:
    """Produce to `brokers` (HOST:PORT) in real time until the process is stopped."""
    recording, producer = load_recording(), KafkaProducer(bootstrap_servers=brokers, linger_ms=20)
    start = math.ceil(time.time())
    for elapsed in itertools.count():
        time.sleep(max(0, start + elapsed + 0.25 - time.time()))
        for topic, value in generate_messages(recording, start, elapsed):
            producer.send(topic, value)


if __name__ == "__main__":
    main(sys.argv[1])
