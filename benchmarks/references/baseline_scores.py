"""Four baseline detectors. Each yields the anomaly scores of the test windows under several settings."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from river.anomaly import HalfSpaceTrees
from sklearn.covariance import LedoitWolf
from sklearn.ensemble import IsolationForest

from benchmarks.references.features import FEATURE_KINDS, WindowLevels, standardize_features
from benchmarks.references.incidents import WindowScores

_DEVIATION_FLOORS = 0.03, 0.3, 3
"""Added to a job's deviation, which is often 0, in standard deviations of the metric over all windows."""
_HALF_SPACE_WARMUP_WINDOWS = 2


def score_peer_deviations(history: WindowLevels, test: WindowLevels) -> Iterator[WindowScores]:
    """Score a window by its largest robust z-score against the other nodes of its job."""
    offsets, deviations = test.compute_peer_offsets()
    scales = history.levels.std().reindex(test.levels.columns)
    scales = scales.where(scales > 1e-6, test.levels.std()).clip(lower=1e-6)
    for floor in _DEVIATION_FLOORS:
        z_scores = (offsets.abs() / (deviations + floor * scales)).fillna(0)
        yield WindowScores(f"floor {floor}", z_scores.max(axis=1).to_numpy(), _find_lead_metrics(z_scores))


def score_feature_kinds(
    compute_scores: Callable[[np.ndarray, np.ndarray], np.ndarray], history: WindowLevels, test: WindowLevels
) -> Iterator[WindowScores]:
    """Yield `compute_scores(history_features, test_features)` for each kind of standardized features."""
    for kind in FEATURE_KINDS:
        fitted, scored = standardize_features([history.build_features(kind), test.build_features(kind)])
        yield WindowScores(
            kind, compute_scores(fitted.to_numpy(), scored.to_numpy()), _find_lead_metrics(scored)
        )


def _compute_mahalanobis_scores(history: np.ndarray, test: np.ndarray) -> np.ndarray:
    return LedoitWolf().fit(history).mahalanobis(test)


def _compute_isolation_scores(history: np.ndarray, test: np.ndarray) -> np.ndarray:
    forest = IsolationForest(max_samples=min(len(history), 4096), random_state=0)
    return -forest.fit(history).score_samples(test)


def _compute_half_space_scores(history: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Learn from the end of the history, and then score each test row before learning from it."""
    window_size = max(250, len(history) // 20)
    trees = HalfSpaceTrees(n_trees=25, height=8, window_size=min(window_size, len(history)), seed=0)
    warmup = history[-_HALF_SPACE_WARMUP_WINDOWS * window_size :]
    scores = []
    # River expects features from 0 to 1. The sigmoid keeps one outlier from compressing the others.
    for row in (0.5 + 0.5 * np.tanh(np.concatenate([warmup, test]) / 4)).tolist():
        features = dict(enumerate(row))
        scores.append(trees.score_one(features))
        trees.learn_one(features)
    return np.array(scores[len(warmup) :])


def _find_lead_metrics(deviations: pd.DataFrame) -> np.ndarray:
    return deviations.abs().idxmax(axis=1).to_numpy()


BASELINES = {
    "Peer z-score": score_peer_deviations,
    "Mahalanobis": partial(score_feature_kinds, _compute_mahalanobis_scores),
    "Isolation Forest": partial(score_feature_kinds, _compute_isolation_scores),
    "HalfSpaceTrees": partial(score_feature_kinds, _compute_half_space_scores),
}
