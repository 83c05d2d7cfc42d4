"""Leaks, and growth that is not one."""

import numpy as np
import pytest

from stream_explainer.jobs.job_codes import UNKNOWN_JOB
from tests.detection.references.cluster_simulation import (
    ANON,
    BUSY_NODE,
    CACHED,
    GIB_IN_KB,
    TOTAL,
    USER,
    SimulatedCluster,
    count_episodes,
    get_nodes,
)


def add_leak(series, onset, rate_per_step):
    series[..., onset:] += np.arange(series.shape[-1] - onset) * rate_per_step


@pytest.mark.parametrize("job", [7, UNKNOWN_JOB])
def test_slow_leak_gives_rate_and_time_left(job):
    cluster = SimulatedCluster(1, step_count=144, interval_seconds=300, job=job)
    add_leak(cluster[ANON], 48, 4 * GIB_IN_KB / 12)
    anomalies = cluster.find_anomalies()
    assert count_episodes(anomalies, 2) == 1 and anomalies[0].end_step < 48 + 30
    assert "rising by 4 GiB an hour, full in about 6.1 h; on this node" in anomalies[-1].summary


def test_summary_of_killed_leak_reports_a_rise():
    for end in range(420, 435, 3):
        cluster = SimulatedCluster(1)
        add_leak(cluster[ANON][:, :end], 300, GIB_IN_KB / 20)
        anomalies = cluster.find_anomalies()
        assert anomalies and all("rising" in anomaly.summary for anomaly in anomalies)
        assert anomalies[-1].end_step <= end + 15


def test_rank_that_leaks_from_the_start_is_found():
    cluster = SimulatedCluster(step_count=96, interval_seconds=300)
    add_leak(cluster[ANON][1], 0, 1.5 * GIB_IN_KB / 12)
    anomalies = cluster.find_anomalies()
    assert (get_nodes(anomalies), anomalies[-1].rule) == ({1}, "memory_growth")


@pytest.mark.parametrize("node_count", [1, 4])
def test_growth_of_whole_job_is_raised_when_exhaustion_is_near(node_count):
    cluster = SimulatedCluster(node_count, step_count=156, interval_seconds=300)
    add_leak(cluster[ANON], 0, 4 * GIB_IN_KB / 12)  # full after 14 hours
    anomalies = cluster.find_anomalies()
    assert len(get_nodes(anomalies)) == node_count
    assert anomalies[0].end_step == pytest.approx(8 * 12, abs=4)


def test_sawtooth_raises_only_its_first_cycle():
    cluster = SimulatedCluster(1, step_count=600, interval_seconds=60)
    cluster[ANON][0] += np.arange(600) % 40 * GIB_IN_KB
    assert all(anomaly.end_step <= 42 for anomaly in cluster.find_anomalies())


def test_available_memory_stands_in_for_anonymous_memory():
    available = "MemAvailable::meminfo"
    cluster = SimulatedCluster(1, metrics={available: (50 * GIB_IN_KB, 2000), TOTAL: BUSY_NODE[TOTAL]})
    add_leak(cluster[available], 300, -GIB_IN_KB / 20)
    assert (
        "MemAvailable is 35 GiB and falling by 3 GiB a minute, full in about 12 min"
        in cluster.find_anomalies()[-1].summary
    )


def test_filling_page_cache_is_healthy():
    free = "MemFree::meminfo"
    cluster = SimulatedCluster(1, metrics=BUSY_NODE | {free: (50 * GIB_IN_KB, 2000)})
    add_leak(cluster[CACHED], 200, GIB_IN_KB / 10)
    add_leak(cluster[free], 200, -GIB_IN_KB / 10)
    assert cluster.find_anomalies() == []


def test_program_start_without_job_ids_is_no_leak():
    cluster = SimulatedCluster(1, job=UNKNOWN_JOB)
    cluster[USER][:, :270] = 2
    add_leak(cluster[ANON], 270, GIB_IN_KB / 10)
    cluster[ANON][:, 390:] = cluster[ANON][:, 389:390]
    assert "memory_growth" not in {anomaly.rule for anomaly in cluster.find_anomalies()}


@pytest.mark.parametrize(("onset", "end", "is_raised"), [(100, 220, True), (10, 130, False)])
def test_early_ramp_is_raised_only_if_it_outlasts_the_startup(onset, end, is_raised):
    cluster = SimulatedCluster(1, step_count=300)
    add_leak(cluster[ANON], onset, GIB_IN_KB / 10)
    cluster[ANON][:, end:] = cluster[ANON][:, end - 1 : end]
    assert count_episodes(cluster.find_anomalies(), 15) == is_raised
