"""Behaviour that is specific to one message format."""

import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_explainer.jobs.job_codes import encode_job_id
from stream_explainer.telemetry.input_config import FieldConfig, InputLimits
from tests.telemetry.messages.message_writers import T, decode_values, encode_avro_message


def get_values(result):
    return {name: value for (_, _, name), value in result.readings.items()}


def encode_message(**members):
    return json.dumps(members).encode()


def test_static_decomposition_renamed_columns():
    fields = FieldConfig(time="when", node="where", job="slurm", device="nic")
    result = decode_values(
        "ldms-json",
        encode_message(when=T + 0.5, where="cn01", slurm=7, nic="ib0", rx=5),
        topic="node_net",
        input={"sampler": "procnetdev2", "fields": fields},
        rename={"rx#*": "rx_bytes#*"},
    )
    assert (result.readings, result.jobs) == ({("cn01", 0.5, "rx_bytes#ib0::procnetdev2"): 5}, {7})


@pytest.mark.parametrize(
    ("members", "fields"),
    [
        ({"timestamp": T, "producer": "cn01"}, FieldConfig()),
        ({"M_timestamp": T, "M_producer": "cn01"}, FieldConfig()),
        ({"timestamp": T, "instance": "cn01/net"}, FieldConfig(node="instance")),
        ({"timestamp": "2027-01-15T08:00:00Z", "host": "cn01"}, FieldConfig()),
    ],
)
def test_static_decomposition_record_members(members, fields):
    row = encode_message(**members, **{"netdev_list[name]": "lo", "netdev_list[rx_bytes]": 5})
    result = decode_values("ldms-json", row, topic="net", input={"fields": fields})
    assert result.readings == {("cn01", 0, "rx_bytes#lo::net"): 5}


@pytest.mark.parametrize("name", ["ldms-json", "telegraf-json", "prometheus-json", "windows"])
def test_nesting_limit_ignores_strings(name):
    def count_rejections(extra):
        return decode_values(name, b'{"x":%b}' % extra, limits=InputLimits(nesting=5)).counters.rejected

    assert count_rejections(b"[" * 5 + b"]" * 5) == {"too_deep": 1}
    assert "too_deep" not in count_rejections(b"[" * 4 + b"]" * 4) + count_rejections(
        b'"\\"' + b"[" * 50 + b'"'
    )


LONGS = st.integers(-(2**52), 2**52)
AVRO_FIELDS = st.one_of(
    st.tuples(st.just("long"), LONGS),
    st.tuples(st.just("int"), st.integers(-(2**31), 2**31 - 1)),
    st.tuples(st.just("float"), st.floats(-(2.0**50), 2.0**50, width=32)),
    st.tuples(st.just("double"), st.floats(-1e15, 1e15)),
    st.tuples(st.just("boolean"), st.booleans()),
    st.tuples(st.just("string"), st.text(max_size=80)),
    st.tuples(st.sampled_from([["null", "long"], ["long", "null"]]), st.none() | LONGS),
    st.tuples(st.just(["null", "string"]), st.none() | st.text()),
    st.tuples(st.just({"type": "array", "items": "long"}), st.lists(LONGS, max_size=70)),
    st.tuples(st.just({"type": "array", "items": "double"}), st.lists(st.floats(-9, 9), max_size=3)),
)


@settings(max_examples=60)
@given(st.lists(AVRO_FIELDS, max_size=8))
def test_avro_matches_fastavro(fields):
    named = {f"f{index}x": field for index, field in enumerate(fields)}
    named |= {"timestamp": ("long", T * 1000), "host": ("string", "cn01")}
    value = encode_avro_message(*({name: field[part] for name, field in named.items()} for part in (0, 1)))
    expected = {}
    for name, (avro_type, item) in list(named.items())[:-2]:
        if isinstance(item, list):
            expected |= {f"{name}{index}::mem": entry for index, entry in enumerate(item)}
        elif "string" not in avro_type:
            expected[f"{name}::mem"] = item
    malformed = [value + b"\0", *(value[:length] for length in range(5, len(value)))]
    result = decode_values("ldms-avro", *malformed, value)
    assert get_values(result) == expected
    assert result.counters.rejected == {"not_avro": len(malformed)}


def test_avro_array_blocks():
    types = {"timestamp": "long", "component_id": "long", "a": {"type": "array", "items": "long"}}
    prefix = encode_avro_message(types, {"timestamp": T * 1000, "component_id": 1, "a": []})[:-1]
    other = encode_avro_message(types, {"timestamp": T * 1000, "component_id": 2, "a": [9]})
    unbounded = prefix + b"\xfe" + b"\xff" * 8 + b"\x01"
    result = decode_values("ldms-avro", prefix + bytes([3, 4, 2, 4, 2, 6, 0]), other, unbounded)
    assert list(result.readings.values()) == [1, 2, 3, 9]
    assert result.counters.rejected == {"not_avro": 1}


def test_avro_unusable_schema():
    nested = encode_avro_message({"m": {"type": "map", "values": "long"}}, {"m": {}})
    result = decode_values("ldms-avro", b"\0\x7f\0\0\0abc", b"\0\xff\0\0\0abc", nested)
    assert [entry.reason for entry in result.rejections] == [
        "unknown_schema",
        "not_avro",
        "unsupported_schema",
    ]


POINT = {"name": "cpu", "tags": {"host": "cn01", "cpu": "cpu3", "rack": "r7"}, "fields": {"usage_user": 1.5}}


@pytest.mark.parametrize(
    "time",
    [T + 0.25, T * 1000 + 250, T * 10**6 + 250_000, T * 10**9 + 250_000_000, "2027-01-15T09:00:00.25+01:00"],
)
def test_telegraf_json_times(time):
    result = decode_values("telegraf-json", encode_message(**POINT, timestamp=time))
    assert result.readings == {("cn01", 0.25, "usage_user#cpu3::cpu"): 1.5}


def test_telegraf_json_time_format():
    fields = FieldConfig(time_format="%d/%m/%Y %H:%M:%S")
    point = encode_message(**POINT, timestamp="05/01/2027 08:00:00")
    assert decode_values("telegraf-json", point).counters.rejected == {"no_time": 1}
    assert next(iter(decode_values("telegraf-json", point, input={"fields": fields}).readings))[1] == -864_000


def test_telegraf_json_batches_and_non_numeric_fields():
    points = [
        POINT | {"timestamp": T + index, "fields": {"a": index, "up": True, "state": "ok"}}
        for index in range(6)
    ]
    lines = b"".join(encode_message(**point) + b"\n" for point in points[4:])
    result = decode_values(
        "telegraf-json", encode_message(metrics=points[:2]), b" " + encode_message(metrics=points[2:4]), lines
    )
    assert result.readings == {
        ("cn01", index, name): value
        for index in range(6)
        for name, value in (("a#cpu3::cpu", index), ("up#cpu3::cpu", 1))
    }


def test_configured_device_tags():
    point = encode_message(**POINT | {"tags": POINT["tags"] | {"aisle": "b"}}, timestamp=T)
    assert get_values(decode_values("telegraf-json", point)) == {"usage_user#b.cpu3::cpu": 1.5}
    only_cpu = decode_values("telegraf-json", point, input={"fields": FieldConfig(device="cpu")})
    assert get_values(only_cpu) == {"usage_user#cpu3::cpu": 1.5}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (
            "m,host=n a=1i,b=2u,c=-1.5e3,d=t,e=FALSE",
            {"a::m": 1, "b::m": 2, "c::m": -1500, "d::m": 1, "e::m": 0},
        ),
        (r"m\ x\,y,host=n,path=/a\ b\,c\=d k\ \=\,=1", {"k =,#/a b,c=d::m x,y": 1}),
        ('m,host=n s="a=1, \\"b\\"\n c=2",pi=3i', {"pi::m": 3}),
        ("# a comment\nm,host=n taxi=1,menu=2.", {"taxi::m": 1, "menu::m": 2}),
        ("m,host=n,job_id=9 a=1,job_id=9i", {"a::m": 1}),
    ],
)
def test_line_protocol(line, expected):
    lines = [f"{line} {T + index}000000000{end}".encode() for index, end in enumerate(("", "\n", "\r\n"))]
    result = decode_values("telegraf-influx", *lines, lines[1] + lines[2])
    assert result.readings == {
        ("n", index, name): value for index in range(3) for name, value in expected.items()
    }
    assert not result.counters.rejected


@pytest.mark.parametrize(
    "line", ["m,host=n", "m,host=n a= 1", "m,host=n a=x 1", 'm,host=n a="1 1', "m a=1 1 1"]
)
def test_malformed_line_protocol(line):
    assert decode_values("telegraf-influx", line.encode()).counters.rejected == {"bad_line": 1}


@pytest.mark.parametrize(
    ("instance", "node"), [("cn01:9100", "cn01"), ("[fd00::1]:9100", "fd00::1"), ("a", "a")]
)
def test_prometheus_labels(instance, node):
    labels = {"__name__": "x_total", "instance": instance, "job": "node", "mode": "user", "cpu": "3"}
    sample = encode_message(timestamp="2027-01-15T08:00:00Z", value="1.5", name="x_total", labels=labels)
    assert decode_values("prometheus-json", sample, topic="metrics").readings == {
        (node, 0, "x_total#user.cpu3::metrics"): 1.5
    }
    by_job = decode_values("prometheus-json", sample, input={"fields": FieldConfig(sampler="job")})
    assert get_values(by_job) == {"x_total#user.cpu3::node": 1.5}


@pytest.mark.parametrize("text", ["NaN", "+Inf", "-Inf", "", "twelve", None])
def test_prometheus_non_numeric_value(text):
    samples = [
        encode_message(timestamp=T + index, value=value, name="x", labels={"instance": "n"})
        for index, value in enumerate([text, "2"])
    ]
    result = decode_values("prometheus-json", *samples)
    assert (list(result.readings.values()), result.counters.missing_values) == ([None, 2], 1)


def test_overlapping_and_unordered_windows():
    def encode_window(first):
        series = list(range(first, first + 4))
        return encode_message(
            node="n", start=T + 10 * first, step_seconds=10, job_id="12_3", metrics={"a": series}
        )

    result = decode_values("windows", *map(encode_window, [4, 0, 2, 10, 6, 6]))
    assert result.readings == {("n", 10 * step, "a::mem"): step for step in range(14)}
    assert result.jobs == {encode_job_id("12_3")}


@pytest.mark.parametrize("metrics", [{}, {"a": []}, {"a": [1, 2], "b": [math.pi]}])
def test_uneven_window_is_rejected(metrics):
    result = decode_values("windows", encode_message(node="n", start=T, metrics=metrics))
    assert result.counters.rejected == {"uneven_window": 1}
