"""Measurement of the time and peak memory of a command or a function call."""

import ctypes
import os
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from tests.services.deployment import COMMAND


class ResourceUsage(NamedTuple):
    """Elapsed time, CPU time and peak resident memory."""

    wall_seconds: float
    cpu_seconds: float
    peak_gib: float

    def __str__(self):
        seconds = self.wall_seconds
        duration = f"{seconds:.1f} s" if seconds >= 0.95 else f"{1000 * seconds:.3g} ms"
        return f"{duration}, {self.peak_gib:.2f} GiB"


def read_peak_gib(pid="self"):
    """Return the peak resident memory of the process `pid`, in GiB."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) / 2**20


def measure_command(working_directory, *arguments, may_fail=False, stdout=subprocess.DEVNULL):
    """Run `stream-explainer` with `arguments` and return its usage. Unless `may_fail`, it must exit with 0.

    `stdout` is passed to `Popen`, so None inherits this process's standard output.
    Peak memory is polled, because the `ru_maxrss` of `wait4` starts at the peak of the parent process.
    """
    start_time, log_path = time.monotonic(), working_directory / "stderr"
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            [COMMAND, *map(str, arguments)], cwd=working_directory, stdout=stdout, stderr=log_file
        )
    peak_gib = 0
    while not (wait_result := os.wait4(process.pid, os.WNOHANG))[0]:
        with suppress(IndexError):  # a process that has just exited has no VmHWM
            peak_gib = read_peak_gib(process.pid)
        time.sleep(0.01)
    _, exit_status, usage = wait_result
    assert may_fail or not exit_status, log_path.read_text()
    return ResourceUsage(time.monotonic() - start_time, usage.ru_utime + usage.ru_stime, peak_gib)


def measure_call(function, *arguments, call_count=1):
    """Return the usage of `function(*arguments)`, with its times divided by `call_count`.

    The memory is the increase of this process's peak during the call.
    """
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    baseline_gib, start_time, start_cpu_seconds = read_peak_gib(), time.monotonic(), time.process_time()
    function(*arguments)
    return ResourceUsage(
        (time.monotonic() - start_time) / call_count,
        (time.process_time() - start_cpu_seconds) / call_count,
        read_peak_gib() - baseline_gib,
    )
