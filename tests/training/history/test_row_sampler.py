import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from stream_explainer.detection.model_bundle import read_models
from stream_explainer.jobs.job_codes import UNKNOWN_JOB
from stream_explainer.telemetry.batch import Rows
from stream_explainer.telemetry.schema import Metric, Schema
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training.history.row_sampler import RowSampler
from stream_explainer.training.labels import Labels, LabelSpan
from tests.node_factories import T, run_command
from tests.recording import RECORDING_DIRECTORY

SCHEMA = Schema((Metric("MemFree::meminfo", "gauge"),))
COLUMNS = ("MemTotal::meminfo", "MemFree::meminfo")


def build_memory_rows(node, seconds, total_memory):
    """Each row's MemFree is its time in seconds after `T`."""
    times_us = (T + np.array(seconds)) * SECOND_US
    values = np.c_[np.full(len(times_us), float(total_memory)), seconds]
    return Rows.build_for_node(node, COLUMNS, times_us, np.zeros_like(times_us), values, None)


def get_sampled_blocks(sampler, *nodes):
    return [block for batch in sampler.select_batches(nodes) for block in batch.parts]


def test_sampling_short_history_preserves_model(tmp_path, recording_model):
    directory = RECORDING_DIRECTORY / "train"
    run_command(
        "train", directory / "csv", "--labels", directory / "labels.csv", "-o", tmp_path / "model.sem"
    )
    [model] = read_models(tmp_path / "model.sem")
    assert model.schema == recording_model.schema
    np.testing.assert_equal(model.serialize_contents()[1], recording_model.serialize_contents()[1])


def test_sample_is_bounded_and_retains_rare_types_and_labels():
    fault = LabelSpan("n07", (T + 20_000) * SECOND_US, (T + 20_100) * SECOND_US, "leak")
    sampler = RowSampler(SCHEMA, Labels([fault]), max_windows=400)
    common_nodes = [f"n{number:02}" for number in range(40)]
    for hour in range(10):
        seconds = range(3600 * hour, 3600 * (hour + 1))
        for node in [*common_nodes, "rare"]:
            sampler.add_rows(build_memory_rows(node, seconds, 9000 if node == "rare" else 1000))
        sampler.flush_buffers()
    assert sampler.count_added_rows(["rare"]) == 36_000
    assert 5000 < sum(map(len, get_sampled_blocks(sampler, "rare"))) < 7000
    blocks = get_sampled_blocks(sampler, *common_nodes)
    assert 5000 < sum(map(len, blocks)) < 8000
    assert len({int(block.values[0, 1]) // 3600 for block in blocks}) >= 7
    sampled_seconds = {
        second for block in get_sampled_blocks(sampler, "n07") for second in block.values[:, 1]
    }
    assert set(range(19_955, 20_145)) <= sampled_seconds


@given(
    st.lists(
        st.tuples(st.floats(), st.integers(-500, 500), st.integers(UNKNOWN_JOB, 2**63 - 1)),
        min_size=1,
        max_size=40,
    ),
    st.randoms(),
)
def test_rows_round_trip_exactly_in_any_order(readings, random):
    sampler, blocks = RowSampler(SCHEMA, Labels()), []
    for index, (value, residual, job_code) in enumerate(readings):
        times_us, values = np.array([(T + 50 * index) * SECOND_US]), np.array([[1.0, value]])
        residuals = np.array([[0.0, residual]]) if residual else None
        blocks.append(Rows.build_for_node("n", COLUMNS, times_us, np.array([job_code]), values, residuals))
    for block in random.sample(blocks, len(blocks)):
        sampler.add_rows(block)
        if random.random() < 0.2:
            sampler.flush_buffers()
    sampler.flush_buffers()
    expected, actual = (
        Rows.concatenate_parts(blocks),
        Rows.concatenate_parts(get_sampled_blocks(sampler, "n")),
    )
    actual = actual.select_indices(actual.event_times_us.argsort())
    for name in ("event_times_us", "jobs", "values", "residuals"):
        np.testing.assert_equal(getattr(actual, name), getattr(expected, name))
