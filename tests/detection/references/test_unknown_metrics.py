"""Metrics that have no role, on a machine with no job ids."""

import numpy as np
import pytest

from stream_explainer.jobs.job_codes import UNKNOWN_JOB
from tests.detection.references.cluster_simulation import SimulatedCluster, count_episodes

NAME = "widgets::table"


def build_machine(step_count, mean=60, deviation=3, interval_seconds=60):
    metrics = {NAME: (mean, deviation), "gadgets::table": (30, 3)}
    return SimulatedCluster(1, step_count, interval_seconds, metrics, UNKNOWN_JOB)


@pytest.mark.parametrize(("before", "after"), [(1e5, 1000), (0, 79)])
def test_constant_gauge_is_raised_while_it_differs(before, after):
    machine = build_machine(400, before, 0)
    machine[NAME][0, 200:300] = after
    assert [anomaly.end_step for anomaly in machine.find_anomalies()] == list(range(202, 305, 2))


def test_drop_to_zero_from_a_wide_range():
    machine = build_machine(9500, 1, 0.05, interval_seconds=1)
    machine[NAME][0] *= 550 + 450 * np.sin(np.arange(9500) / 3600 * 2 * np.pi)
    machine[NAME][0, 8100:9000] = 0
    end_steps = [anomaly.end_step for anomaly in machine.find_anomalies() if anomaly.end_step > 3600]
    assert end_steps == list(range(8130, 9001, 15))


def test_glitches_neither_raise_nor_blind():
    machine = build_machine(700)
    machine[NAME][0, [20, 100, 201, 300, 403]] = [4e9, 2500, 130_000, -2000, 3e38]
    machine[NAME][0, 600:660] = 0
    assert [anomaly.end_step for anomaly in machine.find_anomalies()] == list(range(602, 665, 2))


def test_nightly_job_is_reported_once_and_at_other_hours():
    machine = build_machine(4 * 288, interval_seconds=300)
    for start in (120, 120 + 288, 120 + 2 * 288, 120 + 3 * 288 - 36):
        machine[NAME][0, start : start + 6] += 2000 if start > 900 else 200
    assert {anomaly.end_step // 288 for anomaly in machine.find_anomalies()} == {0, 3}


def test_lasting_change_is_reported_once():
    machine = build_machine(900)
    machine[NAME][0, 200:] += 200
    anomalies = machine.find_anomalies()
    assert count_episodes(anomalies, 2) == 1 and anomalies[-1].end_step < 330
