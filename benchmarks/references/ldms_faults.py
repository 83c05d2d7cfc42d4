"""Fault models for LDMS rows of one-core nodes, sampled every second.

Each changes the metrics that the real injector of its kind changes in `lab/test`.
"""

import numpy as np

from benchmarks.references.fault_kinds import FaultKind, apply_lag, draw_leak_profile
from benchmarks.references.row_editor import NodeEditor

_DURATION_SECONDS = 120
_PAGE_KIB = 4
_CPU_CAUSE = r"user|idle|procs_running|load\d|runnable"
_RATES_KB_PER_SECOND = (50, 100, 200, 500, 2000)


def _inject_leak(node: NodeEditor, percent: float, rng: np.random.Generator) -> None:
    leaked_kib = (
        percent / 100 * np.nanmax(node.read_gauge("MemTotal")) * draw_leak_profile(node.step_count, rng)
    )
    for metric in "AnonPages", "Inactive", "Inactive(anon)", "Committed_AS":
        node.add_to_gauge(metric, leaked_kib)
    for metric in "MemFree", "MemAvailable":
        node.add_to_gauge(metric, -leaked_kib)
    for metric in "nr_anon_pages", "nr_inactive_anon", "nr_zone_inactive_anon":
        node.add_to_gauge(metric, leaked_kib / _PAGE_KIB)
    node.add_to_gauge("nr_free_pages", -leaked_kib / _PAGE_KIB)
    for metric in "pgfault", "pgalloc_normal":
        node.add_to_counter(metric, np.diff(leaked_kib, prepend=0) / _PAGE_KIB)


def _inject_extra_load(node: NodeEditor, percent: float, rng: np.random.Generator) -> None:
    """Add tasks that are runnable for `percent` of the time in total. They use what idle time there is."""
    tasks = np.floor(percent / 100 + rng.random(node.step_count))
    _add_runnable_tasks(node, tasks)
    _move_cpu_time(node, "idle", "user", np.minimum(node.read_increments("idle"), 100 * tasks))
    node.add_to_counter("context_switches", 30 * tasks)


def _inject_stall(node: NodeEditor, percent: float, rng: np.random.Generator) -> None:
    """Block the rank in `percent` of the steps. The job's other ranks busy-wait."""
    is_blocked = rng.random(node.step_count) < percent / 100
    _add_runnable_tasks(node, -np.maximum(node.read_gauge("procs_running") - 1, 0) * is_blocked)
    for state in "user", "sys":
        _move_cpu_time(node, state, "idle", np.maximum(node.read_increments(state) - 1, 0) * is_blocked)
    traffic = [f"netdev_list.{name}" for name in ("rx_bytes", "rx_packets", "tx_bytes", "tx_packets")]
    for metric in *traffic, "sect_written#ubda", "writes_comp#ubda", "pgpgout", "hwintr_count":
        sampler_increment = {"netdev_list.tx_bytes": 53_000, "hwintr_count": 19}.get(metric, 0)
        node.add_to_counter(
            metric, -np.maximum(node.read_increments(metric) - sampler_increment, 0) * is_blocked
        )


def _inject_network_traffic(node: NodeEditor, kb_per_second: float, rng: np.random.Generator) -> None:
    """Send to, or receive from, a host outside the cluster. Acknowledgements flow the other way."""
    data, acknowledgements = rng.permutation(["netdev_list.tx", "netdev_list.rx"])
    byte_counts = 1000 * kb_per_second * rng.gamma(10, 0.1, node.step_count)
    packet_counts = byte_counts / 8000
    node.add_to_counter(f"{data}_bytes", byte_counts)
    node.add_to_counter(f"{acknowledgements}_bytes", 66 * packet_counts)
    for metric in f"{data}_packets", f"{acknowledgements}_packets", "hwintr_count":
        node.add_to_counter(metric, packet_counts)


def _inject_disk_writes(node: NodeEditor, kb_per_second: float, rng: np.random.Generator) -> None:
    """Write a file, and flush it every 1 to 10 s."""
    period_steps = rng.integers(1, 11)
    is_flushed = np.arange(node.step_count) % period_steps == 0
    kib = kb_per_second / 1.024 * period_steps * is_flushed * rng.gamma(10, 0.1, node.step_count)
    for metric, amount_per_kib in {
        "sect_written#ubda": 2,
        "disk.byte_written#ubda": 1024,
        "writes_comp#ubda": 1 / 256,
        "pgpgout": 1,
        "nr_dirtied": 1 / _PAGE_KIB,
        "nr_written": 1 / _PAGE_KIB,
    }.items():
        node.add_to_counter(metric, amount_per_kib * kib)


def _add_runnable_tasks(node: NodeEditor, task_counts: np.ndarray) -> None:
    for metric in "procs_running", "runnable":
        node.add_to_gauge(metric, task_counts)
    for minutes in 1, 5, 15:
        node.add_to_gauge(f"load{minutes}min", apply_lag(task_counts, 60 * minutes))


def _move_cpu_time(node: NodeEditor, source: str, destination: str, ticks: np.ndarray) -> None:
    for template in "{}", "per_core_{}0":
        node.add_to_counter(template.format(source), -ticks)
        node.add_to_counter(template.format(destination), ticks)


def _has_readings(node: NodeEditor) -> bool:
    return bool(np.isfinite(node.read_gauge("MemFree")).mean() >= 0.9)


def _has_free_memory(node: NodeEditor) -> bool:
    return _has_readings(node) and np.nanmin(node.read_gauge("MemFree") / node.read_gauge("MemTotal")) > 0.42


def _is_busy(node: NodeEditor) -> bool:
    return node.read_increments("user").sum() > node.read_increments("idle").sum()


LDMS_FAULT_KINDS = [
    FaultKind(name, unit, magnitudes, cause, _DURATION_SECONDS, inject, is_possible)
    for name, unit, magnitudes, cause, inject, is_possible in (
        (
            "leak",
            "% of memory in 2 min",
            (2, 5, 10, 20, 40),
            "(?i)anon|free|avail",
            _inject_leak,
            _has_free_memory,
        ),
        ("extra load", "% of a core", (25, 50, 75, 100, 200), _CPU_CAUSE, _inject_extra_load, _has_readings),
        ("stall", "% of work lost", (30, 50, 70, 90, 100), _CPU_CAUSE, _inject_stall, _is_busy),
        ("network", "kB/s", _RATES_KB_PER_SECOND, "::procnetdev", _inject_network_traffic, _has_readings),
        ("disk", "kB/s", _RATES_KB_PER_SECOND, "writ|pgpgout", _inject_disk_writes, _has_readings),
    )
]
