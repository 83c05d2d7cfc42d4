"""Writers of LDMS samples in each file format, and helpers that read the files back."""

import gzip
import random
from collections import defaultdict
from datetime import UTC, datetime

import polars as pl

from stream_explainer.runtime.files.source import FileSource
from tests.telemetry.messages.message_writers import build_input_config, decode_batches, group_by_second


def write_store_csv(
    directory,
    samples,
    msec=False,
    ietf=False,
    userdata=False,
    packed=False,
    altheader=False,
    rollover_seconds=0,
):
    """Write `samples` to `directory` as store_csv does with these options, and return `directory`."""
    files = defaultdict(list)
    for sample in samples:
        suffix = f".{int(sample.time) // rollover_seconds * rollover_seconds}" if rollover_seconds else ""
        time_us = round(sample.time * 10**6)
        times = {"Time": f"{sample.time:.6f}", "Time_usec": time_us % 10**6}
        if msec:
            times = {"Time_msec": time_us // 1000, "Time_usec": time_us % 1000}
        cells = times | {"ProducerName": sample.node}
        for name, value in list(sample.row.items())[1:]:
            name = name.replace("_list.", "_list_")
            if isinstance(value, list):
                expanded = {f"{name}{index}": item for index, item in enumerate(value)}
                items = {name: f'"{":".join(map(str, value))}"'} if packed else expanded
            else:
                items = {name: f'"{value}"' if ietf and isinstance(value, str) else value}
            for key, item in items.items():
                cells |= {f"{key}.userdata": 7, f"{key}.value": item} if userdata else {key: item}
        files[sample.sampler, suffix].append(cells)
    directory.mkdir(exist_ok=True)
    for (sampler, suffix), rows in files.items():
        header = "#" + ",".join(f'"{name}"' if ietf else name for name in rows[0]) + "\n"
        body = "".join(",".join(map(str, row.values())) + "\n" for row in rows)
        if altheader:
            (directory / f"{sampler}.HEADER{suffix}").write_text(header)
            (directory / f"{sampler}.KIND{suffix}").write_text("#!timestamp,u32,char[]64,u64\n")
        (directory / f"{sampler}{suffix}").write_text(body if altheader else header + body)
    return directory


def build_wide_frame(samples, order="time", omit_samplers=False, dates=False):
    """Return one row per node and second. `order` is a column, with `-` for descending, or `shuffled`."""
    rows = [
        {"time": datetime.fromtimestamp(time, UTC) if dates else time, "node": node} | metrics
        for (node, time), metrics in group_by_second(samples).items()
    ]
    if order == "shuffled":
        random.Random(0).shuffle(rows)
    else:
        rows.sort(key=lambda row: (row[order.lstrip("-")], row["time"]), reverse=order.startswith("-"))
    frame = pl.DataFrame(rows, infer_schema_length=None)
    return frame.rename(lambda name: name.partition("::")[0]) if omit_samplers else frame


def write_wide_csv(directory, samples, name="cluster.csv", **options):
    """Write `build_wide_frame` as the CSV file `name` in `directory`, and return `directory`."""
    directory.mkdir(exist_ok=True)
    text = build_wide_frame(samples, **options).write_csv().encode()
    (directory / name).write_bytes(gzip.compress(text, 1) if name.endswith(".gz") else text)
    return directory


def write_wide_parquet(directory, samples, **options):
    """Write `build_wide_frame` as a Parquet file in `directory`, and return `directory`."""
    directory.mkdir(exist_ok=True)
    build_wide_frame(samples, **options).write_parquet(directory / "cluster.parquet", row_group_size=100)
    return directory


def read_files(*paths, **settings):
    """Return the `DecodeResult` of `paths`. `settings` are as for `build_input_config`."""
    input_config = build_input_config(**settings)
    return decode_batches(FileSource(paths, input_config), input_config)


def read_text(directory, text, name="mem.csv", **settings):
    """Write `text` to the file `name` in `directory`, and return `read_files` of it."""
    (directory / name).write_bytes(text.encode())
    return read_files(directory / name, **settings)
