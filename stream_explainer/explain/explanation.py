"""The library's result type, with its text and HTML representations."""

import html
from dataclasses import dataclass
from typing import Any

import numpy as np

# Matplotlib is optional.
lazy from matplotlib.figure import Figure

from stream_explainer.explain.sparklines import format_polylines
from stream_explainer.message_formatting import format_count
lazy from stream_explainer.explain.plot import draw_figure

WINDOW_COLOUR, DISTRACTOR_COLOUR = "#d55e00", "#0072b2"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """The metrics which, copied from one training window, change the model's prediction.

    Attributes
    ----------
    indices, names : list
        The swapped metrics, in order.
    probabilities : ndarray of shape (len(indices) + 1,)
        Of `target` or, with `avoid`, of all other classes together: before any swap, then after each.
    flipped : bool
        The model gives `counterfactual` the requested prediction. If False, the set is the closest found.
    minimal : bool
        It is proven that no smaller set flips with the distractors tried.
    exhausted : bool
        The search reached its evaluation budget or time limit.
    evaluations : int
        The number of sets scored.
    target, avoid : class or None
        The requested class, or the class to avoid. The other is None.
    window, distractor : ndarray of shape (metrics, steps)
    distractor_index : int
        The distractor's index in the training windows.
    """

    indices: list[int]
    names: list[str]
    probabilities: np.ndarray
    flipped: bool
    minimal: bool
    exhausted: bool
    evaluations: int
    target: Any
    avoid: Any
    window: np.ndarray
    distractor: np.ndarray
    distractor_index: int

    @property
    def counterfactual(self) -> np.ndarray:
        """(metrics, steps): `window` with the swapped metrics taken from `distractor`."""
        swapped = self.window.copy()
        swapped[self.indices] = self.distractor[self.indices]
        return swapped

    @property
    def probability_before(self) -> float:
        """The first of `probabilities`: that of the unchanged window."""
        return float(self.probabilities[0])

    @property
    def probability_after(self) -> float:
        """The last of `probabilities`: that of `counterfactual`."""
        return float(self.probabilities[-1])

    @property
    def gains(self) -> np.ndarray:
        """(swapped metrics,): the increase in probability as each metric is swapped in turn."""
        return np.diff(self.probabilities)

    @property
    def summary(self) -> str:
        """The result in a sentence or two."""
        target_text = f"'{self.target}'" if self.avoid is None else f"other than '{self.avoid}'"
        count = len(self.indices)
        swap = f"{format_count(count, 'metric')} from training window {self.distractor_index}"
        change = f"probability {self.probability_before:.2f} to {self.probability_after:.2f}"
        if self.flipped and not count:
            text = f"The answer is already {target_text} (probability {self.probability_before:.2f})."
        elif self.flipped:
            text = f"Taking {swap} makes the answer {target_text} ({change})."
            text += " No fewer will do with the distractors tried." * (self.minimal and count > 1)
        else:
            text = f"No swap was found that makes the answer {target_text}."
            text += f" The closest takes {swap} ({change})." * bool(count)
        return text + " The search ran out of budget." * self.exhausted

    def plot(self, most: int = 12) -> Figure:
        """Draw the first `most` swapped metrics in the window and in the distractor. Needs Matplotlib."""
        swapped = zip(self.names[: max(0, most)], self.gains, self.series, strict=False)
        panels = [
            (f"{name} ({gain:+.2f})", window, distractor_series)
            for name, gain, (window, distractor_series) in swapped
        ]
        title = self.summary + f" The first {len(panels)} are shown." * (len(panels) < len(self.indices))
        return draw_figure(title, panels, (WINDOW_COLOUR, DISTRACTOR_COLOUR))

    def __repr__(self) -> str:
        width = max(map(len, self.names), default=0)
        rows = zip(self.names, self.gains, strict=True)
        return "\n".join([self.summary, *(f"  {name:{width}}  {gain:+.2f}" for name, gain in rows)])

    def _repr_html_(self) -> str:
        rows = "".join(
            f'<tr><td style="text-align:left">{html.escape(name)}</td><td>{gain:+.2f}</td>'
            f"<td>{_render_sparkline(pair)}</td>"
            f"<td>{pair[0].mean():.4g}</td><td>{pair[1].mean():.4g}</td></tr>"
            for name, gain, pair in zip(self.names, self.gains, self.series, strict=True)
        )
        format_key = '<span style="color:{}">{}</span>'.format
        legend = f"{format_key(WINDOW_COLOUR, 'Window')}, {format_key(DISTRACTOR_COLOUR, 'distractor')}"
        titles = ("Metric", "Gain", legend, "Mean", "Distractor's mean")
        table = f"<table><tr><th>{'</th><th>'.join(titles)}</th></tr>{rows}</table>"
        return f"<p>{html.escape(self.summary)}</p>{table if rows else ''}"

    @property
    def series(self) -> np.ndarray:
        """(swapped metrics, 2, steps): each in the window and in the distractor."""
        return np.stack([self.window[self.indices], self.distractor[self.indices]], axis=1)


def _render_sparkline(pair: np.ndarray) -> str:
    paths = format_polylines(pair, 240, 40)
    lines = "".join(
        f'<polyline fill="none" stroke="{colour}" stroke-dasharray="{dash_pattern}" points="{path}"/>'
        for path, colour, dash_pattern in zip(
            paths, (WINDOW_COLOUR, DISTRACTOR_COLOUR), ("none", "4 2"), strict=True
        )
    )
    svg_attributes = (
        'width="240" height="40" stroke-width="1.5" role="img" aria-label="The two series over time"'
    )
    return f"<svg {svg_attributes}>{lines}</svg>"
