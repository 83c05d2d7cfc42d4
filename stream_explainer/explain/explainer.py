"""Counterfactual explanations for any classifier of multivariate time series."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from stream_explainer.detection.features.series_statistics import compute_window_features
from stream_explainer.detection.features.sklearn_transformer import validate_windows
from stream_explainer.errors import UserError
from stream_explainer.explain import input_validation
from stream_explainer.explain.compiled.compiled_search import CompiledModel
from stream_explainer.explain.distractors import (
    SUMMARY_STATISTICS,
    Distance,
    Reduction,
    SummaryScaler,
    find_nearest_by_dtw,
    reduce_candidates,
)
from stream_explainer.explain.explanation import Explanation
from stream_explainer.explain.nearest_neighbours import PcaIndex, find_neighbours
from stream_explainer.explain.search.black_box import BlackBoxModel
from stream_explainer.explain.search.comte_search import ComteParameters
from stream_explainer.explain.search.swap_evaluator import (
    DEFAULT_DISTRACTOR_COUNT,
    SearchLimits,
    SearchTarget,
)
from stream_explainer.explain.sklearn_adapter import ConvertedPipeline, convert_pipeline

type Method = Literal["fewest", "greedy", "hill_climbing"]
_FIT_BATCH_SIZE = 1024
_MIN_WINDOWS_TO_FILTER = 200


@dataclass(eq=False)
class Explainer:
    """Finds a few whole metrics which, copied from one real training window, change a model's prediction.

    They show what the model depends on, which need not be the cause. The method is CoMTE (Ates, Aksar, Leung
    and Coskun, 2021).

    Parameters
    ----------
    model : classifier
        Fitted, with `classes_` and a `predict_proba` that takes (windows, metrics, steps). A pipeline of
        `WindowFeatures` and a forest or a linear model is searched by compiled code.
    method : {"fewest", "greedy", "hill_climbing"}
        The default search, or one of the paper's two.
    distractors : int
        The number of nearest training windows to try.
    distance : {"scaled", "euclidean", "dtw"}
        Euclidean on standardised means and deviations, Euclidean on raw values, or dynamic time warping.
    max_candidates : int or None
        The maximum number of training windows to keep for each class.
    reduction : {"sample", "kmeans"}
        How those windows are chosen.
    max_metrics : int or None
        The maximum number of metrics to swap.
    budget, proof_budget : int
        The maximum model evaluations in all (or None), and for each distractor to rule out smaller sets.
    time_limit : float or None
        Seconds for the search of a model that is not compiled.
    tau, delta, penalty : float, int, float
        The paper's loss: `max(0, tau - probability)^2 + penalty * max(0, size - delta)`.
    restarts, max_attempts, max_iterations : int
        Hill climbing's restarts, and its limits on consecutive rejected steps and on steps for each start.
    seed : int
        Without `time_limit`, the same seed gives the same explanation.
    compiled : bool
        False searches every model as a black box.

    Attributes
    ----------
    classes_, metric_names_ : list
        The model's classes, and the name of each metric.
    compiled_ : bool
        Whether the search is compiled.
    distractor_indices_ : ndarray of shape (candidates,)
        The indices in `x` of the windows that can be distractors.

    Examples
    --------
    >>> from sklearn.ensemble import RandomForestClassifier
    >>> from sklearn.pipeline import make_pipeline
    >>> from stream_explainer import WindowFeatures
    >>> x, y = np.random.default_rng(0).normal(size=(80, 5, 45)), np.repeat(["healthy", "leak"], 40)
    >>> x[40:, 3] -= np.arange(45)
    >>> model = make_pipeline(WindowFeatures(), RandomForestClassifier(random_state=0)).fit(x, y)
    >>> explanation = Explainer(model).fit(x, y).explain(x[-1], target="healthy")
    >>> explanation.indices, explanation.flipped, explanation.minimal
    ([3], True, True)
    """

    model: Any
    _: KW_ONLY
    method: Method = "fewest"
    distractors: int = DEFAULT_DISTRACTOR_COUNT
    distance: Distance = "scaled"
    max_candidates: int | None = None
    reduction: Reduction = "sample"
    max_metrics: int | None = None
    budget: int | None = 200_000
    proof_budget: int = 300
    time_limit: float | None = None
    tau: float = ComteParameters().tau
    delta: int = ComteParameters().delta
    penalty: float = ComteParameters().penalty
    restarts: int = 5
    max_attempts: int = ComteParameters().max_attempts
    max_iterations: int = ComteParameters().max_iterations
    seed: int = 0
    compiled: bool = True

    @classmethod
    def paper(cls, model: Any, **settings: Any) -> Self:
        """Create with `settings` over the paper's defaults: hill climbing, raw distance and no budget."""
        defaults: dict[str, Any] = {"method": "hill_climbing", "distance": "euclidean", "budget": None}
        return cls(model, **defaults | settings)

    def fit(self, x: Any, y: Any = None, metric_names: Sequence[str] | None = None) -> Self:
        """Store the training windows that can be distractors, and return `self`.

        Parameters
        ----------
        x : array-like of shape (windows, metrics, steps)
        y : array-like of shape (windows,), optional
            Only windows that the model classifies as their label are kept. By default all are kept.
        metric_names : sequence of str, optional
        """
        input_validation.validate_settings(self)
        self.classes_ = input_validation.get_model_classes(self.model)
        windows = validate_windows(x)
        self.metric_names_ = input_validation.validate_metric_names(metric_names, windows)
        starts = range(0, len(windows), _FIT_BATCH_SIZE)
        probabilities = np.concatenate(
            [self._predict_probabilities(windows[start : start + _FIT_BATCH_SIZE]) for start in starts]
        )
        predicted = probabilities.argmax(axis=1)
        labels = predicted if y is None else input_validation.encode_labels(y, self.classes_, len(windows))

        converted = (
            convert_pipeline(self.model, extra_statistics=SUMMARY_STATISTICS) if self.compiled else None
        )
        self._statistics, forest, linear = converted or ConvertedPipeline(SUMMARY_STATISTICS)
        rows = compute_window_features(windows, self._statistics).reshape(len(windows), -1)
        # On badly scaled features scikit-learn's float32 sums are noisy, and no kernel reproduces that.
        self.compiled_ = converted is not None and (
            linear is None or np.allclose(linear.predict_rows(rows), probabilities, rtol=0, atol=1e-3)
        )
        column_metrics = np.repeat(np.arange(windows.shape[1]), len(self._statistics))
        self._compiled = CompiledModel(column_metrics, forest, linear) if self.compiled_ else None
        self._needs_every_metric = linear is not None

        summary_columns = np.flatnonzero(
            np.tile(np.isin(self._statistics, SUMMARY_STATISTICS), windows.shape[1])
        )
        self._scaler = SummaryScaler(rows[:, summary_columns], summary_columns)
        points = self._compute_points(windows, rows)
        retained = []
        for class_index in range(len(self.classes_)):
            correct = np.flatnonzero((labels == class_index) & (predicted == class_index))
            if self.method == "fewest" and len(correct) >= _MIN_WINDOWS_TO_FILTER:
                # A distractor near the decision boundary needs more swapped metrics to flip the model.
                confidence = probabilities[correct, class_index]
                correct = correct[confidence >= np.median(confidence)]
            if self.max_candidates is not None:
                correct = correct[
                    reduce_candidates(points[correct], self.max_candidates, self.reduction, self.seed)
                ]
            retained.append(correct)
        self.distractor_indices_ = indices = np.concatenate(retained)
        self._windows, self._rows = windows[indices], rows[indices]
        self._find_nearest_points = (
            PcaIndex(points[indices]).find_neighbours
            if self.distance == "scaled"
            else partial(find_neighbours, points[indices])
        )
        self._windows.flags.writeable = False  # explanations hold views of them
        self._class_masks = labels[indices] == np.arange(len(self.classes_))[:, None]
        self._label_counts = np.bincount(labels[labels >= 0], minlength=len(self.classes_))
        return self

    def explain(self, window: Any, target: Any = None, *, avoid: Any = None) -> Explanation:
        """Find the metrics of `window` to swap so that the model predicts `target`, or not `avoid`.

        Parameters
        ----------
        window : array-like of shape (metrics, steps)
        target, avoid : one of `classes_`, optional
            Give at most one. With neither, the class to avoid is the model's current prediction.
        """
        if not hasattr(self, "_label_counts"):
            raise UserError("This Explainer has no distractors yet. Call fit(x, y) first.")
        values = input_validation.validate_window(window, self._windows)
        if self._needs_every_metric:
            input_validation.require_finite_values(values, self.metric_names_)
        if target is not None and avoid is not None:
            raise UserError("Give either a target or a class to avoid, not both.")
        if target is None and avoid is None:
            avoid = self.classes_[self._predict_probabilities(values[None])[0].argmax()]
        is_avoiding = target is None
        search_target = SearchTarget(
            input_validation.find_class_index(avoid if is_avoiding else target, self.classes_), is_avoiding
        )

        row = compute_window_features(values, self._statistics).ravel()
        distractor_indices = self._select_distractors(values, row, search_target)
        limits = SearchLimits(
            int(self.max_metrics or len(values)), int(self.budget or 2**62), int(self.proof_budget)
        )
        comte_parameters = self._build_comte_parameters()
        if self._compiled is None:
            black_box = BlackBoxModel(self._predict_probabilities, self.time_limit)
            result = black_box.find_counterfactual(
                values, self._windows, distractor_indices, search_target, limits, comte_parameters, self.seed
            )
        else:
            result = self._compiled.find_counterfactual(
                row, self._rows, distractor_indices, search_target, limits, comte_parameters, self.seed
            )
        indices = result.metrics.tolist()
        return Explanation(
            indices=indices,
            names=[self.metric_names_[index] for index in indices],
            probabilities=result.probabilities.copy(),
            flipped=result.flipped,
            minimal=result.minimal,
            exhausted=result.exhausted,
            evaluations=result.evaluations,
            target=target,
            avoid=avoid,
            window=values,
            distractor=self._windows[result.distractor],
            distractor_index=int(self.distractor_indices_[result.distractor]),
        )

    def _predict_probabilities(self, windows: np.ndarray) -> np.ndarray:
        return input_validation.validate_probabilities(
            self.model.predict_proba(windows), len(windows), len(self.classes_)
        )

    def _compute_points(self, values: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the coordinates for the distance, of one window or of each of several."""
        if self.distance == "scaled":
            return self._scaler(rows)
        return values.reshape(*rows.shape[:-1], -1).astype(np.float32)

    def _select_distractors(
        self, values: np.ndarray, row: np.ndarray, search_target: SearchTarget
    ) -> np.ndarray:
        eligible = (
            ~self._class_masks[search_target.target]
            if search_target.avoid
            else self._class_masks[search_target.target]
        )
        if self.distance == "dtw":
            distractor_indices = find_nearest_by_dtw(self._windows, values, self.distractors, eligible)
        else:
            distractor_indices = self._find_nearest_points(
                self._compute_points(values, row), self.distractors, eligible
            )
        if not len(distractor_indices):
            raise input_validation.build_no_distractor_error(self.classes_, self._label_counts, search_target)
        return distractor_indices

    def _build_comte_parameters(self) -> ComteParameters | None:
        if self.method == "fewest":
            return None
        start_count = int(self.restarts) + 1 if self.method == "hill_climbing" else 0
        max_attempts, max_iterations = int(self.max_attempts), int(self.max_iterations)
        return ComteParameters(
            float(self.tau), int(self.delta), float(self.penalty), start_count, max_attempts, max_iterations
        )
