"""Baselines for the daemon's backlog rate. Each runs as a separate process and prints messages per second."""

import sys
import tempfile
import time

import numpy as np
lazy import orjson
lazy from kafka import KafkaConsumer
lazy from quixstreams import Application
lazy from scipy import stats


def measure_bare_loop(address, topics, first, last):
    """Return the rate of a tuned kafka-python `poll` plus `orjson.loads`, from message `first` to `last`."""
    settings = {"metrics_enabled": False, "max_poll_records": 20_000, "fetch_min_bytes": 2**16}
    consumer = KafkaConsumer(*topics, bootstrap_servers=address, auto_offset_reset="earliest", **settings)
    count, start = 0, None
    while count < last:
        for records in consumer.poll(timeout_ms=100).values():
            for record in records:
                orjson.loads(record.value)
            count += len(records)
        if not start and count >= first:
            start = count, time.perf_counter()
    return (count - start[0]) / (time.perf_counter() - start[1])


def measure_quix(address, topics, first, seconds):
    """Print the rate of only grouping by node, windowing and computing the paper's 11 statistics."""
    app = Application(address, consumer_group=f"quix-{time.time_ns()}", auto_offset_reset="earliest",
                      state_dir=tempfile.mkdtemp(), loglevel="ERROR")  # fmt: skip
    count, start = 0, None

    def count_row(row):
        nonlocal count, start
        count += 1
        if count == first:
            start = time.perf_counter()
        if start and time.perf_counter() - start > seconds:
            print((count - first) / (time.perf_counter() - start), flush=True)
            sys.exit()

    def compute_statistics(window):
        rows = [
            np.hstack([value for value in row.values() if not isinstance(value, str)])
            for row in window["value"]
        ]
        values = np.array(rows, float)
        moments = values.mean(axis=0), values.std(axis=0), stats.skew(values), stats.kurtosis(values)
        return np.vstack([*moments, np.percentile(values, [0, 5, 25, 50, 75, 95, 100], axis=0)]).shape

    for name in topics:
        topic = app.topic(name, timestamp_extractor=lambda row, *_: int(row["timestamp"] * 1000))
        by_node = app.dataframe(topic).group_by(
            lambda row: f"{row['component_id']}/{row.get('netdev_list.name')}", name=f"{name}-by-node"
        )
        windows = by_node.update(count_row).hopping_window(45_000, 15_000, grace_ms=10_000).collect().final()
        windows.apply(compute_statistics)
    app.run()


if __name__ == "__main__":
    name, address, first, last, *names = sys.argv[1:]
    print({"bare_loop": measure_bare_loop, "quix": measure_quix}[name](address, names, int(first), int(last)))
