"""Job ids in every message and file format."""

import json

import polars as pl
import pytest

from stream_explainer.jobs.job_codes import NO_JOB, UNKNOWN_JOB, encode_job_id, get_job_id
from stream_explainer.telemetry.grid.window_reader import extract_windows
from stream_explainer.telemetry.messages import FORMATS
from stream_explainer.telemetry.schema import Metric, Schema
from tests.telemetry.files.table_writers import (
    read_files,
    read_text,
    write_store_csv,
    write_wide_csv,
    write_wide_parquet,
)
from tests.telemetry.messages.message_writers import (
    WRITERS,
    LdmsSample,
    T,
    build_batch,
    build_input_config,
    decode_batches,
    decode_values,
    get_readings,
)

TABLE_WRITERS = {
    "store_csv": write_store_csv,
    "ietfcsv, userdata": lambda *arguments: write_store_csv(*arguments, ietf=True, userdata=True),
    "wide": write_wide_csv,
    "parquet": write_wide_parquet,
}


@pytest.mark.parametrize("format_name", [*FORMATS, *TABLE_WRITERS])
@pytest.mark.parametrize(
    "job_ids",
    [
        ["4119_3", "4119_4", "4119"],
        ["4119.1", "4119.10"],
        ["7;12", "7"],
        ["f2Zr8Kq"],
        [412345678901234567, 412345678901234568, 2**63 - 1],
    ],
    ids=str,
)
def test_job_ids_round_trip(format_name, job_ids, tmp_path):
    samples = [LdmsSample("s", T + second, {"x": 1}, job=job_id) for second, job_id in enumerate(job_ids)]
    if format_name in FORMATS:
        result = decode_batches([build_batch(WRITERS[format_name](samples))], build_input_config(format_name))
    else:
        result = read_files(TABLE_WRITERS[format_name](tmp_path, samples))
    assert set(map(get_job_id, result.jobs)) == set(map(str, job_ids))
    assert result.readings == get_readings(samples)


@pytest.mark.parametrize("format_name", FORMATS)
@pytest.mark.parametrize(("job_id", "expected_code"), [(None, UNKNOWN_JOB), ("", UNKNOWN_JOB), (0, NO_JOB)])
def test_message_without_job(format_name, job_id, expected_code):
    samples = [LdmsSample("s", T + second, {"x": 1}, job=job_id) for second in range(45)]
    batches, input_config = [build_batch(WRITERS[format_name](samples))], build_input_config(format_name)
    assert decode_batches(batches, input_config).jobs == {expected_code}
    blocks = list(extract_windows(batches, Schema((Metric("x::s", "gauge"),)), input_config))
    assert {(job, busy) for block in blocks for job, busy in zip(block.jobs, block.busy, strict=True)} == {
        (expected_code, 0)
    }


def test_null_job_in_message_is_unknown():
    value = json.dumps({"timestamp": T, "component_id": 1, "job_id": None, "x": 1}).encode()
    assert decode_values("ldms-json", value).jobs == {UNKNOWN_JOB}


@pytest.mark.parametrize("quote", ["", '"'], ids=["kernel", "polars"])
@pytest.mark.parametrize("cell", ["", "NA", "0", "0.0"])
def test_empty_csv_cell_is_no_job(tmp_path, cell, quote):
    text = f"time,node,job_id,x\n{T},{quote}a{quote},{cell},1\n"
    assert read_text(tmp_path, text).jobs == {NO_JOB}


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64, pl.String])
def test_null_parquet_cell_is_no_job(tmp_path, dtype):
    job_ids = pl.Series([7, None]).cast(dtype)
    pl.DataFrame({"time": [T, T + 1], "node": "a", "job_id": job_ids, "x": 1}).write_parquet(tmp_path / "t")
    assert read_files(tmp_path).jobs == {7, NO_JOB}


def test_table_without_job_column_is_unknown(tmp_path):
    assert read_text(tmp_path, f"time,node,x\n{T},a,1\n").jobs == {UNKNOWN_JOB}


@pytest.mark.parametrize(
    ("field", "job_id"), [('"4119_3"', "4119_3"), ("412345678901234567i", "412345678901234567")]
)
def test_telegraf_job_field(field, job_id):
    lines = [f"m,host=n x=1,job_id={field} {T + second}".encode() for second in range(2)]
    for line_count in (1, 2):  # the second line may use the typed decoder
        assert decode_values("telegraf-influx", *lines[:line_count]).jobs == {encode_job_id(job_id)}
