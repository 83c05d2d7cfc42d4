"""Faults absent from the training labels: the novelty detector, and the diagnoser's `unknown`.

python -m benchmarks.quality_unknown
"""

from dataclasses import replace

import numpy as np

from benchmarks.quality_scoring import DATA_SETS, LabelledDataset, QualityResult, format_ratio, load_dataset
from stream_explainer.cli.demo import RECORDING_DIRECTORY
from stream_explainer.detection.features.window_statistics import LEVEL, TREND
from stream_explainer.detection.model import Model
from stream_explainer.telemetry.schema_inference import infer_schema
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training.labels import IGNORE, Labels, LabelSpan

SEEDS = 5
MIB = 1024  # in the unit of meminfo


def unlabel_random_faults(data: LabelledDataset, seed: int) -> LabelledDataset:
    """Unlabel random faults until they cover a tenth of the windows, and ignore the other faults."""
    spans = [
        data.labels.spans[index] for index in np.random.default_rng(seed).permutation(len(data.labels.spans))
    ]
    schema = infer_schema(data.batches).schema.select_metrics([0])
    starts = data.build_training_set(schema).windows.starts_us
    touches = np.array(
        [(starts < span.end_us) & (starts + schema.duration_us > span.start_us) for span in spans]
    )
    fractions = (
        touches[:count, ~touches[count:].any(axis=0)].any(axis=0).mean() for count in range(len(spans))
    )
    hidden = next(count for count, fraction in enumerate(fractions) if fraction >= 0.1)
    return LabelledDataset(data.batches, Labels(span._replace(label=IGNORE) for span in spans[hidden:]))


def report_novelty(title: str, training: LabelledDataset, test: LabelledDataset) -> None:
    result = QualityResult(training.train_model("novelty"), test)
    faults, published = result.alarms.faults, result.published
    print(
        f"novelty {title}: F1 {result.windows.classes['unknown'].f1:.3f}, "
        f"found {format_ratio([fault.found for fault in faults])}, "
        f"false incidents {result.alarms.false_incidents}, cause first {result.cause_first:.2f}, "
        f"metrics {published.mean_metrics:.1f}, flipping {published.flipped:.0%}"
    )


def report_unlabelled_fault(kind: str, training: LabelledDataset, test: LabelledDataset) -> None:
    result = QualityResult(training.ignore_fault(kind).train_model(), test)
    found = [fault.found for fault in result.alarms.faults if fault.label == kind]
    predicted_counts = result.windows.confusion[kind]
    print(
        f"without {kind}: found {format_ratio(found)}, "
        f"cause first {format_ratio(result.cause_first_by_fault[kind])}, "
        f"false incidents {result.alarms.false_incidents}, "
        "flagged windows called unknown "
        f"{predicted_counts.get('unknown', 0)}/{sum(predicted_counts.values()) - predicted_counts['healthy']}"
    )


def read_application_runs(application: str) -> list[LabelSpan]:
    rows = [line.split() for line in (RECORDING_DIRECTORY / "train/runs.txt").read_text().splitlines()]
    times = [(int(row[2]) * SECOND_US, int(row[3]) * SECOND_US) for row in rows if row[1] == application]
    return [LabelSpan("node01", start, end, IGNORE) for start, end in times]


def report_new_application(application: str, training: LabelledDataset, test: LabelledDataset) -> None:
    result = QualityResult(training.ignore_spans(read_application_runs(application)).train_model(), test)
    false = [f"{incident.label} by {incident.metrics[0]}" for incident in result.incidents if incident.false]
    found = format_ratio([fault.found for fault in result.alarms.faults])
    print(
        f"without the application {application}: found {found}, false incidents {len(false)}",
        *false,
        sep="; ",
    )


def report_slowest_leak(model: Model, test: LabelledDataset) -> None:
    """Adds a simulated leak to healthy windows. Gauges move in the proportions of the real leaks."""
    training_set = test.build_training_set(model.schema)
    committed = model.schema.names.index("Committed_AS::meminfo")
    trends = training_set.statistics[
        training_set.class_indices == 1 + training_set.faults.index("memleak"), :, TREND
    ]
    shape = np.nanmedian(trends / trends[:, [committed]], axis=0)[:, None].astype(np.float32)
    healthy = training_set.windows[
        training_set.healthy & ~np.isnan(training_set.statistics[:, committed, LEVEL])
    ]

    def find_detection_limit(growth: np.ndarray, labels: tuple[str, ...]) -> str:
        for size in 2 ** np.arange(-3, 16, 0.25):
            leaking = replace(healthy, values=healthy.values + shape * np.float32(size * MIB) * growth)
            if np.isin(np.array(model.classes)[model.classify_windows(leaking).label], labels).mean() >= 0.95:
                return f"{size:,.1f}"
        return "never"

    steps = np.arange(model.schema.length, dtype=np.float32)
    named = (
        f", named from {find_detection_limit(steps, ('memleak',))} MiB/s"
        if "memleak" in model.classes
        else ""
    )
    print(
        f"{model.header.detector}: 95% of windows flag a leak from "
        f"{find_detection_limit(steps, model.classes[1:])} MiB/s"
        f"{named}; "
        f"a slower one once it has taken {find_detection_limit(0 * steps + 1, model.classes[1:])} MiB"
    )


if __name__ == "__main__":
    for name in DATA_SETS:
        print(f"\n{name}")
        training, test = load_dataset(name, "train"), load_dataset(name, "test")
        report_novelty("on healthy time", training, test)
        for seed in range(SEEDS):
            report_novelty(
                f"with a tenth hidden faults, seed {seed}", unlabel_random_faults(training, seed), test
            )
        for kind in training.labels.faults:
            report_unlabelled_fault(kind, training, test)
        for application in ("cg", "sort", "stencil") if name == "recording" else ():
            report_new_application(application, training, test)
        for detector in ("diagnoser", "novelty"):
            report_slowest_leak(training.train_model(detector), test)
