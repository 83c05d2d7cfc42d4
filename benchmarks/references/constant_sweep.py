"""Whether a constant that is chosen with one cluster left out holds on that cluster.

To be fast, this runs the detector on stored windows and builds the incidents as it does for the baselines.
"""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from unittest import mock

import numpy as np

from benchmarks.references.data_sets import LABELLED_SETS, LabelledSet
from benchmarks.references.features import WindowLevels, collect_window_levels
from benchmarks.references.incidents import WindowScores, build_events
from benchmarks.references.replay import read_window_groups
from benchmarks.references.scoring import count_errors, group_by_job_and_time, print_table, score_events
from stream_explainer.detection.references import constants
from stream_explainer.detection.references.detector import ReferenceDetector
from stream_explainer.detection.references.rules import RULES
from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.incident_config import IncidentConfig

FACTORS = 0.67, 1, 1.5
SWEPT_CONSTANTS = (
    "NOISE_MULTIPLE",
    "RELEASE_SCORE",
    "PEER_DISTANCE_FRACTION",
    "LOAD_CHANGE_FRACTION",
    "MEMORY_RELEASE_FRACTION",
    "JOB_STARTUP_US",
    "MIN_BASELINE_WINDOWS",
    "LEVEL_MEMORY_US",
    "MIN_ENVELOPE_WINDOWS",
    "GROWTH_STEADINESS",
    "SLOW_GROWTH_FACTOR",
    "EXHAUSTION_HORIZON_US",
)
SWEPT_RULES = "memory_growth", "memory_step", "idle_rank", "extra_work", "low_power", "hot_device", "slow_fan"
"""Rules whose minimum effects are scaled. Each applies on two or more clusters."""


@contextmanager
def scale_constant(name: str, factor: float) -> Iterator[None]:
    """Multiply the constant `name` by `factor`, in every module of the detector that has imported it."""
    default = getattr(constants, name)
    value = round(default * factor) if isinstance(default, int) else default * factor
    with ExitStack() as stack:
        for module_name, module in list(sys.modules.items()):
            if module_name.startswith(constants.__spec__.parent) and hasattr(module, name):
                stack.enter_context(mock.patch.object(module, name, value))
        yield


@contextmanager
def scale_minimum_effect(rule_name: str, factor: float) -> Iterator[None]:
    """Multiply the minimum effect of the rules named `rule_name` by `factor`, for new detectors."""
    if not (rules := [rule for rule in RULES if rule.name == rule_name]):
        raise ValueError(f"rule_name must name a rule, got {rule_name!r}")
    with ExitStack() as stack:
        for rule in rules:
            absolute = {unit: amount * factor for unit, amount in rule.absolute.items()}
            effects = {"relative": rule.relative * factor, "of_capacity": rule.of_capacity * factor}
            stack.enter_context(mock.patch.dict(vars(rule), effects, absolute=absolute))
        yield


def count_detector_errors(
    data_set: LabelledSet, groups: Sequence[ClassifiedWindows], windows: WindowLevels
) -> int:
    """Return the missed faults plus the other problems of a new detector on `groups`."""
    detector = ReferenceDetector(groups[0].model.schema)
    scores, lead_metrics = [], []
    for group in groups:
        predictions = detector.classify_windows(group.windows)
        names = np.full(len(group.windows), "", object)
        for row in np.flatnonzero(predictions.label > 0):
            names[row] = detector.metrics.names[predictions.group.scores.rank_anomalous_columns(row)[0]]
        scores.append(predictions.label)
        lead_metrics.append(names)
    output = WindowScores("", np.concatenate(scores), np.concatenate(lead_metrics))
    events = list(build_events(windows, output, 0, IncidentConfig().open_after))
    return count_errors(score_events(group_by_job_and_time(events), data_set.labels_path))


def select_factors(errors: Mapping[float, Counter[str]], held_out: str) -> list[float]:
    """Return the factors that tie for the fewest `errors` on all clusters except `held_out`."""
    totals = {factor: counts.total() - counts[held_out] for factor, counts in errors.items()}
    return [factor for factor, total in totals.items() if total == min(totals.values())]


def report_constant_sweep(names: Sequence[str]) -> None:
    """Print the errors of each cluster among the data sets `names` at each of `FACTORS`."""
    inputs = []
    for name in names:
        groups = read_window_groups(LABELLED_SETS[name].directory)
        inputs.append((LABELLED_SETS[name], groups, collect_window_levels(groups)))

    def count_cluster_errors(patch: Callable[[], AbstractContextManager]) -> Counter[str]:
        counts = Counter()
        with patch():
            for data_set, groups, windows in inputs:
                counts[data_set.cluster] += count_detector_errors(data_set, groups, windows)
        return counts

    patches = {name: partial(scale_constant, name) for name in SWEPT_CONSTANTS}
    patches |= {name: partial(scale_minimum_effect, name) for name in SWEPT_RULES}
    default_errors, rows = count_cluster_errors(ExitStack), []
    for name, patch in patches.items():
        errors = {f: default_errors if f == 1 else count_cluster_errors(partial(patch, f)) for f in FACTORS}
        # A tie is averaged. Resolving it for the default would use what was learnt from the held-out cluster.
        held_out_total = sum(
            np.mean([errors[factor][cluster] for factor in select_factors(errors, cluster)])
            for cluster in default_errors
        )
        cells = [", ".join(str(counts[cluster]) for counts in errors.values()) for cluster in default_errors]
        rows.append([f"`{name}`", *cells, f"{held_out_total:.1f}"])
    title = f"Missed plus other at {FACTORS} times the default; the defaults total {default_errors.total()}"
    print_table(title, ["Constant or minimum effect", *default_errors, "Total when held out"], rows)
