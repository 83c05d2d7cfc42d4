"""Turning window scores into the events of incidents."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np

from benchmarks.references.features import WindowLevels
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.jobs.job_codes import get_job_id


@dataclass(frozen=True)
class WindowScores:
    """The output of one setting, with one entry for each test window."""

    setting: str
    scores: np.ndarray  # higher is more anomalous
    lead_metrics: np.ndarray  # the name of the metric that would lead the explanation


def build_events(
    windows: WindowLevels, output: WindowScores, threshold: float, open_after: int
) -> Iterator[dict]:
    """Yield the events of the windows whose score exceeds `threshold`, with the fields that are scored.

    As in the product, an incident resolves after `resolve_after` healthy windows, and is updated when its
    lead metric changes.
    """
    order = np.argsort(np.unique_inverse(windows.nodes.astype(str)).inverse_indices, kind="stable")
    positions, resolve_after = (
        np.flatnonzero(output.scores[order] > threshold),
        IncidentConfig().resolve_after,
    )
    nodes = windows.nodes[order[positions]]
    boundaries = np.flatnonzero((np.diff(positions) > resolve_after) | (nodes[1:] != nodes[:-1])) + 1
    for run in np.split(positions, boundaries):
        first = next(
            (i for i in range(len(run) - open_after + 1) if run[i + open_after - 1] - run[i] < open_after),
            None,
        )
        if first is None:
            continue
        first_row, rows = order[run[first]], order[run[first + open_after - 1 :]]
        common = {
            "incident": str(first_row),
            "node": windows.nodes[first_row],
            "job_id": get_job_id(int(windows.jobs[rows[0]])),
            "started": _format_time(windows.starts_seconds[first_row]),
            "label": "unknown",
            "severity": "warning",
        }
        leads = output.lead_metrics[rows]
        changes = [("updated", row) for row in rows[1:][leads[1:] != leads[:-1]]]
        for state, row in ("opened", rows[0]), *changes, ("resolved", rows[-1]):
            start_seconds = windows.starts_seconds[row]
            window = {
                "start": _format_time(start_seconds),
                "end": _format_time(start_seconds + windows.duration_seconds),
            }
            explanation = {"metrics": [{"name": output.lead_metrics[row]}]}
            yield common | {"state": state, "window": window, "explanation": explanation}


def _format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
