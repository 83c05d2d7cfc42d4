"""Processor time."""

import time
from collections.abc import Callable


def measure_cpu_seconds(work: Callable[..., object], *arguments: object, repeat_count: int = 3) -> float:
    """The least of several runs."""
    times = []
    for _ in range(repeat_count):
        start = time.process_time()
        work(*arguments)
        times.append(time.process_time() - start)
    return min(times)
