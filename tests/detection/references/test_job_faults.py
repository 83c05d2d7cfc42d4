"""Faults and ordinary behaviour of jobs."""

import pytest

from stream_explainer.jobs.job_codes import NO_JOB, UNKNOWN_JOB, encode_job_id
from tests.detection.references.cluster_simulation import (
    ANON,
    CACHED,
    FANS,
    FORKS,
    GIB_IN_KB,
    IOWAIT,
    POWER,
    RECEIVED,
    RUNNING,
    SENT,
    TOTAL,
    USER,
    WRITES,
    SimulatedCluster,
    count_episodes,
    get_nodes,
)


@pytest.mark.parametrize("interval_seconds", [1, 15, 300])
@pytest.mark.parametrize(
    ("metric", "change", "rule"),
    [
        (USER, -770, "stall"),
        (RUNNING, 3, "extra_work"),
        (FORKS, 20, "process_churn"),
        (IOWAIT, 60, "io_wait"),
        (ANON, 8 * GIB_IN_KB, "memory_step"),
        (SENT, 5e6, "network_traffic"),
        (WRITES, 5000, "disk_activity"),
        (POWER, -50, "low_power"),
    ],
)
def test_outlier_is_explained_by_its_peers(metric, change, rule, interval_seconds):
    cluster = SimulatedCluster(
        step_count=500 if interval_seconds == 1 else 90, interval_seconds=interval_seconds
    )
    hop = cluster.schema.hop
    onset, end = 20 * hop, 28 * hop
    cluster[metric][2, onset:end] += change
    anomalies = cluster.find_anomalies()
    first = anomalies[0]
    assert (get_nodes(anomalies), first.names, first.rule) == ({2}, [metric], rule)
    assert onset < first.end_step <= onset + 3 * hop
    assert end <= anomalies[-1].end_step <= end + 2 * hop
    assert count_episodes(anomalies, hop) == 1
    assert "on the other 3 nodes of its job the median is" in first.summary


@pytest.mark.parametrize("node_count", [1, 2, 3, 64])
@pytest.mark.parametrize("job", [7, NO_JOB, UNKNOWN_JOB])
def test_steady_cluster_is_healthy(node_count, job):
    assert SimulatedCluster(node_count, job=job).find_anomalies() == []


@pytest.mark.parametrize("node_count", [1, 4])
def test_phase_of_whole_job_is_healthy(node_count):
    cluster = SimulatedCluster(node_count)
    for metric, change in {USER: -300, ANON: 9 * GIB_IN_KB, SENT: 9e6, WRITES: 9000, POWER: -60}.items():
        cluster[metric][:, 300:] += change
    assert cluster.find_anomalies() == []


def test_first_rank_may_differ_from_the_start():
    cluster = SimulatedCluster()
    cluster[USER][0, 80:] = 5
    cluster[ANON][0] *= 2
    cluster[WRITES][0] += 9000
    assert cluster.find_anomalies() == []


@pytest.mark.parametrize(("metric", "change"), [(ANON, 40 * GIB_IN_KB), (IOWAIT, 80)])
def test_harmful_deviation_counts_from_the_start(metric, change):
    cluster = SimulatedCluster()
    cluster[metric][1] += change
    anomalies = cluster.find_anomalies()
    assert (get_nodes(anomalies), anomalies[0].names, anomalies[-1].end_step) == ({1}, [metric], 600)


@pytest.mark.parametrize(
    ("metric", "change", "expected_nodes"),
    [(CACHED, 0, {0, 1, 2, 3}), (WRITES, 1e5, set()), (ANON, -7 * GIB_IN_KB, set())],
    ids=["hang", "checkpoint", "exit"],
)
def test_idle_job_is_stalled_unless_it_writes_or_has_exited(metric, change, expected_nodes):
    cluster = SimulatedCluster()
    cluster[USER][:, 300:] = 1
    cluster[metric][:, 300:] += change
    anomalies = cluster.find_anomalies()
    assert get_nodes(anomalies) == expected_nodes
    assert all(anomaly.counterfactual.evidence.distractor_kind == "node_history" for anomaly in anomalies)


def test_traffic_within_the_job_is_healthy():
    cluster = SimulatedCluster()
    cluster[SENT][2, 300:400] += 5e6
    cluster[RECEIVED][0, 300:400] += 5e6
    assert cluster.find_anomalies() == []


def test_new_job_starts_new_baselines():
    cluster = SimulatedCluster()
    cluster.jobs[2, 300:] = encode_job_id("4119_3")
    cluster[USER][2, 300:] = 2
    assert cluster.find_anomalies() == []


def test_harmless_change_becomes_baseline_and_harmful_state_does_not():
    cluster = SimulatedCluster(6, step_count=600, interval_seconds=60)
    cluster[WRITES][1, 100:] += 5000
    cluster[USER][2, 100:] = 1
    last_steps = {anomaly.node: anomaly.end_step for anomaly in cluster.find_anomalies()}
    assert last_steps == {1: pytest.approx(220, abs=6), 2: 600}


def test_second_fault_shows_through_the_first():
    cluster = SimulatedCluster()
    cluster[RUNNING][2, 250:] += 3
    cluster[FANS[0]][2, 450:] -= 3000
    anomalies = cluster.find_anomalies()
    assert (anomalies[0].names, anomalies[-1].names) == ([RUNNING], [FANS[0], RUNNING])


@pytest.mark.parametrize(("later_job", "expected_nodes"), [(NO_JOB, {0}), (UNKNOWN_JOB, set())])
def test_work_without_a_job_needs_a_known_absence(later_job, expected_nodes):
    cluster = SimulatedCluster()
    cluster.jobs[:2, 200:] = later_job
    cluster[USER][1, 200:] = 1
    assert get_nodes(cluster.find_anomalies()) == expected_nodes


def test_idle_nodes_of_another_type_are_no_peers():
    cluster = SimulatedCluster(8, job=NO_JOB)
    cluster.jobs[7] = 7
    cluster[TOTAL][3:] *= 4
    cluster[ANON][3:] *= 4
    cluster[ANON][0, 300:] += 8 * GIB_IN_KB
    assert get_nodes(cluster.find_anomalies()) == {0}


@pytest.mark.parametrize("lag", [0, 1, 2])
def test_late_node_keeps_its_peers(lag):
    cluster = SimulatedCluster()
    cluster[WRITES][:, 240:] += 5000  # the application
    cluster[WRITES][3, 420:] += 50_000
    groups = cluster.build_groups()
    arrivals = [(index, group[:3]) for index, group in enumerate(groups)]
    arrivals += [(index + lag + 0.5, group[3:]) for index, group in enumerate(groups)]
    anomalies = cluster.find_anomalies([group for _, group in sorted(arrivals, key=lambda pair: pair[0])])
    assert [(anomaly.node, anomaly.end_step) for anomaly in anomalies] == [
        (3, end) for end in range(450, 601, 15)
    ]
