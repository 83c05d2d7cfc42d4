import numpy as np
import pytest
from msgspec.structs import replace

from stream_explainer.telemetry.input_config import InputConfig, InputLimits
from stream_explainer.telemetry.schema import Metric, Schema
from stream_explainer.telemetry.windows import FeedGap, NodeActivation, NodeTimeout
from stream_explainer.time_conversion import SECOND_US
from tests.row_factories import SCHEMA, RowMessage, T, build_batch, build_rows, run_grid, split_into_batches

STEADY = np.broadcast_to([[4096], [100]], (2, 45))


def are_windows_constant(windows):
    return windows and all(np.array_equal(values, STEADY) for values in windows.values())


def exclude_gaps(seconds, *gaps):
    return [second for second in seconds if not any(second in gap for gap in gaps)]


def get_timeouts(result):
    return [output for output in result.outputs if isinstance(output, NodeTimeout)]


def test_counters_become_rates():
    result = run_grid(
        split_into_batches(
            build_rows(range(120)) + build_rows(range(120), "n02", total=lambda s: 7_000_000_000 + 100 * s)
        )
    )
    assert list(result.get_windows("n01")) == list(result.get_windows("n02")) == [0, 15, 30, 45, 60, 75]
    assert are_windows_constant(result.get_windows("n01")) and are_windows_constant(result.get_windows("n02"))


@pytest.mark.parametrize("first", [2**52 - 3000, 2**53 + 1, 2**63 + 2**51 - 3000, 2**64 - 20_000])
def test_large_counter_rates_are_exact(first):
    result = run_grid(split_into_batches(build_rows(range(120), total=lambda second: first + 100 * second)))
    assert are_windows_constant(result.get_windows()) and result.counters.counter_resets == 0


@pytest.mark.parametrize("modulus", [9_000_200, 2**32, 2**64])
def test_counter_reset_skips_no_window(modulus):
    result = run_grid(
        split_into_batches(build_rows(range(120), total=lambda second: (100 * (second - 50) - 96) % modulus))
    )
    assert len(result.get_windows()) == 6 and are_windows_constant(result.get_windows())
    assert result.counters.counter_resets == 1


def test_only_short_gaps_are_interpolated():
    result = run_grid(
        split_into_batches(build_rows(exclude_gaps(range(200), range(20, 22), range(100, 130))))
    )
    assert list(result.get_windows()) == [0, 15, 30, 45, 135, 150]
    assert are_windows_constant(result.get_windows()) and result.counters.windows["incomplete"] == 5


@pytest.mark.parametrize(("missing", "is_complete"), [(3, True), (4, False)])
@pytest.mark.parametrize("position", ["start", "middle", "end"])
def test_max_interpolated_gap(missing, is_complete, position):
    first = {"start": 60, "middle": 80, "end": 105 - missing}[position]
    assert (
        60
        in run_grid(
            split_into_batches(build_rows(exclude_gaps(range(200), range(first, first + missing))))
        ).get_windows()
    ) == is_complete


def test_interpolation_uses_window_values_only():
    rows = build_rows(exclude_gaps(range(120), range(58, 60)), level=lambda second: second)
    windows = run_grid(split_into_batches(rows)).get_windows()
    assert windows[15][0, -3:].tolist() == [57, 57, 57]
    assert windows[30][0, 27:31].tolist() == [57, 58, 59, 60]


def test_out_of_order_rows_have_no_effect():
    shuffled, rng = build_rows(range(200)), np.random.default_rng(4)
    for row in shuffled:
        row.delay = rng.uniform(0, 5)
    result = run_grid(split_into_batches([*shuffled, *build_rows([30], delay=120)[:1]]))
    assert list(result.get_windows()) == list(range(0, 151, 15)) and are_windows_constant(
        result.get_windows()
    )
    assert (result.counters.rejected, result.counters.counter_resets) == ({"late": 1}, 0)


@pytest.mark.parametrize("delays", [(0.25, 3), (3, 0.25)])
def test_earliest_row_of_cell_wins(delays):
    duplicates = [
        RowMessage("mem", "n01", 50 + offset, {"level": value}, delay)
        for offset, value, delay in zip((0.1, 0.6), (7, 8), delays, strict=True)
    ]
    result = run_grid(split_into_batches(duplicates + build_rows(exclude_gaps(range(120), [50]))))
    assert result.get_windows()[30][0, 20] == 7 and result.counters.rejected == {"duplicate": 1}


def test_lagging_node_loses_no_window():
    result = run_grid(
        split_into_batches(
            build_rows(range(240)) + build_rows(exclude_gaps(range(200), [100]), "n02", delay=40)
        )
    )
    assert list(result.get_windows("n02")) == list(range(0, 151, 15))
    assert not result.counters.rejected and not get_timeouts(result)


@pytest.mark.parametrize(("ahead", "rejected"), [(86_400, {"future": 1}), (300, {})])
def test_future_row_closes_no_window(ahead, rejected):
    future_row = RowMessage("mem", "n01", 30 + ahead, {"level": 1}, delay=-ahead)
    result = run_grid(split_into_batches([*build_rows(exclude_gaps(range(200), [70])), future_row]))
    assert list(result.get_windows()) == list(range(0, 151, 15)) and are_windows_constant(
        result.get_windows()
    )
    assert result.counters.rejected == rejected


def test_stream_end_times_out_node():
    rows = build_rows(range(-300, 60))
    immediate = run_grid(split_into_batches(rows))
    assert max(immediate.get_windows()) == 15 and not immediate.counters.windows
    assert not get_timeouts(run_grid(split_into_batches(rows, until=119)))
    later = run_grid(split_into_batches(rows, until=120))
    assert later.counters.windows["incomplete"] == 2 and max(later.get_windows()) == 15
    assert [(entry.node, entry.since_us) for entry in get_timeouts(later)] == [("n01", (T + 60) * SECOND_US)]


@pytest.mark.parametrize("hop", [15, 14, 45, 1])
def test_window_boundaries(hop):
    schema = Schema((Metric("level::mem", "gauge"),), hop=hop)
    result = run_grid(split_into_batches(build_rows(range(120), level=lambda second: second)), schema)
    covered = [start for start in range(76) if (T + start) % hop == 0]
    assert [start for start in result.get_windows() if start >= 0] == covered
    assert all(result.get_windows()[start][0].tolist() == list(range(start, start + 45)) for start in covered)
    assert not result.counters.rejected


def test_missing_sampler_is_nan():
    windows = run_grid(
        split_into_batches([row for row in build_rows(range(120)) if row.topic == "mem"])
    ).get_windows()
    assert windows and all(
        np.isnan(entry[1]).all() and (entry[0] == 4096).all() for entry in windows.values()
    )


def test_incomplete_window_waits_for_watermark():
    rows = build_rows(range(120))
    delayed = [row for row in rows if row.time == 70]
    others = [row for row in rows if row.time != 70]
    result = run_grid(
        [
            build_batch(others, (T + 70) * SECOND_US, live=True),
            build_batch(delayed, (T + 120) * SECOND_US, live=True),
        ]
    )
    assert len(result.get_windows()) == 6 and not result.counters.rejected


def test_slow_sampler_is_interpolated():
    rows = [row for row in build_rows(range(-20, 120)) if row.topic == "mem" or row.time % 5 == 2]
    result = run_grid(split_into_batches(rows), replace(SCHEMA, periods={"net": 5}))
    assert max(result.get_windows()) == 75 and are_windows_constant(result.get_windows())


def test_rates_use_elapsed_time():
    times = [second + 0.5 * (second % 2) for second in range(120)]
    assert are_windows_constant(run_grid(split_into_batches(build_rows(times))).get_windows())


def test_cores_are_summarised_after_rate_conversion():
    cores = ("per_core_user0::stat", "per_core_user1::stat")
    schema = Schema(tuple(Metric(f"{entry}::stat", "counter", cores, entry) for entry in ("max", "min")))
    rows = [
        RowMessage("stat", "n01", second, {"per_core_user": [10**6 + second, 90 * second]})
        for second in range(60)
    ]
    assert run_grid(split_into_batches(rows), schema).get_windows()[0].mean(axis=1).tolist() == [90, 1]


def test_feed_gap_times_out_live_nodes_only():
    rows = build_rows([*range(100), *range(500, 600)])
    recorded = run_grid([build_batch(rows, (T + 700) * SECOND_US, final=True)])
    live = run_grid(split_into_batches(rows))
    activations_us = [output.time_us for output in live.outputs if isinstance(output, NodeActivation)]
    assert FeedGap() in recorded.outputs and not get_timeouts(recorded)
    assert len(get_timeouts(live)) == 1 and activations_us == [T * SECOND_US, (T + 500) * SECOND_US]
    assert list(recorded.get_windows()) == list(live.get_windows())


def test_node_limit_rejects_until_timeout():
    rows = build_rows(range(60)) + build_rows(range(1, 300), "n02")
    result = run_grid(
        split_into_batches(rows, batch_size=2), input_config=InputConfig(limits=InputLimits(nodes=1))
    )
    assert result.counters.rejected["too_many_nodes"] > 200 and min(result.get_windows("n02")) >= 120


def test_stuck_watermark_respects_buffer_limit():
    rows = build_batch(build_rows(range(100_000)), T * SECOND_US, live=True)
    result = run_grid([rows], input_config=InputConfig(limits=InputLimits(buffer_mib=1)))
    assert len(result.get_windows()) == 6664 and not result.counters.rejected


@pytest.mark.parametrize(("future_seconds", "gap"), [((30, 42), ()), ((30,), range(31, 43))])
def test_near_future_rows_discard_nothing(future_seconds, gap):
    ahead = [RowMessage("mem", "n01", second + 510, {"level": 1}, delay=-509.5) for second in future_seconds]
    result = run_grid(split_into_batches(build_rows(exclude_gaps(range(300), gap)) + ahead))
    assert not result.counters.rejected and not get_timeouts(result) and max(result.get_windows()) == 255
