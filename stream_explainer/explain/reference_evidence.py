"""Why the reference detector raised each metric of a counterfactual, in numbers that a summary can cite."""

from typing import Literal, NamedTuple

from stream_explainer.detection.references.rules import Rule
from stream_explainer.telemetry.catalog.metric_info import MetricInfo

type ReferenceKind = Literal["job_peers", "node_history", "node_devices", "cluster_peers"]


class MetricEvidence(NamedTuple):
    """One swapped metric. Amounts are in the unit of its window values."""

    info: MetricInfo
    rule: Rule  # the rule that raised it
    observed: float  # its level in the part of the window that the rule read; NaN for a lost device
    reference: float  # the level of the reference: the median, if that is several nodes
    reference_spread: float  # the standard deviation within the distractor's window
    observed_slope: float | None = None  # per second, over the span of the growth; None unless it is growing
    reference_slope: float = 0.0  # per second, within the distractor's window
    seconds_to_full: float | None = None  # None if the capacity is unknown
    reboot_count: int = 0


class ReferenceEvidence(NamedTuple):
    """The reference that the distractor came from, and an entry of `metrics` for each swapped metric."""

    distractor_kind: ReferenceKind
    metrics: tuple[MetricEvidence, ...]
    reference_count: int  # the healthy nodes, or the sibling devices, that `reference` levels summarize
    peer_count: int  # the other nodes of the group, healthy or not
    age_us: int  # from the start of the distractor to the start of the explained window
