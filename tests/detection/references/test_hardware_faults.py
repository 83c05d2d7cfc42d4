"""Faults that show in one node's own readings."""

import numpy as np
import pytest

from stream_explainer.jobs.job_codes import UNKNOWN_JOB
from tests.detection.references.cluster_simulation import (
    BUSY_NODE,
    CPU_TEMPERATURES,
    FANS,
    GIB_IN_KB,
    INLET,
    POWER,
    TOTAL,
    USER,
    SimulatedCluster,
    count_episodes,
    get_nodes,
)

GPUS = [f"DCGM_FI_DEV_GPU_UTIL#{gpu}::prometheus" for gpu in (0, 1)]
XID, THROTTLE = "DCGM_FI_DEV_XID_ERRORS#0::prometheus", "DCGM_FI_DEV_CLOCK_THROTTLE_REASONS#0::prometheus"
GPU_NODE = dict.fromkeys(GPUS, (97, 1)) | {XID: (0, 0), THROTTLE: (4, 0)}


@pytest.mark.parametrize("job", [7, UNKNOWN_JOB])
@pytest.mark.parametrize(
    ("metric", "change", "rule", "kind"),
    [
        (FANS[1], -2500, "slow_fan", "node_devices"),
        (CPU_TEMPERATURES[1], 12, "hot_device", "node_history"),
        (INLET, 8, "warm_inlet", "node_history"),
        (TOTAL, -8 * GIB_IN_KB, "capacity_lost", "node_history"),
        (TOTAL, 8 * GIB_IN_KB, "capacity_added", "node_history"),
    ],
)
def test_hardware_fault_needs_no_peers(metric, change, rule, kind, job):
    cluster = SimulatedCluster(1, job=job)
    cluster[metric][0, 300:] += change
    anomalies = cluster.find_anomalies()
    assert (anomalies[0].names, anomalies[0].rule) == ([metric], rule)
    assert anomalies[0].counterfactual.evidence.distractor_kind == kind
    assert (count_episodes(anomalies, 15), anomalies[-1].end_step) == (1, 600)


def test_fan_that_rejoins_the_others_is_healthy():
    cluster = SimulatedCluster(1)
    cluster[FANS[0]][0, 200:400] += 4000
    assert cluster.find_anomalies() == []


def test_lost_memory_outlasts_the_job():
    cluster = SimulatedCluster(1)
    cluster[TOTAL][0, 200:] /= 2
    cluster.jobs[0, 400:] = 8
    assert count_episodes(cluster.find_anomalies(), 15) == 1


@pytest.mark.parametrize("changes", [{POWER: 80}, dict.fromkeys(FANS, -2500)], ids=["load", "fans"])
def test_heat_that_follows_load_or_fan_control_is_healthy(changes):
    cluster = SimulatedCluster(1)
    for metric, change in (changes | {CPU_TEMPERATURES[0]: 20, CPU_TEMPERATURES[1]: 9}).items():
        cluster[metric][0, 300:] += change
    assert cluster.find_anomalies() == []


def test_recovery_from_a_stall_is_no_overheating():
    cluster = SimulatedCluster(1, step_count=900)
    for metric, change in {USER: -775, POWER: -150, **dict.fromkeys(CPU_TEMPERATURES, -20)}.items():
        cluster[metric][0, 300:600] += change
    assert {anomaly.rule for anomaly in cluster.find_anomalies()} == {"stall"}


@pytest.mark.parametrize(
    ("metric", "value", "rule", "text"),
    [
        (GPUS[1], np.nan, "device_lost", "is no longer reported"),
        (XID, 48, "errors", "is 48"),
        (THROTTLE, 68, "throttle_flag", "is 68"),
    ],
)
def test_gpu_fault(metric, value, rule, text):
    cluster = SimulatedCluster(step_count=120, interval_seconds=15, metrics=GPU_NODE, job=UNKNOWN_JOB)
    cluster[metric][1, 80:] = value
    anomalies = cluster.find_anomalies()
    assert (get_nodes(anomalies), anomalies[0].rule, anomalies[-1].end_step) == ({1}, rule, 120)
    assert all(text in anomaly.summary for anomaly in anomalies)


def test_missing_exporter_is_no_lost_gpu():
    cluster = SimulatedCluster(1, metrics=GPU_NODE | BUSY_NODE)
    cluster.values[:, : len(GPU_NODE), 300:] = np.nan
    assert cluster.find_anomalies() == []


def test_one_increment_of_an_error_counter_is_raised():
    errors = "rx_errs#eth0::procnetdev2"
    cluster = SimulatedCluster(1, metrics=BUSY_NODE | {errors: (0, 0)})
    cluster[errors][0, 100] = 1
    assert [anomaly.end_step for anomaly in cluster.find_anomalies()] == [105, 120, 135]


@pytest.mark.parametrize(("reboot_count", "is_raised"), [(2, False), (5, True)])
def test_reboot_loop(reboot_count, is_raised):
    uptime = "uptime::system"
    cluster = SimulatedCluster(1, step_count=1200, metrics={uptime: (0, 0), POWER: BUSY_NODE[POWER]})
    cluster[uptime][0] = 1e5 + np.arange(1200)
    for step in range(300, 300 + 150 * reboot_count, 150):
        cluster[uptime][0, step:] = np.arange(1200 - step)
    anomalies = cluster.find_anomalies()
    assert count_episodes(anomalies, 15) == is_raised
    assert not is_raised or "after 5 reboots in a row" in anomalies[-1].summary


def test_frozen_readings_are_stale():
    cluster = SimulatedCluster(1, step_count=300, interval_seconds=60)
    cluster.values[..., 120:240] = cluster.values[..., 119:120]
    anomalies = cluster.find_anomalies()
    assert {anomaly.rule for anomaly in anomalies} == {"stale_readings"}
    assert [anomaly.end_step for anomaly in anomalies] == list(range(126, 241, 2))
