"""CPU time of the default model on one core: training, classifying a cluster's windows, and explaining.

OMP_NUM_THREADS=1 python -m benchmarks.quality_speed

The cluster is simulated by repeating the test split's windows.
"""

import numpy as np

from benchmarks.quality_scoring import DATA_SETS, load_dataset
from benchmarks.timing import measure_cpu_seconds
from stream_explainer.explain.model_explainer import ModelExplainer

NODES = 12_076


def measure_dataset(name: str) -> None:
    training = load_dataset(name, "train")
    model = training.train_model()
    windows = load_dataset(name, "test").build_training_set(model.schema).windows
    predictions, explainer = model.classify_windows(windows), ModelExplainer(model)
    training_seconds = measure_cpu_seconds(training.train_model, repeat_count=1)
    print(f"{name}, {len(model.schema.metrics)} metrics: training {training_seconds:.1f} s")
    anomalous = np.flatnonzero(predictions.label > 0)
    for kind, rows in (("healthy", np.flatnonzero(predictions.label == 0)), ("anomalous", anomalous)):
        cluster = windows[np.resize(rows, NODES)]
        print(
            f"  classifying {NODES:,} {kind} windows: "
            f"{measure_cpu_seconds(model.classify_windows, cluster):.2f} s"
        )
    one_window = measure_cpu_seconds(model.classify_windows, windows[anomalous[:1]], repeat_count=50)
    print(f"  classifying one window: {one_window * 1e3:.2f} ms")
    times = [
        measure_cpu_seconds(explainer.explain_window, windows, predictions, row, repeat_count=5) * 1e6
        for row in anomalous
    ]
    print(f"  explaining one: median {np.median(times):.0f} us, slowest {max(times):.0f} us")


if __name__ == "__main__":
    for name in DATA_SETS:
        measure_dataset(name)
