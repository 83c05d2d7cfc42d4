"""Compiling the kernels ahead of need. Numba keeps them on disk, so only a first run pays."""

import numpy as np

from stream_explainer.detection.features.series_statistics import compute_window_features
from stream_explainer.explain.compiled import compiled_search
from stream_explainer.runtime.kafka.client.record_batches import unpack_records
from stream_explainer.telemetry.batch import Batch, Messages
from stream_explainer.telemetry.grid.window_reader import extract_windows
from stream_explainer.telemetry.schema import Metric, Schema


def precompile_kernels() -> None:
    """Compile the daemon's kernels, so that the first incident does not wait for the compiler."""
    row = Messages("any", [b'{"timestamp":1,"component_id":1,"any":1}'], np.array([10**6]))
    list(extract_windows([Batch([row], 0)], Schema((Metric("any::any", "gauge"),))))
    compute_window_features(np.zeros((1, 2), np.float32))
    unpack_records(b"", np.empty((0, 5), np.int64))
    compiled_search.compile_search()


if __name__ == "__main__":
    precompile_kernels()
