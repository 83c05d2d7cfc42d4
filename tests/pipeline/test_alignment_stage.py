"""Which windows the alignment stage releases together, in which order, and when."""

import random
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from stream_explainer.detection.custom_model import CustomModelAdapter
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.pipeline.stage import run_stages
from stream_explainer.pipeline.stages.alignment import AlignmentStage
from stream_explainer.pipeline.stages.decoding import DecodingStage
from stream_explainer.pipeline.stages.gridding import GriddingStage
from stream_explainer.telemetry.batch import PipelineCounters
from stream_explainer.telemetry.grid.alignment import AlignedWindows
from stream_explainer.telemetry.input_config import InputConfig, InputLimits
from stream_explainer.time_conversion import SECOND_US
from tests.row_factories import INPUT_CONFIG, T, build_batch, build_rows, build_site_model, split_into_batches

LATENESS = 10


def run_alignment(batches, input_config=INPUT_CONFIG):
    """Return the start and nodes of each group, and the watermark at its release, in seconds after T."""
    counters, model = PipelineCounters(), CustomModelAdapter(build_site_model())
    stages = [
        DecodingStage(input_config, counters),
        GriddingStage([ModelAssignment(model)], input_config, counters),
        AlignmentStage(input_config),
    ]
    groups, release_times = [], []
    for batch in batches:
        for item in run_stages(stages, batch):
            for group in item.split_groups() if isinstance(item, AlignedWindows) else ():
                [start_us] = np.unique(group.starts_us)
                groups.append((start_us // SECOND_US - T, *group.nodes))
                release_times.append(batch.watermark_us / SECOND_US - T)
    assert not counters.rejected["late"]
    return groups, release_times


def build_random_cluster(seed, with_clock_offsets):
    """Return 240 s of 6 nodes that start, stop and miss rows at random."""
    rng, rows = random.Random(seed), []
    for index in rng.sample(range(6), 6):
        start, end = rng.choice([0, 0, rng.randrange(100)]), rng.choice([240, 240, rng.randrange(150, 240)])
        missing = {rng.randrange(240) + offset for _ in range(rng.randrange(3)) for offset in range(2)}
        if with_clock_offsets and rng.random() < 0.3:
            missing |= set(range(outage := rng.randrange(200), outage + rng.choice([20, 70])))
        delay = rng.choice([0.25, 0.25, 6, 9.9, 10.3, 40, -20]) if with_clock_offsets else 0.25
        rows += build_rows(
            [second for second in range(start, end) if second not in missing], f"n{index}", delay=delay
        )
    return rows


def deliver_from_partitions(rows, rng, partition_count, max_batch_size):
    """Yield batches as a consumer reads them: from partitions that advance unevenly."""
    partitions = [[] for _ in range(partition_count)]
    for row in sorted(rows, key=lambda row: row.timestamp_us):
        rng.choice(partitions).append(row)
    fetched, end_us = [], max(row.timestamp_us for row in rows)
    while partitions := [partition for partition in partitions if partition]:
        partition, count = rng.choice(partitions), rng.randint(1, max_batch_size)
        fetched += partition[:count]
        del partition[:count]
        watermark_us = min(
            (partition[0].timestamp_us for partition in partitions if partition), default=end_us + 1
        )
        released = [row for row in fetched if row.timestamp_us < watermark_us]
        fetched = [row for row in fetched if row.timestamp_us >= watermark_us]
        yield build_batch(rng.sample(released, len(released)), watermark_us, live=True)
    yield build_batch([], (T + 400) * SECOND_US, live=True)


@settings(max_examples=25, phases=[Phase.generate])
@given(st.integers(0, 10**6), st.integers(1, 8), st.sampled_from([10, 60, 3000]))
def test_groups_ignore_batch_size_and_partitioning(seed, partition_count, max_batch_size):
    rows = build_random_cluster(seed, with_clock_offsets=True)
    expected, _ = run_alignment(split_into_batches(rows, 10**6, until=400))
    groups, _ = run_alignment(
        deliver_from_partitions(rows, random.Random(seed), partition_count, max_batch_size)
    )
    assert groups == expected and len(groups) > 10
    assert all(nodes == sorted(nodes) for _, *nodes in groups)
    for node in {node for _, *nodes in groups for node in nodes}:
        starts = [start for start, *nodes in groups if node in nodes]
        assert starts == sorted(set(starts))


@settings(max_examples=25, phases=[Phase.generate])
@given(st.integers(0, 10**6), st.integers(1, 8), st.sampled_from([10, 60, 3000]), st.floats(0, LATENESS - 1))
def test_groups_ignore_order_within_lateness(seed, partition_count, max_batch_size, max_delay):
    rows, rng = build_random_cluster(seed, with_clock_offsets=False), random.Random(seed)
    expected, _ = run_alignment(split_into_batches(rows, until=400))
    for row in rows:
        row.delay += rng.uniform(0, max_delay)
    groups, _ = run_alignment(deliver_from_partitions(rows, rng, partition_count, max_batch_size))
    assert groups == expected and len(groups) > 10


def test_complete_group_is_released_immediately():
    groups, release_times = run_alignment(
        split_into_batches(build_rows(range(120), "b") + build_rows(range(120), "a"), 4)
    )
    assert groups == [(start, "a", "b") for start in range(0, 76, 15)]
    assert release_times == [start + 44.25 for start in range(0, 76, 15)]


def test_missing_node_delay_is_bounded_by_lateness():
    groups, release_times = run_alignment(
        split_into_batches(build_rows(range(250), "a") + build_rows(range(100), "b"), 2)
    )
    delays = [
        time - (start + 44.25)
        for (start, *nodes), time in zip(groups, release_times, strict=True)
        if "a" in nodes
    ]
    assert max(delays) == LATENESS + 1, "the watermark passes the deadline with the next row, 1 s later"
    assert delays[-1] == 0, "a node that has timed out is not awaited"


def test_lagging_node_is_released_separately():
    rows = (
        build_rows(range(240), "a") + build_rows(range(240), "b") + build_rows(range(240), "late", delay=40)
    )
    groups, _ = run_alignment(split_into_batches(rows, 6, until=300))
    starts = range(0, 196, 15)
    assert sorted(groups) == sorted(
        [*((start, "a", "b") for start in starts), *((start, "late") for start in starts)]
    )


@pytest.mark.parametrize("lead", [5, 8.5, 9, 9.5, 10, 69])
def test_leading_node_does_not_split_group(lead):
    others = [f"n{index}" for index in range(6)]
    rows = [
        row for index, node in enumerate(others) for row in build_rows(range(200), node, delay=0.3 * index)
    ]
    rows += build_rows(range(200), "early", delay=-lead) + build_rows(range(70), "stopped")
    groups, _ = run_alignment(split_into_batches(rows, 40, until=300))
    assert [group[0] for group in groups if set(others) <= set(group)] == list(range(0, 151, 15))


def test_record_timestamp_spike_delays_no_later_window():
    rows = build_rows(range(200), "a") + build_rows(range(200), "b")
    batches = list(split_into_batches(rows, 4))
    batches[70].parts[0].timestamps_us[0] += 500 * SECOND_US
    groups, release_times = run_alignment(batches)
    assert groups[-5:] == [(start, "a", "b") for start in range(90, 151, 15)]
    assert release_times[-5:] == [start + 44.25 for start in range(90, 151, 15)]


def test_stopped_watermark_delays_windows_by_node_timeout():
    rows = build_rows(range(400), "a") + build_rows(range(80), "stopped")
    batches = [
        replace(batch, watermark_us=min(batch.watermark_us, (T + 90) * SECOND_US))
        for batch in split_into_batches(rows, 4)
    ]
    groups, _ = run_alignment(batches)
    assert [start for start, *nodes in groups if "a" in nodes] == list(range(0, 346 - 60, 15))


def test_pending_windows_respect_buffer_limit():
    rows = build_rows(range(60_000), "a") + build_rows(range(80), "stopped")
    for row in rows:
        row.delay = 60_000 - row.time  # one record timestamp for all, so that no deadline passes
    batch = build_batch(rows, (T + 60_000) * SECOND_US, live=True)
    groups, _ = run_alignment([batch], InputConfig(limits=InputLimits(buffer_mib=1)))
    assert len([group for group in groups if "a" in group]) > 2**20 // (2 * 45 * 4)
