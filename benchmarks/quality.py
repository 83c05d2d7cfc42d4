"""The default diagnoser, trained on each training split and replayed on its test split.

python -m benchmarks.quality
"""

import numpy as np
from rich import print as show
from rich.table import Table

from benchmarks.quality_scoring import (
    DATA_SETS,
    LabelledDataset,
    QualityResult,
    format_ratio,
    is_cause,
    load_dataset,
)
from stream_explainer.detection.model import Model

CASES = [
    ("recording", ("train",), "test"),
    ("recording", ("train", "idle-train"), "test"),
    ("recording", ("train", "idle-train"), "idle-test"),
    ("ldms-hpas", ("train",), "test"),
    # The splits exchanged: a third to a half of the data to learn from.
    ("recording", ("test", "idle-test"), "train"),
    ("ldms-hpas", ("test",), "train"),
]


def check_both_faults_raised(model: Model, test: LabelledDataset) -> np.ndarray:
    """Return, for each window entirely within two different faults, whether both are raised."""
    training_set = test.build_training_set(model.schema)
    raised = model.classify_windows(training_set.windows).raised[
        :, [model.classes.index(name) for name in training_set.faults]
    ]
    present = training_set.coverage == 1
    return (raised >= present).all(axis=1)[present.sum(axis=1) > 1]


def print_report(model: Model, test: LabelledDataset) -> None:
    result = QualityResult(model, test)
    classes, published = result.windows.classes, result.published
    table = Table("Class", "F1", "Found", "Named", "Median delay", "Longest", "Cause first", "Random pick")
    table.add_row("healthy", f"{classes['healthy'].f1:.3f}")
    for kind, faults in result.alarms.by_label.items():
        total, found, named, *delays = (getattr(faults, field) for field in faults.__struct_fields__)
        table.add_row(
            kind,
            f"{classes[kind].f1:.3f}",
            f"{found}/{total}",
            f"{named}/{total}",
            *(f"{delay:.0f} s" if named else "" for delay in delays),
            format_ratio(result.cause_first_by_fault[kind]),
            f"{np.mean([is_cause(name, kind) for name in model.schema.names]):.2f}",
        )
    show(table)
    print(f"macro F1 {result.windows.macro_f1:.3f}, false incidents {result.alarms.false_incidents}")
    print(f"cause first {result.cause_first:.3f}, mean metrics {published.mean_metrics:.2f}")
    print(f"at most 3 metrics {published.at_most_three:.0%}, flipping {published.flipped:.0%}")
    if len(both := check_both_faults_raised(model, test)):
        print(f"windows of two faults with both named {format_ratio(both)}")


if __name__ == "__main__":
    for name, training, test in CASES:
        if name in DATA_SETS:
            print(f"\n{name}: trained on {' and '.join(training)}, replayed on {test}")
            print_report(load_dataset(name, *training).train_model(), load_dataset(name, test))
