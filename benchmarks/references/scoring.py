"""Scoring events with the data directory's `score.py`, which shares no code with the product."""

import os
import runpy
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from functools import cache
from math import inf
from pathlib import Path
from types import SimpleNamespace

from benchmarks.quality_scoring import DATA_DIRECTORY


@cache
def load_scorer() -> SimpleNamespace:
    """Return the functions and constants of `score.py`."""
    return SimpleNamespace(runpy.run_path(str(DATA_DIRECTORY / "score.py")))


def score_events(events: Sequence[dict], labels_path: Path | None) -> dict:
    """Return the figures of `score.py`. With no `labels_path`, every problem counts as `other`."""
    return load_scorer().score_events(events, labels_path or os.devnull)


def count_errors(score: dict) -> int:
    """Return the missed faults plus the other problems of `score`."""
    return score["faults"] - score["found"] + score["other"]


def select_anomaly_events(events: Iterable[dict]) -> list[dict]:
    """Return `events` without those about data quality, which `score.py` does not count."""
    excluded = load_scorer().DATA_QUALITY_TYPES
    return [event for event in events if not {event["label"], event.get("anomaly_type")} & excluded]


def find_first_event(events: Iterable[dict], label: dict) -> dict | None:
    """Return the first of `events` that detects the fault `label`, with its node, start, end and cause."""
    candidates = (e for e in events if e["node"] == label["node"] and e["state"] != "resolved")
    return next((event for event in candidates if load_scorer().detects_fault(event, label)), None)


def parse_time(text: str) -> float:
    """Convert an ISO 8601 time to seconds since the epoch."""
    return datetime.fromisoformat(text).timestamp()


def group_by_job_and_time(events: Sequence[dict]) -> list[dict]:
    """Return `events` with one `problem` for each chain of incidents that overlap in time in one job.

    An incident lasts from `started` to the end of its last window, or indefinitely if it is not resolved.
    Nodes with no job id count as one job.
    """
    events = select_anomaly_events(events)
    ends = {e["incident"]: parse_time(e["window"]["end"]) for e in events if e["state"] == "resolved"}
    incidents_by_job, problems = defaultdict(list), {}
    for event in events:
        if event["state"] == "opened":
            incidents_by_job[event["job_id"]].append((parse_time(event["started"]), event["incident"]))
    for incidents in incidents_by_job.values():
        problem, problem_end = None, -inf
        for start, incident in sorted(incidents):
            if start > problem_end:
                problem = incident
            problems[incident], problem_end = problem, max(problem_end, ends.get(incident, inf))
    return [event | {"problem": problems[event["incident"]]} for event in events]


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table in Markdown syntax, with None as an empty cell."""
    lines = [header, ["---"] * len(header), *rows]
    print(f"\n{title}\n")
    for cells in lines:
        print("| " + " | ".join("" if cell is None else str(cell) for cell in cells) + " |")


def format_detection_counts(score: dict) -> str:
    """Return the cell `found / other` of `score`."""
    return f"{score['found']} / {score['other']}"
