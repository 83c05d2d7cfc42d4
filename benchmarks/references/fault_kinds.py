"""What the fault models of all samplers share."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from benchmarks.references.row_editor import NodeEditor


@dataclass(frozen=True)
class FaultKind:
    """A fault model. `inject(node, magnitude, rng)` writes it into the rows."""

    name: str
    unit: str  # of `magnitudes`
    magnitudes: tuple[float, ...]  # ascending
    cause: str  # a pattern for the metrics that belong to the fault
    duration_seconds: int
    inject: Callable[[NodeEditor, float, np.random.Generator], None]
    is_possible: Callable[[NodeEditor], bool]  # whether the node's state allows every magnitude


def apply_lag(values: np.ndarray, time_constant_steps: float) -> np.ndarray:
    """Return the response to `values`, with NaN as 0, of a first-order system that starts at 0."""
    retention = np.exp(-1 / time_constant_steps)
    return lfilter([1 - retention], [1, -retention], np.nan_to_num(values))


def draw_leak_profile(step_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return a series that rises to 1 in 16 or more equally spaced allocations of random size."""
    period_steps = rng.integers(1, step_count // 16 + 1)
    allocations = rng.gamma(8, size=step_count) * (np.arange(step_count) % period_steps == 0)
    return np.cumsum(allocations) / allocations.sum()
