"""Synthetic nodes of several types as LDMS CSV files, and helpers that run commands in this process."""

import contextlib
import io
import json
import zlib
from dataclasses import dataclass

import numpy as np

from stream_explainer.cli.main import app

T = 1_800_000_000


@dataclass(frozen=True)
class SyntheticNode:
    """A node whose job uses a third of each core and a quarter of the memory. Times are seconds after T."""

    name: str
    cores: int = 4
    memory_gib: int = 16
    samplers: tuple = ("meminfo", "procstat")
    seconds: range = range(900)
    cpu_hogs: tuple = ()  # (start, end, core)
    high_memory_intervals: tuple = ()  # (start, end): another application, which uses far more memory
    extra_column: str = "Cached"  # a column that depends on the kernel

    def build_tables(self):
        """Return the columns of each sampler: arrays of shape (seconds,), or constants."""
        rng = np.random.default_rng([zlib.crc32(self.name.encode()), abs(self.seconds.start)])
        times = np.array(self.seconds)
        user_ticks = rng.integers(28, 38, (len(times), self.cores))
        for start, end, core in self.cpu_hogs:
            user_ticks[(start <= times) & (times < end), core] = 100
        used_fraction = 0.25 + rng.normal(0, 0.002, len(times))
        for start, end in self.high_memory_intervals:
            used_fraction[(start <= times) & (times < end)] += 0.6
        total_kb = self.memory_gib * 2**20
        cores = {f"per_core_user{core}": ticks for core, ticks in enumerate(user_ticks.cumsum(axis=0).T)}
        tables = {
            "procstat": {
                "cores_up": self.cores,
                "processes": rng.poisson(50, len(times)).cumsum(),
                **cores,
            },
            "meminfo": {
                "MemTotal": total_kb,
                "MemFree": total_kb * (1 - used_fraction),
                self.extra_column: rng.poisson(900, len(times)),
            },
            "dcgm": {"gpu_util": rng.integers(60, 90, len(times))},
        }
        return {sampler: tables[sampler] for sampler in self.samplers}


def write_node_files(directory, *nodes):
    """Write one CSV file per node and sampler below `directory`, and return `directory`."""
    for node in nodes:
        node_directory = directory / f"{node.name}-{node.seconds.start}"
        node_directory.mkdir(parents=True)
        for sampler, table in node.build_tables().items():
            values = np.column_stack(np.broadcast_arrays(*table.values())).astype(np.int64).tolist()
            lines = [f"#Time,ProducerName,job_id,{','.join(table)}"]
            for second, row in zip(node.seconds, values, strict=True):
                lines.append(f"{T + second}.001,{node.name},7,{','.join(map(str, row))}")
            (node_directory / sampler).write_text("\n".join(lines) + "\n")
    return directory


def write_labels(path, *intervals):
    """Write `intervals` of (node, start, end, label), in seconds after T, to `path` and return it."""
    rows = (f"{node},{T + start},{T + end},{label}\n" for node, start, end, label in intervals)
    path.write_text("node,start,end,label\n" + "".join(rows))
    return path


def run_command(*arguments):
    """Return a command's standard output and its unwrapped log. Invalid input raises `UserError`."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as output,
        contextlib.redirect_stderr(io.StringIO()) as log,
    ):
        app([*map(str, arguments)], standalone_mode=False)
    return output.getvalue(), " ".join(log.getvalue().split())


def get_training_report(*arguments):
    """Return the unwrapped output of `train` with `arguments`."""
    return " ".join(run_command("train", *arguments)[0].split())


def replay_events(*arguments):
    """Return the events of `replay` with `arguments`, as dictionaries."""
    return [json.loads(line) for line in run_command("replay", *arguments, "--json")[0].splitlines()]


def replay_opened_events(*arguments):
    """Return the `opened` events of `replay_events`."""
    return [event for event in replay_events(*arguments) if event["state"] == "opened"]
