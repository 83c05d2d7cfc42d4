"""Validation of the arrays that come from a model file or go to kernels without bounds checks."""

from collections.abc import Mapping
from typing import Annotated

import msgspec
import numpy as np

_MAX_FLOAT32 = float(np.finfo(np.float32).max)
Float32 = Annotated[float, msgspec.Meta(ge=-_MAX_FLOAT32, le=_MAX_FLOAT32)]
"""A number in a model file's header that must be within the range of a float32."""


def read_array(arrays: Mapping[str, np.ndarray], name: str, dtype: type, *shape: int | None) -> np.ndarray:
    """Return `arrays[name]`, which must have this `dtype` and `shape`. `None` allows any length."""
    array = arrays[name]
    shape_matches = array.ndim == len(shape) and all(
        size in (None, actual) for size, actual in zip(shape, array.shape, strict=True)
    )
    if array.dtype != dtype or not shape_matches:
        raise ValueError(
            f"the array {name} has the wrong type or shape: expected {np.dtype(dtype)} {shape}, "
            f"got {array.dtype} {array.shape}"
        )
    return np.ascontiguousarray(array)


def prefix_keys(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return `arrays` with `prefix` before each key, as a model file names a component's arrays."""
    return {prefix + name: array for name, array in arrays.items()}


def validate_rows(rows: np.ndarray, min_column_count: int) -> np.ndarray:
    """Return 2-D `rows` of at least `min_column_count` features as writable, contiguous float32."""
    if rows.ndim != 2 or rows.shape[1] < min_column_count:
        raise ValueError(f"expected rows of {min_column_count} features, not an array of shape {rows.shape}")
    rows = np.ascontiguousarray(rows, np.float32)
    return rows if rows.flags.writeable else rows.copy()
