"""Parsing of user-edited files: the config, the node map and labels."""

import pytest

from stream_explainer.errors import UserError
from stream_explainer.runtime.config import load_config
from stream_explainer.runtime.config.node_map import read_node_map
from stream_explainer.training.labels import read_labels


@pytest.fixture
def write_file(tmp_path):
    def write_content(text):
        (tmp_path / "file").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "file"

    return write_content


@pytest.mark.parametrize(
    "text",
    [
        "component_id,host\n1,cn01\n1002,cn01\n",
        "1,cn01\n1002,cn01",
        "\ufeffOur nodes\r\n\r\nHostname;Rack;Component ID\r\ncn01;a;1\r\n;;\r\ncn01;b;1002.0\r\n",
        'id\tnode\n001\t cn01\n# spare\n"1,002"\tcn01\n',
    ],
)
def test_node_map_formats(write_file, text):
    assert read_node_map(write_file(text)) == {1: "cn01", 1002: "cn01"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,cn01\n1,cn02\n", "line 2: the id 1 is already 'cn01'"),
        ("1,cn01\nx2,cn02\n", "line 2: 'x2' is not a component id"),
        ("1,cn01\n2\n", "line 2: it has no host"),
        ('1,cn01\n2,"cn02\n3,cn03\n', "line 2: unterminated quote"),
        ("cn01,1\n", "no header"),
        ("id,host\n", "is empty"),
        ("id,host\n1,a\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_invalid_node_map_errors(write_file, text, message):
    with pytest.raises(UserError, match=message):
        read_node_map(write_file(text))


@pytest.mark.parametrize(
    "start",
    [
        "1800000030",
        "1.80000003e+09",
        "1800000030000",
        "15 Jan 2027 8:00:30 AM",
        "Fri Jan 15 2027 09:00:30 GMT+0100 (CET)",
    ],
)
def test_label_time_formats(write_file, start):
    (span,) = read_labels(
        [write_file(f"Faults\nLabel;Host;Start Time;End\nLeak;n;{start};1800000090\n")]
    ).spans
    assert span[:4] == ("n", 1800000030 * 10**6, 1800000090 * 10**6, "leak")


def test_unquoted_scalars_follow_field_type(write_file):
    text = (
        "kafka: {bootstrap_servers: 10:20, group_id: no, sasl_plain_password: 007}\nlimits: {nodes: 20_000}\n"
    )
    config = load_config(write_file(text))
    assert (config.kafka.bootstrap_servers, config.kafka.group_id) == ("10:20", "no")
    assert (config.kafka.sasl_plain_password.read_value(), config.limits.nodes) == ("007", 20_000)


def test_yaml_merge_key_override(write_file):
    config = load_config(write_file("input:\n- &a {topics: x, start: earliest}\n- {<<: *a, topics: y}\n"))
    assert [(entry.topics, entry.start) for entry in config.input] == [("x", "earliest"), ("y", "earliest")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model: a\nhttp: {}\nmodel: b\n", "sets model twice, on lines 1 and 3"),
        ("input:\n- start: latest\n  'start': earliest\n", "sets start twice, on lines 2 and 3"),
        ("limits: {nestin: 5}", "limits.nestin is not a setting. Did you mean 'nesting'"),
        ("a: &a [*a]", "Does an alias refer to itself"),
        ("[" * 5000, "not valid YAML"),
        ("input: {format: ldms-avro}", "Add `schema_registry"),
        ("schema_registry: {url: 'http://me:hunter2@localhost'}", "^(?!.*hunter2).*holds credentials"),
        ("rename: {a: '*b'}", "at most one"),
        ("nodes: {template: '{component_id:9999999999}'}", "must look like"),
    ],
)
def test_invalid_config_errors(write_file, text, message):
    with pytest.raises(UserError, match=message):
        load_config(write_file(text))
