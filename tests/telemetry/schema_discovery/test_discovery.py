from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from stream_explainer.telemetry.batch import Batch, PipelineCounters, Rows
from stream_explainer.telemetry.catalog.config import MetricsConfig
from stream_explainer.telemetry.grid.time_grid import TimeGrid
from stream_explainer.telemetry.input_config import InputConfig, InputLimits, WindowConfig
from stream_explainer.telemetry.schema_discovery.discovery import SchemaDiscovery
from stream_explainer.telemetry.schema_inference import infer_schema
from stream_explainer.telemetry.windows import Windows
from stream_explainer.time_conversion import SECOND_US

START_US = 1_800_000_000 * SECOND_US
CONFIG = InputConfig()


def build_series(columns, interval, end, start=0, nodes=("n1", "n2"), jitter=0.0, seed=0):
    """`columns` maps a name to a function of the time in seconds. Records are sent up to `jitter` s late."""
    seconds = np.repeat(np.arange(start, end, interval), len(nodes))
    times_us = START_US + (seconds * SECOND_US).astype(np.int64)
    delays_us = (np.random.default_rng(seed).random(len(seconds)) * jitter * SECOND_US).astype(np.int64)
    values = np.column_stack(
        [np.broadcast_to(function(seconds), len(seconds)) for function in columns.values()]
    )
    node_names = np.tile(np.array(nodes, object), len(seconds) // len(nodes))
    jobs, indices = np.zeros(len(seconds), np.int64), np.arange(len(seconds))
    return Rows(
        tuple(columns), values.astype(float), node_names, times_us, times_us + delays_us, jobs, indices
    )


def compute_gauge(seconds):
    return 100 + 10 * np.sin(seconds)


def compute_counter(seconds):
    return 7 * seconds


def build_meminfo(interval, end, **options):
    return build_series({"MemFree::meminfo": compute_gauge}, interval, end, **options)


def select_interval(feed, start_us, end_us):
    blocks = (
        rows.select_indices(np.flatnonzero((rows.timestamps_us >= start_us) & (rows.timestamps_us < end_us)))
        for rows in feed
    )
    return [rows for rows in blocks if len(rows)]


class DiscoveryRun:
    """Feeds a `SchemaDiscovery` and records its schemas, the readings that it routes and their windows."""

    def __init__(self, config=CONFIG, with_grids=False):
        self.config, self.with_grids = config, with_grids
        self.discovery = SchemaDiscovery(config, PipelineCounters())
        self.schemas, self.readings, self.windows, self.grids, self.job_row_count = {}, Counter(), [], {}, 0

    def feed_blocks(self, blocks, watermark_us, final=False):
        batch = Batch([], watermark_us, live=True, final=final)
        for routed in self.discovery.route_rows(blocks, batch):
            assert routed.watermark_us <= watermark_us or final
            self.job_row_count += sum(map(len, routed.job_blocks))
            for entry in routed.schemas:
                self.schemas[entry.schema_id] = entry
                for rows in routed.blocks[entry.schema_id]:
                    self.readings.update(
                        (entry.schema_id, name, node, time_us, value)
                        for name, column in zip(rows.columns, rows.values.T.tolist(), strict=True)
                        for node, time_us, value in zip(
                            rows.nodes, rows.event_times_us.tolist(), column, strict=True
                        )
                        if name and not np.isnan(value)
                    )
                if self.with_grids:
                    self.feed_grid(entry, routed, batch)

    def feed_grid(self, entry, routed, batch):
        if entry.schema_id not in self.grids:
            self.grids[entry.schema_id] = TimeGrid(entry.schema, self.config, PipelineCounters())
        batch = replace(batch, watermark_us=routed.watermark_us, final=routed.is_final_for_schema(entry))
        for output in self.grids[entry.schema_id].add_rows(routed.blocks[entry.schema_id], batch):
            if isinstance(output, Windows):
                windows = output[entry.covers_windows(output.starts_us)]
                self.windows += [
                    (
                        entry.grid_key,
                        node,
                        start_us,
                        dict(zip(entry.schema.names, values.tolist(), strict=True)),
                    )
                    for node, start_us, values in zip(
                        windows.nodes, windows.starts_us.tolist(), windows.values, strict=True
                    )
                ]

    def restart_discovery(self, feed, watermark_us, extra_replay_us):
        """Restore a snapshot and replay. The replayed rows must be routed as they were before."""
        replay_start_us = (
            min(self.discovery.get_replay_start_us() or watermark_us, watermark_us) - extra_replay_us
        )
        snapshot = self.discovery.create_snapshot()
        replay = DiscoveryRun(self.config)
        replay.discovery.restore_snapshot(snapshot)
        middle_us = (replay_start_us + watermark_us) // 2
        replay.feed_blocks(select_interval(feed, replay_start_us, middle_us), middle_us)
        replay.feed_blocks(select_interval(feed, middle_us, watermark_us), watermark_us)
        assert replay.readings.keys() <= self.readings.keys()
        assert replay.discovery.create_snapshot() == snapshot
        self.discovery = replay.discovery

    def get_kinds(self):
        return {
            metric.name: metric.kind for entry in self.discovery.schemas for metric in entry.schema.metrics
        }

    def get_grids(self):
        return {entry.grid_key // SECOND_US: entry.schema for entry in self.discovery.schemas}


def compute_end_us(feed):
    return max(int(rows.timestamps_us.max()) for rows in feed) + 1


def run_in_one_batch(feed, config=CONFIG, with_grids=False):
    run = DiscoveryRun(config, with_grids)
    run.feed_blocks(feed, compute_end_us(feed), final=True)
    return run


def run_in_random_batches(feed, generator, config=CONFIG, restart_probability=0.0, with_grids=False):
    """Rows are shuffled, split between blocks, and in part delivered ahead of the watermark."""
    run, end_us = DiscoveryRun(config, with_grids), compute_end_us(feed)
    # Most watermarks are early, where the decisions are dense. Some are exactly on a boundary.
    watermarks_us = START_US + (generator.random(40) ** 2 * (end_us - START_US)).astype(np.int64)
    watermarks_us[::4] -= watermarks_us[::4] % (5 * SECOND_US)
    delivered_us = 0
    for watermark_us in np.unique(watermarks_us).tolist():
        ahead_us = max(delivered_us, watermark_us + int(generator.choice([0, 8 * SECOND_US])))
        blocks = [
            rows.select_indices(indices)
            for rows in select_interval(feed, delivered_us, ahead_us)
            for indices in np.array_split(generator.permutation(len(rows)), generator.integers(1, 4))
        ]
        run.feed_blocks([blocks[index] for index in generator.permutation(len(blocks))], watermark_us)
        delivered_us = ahead_us
        if generator.random() < restart_probability:
            run.restart_discovery(feed, watermark_us, int(generator.choice([0, 100 * SECOND_US])))
            delivered_us = watermark_us
    run.feed_blocks(select_interval(feed, delivered_us, end_us), end_us, final=True)
    return run


def build_random_feed(generator):
    """Samplers with random intervals, lifetimes and nodes. Their columns overlap, appear and change kind."""
    feed = []
    for index in range(generator.integers(3, 8)):
        sampler, change = f"s{generator.integers(4)}", generator.integers(100, 900)
        candidates = {
            f"level::{sampler}": compute_gauge,
            f"ticks::{sampler}": compute_counter,
            f"used_mem::{sampler}": compute_counter,
            f"late::{sampler}": lambda seconds, change=change: np.where(seconds < change, np.nan, 1),
            f"wakes::{sampler}": lambda seconds, change=change: np.maximum(seconds, change),
            f"user#cpu{index}::{sampler}": compute_counter,
            f"go_goroutines::{sampler}": compute_gauge,
        }
        columns = {name: function for name, function in candidates.items() if generator.random() < 0.6}
        rows = build_series(
            columns or candidates,
            interval=generator.choice([2, 5, 10, 15, 60, 300]),
            start=generator.choice([0, 0, 7, generator.integers(1000)]),
            end=generator.choice([1100, 2000]),
            nodes=tuple(
                f"n{node}" for node in generator.choice(40, generator.choice([1, 2, 18]), replace=False)
            ),
            jitter=generator.choice([0, 0.5, 6]),
            seed=index,
        )
        feed.append(rows.select_indices(np.flatnonzero(generator.random(len(rows)) < 0.97)))
    return feed


@pytest.mark.parametrize("seed", range(24))
def test_output_is_independent_of_batches_and_restarts(seed):
    generator = np.random.default_rng(seed)
    feed = build_random_feed(generator)
    config = InputConfig(limits=InputLimits(metrics_per_row=8)) if seed % 4 == 3 else CONFIG
    expected = run_in_one_batch(feed, config)
    actual = run_in_random_batches(feed, generator, config, restart_probability=0.4)
    assert actual.schemas == expected.schemas
    assert actual.readings == expected.readings
    assert actual.discovery.create_snapshot() == expected.discovery.create_snapshot()


@pytest.mark.parametrize("seed", range(3))
def test_windows_are_independent_of_batches(seed):
    generator = np.random.default_rng(seed)
    feed = build_random_feed(generator)
    expected = run_in_one_batch(feed, with_grids=True).windows
    actual = run_in_random_batches(feed, generator, with_grids=True).windows
    assert expected
    assert sorted(map(repr, actual)) == sorted(map(repr, expected))


@pytest.mark.parametrize("interval", [1, 10, 60, 300])
def test_first_schema_equals_training_schema_and_gets_every_row(interval):
    columns = {"level::s": compute_gauge, "ticks::s": compute_counter, "used_mem::s": compute_counter}
    cores = {f"per_core_user{core}::procstat": compute_counter for core in range(2)}
    feed = [
        build_series(columns, interval, 100 * interval),
        build_series(cores, interval, 100 * interval, start=0.5 * interval),
    ]
    run = run_in_random_batches(feed, np.random.default_rng(0))
    (entry,) = run.schemas.values()
    assert entry.schema == infer_schema([Batch(feed, compute_end_us(feed))]).schema
    assert run.get_kinds()["ticks::s"] == "counter"
    assert run.get_kinds()["used_mem::s"] == "gauge"
    assert len(run.readings) == run.readings.total() == sum(rows.values.size for rows in feed)


def test_schema_is_decided_before_the_first_window_ends():
    run = DiscoveryRun()
    run.feed_blocks([build_meminfo(1, 25)], START_US + 25 * SECOND_US)
    assert (run.schemas, run.discovery.is_observing, run.discovery.get_replay_start_us()) == (
        {},
        True,
        START_US,
    )
    run.feed_blocks([build_meminfo(1, 30, start=25)], START_US + 30 * SECOND_US)
    assert (len(run.readings), run.discovery.is_observing, run.discovery.get_replay_start_us()) == (
        60,
        False,
        None,
    )


def test_slow_sampler_has_separate_grid():
    feed = [
        build_meminfo(1, 1500),
        build_series({"level::medium": compute_gauge}, 10, 1500, start=4),
        build_series({"power::bmc": compute_gauge}, 300, 1500),
    ]
    run = run_in_one_batch(feed)
    grids = run.get_grids()
    assert (grids[1].length, grids[1].periods, grids[300].names) == (45, {"medium": 10}, ["power::bmc"])
    assert len(run.schemas) == 2
    assert len(run.readings) == sum(rows.values.size for rows in feed)


def test_window_config_applies_to_the_grids_that_it_suits():
    feed = [build_meminfo(1, 1500), build_series({"power::bmc": compute_gauge}, 300, 1500)]
    grids = run_in_one_batch(
        feed, InputConfig(window=WindowConfig(length_seconds=60, hop_seconds=10))
    ).get_grids()
    assert {key: (schema.length, schema.hop) for key, schema in grids.items()} == {1: (60, 10), 300: (6, 2)}


def test_job_events_and_excluded_metrics_are_in_no_schema():
    columns = {
        "gpu_temp#0::dcgm": lambda seconds: np.where(seconds == 50, 2.0**47, 60),
        "noise::dcgm": compute_gauge,
    }
    feed = [
        build_series(columns, 1, 100),
        build_series({"job_state::slurm2": compute_counter}, 40, 100),
        build_series({"up::metrics": compute_gauge}, 1, 100),
    ]
    run = run_in_one_batch(feed, InputConfig(metrics=MetricsConfig(exclude=("noise",))))
    assert run.get_kinds() == {"gpu_temp#0::dcgm": "gauge"}
    assert {reading[-1] for reading in run.readings} == {60}
    assert run.job_row_count == 6
    assert run.discovery.excluded_metrics.keys() == {"noise::dcgm", "job_state::slurm2", "up::metrics"}


def test_new_node_type_changes_no_window_of_the_others():
    def build_cores(core_count, **options):
        columns = {f"per_core_user{core}::procstat": compute_counter for core in range(core_count)}
        return build_series(columns, 1, 600, **options)

    new_type = [
        build_cores(4, start=200, nodes=("gpu1",)),
        build_series({"gpu_temp#0::dcgm": compute_gauge}, 1, 600, start=200, nodes=("gpu1",)),
    ]
    expected = run_in_one_batch([build_cores(2)], with_grids=True).windows
    run = run_in_one_batch([build_cores(2), *new_type], with_grids=True)
    (schema,) = run.get_grids().values()
    assert len(schema.metrics[-1].sources) == 4
    actual = [
        (key, node, start_us, {name: values[name] for name in values if name.endswith("procstat")})
        for key, node, start_us, values in run.windows
        if node != "gpu1"
    ]
    assert sorted(map(repr, actual)) == sorted(map(repr, expected))
    gpu_starts_us = [
        start_us
        for _, node, start_us, values in run.windows
        if node == "gpu1" and "gpu_temp#0::dcgm" in values
    ]
    assert min(gpu_starts_us) <= START_US + 245 * SECOND_US


def test_kinds_are_revised():
    columns = {
        "wakes::s": lambda seconds: np.maximum(seconds, 100),
        "ramp::s": lambda seconds: np.where(seconds < 100, seconds, compute_gauge(seconds)),
        "resets::s": lambda seconds: seconds % 645,
        "stops::s": lambda seconds: np.minimum(seconds, 100),
    }
    run = run_in_one_batch([build_series(columns, 1, 2400)])
    assert [metric.kind for metric in run.schemas[0].schema.metrics] == ["counter"] * 3 + ["gauge"]
    assert run.get_kinds() == {
        "ramp::s": "gauge",
        "resets::s": "counter",
        "stops::s": "counter",
        "wakes::s": "counter",
    }


@pytest.mark.parametrize(("old_interval", "new_interval"), [(1, 300), (60, 1)])
def test_changed_interval_moves_the_grid(old_interval, new_interval):
    feed = [build_meminfo(old_interval, 600), build_meminfo(new_interval, 10_000, start=600, nodes=("n1",))]
    assert run_in_one_batch(feed).get_grids().keys() == {new_interval}


def test_single_reading_is_discarded_and_releases_the_replay_start():
    run = DiscoveryRun()
    run.feed_blocks([build_series({"once::s": compute_gauge}, 1, 1)], START_US + 2000 * SECOND_US)
    assert (run.schemas, run.discovery.get_replay_start_us()) == ({}, None)
    assert run.discovery.excluded_metrics == {"once::s": "no node has two readings"}


def test_full_buffer_forces_an_early_decision():
    nodes = tuple(f"n{node}" for node in range(100))
    feed = [build_series({f"m{index}::s": compute_gauge for index in range(50)}, 1, 12, nodes=nodes)]
    config = InputConfig(limits=InputLimits(buffer_mib=1))
    run = DiscoveryRun(config)
    run.feed_blocks(feed, compute_end_us(feed))
    assert len(run.readings) == feed[0].values.size
    assert run_in_random_batches(feed, np.random.default_rng(0), config, 0.2).schemas == run.schemas


def test_state_is_bounded_under_column_churn():
    run = DiscoveryRun(InputConfig(limits=InputLimits(metrics_per_row=40)))
    for hour in range(0, 240, 2):
        start, end = 3600 * hour, 3600 * (hour + 2)
        feed = [
            build_meminfo(300, end, start=start),
            build_series({f"rx#v{hour}::s": compute_gauge}, 300, end, start),
        ]
        run.feed_blocks(feed, START_US + end * SECOND_US)
        assert len(run.discovery.schemas) <= 2
        assert len(run.discovery.create_snapshot()) < 2000
    assert {"MemFree::meminfo", "rx#v234::s"} <= run.get_kinds().keys()
    assert "rx#v0::s" not in run.get_kinds()


def test_snapshots_of_merged_shards_are_added():
    run = DiscoveryRun()
    for rows in (build_meminfo(1, 100), build_series({"power::bmc": compute_gauge}, 60, 600)):
        run.discovery.restore_snapshot(run_in_one_batch([rows]).discovery.create_snapshot())
    assert [(entry.schema_id, entry.schema.names) for entry in run.discovery.schemas] == [
        (0, ["MemFree::meminfo"]),
        (1, ["power::bmc"]),
    ]


def test_corrupt_snapshot_is_rejected():
    snapshot = run_in_one_batch([build_meminfo(1, 100)]).discovery.create_snapshot()
    for data in (b"", snapshot[:-3], snapshot[:20] + b"\xff" + snapshot[21:]):
        with pytest.raises(ValueError, match="snapshot"):
            SchemaDiscovery(CONFIG, PipelineCounters()).restore_snapshot(data)


def test_end_of_input_watermark_retires_no_schema():
    run = DiscoveryRun()
    run.feed_blocks([build_meminfo(1, 20)], 2**62)
    run.feed_blocks([], 2**62, final=True)
    assert (run.schemas.keys(), len(run.readings)) == ({0}, 40)
