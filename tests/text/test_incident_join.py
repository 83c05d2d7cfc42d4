"""Texts in the pipeline, beside the recording's first fault: it starts at +97 s and opens at +142 s."""

import json
from itertools import groupby, pairwise

import jsonschema
import numpy as np
import pytest

from stream_explainer.incidents.events import Event, build_json_schema, encode_event
from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.telemetry.batch import Batch, Messages, Rejection
from stream_explainer.text.hostname_index import MINUTE_US, HostnameIndex
from stream_explainer.text.incident_join import TextConfig, TextJoiner
from stream_explainer.text.messages import TextEvent, TextMessage
from stream_explainer.time_conversion import SECOND_US
from tests.recording import INPUT_CONFIG, START, merge_by_timestamp, read_capture


def build_text_records(*timed_texts):
    return [
        {"topic": "alerts", "timestamp_ms": 1000 * (START + second), "value": text}
        for second, text in timed_texts
    ]


def build_record_batch(records, until, **options):
    parts = []
    for topic, selected in groupby(
        sorted(records, key=lambda item: item["topic"]), lambda item: item["topic"]
    ):
        values, timestamps_us = zip(
            *((item["value"], item["timestamp_ms"] * 1000) for item in selected), strict=True
        )
        values = [value.encode() if isinstance(value, str) else value for value in values]
        parts.append(Messages(topic, values, np.array(timestamps_us)))
    return Batch(parts, (START + until) * SECOND_US, live=True, **options)


def process_records(pipeline, records, boundaries, **options):
    for first, last in pairwise(boundaries):
        selected = [item for item in records if first <= item["timestamp_ms"] / 1000 - START < last]
        yield from pipeline.process_batch(build_record_batch(selected, last, **options))


def filter_events(outputs):
    return [output for output in outputs if isinstance(output, Event)]


@pytest.fixture
def create_pipeline(recording_model, text_model):
    def create_pipeline(models=(recording_model,), **settings):
        joiner = TextJoiner(TextConfig(topic="alerts", model="", **settings), text_model)
        return Pipeline(
            list(map(ModelAssignment, models)),
            INPUT_CONFIG,
            IncidentConfig(),
            text_joiner=joiner,
        )

    return create_pipeline


@pytest.mark.parametrize(
    ("node", "text", "is_named"),
    [
        ("node1", "(NODE1): down.", True),
        ("node1", "ssh root@node1.hpc.example.org:22", True),
        ("node1", "node1_Disk Usage", True),
        ("node1", "\x1b[31mnode1\x1b[0m节点", True),
        ("node1", "node10 anode1 node1b node1-bmc gpu-node1 www.node1.org", False),
        ("node10", "node1 node100", False),
        ("node1.a.org", "node1 failed", True),
        ("node1.a.org", "node1.a.org failed", True),
        ("node1.a.org", "node1.b.org failed", False),
        ("17", "error 17", False),
        ("10.0.0.1", "no route to 10.0.0.1", True),
        ("10.0.0.1", "no route to 10.0.0.12", False),
    ],
)
def test_hostname_matches_whole_words(node, text, is_named):
    index = HostnameIndex(10, 2**20)
    index.add_message(TextMessage(5, "id", text, None))
    assert bool(list(index.find_messages(node, 0, 10))) == is_named


def test_index_memory_is_bounded():
    index = HostnameIndex(3, 100_000)
    index.add_message(TextMessage(0, "", "cn2 fan failed", None))
    for number in range(5000):
        index.add_message(
            TextMessage(5000 - number, str(number), "cn1 retry" if number % 2 else "cn1 again", None)
        )
    assert [item.timestamp_us for item in index.find_messages("cn1", 0, MINUTE_US)] == [1, 2]
    assert len(list(index.find_messages("cn2", 0, MINUTE_US))) == 1
    for number in range(5000):
        index.add_message(TextMessage(number * SECOND_US, str(number), f"host{number}", None))
    assert 0 < sum(bool(list(index.find_messages(f"host{n}", 0, 10**12))) for n in range(5000)) < 200


TEXT_RECORDS = build_text_records(
    (5, "node01 long before"),
    (60, "node01: memory is low"),
    (120, '{"host": "node01.example", "message": "oom-killer invoked"}'),
    (150, "node010 is out of memory"),
    (160, "node01 is swapping"),
    (161, "node01: memory is low"),
    (162, "node01 " + "x " * 2000 + "out of disk space"),
    (250, "node01 afterwards"),
)


@pytest.mark.parametrize("step", [1, 7, 130])
def test_join_is_independent_of_batch_size(create_pipeline, step):
    def replay_in_steps(step):
        records = merge_by_timestamp(read_capture(last=260), TEXT_RECORDS)
        return filter_events(
            process_records(create_pipeline(near_seconds=60), records, [*range(0, 260, step), 260])
        )

    events = replay_in_steps(step)
    assert events == replay_in_steps(260)
    updates = [event for event in events if event.new_texts]
    assert [[text.label for text in item.new_texts] for item in updates] == [
        ["memory"] * 2,
        ["memory"],
        ["disk"],
    ]
    assert {(item.state, item.reason) for item in updates} == {("updated", "text")}
    assert [event.sequence for event in events] == list(range(len(events)))
    assert len({event.id for event in events}) == len(events)
    assert (events[-1].state, events[-1].texts) == ("resolved", updates[-1].texts)
    assert len(events[-1].texts[-1].text) < 1010
    jsonschema.validate(json.loads(encode_event(updates[0])), build_json_schema())


def test_texts_per_incident_limit(create_pipeline):
    records = merge_by_timestamp(
        read_capture(last=260),
        build_text_records(*((second, f"node01 retry {second}") for second in range(150, 200))),
    )
    events = filter_events(process_records(create_pipeline(per_node=3), records, range(0, 270, 10)))
    assert [text.text[-3:] for text in events[-1].texts] == ["150", "151", "152"]


def test_texts_join_silent_incident(create_pipeline):
    records = merge_by_timestamp(
        read_capture(last=50), build_text_records((49, "node01 power supply failed"), (130, "node01 fan"))
    )
    events = filter_events(process_records(create_pipeline(), records, range(0, 170, 5)))
    assert [(item.label, item.state, len(item.texts)) for item in events] == [
        ("silent", "opened", 0),
        ("silent", "updated", 1),
        ("silent", "updated", 2),
    ]


@pytest.mark.parametrize("stop", [100, 145, 165, 190])
def test_restart_preserves_text_events(create_pipeline, stop):
    records, first = merge_by_timestamp(read_capture(last=260), TEXT_RECORDS), create_pipeline()
    outputs = list(process_records(first, records, [0, stop]))
    second = create_pipeline()
    second.restore_snapshots(first.create_snapshots())
    assert list(process_records(second, records, [0, stop], replaying=True)) == []
    outputs += process_records(second, records, range(stop, 265, 5))
    assert filter_events(outputs) == filter_events(process_records(create_pipeline(), records, [0, 260]))
    assert sum(isinstance(output, TextEvent) for output in outputs) == len(TEXT_RECORDS)


def test_invalid_texts_are_rejected(create_pipeline):
    invalid = {"empty": " ", "not_text": b"\xff", "no_text": '{"text": 5}', "too_large": "x" * 32_769}
    valid = ["{1}[Hardware Error]: DIMM", '{"text": "low disk space"}', '{"a":' * 5000]
    pipeline = create_pipeline(models=())
    outputs = list(
        process_records(pipeline, build_text_records(*enumerate([*invalid.values(), *valid])), [0, 10])
    )
    assert [item.reason for item in outputs if isinstance(item, Rejection)] == list(invalid)
    assert [item.label for item in outputs if isinstance(item, TextEvent)][:2] == ["hardware", "disk"]
    assert pipeline.counters.rejected == dict.fromkeys(invalid, 1)
