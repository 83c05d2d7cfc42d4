"""Labelled time spans, and labels files: CSV with the columns node, start, end and label."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stream_explainer.csv_tables import read_table
from stream_explainer.detection.predictions import HEALTHY, MAX_FAULTS, UNKNOWN
from stream_explainer.detection.training_set import TrainingSet
from stream_explainer.errors import UserError, format_suggestion
from stream_explainer.message_formatting import format_count, format_sorted_list
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.windows import Windows
from stream_explainer.time_conversion import format_rfc3339, parse_time

IGNORE = "ignore"
_COLUMN_ALIASES = {"node": ("host",), "start": ("start_time",), "end": ("end_time",), "label": ()}
_MAX_LABEL_LENGTH = 100


class LabelSpan(NamedTuple):
    """A label for one node over a range of epoch microseconds."""

    node: str
    start_us: int
    end_us: int  # exclusive
    label: str
    source: str = ""  # the path of the labels file


class Labels:
    """A set of labelled `spans`. Node names are matched case-insensitively.

    If `exhaustive`, the spans include every fault, so the time that they do not cover is verified healthy.
    """

    def __init__(self, spans: Iterable[LabelSpan] = (), exhaustive: bool = True) -> None:
        self.spans, self.exhaustive = tuple(spans), exhaustive
        self.faults = tuple(sorted({span.label for span in self.spans} - {HEALTHY, IGNORE}))
        validate_fault_count(len(self.faults))
        # By node and label: the span boundaries, and the cumulative labelled time at each, in microseconds.
        self._cumulative: dict[str, dict[str, tuple[list[int], list[int]]]] = defaultdict(dict)
        for node, start_us, end_us, label, _ in sorted(self.spans, key=lambda span: span.start_us):
            boundaries_us, totals_us = self._cumulative[node.lower()].setdefault(label, ([start_us], [0]))
            start_us = max(start_us, boundaries_us[-1])
            if end_us > start_us:
                boundaries_us += [start_us, end_us]
                totals_us += [totals_us[-1], totals_us[-1] + end_us - start_us]

    def __len__(self) -> int:
        return len(self.spans)

    def compute_coverage(
        self, nodes: np.ndarray, starts_us: np.ndarray, duration_us: int, labels: Sequence[str]
    ) -> np.ndarray:
        """Return the fraction of each window that each of `labels` covers, with the shape (windows, labels).

        `nodes` and `starts_us` have the shape (windows,), and every window lasts `duration_us`.
        """
        coverage = np.zeros((len(nodes), len(labels)))
        rows_by_node = defaultdict(list)
        for row, node in enumerate(nodes):
            rows_by_node[node.lower()].append(row)
        for node in rows_by_node.keys() & self._cumulative.keys():
            rows = rows_by_node[node]
            for column, label in enumerate(labels):
                if label in self._cumulative[node]:
                    start_totals_us, end_totals_us = np.interp(
                        [starts_us[rows], starts_us[rows] + duration_us], *self._cumulative[node][label]
                    )
                    coverage[rows, column] = np.rint(end_totals_us - start_totals_us) / duration_us
        return coverage

    def label_windows(self, windows: Windows, schema: Schema) -> np.ndarray:
        """Return the label of each of `windows`, which have the length of `schema`.

        It is `healthy` for a window with no fault, and `ignore` for one with a partial label or with two.
        """
        names = (*self.faults, IGNORE)
        coverage = self.compute_coverage(windows.nodes, windows.starts_us, schema.duration_us, names)
        training_set = TrainingSet(schema, windows, names, coverage, np.ones(len(coverage), bool))
        return np.array([HEALTHY, *names])[training_set.class_indices]


def read_labels(paths: Iterable[Path]) -> Labels:
    """Read the labels files at `paths`, converting the labels to lower case.

    Times are epoch seconds or dates. A date without a time zone is in UTC.
    """
    return Labels(span for path in paths for span in _read_spans(Path(path)))


def validate_fault_count(fault_count: int) -> None:
    """Raise `UserError` if `fault_count`, the number of distinct fault labels, exceeds a model's limit."""
    if fault_count > MAX_FAULTS:
        raise UserError(f"The labels name {fault_count:,} faults; the limit is {MAX_FAULTS}. Merge some.")


def find_unmatched_spans(labels: Labels, node_time_ranges: Mapping[str, tuple[int, int]]) -> list[LabelSpan]:
    """Return the spans of `labels` outside `node_time_ranges`, each node's start and end of data in µs.

    Raise `UserError` if a labels file has no span inside them.
    """
    ranges_by_lower_name = {node.lower(): time_range for node, time_range in node_time_ranges.items()}
    unmatched, matched_sources = [], set()
    for span in labels.spans:
        first_us, last_us = ranges_by_lower_name.get(span.node.lower(), (0, 0))
        if span.start_us < last_us and first_us < span.end_us:
            matched_sources.add(span.source)
        else:
            unmatched.append(span)
    if example := next((span for span in unmatched if span.source not in matched_sources), None):
        node = next((node for node in node_time_ranges if node.lower() == example.node.lower()), None)
        hint = (
            "Check its times and their zone."
            if node
            else "Use the data's node names, or set a node template."
        )
        node = node or min(node_time_ranges)
        data_start, data_end = map(format_rfc3339, node_time_ranges[node])
        raise UserError(
            f"No label in {example.source or 'the labels'} matches the data. It has {example.node!r} at "
            f"{format_rfc3339(example.start_us)}; the data has {node!r} from {data_start} to {data_end}. "
            f"{hint}"
        )
    return unmatched


def describe_unmatched_spans(unmatched: Sequence[LabelSpan], nodes: Iterable[str]) -> Iterator[str]:
    """Yield a warning for the `unmatched` spans whose node is not in `nodes`, and one for the others."""
    known_nodes = set(map(str.lower, nodes))
    if unknown_nodes := [span.node for span in unmatched if span.node.lower() not in known_nodes]:
        names, hint = format_sorted_list(set(unknown_nodes)), format_suggestion(unknown_nodes[0], known_nodes)
        yield f"Not used: {format_count(len(unknown_nodes), 'label')} on nodes with no data ({names}).{hint}"
    if spans := [span for span in unmatched if span.node.lower() in known_nodes]:
        example = f"{spans[0].node!r} at {format_rfc3339(spans[0].start_us)}"
        yield f"Not used: {format_count(len(spans), 'label')} outside the data's time, such as {example}."


def normalize_label(text: str) -> str:
    """Return `text` in NFKC form and lower case. Raise `ValueError` if it is not a valid label."""
    label = unicodedata.normalize("NFKC", text).lower()
    if label in (UNKNOWN, "silent"):
        raise ValueError(
            f"the label {label!r} is reserved. Name the fault, or exclude the time with {IGNORE!r}."
        )
    if len(label) > _MAX_LABEL_LENGTH:
        raise ValueError(f"a label must have at most {_MAX_LABEL_LENGTH} characters, got {len(label):,}.")
    if not label.isprintable():
        raise ValueError(f"a label must be printable, with no tab or line break, got {label!r}.")
    return label


def _read_spans(path: Path) -> Iterator[LabelSpan]:
    return read_table(path, "the labels", _COLUMN_ALIASES, lambda row: _parse_span(row, path))


def _parse_span(row: Mapping[str, str], path: Path) -> LabelSpan:
    start_us, end_us = parse_time(row["start"]), parse_time(row["end"])
    if end_us <= start_us:
        raise ValueError(f"the end, {row['end']}, is not after the start, {row['start']}.")
    return LabelSpan(row["node"], start_us, end_us, normalize_label(row["label"]), str(path))
