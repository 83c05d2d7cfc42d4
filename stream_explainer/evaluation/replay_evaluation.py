"""Evaluation of one model, or comparison of two, by replaying a telemetry history."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from stream_explainer.detection.predictions import HEALTHY
from stream_explainer.evaluation.background_set import BackgroundSet
from stream_explainer.evaluation.detection_metrics import score_classification, score_detection
from stream_explainer.evaluation.explanation_metrics import ExplanationEvaluator
from stream_explainer.evaluation.incident_diff import diff_incidents
from stream_explainer.evaluation.model_adapters import DaemonModelAdapter
from stream_explainer.evaluation.replay_collector import ReplayCollector
from stream_explainer.evaluation.results import EvaluationResult, ExplanationResult, ModelEvaluation
from stream_explainer.evaluation.study import Plan, Progress
from stream_explainer.explain.input_validation import find_class_index
from stream_explainer.telemetry.batch import Batch
from stream_explainer.training.labels import find_unmatched_spans


def replay_batches(batches: Iterable[Batch], replays: Sequence[ReplayCollector]) -> None:
    """Pass `batches` to all `replays` in one pass. Raise `UserError` if a labels file matches no data."""
    for batch in batches:
        for replay in replays:
            replay.process_batch(batch)
    for replay in replays:
        if replay.labels and replay.timelines:
            find_unmatched_spans(replay.labels, replay.node_time_ranges)


def score_replay(name: str, replay: ReplayCollector) -> ModelEvaluation:
    """Return the classification and detection scores of `replay`, under the model name `name`."""
    return ModelEvaluation(name, score_classification(replay.window_counts), score_detection(replay))


def compare_replays(data_name: str, replays: Sequence[tuple[str, ReplayCollector]]) -> EvaluationResult:
    """Compare two `replays` of the history `data_name`, each with its model's name, the old model first."""
    before, after = (score_replay(name, replay) for name, replay in replays)
    assert before.detection and after.detection
    changes = diff_incidents(before.detection.incidents, after.detection.incidents)
    return EvaluationResult(data=data_name, models=[before, after], changes=changes)


def evaluate_explanations(
    replay: ReplayCollector, training_replay: ReplayCollector | None, plan: Plan, progress: Progress
) -> Iterator[ExplanationResult]:
    """Evaluate by `plan` the explanations of each model that classified a window in `replay`.

    The background windows come from `training_replay` or, without one, from `replay`.
    """
    for model, sampler in replay.samplers.items():
        samples = sampler.list_samples()
        training_samples = training_replay.samplers[model].list_samples() if training_replay else []
        adapter = DaemonModelAdapter(
            model, replay.explainers[model], BackgroundSet(training_samples or samples)
        )
        target = adapter.classes[find_class_index(plan.target or HEALTHY, list(adapter.classes))]
        evaluator = ExplanationEvaluator(adapter, samples, replace(plan, target=target), progress)
        yield evaluator.compute_metrics("training" if training_samples else "history")


def list_caveats(replay: ReplayCollector, evaluation: ModelEvaluation) -> Iterator[str]:
    """Yield notes on the limitations of `evaluation`, the result for `replay`."""
    alarms = evaluation.detection.alarms if evaluation.detection else None
    if replay.labels is None or alarms is None:
        yield "Without --labels, nothing says which incidents are real: F1, delays and coverage are left out."
    else:
        labelled_count = sum(span.label in replay.labels.faults for span in replay.labels.spans)
        if outside_count := labelled_count - len(alarms.faults):
            yield f"Labelled faults that lie outside the data, and are not counted: {outside_count:,}."
    if not replay.pipeline.assignments:
        yield (
            "With no model, only the published explanations are measured. The comparison with LIME and "
            "KernelSHAP, precision, recall, Lipschitz and coverage need a stored model's windows, "
            "and are left out."
        )
    if any(result.reference != "training" for result in evaluation.explanations):
        yield "Without --train, neighbours and the L1 model come from other windows of this history."
