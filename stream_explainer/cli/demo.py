"""`stream-explainer demo`.

The imports are lazy so that the compiler subprocess starts before they load, and runs in parallel with them.
"""

from pathlib import Path

from stream_explainer.cli.precompile import start_search_compilation
lazy from stream_explainer.cli.incident_report import write_report
lazy from stream_explainer.cli.replay import print_replay_summary, replay_batches
lazy from stream_explainer.cli.report_file import validate_report_path
lazy from stream_explainer.cli.serve import parse_listen_option, serve_replay
lazy from stream_explainer.cli.terminal import print_message, show_progress
lazy from stream_explainer.cli.text.demo import DemoTexts
lazy from stream_explainer.incidents.incident_config import IncidentConfig
lazy from stream_explainer.pipeline.model_router import ModelAssignment
lazy from stream_explainer.pipeline.pipeline import Pipeline
lazy from stream_explainer.runtime.files.source import FileSource
lazy from stream_explainer.telemetry.input_config import InputConfig
lazy from stream_explainer.training.labels import read_labels
lazy from stream_explainer.training.train import train_model
lazy from stream_explainer.web.incident_cache import IncidentCache, PageConfig

RECORDING_DIRECTORY = Path(__file__).parent.parent / "recording"
_TRAINING_DIRECTORIES = (RECORDING_DIRECTORY / "train", RECORDING_DIRECTORY / "idle-train")


def run_demo(report_path: Path | None, listen_address: str | None) -> None:
    """Train on the bundled recording, then replay its test part and print the events.

    The incident page is written to `report_path` and served on `listen_address` (HOST:PORT), if given.
    """
    with start_search_compilation() as compiler_process:
        http_config = parse_listen_option(listen_address) if listen_address else None
        if report_path:
            validate_report_path(report_path)
        input_config = InputConfig(node_template="node{component_id:02d}")
        labels = read_labels([directory / "labels.csv" for directory in _TRAINING_DIRECTORIES])
        print_message(
            f"Training on a recording of LDMS on one node, with {len(labels.spans)} injected faults."
        )
        with show_progress("Training (the first run also compiles)") as progress:
            csv_directories = [directory / "csv" for directory in _TRAINING_DIRECTORIES]
            source = FileSource(csv_directories, input_config, progress.update_fraction)
            model, _ = train_model(source, labels, input_config=input_config, validate=False)
            compiler_process.wait()

    print_message("Replaying 20 other minutes, as LDMS sent them to Kafka, with two made-up texts.\n")
    texts = DemoTexts()
    pipeline = Pipeline([ModelAssignment(model)], input_config, IncidentConfig(), text_joiner=texts.joiner)
    capture = FileSource([RECORDING_DIRECTORY / "test/kafka.jsonl.gz"], input_config)
    events = list(replay_batches(pipeline, texts.insert_messages(capture), "text"))
    print_replay_summary(pipeline, sum(event.state == "opened" for event in events))
    texts.print_example_explanation()

    incident_cache = IncidentCache(PageConfig())
    incident_cache.publish_events(events)
    if report_path:
        write_report(incident_cache, report_path)
    if http_config:
        serve_replay(incident_cache, pipeline, events, http_config)
    elif not report_path:
        print_message("To see them with plots: `stream-explainer demo --serve` or `demo --report demo.html`.")
