"""NoveltyDetector on production servers, with no labels, beside a robust z-score.

python -m benchmarks.quality_servers

The causes were labelled by the data's authors (InterFusion; Li et al., 2021). The detector's settings for
slow sampling were chosen on the servers in SEEN, so the others are reported apart.
"""

import csv
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from rich import print as show
from rich.table import Table
from sklearn.metrics import average_precision_score, f1_score, precision_score, recall_score

from benchmarks.quality_scoring import DATA_DIRECTORY, format_ratio
from stream_explainer import NoveltyDetector

STEPS = 6  # what `train` chooses for slow sampling
EXPLAINED = "Cause first: explanation (unflagged incidents miss)"
SEEN = {"machine-1-7", "machine-3-3", "omi-1", "omi-5", "omi-9"}


def measure_server(path: Path) -> tuple[dict[str, list[bool]], dict[str, float]]:
    """Return each incident's hits, and the row-level scores. A row gets the score of the window it ends."""
    data = np.load(path)
    history, windows = (sliding_window_view(data[part], STEPS, axis=0) for part in ("train", "test"))
    detector = NoveltyDetector(step_seconds=60 if path.stem.startswith("machine") else 300, hop=1).fit(
        history
    )
    scores = detector.predict_proba(windows)[:, 1]
    low, median, high = np.percentile(data["train"], [25, 50, 75], axis=0)
    z_scores = abs(data["test"] - median) / (high - low + 0.01)

    hits = defaultdict(list)
    for incident in csv.DictReader(path.with_suffix(".causes.csv").read_text().splitlines()):
        start, end = int(incident["start_row"]), int(incident["end_row"])
        causes, first = set(map(int, incident["columns"].split())), max(0, start - STEPS + 1)
        worst = first + scores[first : end - STEPS + 1].argmax()
        swapped_metrics = detector.explain(windows[worst]).indices
        deviations = detector.deviations(windows[[worst]])[0]
        ranked = swapped_metrics or np.argsort(-deviations)[: np.count_nonzero(deviations)].tolist()
        hits["Incidents flagged"].append(bool(swapped_metrics))
        hits[EXPLAINED].append(bool(causes & set(swapped_metrics[:1])))
        hits["Cause first: explanation, or if unflagged deviations()"].append(bool(causes & set(ranked[:1])))
        hits["Cause first: robust z-score"].append(z_scores[start:end].max(axis=0).argmax() in causes)

    truth, flagged = data["anomalous"][STEPS - 1 :] > 0, scores >= 0.5
    return hits, {
        "Precision of rows": precision_score(truth, flagged, zero_division=0),
        "Recall of rows": recall_score(truth, flagged),
        "F1 of rows": f1_score(truth, flagged),
        "Average precision": average_precision_score(truth, scores),
        "Average precision: robust z-score": average_precision_score(
            truth, z_scores[STEPS - 1 :].max(axis=1)
        ),
    }


if __name__ == "__main__":
    results = {path.stem: measure_server(path) for path in sorted((DATA_DIRECTORY / "servers").glob("*.npz"))}
    groups = {"All": results.keys(), "Seen": SEEN, "Unseen": results.keys() - SEEN}
    table = Table("Without point adjustment", *groups)
    hits, scores = next(iter(results.values()))
    for row in hits:
        flags = [[hit for name in names for hit in results[name][0][row]] for names in groups.values()]
        table.add_row(
            row, *(f"{format_ratio(group_flags)} = {np.mean(group_flags):.0%}" for group_flags in flags)
        )
    for row in scores:
        means = [np.mean([results[name][1][row] for name in names]) for names in groups.values()]
        table.add_row(f"{row}, mean of servers", *(f"{mean:.2f}" for mean in means))
    show(table)
