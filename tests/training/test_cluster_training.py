"""Training on several node types, and the routing of nodes to the resulting models."""

import json
from dataclasses import replace

import pytest

from stream_explainer.detection.model_bundle import read_models
from stream_explainer.errors import UserError
from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.events import Event
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.runtime.config import ModelEntry
from stream_explainer.runtime.files.source import FileSource
from stream_explainer.runtime.model_loader import load_models
from stream_explainer.telemetry.batch import Batch
from stream_explainer.telemetry.input_config import InputConfig
from tests.node_factories import (
    SyntheticNode,
    T,
    get_training_report,
    replay_events,
    replay_opened_events,
    run_command,
    write_labels,
    write_node_files,
)

SMALL, LARGE = SyntheticNode("cn1"), SyntheticNode("large1", cores=256, memory_gib=512)
GPU = SyntheticNode("gpu1", samplers=("meminfo", "procstat", "dcgm"))
TEST_SECONDS = range(3000, 3300)
CPU_HOGS = ((150, 240, 0), (450, 540, 1), (720, 810, 2))


def derive_test_node(node, name, **changes):
    """Return a copy of `node` named `name`, with data after the training period."""
    return replace(node, name=name, **{"seconds": TEST_SECONDS} | changes)


@pytest.fixture(scope="module")
def training_result(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    cpu_nodes = [
        replace(SMALL, cpu_hogs=CPU_HOGS),
        replace(SMALL, name="cn2"),
        replace(SMALL, name="cn3", extra_column="Zswap"),
    ]
    history = write_node_files(
        directory / "history", *cpu_nodes, GPU, replace(GPU, name="gpu2"), replace(LARGE, cpu_hogs=CPU_HOGS)
    )
    spans = [(node, start, end, "hog") for node in ("cn1", "large1") for start, end, _ in CPU_HOGS]
    path = directory / "model.sem"
    return path, get_training_report(
        history, "--labels", write_labels(directory / "labels.csv", *spans), "-o", path
    )


@pytest.fixture(scope="module")
def cluster_model_path(training_result):
    return training_result[0]


def route_nodes(entries, directory, one_block_at_a_time=False):
    """Replay `directory`, and return each node's model index, the events and the unclassified nodes."""
    assignments = load_models(entries)
    pipeline, model_indices, events = Pipeline(assignments, InputConfig(), IncidentConfig()), {}, []
    batches = list(FileSource([directory]))
    if one_block_at_a_time:
        parts = sorted((part for batch in batches for part in batch.parts), key=lambda part: part.columns[-1])
        batches = [
            Batch([rows], second * 10**6)
            for second in range(T + TEST_SECONDS.start, T + TEST_SECONDS.stop)
            for part in parts
            if len(rows := part.select_indices((part.event_times_us // 10**6 == second).nonzero()[0]))
        ] + [Batch([], batches[-1].watermark_us, final=True)]
    for output in (output for batch in batches for output in pipeline.process_batch(batch)):
        if isinstance(output, ClassifiedWindows):
            model_index = [assignment.model for assignment in assignments].index(output.model)
            assert all(
                model_indices.setdefault(node, model_index) == model_index for node in output.windows.nodes
            )
        elif isinstance(output, Event):
            events.append(output)
    return model_indices, events, pipeline.coverage.unclassified


def test_model_and_report_per_node_type(training_result):
    cluster_model_path, report = training_result
    models = read_models(cluster_model_path)
    assert [sorted(model.header.node_type.nodes) for model in models] == [
        ["cn1", "cn2", "cn3"],
        ["gpu1", "gpu2"],
        ["large1"],
    ]
    assert [model.header.detector for model in models] == ["diagnoser", "novelty", "diagnoser"]
    assert "Node type 3 256 cores, 512 GiB" in report
    assert "Node type 1: cn[1-3]" in report
    assert all(f"version {model.version}" in report for model in models)
    assert "keep to 2.5 unknown" in report  # a type with half of the nodes has half of the budget


@pytest.mark.parametrize("one_block_at_a_time", [False, True])
def test_new_nodes_are_routed_by_type(cluster_model_path, tmp_path, one_block_at_a_time):
    write_node_files(
        tmp_path,
        derive_test_node(SMALL, "new-cpu"),
        derive_test_node(GPU, "new-gpu"),
        derive_test_node(LARGE, "new-large", seconds=TEST_SECONDS[:290]),
        derive_test_node(SMALL, "new-kernel", extra_column="Balloon"),
        derive_test_node(SMALL, "no-procstat", samplers=("meminfo",)),
        derive_test_node(SMALL, "gpu2"),  # its GPU sampler is down
        derive_test_node(SMALL, "other-type", memory_gib=64),
    )
    model_indices, events, unclassified = route_nodes(
        [ModelEntry(path=cluster_model_path)], tmp_path, one_block_at_a_time
    )
    assert model_indices == {
        "new-cpu": 0,
        "new-kernel": 0,
        "no-procstat": 0,
        "new-gpu": 1,
        "gpu2": 1,
        "new-large": 2,
    }
    assert unclassified["other-type"] == "no_model"
    assert events == []  # no timeout from a model that a node was assigned to only temporarily


def test_model_is_independent_of_core_index_and_count(cluster_model_path, tmp_path):
    write_node_files(
        tmp_path,
        *(derive_test_node(LARGE, f"core{core}", cpu_hogs=((3100, 3200, core),)) for core in (0, 131, 255)),
    )
    events = replay_opened_events(tmp_path, "--model", cluster_model_path)
    assert [event["label"] for event in events] == ["hog"] * 3
    assert {event["explanation"]["metrics"][0]["name"] for event in events} == {"per_core_user.max::procstat"}
    small, _, large = read_models(cluster_model_path)
    assert len(large.schema.metrics) <= len(small.schema.metrics)


def test_timeout_of_one_type_is_not_a_feed_gap(cluster_model_path, tmp_path):
    write_node_files(
        tmp_path,
        derive_test_node(SMALL, "cn1", cpu_hogs=((3030, 3300, 0),)),
        derive_test_node(GPU, "gpu1", seconds=TEST_SECONDS[:90]),
    )
    write_node_files(
        tmp_path,
        derive_test_node(GPU, "gpu1", seconds=TEST_SECONDS[200:]),
        derive_test_node(GPU, "gpu1", seconds=range(4000, 4060)),
    )
    events = replay_events(tmp_path, "--model", cluster_model_path)
    assert sorted((event["node"], event["label"], event["reason"] or "") for event in events) == [
        ("cn1", "hog", ""),
        ("cn1", "hog", "no_data"),
        ("gpu1", "silent", ""),
        ("gpu1", "silent", "recovered"),
    ]


def test_node_pattern_selects_file_and_overrides_type(cluster_model_path, tmp_path):
    single_path = tmp_path / "single.sem"
    read_models(cluster_model_path)[0].save(single_path)
    data = write_node_files(
        tmp_path / "data",
        derive_test_node(SMALL, "cn007", memory_gib=64),
        derive_test_node(GPU, "g1"),
        derive_test_node(SMALL, "g2", memory_gib=64),
        derive_test_node(SMALL, "x"),
    )
    entries = [
        ModelEntry(path=single_path, nodes="cn[001-512]"),
        ModelEntry(path=cluster_model_path, nodes="g*"),
    ]
    model_indices, _, unclassified = route_nodes(entries, data)
    assert model_indices == {"cn007": 0, "g1": 2}
    assert unclassified["g2"] == unclassified["x"] == "no_model"
    model_indices, _, unclassified = route_nodes([ModelEntry(path=single_path)], data)
    assert model_indices == {"g1": 0, "x": 0}
    assert unclassified["cn007"] == "no_model"


def test_untrainable_type_is_reported_and_skipped(tmp_path):
    history = write_node_files(tmp_path / "history", SMALL, replace(LARGE, seconds=range(20)))
    assert "No model: No node has 45 s" in get_training_report(history, "-o", tmp_path / "model.sem")
    assert len(read_models(tmp_path / "model.sem")) == 1
    predictions, log = run_command("replay", history, "--model", tmp_path / "model.sem", "--verdicts")
    assert {json.loads(line)["node"] for line in predictions.splitlines()} == {"cn1"}
    assert "large1 had no prediction: no_model" in log


def test_time_range_applies_to_files(tmp_path):
    history = write_node_files(tmp_path / "history", SMALL)
    assert "Windows 38" in get_training_report(
        history, "--from", T, "--to", T + 600, "-o", tmp_path / "model.sem"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--from", "soon"], "--from: 'soon' is not a time"),
        (["--from", "1d", "--to", "7d"], "--to 7d is not after --from 1d"),
        (["--to", "2001-01-01"], "No usable row lies in that time"),
        (["--detector", "diagnoser"], "Give --labels"),
        (["--feedback", "nowhere"], "nowhere does not exist"),
    ],
)
def test_invalid_options_are_rejected(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        run_command(
            "train",
            write_node_files(tmp_path / "history", replace(SMALL, seconds=range(90))),
            *options,
            "-o",
            tmp_path / "m",
        )
    assert not (tmp_path / "m").exists()
