"""The threshold for `unknown`, from a budget of false incidents."""

import math

import numpy as np
from scipy.special import gammaincinv

from stream_explainer.detection.detector import FalsePositiveBudget, FalsePositiveEstimate
from stream_explainer.detection.predictions import DEFAULT_OPEN_AFTER
from stream_explainer.detection.training_set import TrainingSet
from stream_explainer.time_conversion import SECOND_US

MIN_THRESHOLD = 2.0
"""In tolerances. A short stretch of held-out time that is quieter than this is luck."""
_DAY_US = 86_400 * SECOND_US
_SAME_INCIDENT = 12  # windows either side of a peak
_TAIL = 20  # peaks
_CONFIDENCE = 0.95


def compute_allowed_incidents(
    training_set: TrainingSet, rows: np.ndarray, budget: FalsePositiveBudget
) -> float:
    """How many false incidents the budget allows in the time of these windows."""
    return (
        budget.incidents_per_day * _count_node_days(training_set, rows) / _count_nodes(training_set, budget)
    )


def calibrate_threshold(
    training_set: TrainingSet, scores: np.ndarray, budget: FalsePositiveBudget
) -> tuple[float, FalsePositiveEstimate]:
    """`scores` come from ranges fitted on other time, and are NaN for windows that do not count."""
    counts = np.isfinite(scores)
    nodes = _count_nodes(training_set, budget)
    days = _count_node_days(training_set, counts)
    allowed = compute_allowed_incidents(training_set, counts, budget)
    peaks = _find_peaks(np.nan_to_num(scores), training_set.is_consecutive)
    # The worst peak may be a real fault, so it never sets the threshold alone.
    excluded_count = max(1, math.floor(allowed))
    threshold = peaks[excluded_count] if excluded_count < len(peaks) else 0.0
    if 0 < allowed < 1 and len(peaks) > _TAIL:
        # The budget allows less than one incident in all this time: follow an exponential tail further out.
        scale = np.minimum(peaks[:_TAIL], threshold).mean() - peaks[_TAIL]
        threshold = max(threshold, peaks[_TAIL] + scale * math.log(_TAIL / allowed))
    well_measured = allowed >= _TAIL and not training_set.trusted.any()
    threshold = max(MIN_THRESHOLD / (2 if well_measured else 1), 1.05 * float(threshold))

    counted = int((peaks >= threshold).sum())
    per_day = nodes / days if days else math.inf
    upper = float(gammaincinv(counted + 1, _CONFIDENCE)) * per_day
    needed = -math.log(1 - _CONFIDENCE) * nodes / budget.incidents_per_day
    expected = counted * per_day if counted else 0.0
    return threshold, FalsePositiveEstimate(
        budget.incidents_per_day, nodes, days, counted, expected, upper, needed
    )


def _count_nodes(training_set: TrainingSet, budget: FalsePositiveBudget) -> int:
    return budget.nodes or len(set(training_set.windows.nodes))


def _count_node_days(training_set: TrainingSet, rows: np.ndarray) -> float:
    return int(rows.sum()) * training_set.schema.hop * training_set.schema.interval_us / _DAY_US


def _find_peaks(scores: np.ndarray, follows: np.ndarray) -> np.ndarray:
    """The height of each excursion that `DEFAULT_OPEN_AFTER` consecutive windows reach, highest first."""
    held = scores
    for length in range(1, DEFAULT_OPEN_AFTER):
        held = np.minimum(held[:-1], scores[length:]) * follows[length:]
    peaks, taken = [], np.zeros(len(held), bool)
    for index in np.argsort(-held, kind="stable")[: np.count_nonzero(held)]:
        if not taken[max(0, index - _SAME_INCIDENT) : index + _SAME_INCIDENT + 1].any():
            peaks.append(held[index])
        taken[index] = True
    return np.array(peaks)
