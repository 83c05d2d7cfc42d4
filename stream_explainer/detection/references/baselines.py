"""The level and the noise of each signal of each metric, since the level last shifted."""

import numpy as np

from stream_explainer.detection.references import constants
from stream_explainer.detection.references.state import ReferenceState, round_to_bfloat16


def update_baselines(
    state: ReferenceState,
    signals: np.ndarray,
    min_effect: np.ndarray,
    is_suspect: np.ndarray,
    is_frozen: np.ndarray,
    hop_us: int,
) -> None:
    """Learn from `signals`, of shape (nodes, signals, segments, columns). The rest are (nodes, columns).

    Only the oldest segment is averaged in, clipped to the tolerance, so that neither the onset of a fault
    nor a glitch moves the baseline. When the whole window lies beyond the tolerance and no rule objects,
    the application has changed phase, and the baseline restarts there. A suspect metric, which is near a
    rule's threshold, neither restarts nor adds to the noise. A frozen one is left alone.
    """
    first, second, third = (signals[:, :, segment] for segment in range(constants.SEGMENT_COUNT))
    lowest, highest = (
        np.minimum(np.minimum(first, second), third),
        np.maximum(np.maximum(first, second), third),
    )
    median = np.maximum(np.minimum(first, second), np.minimum(np.maximum(first, second), third))
    tolerance = np.maximum(min_effect[:, None], constants.NOISE_MULTIPLE * state.noise)
    is_active = np.isfinite(first) & ~is_frozen[:, None]
    is_stable = is_active & ~is_suspect[:, None]
    has_shifted = (lowest > state.level + tolerance) | (highest < state.level - tolerance)
    restarts = (is_stable & has_shifted) | (is_active & np.isnan(state.level))

    residual = np.clip(first - state.level, -tolerance, tolerance)
    weight = 1 / (state.baseline_windows + np.float32(2))
    level_memory = max(constants.LEVEL_MEMORY_US / hop_us, constants.NOISE_MEMORY_WINDOWS)
    level = state.level + np.maximum(weight, 1 / level_memory) * residual
    noise = state.noise + np.maximum(weight, 1 / constants.NOISE_MEMORY_WINDOWS) * (
        np.abs(residual) - state.noise
    )
    # The smaller of the two distances to the median ignores one segment that holds a step or a glitch.
    initial_noise = np.minimum(highest - median, median - lowest)

    np.copyto(state.level, np.where(restarts, median, level), where=is_active)
    np.copyto(
        state.noise, round_to_bfloat16(np.where(restarts, initial_noise, noise)), where=is_stable | restarts
    )
    state.baseline_windows += (
        is_active & (state.baseline_windows < level_memory) & (state.baseline_windows < 2**16 - 1)
    )
    state.baseline_windows[restarts] = 1
