"""The paper's forest on ldms-hpas, the windows to explain, and the batched baseline."""

import argparse
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import Pipeline, make_pipeline

from stream_explainer import WindowFeatures
from stream_explainer.runtime.files.source import FileSource
from stream_explainer.telemetry.grid.window_reader import extract_windows
from stream_explainer.telemetry.input_config import DEFAULT_INPUT_CONFIG
from stream_explainer.telemetry.schema_inference import infer_schema
from stream_explainer.telemetry.windows import Windows
from stream_explainer.training.labels import IGNORE, read_labels

TARGET = "healthy"


class BenchmarkWindows(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    unseen: np.ndarray


class ExplanationBenchmark(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    model: Pipeline
    windows: np.ndarray  # unseen, and not classified as healthy


def build_parser(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the ldms-hpas directory, with train/ and test/")
    parser.add_argument("--windows", type=int, default=40, help="how many to explain")
    parser.add_argument("--validation", action="store_true", help="explain held-out training time")
    return parser


def load_windows(directory, validation=False):
    """Read the complete windows under `directory` that are healthy or have exactly one fault."""
    schema = infer_schema(FileSource([directory / "train"]), DEFAULT_INPUT_CONFIG, per_core="keep").schema

    def read_split(split):
        windows = Windows.concatenate_parts(
            list(extract_windows(FileSource([directory / split]), schema, DEFAULT_INPUT_CONFIG))
        )
        y = read_labels([directory / split / "labels.csv"]).label_windows(windows, schema)
        is_usable = (y != IGNORE) & np.isfinite(windows.values).all(axis=(1, 2))
        return windows.values[is_usable], y[is_usable], windows.starts_us[is_usable]

    x, y, starts = read_split("train")
    if not validation:
        return BenchmarkWindows(x, y, read_split("test")[0])
    is_validation = np.cumsum(np.diff(starts, prepend=starts[0]) > schema.duration_us) % 3 == 2
    return BenchmarkWindows(x[~is_validation], y[~is_validation], x[is_validation])


def build_benchmark(data, count, seed=0):
    model = make_pipeline(WindowFeatures(), RandomForestClassifier(100, random_state=seed)).fit(
        data.x, data.y
    )
    flagged = data.unseen[model.predict(data.unseen) != TARGET]
    indices = np.linspace(0, len(flagged) - 1, min(count, len(flagged))).astype(int)
    return ExplanationBenchmark(data.x, data.y, model, flagged[indices])


def run_batched_greedy_search(forest, features, distractors):
    """Sequential greedy on cached (metrics, statistics) features, with one scikit-learn call a step.

    Like TSInterpret, it stops at the flip, skips metrics that are equal, and abandons a distractor that
    cannot improve on an earlier one. Returns the smallest set and the number of windows scored.
    """
    target = list(forest.classes_).index(TARGET)
    best, scored = None, 0
    for distractor in distractors:
        current, selected = features.copy(), []
        while best is None or len(selected) < len(best):
            remaining = np.flatnonzero((current != distractor).any(axis=1))
            batch = np.repeat(current[None], len(remaining), axis=0)
            batch[np.arange(len(remaining)), remaining] = distractor[remaining]
            probabilities = forest.predict_proba(batch.reshape(len(remaining), -1))
            scored += len(remaining)
            best_index = probabilities[:, target].argmax()
            current = batch[best_index]
            selected.append(remaining[best_index])
            if probabilities[best_index].argmax() == target:
                best = selected
                break
    return best, scored


def time_interleaved_methods(methods, count):
    """Return the mean CPU milliseconds of each of `methods` over `range(count)`, and its results.

    They alternate every ten windows, so that all see the same machine load.
    """
    cpu_seconds, results = dict.fromkeys(methods, 0.0), {name: [] for name in methods}
    for run in methods.values():
        run(0)
    for first in range(0, count, 10):
        for name, run in methods.items():
            start_time = time.process_time()
            results[name] += map(run, range(first, min(first + 10, count)))
            cpu_seconds[name] += time.process_time() - start_time
    return {name: 1000 * seconds / count for name, seconds in cpu_seconds.items()}, results
