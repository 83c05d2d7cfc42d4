import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_explainer.errors import UserError
from stream_explainer.telemetry.schema import Schema
from stream_explainer.telemetry.windows import Windows
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training.labels import Labels, LabelSpan, read_labels

VALID_CSV = "node,start,end,label\nn1,1800000000,1800000060,leak\n"


@pytest.fixture
def read_spans(tmp_path):
    def round_trip_labels(text):
        (tmp_path / "labels.csv").write_text(text, newline="")
        return [span[:4] for span in read_labels([tmp_path / "labels.csv"]).spans]

    return round_trip_labels


@pytest.mark.parametrize(
    "text",
    [
        VALID_CSV.replace(",", ";").replace("\n", "\r\n"),
        "\ufeffFaults in January,,,\n\n" + VALID_CSV + ",,,\n",
        "Label\tNode\tNote\tStart\tEnd\n Leak \tn1\tseen\t2027-01-15T08:00:00Z\t2027-01-15 09:01+01:00",
    ],
)
def test_csv_dialects_give_same_spans(read_spans, text):
    assert (
        read_spans(text)
        == read_spans(VALID_CSV)
        == [("n1", 1_800_000_000 * 10**6, 1_800_000_060 * 10**6, "leak")]
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("leak", "unknown", "line 2.*reserved"),
        ("leak", "Silent", "line 2.*reserved"),
        ("leak", "x" * 101, "line 2.*at most 100 characters, got 101"),
        ("leak", "le\tak", r"line 2.*printable.*got 'le\\tak'"),
        ("1800000060", "1800000000", "line 2.*not after the start"),
        ("1800000060", "1.8E+09", "line 2.*spreadsheet"),
        ("1800000060", "01/02/2027 10:00", "line 2.*date"),
        ("node,start,end,label\n", "", "header"),
    ],
)
def test_error_names_line_and_cause(read_spans, old, new, message):
    with pytest.raises(UserError, match=message):
        read_spans(VALID_CSV.replace(old, new))


@given(st.lists(st.tuples(st.sampled_from(["n1", "N1", "n2"]), st.integers(0, 60), st.integers(1, 30))))
def test_coverage_is_fraction_in_union_of_spans(spans):
    labels = Labels(LabelSpan(node, start, start + length, "leak") for node, start, length in spans)
    labelled_times = {
        time for node, start, length in spans if node != "n2" for time in range(start, start + length)
    }
    starts_us = np.arange(-10, 100, 5)
    coverage = labels.compute_coverage(np.full(len(starts_us), "n1", object), starts_us, 10, ["leak"])
    assert coverage[:, 0].tolist() == [
        len(labelled_times & set(range(start, start + 10))) / 10 for start in starts_us
    ]


def test_partial_or_double_coverage_is_ignored():
    spans = [(100, 300, "leak"), (200, 400, "hog"), (500, 600, "ignore")]
    labels = Labels(LabelSpan("n1", start * SECOND_US, end * SECOND_US, label) for start, end, label in spans)
    expected = {0: "healthy", 90: "ignore", 100: "leak", 180: "ignore", 220: "ignore", 300: "hog"}
    expected |= {400: "healthy", 470: "ignore", 520: "ignore"}
    count, starts_us = len(expected), np.array(list(expected)) * SECOND_US
    windows = Windows(
        np.full(count, "N1", object), starts_us, np.ones(count), np.ones(count), np.ones((count, 0, 45))
    )
    assert labels.label_windows(windows, Schema(())).tolist() == list(expected.values())
