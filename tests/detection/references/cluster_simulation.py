"""Synthetic clusters for the reference detector, and a runner that explains every anomalous window."""

from dataclasses import dataclass

import numpy as np

from stream_explainer.detection.references.detector import ReferenceDetector
from stream_explainer.explain.counterfactual import Counterfactual
from stream_explainer.explain.window_explainer import create_explainer
from stream_explainer.incidents.reference_summary import format_reference_cause
from stream_explainer.telemetry.schema import Metric, Schema
from stream_explainer.telemetry.windows import Windows
from stream_explainer.time_conversion import SECOND_US

MIDNIGHT_US = 1_798_761_600 * SECOND_US
GIB_IN_KB = 2**20
USER, RUNNING, FORKS, IOWAIT = (
    f"{name}::procstat" for name in ("user", "procs_running", "processes", "iowait")
)
ANON, TOTAL, CACHED = (f"{name}::meminfo" for name in ("AnonPages", "MemTotal", "Cached"))
SENT, RECEIVED = "tx_bytes#eth0::procnetdev2", "rx_bytes#eth0::procnetdev2"
WRITES, POWER, INLET = "pgpgout::vmstat", "power::bmc", "inlet_temp::bmc"
FANS = [f"fan{number}::bmc" for number in (1, 2, 3, 4)]
CPU_TEMPERATURES = ["cpu1_temp::bmc", "cpu2_temp::bmc"]
# The mean and the standard deviation of each metric on a busy 8-core node.
BUSY_NODE = {
    USER: (780, 8),
    RUNNING: (9, 0.3),
    FORKS: (0.2, 0.05),
    IOWAIT: (0.5, 0.1),
    ANON: (8 * GIB_IN_KB, 2000),
    TOTAL: (64 * GIB_IN_KB, 0),
    CACHED: (GIB_IN_KB, 100),
    SENT: (1e6, 1e5),
    RECEIVED: (1e6, 1e5),
    WRITES: (10, 2),
    POWER: (300, 3),
    INLET: (20, 0.2),
    **dict.fromkeys(FANS, (9000, 60)),
    **dict.fromkeys(CPU_TEMPERATURES, (60, 0.7)),
}


@dataclass
class ExplainedTestWindow:
    node: int
    end_step: int
    counterfactual: Counterfactual

    @property
    def names(self):
        return [metric.info.name for metric in self.counterfactual.evidence.metrics]

    @property
    def rule(self):
        return self.counterfactual.evidence.metrics[0].rule.name

    @property
    def summary(self):
        return format_reference_cause(self.counterfactual.evidence)


class SimulatedCluster:
    """`cluster[metric]` is a (nodes, steps) array of window values, and `jobs` has the same shape."""

    def __init__(self, node_count=4, step_count=600, interval_seconds=1, metrics=BUSY_NODE, job=7, seed=0):
        length = 45 if interval_seconds == 1 else 6
        rates = {USER, FORKS, IOWAIT, SENT, RECEIVED, WRITES}
        self.schema = Schema(
            tuple(
                Metric(name, "counter" if name in rates or "errs" in name else "gauge") for name in metrics
            ),
            interval_seconds * SECOND_US,
            length,
            length // 3,
        )
        means, deviations = np.array(list(metrics.values()), float).T[..., None]
        shape = node_count, len(metrics), step_count
        self.values = np.random.default_rng(seed).normal(means, deviations, shape)
        self.jobs = np.full((node_count, step_count), job, np.int64)
        self.nodes = np.array([f"cn{node:04}" for node in range(node_count)], object)

    def __getitem__(self, metric):
        return self.values[:, self.schema.names.index(metric)]

    def build_groups(self):
        schema, groups = self.schema, []
        for start in range(0, self.values.shape[2] - schema.length + 1, schema.hop):
            end = start + schema.length
            values = self.values[..., start:end].astype(np.float32)
            values[np.isnan(values).any(axis=2)] = np.nan
            starts_us = np.full(len(values), MIDNIGHT_US + start * schema.interval_us)
            busy = (self.jobs[:, start:end] > 0).mean(axis=1, dtype=np.float32)
            groups.append(Windows(self.nodes, starts_us, self.jobs[:, end - 1], busy, values))
        return groups

    def find_anomalies(self, groups=None, detector=None):
        """Return every anomalous window. Each must have a counterfactual that flips."""
        detector = detector or ReferenceDetector(self.schema)
        explainer, anomalies = create_explainer(detector, 10, 1.0), []
        for group in self.build_groups() if groups is None else groups:
            predictions = detector.classify_windows(group)
            end_step = (group.starts_us[0] - MIDNIGHT_US) // self.schema.interval_us + self.schema.length
            for row in np.flatnonzero(predictions.label > 0):
                counterfactual = explainer.explain_window(group, predictions, row)
                assert not isinstance(counterfactual, str) and counterfactual.flipped, (row, end_step)
                anomalies.append(
                    ExplainedTestWindow(int(group.nodes[row][2:]), int(end_step), counterfactual)
                )
        return anomalies


def get_nodes(anomalies):
    return {anomaly.node for anomaly in anomalies}


def count_episodes(anomalies, hop):
    """Count the runs of at least two consecutive anomalous windows, which is what opens an incident."""
    windows = {(anomaly.node, anomaly.end_step) for anomaly in anomalies}
    return sum((node, end + hop) in windows and (node, end - hop) not in windows for node, end in windows)
