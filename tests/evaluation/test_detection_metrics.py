"""Detection scores, through the real pipeline, of a model that predicts `high` from a window's median."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from stream_explainer.errors import UserError
from stream_explainer.evaluation.detection_metrics import score_classification
from stream_explainer.evaluation.replay_collector import ReplayCollector
from stream_explainer.evaluation.replay_evaluation import (
    compare_replays,
    list_caveats,
    replay_batches,
    score_replay,
)
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training.labels import Labels, LabelSpan
from tests.row_factories import (
    T,
    ThresholdClassifier,
    build_high_gauge,
    build_pipeline,
    build_rows,
    compute_offset_seconds,
    split_into_batches,
)


def build_labels(*spans):
    """Each of `spans` is (node, start, end, label), with times in seconds after `T`."""
    return Labels(
        LabelSpan(node, (T + start) * SECOND_US, (T + end) * SECOND_US, label)
        for node, start, end, label in spans
    )


def replay_rows(rows, labels, **pipeline_options):
    replay = ReplayCollector(build_pipeline(**pipeline_options), labels)
    replay_batches(split_into_batches(rows, batch_size=200), [replay])
    return replay


def score_scenario(high_ranges, *spans):
    """Score 600 s of one node whose gauge is high in `high_ranges`, against (start, end, label) `spans`."""
    rows = build_rows(range(-1, 600), level=build_high_gauge(*high_ranges))
    labels = build_labels(*(("n01", *span) for span in spans))
    return score_replay("model", replay_rows(rows, labels))


def test_fault_is_detected_with_expected_label():
    result = score_scenario([(150, 300)], (150, 300, "high"))
    alarms = result.detection.alarms
    # The windows that start at 135 s and 150 s are the first two with a high median.
    assert [(fault.found, fault.delay_seconds) for fault in alarms.faults] == [(True, 45)]
    assert alarms.false_incidents == 0
    assert result.classification.confusion["high"] == {"healthy": 0, "high": 8}
    assert result.classification.macro_f1 == 1
    assert result.detection.published.mean_metrics == 1


def test_wrong_label_detects_fault_without_delay():
    totals = score_scenario([(150, 300)], (150, 300, "flood")).detection.alarms.total
    assert (totals.found, totals.named, totals.median_delay_seconds) == (1, 0, None)


def test_missed_fault_and_false_incident_are_counted():
    detection = score_scenario([(300, 400)], (60, 150, "high")).detection
    assert not detection.alarms.faults[0].found
    assert [incident.why_false for incident in detection.incidents] == ["no fault"]
    assert detection.node_days * 86_400 == pytest.approx(600, abs=15)
    assert detection.alarms.false_incidents_per_node_day == pytest.approx(1 / detection.node_days)


def test_single_anomalous_window_detects_no_fault():
    result = score_scenario([(150, 161), (183, 195)], (150, 195, "high"))
    assert result.classification.confusion["high"]["high"] == 1
    assert not result.detection.incidents
    assert not result.detection.alarms.faults[0].found


@pytest.mark.parametrize(("high_until", "is_false"), [(345, False), (360, True), (600, True)])
def test_grace_period_is_90_seconds(high_until, is_false):
    detection = score_scenario([(150, high_until)], (150, 300, "high")).detection
    assert [incident.false for incident in detection.incidents] == [is_false]
    assert detection.alarms.total.found == 1


def test_incident_across_long_healthy_interval_is_false():
    alarms = score_scenario([(60, 450)], (60, 150, "high"), (300, 450, "high")).detection.alarms
    assert alarms.false_incidents == 1
    assert [fault.delay_seconds for fault in alarms.faults] == [45, 0]


def test_ignored_time_is_not_scored():
    result = score_scenario([(150, 300)], (120, 330, "ignore"))
    assert [incident.false for incident in result.detection.incidents] == [False]
    assert not result.detection.alarms.faults
    assert list(result.classification.confusion) == ["healthy"]


def test_f1_excludes_windows_with_two_labels():
    result = score_scenario([(150, 300)], (150, 300, "high"), (240, 300, "flood"))
    assert result.classification.classes["high"].windows == 4
    assert "flood" not in result.classification.classes


def test_faults_match_by_node_and_timeouts_count_separately():
    rows = build_rows(range(-1, 600), level=build_high_gauge((150, 300)))
    rows += build_rows(range(-1, 320), node="n02")
    detection = score_replay("model", replay_rows(rows, build_labels(("N02", 150, 300, "high")))).detection
    assert (detection.nodes, detection.silences, len(detection.incidents)) == (2, 1, 1)
    assert (detection.alarms.total.found, detection.alarms.false_incidents) == (0, 1)


def test_labels_outside_data_are_reported():
    rows = build_rows(range(-1, 200))
    with pytest.raises(UserError, match="No label"):
        replay_rows(rows, build_labels(("n01", 5000, 5100, "high")))
    replay = replay_rows(rows, build_labels(("n01", 60, 120, "high"), ("n01", 5000, 5100, "high")))
    result = score_replay("model", replay)
    assert result.detection.alarms.total.faults == 1
    assert any("outside the data" in note for note in list_caveats(replay, result))


def test_compare_models_without_labels():
    class BandedThresholdClassifier(ThresholdClassifier):
        def predict_proba(self, windows):
            level = np.median(windows[:, 0], axis=1)
            return np.eye(3)[
                np.select([level > 20_000, level > 8000, level > 5000, level > 4500], [0, 2, 1, 2], 1)
            ]

    def get_level(second):
        return {1: 4800, 3: 6000, 5: 9000, 7: 30_000}.get(second // 120, 4096)

    rows = build_rows(range(-1, 1080), level=get_level)
    old, new = replay_rows(rows, None), replay_rows(rows, None, classifier=BandedThresholdClassifier())
    evaluation = compare_replays("data", [("old", old), ("new", new)])
    changes = evaluation.changes
    assert [compute_offset_seconds(incident.started) for incident in changes.appeared] == [105]
    assert [compute_offset_seconds(incident.started) for incident in changes.disappeared] == [345]
    assert [(change.before.label, change.after.label) for change in changes.relabelled] == [("high", "flood")]
    assert changes.unchanged == 1
    assert changes.appeared[0].false is None
    assert evaluation.models[0].classification is None


@settings(max_examples=25)
@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abcd"), st.integers(1, 9)), min_size=1))
def test_macro_f1_matches_sklearn_on_expanded_counts(triples):
    counts = {(true_label, true_label, predicted): count for true_label, predicted, count in triples}
    pairs = (labels[1:] for labels, count in counts.items() for _ in range(count))
    true_labels, predicted_labels = zip(*pairs, strict=True)
    expected = f1_score(true_labels, predicted_labels, labels=sorted(set(true_labels)), average="macro")
    assert score_classification(counts).macro_f1 == pytest.approx(expected)
