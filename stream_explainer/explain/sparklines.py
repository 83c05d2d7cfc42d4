"""Series as small line charts in SVG."""

from collections.abc import Sequence

import numpy as np


def format_polylines(series: Sequence[Sequence[float]] | np.ndarray, width: int, height: int) -> list[str]:
    """Return the SVG `points` attribute of each of `series`, on a common scale of `width` by `height`.

    A series is downsampled to at most one point for each unit of width.

    >>> format_polylines([[0, 1], [2, 2]], 10, 8)
    ['1.0,6.0 9.0,4.0', '1.0,2.0 9.0,2.0']
    """
    lines = np.array(series)[:, :: -(-len(series[0]) // width)]
    y_values = (height - 2) - (height - 4) * (lines - lines.min()) / (np.ptp(lines) or 1)
    x_values = np.linspace(1, width - 1, lines.shape[1])
    return [" ".join(f"{x:.1f},{y:.1f}" for x, y in zip(x_values, line, strict=True)) for line in y_values]
