"""The recording, rewritten into each format, gives the same incidents from one model."""

from functools import partial

import pytest

from stream_explainer.runtime.files import source
from stream_explainer.runtime.files.source import FileSource
from stream_explainer.telemetry.messages import FORMATS
from stream_explainer.telemetry.schema_inference import infer_schema
from tests.recording import CAPTURE, INPUT_CONFIG, replay_events
from tests.telemetry.files.table_writers import write_store_csv, write_wide_csv, write_wide_parquet
from tests.telemetry.messages.message_writers import (
    WRITERS,
    build_batch,
    build_input_config,
    load_recorded_samples,
    write_capture,
)

TABLE_WRITERS = {
    "store_csv": write_store_csv,
    "time_format=1": partial(write_store_csv, msec=True),
    "ietfcsv": partial(write_store_csv, ietf=True),
    "userdata": partial(write_store_csv, userdata=True),
    "packed arrays": partial(write_store_csv, packed=True),
    "altheader": partial(write_store_csv, altheader=True),
    "rollover": partial(write_store_csv, rollover_seconds=300),
    "every option": partial(
        write_store_csv,
        msec=True,
        ietf=True,
        userdata=True,
        packed=True,
        altheader=True,
        rollover_seconds=300,
    ),
    "wide": write_wide_csv,
    "wide, dates, newest first": partial(write_wide_csv, dates=True, order="-time"),
    "wide, no samplers, shuffled": partial(
        write_wide_csv, omit_samplers=True, order="shuffled", name="test.csv.gz"
    ),
    "parquet": partial(write_wide_parquet, dates=True),
    "parquet, no samplers, shuffled": partial(write_wide_parquet, omit_samplers=True, order="shuffled"),
}


@pytest.fixture(scope="module")
def expected_events(recording_model):
    events = replay_events(recording_model, CAPTURE)
    assert sum(event["state"] == "opened" for event in events) >= 6
    return events


@pytest.mark.parametrize("name", FORMATS)
def test_message_formats_give_same_events(name, recording_model, expected_events, tmp_path):
    capture = write_capture(tmp_path / "capture.jsonl", WRITERS[name](load_recorded_samples()))
    assert replay_events(recording_model, capture, input_config=build_input_config(name)) == expected_events


@pytest.mark.parametrize("name", TABLE_WRITERS)
def test_table_formats_give_same_events(name, recording_model, expected_events, tmp_path, monkeypatch):
    monkeypatch.setattr(source, "_MAX_CHUNK_BYTES", 2**18)
    assert (
        replay_events(recording_model, TABLE_WRITERS[name](tmp_path, load_recorded_samples()))
        == expected_events
    )


def test_avro_gives_same_schema():
    from_avro = infer_schema(
        [build_batch(WRITERS["ldms-avro"](load_recorded_samples()))], build_input_config("ldms-avro")
    )
    assert from_avro == infer_schema(FileSource([CAPTURE], INPUT_CONFIG), INPUT_CONFIG)
