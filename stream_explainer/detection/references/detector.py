"""The detector that needs no training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from stream_explainer.detection.predictions import HEALTHY, UNCLASSIFIED, UNKNOWN, Predictions
from stream_explainer.detection.references import learning
from stream_explainer.detection.references.checks import ScoredMetrics
from stream_explainer.detection.references.envelope import advance_hours
from stream_explainer.detection.references.late_peers import find_earlier_peers
from stream_explainer.detection.references.node_table import NodeTable
from stream_explainer.detection.references.observation import (
    Observation,
    build_observation,
    compute_block_means,
    select_series,
)
from stream_explainer.detection.references.peers import compute_node_types, compute_peer_keys, summarize_peers
from stream_explainer.detection.references.retained_window import count_retained_steps
from stream_explainer.detection.references.rules import Statistic
from stream_explainer.detection.references.scoring import MetricScores, RuleScorer
from stream_explainer.detection.references.state import ReferenceState, Signal
from stream_explainer.telemetry.catalog.lookup import MetricCatalog, load_catalog
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.windows import Windows


@dataclass(frozen=True, eq=False)
class ScoredGroup:
    """A group of windows with everything that its scores were computed from. It is never changed."""

    scorer: RuleScorer
    windows: Windows
    observation: Observation
    state: ReferenceState  # before the detector learnt from these windows
    scores: MetricScores
    is_healthy: np.ndarray  # (nodes,)

    def observe_variants(self, row: int, values: np.ndarray) -> tuple[Observation, ReferenceState]:
        """Give each of `values`, of shape (variants, metrics, steps), the references of the node `row`."""
        rows, metrics = np.full(len(values), row), self.scorer.metrics
        state, peers = self.state.select_rows(rows), self.observation.peers.select_rows(rows)
        with np.errstate(all="ignore"):
            series = select_series(values, metrics)
            start_us, segments = self.observation.start_us, compute_block_means(series)
            return build_observation(start_us, values, series, segments, peers, state, metrics), state

    def score_variants(self, row: int, values: np.ndarray) -> MetricScores:
        """Score each of `values`, of shape (variants, metrics, steps), in place of the window `row`."""
        with np.errstate(all="ignore"):
            return self.scorer.score_metrics(*self.observe_variants(row, values))


@dataclass(frozen=True)
class ReferencePredictions(Predictions):
    """`features` holds the score of each scored metric. Above 1, the metric is raised."""

    group: ScoredGroup | None  # for the explainer; None if there were no windows


class ReferenceDetector:
    """Classifies windows as `healthy` or `unknown` by comparing each node with live references.

    It learns as it classifies, so its results are a function of the sequence of groups that it is given.
    A fault that is present when a node is first seen is found only if it needs no history.
    docs/references.md gives the rules.
    """

    classes = (HEALTHY, UNKNOWN)
    version = "references-1"

    def __init__(self, schema: Schema, catalog: MetricCatalog | None = None) -> None:
        catalog = catalog or load_catalog()
        self.schema, self._hop_us = schema, schema.hop * schema.interval_us
        self.metrics = ScoredMetrics(
            [catalog.describe_metric(metric.name, metric.kind) for metric in schema.metrics],
            schema.interval_us,
        )
        self._scorer = RuleScorer(self.metrics, self._hop_us)
        names = self.metrics.names
        growth_names = [names[column] for column in self._scorer.checks[Statistic.GROWTH].columns]
        self._table = NodeTable(names, growth_names, count_retained_steps(len(names), schema.length))
        self.aliases: Mapping[str, Sequence[str]] = {}

    @property
    def node_count(self) -> int:
        """The number of nodes that have state."""
        return len(self._table)

    def classify_windows(self, windows: Windows) -> ReferencePredictions:
        """Classify one group, and learn from it. The windows share a start, and no node is there twice."""
        group, scores = None, np.zeros((0, len(self.metrics)), np.float32)
        if len(windows):
            self._validate_group(windows)
            with np.errstate(all="ignore"):  # NaN marks a missing metric or reference throughout
                group = self._score_and_update_state(windows)
            scores = group.scores.scores
        anomaly = compute_anomaly_probability(scores)
        is_anomalous = (scores > 1).any(axis=1)
        labels, missing = is_anomalous.astype(np.int64), np.zeros(windows.values.shape[:2], bool)
        if group:
            is_absent = np.isnan(group.observation.segments[:, 0])
            labels[is_absent.all(axis=1)] = UNCLASSIFIED
            # Only what the node has had counts. A lost device is raised, so it is not also unevaluable.
            was_present = np.isfinite(group.state.level[:, Signal.OWN]) | np.isfinite(
                group.state.retained_range[:, 0]
            )
            missing[:, self.metrics.indices] = is_absent & was_present & (scores <= 1)
        return ReferencePredictions(
            self.classes,
            np.stack([1 - anomaly, anomaly], axis=1),
            labels,
            np.stack([np.zeros_like(is_anomalous), is_anomalous], axis=1),
            np.zeros((len(windows), len(self.classes)), bool),
            missing,
            scores,
            group,
        )

    def create_snapshot(self) -> bytes:
        """Serialize all that the detector has learnt."""
        return self._table.create_snapshot()

    def restore_snapshot(self, data: bytes) -> None:
        """Add the nodes of a snapshot, which may be of another schema. Raises ValueError if it is damaged."""
        self._table.restore_snapshot(data)

    def _validate_group(self, windows: Windows) -> None:
        expected_shape = len(self.schema.metrics), self.schema.length
        if windows.values.shape[1:] != expected_shape:
            raise ValueError(
                f"windows.values must have shape (n, *{expected_shape}), got {windows.values.shape}"
            )
        start_count, node_count = len(np.unique(windows.starts_us)), len(set(windows.nodes))
        if start_count != 1 or node_count != len(windows):
            raise ValueError(
                f"windows must have 1 start and distinct nodes, got {start_count} starts "
                f"and {node_count} nodes in {len(windows)} windows"
            )

    def _score_and_update_state(self, windows: Windows) -> ScoredGroup:
        start_us, metrics = int(windows.starts_us[0]), self.metrics
        self._table.advance_time(start_us, self._hop_us)
        rows = self._table.find_rows(windows.nodes.tolist())
        state = self._table.state.select_rows(rows)
        series = select_series(windows.values, metrics)
        segments = compute_block_means(series)
        advance_hours(state, start_us)
        learning.record_job_changes(state, windows.jobs, start_us, self.schema, metrics)
        learning.record_inferred_job_changes(state, segments, start_us, self.schema, metrics)
        node_types = compute_node_types(segments, metrics)
        learning.update_cluster_peaks(state, segments, node_types, metrics)
        earlier_segments, earlier_jobs = find_earlier_peers(
            self._table.state, windows.jobs, start_us, self.schema
        )
        peers = summarize_peers(
            np.concatenate([segments, earlier_segments]),
            np.concatenate([compute_peer_keys(windows.jobs, node_types), earlier_jobs]),
        )
        peers = peers.select_rows(slice(len(windows)))
        observation = build_observation(start_us, windows.values, series, segments, peers, state, metrics)
        scores = self._scorer.score_metrics(observation, state)

        learnt = state.select_rows(np.arange(len(rows)))
        learning.learn_from_windows(learnt, observation, scores, self._scorer, self.schema)
        self._table.state.assign_rows(rows, learnt)
        return ScoredGroup(self._scorer, windows, observation, state, scores, ~scores.is_raised.any(axis=1))


def compute_anomaly_probability(scores: np.ndarray) -> np.ndarray:
    """Reduce (nodes, columns) `scores` to the probability of `unknown`, which is 0.5 at the threshold.

    It rises with the sum of the raised scores, or else with the highest score. It is not calibrated.

    >>> compute_anomaly_probability(np.array([[0.25, 0.1], [1.5, 1.5]])).tolist()
    [0.2, 0.75]
    """
    total = np.maximum(scores.sum(axis=1, where=scores > 1, dtype=np.float64), scores.max(axis=1, initial=0))
    return total / (total + 1)
