"""The interface that every detector implements, and the types that it exchanges."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, NamedTuple, Protocol, Self

import msgspec
import numpy as np

from stream_explainer.detection.predictions import MAX_FAULTS, THRESHOLD, UNCLASSIFIED
from stream_explainer.detection.scorers.forest import Forest
from stream_explainer.detection.scorers.linear import LinearModel
from stream_explainer.detection.scorers.neighbours import NeighbourDistance
from stream_explainer.detection.training_set import TrainingSet
from stream_explainer.errors import UserError
from stream_explainer.telemetry.schema import Schema

FaultNames = Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=MAX_FAULTS)]
"""The fault labels in a model file."""


@dataclass(frozen=True)
class FalsePositiveBudget:
    """The number of false `unknown` incidents a day that the whole cluster may raise.

    `nodes` is the size of that cluster, by default the number of nodes in the training data.
    """

    incidents_per_day: float = 5.0
    nodes: int | None = None

    def __post_init__(self) -> None:
        if not 0 < self.incidents_per_day < np.inf or (self.nodes is not None and self.nodes < 1):
            raise UserError(
                "The budget of false incidents and the number of nodes must be above 0, "
                f"got incidents_per_day={self.incidents_per_day} and nodes={self.nodes}."
            )


class DetectorScores(NamedTuple):
    """The fields of `Predictions` that a detector computes.

    `unevaluable[:, 0]`, the column of `healthy`, marks the windows that cannot be classified at all.
    """

    probabilities: np.ndarray
    raised: np.ndarray
    unevaluable: np.ndarray
    features: np.ndarray

    @property
    def label(self) -> np.ndarray:
        """(windows,): the most probable raised class, else `healthy`, or `UNCLASSIFIED` if unevaluable."""
        label = np.where(self.raised, self.probabilities, -1).argmax(axis=1)
        return np.where((label == 0) & self.unevaluable[:, 0], UNCLASSIFIED, label)

    @staticmethod
    def build_from_anomaly_scores(
        probabilities: np.ndarray, unevaluable: np.ndarray, features: np.ndarray
    ) -> DetectorScores:
        """Add the `healthy` column to (windows, anomaly classes) arrays. Each threshold is `THRESHOLD`."""
        raised = np.c_[np.zeros(len(features), bool), probabilities >= THRESHOLD]
        return DetectorScores(
            np.c_[1 - probabilities.max(axis=1), probabilities],
            raised,
            np.c_[unevaluable.all(axis=1), unevaluable],
            features,
        )


class CompiledScorer(NamedTuple):
    """The arguments of `CompiledModel`, which decide whether a row of features is healthy."""

    column_metrics: np.ndarray
    forest: Forest | None = None
    linear: LinearModel | None = None
    neighbours: NeighbourDistance | None = None
    thresholds: np.ndarray | None = None
    novelty_limit: float = np.inf


class Detector(Protocol):
    """To add a detector, implement this protocol and register the class in `registry.py`."""

    needs_labels: ClassVar[bool]

    @property
    def classes(self) -> tuple[str, ...]:
        """The labels that it can predict, with `healthy` first."""

    @property
    def scorer(self) -> CompiledScorer | Callable[[np.ndarray], np.ndarray]:
        """A `CompiledScorer`, or a function from (windows, metrics, features) to class probabilities."""

    @classmethod
    def fit(cls, training_set: TrainingSet, budget: FalsePositiveBudget) -> FitResult:
        """Train on `training_set`, within `budget`. Equal arguments must give an equal detector."""

    def score_windows(self, values: np.ndarray, busy: np.ndarray) -> DetectorScores:
        """Score each window of (windows, metrics, steps) `values` independently.

        `busy` is (windows,): the fraction of the steps that have a job.
        """

    def find_output_index(self, row: np.ndarray, label: int) -> int:
        """Return the index of the `scorer` output that represents class `label` for the feature `row`."""

    def serialize_state(self) -> tuple[Any, dict[str, np.ndarray]]:
        """Return the trained state: metadata that msgspec can encode, and named arrays."""

    @classmethod
    def load_state(cls, schema: Schema, metadata: Any, arrays: Mapping[str, np.ndarray]) -> Self:
        """Invert `serialize_state`. Raise `ValueError` for a state that `fit` could not have produced."""


class FalsePositiveEstimate(NamedTuple):
    """False `unknown` incidents a day on the whole cluster, extrapolated from the held-out data."""

    budget: float
    nodes: int
    held_out_days: float  # node-days
    incident_count: int
    expected: float
    upper: float  # the 95% upper confidence bound of `expected`
    required_days: float  # the node-days without an incident that would show that the budget is met

    @property
    def is_history_too_short(self) -> bool:
        """Whether there is too little held-out data to show that the budget is met."""
        return self.held_out_days < self.required_days


class FitResult(NamedTuple):
    """A trained detector, and what the training report says about it."""

    detector: Detector
    class_descriptions: Mapping[str, str] = {}  # for each class, the condition that raises it
    outlier_mask: np.ndarray | None = None  # (windows,) bool: unlabelled windows excluded as anomalies
    false_positive_estimate: FalsePositiveEstimate | None = None
