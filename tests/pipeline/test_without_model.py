"""The whole pipeline with no model: inferred schemas, alignment and live references together."""

import random
from functools import cache

import pytest

from stream_explainer.evaluation.detection_metrics import score_detection
from stream_explainer.evaluation.replay_collector import ReplayCollector
from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.events import SILENT, Event
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.time_conversion import SECOND_US
from stream_explainer.training.labels import Labels, LabelSpan
from tests.row_factories import (
    INPUT_CONFIG,
    RowMessage,
    T,
    build_batch,
    collect_events,
    compute_offset_seconds,
    split_into_batches,
)

NODES = "n1", "n2", "n3", "n4"
NEVER = range(0)


def create_pipeline():
    return Pipeline([], INPUT_CONFIG, IncidentConfig())


def build_counter_rows(topic, node, seconds, get_rates, **gauges):
    """Return rows of one job, whose counters rise by `get_rates(second)` with up to 2% of noise."""
    rng, totals, rows = random.Random(topic + node), {}, []
    for second in seconds:
        for name, rate in get_rates(second).items():
            totals[name] = totals.get(name, 0) + round(rate * rng.uniform(0.98, 1.02))
        rows.append(RowMessage(topic, node, second, {"job_id": 7, **gauges, **totals}))
    return rows


def build_cpu_rows(node, seconds, stalled=NEVER):
    """Return procstat rows of 4 cores, which are busy except in the seconds `stalled`."""

    def get_rates(second):
        return {"user": 2, "idle": 398} if second in stalled else {"user": 380, "idle": 20}

    return build_counter_rows("procstat", node, seconds, get_rates, cores_up=4)


def build_network_rows(node, seconds, flooded=NEVER):
    def get_rates(second):
        return {"tx_bytes#eth0": 9e8 if second in flooded else 1e6}

    return build_counter_rows("procnetdev", node, seconds, get_rates)


def build_fan_rows(node, seconds, failed=NEVER):
    """Return BMC rows of 4 fans. The first one slows down in the seconds `failed`."""
    rng, rows = random.Random(node), []
    for second in seconds:
        speeds = {f"fan{index}_rpm": rng.randint(8900, 9100) for index in range(1, 5)}
        speeds |= {"fan1_rpm": 1500} if second in failed else {}
        rows.append(RowMessage("bmc", node, second, {"job_id": 7, **speeds}))
    return rows


def build_changing_cluster():
    """Return 600 s with a stall, a silence, a late node, and a sampler that starts late and shows a fault."""
    rows = build_cpu_rows("n5", range(70, 600))
    for node in NODES:
        seconds = [second for second in range(600) if node != "n4" or not 250 < second < 340]
        rows += build_cpu_rows(node, seconds, range(260, 380) if node == "n2" else NEVER)
        network_seconds = [second for second in seconds if second >= 130]
        rows += build_network_rows(node, network_seconds, range(400, 500) if node == "n3" else NEVER)
    return rows


@cache
def compute_expected_events():
    return collect_events(split_into_batches(build_changing_cluster(), 10**6, until=620), create_pipeline())


def list_opened_incidents(events):
    """Return the node and the first metric, or else the label, of each incident."""
    return [
        (event.node, event.swapped_metrics[0].name if event.swapped_metrics else event.label)
        for event in events
        if event.state == "opened"
    ]


def collect_outputs(rows, batch_size):
    """Return the events of `rows`, and the time range in seconds of each window of the node n1."""
    pipeline, events, windows = create_pipeline(), [], []
    for batch in split_into_batches(rows, batch_size):
        for output in pipeline.process_batch(batch):
            if isinstance(output, Event):
                events.append(output)
            elif isinstance(output, ClassifiedWindows) and output.windows.nodes[0] == "n1":
                span = output.get_span(0)
                windows.append((compute_offset_seconds(span.start), compute_offset_seconds(span.end)))
    return events, windows


def run_with_restarts(batches, should_restart):
    """Return the events of `batches`, with a checkpoint and a restart whenever `should_restart()` is true."""
    pipeline, events, retained_rows = create_pipeline(), [], []
    for rows, watermark_us in batches:
        events += collect_events([build_batch(rows, watermark_us, live=True)], pipeline)
        retained_rows += rows
        if should_restart():
            replay_start_us, snapshots = pipeline.get_replay_start_us(), pipeline.create_snapshots()
            retained_rows = [row for row in retained_rows if row.timestamp_us >= replay_start_us]
            pipeline = create_pipeline()
            pipeline.restore_snapshots(snapshots)
            replay = build_batch(retained_rows, watermark_us, live=True, replaying=True)
            assert not collect_events([replay], pipeline)
    return sorted(events, key=lambda event: event.node)


def split_at_random(rows, rng, max_batch_size, until):
    """Yield the rows and watermark of each batch, and then no rows and the second `until`."""
    rows = sorted(rows, key=lambda row: row.timestamp_us)
    while rows:
        count = rng.randint(1, max_batch_size)
        members, rows = rows[:count], rows[count:]
        yield members, members[-1].timestamp_us
    yield [], (T + until) * SECOND_US


def test_faults_are_found_and_new_sampler_is_scored():
    incidents = list_opened_incidents(compute_expected_events())
    assert incidents[0] in [("n2", "user::procstat"), ("n2", "idle::procstat")]
    assert incidents[1:] == [("n3", "tx_bytes#eth0::procnetdev"), ("n4", SILENT)]
    assert sum(event.state == "resolved" for event in compute_expected_events()) == 3


@pytest.mark.parametrize("batch_size", [7, 90, 1500])
def test_events_ignore_batch_size_and_order(batch_size):
    rows, rng = build_changing_cluster(), random.Random(batch_size)
    for row in rows:
        row.delay += rng.uniform(0, 0.7)
    batches = split_into_batches(rows, batch_size, until=620)
    assert collect_events(batches, create_pipeline()) == compute_expected_events()


@pytest.mark.parametrize(("seed", "restart_probability"), [(0, 1), (1, 0.3), (2, 0.05)])
def test_restarts_change_no_event(seed, restart_probability):
    rng = random.Random(seed)
    batches = split_at_random(build_changing_cluster(), rng, 90, until=620)
    assert run_with_restarts(batches, lambda: rng.random() < restart_probability) == compute_expected_events()


def test_new_metric_of_known_sampler_costs_no_window():
    rows = []
    for node in NODES:
        flooded = range(330, 420) if node == "n3" else NEVER
        added = build_network_rows(node, range(420), flooded)
        for row, added_row in zip(build_network_rows(node, range(420)), added, strict=True):
            if row.time >= 100:
                row.values["tx_bytes#ib0"] = added_row.values["tx_bytes#eth0"]
            rows.append(row)
    events, windows = collect_outputs(rows, 100)
    assert list_opened_incidents(events) == [("n3", "tx_bytes#ib0::procnetdev")]
    assert [start for start, _ in windows] == list(range(0, 361, 15))


@cache
def build_two_rate_cluster():
    """Return 40 minutes of CPU time every second and of fans every minute. Both show a fault on n2."""
    rows = []
    for node in NODES[:3]:
        rows += build_cpu_rows(node, range(2400), range(1700, 1820) if node == "n2" else NEVER)
        rows += build_fan_rows(node, range(0, 2400, 60), range(1200, 2400) if node == "n2" else NEVER)
    return rows


def test_slow_sampler_has_own_windows_and_incidents():
    rows = build_two_rate_cluster()
    events, windows = collect_outputs(rows, 200)
    fast_events, fast_windows = collect_outputs([row for row in rows if row.topic != "bmc"], 2000)
    assert [(start, end) for start, end in windows if end - start == 45] == fast_windows
    assert [event for event in events if event.window.step_seconds == 1] == fast_events
    assert [event.state for event in fast_events] == ["opened", "resolved"]
    slow_events = [event for event in events if event.window.step_seconds == 60]
    assert list_opened_incidents(slow_events) == [("n2", "fan1_rpm::bmc")]
    assert all(event.state != "resolved" for event in slow_events)


def test_restarts_with_two_grids_change_no_event():
    rows, rng = build_two_rate_cluster(), random.Random(0)
    expected = collect_events(split_into_batches(rows, 10**6, until=2410), create_pipeline())
    actual = run_with_restarts(split_at_random(rows, rng, 300, until=2410), lambda: rng.random() < 0.5)
    assert len(expected) >= 3
    assert sorted(actual, key=lambda event: event.id) == sorted(expected, key=lambda event: event.id)


def test_evaluation_scores_incidents_of_both_grids():
    faults = ("fan", 1200, 2400), ("stall", 1700, 1820)
    spans = (
        LabelSpan("n2", (T + start) * SECOND_US, (T + end) * SECOND_US, name) for name, start, end in faults
    )
    replay = ReplayCollector(create_pipeline(), Labels(spans))
    for batch in split_into_batches(build_two_rate_cluster(), 2000):
        replay.process_batch(batch)
    result = score_detection(replay)
    assert (result.alarms.total.found, result.alarms.false_incidents, len(result.incidents)) == (2, 0, 2)
    assert result.node_days * 86_400 == pytest.approx(3 * 2400)
