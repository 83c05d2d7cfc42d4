"""Injecting faults at random nodes and times in healthy data, to find the minimum detected magnitude."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from benchmarks.references.bmc_faults import NOCONA, QUANAH
from benchmarks.references.data_sets import LABELLED_SETS, Tables, get_key_columns, read_tables
from benchmarks.references.fault_kinds import FaultKind
from benchmarks.references.ldms_faults import LDMS_FAULT_KINDS
from benchmarks.references.replay import replay_tables
from benchmarks.references.row_editor import NodeEditor, TableEditor
from benchmarks.references.scoring import find_first_event, load_scorer, print_table, select_anomaly_events

MAGNITUDE_COUNT = 5
MIN_RECALL = 0.8
"""A magnitude counts as found if this fraction of its faults is, and of those of every higher magnitude."""
_MAX_PLACEMENT_ATTEMPTS = 200


@dataclass(frozen=True)
class InjectionSite:
    """A healthy data set, and how faults are placed in it."""

    name: str
    kinds: Sequence[FaultKind]
    interval_seconds: int
    min_job_age_seconds: int  # at the start of a fault
    faults_per_replay: int
    replay_count: int  # for each magnitude


INJECTION_SITES = (
    InjectionSite("nocona/history", NOCONA.list_fault_kinds(), 300, 3600, 60, 4),
    InjectionSite("quanah/history", QUANAH.list_fault_kinds(), 300, 3600, 120, 2),
    InjectionSite("lab/history", LDMS_FAULT_KINDS, 1, 90, 11, 10),
)


@dataclass(frozen=True)
class JobSpan:
    """An interval in which the job id of one node is constant."""

    node: str
    job_id: str
    start_seconds: float
    end_seconds: float
    has_peers: bool  # three or more nodes have this job id, for 90% of the interval


@dataclass(frozen=True)
class FaultPlacement:
    """Where and when a fault is injected. The same placements serve every magnitude."""

    kind: FaultKind
    span: JobSpan
    start_seconds: float
    seed: int

    @property
    def end_seconds(self) -> float:
        """The end of the fault."""
        return self.start_seconds + self.kind.duration_seconds

    def has_conflict_with(self, other: FaultPlacement) -> bool:
        """Return whether both are on one node or in one job, and less than half a duration apart."""
        gap_seconds = max(self.start_seconds - other.end_seconds, other.start_seconds - self.end_seconds)
        is_related = self.span.node == other.span.node or self.span.job_id == other.span.job_id
        return is_related and gap_seconds < max(self.kind.duration_seconds, other.kind.duration_seconds) / 2

    def create_node_editor(self, editor: TableEditor, interval_seconds: int) -> NodeEditor:
        """Return the editor of the rows that the fault covers."""
        step_count = self.kind.duration_seconds // interval_seconds
        return NodeEditor(editor, self.span.node, self.start_seconds, step_count, interval_seconds)

    def build_label(self) -> dict:
        """Return the fault as a label row of `score.py`."""
        return {
            "node": self.span.node,
            "start": self.start_seconds,
            "end": self.end_seconds,
            "cause": self.kind.cause,
        }


@dataclass(frozen=True)
class InjectionOutcome:
    """The result for one placement at one magnitude."""

    placement: FaultPlacement
    magnitude: float
    event: dict | None  # the first that detects it

    @property
    def is_cause_first(self) -> bool:
        """Whether the fault was found with an explanation that leads with one of its metrics."""
        return bool(self.event and load_scorer().matches_cause(self.event, self.placement.build_label()))


def list_job_spans(tables: Tables) -> list[JobSpan]:
    """Return the intervals in which a node has a job, from the first of `tables`."""
    table = next(iter(tables.values()))
    time_column, node_column = get_key_columns(table)
    rows = table.select(node=node_column, job_id="job_id", time=pl.col(time_column).cast(pl.Float64).floor())
    spans = (
        rows.sort("node", "time")
        .with_columns(has_peers=pl.len().over("job_id", "time") >= 3)
        .group_by("node", "job_id", run=pl.col("job_id").rle_id(), maintain_order=True)
        .agg(
            pl.col("has_peers").mean() >= 0.9,
            start_seconds=pl.col("time").min(),
            end_seconds=pl.col("time").max(),
        )
        .filter(pl.col("job_id") != "0")
    )
    return [JobSpan(**row) for row in spans.drop("run").iter_rows(named=True)]


def draw_placements(site: InjectionSite, tables: Tables, seed: int) -> list[FaultPlacement]:
    """Draw the faults of one replay: a job, then one of its nodes, then a time, each uniformly.

    The kinds alternate, and so do jobs with and without peers. A fault that fits nowhere is left out.
    """
    rng, editor, placements = np.random.default_rng(seed), TableEditor(tables), []
    spans_by_job = {True: defaultdict(list), False: defaultdict(list)}
    for span in list_job_spans(tables):
        if span.end_seconds - span.start_seconds > 2 * site.min_job_age_seconds:
            spans_by_job[span.has_peers][span.job_id].append(span)
    kinds = [site.kinds[index] for index in rng.permutation(len(site.kinds))]
    cells = list(product((True, False), kinds))
    for index in range(max(site.faults_per_replay, 2 * len(cells))):
        has_peers, kind = cells[index % len(cells)]
        jobs = list(spans_by_job[has_peers].values())
        for _ in range(_MAX_PLACEMENT_ATTEMPTS):
            spans = jobs[rng.integers(len(jobs))]
            span = spans[rng.integers(len(spans))]
            earliest_seconds = span.start_seconds + site.min_job_age_seconds
            slack_steps = (
                span.end_seconds - kind.duration_seconds - earliest_seconds
            ) // site.interval_seconds
            if slack_steps <= 0:
                continue
            start_seconds = earliest_seconds + int(rng.integers(slack_steps)) * site.interval_seconds
            placement = FaultPlacement(kind, span, start_seconds, int(rng.integers(2**32)))
            if not any(map(placement.has_conflict_with, placements)) and kind.is_possible(
                placement.create_node_editor(editor, site.interval_seconds)
            ):
                placements.append(placement)
                break
    return placements


def inject_faults(
    site: InjectionSite, tables: Tables, placements: Sequence[FaultPlacement], magnitude_index: int
) -> Tables:
    """Return `tables` with each of `placements` at the magnitude `magnitude_index` of its kind."""
    editor = TableEditor(tables)
    for placement in placements:
        node, kind = placement.create_node_editor(editor, site.interval_seconds), placement.kind
        kind.inject(node, kind.magnitudes[magnitude_index], np.random.default_rng(placement.seed))
    return editor.build_tables()


def measure_site(site: InjectionSite, seed: int) -> Iterator[InjectionOutcome]:
    """Yield the outcome of every fault, except where the unchanged data already has a matching event."""
    tables = read_tables(LABELLED_SETS[site.name].directory)
    control_events = select_anomaly_events(replay_tables(tables))
    for replay_index in range(site.replay_count):
        placements = draw_placements(site, tables, seed * site.replay_count + replay_index)
        placements = [p for p in placements if not find_first_event(control_events, p.build_label())]
        for magnitude_index in range(MAGNITUDE_COUNT):
            events = select_anomaly_events(
                replay_tables(inject_faults(site, tables, placements, magnitude_index))
            )
            for placement in placements:
                magnitude = placement.kind.magnitudes[magnitude_index]
                yield InjectionOutcome(
                    placement, magnitude, find_first_event(events, placement.build_label())
                )


def find_min_detected_magnitude(magnitudes: Sequence[float], recalls: Sequence[float]) -> float | None:
    """Return the lowest of `magnitudes` from which all `recalls` reach `MIN_RECALL`, or None."""
    return next(
        (magnitude for index, magnitude in enumerate(magnitudes) if min(recalls[index:]) >= MIN_RECALL), None
    )


def print_outcomes(site: InjectionSite, outcomes: Sequence[InjectionOutcome]) -> None:
    """Print the recall of each kind at each magnitude, for jobs with and without peers."""
    cells, rows = defaultdict(list), []
    for outcome in outcomes:
        placement = outcome.placement
        cells[placement.kind.name, placement.span.has_peers, outcome.magnitude].append(bool(outcome.event))
    for kind in site.kinds:
        row = [kind.name, f"{', '.join(map(str, kind.magnitudes))} {kind.unit}"]
        for has_peers in True, False:
            hits = [cells[kind.name, has_peers, magnitude] for magnitude in kind.magnitudes]
            minimum = find_min_detected_magnitude(kind.magnitudes, np.mean(hits, axis=1)) if hits[0] else None
            row += [f"{', '.join(str(sum(cell)) for cell in hits)} of {len(hits[0])}", minimum or "none"]
        rows.append(row)
    found = [outcome for outcome in outcomes if outcome.event]
    cause_count = sum(outcome.is_cause_first for outcome in found)
    header = "Fault", "Magnitudes", "Found, with peers", "Minimum", "Found, without peers", "Minimum"
    print_table(f"{site.name}: {cause_count} of {len(found)} found faults lead with the cause", header, rows)


def report_injected_faults(names: Sequence[str], seed: int) -> None:
    """Measure and print the sites that are among the data sets `names`."""
    for site in INJECTION_SITES:
        if site.name in names:
            print_outcomes(site, list(measure_site(site, seed)))
