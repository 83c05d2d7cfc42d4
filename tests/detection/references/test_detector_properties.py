"""Seeded properties of the detector and its explainer, and its handling of bad input."""

from dataclasses import replace

import numpy as np
import pytest

from stream_explainer.detection.predictions import UNCLASSIFIED
from stream_explainer.detection.references.detector import ReferenceDetector
from stream_explainer.explain.window_explainer import create_explainer
from stream_explainer.jobs.job_codes import NO_JOB, UNKNOWN_JOB, encode_job_id
from tests.detection.references.cluster_simulation import (
    ANON,
    BUSY_NODE,
    CACHED,
    GIB_IN_KB,
    POWER,
    RUNNING,
    USER,
    WRITES,
    SimulatedCluster,
    get_nodes,
)


def build_random_cluster(seed):
    """Return 12 nodes in changing jobs, with 14 random faults, glitches and gaps."""
    rng = np.random.default_rng(seed)
    cluster = SimulatedCluster(12, 120, 60, BUSY_NODE | {"widgets::table": (50, 2)}, seed=seed)
    cluster.jobs[5:8], cluster.jobs[8], cluster.jobs[9:] = encode_job_id("41_3"), 9, UNKNOWN_JOB
    idle_steps = rng.integers(12), slice(rng.integers(120), None)
    cluster.jobs[idle_steps], cluster[USER][idle_steps] = NO_JOB, 1
    for factor in rng.choice([0, 0.6, 1.5, 30, np.nan], 14):
        node, metric, start = (
            rng.integers(12),
            rng.integers(len(cluster.schema.metrics)),
            rng.integers(20, 110),
        )
        cluster.values[node, metric, start : start + rng.integers(1, 40)] *= factor
    cluster[ANON][rng.integers(12), 60:] += np.arange(60) * GIB_IN_KB / 2
    return cluster


def compute_scores(detector, groups):
    return np.array([detector.classify_windows(group).features for group in groups])


@pytest.mark.parametrize("seed", range(2))
def test_restart_at_any_window_changes_nothing(seed):
    cluster = build_random_cluster(seed)
    expected, restarted = ReferenceDetector(cluster.schema), ReferenceDetector(cluster.schema)
    for group in cluster.build_groups():
        snapshot, restarted = restarted.create_snapshot(), ReferenceDetector(cluster.schema)
        restarted.restore_snapshot(snapshot)
        for part in (group[1:], group[:1]):
            assert np.array_equal(compute_scores(restarted, [part]), compute_scores(expected, [part]))
    assert restarted.create_snapshot() == expected.create_snapshot()


@pytest.mark.parametrize("seed", range(2))
def test_order_of_nodes_and_metrics_changes_nothing(seed):
    cluster, rng = build_random_cluster(seed), np.random.default_rng(seed)
    rows, columns = rng.permutation(12), rng.permutation(len(cluster.schema.metrics))
    detector, shuffled = (
        ReferenceDetector(cluster.schema),
        ReferenceDetector(cluster.schema.select_metrics(columns)),
    )
    for group in cluster.build_groups():
        actual = shuffled.classify_windows(replace(group, values=group.values[:, columns])[rows])
        np.testing.assert_allclose(
            actual.probabilities, detector.classify_windows(group).probabilities[rows], atol=1e-4
        )


@pytest.mark.parametrize("seed", [1, 4, 6])
def test_swapped_window_is_healthy_to_a_copy_of_the_detector(seed):
    cluster = build_random_cluster(seed)
    detector = ReferenceDetector(cluster.schema)
    explainer, explained_count = create_explainer(detector, 10, 1.0), 0
    for group in cluster.build_groups():
        snapshot = detector.create_snapshot()
        predictions = detector.classify_windows(group)
        for row in np.flatnonzero(predictions.label > 0)[:2]:
            result = explainer.explain_window(group, predictions, row)
            assert result.flipped
            assert result.probability_before == predictions.probabilities[row, 0] < 0.5
            assert result.probability_before + sum(result.gains) == pytest.approx(result.probability_after)
            swapped, copy = group.values.copy(), ReferenceDetector(cluster.schema)
            swapped[row, result.indices] = result.distractor.values[0, result.indices]
            copy.restore_snapshot(snapshot)
            assert copy.classify_windows(replace(group, values=swapped)).label[row] == 0
            explained_count += 1
    assert explained_count > 10


def test_history_distractor_is_the_window_that_it_names():
    cluster = SimulatedCluster(1)
    cluster[USER][0, 300:] = 1
    distractor = cluster.find_anomalies()[-1].counterfactual.distractor
    original = next(
        group for group in cluster.build_groups() if group.starts_us[0] == distractor.starts_us[0]
    )
    series = original.values[0, 0]
    np.testing.assert_allclose(distractor.values[0, 0], series, atol=np.ptp(series) / 255)


def test_swap_that_uncovers_another_metric_takes_both():
    cluster = SimulatedCluster()
    cluster[USER][1, 300:], cluster[POWER][1, 300:] = 1, 120
    assert cluster.find_anomalies()[1].names == [USER, POWER]


def test_max_metrics_limits_the_swap():
    cluster = SimulatedCluster(step_count=360)
    cluster[WRITES][1, 300:] += 5000
    cluster[RUNNING][1, 300:] += 5
    detector, groups = ReferenceDetector(cluster.schema), cluster.build_groups()
    predictions = [detector.classify_windows(group) for group in groups][-1]
    explainer = create_explainer(detector, 1, 1.0)
    result = explainer.explain_window(groups[-1], predictions, 1)
    assert (result.indices, result.flipped) == ((cluster.schema.names.index(WRITES),), False)
    assert explainer.explain_window(groups[-1], predictions, 0) == "not_anomalous"


def test_snapshots_of_two_shards_merge_under_a_wider_schema():
    cluster = SimulatedCluster(8)
    cluster.jobs[4:] = 8
    cluster[WRITES][[1, 6], 330:] += 5000
    groups, merged = cluster.build_groups(), ReferenceDetector(cluster.schema)
    columns = np.arange(len(BUSY_NODE))[:1:-1]
    for rows in (slice(4), slice(4, 8)):
        shard = ReferenceDetector(cluster.schema.select_metrics(columns))
        compute_scores(
            shard, [replace(group, values=group.values[:, columns])[rows] for group in groups[:20]]
        )
        merged.restore_snapshot(shard.create_snapshot())
    anomalies = cluster.find_anomalies(groups[20:], merged)
    assert (get_nodes(anomalies), anomalies[0].end_step) == ({1, 6}, 360)


@pytest.mark.parametrize("job", [7, UNKNOWN_JOB])
@pytest.mark.parametrize("pattern", ["widget{}::table", "tx_bytes#eth{}::procnetdev2"])
def test_snapshot_is_within_8_kib_a_node(pattern, job):
    scales = 10 ** np.random.default_rng(0).uniform(0, 6, 420)
    metrics = {pattern.format(index): (scale, scale / 10) for index, scale in enumerate(scales)}
    cluster = SimulatedCluster(16, metrics=metrics, job=job)
    cluster.values *= np.random.default_rng(1).uniform(0.5, 2, (16, 420, 1))
    detector = ReferenceDetector(cluster.schema)
    compute_scores(detector, cluster.build_groups())
    assert len(detector.metrics) == 420
    assert len(detector.create_snapshot()) <= 16 * 8192


def test_state_is_flat_while_nodes_come_and_go():
    cluster = SimulatedCluster(4, step_count=3 * 288, interval_seconds=300)
    detector, sizes = ReferenceDetector(cluster.schema), []
    for index, group in enumerate(cluster.build_groups()):
        detector.classify_windows(
            replace(group, nodes=group.nodes + f"-{index // 12}", jobs=group.jobs + index // 12)
        )
        sizes.append(detector.node_count)
    assert max(sizes[288:]) == max(sizes[144:288]) <= 14 * 4


def test_gap_in_the_whole_feed_evicts_nothing():
    cluster = SimulatedCluster(step_count=90)
    detector, groups = ReferenceDetector(cluster.schema), cluster.build_groups()
    compute_scores(detector, groups)
    detector.classify_windows(replace(groups[0], starts_us=groups[0].starts_us + 10**12)[:1])
    assert detector.node_count == 4


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(2))
def test_extreme_values_give_finite_probabilities(seed):
    cluster, rng = build_random_cluster(seed), np.random.default_rng(seed)
    is_extreme = rng.random(cluster.values.shape) < 0.05
    cluster.values[is_extreme] = rng.choice([3e38, -3e38, 1e-44, 0], is_extreme.sum())
    detector = ReferenceDetector(cluster.schema)
    explainer = create_explainer(detector, 10, 1.0)
    for group in cluster.build_groups():
        predictions = detector.classify_windows(group)
        assert np.isfinite(predictions.probabilities).all()
        explainer.explain_window(group, predictions, 0)


def test_only_metrics_that_a_node_has_had_are_missing():
    cluster = SimulatedCluster(3, step_count=300)
    cluster[POWER][0], cluster[POWER][1, 250:], cluster.values[2, :, 250:] = np.nan, np.nan, np.nan
    detector = ReferenceDetector(cluster.schema)
    predictions = [detector.classify_windows(group) for group in cluster.build_groups()][-1]
    assert predictions.missing[:2].sum(axis=1).tolist() == [0, 1]
    assert predictions.label.tolist() == [0, 0, UNCLASSIFIED]


def test_schema_with_no_scored_metric_is_unclassified():
    cluster = SimulatedCluster(step_count=90, metrics={CACHED: BUSY_NODE[CACHED]})
    detector = ReferenceDetector(cluster.schema)
    create_explainer(detector, 10, 1.0)
    assert all(
        (detector.classify_windows(group).label == UNCLASSIFIED).all() for group in cluster.build_groups()
    )
    ReferenceDetector(cluster.schema).restore_snapshot(detector.create_snapshot())


@pytest.mark.parametrize(("length", "hop"), [(2, 1), (4, 4), (10, 1), (60, 60)])
def test_any_window_shape_finds_a_stall(length, hop):
    cluster = SimulatedCluster(step_count=600 if length > 10 else 70, interval_seconds=15)
    cluster.schema = type(cluster.schema)(cluster.schema.metrics, cluster.schema.interval_us, length, hop)
    cluster[USER][1, -max(length, 20) :] = 1
    assert get_nodes(cluster.find_anomalies()) == {1}


def test_invalid_input_is_refused():
    cluster = SimulatedCluster(step_count=90)
    detector, group = ReferenceDetector(cluster.schema), cluster.build_groups()[0]
    assert len(detector.classify_windows(group[:0])) == 0
    with pytest.raises(ValueError, match="1 starts and 1 nodes in 2 windows"):
        detector.classify_windows(group[np.array([0, 0])])
    with pytest.raises(ValueError, match="must have shape"):
        detector.classify_windows(replace(group, values=group.values[:, :2]))
    detector.classify_windows(group)
    snapshot = detector.create_snapshot()
    for damaged in (b"", b"not a snapshot", snapshot[:-9]):
        with pytest.raises(ValueError, match="not a reference detector's snapshot"):
            detector.restore_snapshot(damaged)
    assert detector.create_snapshot() == snapshot
