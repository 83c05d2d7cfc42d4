"""The options and help of `stream-explainer`.

Every command name, flag and argument metavar is explicit, so that Python names are not part of the interface.
The implementations are imported lazily, so that `--help` loads none of them.
"""

from pathlib import Path
from typing import Annotated
lazy import importlib.metadata

import typer
from typer import Argument, Option

from stream_explainer.cli.process import run_application
from stream_explainer.cli.text.options import app as text_app
from stream_explainer.errors import UserError
lazy from stream_explainer.cli.demo import run_demo
lazy from stream_explainer.cli.doctor import run_doctor, write_node_map
lazy from stream_explainer.cli.evaluate import EvaluationInputs, run_evaluation
lazy from stream_explainer.cli.feedback import FeedbackInputs, IncidentSelector, run_feedback
lazy from stream_explainer.cli.replay import OutputFormat, run_replay
lazy from stream_explainer.cli.run import run_daemon, run_rekey_service
lazy from stream_explainer.cli.train import TrainingInputs, run_training
lazy from stream_explainer.detection.detector import FalsePositiveBudget
lazy from stream_explainer.evaluation.study import Plan

app = typer.Typer(
    help="Explains anomalies in HPC telemetry: which few metrics make a node unhealthy.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(text_app, name="text")

# Typer ignores the options in a `type` alias, so these are plain assignments.
_CONFIG_OPTION = Option("-c", "--config", metavar="FILE", help="A config.yaml.")
ConfigOption = Annotated[Path | None, _CONFIG_OPTION]
RequiredConfigOption = Annotated[Path, _CONFIG_OPTION]
StartTimeOption = Annotated[
    str | None, Option("--from", metavar="TIME", help="A date, or a time ago such as 7d.")
]
EndTimeOption = Annotated[str | None, Option("--to", metavar="TIME", help="As for --from, or now.")]
FeedbackDirectoryOption = Annotated[
    Path | None,
    Option("--feedback", metavar="DIRECTORY", help="[default: `feedback`, beside the config or else here]"),
]
IncidentReportOption = Annotated[
    Path | None, Option("--report", metavar="FILE.html", help="Write the incident page as one file.")
]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"stream-explainer {importlib.metadata.version('stream-explainer')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    show_version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command("demo")
def invoke_demo(
    report_path: IncidentReportOption = None,
    serve: Annotated[bool, Option("--serve", help="Keep serving the incident page and /metrics.")] = False,
    listen_address: Annotated[
        str, Option("--listen", metavar="HOST:PORT", help="For --serve.")
    ] = "127.0.0.1:9464",
) -> None:
    """Train on the bundled recording, and explain the faults in its test part."""
    run_demo(report_path, listen_address if serve else None)


@app.command("train")
def invoke_train(
    output_path: Annotated[Path, Option("-o", "--output", metavar="MODEL", help="The file to write.")],
    paths: Annotated[
        list[Path] | None,
        Argument(metavar="[PATH]...", help="Files as for replay. Without them, the config's Kafka topics."),
    ] = None,
    label_paths: Annotated[
        list[Path] | None,
        Option(
            "--labels", metavar="FILE", help="CSV of node,start,end,label. Other time is healthy. Repeatable."
        ),
    ] = None,
    detector_name: Annotated[
        str | None,
        Option("--detector", metavar="NAME", help="[default: diagnoser with labels, novelty without]"),
    ] = None,
    false_incidents_per_day: Annotated[
        float,
        Option(
            "--false-incidents-per-day",
            min=0.001,
            help="False `unknown` incidents allowed on the whole cluster.",
        ),
    ] = 5,
    cluster_node_count: Annotated[
        int | None,
        Option("--cluster-nodes", min=1, help="The cluster's size, if the history covers only part of it."),
    ] = None,
    start_time: StartTimeOption = None,
    end_time: EndTimeOption = None,
    max_records: Annotated[
        int | None,
        Option("--max-records", min=1, help="A longer Kafka history is sampled. [default: 12000000]"),
    ] = None,
    feedback_directory: FeedbackDirectoryOption = None,
    config_path: ConfigOption = None,
) -> None:
    """Fit a model for each type of node to a history and its feedback. Optional."""
    inputs = TrainingInputs(
        paths or [], label_paths or [], feedback_directory, start_time, end_time, max_records, config_path
    )
    budget = FalsePositiveBudget(false_incidents_per_day, cluster_node_count)
    run_training(inputs, detector_name, budget, output_path)


@app.command("feedback")
def invoke_feedback(
    incident_ids: Annotated[
        list[str] | None, Argument(metavar="[INCIDENT]...", help="Ids, or prefixes of them.")
    ] = None,
    is_false_alarm: Annotated[bool, Option("--false-alarm", help="The node was healthy.")] = False,
    fault_name: Annotated[str | None, Option("--name", metavar="FAULT", help="The fault's label.")] = None,
    node: Annotated[
        str | None, Option("--node", metavar="NAME", help="With --from and --to, instead of an id.")
    ] = None,
    start_time: StartTimeOption = None,
    end_time: EndTimeOption = None,
    paths: Annotated[
        list[Path] | None,
        Option("--data", metavar="PATH", help="Read the rows from files, not Kafka. Repeatable."),
    ] = None,
    model_path: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="Find the incident by replaying --data with it.")
    ] = None,
    feedback_directory: FeedbackDirectoryOption = None,
    config_path: ConfigOption = None,
) -> None:
    """Label incidents for the next train. With no arguments, list those labelled."""
    selector = IncidentSelector(incident_ids or [], node, start_time, end_time)
    inputs = FeedbackInputs(paths or [], model_path, feedback_directory, config_path)
    run_feedback(selector, is_false_alarm, fault_name, inputs)


@app.command("replay")
def invoke_replay(
    paths: Annotated[
        list[Path],
        Argument(metavar="PATH...", help="LDMS CSV files or Kafka captures, or directories of them."),
    ],
    model_path: Annotated[
        Path | None,
        Option("--model", metavar="MODEL", help="[default: the config's model, or else live references]"),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one event per line.")] = False,
    print_predictions: Annotated[bool, Option("--verdicts", help="Print every window's prediction.")] = False,
    report_path: IncidentReportOption = None,
    config_path: ConfigOption = None,
) -> None:
    """Find and explain the incidents in files, as the daemon would. Needs no model."""
    if as_json and print_predictions:
        raise UserError("--json and --verdicts both write to standard output. Give one of them.")
    output_format: OutputFormat = "json" if as_json else "predictions" if print_predictions else "text"
    run_replay(paths, model_path, config_path, output_format, report_path)


@app.command("evaluate")
def invoke_evaluate(
    paths: Annotated[
        list[Path], Argument(metavar="PATH...", help="Telemetry as for replay, or one .npz of windows.")
    ],
    model_paths: Annotated[
        list[Path] | None,
        Option(
            "--model",
            metavar="MODEL",
            help="Twice to compare two. [default: the config's model, or else live references]",
        ),
    ] = None,
    label_paths: Annotated[
        list[Path] | None, Option("--labels", metavar="FILE", help="CSV of node,start,end,label. Repeatable.")
    ] = None,
    training_paths: Annotated[
        list[Path] | None,
        Option("--train", metavar="PATH", help="The training history, to take neighbours from."),
    ] = None,
    training_label_paths: Annotated[
        list[Path] | None, Option("--train-labels", metavar="FILE", help="The labels of --train.")
    ] = None,
    detector_name: Annotated[
        str | None,
        Option("--detector", metavar="NAME", help="To fit on an .npz: forest (default) or logistic."),
    ] = None,
    target_class: Annotated[
        str | None,
        Option(
            "--target", metavar="CLASS", help="To explain toward. [default: healthy, or else the runner-up]"
        ),
    ] = None,
    window_count: Annotated[
        int, Option("--windows", min=0, max=1000, help="Windows per explanation metric. 0 skips them.")
    ] = 16,
    neighbour_count: Annotated[
        int, Option("--neighbours", min=1, max=50, help="Neighbours per window, for robustness.")
    ] = 3,
    sample_count: Annotated[
        int, Option("--samples", min=100, max=20_000, help="For LIME and KernelSHAP.")
    ] = 1000,
    seed: Annotated[int, Option("--seed", min=0, max=2**32 - 1, help="The random seed.")] = 0,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of tables.")] = False,
    report_path: Annotated[
        Path | None, Option("--report", metavar="FILE.html", help="Also write a report.")
    ] = None,
    config_path: ConfigOption = None,
) -> None:
    """Measure detection and explanations, with or without a model, or compare two models."""
    inputs = EvaluationInputs(
        paths,
        model_paths or [],
        label_paths or [],
        training_paths or [],
        training_label_paths or [],
        detector_name,
        config_path,
    )
    plan = Plan(target_class, window_count, neighbour_count, sample_count, seed)
    run_evaluation(inputs, plan, as_json, report_path)


@app.command("run")
def invoke_run(
    config_path: RequiredConfigOption,
    dry_run: Annotated[bool, Option("--dry-run", help="Write to no topic and send no alert.")] = False,
) -> None:
    """Explain anomalies live from Kafka, until SIGTERM."""
    run_daemon(config_path, dry_run)


@app.command("doctor")
def invoke_doctor(
    config_path: ConfigOption = None,
    max_messages: Annotated[
        int, Option("--messages", min=1, help="The maximum number of messages to sample.")
    ] = 500_000,
    skip_unsubscribed_topics: Annotated[
        bool, Option("--only-own-topics", help="Do not look for telemetry on other topics.")
    ] = False,
    node_map_paths: Annotated[
        list[Path] | None,
        Option(
            "--node-map", metavar="PATH", help="Instead, print the id-to-host map of these store_csv files."
        ),
    ] = None,
) -> None:
    """Check the broker, feed, sinks and any model, and say how to fix them. Exits with 1 on a problem."""
    if node_map_paths:
        problem_count = write_node_map(node_map_paths)
    elif config_path:
        problem_count = run_doctor(config_path, max_messages, not skip_unsubscribed_topics)
    else:
        raise UserError("Give -c config.yaml to check a set-up, or --node-map PATH to build a node map.")
    raise typer.Exit(min(problem_count, 1))


@app.command("rekey")
def invoke_rekey(config_path: RequiredConfigOption) -> None:
    """Forward unkeyed rows to a topic partitioned by node, so that several daemons can share them."""
    run_rekey_service(config_path)


def main() -> None:
    """Entry point of the `stream-explainer` script."""
    run_application(app)
