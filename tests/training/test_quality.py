"""The quality figures stated in docs/detectors.md, on the test splits."""

import numpy as np
import pytest

from benchmarks import quality_servers
from benchmarks.quality_scoring import DATA_DIRECTORY, DATA_SETS, QualityResult, load_dataset
from benchmarks.quality_unknown import unlabel_random_faults

needs_hpas = pytest.mark.skipif("ldms-hpas" not in DATA_SETS, reason="needs ../shared/data/ldms-hpas")


@pytest.mark.parametrize(
    ("name", "training", "test"),
    [
        ("recording", ["train"], "test"),
        ("recording", ["train", "idle-train"], "test"),
        ("recording", ["train", "idle-train"], "idle-test"),
        pytest.param("ldms-hpas", ["train"], "test", marks=needs_hpas),
    ],
)
def test_diagnoser_meets_quality_targets(name, training, test):
    result = QualityResult(load_dataset(name, *training).train_model(), load_dataset(name, test))
    assert result.windows.macro_f1 >= 0.95 and result.cause_first >= 0.95
    assert result.alarms.false_incidents == 0
    assert all(fault.found for fault in result.alarms.faults)
    assert name != "recording" or all(fault.delay_seconds <= 60 for fault in result.alarms.faults)
    published = result.published
    assert published.mean_metrics <= 2 and published.at_most_three >= 0.95 and published.flipped == 1


@pytest.mark.parametrize(
    ("name", "fault_label"),
    [
        ("recording", fault_label)
        for fault_label in ("cpuoccupy", "iometadata", "memeater", "memleak", "netoccupy")
    ]
    + [
        pytest.param("ldms-hpas", fault_label, marks=needs_hpas)
        for fault_label in ("cachecopy", "cpuoccupy", "memleak")
    ],
)
def test_unseen_fault_is_detected_and_attributed(name, fault_label):
    result = QualityResult(
        load_dataset(name, "train").ignore_fault(fault_label).train_model(), load_dataset(name, "test")
    )
    assert np.mean([fault.found for fault in result.alarms.faults if fault.label == fault_label]) >= 0.9
    assert np.mean(result.cause_first_by_fault[fault_label]) >= 0.8


@needs_hpas
@pytest.mark.parametrize("has_unlabelled_faults", [False, True])
def test_novelty_detects_faults_without_labels(has_unlabelled_faults):
    training = load_dataset("ldms-hpas", "train")
    model = (unlabel_random_faults(training, 0) if has_unlabelled_faults else training).train_model("novelty")
    result = QualityResult(model, load_dataset("ldms-hpas", "test"))
    assert result.windows.classes["unknown"].f1 >= 0.95
    assert result.alarms.false_incidents <= 1


@pytest.mark.skipif(not (DATA_DIRECTORY / "servers").exists(), reason="needs ../shared/data/servers")
def test_first_metric_is_labelled_cause_on_servers():
    results = [quality_servers.measure_server(path)[0] for path in (DATA_DIRECTORY / "servers").glob("*.npz")]
    assert np.mean([hit for hits in results for hit in hits[quality_servers.EXPLAINED]]) >= 0.85
