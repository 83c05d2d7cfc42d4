"""Samples of classified windows, on which explanations are evaluated."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from itertools import chain, zip_longest

import numpy as np

MAX_SAMPLE_BYTES = 128 * 2**20
_MAX_STRATUM_SIZE = 400

type _Stratum = tuple[str | None, str]  # the true and the predicted label


@dataclass(frozen=True, eq=False)
class WindowSample:
    """One window with its true and predicted label. Instances are compared by identity."""

    values: np.ndarray  # (metrics, steps)
    true_label: str | None  # None without labels
    predicted_label: str
    busy: float = 0.0  # the fraction of steps with a job
    node: str = ""
    start_us: int = 0
    end_us: int = 0

    @property
    def label(self) -> str:
        """The true label if it is known, and otherwise the predicted one."""
        return self.predicted_label if self.true_label is None else self.true_label

    @property
    def is_misclassified(self) -> bool:
        """Whether the true label is known and differs from the predicted one."""
        return self.label != self.predicted_label

    def overlaps_window(self, other: WindowSample) -> bool:
        """Return whether `other` is on the same node and overlaps this window in time."""
        return self.node == other.node and self.start_us < other.end_us and other.start_us < self.end_us


class StratifiedSampler:
    """A uniform sample of each pair of true and predicted label, of at most `max_bytes` in total.

    Stratification retains the rare pairs in a history of any length.
    """

    def __init__(self, max_bytes: int = MAX_SAMPLE_BYTES) -> None:
        self._max_bytes, self._random = max_bytes, random.Random(0)
        self._strata: dict[_Stratum, dict[float, WindowSample]] = defaultdict(dict)  # by sampling key
        self._cutoffs: dict[_Stratum, float] = {}

    def sample_window(
        self, true_label: str | None, predicted_label: str, build_sample: Callable[[], WindowSample]
    ) -> None:
        """Retain a window if its random key is among the lowest of its `true_label` and `predicted_label`.

        `build_sample` is called only for a window that is retained.
        """
        key = self._random.random()
        if key >= self._cutoffs.get((true_label, predicted_label), 1):
            return
        sample = self._strata[true_label, predicted_label][key] = build_sample()
        capacity = min(
            _MAX_STRATUM_SIZE, max(1, self._max_bytes // sample.values.nbytes // len(self._strata))
        )
        for stratum, retained in self._strata.items():
            while len(retained) > capacity:
                self._cutoffs[stratum] = max(retained)
                del retained[self._cutoffs[stratum]]

    def list_samples(self) -> list[WindowSample]:
        """Return the retained windows of all strata."""
        return [sample for retained in self._strata.values() for sample in retained.values()]


def group_samples(
    samples: Iterable[WindowSample], key: Callable[[WindowSample], Hashable]
) -> list[list[WindowSample]]:
    """Group `samples` by `key`, with the largest group first."""
    groups = defaultdict(list)
    for sample in samples:
        groups[key(sample)].append(sample)
    return sorted(groups.values(), key=len, reverse=True)


def select_round_robin(groups: Iterable[list[WindowSample]], max_count: int) -> list[WindowSample]:
    """Return up to `max_count` samples, taking one from each of `groups` in turn."""
    return [sample for sample in chain.from_iterable(zip_longest(*groups)) if sample][:max_count]
