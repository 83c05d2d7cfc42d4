"""The public settings and progress callbacks of an evaluation of explanations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from stream_explainer.evaluation.baselines import MetricScorer, get_available_scorers


@dataclass(frozen=True)
class Plan:
    """The settings for evaluating explanations. The same plan gives the same results.

    Parameters
    ----------
    target : str, optional
        The class to explain toward. By default `healthy` or, if the model has no such class, each window's
        runner-up class.
    windows : int, default=16
        The number of windows for each measure. 0 skips the explanations.
    neighbours : int, default=3
        The number of neighbours of each window, for the Lipschitz constant.
    samples : int, default=1000
        The number of model evaluations for each LIME or KernelSHAP fit.
    seed : int, default=0
        Seeds the choice of windows and the baselines.
    scorers : mapping of str to MetricScorer, optional
        The baseline rankings, by name. By default all that are installed.
    search : mapping, optional
        Keyword arguments of `Explainer`, for the L1 model and for a classifier on precomputed windows.
    """

    target: str | None = None
    windows: int = 16
    neighbours: int = 3
    samples: int = 1000
    seed: int = 0
    scorers: Mapping[str, MetricScorer] = field(default_factory=get_available_scorers)
    search: Mapping[str, Any] = field(default_factory=dict)


class Progress(NamedTuple):
    """Progress callbacks: `stage` receives each stage's name, and `share` its completed fraction, 0 to 1."""

    stage: Callable[[str], None] = lambda name: None
    share: Callable[[float], None] = lambda fraction: None

    def track_items[Item](self, stage_name: str, items: Sequence[Item]) -> Iterator[Item]:
        """Start the stage `stage_name` and yield `items`, reporting the completed fraction before each."""
        self.stage(stage_name)
        for index, item in enumerate(items):
            self.share(index / len(items))
            yield item
