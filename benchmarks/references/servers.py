"""Production servers with anonymous metrics and no job ids (InterFusion; Li et al., 2021).

The data's authors labelled the incidents and their causes. The servers of one family are replayed as one
stream, which starts with the last three days of their training data.
"""

import csv
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.quality_scoring import DATA_DIRECTORY
from benchmarks.references.replay import decode_event, run_pipeline, write_temporary_tables
from benchmarks.references.scoring import find_first_event, load_scorer, print_table, select_anomaly_events
from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.events import Event
from stream_explainer.time_conversion import SECOND_US

_INTERVAL_SECONDS_BY_FAMILY = {"machine": 60, "omi": 300}
_WARMUP_SECONDS = 3 * 86_400
_TEST_START_SECONDS = 1_600_041_600  # an arbitrary midnight; the data has no times


def build_server_table(path: Path, interval_seconds: int) -> pl.DataFrame:
    """Return the rows of one server, with its metrics named `m0`, `m1` and so on."""
    data, warmup_row_count = np.load(path), _WARMUP_SECONDS // interval_seconds
    values = np.concatenate([data["train"][-warmup_row_count:], data["test"]])
    times_seconds = _TEST_START_SECONDS + interval_seconds * (np.arange(len(values)) - warmup_row_count)
    metrics = {f"m{index}": column for index, column in enumerate(values.T)}
    return pl.DataFrame({"time": times_seconds, "node": path.stem} | metrics)


def read_server_labels(path: Path, interval_seconds: int) -> Iterator[dict]:
    """Yield the incidents of the server `path` as label rows of `score.py`."""
    for row in csv.DictReader(path.with_suffix(".causes.csv").read_text().splitlines()):
        start, end = (
            _TEST_START_SECONDS + interval_seconds * int(row[key]) for key in ("start_row", "end_row")
        )
        yield {
            "node": path.stem,
            "start": start,
            "end": end,
            "cause": f"^m({'|'.join(row['columns'].split())})::",
        }


def measure_family(paths: Sequence[Path], interval_seconds: int) -> Iterator[list]:
    """Yield each server's name, incident count, found count, cause-first count and flagged percentage."""
    table = pl.concat(build_server_table(path, interval_seconds) for path in paths).sort("time", "node")
    is_anomalous = {path.stem: np.load(path)["anomalous"] for path in paths}
    events, healthy_counts, flagged_counts = [], Counter(), Counter()
    with write_temporary_tables({"servers.csv": table}) as directory:
        for output in run_pipeline(directory):
            if isinstance(output, Event):
                events.append(decode_event(output))
            elif isinstance(output, ClassifiedWindows):
                first_row = (
                    output.windows.starts_us[0] // SECOND_US - _TEST_START_SECONDS
                ) // interval_seconds
                rows = slice(first_row, first_row + output.model.schema.length)
                for node, label in zip(output.windows.nodes, output.predictions.label, strict=True):
                    if first_row >= 0 and not is_anomalous[node][rows].any():
                        healthy_counts[node] += 1
                        flagged_counts[node] += int(label > 0)
    events = select_anomaly_events(events)
    for path in paths:
        labels = list(read_server_labels(path, interval_seconds))
        found = [(event, label) for label in labels if (event := find_first_event(events, label))]
        cause_count = sum(load_scorer().matches_cause(event, label) for event, label in found)
        yield [
            path.stem,
            len(labels),
            len(found),
            cause_count,
            100 * flagged_counts[path.stem] / healthy_counts[path.stem],
        ]


def report_servers() -> None:
    """Print the figures of each server, and their totals."""
    rows = [
        row
        for family, interval_seconds in _INTERVAL_SECONDS_BY_FAMILY.items()
        for row in measure_family(sorted(DATA_DIRECTORY.glob(f"servers/{family}-*.npz")), interval_seconds)
    ]
    _, *count_columns, percentages = zip(*rows, strict=True)
    rows.append(["Total, and the worst", *map(sum, count_columns), max(percentages)])
    header = "Server", "Incidents", "Found", "Cause first", "Healthy windows flagged"
    print_table("Servers", header, ([*row[:-1], f"{row[-1]:.1f}%"] for row in rows))
