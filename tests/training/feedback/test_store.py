"""The feedback file format."""

import subprocess
import sys

import numpy as np
import pytest

from stream_explainer.errors import UserError
from stream_explainer.jobs.job_codes import UNKNOWN_JOB, encode_job_id
from stream_explainer.model_file import open_model_file
from stream_explainer.telemetry.batch import Rows
from stream_explainer.training.feedback.store import FeedbackRecord, FeedbackStore, read_feedback_file

RECORD = FeedbackRecord("52ab", "n1", 1000, 2000, "leak")
PRINT_JOB_IDS = """
import sys
from pathlib import Path
from stream_explainer.jobs.job_codes import get_job_id
from stream_explainer.training.feedback.store import read_feedback_file
print(*map(get_job_id, read_feedback_file(Path(sys.argv[1]))[1][0].jobs.tolist()))
"""


def write_feedback(directory, job_codes, record=RECORD):
    times_us, values = 1000 + np.arange(len(job_codes)), np.ones((len(job_codes), 1))
    rows = Rows.build_for_node("n1", ("MemFree::meminfo",), times_us, np.array(job_codes), values, None)
    store = FeedbackStore(directory)
    store.write_record(record, [rows])
    return store.get_path(record)


def test_metadata_keys_with_numeric_job_ids(tmp_path):
    with open_model_file(write_feedback(tmp_path, [7, 0]), "feedback") as contents:
        assert contents.meta == {
            "mark": {"incident": "52ab", "node": "n1", "start": 1000, "end": 2000, "label": "leak"},
            "columns": [["MemFree::meminfo"]],
        }


def test_text_job_ids_resolve_in_another_process(tmp_path):
    path = write_feedback(tmp_path, [encode_job_id("4119_3"), 7, UNKNOWN_JOB])
    output = subprocess.check_output([sys.executable, "-c", PRINT_JOB_IDS, path], text=True)
    assert output.split() == ["4119_3", "7", "None"]


@pytest.mark.parametrize(
    ("start_us", "end_us", "label"), [(0, 2000, "leak"), (2000, 2000, "leak"), (1000, 2000, "Leak")]
)
def test_invalid_record_is_rejected(tmp_path, start_us, end_us, label):
    path = write_feedback(tmp_path, [7], FeedbackRecord("52ab", "n1", start_us, end_us, label))
    with pytest.raises(UserError, match="truncated or corrupt"):
        read_feedback_file(path)
