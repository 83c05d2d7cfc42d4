"""Sends a simulated cluster's messages to Kafka, and trains a default model for it."""

import time

import numpy as np
from confluent_kafka import Producer

from stream_explainer.runtime.files.source import FileSource
from stream_explainer.telemetry.batch import Batch, Messages
from stream_explainer.training.labels import Labels, LabelSpan, read_labels
from stream_explainer.training.train import train_model
from tests.recording import RECORDING_DIRECTORY

_VARIANT_COUNT = 400
_FIRST_SECOND = 1_790_000_010  # windows start here


class SimulatedProducer:
    """Sends with librdkafka, unkeyed and uncompressed, as LDMS does."""

    def __init__(self, site, simulation, nodes, seconds, faulty, start=_FIRST_SECOND):
        """`faulty(node)` returns the range of seconds in which the node has its fault."""
        self.start_second, self.messages_per_second = start, nodes * len(simulation.streams)
        self._simulation = simulation
        cache = {}
        self._suffixes = []
        for node in range(nodes):
            key = node % _VARIANT_COUNT, faulty(node)
            self._suffixes.append(
                cache.get(key) or cache.setdefault(key, simulation.build_suffixes(key[0], seconds, key[1]))
            )
        self._topics = {stream.topic: site.get_topic_name(stream.topic) for stream in simulation.streams}
        site.create_topics(self._topics)
        settings = {
            "log_level": 0,
            "linger.ms": 20,
            "queue.buffering.max.messages": 10**6,
            "enable.idempotence": True,
        }
        self._producer = Producer({"bootstrap.servers": site.address, **settings})

    def send_second(self, second):
        """Send the messages of `second`. Return the wall time at which each node's last one was enqueued."""
        nodes = [
            (index + 1, 7 + index // 64, suffixes[second]) for index, suffixes in enumerate(self._suffixes)
        ]
        send_times, timestamp_ms = [], (self.start_second + second) * 1000 + 250
        for node in nodes:
            for topic, value in self._simulation.build_messages(self.start_second + second, [node]):
                self._producer.produce(self._topics[topic], value, timestamp=timestamp_ms)
            send_times.append(time.time())
        assert self._producer.flush(120) == 0
        return send_times


def build_batch(simulation, time, nodes, **flags):
    """Return the messages of `nodes` for the epoch second `time`, as a source's batch with `flags`."""
    topics = {}
    for topic, value in simulation.build_messages(time, nodes):
        topics.setdefault(topic, []).append(value)
    timestamp_us = time * 10**6 + 250_000
    parts = [Messages(topic, values, np.full(len(values), timestamp_us)) for topic, values in topics.items()]
    return Batch(parts, timestamp_us, **flags)


def train_default_model(simulation, shape):
    """Return the demo's model, or for a `shape` other than the recording's, one trained on `simulation`."""
    if shape == "recording":
        parts = [RECORDING_DIRECTORY / "train", RECORDING_DIRECTORY / "idle-train"]
        labels = read_labels([part / "labels.csv" for part in parts])
        return train_model(FileSource([part / "csv" for part in parts]), labels, validate=False)[0]
    nodes, seconds, faulty = range(1000, 1024), 300, range(150, 270)
    suffixes = {node: simulation.build_suffixes(node, seconds, faulty) for node in nodes}
    batches = [
        build_batch(simulation, _FIRST_SECOND + second, [(node, 7, suffixes[node][second]) for node in nodes])
        for second in range(seconds)
    ]
    start, end = ((_FIRST_SECOND + second) * 10**6 for second in (faulty.start, faulty.stop))
    labels = Labels(LabelSpan(str(node), start, end, simulation.get_fault_label(node)) for node in nodes)
    return train_model(batches, labels, validate=False)[0]
