import numpy as np
import pytest
from rich.console import Console

from benchmarks.quality_scoring import load_dataset
from stream_explainer.errors import UserError
from stream_explainer.runtime.files.source import FileSource
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training.labels import Labels
from stream_explainer.training.train import train_model
from tests.recording import CAPTURE, INPUT_CONFIG, read_capture, write_capture


@pytest.fixture(scope="module")
def data():
    return load_dataset("recording", "train")


def render_report(report):
    console = Console(width=250, record=True)
    console.print(report)
    return console.export_text()


def test_csv_and_capture_give_same_model():
    data = load_dataset("recording", "test")
    model, _ = train_model(
        FileSource([CAPTURE], INPUT_CONFIG), data.labels, input_config=INPUT_CONFIG, validate=False
    )
    assert model.version == data.train_model().version


def test_report_lists_inputs_dropped_metrics_and_scores(data):
    spans = [span._replace(label=span.label.replace("memleak", "[red]leak")) for span in data.labels.spans]
    short_span = spans[0]._replace(label="blip", end_us=spans[0].start_us + SECOND_US)
    unmatched_span = spans[0]._replace(node="n9")
    _, report = train_model(data.batches, Labels([*spans, short_span, unmatched_span]))
    assert report.macro_f1 > 0.9
    assert report.dropped_metrics["MemTotal::meminfo"] == "constant"
    assert report.dropped_metrics["nr_anon_pages::vmstat"] == "correlated with AnonPages::meminfo"
    text = render_report(report)
    for expected in (
        "14,259 rows from 1 node",
        "too short to tell",
        "[red]leak",
        "rx_bytes#lo",
        "no idle time",
    ):
        assert expected in text
    assert "on nodes with no data (n9)" in text and "fill no window: blip" in text


def test_default_detector_without_labels_is_novelty(data):
    model, report = train_model(data.batches)
    assert model.classes == ("healthy", "unknown")
    assert "set aside as likely anomalies" in render_report(report)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"node": "1"}, "has '1' at 2027.*data has 'node01' from 2027.*node names"),
        ({"start_us": 5, "end_us": 9}, "at 1970.*Check its times"),
        ({"start_us": 5, "end_us": 2**60}, "No window is healthy"),
        ({"start_us": 5, "end_us": 2**60, "label": "ignore"}, "No window is healthy"),
    ],
)
def test_unusable_labels_are_rejected(data, change, message):
    with pytest.raises(UserError, match=message):
        train_model(data.batches, Labels(span._replace(**change) for span in data.labels.spans))


def test_faults_shorter_than_window_are_rejected(data):
    with pytest.raises(UserError, match="No labelled fault covers 60% of a 45 s window"):
        train_model(
            data.batches,
            Labels(span._replace(end_us=span.start_us + SECOND_US) for span in data.labels.spans),
        )


@pytest.mark.parametrize(
    ("detector", "message"), [("diagnoser", "Give --labels"), ("novel", "mean 'novelty'")]
)
def test_invalid_detector_is_rejected(data, detector, message):
    with pytest.raises(UserError, match=message):
        train_model(data.batches, detector=detector)


def test_history_shorter_than_window_is_rejected(tmp_path):
    with pytest.raises(UserError, match="45 s of contiguous data"):
        train_model(FileSource([write_capture(tmp_path / "short.jsonl", read_capture(0, 30))]))


def test_distractors_exclude_unlabelled_faults(data):
    model, report = train_model(data.batches, input_config=INPUT_CONFIG, validate=False)
    writes = model.distractors.values[:, model.schema.names.index("nr_dirtied::vmstat")]
    assert report.outlier_window_count and len(writes) > 50
    assert np.sort(writes, axis=1)[:, -5].max() < 10_000  # the fault dirties 48,000 pages a second


def test_incomplete_labels_give_warnings(data):
    leak = next(span for span in data.labels.spans if span.label == "memleak")
    _, report = train_model(
        data.batches, Labels([leak, leak._replace(node="node1")]), input_config=INPUT_CONFIG
    )
    assert [metrics.name for metrics in report.class_metrics] == ["healthy"]
    for expected in (
        "1 label on nodes with no data (node1). Did you mean 'node01'?",
        "was learnt as healthy",
    ):
        assert expected in render_report(report)
