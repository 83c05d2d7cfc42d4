"""Training of one model from a telemetry history and its labels."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np

from stream_explainer.classification_metrics import ClassMetrics, compute_class_metrics
from stream_explainer.detection.detector import FalsePositiveBudget
from stream_explainer.detection.model import Model
from stream_explainer.detection.predictions import HEALTHY, UNKNOWN
from stream_explainer.detection.registry import get_detector_class
from stream_explainer.detection.training_set import MIN_FAULT_COVERAGE, TrainingSet
from stream_explainer.errors import UserError
from stream_explainer.jobs.job_codes import has_job
from stream_explainer.telemetry.batch import Batch, PipelineCounters
from stream_explainer.telemetry.grid.window_reader import extract_windows
from stream_explainer.telemetry.input_config import DEFAULT_INPUT_CONFIG, InputConfig
from stream_explainer.telemetry.schema_inference import infer_schema
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training import model_fitting
from stream_explainer.training.history.window_sampler import WindowSampler
from stream_explainer.training.labels import Labels, describe_unmatched_spans, find_unmatched_spans
from stream_explainer.training.report import TrainingReport

_MIN_EPISODES = 3  # a fault with fewer gets a warning
_MIN_F1 = 0.5  # a class with a lower score suggests incomplete labels


def train_model(
    batches: Iterable[Batch],
    labels: Labels | None = None,
    detector: str | None = None,
    input_config: InputConfig = DEFAULT_INPUT_CONFIG,
    on_stage: Callable[[str], None] = lambda stage: None,
    budget: FalsePositiveBudget | None = None,
    validate: bool = True,
) -> tuple[Model, TrainingReport]:
    """Train a model on a bounded sample of a history's windows, and return it with a report.

    Parameters
    ----------
    batches
        The history. It is iterated twice.
    labels
        The labelled spans, by default none.
    detector
        A detector's name. The default is `diagnoser` if `labels` has faults, and otherwise `novelty`.
    input_config
        The decoding, time and window settings.
    on_stage
        Called with the name of each stage when it starts.
    budget
        The budget of false incidents. Its node count defaults to that of the history.
    validate
        Whether to cross-validate. That takes most of the fitting time and affects only the report.
    """
    labels, budget = labels or Labels(), budget or FalsePositiveBudget()
    detector = model_fitting.choose_detector(detector, bool(labels.faults))
    on_stage("Inferring the schema")
    inferred = infer_schema(batches, input_config)
    on_stage("Extracting windows")
    counters, sampler = PipelineCounters(), WindowSampler(inferred.schema, labels)
    for windows in extract_windows(batches, inferred.schema, input_config, counters):
        sampler.add_windows(windows)
    if not sampler.window_count:
        window_seconds = inferred.schema.duration_us / SECOND_US
        raise UserError(f"No node has {window_seconds:g} s of contiguous data. Give a longer history.")
    unmatched_spans = find_unmatched_spans(labels, sampler.node_time_ranges)
    training_set = sampler.build_training_set(
        trust_unlabelled=get_detector_class(detector).needs_labels and labels.exhaustive
    )

    on_stage("Fitting")
    budget = replace(budget, nodes=budget.nodes or len(sampler.node_time_ranges))
    fitted = model_fitting.fit_model(training_set, detector, budget)
    del training_set  # frees the dropped metrics' values before validation
    class_metrics: list[ClassMetrics] = []
    if validate and fitted.training_set.faults:
        on_stage("Validating")
        predicted_indices = model_fitting.cross_validate_model(fitted, budget)
        class_metrics = _score_predictions(fitted.training_set, fitted.model.classes, predicted_indices)
    outlier_mask = fitted.fit_result.outlier_mask
    report = TrainingReport(
        detector=detector,
        version=fitted.model.version,
        counters=counters,
        node_count=len(sampler.node_time_ranges),
        window_count=sampler.window_count,
        ignored_window_count=sampler.ignored_count,
        sampled_window_count=len(fitted.training_set),
        outlier_window_count=0 if outlier_mask is None else int(outlier_mask.sum()),
        metric_count=fitted.model.header.primary_metric_count,
        dropped_metrics=inferred.dropped | fitted.dropped_metrics,
        class_descriptions=fitted.fit_result.class_descriptions,
        class_metrics=tuple(class_metrics),
        false_positive_estimate=fitted.fit_result.false_positive_estimate,
        warnings=(
            *describe_unmatched_spans(unmatched_spans, sampler.node_time_ranges),
            *_list_warnings(fitted, labels, class_metrics),
        ),
    )
    return fitted.model, report


def _score_predictions(
    training_set: TrainingSet, classes: tuple[str, ...], predicted_indices: np.ndarray
) -> list[ClassMetrics]:
    """Score `predicted_indices`, which index `classes` or are -1, in the order of `classes`."""
    true_names = np.array([HEALTHY, *(name if name in classes else UNKNOWN for name in training_set.faults)])
    true_indices = training_set.class_indices
    # A fault with one episode has no training example when it is held out, so its score is uninformative.
    is_testable = np.array([True, *(count > 1 for count in _count_episodes(training_set).values())])
    is_scored = (true_indices >= 0) & (predicted_indices >= 0) & is_testable[true_indices]
    class_metrics = compute_class_metrics(
        true_names[true_indices[is_scored]], np.array(classes)[predicted_indices[is_scored]]
    )
    return sorted(class_metrics, key=lambda metrics: classes.index(metrics.name))


def _count_episodes(training_set: TrainingSet) -> dict[str, int]:
    return {
        fault: len(np.unique(training_set.episode_ids[coverage >= MIN_FAULT_COVERAGE]))
        for fault, coverage in zip(training_set.faults, training_set.coverage.T, strict=True)
    }


def _list_warnings(
    fitted: model_fitting.FittedModel, labels: Labels, class_metrics: list[ClassMetrics]
) -> Iterator[str]:
    training_set = fitted.training_set
    if fitted.model.detector.needs_labels:
        episode_counts = dict.fromkeys(labels.faults, 0) | _count_episodes(training_set)
        if absent := [fault for fault, count in episode_counts.items() if not count]:
            yield f"Not learnt, since they fill no window: {', '.join(absent)}."
        if rare := [fault for fault, count in episode_counts.items() if 0 < count < _MIN_EPISODES]:
            yield f"Seen fewer than {_MIN_EPISODES} times, too few to validate well: {', '.join(rare)}."
        if labels.exhaustive and (rare or any(metrics.f1 < _MIN_F1 for metrics in class_metrics)):
            yield (
                "Time with no label was learnt as healthy. If it holds more faults, label them or mark them "
                "`ignore`, or name the known ones with `feedback` instead."
            )
    has_idle_windows = (training_set.healthy & ~has_job(training_set.windows.busy)).any()
    if fitted.fit_result.false_positive_estimate and not has_idle_windows:
        yield "The history has no idle time, so a node without a job is never called unknown."
