"""LDMS's Kafka messages for any number of nodes, made from the recording's test part.

A node replays a healthy interval forwards and backwards from a random start, and optionally a fault. Counters
are cumulative sums of the recorded increments on a random base, and gauges are scaled by up to 0.1%.
"""

import json
from dataclasses import dataclass

import numpy as np

from stream_explainer.telemetry.catalog.metric_kinds import infer_metric_kind
from stream_explainer.telemetry.name_resolution import parse_sampler_name
from stream_explainer.training.labels import read_labels
from tests.recording import RECORDING_DIRECTORY, START, read_capture

_IDENTIFIERS = ("timestamp", "component_id", "job_id", "app_id")
_EXTRA_METRICS = 464
_MARGIN_SECONDS = 8
# Leaks are excluded, because they cannot be replayed backwards.
_STEADY_FAULTS = ("cpuoccupy", "netoccupy", "iometadata")


@dataclass
class MessageStream:
    """One message per second: its format string and the recorded values."""

    topic: str
    template: str
    values: np.ndarray  # (seconds, columns); increments for counters
    counters: np.ndarray


class ClusterSimulation:
    """`shape` is `recording`, `wide` (about 820 metrics) or `threads` (256 hardware threads)."""

    def __init__(self, shape="recording"):
        grouped = {}
        for record in read_capture():
            row = json.loads(record["value"])
            if shape == "threads":
                row = {key: value * 128 if isinstance(value, list) else value for key, value in row.items()}
            grouped.setdefault((record["topic"], row.get("netdev_list.name")), []).append(row)
        self.streams = [_build_stream(topic, rows) for (topic, _), rows in grouped.items()]
        if shape == "wide":
            self.streams.append(
                _build_extra_sampler(max(self.streams, key=lambda stream: stream.values.shape[1]))
            )
        self.metric_count = sum(stream.values.shape[1] for stream in self.streams)

        spans = read_labels([RECORDING_DIRECTORY / "test/labels.csv"]).spans
        intervals = [
            (span.start_us // 10**6 - START, span.end_us // 10**6 - START, span.label) for span in spans
        ]
        self._faults = [interval for interval in intervals if interval[2] in _STEADY_FAULTS]
        self._healthy = list(
            zip(
                [0] + [interval[1] for interval in intervals],
                [interval[0] for interval in intervals],
                strict=False,
            )
        )

    def get_fault_label(self, variant):
        """Return the label of the fault that nodes of `variant` have."""
        return self._faults[variant % len(self._faults)][2]

    def build_suffixes(self, variant, seconds, faulty=range(0)):
        """Return, for each of `seconds` and each stream, the part of the message after the job id."""
        rng = np.random.default_rng(variant)
        indices = _build_mirrored_indices(*self._healthy[variant % len(self._healthy)], seconds, rng)
        fault = _build_mirrored_indices(*self._faults[variant % len(self._faults)][:2], seconds, rng)
        indices = np.where(np.isin(np.arange(seconds), faulty), fault, indices)
        texts = []
        for stream in self.streams:
            values = stream.values[indices]
            totals = values.cumsum(axis=0) + rng.integers(10**9, size=values.shape[1]) * stream.values.any(
                axis=0
            )
            gauges = values * np.where(np.ptp(stream.values, axis=0) > 1000, rng.uniform(0.999, 1.001), 1)
            rows = np.where(stream.counters, totals, gauges).tolist()
            texts.append([(stream.template % tuple(row)).encode() for row in rows])
        return list(zip(*texts, strict=True))

    def build_messages(self, time, nodes):
        """Yield (topic, value) for the epoch second `time`. `nodes` are (id, job, that second's suffixes)."""
        topics = [stream.topic for stream in self.streams]
        for component, job, suffixes in nodes:
            prefix = b'{"timestamp":%d.%06d,"component_id":%d,"job_id":%d,' % (
                time,
                component % 9973,
                component,
                job,
            )
            for topic, suffix in zip(topics, suffixes, strict=True):
                yield topic, prefix + suffix


def _build_stream(topic, rows):
    parts, columns, counters = ['"app_id":0'], [], []
    for key, first in rows[0].items():
        if isinstance(first, str):
            parts.append(f'"{key}":"{first}"')
        elif key not in _IDENTIFIERS:
            series = np.array([row[key] for row in rows], float).reshape(len(rows), -1).T
            number = "%d" if (series % 1 == 0).all() else "%.2f"
            slots = ",".join([number] * len(series))
            parts.append(f'"{key}":[{slots}]' if isinstance(first, list) else f'"{key}":{slots}')
            counter = infer_metric_kind(f"{key}::{parse_sampler_name(topic)}", 0, 0, {}) == "counter"
            columns += list(np.diff(series, prepend=series[:, :1]).clip(0) if counter else series)
            counters += [counter] * len(series)
    return MessageStream(topic, ",".join(parts) + "}", np.array(columns).T, np.array(counters))


def _build_extra_sampler(reference):
    """Return noisy counters derived from the stream `reference`, to reach the paper's 820 metrics."""
    rng = np.random.default_rng(0)
    active_columns = np.flatnonzero(reference.counters & reference.values.any(axis=0))
    means = reference.values[:, rng.choice(active_columns, _EXTRA_METRICS)] * rng.uniform(
        0.1, 3, _EXTRA_METRICS
    )
    template = (
        ",".join(['"app_id":0', *(f'"AR_NIC_EVENT_{index}":%d' for index in range(_EXTRA_METRICS))]) + "}"
    )
    return MessageStream(
        "aries_0000000", template, rng.poisson(means + 1.0).astype(float), np.ones(_EXTRA_METRICS, bool)
    )


def _build_mirrored_indices(first, last, seconds, rng):
    forward = np.arange(first + _MARGIN_SECONDS, last - _MARGIN_SECONDS)
    loop = np.concatenate([forward, forward[::-1]])
    return loop[(rng.integers(len(loop)) + np.arange(seconds)) % len(loop)]
