"""The product's windows of a data set, reduced to features for the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from stream_explainer.detection.references.rules import IO_ROLES, LOAD_ROLES, MEMORY_ROLES
from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.jobs.job_codes import NO_JOB
from stream_explainer.telemetry.catalog.metric_info import MetricInfo, Role
from stream_explainer.time_conversion import SECOND_US

_FEATURE_ROLES = (
    *(*LOAD_ROLES, *MEMORY_ROLES, *IO_ROLES, Role.PROCESS_CREATION, Role.CLOCK, Role.PROGRESS),
    *(Role.TEMPERATURE, Role.INLET_TEMPERATURE, Role.FAN),
)
"""Given every metric that the product scores, Mahalanobis distance finds 5 of the lab's 10 faults."""
_MIN_GROUP_SIZE = 3
_HISTORY_HALF_LIFE_WINDOWS = 12
_MAD_TO_STANDARD_DEVIATION = 1.4826


@dataclass(frozen=True)
class WindowLevels:
    """One row for each window, in time order. The product's catalog selects the main metrics."""

    nodes: np.ndarray
    jobs: np.ndarray  # job codes
    starts_seconds: np.ndarray
    duration_seconds: float
    levels: pd.DataFrame  # the mean of the last two thirds; NaN if missing

    def compute_peer_offsets(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return each level minus its job's median, and the job's robust standard deviation.

        Both are NaN for an idle node and in a job of fewer than 3 nodes. Without job ids, all are peers.
        """
        keys = [self.starts_seconds, self.jobs]
        groups = self.levels.groupby(keys)
        has_peers = (groups.transform("count") >= _MIN_GROUP_SIZE) & (self.jobs != NO_JOB)[:, None]
        offsets = (self.levels - groups.transform("median")).where(has_peers)
        return offsets, _MAD_TO_STANDARD_DEVIATION * offsets.abs().groupby(keys).transform("median")

    def compute_changes(self) -> pd.DataFrame:
        """Return each level minus the moving average of the node's earlier levels in the same job."""
        keys = [self.nodes, self.jobs]
        earlier = self.levels.groupby(keys).shift(2).groupby(keys)
        return (
            self.levels
            - earlier.ewm(halflife=_HISTORY_HALF_LIFE_WINDOWS).mean().droplevel([0, 1]).sort_index()
        )

    def build_features(self, kind: str) -> pd.DataFrame:
        """Return the features of `kind`, one of `FEATURE_KINDS`, with one column for each metric."""
        if kind == "levels":
            return self.levels
        changes = self.compute_changes()
        return changes if kind == "changes" else self.compute_peer_offsets()[0].fillna(changes)


FEATURE_KINDS = "levels", "changes", "peer offsets"
"""`peer offsets` fall back to `changes` on a node with no peers."""


def collect_window_levels(groups: Sequence[ClassifiedWindows]) -> WindowLevels:
    """Return the levels of all windows in `groups`."""
    nodes, jobs, starts_us = (
        np.concatenate([getattr(group.windows, name) for group in groups])
        for name in ("nodes", "jobs", "starts_us")
    )
    levels = pd.concat(map(_compute_levels, groups), ignore_index=True)
    return WindowLevels(
        nodes, jobs, starts_us / SECOND_US, groups[0].model.schema.duration_us / SECOND_US, levels
    )


def standardize_features(features: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    """Scale `features`, of the history and then of the test data, by the history's median and deviation.

    A metric that is constant in the history takes the test data's deviation, and one that is constant in
    both is dropped. A missing value becomes 0.
    """
    history, test = features
    history = history.reindex(columns=test.columns)
    deviations = history.std().where(history.std() > 1e-6, test.std())
    columns = deviations.index[deviations > 1e-6]
    return [((part - history.median().fillna(0)) / deviations)[columns].fillna(0) for part in (history, test)]


def _compute_levels(group: ClassifiedWindows) -> pd.DataFrame:
    metrics, step_count = group.model.metrics, group.model.schema.length
    columns = [column for column, info in enumerate(metrics.infos) if _is_feature(info)]
    series = group.windows.values[:, metrics.indices[columns], step_count // 3 :]
    return pd.DataFrame(
        series.mean(axis=2, dtype=np.float64), columns=[metrics.names[column] for column in columns]
    )


def _is_feature(info: MetricInfo) -> bool:
    is_lagging = info.name.startswith("load1min")  # `procs_running` has the same information at once
    return info.role in _FEATURE_ROLES and info.device != "lo" and not is_lagging
