"""`stream-explainer evaluate`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from stream_explainer.cli.evaluation_tables import render_evaluation
from stream_explainer.cli.inputs import open_files
from stream_explainer.cli.replay import print_replay_summary
from stream_explainer.cli.report_file import validate_report_path, write_html
from stream_explainer.cli.terminal import ProgressReporter, print_message, show_progress, stdout_console
from stream_explainer.errors import UserError
from stream_explainer.evaluation import baselines, ready, replay_evaluation
from stream_explainer.evaluation.replay_collector import ReplayCollector
from stream_explainer.evaluation.report import builder
from stream_explainer.evaluation.results import LIVE_REFERENCES_NAME, EvaluationResult
from stream_explainer.evaluation.study import Plan, Progress
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.runtime.config import ModelEntry, load_config
from stream_explainer.runtime.model_loader import load_models
from stream_explainer.training.labels import read_labels


@dataclass(frozen=True)
class EvaluationInputs:
    """The options of `evaluate` that select its data and models."""

    paths: Sequence[Path]
    model_paths: Sequence[Path]
    label_paths: Sequence[Path]
    training_paths: Sequence[Path]
    training_label_paths: Sequence[Path]
    detector_name: str | None
    config_path: Path | None


def run_evaluation(inputs: EvaluationInputs, plan: Plan, as_json: bool, report_path: Path | None) -> None:
    """Evaluate `inputs` under `plan`, print tables or JSON, and write HTML to `report_path` if given."""
    if report_path:
        validate_report_path(report_path)
    is_npz = any(path.suffix.lower() == ".npz" for path in inputs.paths)
    with show_progress("Loading") as progress:
        evaluation = (_evaluate_npz if is_npz else _evaluate_telemetry)(inputs, plan, progress)
    if evaluation.models[0].explanations and not baselines.is_extra_installed():
        evaluation.notes.append(baselines.MISSING_EXTRA_MESSAGE)

    if report_path:
        write_html(report_path, [builder.render_html(evaluation)], "the report")
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(evaluation)).decode())
    else:
        for renderable in render_evaluation(evaluation):
            stdout_console.print(renderable, soft_wrap=False)
    for note in evaluation.notes:
        print_message(note, "yellow")


def _evaluate_npz(inputs: EvaluationInputs, plan: Plan, progress: ProgressReporter) -> EvaluationResult:
    has_telemetry_options = any(
        (inputs.model_paths, inputs.label_paths, inputs.training_paths, inputs.training_label_paths)
    )
    if len(inputs.paths) > 1 or has_telemetry_options:
        raise UserError(
            "An .npz contains its labels and training windows, and a classifier is fitted on them. "
            "Give it alone, without --model, --labels or --train."
        )
    dataset, detector_name = ready.read_ready(inputs.paths[0]), inputs.detector_name or "forest"
    progress.start_stage("Fitting")
    model = ready.fit_paper_classifier(detector_name, dataset.x_train, dataset.y_train, plan.seed)
    callbacks = Progress(progress.start_stage, progress.update_fraction)
    model_result = ready.evaluate_ready(detector_name, model, dataset, plan, callbacks)
    return EvaluationResult(data=str(inputs.paths[0]), models=[model_result])


def _validate_telemetry_options(inputs: EvaluationInputs) -> None:
    if inputs.detector_name:
        raise UserError("--detector is for an .npz. For telemetry, train a model with it and give --model.")
    if len(inputs.model_paths) > 2:
        raise UserError(
            f"--model is given {len(inputs.model_paths)} times. "
            "Give it once to evaluate a model, or twice to compare two."
        )
    if inputs.training_label_paths and not inputs.training_paths:
        raise UserError("--train-labels are the labels of the history in --train. Give that too.")


def _evaluate_telemetry(inputs: EvaluationInputs, plan: Plan, progress: ProgressReporter) -> EvaluationResult:
    _validate_telemetry_options(inputs)
    config = load_config(inputs.config_path)
    input_config, data_description = config.build_input_config(), ", ".join(map(str, inputs.paths))
    # A candidate is one --model, or all the models of the config together.
    entries_by_candidate = [[ModelEntry(path=path)] for path in inputs.model_paths] or [list(config.model)]
    candidates = [load_models(entries) for entries in entries_by_candidate]
    names = [
        " + ".join(entry.path.name for entry in entries) or LIVE_REFERENCES_NAME
        for entries in entries_by_candidate
    ]
    if inputs.training_paths and not candidates[0]:
        raise UserError("--train is the history of a model. Give --model too, or leave it out.")
    if len(set(names)) < len(names):
        names = list(map(str, inputs.model_paths))

    def replay_candidates(paths: Sequence[Path], label_paths: Sequence[Path]) -> list[ReplayCollector]:
        labels = read_labels(label_paths) if label_paths else None
        pipelines = [Pipeline(assignments, input_config, config.incidents) for assignments in candidates]
        replays = [ReplayCollector(pipeline, labels) for pipeline in pipelines]
        progress.start_stage("Replaying")
        replay_evaluation.replay_batches(open_files(paths, input_config, progress), replays)
        for replay in replays:
            print_replay_summary(replay.pipeline, len(replay.traces) + replay.node_timeout_count)
        return replays

    replays = replay_candidates(inputs.paths, inputs.label_paths)
    if len(replays) == 2:
        named_replays = list(zip(names, replays, strict=True))
        evaluation = replay_evaluation.compare_replays(data_description, named_replays)
    else:
        model_result = replay_evaluation.score_replay(names[0], replays[0])
        evaluation = EvaluationResult(data=data_description, models=[model_result])
        if plan.windows:
            training_replay = None
            if inputs.training_paths:
                [training_replay] = replay_candidates(inputs.training_paths, inputs.training_label_paths)
            callbacks = Progress(progress.start_stage, progress.update_fraction)
            model_result.explanations = list(
                replay_evaluation.evaluate_explanations(replays[0], training_replay, plan, callbacks)
            )
    evaluation.notes += replay_evaluation.list_caveats(replays[0], evaluation.models[0])
    return evaluation
