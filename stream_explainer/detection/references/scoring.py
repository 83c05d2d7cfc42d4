"""All rules scored on a group of windows, and reduced to one score for each metric."""

from dataclasses import dataclass

import numpy as np

from stream_explainer.detection.references import constants, health_signals
from stream_explainer.detection.references.checks import Checks, ScoredMetrics
from stream_explainer.detection.references.growth import measure_growth
from stream_explainer.detection.references.level_scores import LevelScorer
from stream_explainer.detection.references.observation import Observation
from stream_explainer.detection.references.rules import RULES, JobContext, Statistic
from stream_explainer.detection.references.state import NodeArrays, ReferenceState, Signal

MAX_SCORE = 1e4
_IS_HARMFUL = np.array([rule.is_harmful for rule in RULES])
_PRIORITY = np.array([[other.name for other in RULES].index(rule.name) for rule in RULES])
_STALE_RULE = next(index for index, rule in enumerate(RULES) if rule.statistic is Statistic.CONSTANCY)


@dataclass(eq=False)
class MetricScores(NodeArrays):
    """Arrays of shape (nodes, columns)."""

    scores: np.ndarray  # from 0 to `MAX_SCORE`; above 1 the metric is raised
    rule_indices: np.ndarray  # where raised, the index in `RULES` of the first rule that is met
    min_effect: np.ndarray  # the smallest change of level that any rule cares about

    @property
    def is_raised(self) -> np.ndarray:
        """Whether the metric is over its threshold."""
        return self.scores > 1

    @property
    def is_harmful(self) -> np.ndarray:
        """Whether it is raised by a rule whose state never becomes the baseline."""
        return self.is_raised & _IS_HARMFUL[self.rule_indices]

    def rank_anomalous_columns(self, row: int) -> np.ndarray:
        """Return the raised columns of node `row`: by the order of their rules, then by falling score."""
        raised = np.flatnonzero(self.scores[row] > 1)
        return raised[np.lexsort((-self.scores[row, raised], _PRIORITY[self.rule_indices[row, raised]]))]


class RuleScorer:
    """Scores the rules on the metrics of one schema. It has no state: `score_metrics` is a pure function."""

    def __init__(self, metrics: ScoredMetrics, hop_us: int) -> None:
        self.metrics = metrics
        self.checks = {statistic: Checks(metrics, statistic) for statistic in Statistic}
        self._acceptance_windows = min(max(constants.ACCEPTANCE_US // hop_us, 1), 2**16 - 2)

    def score_metrics(self, observation: Observation, state: ReferenceState) -> MetricScores:
        """Score `observation` against `state`, which has the same rows and is not changed."""
        checks, metrics, shape = self.checks, self.metrics, state.cluster_peak.shape
        stale_scores = health_signals.score_staleness(observation, state)
        rule_indices = np.where(stale_scores > 0, _STALE_RULE, len(RULES) - 1)
        result = MetricScores(stale_scores, rule_indices, np.full(shape, np.inf, np.float32))

        level_scorer = LevelScorer(checks[Statistic.LEVEL], metrics, observation, state)
        scores = {Statistic.LEVEL: level_scorer.compute_scores()}
        if len(checks[Statistic.GROWTH]):
            scores[Statistic.GROWTH] = measure_growth(checks[Statistic.GROWTH], observation, state).scores
        for statistic, score_checks in (
            (Statistic.ERROR, health_signals.score_errors),
            (Statistic.ABSENCE, health_signals.score_absences),
            (Statistic.REBOOTS, health_signals.score_reboots),
        ):
            if len(checks[statistic]):
                scores[statistic] = score_checks(checks[statistic], metrics, observation, state)

        for statistic, check_scores in scores.items():
            self._merge_scores(result, checks[statistic], check_scores, observation, state)
        checks[Statistic.LEVEL].reduce_to_columns(np.minimum, level_scorer.min_effect, result.min_effect)
        return result

    def _merge_scores(
        self,
        result: MetricScores,
        checks: Checks,
        scores: np.ndarray,
        observation: Observation,
        state: ReferenceState,
    ) -> None:
        anomalous_windows = state.anomalous_windows[:, checks.columns]
        # A raised metric keeps the rules of a parallel job while the job's other nodes are missing.
        context = observation.context[:, None]
        has_lost_peers = (
            (context == JobContext.SMALL_JOB)
            & (anomalous_windows > 0)
            & np.isfinite(state.level[:, Signal.PEER_OFFSET, checks.columns])
        )
        applies = checks.contexts & np.where(has_lost_peers, JobContext.PARALLEL_JOB, context) != 0
        # A level that only the node's own range makes unusual is accepted sooner the smaller it is.
        fraction = np.where(
            checks.envelope_margin > 0,
            np.clip(scores / constants.FULL_ACCEPTANCE_SCORE, 1 / constants.FULL_ACCEPTANCE_SCORE, 1),
            1,
        )
        applies &= checks.is_harmful | (
            anomalous_windows < np.maximum(fraction * self._acceptance_windows, constants.SEGMENT_COUNT)
        )
        is_starting_up = (observation.start_us < state.settled_us)[:, None]
        applies &= ~is_starting_up | checks.ignores_startup
        # Hysteresis: a raised metric stays raised until its score falls to `RELEASE_SCORE`.
        scores = np.where(anomalous_windows > 0, scores / constants.RELEASE_SCORE, scores)
        scores = np.where(applies & (scores > 0), np.minimum(scores, MAX_SCORE), 0)
        checks.reduce_to_columns(np.maximum, scores, result.scores)
        met_rules = np.where(scores > 1, checks.rule_indices, len(RULES) - 1)
        checks.reduce_to_columns(np.minimum, met_rules, result.rule_indices)
