"""Training and replaying the two LDMS data sets, and checking explanations against the injected faults."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from stream_explainer.cli.demo import RECORDING_DIRECTORY
from stream_explainer.detection.model import Model
from stream_explainer.detection.training_set import TrainingSet
from stream_explainer.evaluation.replay_collector import ReplayCollector
from stream_explainer.evaluation.replay_evaluation import replay_batches, score_replay
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.runtime.files.source import FileSource
from stream_explainer.telemetry.batch import Batch
from stream_explainer.telemetry.grid.window_reader import extract_windows
from stream_explainer.telemetry.input_config import DEFAULT_INPUT_CONFIG
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.windows import Windows
from stream_explainer.training.labels import IGNORE, Labels, LabelSpan, read_labels
from stream_explainer.training.train import train_model

DATA_DIRECTORY = Path(__file__).resolve().parents[2] / "shared" / "data"
DATA_SETS = ["recording"] + ["ldms-hpas"] * (DATA_DIRECTORY / "ldms-hpas").exists()

# Model-labelled, from what each injector does. Interrupts and context switches count for no fault.
_MEMORY = (
    r"(?i)(free|avail|anon|committed|pgalloc|pgfault|numa_hit|numa_local|page_?table|thp_fault|^(in)?active)"
    r".*::(meminfo|vmstat)"
)
_PROCESSOR = r"(user|idle|procs_running|load\d|runnable).*::(procstat|loadavg)"
CAUSES = {
    "memleak": _MEMORY,
    "memeater": _MEMORY,
    "cpuoccupy": _PROCESSOR,
    "cachecopy": _PROCESSOR,
    "netoccupy": "::procnetdev",
    "iometadata": r"(?i)::procdiskstats|slab|reclaim|dirt(?!y_.*thresh)|writ|buffers|pgpgout|iowait|(^|_)sys",
}


@dataclass(frozen=True)
class LabelledDataset:
    batches: list[Batch]
    labels: Labels

    def ignore_spans(self, spans: list[LabelSpan]) -> LabelledDataset:
        """Return a copy with `spans` labelled `ignore`, whether or not they are among the labels."""
        others = [span for span in self.labels.spans if span not in spans]
        return LabelledDataset(self.batches, Labels(others + [span._replace(label=IGNORE) for span in spans]))

    def ignore_fault(self, fault: str) -> LabelledDataset:
        return self.ignore_spans([span for span in self.labels.spans if span.label == fault])

    def train_model(self, detector: str | None = None) -> Model:
        return train_model(self.batches, self.labels, detector, validate=False)[0]

    def build_training_set(self, schema: Schema) -> TrainingSet:
        windows = Windows.concatenate_parts(list(extract_windows(self.batches, schema)))
        faults = self.labels.faults
        coverage = self.labels.compute_coverage(windows.nodes, windows.starts_us, schema.duration_us, faults)
        return TrainingSet.build_sorted_set(schema, windows, faults, coverage, trusted=True)


@cache
def load_dataset(name: str, *parts: str) -> LabelledDataset:
    """Read the splits `parts` of the data set `name`: `recording` or `ldms-hpas`."""
    directories = [
        (RECORDING_DIRECTORY if name == "recording" else DATA_DIRECTORY / name) / part for part in parts
    ]
    paths = [directory / "csv" if name == "recording" else directory for directory in directories]
    return LabelledDataset(
        list(FileSource(paths)), read_labels(directory / "labels.csv" for directory in directories)
    )


class QualityResult:
    """What `evaluate` measures on labelled data, and whether each event's first metric is a cause."""

    def __init__(self, model: Model, data: LabelledDataset) -> None:
        replay = ReplayCollector(
            Pipeline([ModelAssignment(model)], DEFAULT_INPUT_CONFIG, IncidentConfig()), data.labels
        )
        replay_batches(data.batches, [replay])
        result = score_replay("", replay)
        self.windows, self.incidents = result.classification, result.detection.incidents
        self.alarms, self.published = result.detection.alarms, result.detection.published
        self.cause_first_by_fault = defaultdict(list)
        for step in (step for trace in replay.traces.values() for step in trace.events):
            # Of two simultaneous faults, an event belongs to the one it names, else the largest overlap.
            claims = [
                (fault.label == step.labels[0], overlap, fault.label)
                for fault in data.labels.spans
                if (overlap := min(step.end_us, fault.end_us) - max(step.start_us, fault.start_us)) > 0
            ]
            if claims:
                kind = max(claims)[2]
                self.cause_first_by_fault[kind].append(bool(step.metrics) and is_cause(step.metrics[0], kind))

    @property
    def cause_first(self) -> float:
        return float(np.mean([np.mean(hits) for hits in self.cause_first_by_fault.values()]))


def is_cause(metric: str, fault: str) -> bool:
    return bool(re.search(CAUSES[fault], metric))


def format_ratio(flags) -> str:
    return f"{sum(flags)}/{len(flags)}"
