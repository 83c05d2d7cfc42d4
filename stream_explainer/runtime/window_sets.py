"""Reading telemetry files into arrays of windows, for training a custom model."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from stream_explainer.detection.custom_model import WindowSet
from stream_explainer.errors import UserError
from stream_explainer.runtime.files.source import FileSource
from stream_explainer.telemetry.grid.window_reader import extract_windows
from stream_explainer.telemetry.input_config import DEFAULT_INPUT_CONFIG
from stream_explainer.telemetry.schema_inference import infer_schema
from stream_explainer.telemetry.windows import Windows
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training.labels import IGNORE, read_labels

# Lazy because the config imports the sinks, whose HTTP client the library does not otherwise need.
lazy from stream_explainer.runtime.config import load_config

type _Paths = str | Path | Iterable[str | Path]


def read_windows(paths: _Paths, labels: _Paths = (), config: str | Path | None = None) -> WindowSet:
    """Read telemetry files into memory as labelled windows, on the same grid as the daemon.

    Windows that lack a metric, or that straddle the boundary of a label, are omitted.

    Parameters
    ----------
    paths
        LDMS files or Kafka captures, or directories of them.
    labels
        CSV files with the columns node, start, end and label. Unlabelled time is healthy.
    config
        A config file, for its input, node and window settings.

    Returns
    -------
    WindowSet
        `x` has shape (windows, metrics, steps), and `y` has shape (windows,).
    """
    input_config = load_config(Path(config)).build_input_config() if config else DEFAULT_INPUT_CONFIG
    source, label_spans = (
        FileSource(_convert_to_paths(paths), input_config),
        read_labels(_convert_to_paths(labels)),
    )
    schema = infer_schema(source, input_config, per_core="keep").schema
    window_chunks, label_chunks = [], []
    for windows in extract_windows(source, schema, input_config):
        window_labels = label_spans.label_windows(windows, schema)
        is_usable = (window_labels != IGNORE) & ~np.isnan(windows.values).any(axis=(1, 2))
        window_chunks.append(windows[is_usable])
        label_chunks.append(window_labels[is_usable])
    if not window_chunks:
        raise UserError(
            f"No node has {schema.duration_us / SECOND_US:g} s of unbroken data, the length of one window."
        )
    windows = Windows.concatenate_parts(window_chunks)
    return WindowSet(
        windows.values,
        np.concatenate(label_chunks),
        schema.names,
        counters=[metric.name for metric in schema.metrics if metric.kind == "counter"],
        step_seconds=schema.interval_us / SECOND_US,
        hop_steps=schema.hop,
        periods=schema.periods,
        nodes=windows.nodes.tolist(),
        starts=(windows.starts_us / SECOND_US).tolist(),
    )


def _convert_to_paths(paths: _Paths) -> list[Path]:
    return [Path(paths)] if isinstance(paths, str | Path) else [Path(path) for path in paths]
