"""Fault models for tables of load, memory, power, temperatures and fans, sampled every 5 minutes.

Power follows the busy cores and temperatures follow power, with slopes measured on each cluster's history.
"""

from dataclasses import dataclass

import numpy as np

from benchmarks.references.fault_kinds import FaultKind, apply_lag, draw_leak_profile
from benchmarks.references.row_editor import NodeEditor

_DURATION_SECONDS = 90 * 60
_LEAK_SECONDS = 4 * 3600
_CPU_TEMPERATURES = ("cpu1_temp", "cpu2_temp")
_MAX_TEMPERATURE_CELSIUS = 100


@dataclass(frozen=True)
class NodeHardware:
    """The nodes of one cluster. `full_load` and `total_memory` are in the units of their columns."""

    full_load: float
    total_memory: float
    idle_watts: float
    busy_watts: float
    celsius_per_watt: tuple[float, float]  # of each CPU

    def list_fault_kinds(self) -> list[FaultKind]:
        """Return the faults that these metrics can show."""
        leak = "% of memory in 4 h", (2, 5, 10, 20, 40), "memory", _LEAK_SECONDS
        extra_load = "% of cores", (5, 10, 25, 50, 100), "cpu_load", _DURATION_SECONDS
        stall = "% of work lost", (30, 50, 70, 90, 100), "cpu_load|power", _DURATION_SECONDS
        throttle = "% of power", (5, 10, 15, 25, 40), "power", _DURATION_SECONDS
        hot_cpu = "°C", (4, 7, 10, 15, 25), r"cpu\d_temp", _DURATION_SECONDS
        slow_fan = "% of speed", (5, 10, 20, 40, 100), "fan", _DURATION_SECONDS
        return [
            FaultKind("leak", *leak, self._inject_leak, self._has_free_memory),
            FaultKind("extra load", *extra_load, self._inject_extra_load, _has_readings),
            FaultKind("stall", *stall, self._inject_stall, self._is_busy),
            FaultKind("throttle", *throttle, self._inject_throttle, self._is_busy),
            FaultKind("hot CPU", *hot_cpu, _inject_hot_cpu, _has_thermal_headroom),
            FaultKind("slow fan", *slow_fan, _inject_slow_fan, _has_readings),
        ]

    def _has_free_memory(self, node: NodeEditor) -> bool:
        return _has_readings(node) and np.nanmax(node.read_gauge("memory_used")) < 0.58 * self.total_memory

    def _is_busy(self, node: NodeEditor) -> bool:
        return _has_readings(node) and np.nanmin(node.read_gauge("cpu_load")) > 0.5 * self.full_load

    def _inject_leak(self, node: NodeEditor, percent: float, rng: np.random.Generator) -> None:
        profile = draw_leak_profile(node.step_count, rng)
        node.add_to_gauge("memory_used", percent / 100 * self.total_memory * profile)

    def _inject_extra_load(self, node: NodeEditor, percent: float, rng: np.random.Generator) -> None:
        """Add runnable tasks. Only those that find an idle core draw power."""
        demand = percent / 100 * rng.normal(1, 0.05, node.step_count)
        idle_fraction = np.maximum(1 - node.read_gauge("cpu_load") / self.full_load, 0)
        node.add_to_gauge("cpu_load", apply_lag(demand * self.full_load, 1))
        self._add_power(node, np.minimum(demand, idle_fraction) * (self.busy_watts - self.idle_watts))

    def _inject_stall(self, node: NodeEditor, percent: float, rng: np.random.Generator) -> None:
        """Block a fraction of the tasks, which keep their memory. The job's other nodes busy-wait."""
        fraction, memory = percent / 100, node.read_gauge("memory_used")
        node.add_to_gauge("cpu_load", apply_lag(-fraction * node.read_gauge("cpu_load"), rng.uniform(0.2, 1)))
        node.add_to_gauge("memory_used", fraction * (memory[np.isfinite(memory)][0] - memory))
        self._add_power(node, -fraction * np.maximum(node.read_gauge("power") - self.idle_watts, 0))

    def _inject_throttle(self, node: NodeEditor, percent: float, rng: np.random.Generator) -> None:
        """Lower the clock, which lowers the power and leaves the load as it is."""
        self._add_power(
            node, -percent / 100 * rng.normal(1, 0.05, node.step_count) * node.read_gauge("power")
        )

    def _add_power(self, node: NodeEditor, watts: np.ndarray) -> None:
        node.add_to_gauge("power", watts)
        for metric, slope in zip(_CPU_TEMPERATURES, self.celsius_per_watt, strict=True):
            node.add_to_gauge(metric, apply_lag(slope * watts, 0.5))


NOCONA = NodeHardware(12_800, 512_000, 315, 606, (0.041, 0.048))
QUANAH = NodeHardware(0.5, 192, 139, 290, (0.22, 0.13))


def _has_readings(node: NodeEditor) -> bool:
    metrics = "memory_used", "power", *_CPU_TEMPERATURES, *node.find_metrics("fan")
    return all((node.read_gauge(metric) > 0).mean() >= 0.9 for metric in metrics)


def _list_cpus_below_limit(node: NodeEditor) -> list[str]:
    limit_celsius = _MAX_TEMPERATURE_CELSIUS - 25
    return [metric for metric in _CPU_TEMPERATURES if np.nanmax(node.read_gauge(metric)) <= limit_celsius]


def _has_thermal_headroom(node: NodeEditor) -> bool:
    return _has_readings(node) and bool(_list_cpus_below_limit(node))


def _inject_hot_cpu(node: NodeEditor, celsius: float, rng: np.random.Generator) -> None:
    """Degrade one heat sink. On half of the nodes, the fan controller responds with 1% for each degree."""
    rise_celsius = apply_lag(np.full(node.step_count, celsius), rng.uniform(0.5, 3))
    node.add_to_gauge(rng.choice(_list_cpus_below_limit(node)), rise_celsius)
    if rng.random() < 0.5:
        for fan in node.find_metrics("fan"):
            node.add_to_gauge(fan, 0.01 * rise_celsius * node.read_gauge(fan))


def _inject_slow_fan(node: NodeEditor, percent: float, rng: np.random.Generator) -> None:
    """Slow one fan. The others compensate in part, and the CPUs warm by up to 4 °C."""
    loss = apply_lag(np.full(node.step_count, percent / 100), rng.uniform(0.1, 2))
    slow_fan, compensation = rng.choice(node.find_metrics("fan")), rng.uniform(0, 0.25)
    for fan in node.find_metrics("fan"):
        node.add_to_gauge(fan, (-1 if fan == slow_fan else compensation) * loss * node.read_gauge(fan))
    for metric in _CPU_TEMPERATURES:
        node.add_to_gauge(metric, 4 * loss)
