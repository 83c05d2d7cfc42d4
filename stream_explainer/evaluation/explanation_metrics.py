"""Size, faithfulness, robustness and coverage of explanations (Ates, Aksar, Leung and Coskun, 2021)."""

import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np

from stream_explainer.classification_metrics import ClassMetrics, compute_class_metrics
from stream_explainer.evaluation.baselines import RANDOM_METHOD, ExplanationRequest, draw_random_scores
from stream_explainer.evaluation.faithfulness import fit_ground_truth_model
from stream_explainer.evaluation.model_adapters import MetricSwap, ModelAdapter
from stream_explainer.evaluation.results import ExplanationResult, MethodScores, WindowGroupResult
from stream_explainer.evaluation.study import Plan, Progress
from stream_explainer.evaluation.substitutions import rank_substitutions
from stream_explainer.evaluation.window_samples import WindowSample, group_samples, select_round_robin

SEARCH_METHOD = "CoMTE"
_MAX_WINDOWS_PER_CLASS, _MAX_WINDOWS_PER_CONFUSION = 100, 12  # explained to count substitutions
_MAX_CONFUSIONS = 8  # pairs of true and predicted label
_MAX_COVERAGE_WINDOWS = 50
_REPORTED_COUNTS = ("size", "precision", "lipschitz", "coverage", "unexplained")


class _MethodRankings(NamedTuple):
    """The search's result for one window and target, and every method's ranking of metric indices."""

    swap: MetricSwap
    rankings: dict[str, list[int]]

    @property
    def truncated(self) -> dict[str, list[int]]:
        """The rankings truncated to the size of the search's result, as in the paper."""
        size = len(self.swap.metric_indices)
        return {method: ranking[:size] for method, ranking in self.rankings.items()}


class ExplanationEvaluator:
    """Measures the search and the baselines of `plan` on `samples` of `model`, reporting to `progress`."""

    def __init__(
        self, model: ModelAdapter, samples: Sequence[WindowSample], plan: Plan, progress: Progress
    ) -> None:
        self._model, self._plan, self._progress = model, plan, progress
        self._random = random.Random(plan.seed)
        self._samples = self._random.sample(samples, len(samples))
        self._measurements: dict[tuple[str, str], list[float]] = defaultdict(list)  # by method and measure
        self._window_counts: Counter[str] = Counter()  # by measure
        self._rankings_cache: dict[tuple[WindowSample, str], _MethodRankings | None] = {}

    def compute_metrics(self, background_source: str) -> ExplanationResult:
        """Compute all measures. `background_source` is `training` or `history`, and is only reported."""
        model, plan = self._model, self._plan
        samples = self._select_samples(self._samples)
        for sample in self._progress.track_items("Measuring size and robustness", samples):
            target = self._choose_target(model, sample)
            if rankings := self._rank_metrics(model, sample, target):
                self._measure_size(sample, target, rankings)
                self._measure_robustness(sample, target, rankings)
            else:
                self._window_counts["unexplained"] += 1
        ground_truth_metrics = self._measure_faithfulness()
        confusions = self._summarize_confusions()
        classes = self._summarize_classes()
        return ExplanationResult(
            model=model.name,
            target=plan.target,
            reference=background_source,
            reference_windows=len(model.background.samples),
            neighbours=plan.neighbours,
            samples=plan.samples,
            windows={name: self._window_counts[name] for name in _REPORTED_COUNTS},
            known_metrics=ground_truth_metrics,
            methods=self._average_measurements(),
            classes=classes,
            confused=confusions,
        )

    def _select_samples(self, samples: Sequence[WindowSample]) -> list[WindowSample]:
        """Return the planned number of `samples`, from each predicted class but the target in turn."""
        eligible = (sample for sample in samples if sample.predicted_label != self._plan.target)
        groups = group_samples(eligible, lambda sample: sample.predicted_label)
        return select_round_robin(groups, self._plan.windows)

    def _choose_target(self, model: ModelAdapter, sample: WindowSample) -> str:
        """Return the plan's target, or else the runner-up class of `sample`."""
        if self._plan.target is not None:
            return self._plan.target
        probabilities = model.classify_windows(model.encode_windows(sample.values[None]), sample.busy)[0][0]
        other_classes = (name for name in model.classes if name != sample.predicted_label)
        return max(other_classes, key=lambda name: probabilities[model.classes.index(name)])

    def _rank_metrics(self, model: ModelAdapter, sample: WindowSample, target: str) -> _MethodRankings | None:
        """Return every method's ranking, cached, or None if the search finds no explanation."""
        if (sample, target) not in self._rankings_cache:
            result = None
            if target in model.classes and (swap := model.explain_sample(sample, target)):
                result = _MethodRankings(swap, {SEARCH_METHOD: swap.metric_indices})
                seed = self._random.getrandbits(32)
                request = ExplanationRequest(model, sample, target, swap.distractor, self._plan.samples, seed)
                for method, scorer in self._plan.scorers.items():
                    # Ties are broken at random, so that the order of the metrics favours no method.
                    order = np.lexsort((draw_random_scores(request), -scorer(request)))
                    result.rankings[method] = request.candidate_indices[order].tolist()
            self._rankings_cache[sample, target] = result
        return self._rankings_cache[sample, target]

    def _record_measurement(self, measure: str, values_by_method: Mapping[str, float]) -> None:
        self._window_counts[measure] += 1
        for method, value in values_by_method.items():
            self._measurements[method, measure].append(float(value))

    def _find_flipping_sets(
        self, sample: WindowSample, target: str, distractor: np.ndarray, metric_sets: Sequence[list[int]]
    ) -> np.ndarray:
        """Return a mask of the `metric_sets` whose swap from `distractor` gives the prediction `target`."""
        masks = np.zeros((len(metric_sets), len(distractor)), bool)
        for mask, metric_indices in zip(masks, metric_sets, strict=True):
            mask[metric_indices] = True
        return self._model.classify_swaps(sample, distractor, masks)[1] == self._model.classes.index(target)

    def _measure_size(self, sample: WindowSample, target: str, rankings: _MethodRankings) -> None:
        """Record the length of each ranking's shortest prefix that flips the prediction, or else its own."""
        swap, sizes, flipped = rankings.swap, {}, {}
        for method, ranking in rankings.rankings.items():
            if method == SEARCH_METHOD:
                sizes[method], flipped[method] = len(ranking), swap.flipped
                continue
            prefixes = [ranking[: index + 1] for index in range(len(ranking))]
            is_flipped = self._find_flipping_sets(sample, target, swap.distractor, prefixes)
            sizes[method] = int(is_flipped.argmax()) + 1 if is_flipped.any() else len(ranking)
            flipped[method] = is_flipped[: len(swap.metric_indices)][-1]
        self._record_measurement("size", sizes)
        self._record_measurement("flipped", flipped)

    def _measure_robustness(self, sample: WindowSample, target: str, rankings: _MethodRankings) -> None:
        """Record the local Lipschitz constant over the nearest background windows with an explanation."""
        background, ratios = self._model.background, defaultdict(list)
        eligible = [other.predicted_label != target for other in background.samples]
        for index in background.find_neighbours(sample, self._plan.neighbours, eligible):
            neighbour = background.samples[index]
            distance = background.measure_distance(sample, neighbour)
            if distance and (neighbour_rankings := self._rank_metrics(self._model, neighbour, target)):
                for method, metric_indices in rankings.truncated.items():
                    difference = {*metric_indices} ^ {*neighbour_rankings.truncated[method]}
                    ratios[method].append(len(difference) ** 0.5 / distance)
        if ratios:
            self._record_measurement("lipschitz", {method: max(values) for method, values in ratios.items()})

    def _measure_faithfulness(self) -> list[str]:
        """Record precision and recall on a ground-truth model, and return the names of its metrics."""
        self._progress.stage("Fitting an L1 model")
        ground_truth = fit_ground_truth_model(self._model, self._samples, **self._plan.search)
        if ground_truth is None:
            return []
        model, true_indices, samples = ground_truth
        for sample in self._progress.track_items("Measuring faithfulness", self._select_samples(samples)):
            if rankings := self._rank_metrics(model, sample, self._choose_target(model, sample)):
                scores = {
                    method: _score_selection(indices, true_indices, len(model.metric_names))
                    for method, indices in rankings.truncated.items()
                }
                self._record_measurement(
                    "precision", {name: score.precision for name, score in scores.items()}
                )
                self._record_measurement("recall", {name: score.recall for name, score in scores.items()})
        return [self._model.metric_names[index] for index in sorted(true_indices)]

    def _summarize_confusions(self) -> list[WindowGroupResult]:
        """Explain the commonest misclassifications toward their true class, and measure their coverage."""
        misclassified = (
            sample
            for sample in self._samples
            if sample.is_misclassified and sample.label in self._model.classes
        )
        groups = group_samples(misclassified, lambda sample: (sample.true_label, sample.predicted_label))
        groups = groups[:_MAX_CONFUSIONS]
        selected = set(select_round_robin((group for group in groups if len(group) > 1), self._plan.windows))
        results = []
        for group in self._progress.track_items("Measuring coverage", groups):
            coverage = self._measure_coverage(group, [sample for sample in group if sample in selected])
            results.append(self._summarize_group(group[:_MAX_WINDOWS_PER_CONFUSION], group[0].label))
            results[-1].coverage = coverage
        return results

    def _measure_coverage(
        self, group: Sequence[WindowSample], samples: Sequence[WindowSample]
    ) -> dict[str, float]:
        """Record the fraction of the rest of `group` that the explanation of each of `samples` corrects.

        Return each method's mean.
        """
        true_label, fractions_by_method = group[0].label, defaultdict(list)
        for sample in samples:
            if rankings := self._rank_metrics(self._model, sample, true_label):
                others = [other for other in group if other is not sample][:_MAX_COVERAGE_WINDOWS]
                metric_sets, distractor = list(rankings.truncated.values()), rankings.swap.distractor
                is_corrected = [
                    self._find_flipping_sets(other, true_label, distractor, metric_sets) for other in others
                ]
                fractions = dict(zip(rankings.rankings, np.mean(is_corrected, axis=0), strict=True))
                self._record_measurement("coverage", fractions)
                for method, fraction in fractions.items():
                    fractions_by_method[method].append(fraction)
        return {method: fmean(fractions) for method, fractions in fractions_by_method.items()}

    def _summarize_classes(self) -> list[WindowGroupResult]:
        """Count the substitutions in the correctly classified windows of each class but the target."""
        target = self._plan.target
        correct = [
            sample
            for sample in self._samples
            if not sample.is_misclassified and sample.predicted_label != target
        ]
        groups = sorted(group_samples(correct, lambda sample: sample.label), key=lambda group: group[0].label)
        return [
            self._summarize_group(group[:_MAX_WINDOWS_PER_CLASS], target)
            for group in self._progress.track_items("Counting substitutions", groups)
        ]

    def _summarize_group(self, samples: Sequence[WindowSample], target: str | None) -> WindowGroupResult:
        model, first = self._model, samples[0]
        explained = [
            (sample, swap)
            for sample in samples
            if (swap := model.explain_sample(sample, target or self._choose_target(model, sample)))
        ]
        substitutions = rank_substitutions(explained, model.metric_names, model.counter_indices)
        return WindowGroupResult(
            first.true_label, first.predicted_label, target, len(explained), substitutions
        )

    def _average_measurements(self) -> dict[str, MethodScores]:
        scores_by_method = {method: MethodScores() for method in (SEARCH_METHOD, *self._plan.scorers)}
        for (method, measure), values in self._measurements.items():
            setattr(scores_by_method[method], measure, fmean(values))
        if random_lipschitz := scores_by_method.get(RANDOM_METHOD, MethodScores()).lipschitz:
            for scores in scores_by_method.values():
                scores.relative_lipschitz = (scores.lipschitz or 0) / random_lipschitz
        return scores_by_method


def _score_selection(selected_indices: list[int], true_indices: set[int], metric_count: int) -> ClassMetrics:
    """Return the precision and recall of `selected_indices` as a prediction of `true_indices`."""
    true_labels, predicted_labels = (
        ["relevant" if index in indices else "irrelevant" for index in range(metric_count)]
        for indices in (true_indices, set(selected_indices))
    )
    return compute_class_metrics(true_labels, predicted_labels, classes=["relevant"])[0]
