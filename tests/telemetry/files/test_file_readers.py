import gzip
import random
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_explainer.errors import UserError
from stream_explainer.runtime.files import source as file_source
from stream_explainer.runtime.files.source import FileSource
from stream_explainer.telemetry.files import csv_parser
from stream_explainer.telemetry.input_config import FieldConfig
from tests.recording import (
    CAPTURE,
    RECORDING_DIRECTORY,
    read_capture,
    replay_events,
    run_command,
    write_capture,
)
from tests.telemetry.files.table_writers import (
    read_files,
    read_text,
    write_store_csv,
    write_wide_csv,
    write_wide_parquet,
)
from tests.telemetry.messages.message_writers import LdmsSample, T, get_readings

SIMPLE_CSV = f"time,node,watts,rpm\n{T},007,1234.5,3\n{T + 1},007,-2,1500000\n"
EXPECTED_READINGS = {
    ("007", 0, "watts::mem"): 1234.5,
    ("007", 0, "rpm::mem"): 3,
    ("007", 1, "watts::mem"): -2,
    ("007", 1, "rpm::mem"): 1_500_000,
}


@pytest.mark.parametrize(
    "text",
    [
        SIMPLE_CSV,
        SIMPLE_CSV.rstrip(),
        "\ufeff" + SIMPLE_CSV.replace("\n", "\r\n"),
        SIMPLE_CSV.replace(",", "\t"),
        SIMPLE_CSV.replace(",", " , "),
        SIMPLE_CSV.replace("\n", ",\n"),
        SIMPLE_CSV.replace("\n", "\n\n,,,\n"),
        "Rack 3, by time\n\n" + SIMPLE_CSV + "# the end\n",
        SIMPLE_CSV + SIMPLE_CSV,
        SIMPLE_CSV.replace("1234", "\uff11\uff12\uff13\uff14"),
        f"watts,rpm,node,#Time\n1234.5,3,007,{T}\n-2,1500000,007,{T + 1}\n",
        "time,node,metric,value\n"
        + "".join(f"{T + index},{node},{name},{x}\n" for (node, index, name), x in EXPECTED_READINGS.items()),
        SIMPLE_CSV.replace("time,node", "Time (UTC),Host Name"),
        f'time;node;watts;rpm\n{T};007;1.234,5;3\n"{T + 1}";"007";\u22122;1.500.000\n',
        f'time,node,watts,rpm\n"1,800,000,000",007,"1,234.5",3\n{T + 1}, "007",-2,1 500 000\n',
        f',rpm,watts,node,time,note\n0,3,1234.5,007,{T}000,"two\nlines, here"\n1,1.5e6,-2,007,{T + 1}000,\n',
        "date,time,node,watts,rpm\n15/1/2027,8:00:00 AM,007,1234.5,3\n15/1/2027,8:00:01 AM,007,-2,1500000\n",
        "time,node,watts,rpm\n15.01.2027 08:00:00,007,1234.5,3\n2027-01-15T03:00:01-05:00,007,-2,1500000\n",
    ],
)
def test_csv_dialects(tmp_path, text):
    result = read_text(tmp_path, text)
    assert (result.readings, result.counters.rejected) == (EXPECTED_READINGS, {})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            f'time,node,x\n{T},a,1\n{T + 1},a,"1,500"\n',
            "line 3: '1,500' in x could be a fraction or thousands",
        ),
        (f"time;node;x\n{T};a;1.500\n", "line 2: '1.500' in x could be"),
        (f"time,node,x\n{T},a,45%\n", "line 2: '45%' in x is not a plain number"),
        (f"time,node,x\n{T},a,7.34E+10\n", "rounded by a spreadsheet"),
        ("time,node,x\n05/01/2027 08:00:00,a,1\n", "line 2: .* more than one date.*time_format"),
        ("time,node,x\nmorning,a,1\nnoon,a,1\n", "'morning' is not a time"),
        ("time,node,x\n46402.33333,a,1\n46402.33335,a,1\n", "day numbers"),
        ("time,node,x\n20270115080000,a,1\n20270115080001,a,1\n", "no epoch times"),
        (f"time,node,x,x\n{T},a,1,2\n", "the column 'x' twice"),
        (f"when,node,x\n{T},a,1\n", "No telemetry.*input.fields"),
    ],
)
def test_ambiguous_values_raise(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_text(tmp_path, text)


CELLS = st.from_regex(r"(-?[0-9]{1,17}(\.[0-9]{0,17})?)?", fullmatch=True) | st.sampled_from(
    ["0", "-", ".5", "1e3", "1.2.3", " 7", "nan", "0.1", "4503599627370495", "0.000000000000000000001"]
)


@settings(max_examples=150)
@given(st.lists(CELLS, min_size=1, max_size=2), st.sampled_from(["n", " n ", "", "NA", "\u00e9"]))
def test_kernel_matches_polars(tmp_path, monkeypatch, cells, node):
    text = "time,node,x,y\n" + "".join(
        f"{T + index}.25,{node},{cell},1\n" for index, cell in enumerate(["1", *cells])
    )
    compiled = read_text(tmp_path, text)
    with monkeypatch.context() as patch:
        patch.setattr(csv_parser, "parse_simple_lines", lambda *_: False)
        assert read_text(tmp_path, text) == compiled


def test_time_format_resolves_ambiguous_date(tmp_path):
    fields = FieldConfig(time="when", time_format="%d/%m/%Y %H:%M")
    result = read_text(tmp_path, "when,node,x\n05/01/2027 08:00,a,1\n", input={"fields": fields})
    assert result.readings == {("a", -864_000, "x::mem"): 1}


def test_header_changes(tmp_path):
    first = f"#Time,Time_usec,ProducerName,MemFree,Cached\n{T}.0,0,n,1,2\n"
    second = f"#Time,Time_usec,ProducerName,Cached,Zswap,MemFree\n{T + 1}.0,0,n,2,3,1\n"
    expected = {
        ("n", index, f"{name}::meminfo"): value
        for index in (0, 1)
        for name, value in [("MemFree", 1), ("Cached", 2)]
    }
    expected["n", 1, "Zswap::meminfo"] = 3
    (tmp_path / "meminfo.2").write_text(first)
    (tmp_path / "meminfo.1").write_text(second)
    assert read_files(tmp_path).readings == expected
    concatenated = read_text(tmp_path, f"{first}{T}.5,5000{second}", "meminfo")
    assert (concatenated.readings, concatenated.counters.rejected) == (expected, {"cut_line": 1})


@pytest.mark.parametrize(
    ("header", "cells", "time"),
    [
        ("#Time,Time_usec", "1800000000.250000,250000", 0.25),
        ("#Time_msec,Time_usec", "1800000000250,0", 0.25),
        ('#"Time_msec","Time_usec"', "1800000000999,999", 0.999999),
    ],
)
def test_ldms_time_layouts(tmp_path, header, cells, time):
    assert read_text(tmp_path, f"{header},ProducerName,x\n{cells},n,1\n").readings == {
        ("n", time, "x::mem"): 1
    }


@pytest.mark.parametrize("cell", ["nan", "-nan", "inf", "-inf", "NaN", "", "#DIV/0!", "n/a"])
def test_non_numeric_cell_is_missing(tmp_path, cell):
    result = read_text(tmp_path, f"time,node,x,y\n{T},n,{cell},2\n{T + 1},n,3,4\n")
    assert (list(result.readings.values()), result.counters.missing_values) == ([None, 2, 3, 4], 1)


@pytest.mark.parametrize(
    "write_table",
    [
        write_store_csv,
        lambda *arguments: write_store_csv(*arguments, packed=True),
        write_wide_csv,
        write_wide_parquet,
    ],
)
def test_large_counters_are_exact(tmp_path, write_table):
    samples = [
        LdmsSample("s", T + index, {"x": 2**64 - 1616 + 100 * index, "a": [2**53 + 1, 1]})
        for index in range(3)
    ]
    assert read_files(write_table(tmp_path, samples)).readings == get_readings(samples)


@pytest.mark.parametrize("packed", ['"5:7:9"', '"5,7,9"', "[5;7;9]"])
def test_packed_array_separators(tmp_path, packed):
    result = read_text(tmp_path, f"#Time,Time_usec,ProducerName,a,b\n{T}.0,0,n,{packed},1\n")
    assert {key[2]: value for key, value in result.readings.items()} == {
        "a0::mem": 5,
        "a1::mem": 7,
        "a2::mem": 9,
        "b::mem": 1,
    }


def test_separate_header_file(tmp_path):
    samples = [LdmsSample("s", T + index, {"x": index}) for index in range(4)]
    write_store_csv(tmp_path, samples, altheader=True, rollover_seconds=2)
    assert read_files(tmp_path / f"s.{T + 2}").readings == get_readings(samples[2:])
    assert sorted(FileSource([tmp_path]).skipped) == sorted(tmp_path.glob("*.KIND.*"))


def test_table_sampler_names(tmp_path):
    def read_metric_names(**tables):
        directory = tmp_path / "".join(tables)
        directory.mkdir()
        for name, (node, start) in tables.items():
            (directory / f"{name}.csv").write_text(
                f"time,node,x\n{T + start},{node},1\n{T + start + 1},{node},1\n"
            )
        return {key[2] for key in read_files(directory).readings}

    assert read_metric_names(cn01=("a", 0), cn02=("b", 0)) == {"x::cn"}
    assert read_metric_names(monday=("a", 0), tuesday=("a", 2)) == {"x::table"}
    assert read_metric_names(cpu=("a", 0), gpu=("a", 0)) == {"x::cpu", "x::gpu"}


@pytest.mark.parametrize("order", ["time", "node", "-time", "shuffled"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_unsorted_table_gives_ordered_batches(tmp_path, monkeypatch, order, suffix):
    monkeypatch.setattr(file_source, "_MIN_CHUNK_BYTES", 2**14)
    monkeypatch.setattr(file_source, "_MAX_BUFFERED_BYTES", 2**14)
    times = np.r_[0:2700, 90_000:90_300] + T
    table = pl.DataFrame({"time": np.tile(times, 5), "node": np.repeat(list("abcde"), 3000), "x": 1.5})
    sort_column = order.lstrip("-")
    table = (
        table.sample(fraction=1, shuffle=True, seed=0)
        if sort_column == "shuffled"
        else table.sort(sort_column, "time", descending=sort_column != order)
    )
    getattr(table, f"write_{suffix}")(tmp_path / f"t.{suffix}")
    source = FileSource([tmp_path])
    for _ in range(2):
        watermark_us, all_timestamps_us = 0, []
        for batch in source:
            timestamps_us = np.concatenate([part.timestamps_us for part in batch.parts])
            assert timestamps_us.min() >= watermark_us
            assert len(timestamps_us) < len(table) / 3
            watermark_us = batch.watermark_us
            all_timestamps_us += timestamps_us.tolist()
        assert sorted(all_timestamps_us) == sorted(table["time"] * 10**6)


@pytest.mark.parametrize(
    "key", [lambda record: (record["topic"], record["partition"]), lambda _: random.random()]
)
def test_unsorted_capture_gives_same_events(recording_model, tmp_path, monkeypatch, key):
    monkeypatch.setattr(file_source, "_MAX_CHUNK_BYTES", 2**19)
    random.seed(0)
    unsorted = write_capture(tmp_path / "capture", sorted(read_capture(), key=key))
    assert replay_events(recording_model, unsorted) == replay_events(recording_model, CAPTURE)


def corrupt_bytes(data, fraction):
    index = int(fraction * len(data))
    return data[:index] + bytes(200) + data[index + 200 :]


@pytest.mark.parametrize("fraction", [0, 0.01, 0.9])
def test_corrupt_gzip_raises(tmp_path, fraction):
    (tmp_path / "capture.gz").write_bytes(corrupt_bytes(CAPTURE.read_bytes(), fraction))
    with pytest.raises(UserError, match=r"capture\.gz: it is damaged .*Copy it again"):
        list(FileSource([tmp_path]))


def test_corrupt_gzip_exits_without_traceback(tmp_path, model_path):
    (tmp_path / "capture.gz").write_bytes(corrupt_bytes(CAPTURE.read_bytes(), 0.9))
    result = run_command("replay", tmp_path, "--model", model_path)
    assert (result.returncode, "it is damaged" in result.stderr, "Traceback" in result.stderr) == (
        2,
        True,
        False,
    )


def test_truncated_gzip_is_read(tmp_path):
    complete_path = RECORDING_DIRECTORY / "test/csv/loadavg.gz"
    (tmp_path / "loadavg.gz").write_bytes(complete_path.read_bytes()[:5000])
    part = read_files(tmp_path).readings
    assert len(part) > 500
    assert part.items() < read_files(complete_path).readings.items()


def test_deleted_file_raises(tmp_path):
    (tmp_path / "t.csv").write_text(SIMPLE_CSV)
    source = FileSource([tmp_path])
    (tmp_path / "t.csv").unlink()
    with pytest.raises(UserError, match=r"t\.csv: No such file"):
        list(source)


def test_oversized_line_raises(tmp_path):
    (tmp_path / "t.gz").write_bytes(gzip.compress(SIMPLE_CSV.encode() + b"1" * 2**25, 1))
    with pytest.raises(UserError, match="a line of over 16 MiB"):
        list(FileSource([tmp_path]))


def test_invalid_time_drops_only_its_row(tmp_path):
    lines = ["time,node,x", "1.,a,0", *(f"2027-01-15T08:00:0{second}Z,a,{second}" for second in range(5))]
    assert len(read_text(tmp_path, "\n".join([*lines, ""])).readings) == 5


@pytest.mark.parametrize(
    "text",
    [SIMPLE_CSV, SIMPLE_CSV.replace("-2", "-2e0"), SIMPLE_CSV.replace("-2", '"-2"'), SIMPLE_CSV + "#\n"],
)
def test_block_is_sampled_once_and_kernel_is_not_retried(tmp_path, monkeypatch, text):
    sample_lines, parse_lines = Mock(wraps=csv_parser.sample_lines), Mock(wraps=csv_parser.parse_simple_lines)
    (tmp_path / "mem.csv").write_text(text)
    source = FileSource([tmp_path])
    monkeypatch.setattr(csv_parser, "sample_lines", sample_lines)
    monkeypatch.setattr(csv_parser, "parse_simple_lines", parse_lines)
    assert sum(len(part) for batch in source for part in batch.parts) == 2
    assert (sample_lines.call_count, parse_lines.call_count) == (1, int('"' not in text))
