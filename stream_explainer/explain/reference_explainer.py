"""Counterfactuals for the predictions of the reference detector."""

from typing import NamedTuple

import numpy as np

from stream_explainer.detection.predictions import Predictions
from stream_explainer.detection.references.detector import (
    ReferenceDetector,
    ReferencePredictions,
    ScoredGroup,
    compute_anomaly_probability,
)
from stream_explainer.detection.references.growth import measure_growth
from stream_explainer.detection.references.health_signals import count_reboots
from stream_explainer.detection.references.rules import RULES, Statistic
from stream_explainer.detection.references.scoring import MetricScores
from stream_explainer.detection.scorers.neighbours import NeighbourDistance
from stream_explainer.explain.compiled.compiled_search import CompiledModel
from stream_explainer.explain.counterfactual import Counterfactual
from stream_explainer.explain.reference_distractors import (
    ReferenceWindow,
    compute_recent_levels,
    iterate_distractors,
)
from stream_explainer.explain.reference_evidence import MetricEvidence, ReferenceEvidence
from stream_explainer.explain.search.swap_evaluator import SearchLimits, SearchTarget
from stream_explainer.telemetry.windows import Windows
from stream_explainer.time_conversion import SECOND_US


class _SwapOutcome(NamedTuple):
    distractor: ReferenceWindow
    rule_by_column: dict[int, int]  # the swapped columns, cause first, and the rule that raised each
    scores: np.ndarray  # (columns,) after all swaps
    minimal: bool
    evaluations: int


class ReferenceExplainer:
    """Finds the fewest metrics that, taken from a reference's window, make the detector predict `healthy`.

    The compiled search runs on the detector's scores. A swap can change other metrics' scores, as load
    excuses power, so the detector scores each result again and the search continues from there. Every
    reported probability, and `flipped`, is the detector's own, with the peers' statistics held fixed.
    """

    is_slow = False

    def __init__(self, detector: ReferenceDetector, max_metrics: int = 10) -> None:
        self._max_metrics = max_metrics
        self._step_seconds = detector.schema.interval_us / SECOND_US
        # The distance from the origin is the sum of the raised scores, which is under 1 only if none is.
        columns = np.arange(max(len(detector.metrics), 1))
        origin = NeighbourDistance.build_from_references(np.zeros((1, len(columns))), columns)
        self._model = CompiledModel(columns, neighbours=origin, novelty_limit=1)

    def explain_window(self, windows: Windows, predictions: Predictions, row: int) -> Counterfactual | str:
        """Explain `windows[row]`, or return the `no_explanation` code.

        `predictions` must be what `ReferenceDetector.classify_windows` returned for `windows`.
        """
        if not isinstance(predictions, ReferencePredictions):
            raise TypeError(f"predictions must be ReferencePredictions, got {type(predictions).__name__}")
        group = predictions.group
        if group is None or group.is_healthy[row]:
            return "not_anomalous"
        outcomes = []
        for distractor in iterate_distractors(group, row, group.scores.rank_anomalous_columns(row)):
            outcomes.append(self._search_swaps(group, row, distractor))
            if outcomes[-1].scores.max() <= 1:
                break
        if not outcomes:
            return "no_distractor"
        best = min(outcomes, key=lambda outcome: _build_features(outcome.scores).sum())
        # A distractor that clears no metric says nothing about what healthy would look like.
        if not (best.scores[list(best.rule_by_column)] <= 1).any():
            return "no_counterfactual"
        return self._build_counterfactual(group, row, best)

    def _search_swaps(self, group: ScoredGroup, row: int, distractor: ReferenceWindow) -> _SwapOutcome:
        current = group.scores.select_rows(np.array([row]))
        is_available = np.isfinite(distractor.window.values[0, group.scorer.metrics.indices, 0])
        swapped: dict[int, int] = {}
        minimal, evaluations = True, 0
        while len(swapped) < self._max_metrics:
            raised = [
                column
                for column in current.rank_anomalous_columns(0).tolist()
                if is_available[column] and column not in swapped
            ]
            raised = raised[: self._max_metrics - len(swapped)]
            if not raised:
                break
            after = _score_swaps(group, row, distractor, [[*swapped, *raised]])
            features = _build_features(current.scores[0])
            distractor_features = features.copy()
            distractor_features[raised] = _build_features(after.scores[0, raised])
            result = self._model.find_counterfactual(
                features, distractor_features[None], np.zeros(1), SearchTarget(), SearchLimits(len(raised))
            )
            evaluations += result.evaluations
            chosen = [column for column in raised if column in result.metrics]
            if not chosen:
                break
            minimal &= result.minimal and not swapped
            swapped |= {column: int(current.rule_indices[0, column]) for column in chosen}
            current = after if chosen == raised else _score_swaps(group, row, distractor, [list(swapped)])
        return _SwapOutcome(distractor, swapped, current.scores[0], minimal, evaluations)

    def _build_counterfactual(self, group: ScoredGroup, row: int, outcome: _SwapOutcome) -> Counterfactual:
        columns, distractor = list(outcome.rule_by_column), outcome.distractor
        scores, minimal = [group.scores.scores[row], outcome.scores], outcome.minimal
        if len(columns) > 1:
            prefixes = [columns[:count] for count in range(1, len(columns))]
            subsets = [[column for column in columns if column != omitted] for omitted in columns]
            partial = _score_swaps(group, row, distractor, prefixes + subsets).scores
            scores[1:1] = partial[: len(prefixes)]
            minimal &= bool((partial > 1).any(axis=1).all())
        probabilities = 1 - compute_anomaly_probability(np.array(scores))
        flipped = bool(outcome.scores.max() <= 1)
        evidence = ReferenceEvidence(
            distractor.kind,
            tuple(
                self._collect_evidence(group, row, distractor, *swap)
                for swap in outcome.rule_by_column.items()
            ),
            len(distractor.levels),
            distractor.peer_count,
            group.observation.start_us - int(distractor.window.starts_us[0]),
        )
        return Counterfactual(
            indices=tuple(group.scorer.metrics.indices[columns].tolist()),
            gains=tuple(np.diff(probabilities).tolist()),
            probability_before=float(probabilities[0]),
            probability_after=float(probabilities[-1]),
            flipped=flipped,
            minimal=flipped and minimal,
            distractor=distractor.window,
            evaluations=outcome.evaluations,
            evidence=evidence,
        )

    def _collect_evidence(
        self, group: ScoredGroup, row: int, distractor: ReferenceWindow, column: int, rule_index: int
    ) -> MetricEvidence:
        metrics, rule = group.scorer.metrics, RULES[rule_index]
        info, series = metrics.infos[column], group.observation.series[row, column]
        observed = compute_recent_levels(group.observation.segments[row])[column]
        if (
            rule.statistic is Statistic.ERROR
        ):  # one increment can be anywhere in the window; a code has no mean
            is_code = info.kind in ("error_code", "bit_mask")
            observed = series[np.flatnonzero(series)[-1]] if is_code else series.mean(dtype=np.float64)
        levels = distractor.levels[:, column]
        reference_series = distractor.window.values[0, metrics.indices[column]].astype(np.float64)
        reference = float(np.median(levels[np.isfinite(levels)]))
        evidence = MetricEvidence(info, rule, float(observed), reference, float(reference_series.std()))
        if rule.statistic not in (Statistic.GROWTH, Statistic.REBOOTS):
            return evidence

        checks = group.scorer.checks[rule.statistic]
        observation, state = group.observe_variants(row, group.windows.values[[row]])
        if rule.statistic is Statistic.REBOOTS:
            return evidence._replace(reboot_count=int(count_reboots(checks, observation, state)[1][0]))
        with np.errstate(all="ignore"):
            growth, check = measure_growth(checks, observation, state), checks.columns.tolist().index(column)
        seconds, seconds_to_full = (
            np.arange(len(series)) * self._step_seconds,
            growth.seconds_to_full[0, check],
        )
        return evidence._replace(
            observed=float(observation.segments[0, -1, column]),
            observed_slope=float(growth.rate_per_second[0, check] * metrics.polarity[column]),
            reference_slope=float(np.cov(seconds, reference_series)[0, 1] / seconds.var(ddof=1)),
            seconds_to_full=float(seconds_to_full) if np.isfinite(seconds_to_full) else None,
        )


def _build_features(scores: np.ndarray) -> np.ndarray:
    """Return features whose squares are the raised `scores`, and 0 for the others."""
    return np.sqrt(np.where(scores > 1, scores, 0), dtype=np.float32)


def _score_swaps(
    group: ScoredGroup, row: int, distractor: ReferenceWindow, swaps: list[list[int]]
) -> MetricScores:
    """Score the window `row` once for each list of columns in `swaps`, with those taken from `distractor`."""
    values = group.windows.values[[row] * len(swaps)]
    for variant, columns in zip(values, swaps, strict=True):
        indices = group.scorer.metrics.indices[columns]
        variant[indices] = distractor.window.values[0, indices]
    return group.score_variants(row, values)
