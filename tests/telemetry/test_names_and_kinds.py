import json

import numpy as np
import pytest

from stream_explainer.detection.custom_model import CustomModelAdapter, SiteModel, WindowSet
from stream_explainer.errors import UserError
from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.events import Event, encode_event
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.telemetry.catalog.config import MetricsConfig
from stream_explainer.telemetry.catalog.metric_kinds import infer_metric_kind
from stream_explainer.telemetry.name_resolution import MetricMatcher, rename_columns
from stream_explainer.telemetry.schema_inference import infer_schema
from tests.recording import (
    CAPTURE,
    copy_as_node,
    merge_by_timestamp,
    read_capture,
    replay_events,
    write_capture,
)
from tests.telemetry.messages.message_writers import (
    WRITERS,
    LdmsSample,
    T,
    build_batch,
    build_input_config,
    build_windows,
)

PUNCTUATED_NAMES = ["Active(anon)", "Active_anon_", "ports.tx_octets", "tx_octets#ib0"]


class HighMeanClassifier:
    classes_ = ("healthy", "high")

    def predict_proba(self, windows):
        return np.eye(2)[(windows.mean(axis=2) > 5).any(axis=1).astype(int)]


@pytest.mark.parametrize("name", sorted(WRITERS.keys() - {"ldms-avro"}))
def test_punctuation_in_metric_names(name):
    names = [f"{metric}::s" for metric in PUNCTUATED_NAMES]
    model = CustomModelAdapter(
        SiteModel(HighMeanClassifier(), WindowSet(np.zeros((2, 4, 45)), ["healthy"] * 2, names))
    )
    samples = [
        LdmsSample("s", T + second, dict(zip(PUNCTUATED_NAMES, (10, 20, 30, 40), strict=True)))
        for second in range(60)
    ]
    outputs = Pipeline([ModelAssignment(model)], build_input_config(name), IncidentConfig()).process_batch(
        build_batch(WRITERS[name](samples))
    )
    (event,) = (json.loads(encode_event(output)) for output in outputs if isinstance(output, Event))
    explained = {metric["name"]: metric["observed"][0] for metric in event["explanation"]["metrics"]}
    assert explained == dict(zip(names, (10, 20, 30, 40), strict=True))


@pytest.mark.parametrize(("trained_on", "run_on"), [("ldms-avro", "ldms-json"), ("ldms-json", "ldms-avro")])
def test_avro_names_match_in_both_directions(trained_on, run_on):
    values = {"Active(anon)": 1, "ports.tx_octets": 2, "tx_octets#ib0": 3, "SAMPLE_x (B/s)": 4}
    samples = [LdmsSample("fabric", T + second, values) for second in range(45)]
    schema = infer_schema([build_batch(WRITERS[trained_on](samples))], build_input_config(trained_on)).schema
    window = build_windows([build_batch(WRITERS[run_on](samples))], schema, build_input_config(run_on))[0]
    assert window[:, 0].tolist() == [1, 4, 2, 3]


@pytest.mark.parametrize(
    ("metrics", "columns", "expected"),
    [
        (["a_b::s"], ["a.b::s", "a_b::s"], {1: "a_b::s"}),
        (["a_b::s"], ["a.b::s", "a#b::s"], {}),
        (["a.b::s", "a#b::s"], ["a_b::s"], {}),
        (["a.b::s"], ["a#b::s"], {}),
        (["a.b::s"], ["a_b::t"], {}),
        (["MemFree::meminfo"], ["MEMFREE::MEMINFO"], {0: "MemFree::meminfo"}),
    ],
)
def test_ambiguous_names_do_not_match(metrics, columns, expected):
    assert MetricMatcher(metrics).match_columns(columns) == expected


def test_rename_keeps_existing_metric():
    assert rename_columns(["old::s", "new::s"], {"old": "new"}) == ("", "new::s")
    assert rename_columns(["a::s", "b::s"], {"a": "b", "b": "a"}) == ("b::s", "a::s")
    assert rename_columns(["a::procstat2", "a::s"], {"*::procstat2": "*::procstat"}) == (
        "a::procstat",
        "a::s",
    )


@pytest.mark.parametrize("sent_samplers", ["meminfo", "loadavg|meminfo|procstat"])
def test_missing_sampler(recording_model, tmp_path, sent_samplers):
    records = read_capture(0, 300)
    partial_records = [
        record for record in copy_as_node(records, 2) if record["topic"].partition("_")[0] in sent_samplers
    ]
    events = replay_events(
        recording_model, write_capture(tmp_path / "both", merge_by_timestamp(records, partial_records))
    )
    single_node_events = replay_events(recording_model, write_capture(tmp_path / "one", records))
    assert single_node_events == [event for event in events if event["node"] == "node01"]
    opened = next(event for event in events if event["node"] == "node02")
    assert (opened["state"], opened["label"]) == ("opened", "memleak")
    assert opened["missing"]
    assert all(name.rpartition("::")[2] not in sent_samplers for name in opened["missing"])
    assert all(
        metric["name"].rpartition("::")[2] in sent_samplers for metric in opened["explanation"]["metrics"]
    )


def test_node_without_known_metrics_is_unclassified(recording_model):
    samples = [LdmsSample("meminfo", T + second, {"Unheard_of": 1}) for second in range(120)]
    pipeline = Pipeline([ModelAssignment(recording_model)], build_input_config(), IncidentConfig())
    outputs = list(pipeline.process_batch(build_batch(WRITERS["ldms-json"](samples))))
    assert not any(isinstance(output, ClassifiedWindows) for output in outputs)
    assert list(pipeline.coverage.unclassified) == ["node01"]


def test_rename_restores_events_after_upgrade(recording_model, tmp_path):
    upgraded = [record | {"value": record["value"].replace('"Mem', '"mem.v2.')} for record in read_capture()]
    input_config = build_input_config(rename={"mem.v2.*::meminfo": "Mem*"})
    events = replay_events(
        recording_model, write_capture(tmp_path / "new", upgraded), input_config=input_config
    )
    assert events == replay_events(recording_model, CAPTURE)


COUNTERS = """pgfault::vmstat nr_dirtied::vmstat nr_foll_pin_acquired::vmstat user::procstat ctxt::procstat2
    sect_read#sda::procdiskstats read_bytes.sum#fs::lustre_client time_user#cpu0::cpu bytes_recv#eth0::net
    reads#sda::diskio in::swap context_switches::kernel pgfault::kernel_vmstat node_vmstat_pgfault::metrics
    node_cpu_seconds_total#user.cpu0::metrics node_vmstat_nr_dirtied::metrics
    node_netstat_Tcp_InSegs::metrics symbol_error#mlx5_0.1::ibmad open#fs::lustre_client_1 mc0_ce_count::edac
    tcp_retranssegs#all::net DCGM_FI_DEV_PCIE_REPLAY_COUNTER#0::metrics sect_read_sda::procdiskstats
    requests_total::metrics"""
GAUGES = """MemFree::meminfo nr_dirty::vmstat workingset_nodes::vmstat procs_running::procstat
    load1min::loadavg per_core_cpu_enabled3::procstat sect_read.rate#sda::procdiskstats
    ib_port_xmit_data_rate_mlx::sysclassib
    ios_in_progress#sda::procdiskstats usage_user#cpu0::cpu used::mem swap_total::mem load1::system
    node_memory_MemFree_bytes::metrics node_load1::metrics node_vmstat_nr_dirty::metrics
    memory_rss::procstat memory_used::table mem_total::table DCGM_FI_DEV_XID_ERRORS#0::metrics"""


def test_catalog_kind_overrides_readings():
    assert [name for name in COUNTERS.split() if infer_metric_kind(name, 0, 0, {}) != "counter"] == []
    assert [name for name in GAUGES.split() if infer_metric_kind(name, 500, 0, {}) != "gauge"] == []


def test_kind_inference_precedence():
    samples = [
        LdmsSample(
            sampler,
            T + step,
            {"energy": step % 150 * 9, "watts": step % 7, "set": step, "uptime": step, "user": step % 2},
        )
        for step in range(200)
        for sampler in ("power", "procstat")
    ]
    inferred = infer_schema(
        [build_batch(WRITERS["ldms-json"](samples))], build_input_config(kinds={"set::*": "gauge"})
    )
    counters = {metric.name for metric in inferred.schema.metrics if metric.kind == "counter"}
    assert counters == {"energy::power", "energy::procstat", "watts::procstat"}
    assert set(inferred.dropped) == {"uptime::power", "uptime::procstat"}


def test_inference_tracks_nodes_across_batches():
    seconds = (
        [LdmsSample("s", T + 10 * step, {"x": step}, node) for node in range(50)] for step in range(12)
    )
    schema = infer_schema(
        [build_batch(WRITERS["ldms-json"](second)) for second in seconds], build_input_config()
    ).schema
    assert (schema.interval_us, schema.metrics[0].kind) == (10**7, "counter")


def test_job_sampler_does_not_affect_time_grid():
    samples = [LdmsSample("meminfo", T + second, {"MemFree": second}) for second in range(60)]
    samples += [LdmsSample("slurm2", T + 600 * index, {"job_state": index}) for index in range(4)]
    inferred = infer_schema([build_batch(WRITERS["ldms-json"](samples))], build_input_config())
    assert (inferred.schema.length, inferred.schema.periods) == (45, {})
    assert inferred.dropped == {"job_state::slurm2": "job context"}


def test_excluding_every_metric_is_an_error():
    samples = [LdmsSample("meminfo", T + second, {"MemFree": second}) for second in range(5)]
    input_config = build_input_config(metrics=MetricsConfig(exclude=("*",)))
    with pytest.raises(UserError, match=r"metrics\.exclude"):
        infer_schema([build_batch(WRITERS["ldms-json"](samples))], input_config)
