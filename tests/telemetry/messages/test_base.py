"""The contract of every message format. A format that is registered without a writer fails these tests."""

import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_explainer.telemetry.batch import PipelineCounters
from stream_explainer.telemetry.input_config import InputLimits
from stream_explainer.telemetry.messages import FORMATS, detect_format
from stream_explainer.telemetry.schema import Metric, Schema
from stream_explainer.telemetry.schema_inference import infer_schema
from tests.telemetry.messages.message_writers import (
    WRITERS,
    LdmsSample,
    T,
    build_batch,
    build_input_config,
    build_windows,
    decode_batches,
    get_readings,
)

pytestmark = pytest.mark.parametrize("format_name", FORMATS)

SAMPLES = [
    LdmsSample(sampler, T + second, values, component, job=4119)
    for second in range(45)
    for component in (1, 2)
    for sampler, values in [
        ("meminfo", {"MemFree": 1000 * component - second, "Active(anon)": 0.5 + second}),
        ("procstat", {"user": 100 * second, "per_core_user": [second, 2 * second]}),
        ("procnetdev2", {"netdev_list.name": "lo", "netdev_list.rx_bytes": second}),
        ("procnetdev2", {"netdev_list.name": "eth0", "netdev_list.rx_bytes": 7 * second}),
    ]
]


def decode_messages(format_name, messages, **settings):
    return decode_batches([build_batch(messages)], build_input_config(format_name, **settings))


def get_present_readings(result):
    return {key: value for key, value in result.readings.items() if value is not None}


def test_round_trip(format_name):
    result = decode_messages(format_name, WRITERS[format_name](SAMPLES))
    assert get_present_readings(result) == get_readings(SAMPLES)
    assert result.jobs == {4119}
    assert not result.counters.rejected


def test_batch_size_invariance(format_name):
    batches = [build_batch([message]) for message in WRITERS[format_name](SAMPLES[:80])]
    assert get_present_readings(decode_batches(batches, build_input_config(format_name))) == get_readings(
        SAMPLES[:80]
    )


@settings(max_examples=25)
@given(st.lists(st.integers(0, 2**64 - 1) | st.floats(-1e30, 1e15), min_size=1, max_size=6))
def test_numbers_are_exact(format_name, numbers):
    samples = [LdmsSample("s", T + second, {"x": number}) for second, number in enumerate(numbers)]
    assert get_present_readings(decode_messages(format_name, WRITERS[format_name](samples))) == get_readings(
        samples
    )


@pytest.mark.parametrize("start", [18446744073709550000 - 4400, 2**63 - 2000, 2**53 - 2001])
def test_large_counter_rate(format_name, start):
    samples = [LdmsSample("s", T + second, {"x": start + 100 * second}) for second in range(45)]
    schema, counters = Schema((Metric("x::s", "counter"),)), PipelineCounters()
    result = build_windows(
        [build_batch(WRITERS[format_name](samples))], schema, build_input_config(format_name), counters
    )
    assert result[0].tolist() == [[100] * 45]
    assert counters.counter_resets == 0


def test_column_change(format_name):
    samples = [LdmsSample("s", T + second, {"MemFree": 1, "Cached": 2}) for second in range(20)]
    samples += [
        LdmsSample("s", T + second, {"Cached": 2, "Zswap": 3, "MemFree": 1}) for second in range(20, 45)
    ]
    schema = Schema((Metric("MemFree::s", "gauge"), Metric("Cached::s", "gauge")))
    result = build_windows(
        [build_batch(WRITERS[format_name](samples))], schema, build_input_config(format_name)
    )
    assert result[0].tolist() == [[1] * 45, [2] * 45]


@pytest.mark.parametrize("non_finite", [math.nan, math.inf, -math.inf])
def test_non_finite_value_is_missing(format_name, non_finite):
    samples = [
        LdmsSample("s", T + second, {"x": non_finite if second == 9 else 5.5, "y": 6}) for second in range(45)
    ]
    messages = [message for message in WRITERS[format_name](samples) if message[1] <= T + 45]
    result = decode_messages(format_name, messages)
    assert result.readings == get_readings(samples) | {("node01", 9, "x::s"): None}
    assert (result.counters.missing_values, result.counters.rejected) == (1, {})


def test_invalid_messages_are_isolated(format_name):
    valid_messages = list(WRITERS[format_name](SAMPLES))
    topic, time, value = valid_messages[0]
    invalid_values = [
        b'{"timestamp":18',
        b"\xff\xfe\x00",
        b"",
        None,
        b"[]",
        b"null",
        value[: len(value) // 3],
        b"[" * 10**5,
    ]
    result = decode_messages(
        format_name,
        [
            *valid_messages[:2],
            *((topic, time, invalid_value) for invalid_value in invalid_values),
            *valid_messages[2:],
        ],
    )
    assert get_present_readings(result) == get_readings(SAMPLES)
    assert [rejection.value for rejection in result.rejections] == invalid_values
    assert result.counters.rejected.total() == len(invalid_values)
    assert result.counters.rejected["empty"] == 2
    headers = dict(result.rejections[0].headers)
    assert (headers["topic"], headers["format"]) == (topic.encode(), format_name.encode())
    assert headers["timestamp_ms"] == b"%d" % (time * 1000 + 250)


def test_row_without_node_is_rejected(format_name):
    sample = LdmsSample("s", T, {"x": 1}, component=-1)
    messages = [(*prefix, value.replace(b"node-1", b"")) for *prefix, value in WRITERS[format_name]([sample])]
    result = decode_messages(format_name, messages[:1])
    assert (result.readings, result.counters.rejected) == ({}, {"no_node": 1})


def test_future_row_is_rejected(format_name):
    messages = [(topic, T - 86_400, value) for topic, _, value in WRITERS[format_name](SAMPLES[:1])]
    assert decode_messages(format_name, messages[:1]).counters.rejected == {"future": 1}


def test_size_and_width_limits(format_name):
    messages = list(WRITERS[format_name]([LdmsSample("s", T, {f"x{index}": 1 for index in range(50)})]))
    assert decode_messages(format_name, messages, limits=InputLimits(message_bytes=40)).counters.rejected == {
        "too_large": len(messages)
    }
    rejected = decode_messages(
        format_name, messages, limits=InputLimits(metrics_per_row=20)
    ).counters.rejected
    assert rejected == ({} if format_name == "prometheus-json" else {"too_many_metrics": len(messages)})


def test_wrong_format_gives_hint(format_name):
    messages = list(WRITERS[format_name](SAMPLES))
    assert detect_format(messages[0][2]) == format_name
    assert not decode_messages(format_name, messages).counters.format_hints
    for configured in FORMATS.keys() - {format_name}:
        result = decode_messages(configured, messages)
        assert not result.readings
        assert f"format: {format_name}" in result.counters.format_hints[messages[0][0]]


def test_rename_applies(format_name):
    rename = {"MemFree": "free", "*#eth0::procnetdev2": "*#ens3::procnetdev2"}
    names = {
        key[2] for key in decode_messages(format_name, WRITERS[format_name](SAMPLES), rename=rename).readings
    }
    assert names >= {"free::meminfo", "rx_bytes#ens3::procnetdev2", "rx_bytes#lo::procnetdev2"}
    assert names.isdisjoint({"MemFree::meminfo", "rx_bytes#eth0::procnetdev2"})


@pytest.mark.parametrize(("fast_seconds", "slow_seconds"), [(1, 5), (2, 10), (10, 60), (15, 15), (60, 300)])
def test_mixed_sampling_intervals(format_name, fast_seconds, slow_seconds):
    seconds = range(20 * slow_seconds + 200)
    samples = [LdmsSample("meminfo", T + second, {"MemFree": 7}) for second in seconds[::fast_seconds]]
    samples += [
        LdmsSample("vmstat", T + second, {"pgfault": 100 * second}) for second in seconds[::slow_seconds]
    ]
    batches = [build_batch(WRITERS[format_name](sorted(samples, key=lambda sample: sample.time)))]
    schema = infer_schema(batches, build_input_config(format_name)).schema
    assert (schema.interval_us, schema.max_period_us) == (fast_seconds * 10**6, slow_seconds * 10**6)
    windows = build_windows(batches, schema, build_input_config(format_name))
    interior_windows = [
        values
        for start, values in windows.items()
        if slow_seconds <= start <= seconds[-1] - schema.duration_us / 1e6 - slow_seconds
    ]
    assert len(interior_windows) > 5
    assert (np.array(interior_windows) == np.array([[7], [100]])).all()


def test_no_value_marker_is_missing(format_name):
    samples = [LdmsSample("bmc", T + second, {"fan1": rpm, "x": 1}) for second, rpm in enumerate([-1, 900])]
    readings = get_present_readings(decode_messages(format_name, WRITERS[format_name](samples)))
    assert get_readings(samples).items() - readings.items() == {(("node01", 0, "fan1::bmc"), -1)}
