"""Sentences for the evidence of the reference detector. They cite the statistic that raised each metric."""

from datetime import timedelta

from stream_explainer.detection.references.rules import Statistic
from stream_explainer.explain.reference_evidence import MetricEvidence, ReferenceEvidence
from stream_explainer.incidents.events import Contrast
from stream_explainer.incidents.summary_formatting import SeriesDifference, format_duration
from stream_explainer.message_formatting import format_count
from stream_explainer.telemetry.name_resolution import strip_sampler

_MAX_DIGITS = 7  # the precision of a float32


def describe_metric_evidence(metric: MetricEvidence) -> SeriesDifference:
    """Return the contrast of an event's metric, and its observed and healthy sides as text."""
    unit, statistic = metric.info.unit, metric.rule.statistic
    for digits in range(2, _MAX_DIGITS + 1):
        healthy = unit.format_value(metric.reference, digits)
        if statistic is Statistic.ABSENCE:
            return SeriesDifference(Contrast("level", 0.0, metric.reference), "no longer reported", healthy)
        observed = unit.format_value(metric.observed, digits)
        if observed != healthy or statistic is Statistic.CONSTANCY:
            break
    if statistic is Statistic.CONSTANCY:
        contrast = Contrast("spread", 0.0, metric.reference_spread)
        return SeriesDifference(contrast, f"stuck at {observed}, and no other reading changes", "changing")
    if metric.observed_slope is not None:
        direction = "rising" if metric.observed_slope > 0 else "falling"
        observed = f"{observed} and {direction} by {_format_rate(metric)}"
        if metric.seconds_to_full is not None:
            observed += f", full in about {format_duration(timedelta(seconds=metric.seconds_to_full))}"
        return SeriesDifference(
            Contrast("slope", metric.observed_slope, metric.reference_slope), observed, healthy
        )
    if metric.reboot_count:
        observed += f" after {format_count(metric.reboot_count, 'reboot')} in a row"
    return SeriesDifference(Contrast("level", metric.observed, metric.reference), observed, healthy)


def format_reference(evidence: ReferenceEvidence) -> str:
    """Name the reference, such as "the other 63 nodes of its job" or "this node 12 min earlier"."""
    count = evidence.reference_count
    match evidence.distractor_kind:
        case "node_history":
            return f"this node {format_duration(timedelta(microseconds=evidence.age_us))} earlier"
        case "node_devices":
            return f"the node's {format_count(count, 'other fan')}"
        case "job_peers" if count == evidence.peer_count:
            return "the other node of its job" if count == 1 else f"the other {count:,} nodes of its job"
        case "job_peers":
            return f"{count:,} of the other {evidence.peer_count:,} nodes of its job"
        case _:
            return f"{format_count(count, 'healthy node')} of the cluster"


def format_reference_cause(evidence: ReferenceEvidence) -> str:
    """Return the part of an event's summary that follows its heading."""
    lead, *others = (strip_sampler(metric.info.name) for metric in evidence.metrics)
    difference = describe_metric_evidence(evidence.metrics[0])
    verb = "it was" if evidence.age_us else "it is" if evidence.reference_count == 1 else "the median is"
    text = f"{lead} is {difference.observed}; on {format_reference(evidence)} {verb} {difference.healthy}"
    return f"{text} (also blamed: {', '.join(others)})" if others else text


def _format_rate(metric: MetricEvidence) -> str:
    """Format the slope per minute if the level would double within an hour, and otherwise per hour."""
    per_hour = abs(metric.observed_slope or 0) * 3600
    amount, period = (per_hour / 60, "a minute") if per_hour > abs(metric.observed) else (per_hour, "an hour")
    return f"{metric.info.unit.format_value(amount)} {period}"
