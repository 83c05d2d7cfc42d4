"""An explanation as a figure, after figure 1 of the CoMTE paper."""

import textwrap
from collections.abc import Sequence

import numpy as np

from stream_explainer.errors import UserError

try:
    from matplotlib import pyplot
    from matplotlib.figure import Figure
except ImportError as error:
    raise UserError("Plots need Matplotlib: pip install 'stream-explainer[plot]'") from error

_MAX_COLUMNS = 3


def draw_figure(
    title: str, subplots: Sequence[tuple[str, np.ndarray, np.ndarray]], colours: tuple[str, str]
) -> Figure:
    """Draw a figure with this `title`. Each of `subplots` is a heading and two (steps,) series.

    The series are a metric in the window and in the distractor, and `colours` has a colour for each.
    """
    subplot_count = len(subplots)
    columns, rows = max(1, min(subplot_count, _MAX_COLUMNS)), -(-subplot_count // _MAX_COLUMNS)
    width = max(6, 4 * columns)
    figure = pyplot.figure(figsize=(width, 1 + 2.6 * rows), layout="constrained")
    figure.suptitle(textwrap.fill(title, 11 * width), fontsize="medium", parse_math=False)
    for index, (heading, observed, distractor) in enumerate(subplots):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.plot(observed, color=colours[0], label="Window")
        axes.plot(distractor, color=colours[1], linestyle="--", label="Distractor")
        axes.set_title(heading, fontsize="medium", parse_math=False)
        axes.set_xlabel("Time step")
        axes.ticklabel_format(axis="y", useOffset=False, scilimits=(-9, 12))
        axes.spines[["top", "right"]].set_visible(False)
        if not index:
            figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure
