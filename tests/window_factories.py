"""A synthetic node with exactly known faults. The metric catalog knows none of its metric names."""

from dataclasses import replace

import numpy as np

from stream_explainer.detection.training_set import TrainingSet
from stream_explainer.telemetry.schema import Metric, Schema
from stream_explainer.telemetry.windows import Windows
from stream_explainer.time_conversion import SECOND_US

KINDS = {
    "work::cpu": "counter",
    "switches::cpu": "counter",
    "wakeups::cpu": "counter",
    "sent::net": "counter",
    "errors::net": "counter",
    "used::mem": "gauge",
    "total::mem": "gauge",
    "pages::vm": "gauge",
    "writes::vm": "counter",
}
SCHEMA = Schema(tuple(Metric(name, kind) for name, kind in KINDS.items()))
WORK, SWITCHES, WAKEUPS, SENT, ERRORS, USED, TOTAL, PAGES, WRITES = range(len(KINDS))


def _inject_network_traffic(series, strength):
    series[SENT] += 1e6 * strength
    series[[SWITCHES, WAKEUPS]] += 3000 * strength


def _inject_disk_writes(series, strength):
    series[WRITES] += 5000 * strength
    series[[SWITCHES, WAKEUPS]] += 2000 * strength


def _inject_leak(series, strength):
    series[USED] += 2000 * strength * np.arange(series.shape[1])


def _inject_memory_usage(series, strength):
    series[USED] += 40_000 * strength


def _inject_cpu_load(series, strength):
    series[WORK] += 100 * strength


def _inject_stall(series, strength):
    series[WORK] = 2


def _inject_flap(series, strength):
    series[SENT, ::6] += 1e5 * strength


def _inject_packet_errors(series, strength):
    series[ERRORS] += 20 * strength


def _inject_nothing(series, strength):
    pass


FAULTS = {
    "flood": _inject_network_traffic,
    "storm": _inject_disk_writes,
    "leak": _inject_leak,
    "hoard": _inject_memory_usage,
    "hog": _inject_cpu_load,
    "stall": _inject_stall,
    "flap": _inject_flap,
    "lossy": _inject_packet_errors,
    "nothing": _inject_nothing,
}


def build_history(*phases, seed=0, seconds=150, trusted=True, strength=1.0):
    """Build a training set from consecutive `phases`, such as "job", "job flood" or "idle hog leak"."""
    random = np.random.default_rng(seed)
    faults = sorted({word for phase in phases for word in phase.split()[1:]})
    parts, busy, present = [], [], []
    for phase in phases:
        context, *names = phase.split()
        job = context == "job"
        levels = [100 if job else 2, 300, 200, 1000, 0, 20_000 if job else 10_000, 1e6, 0, 20]
        series = np.array(levels, float)[:, None] * random.uniform(0.9, 1.1, (len(levels), 1))
        series = series * random.normal(1, 0.03, (len(levels), seconds))
        for name in names:
            FAULTS[name](series, strength * random.uniform(0.7, 1.4))
        series[TOTAL], series[PAGES] = 1e6, series[USED] / 4
        parts.append(series)
        busy += [job] * seconds
        present += [[fault in names for fault in faults]] * seconds

    def slice_windows(series):
        return np.lib.stride_tricks.sliding_window_view(series, SCHEMA.length, axis=0)[:: SCHEMA.hop]

    values = slice_windows(np.hstack(parts).T).astype(np.float32, order="C")
    jobs = slice_windows(np.array(busy))
    count = len(values)
    windows = Windows(
        np.full(count, "n1", object),
        (1_800_000_000 + SCHEMA.hop * np.arange(count)) * SECOND_US,
        jobs[:, -1].astype(np.int64),
        jobs.mean(axis=1).astype(np.float32),
        values,
    )
    return TrainingSet.build_sorted_set(
        SCHEMA, windows, faults, slice_windows(np.array(present, float)).mean(axis=2), trusted
    )


def build_training_set(*phases, times=3, **options):
    """Repeat each of `phases` `times` times, between a healthy job and an idle phase."""
    return build_history(
        *[padded_phase for phase in phases * times for padded_phase in ("job", phase, "idle")], **options
    )


def build_test_windows(model, *phases, missing=(), **options):
    """Build unseen windows of `phases` on the model's schema. Metrics that end in `missing` are NaN."""
    windows = build_history(*phases, **{"seed": 1} | options).windows
    values = windows.values[:, [SCHEMA.names.index(name) for name in model.schema.names]]
    values[:, [name.endswith(missing) for name in model.schema.names]] = np.nan
    return replace(windows, values=values)


def predict_labels(model, *phases, **options):
    """Return the set of labels that `model` predicts for unseen windows of `phases`."""
    predictions = model.classify_windows(build_test_windows(model, *phases, **options))
    return {predictions.classes[label] if label >= 0 else None for label in predictions.label}
