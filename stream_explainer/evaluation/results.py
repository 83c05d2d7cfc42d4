"""The results of an evaluation. The field names are the public keys of `evaluate --json`."""

from datetime import datetime

from msgspec import Struct

LIVE_REFERENCES_NAME = "live references"
"""The `ModelEvaluation.name` of an evaluation with no model."""


class WindowClassScore(Struct):
    """The scores of one class. `windows` is its support."""

    windows: int
    precision: float
    recall: float
    f1: float


class ClassificationResult(Struct):
    """The scores over the windows that have exactly one true class."""

    macro_f1: float
    classes: dict[str, WindowClassScore]
    confusion: dict[str, dict[str, int]]  # window counts by true class, then by predicted class


class ScoredIncident(Struct):
    """An incident. `label`, `summary` and `metrics` are those of its `opened` event."""

    node: str
    started: datetime
    ended: datetime  # the end of its last anomalous window
    label: str
    summary: str
    metrics: list[str]
    false: bool | None = None  # whether it is a false positive; null without labels
    why_false: str | None = None  # "no fault" or "open too long"


class ScoredFault(Struct):
    """A labelled fault span."""

    node: str
    start: datetime
    end: datetime
    label: str
    found: bool  # an anomalous window of an incident overlaps it
    delay_seconds: float | None  # to the first event with the expected label; null if there is none


class FaultTotals(Struct):
    """Counts of faults: labelled, detected (`found`), and detected with the expected label (`named`)."""

    faults: int
    found: int
    named: int
    median_delay_seconds: float | None
    longest_delay_seconds: float | None


class AlarmResult(Struct):
    """The result of matching the incidents with the labelled faults."""

    total: FaultTotals
    by_label: dict[str, FaultTotals]
    false_incidents: int
    false_incidents_per_node_day: float
    faults: list[ScoredFault]


class PublishedExplanationStatistics(Struct):
    """Statistics of the explanations in the `opened` and `updated` events."""

    events: int
    mean_metrics: float | None
    at_most_three: float | None  # the fraction of explanations with at most three metrics
    flipped: float | None  # the fraction of events whose explanation flips the prediction


class DetectionResult(Struct):
    """The output of the daemon's pipeline on a history."""

    nodes: int
    node_days: float
    windows: int  # classified
    unjudged_windows: int  # with too little data to classify
    silences: int  # node timeouts, which are not in `incidents`
    published: PublishedExplanationStatistics
    alarms: AlarmResult | None  # null without labels
    incidents: list[ScoredIncident]


class MethodScores(Struct):
    """One explanation method's means over the explained windows. A measure with no usable window is null."""

    size: float | None = None  # the number of metrics needed to flip the prediction
    flipped: float | None = None  # the fraction that flip when truncated to the search's size
    precision: float | None = None
    recall: float | None = None
    lipschitz: float | None = None
    relative_lipschitz: float | None = None  # divided by that of the random baseline
    coverage: float | None = None


class MetricSubstitution(Struct):
    """A frequently swapped metric. `observed` and `distractor` are the series of one example."""

    metric: str
    share: float  # the fraction of explanations that swap it
    direction: str  # the commonest difference of a window from its distractor
    observed: list[float]
    distractor: list[float]


class WindowGroupResult(Struct):
    """The explanations of the windows with one true class (`truth`) and one predicted class (`answer`)."""

    truth: str | None
    answer: str
    target: str | None  # null for each window's runner-up class
    explained: int
    metrics: list[MetricSubstitution]
    coverage: dict[str, float] = {}  # by method


class ExplanationResult(Struct):
    """The evaluation of one model's explanations."""

    model: str
    target: str | None
    reference: str  # the source of the background windows: "training" or "history"
    reference_windows: int
    neighbours: int
    samples: int
    windows: dict[str, int]  # window counts by measure, and of `unexplained` windows
    known_metrics: list[str]  # those that the L1 model uses
    methods: dict[str, MethodScores]
    classes: list[WindowGroupResult]  # correctly classified windows
    confused: list[WindowGroupResult]  # misclassified windows


class ModelEvaluation(Struct):
    """The results for one model file, a classifier, or live references."""

    name: str
    classification: ClassificationResult | None  # null without labels
    detection: DetectionResult | None  # null for ready windows
    explanations: list[ExplanationResult] = []  # one for each model in the file


class RelabelledIncident(Struct):
    """Overlapping incidents of the two compared models that have different labels."""

    before: ScoredIncident
    after: ScoredIncident


class IncidentDiff(Struct):
    """The changes in incidents from the first model to the second."""

    appeared: list[ScoredIncident]
    disappeared: list[ScoredIncident]
    relabelled: list[RelabelledIncident]
    unchanged: int


class EvaluationResult(Struct, kw_only=True):
    """The root object of `evaluate --json`."""

    schema: int = 1  # the version of this format
    data: str
    models: list[ModelEvaluation]
    changes: IncidentDiff | None = None  # only for two models
    notes: list[str] = []
