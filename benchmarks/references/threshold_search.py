"""Finding the setting and threshold of a baseline that suit the labels best."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.references.features import WindowLevels
from benchmarks.references.incidents import WindowScores, build_events
from benchmarks.references.scoring import count_errors, group_by_job_and_time, load_scorer, score_events

CONTINUITY_WINDOWS = 1, 2, 4, 6, 8, 10
"""The numbers of consecutive windows over the threshold that are tried for opening an incident."""
MAX_FLAGGED_FRACTION = 0.1
"""Of unlabelled windows. Without a limit, one permanent incident on every node would score well."""
_COARSE_THRESHOLD_COUNT = 16
_FINE_THRESHOLD_COUNT = 80


@dataclass(frozen=True)
class TunedResult:
    """The figures of `score.py` under one `setting`."""

    setting: str
    score: dict


def find_best_result(
    windows: WindowLevels, outputs: Iterable[WindowScores], labels_path: Path
) -> TunedResult:
    """Return the result with the fewest missed faults plus other problems, and then the most found.

    Every setting is tried on a coarse grid of thresholds, and the best few again on a fine one.
    """
    is_labelled = _mask_labelled_windows(windows, labels_path)

    def search_thresholds(output: WindowScores, open_after: int, threshold_count: int) -> TunedResult:
        lowest = np.quantile(output.scores[~is_labelled], 1 - MAX_FLAGGED_FRACTION)
        candidates = np.sort(output.scores[output.scores >= lowest])[::-1]
        ranks = np.geomspace(1, len(candidates), threshold_count).astype(int) - 1
        results = []
        for threshold in np.unique(candidates[ranks]):
            events = group_by_job_and_time(list(build_events(windows, output, threshold, open_after)))
            setting = f"{output.setting}, over {threshold:.3g} for {open_after}"
            results.append(TunedResult(setting, score_events(events, labels_path)))
        return min(results, key=_rank_result)

    settings = list(product(outputs, CONTINUITY_WINDOWS))
    coarse = [search_thresholds(*setting, _COARSE_THRESHOLD_COUNT) for setting in settings]
    best_indices = sorted(range(len(settings)), key=lambda index: _rank_result(coarse[index]))
    fine = [search_thresholds(*settings[index], _FINE_THRESHOLD_COUNT) for index in best_indices[:2]]
    return min(coarse + fine, key=_rank_result)


def _rank_result(result: TunedResult) -> tuple[int, int]:
    return count_errors(result.score), -result.score["found"]


def _mask_labelled_windows(windows: WindowLevels, labels_path: Path) -> np.ndarray:
    mask, starts = np.zeros(len(windows.nodes), bool), windows.starts_seconds
    for row in (row for fault in load_scorer().read_faults(labels_path) for row in fault):
        mask |= (
            (windows.nodes == row["node"])
            & (starts < row["end"])
            & (starts + windows.duration_seconds > row["start"])
        )
    return mask
