"""The parts of benchmarks/references that decide its figures, on tables small enough to check by reading."""

from collections import Counter

import numpy as np
import polars as pl

from benchmarks.references.fault_injection import find_min_detected_magnitude, list_job_spans
from benchmarks.references.row_editor import NodeEditor, TableEditor
from benchmarks.references.variants import halve_sampling_rate


def build_table(job_ids_by_node, step_count=6):
    rows = [
        {"time": 600 + 60 * step, "node": node, "job_id": job_ids[step], "level": 10, "total": 5 * step}
        for step in range(step_count)
        for node, job_ids in job_ids_by_node.items()
    ]
    return pl.DataFrame(rows).cast(pl.String)


def test_gauge_returns_and_counter_keeps_its_offset_after_a_fault():
    editor = TableEditor({"table": build_table({"a": "111111", "b": "111111"})})
    node = NodeEditor(editor, "a", start_seconds=720, step_count=2, interval_seconds=60)
    node.add_to_gauge("level", np.array([1, -20]))
    node.add_to_counter("total", np.array([1, 2]))

    assert node.read_increments("total").tolist() == [6, 7]
    changed, other = editor.build_tables()["table"].partition_by("node")
    assert changed["level"].to_list() == [10, 10, 11, 0, 10, 10]
    assert changed["total"].to_list() == [0, 5, 11, 18, 23, 28]
    assert other["level"].to_list() == [10] * 6
    assert other["total"].to_list() == [0, 5, 10, 15, 20, 25]


def test_peers_must_have_the_job_at_the_same_time():
    table = build_table({"a": "111200", "b": "111020", "c": "111002"})
    spans = Counter((span.job_id, span.has_peers) for span in list_job_spans({"table": table}))
    assert spans == {("1", True): 3, ("2", False): 3}


def test_min_detected_magnitude_requires_recall_at_every_higher_magnitude():
    assert find_min_detected_magnitude([1, 2, 3, 4], [0.9, 0.5, 0.8, 1]) == 3
    assert find_min_detected_magnitude([1, 2], [1, 0.7]) is None


def test_halving_keeps_every_other_interval_of_each_node():
    halved = halve_sampling_rate(build_table({"a": "111111", "b": "111111"}))
    assert halved["time"].to_list() == ["600", "600", "720", "720", "840", "840"]
