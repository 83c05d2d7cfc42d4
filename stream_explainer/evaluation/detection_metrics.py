"""Scores of window predictions and incidents against labels."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, median

from stream_explainer.classification_metrics import compute_class_metrics, compute_macro_f1
from stream_explainer.detection.predictions import HEALTHY, UNKNOWN
from stream_explainer.evaluation.replay_collector import (
    IncidentTrace,
    NodeTimeline,
    ReplayCollector,
    get_expected_label,
)
from stream_explainer.evaluation.results import (
    AlarmResult,
    ClassificationResult,
    DetectionResult,
    FaultTotals,
    PublishedExplanationStatistics,
    ScoredFault,
    ScoredIncident,
    WindowClassScore,
)
from stream_explainer.time_conversion import SECOND_US, convert_to_datetime
from stream_explainer.training.labels import IGNORE, LabelSpan

_GRACE_WINDOWS = 2  # window lengths that an incident may stay open on healthy data: 90 s by default
_DAY_US = 86_400 * SECOND_US


def score_classification(window_counts: Mapping[tuple[str, str, str], int]) -> ClassificationResult | None:
    """Score `window_counts`, keyed by true, expected and predicted label. Return None if it is empty."""
    if not window_counts:
        return None
    true_labels, expected_labels, predicted_labels = zip(*window_counts, strict=True)
    class_metrics = compute_class_metrics(
        expected_labels,
        predicted_labels,
        classes=_sort_labels(expected_labels),
        sample_counts=list(window_counts.values()),
    )
    columns = _sort_labels([*expected_labels, *predicted_labels])
    confusion = {label: dict.fromkeys(columns, 0) for label in _sort_labels(true_labels)}
    for (true_label, _, predicted_label), count in window_counts.items():
        confusion[true_label][predicted_label] += count
    classes = {
        row.name: WindowClassScore(row.support, row.precision, row.recall, row.f1) for row in class_metrics
    }
    return ClassificationResult(compute_macro_f1(class_metrics), classes, confusion)


def score_detection(replay: ReplayCollector) -> DetectionResult:
    """Summarize the incidents of `replay` and, if it has labels, match them with the labelled faults."""
    spans_by_node, traces_by_node = defaultdict(list), defaultdict(list)
    for span in sorted(replay.labels.spans if replay.labels else ()):
        if span.label != HEALTHY:
            spans_by_node[span.node.lower()].append(span)
    for trace in replay.traces.values():
        traces_by_node[trace.node].append(trace)

    incidents, faults = [], []
    for node, timeline in replay.timelines.items():
        spans = spans_by_node[node.lower()]
        for trace in traces_by_node[node]:
            incident = _build_incident(trace, timeline)
            if replay.labels is not None:
                incident.why_false = _find_false_positive_reason(trace, timeline, spans)
                incident.false = incident.why_false is not None
            incidents.append(incident)
        faults += [
            _score_fault(span, timeline, traces_by_node[node])
            for span in spans
            if span.label != IGNORE and timeline.measure_data_us(span.start_us, span.end_us)
        ]
    incidents.sort(key=lambda incident: (incident.started, incident.node))
    faults.sort(key=lambda fault: (fault.start, fault.node))

    node_days = sum(timeline.measure_data_us() for timeline in replay.timelines.values()) / _DAY_US
    window_counts = replay.pipeline.counters.windows
    classified_count = window_counts["healthy"] + window_counts["anomalous"]
    return DetectionResult(
        nodes=len(replay.timelines),
        node_days=node_days,
        windows=classified_count,
        unjudged_windows=window_counts.total() - classified_count,
        silences=replay.node_timeout_count,
        published=_summarize_events(replay.traces.values()),
        alarms=None if replay.labels is None else _summarize_alarms(faults, incidents, node_days),
        incidents=incidents,
    )


def _sort_labels(labels: Iterable[str]) -> list[str]:
    """Return the distinct `labels`: `healthy`, then the faults by name, then `unknown`."""
    return sorted(set(labels), key=lambda label: ((label == UNKNOWN) - (label == HEALTHY), label))


def _build_incident(trace: IncidentTrace, timeline: NodeTimeline) -> ScoredIncident:
    end_us = _find_anomalous_starts(trace, timeline)[-1] + trace.window_duration_us
    started, ended, first_event = (
        convert_to_datetime(trace.start_us),
        convert_to_datetime(end_us),
        trace.events[0],
    )
    return ScoredIncident(
        trace.node, started, ended, first_event.labels[0], trace.summary, list(first_event.metrics)
    )


def _find_anomalous_starts(trace: IncidentTrace, timeline: NodeTimeline) -> list[int]:
    """Return the start of each anomalous window of the incident `trace`, in epoch microseconds."""
    starts_us = timeline.anomalous_starts_us[trace.window_duration_us]
    last_start_us = trace.end_us - trace.window_duration_us
    return starts_us[bisect_left(starts_us, trace.start_us) : bisect_right(starts_us, last_start_us)]


def _overlaps_span(trace: IncidentTrace, timeline: NodeTimeline, span: LabelSpan) -> bool:
    """Return whether an anomalous window of the incident `trace` overlaps `span`."""
    if trace.start_us >= span.end_us or trace.end_us <= span.start_us:
        return False
    starts_us = _find_anomalous_starts(trace, timeline)
    first_index = bisect_right(starts_us, span.start_us - trace.window_duration_us)
    return first_index < bisect_left(starts_us, span.end_us)


def _find_false_positive_reason(
    trace: IncidentTrace, timeline: NodeTimeline, spans: Sequence[LabelSpan]
) -> str | None:
    """Return why the incident is false, or None. `spans` are the node's fault and `ignore` spans, sorted."""
    if not any(_overlaps_span(trace, timeline, span) for span in spans):
        return "no fault"
    grace_us, healthy_since_us = _GRACE_WINDOWS * trace.window_duration_us, trace.start_us
    for start_us, end_us in [*((span.start_us, span.end_us) for span in spans), (trace.resolved_us, 0)]:
        healthy_until_us = min(start_us, trace.resolved_us)
        if (
            healthy_since_us < start_us
            and timeline.measure_data_us(healthy_since_us, healthy_until_us) > grace_us
        ):
            return "open too long"
        healthy_since_us = max(healthy_since_us, end_us)
    return None


def _score_fault(span: LabelSpan, timeline: NodeTimeline, traces: Sequence[IncidentTrace]) -> ScoredFault:
    matching_traces = [trace for trace in traces if _overlaps_span(trace, timeline, span)]
    expected_label, delays_seconds = get_expected_label(span.label, timeline.classes), []
    for trace in matching_traces:
        superseded_times_us = [event.end_us for event in trace.events[1:]] + [trace.resolved_us]
        for event, superseded_us in zip(trace.events, superseded_times_us, strict=True):
            # An event that precedes the fault counts if it was still the latest when the fault started.
            if (
                expected_label in event.labels
                and superseded_us > span.start_us
                and event.start_us < span.end_us
            ):
                delays_seconds.append(max(0, event.end_us - span.start_us) / SECOND_US)
    start, end = convert_to_datetime(span.start_us), convert_to_datetime(span.end_us)
    return ScoredFault(
        span.node, start, end, span.label, bool(matching_traces), min(delays_seconds, default=None)
    )


def _summarize_alarms(
    faults: list[ScoredFault], incidents: Sequence[ScoredIncident], node_days: float
) -> AlarmResult:
    totals_by_label = {
        label: _summarize_faults([fault for fault in faults if fault.label == label])
        for label in sorted({fault.label for fault in faults})
    }
    false_count = sum(bool(incident.false) for incident in incidents)
    return AlarmResult(
        _summarize_faults(faults), totals_by_label, false_count, false_count / node_days, faults
    )


def _summarize_faults(faults: Sequence[ScoredFault]) -> FaultTotals:
    delays_seconds = [fault.delay_seconds for fault in faults if fault.delay_seconds is not None]
    return FaultTotals(
        faults=len(faults),
        found=sum(fault.found for fault in faults),
        named=len(delays_seconds),
        median_delay_seconds=median(delays_seconds) if delays_seconds else None,
        longest_delay_seconds=max(delays_seconds, default=None),
    )


def _summarize_events(traces: Iterable[IncidentTrace]) -> PublishedExplanationStatistics:
    events = [event for trace in traces for event in trace.events]
    sizes = [len(event.metrics) for event in events if event.metrics]
    return PublishedExplanationStatistics(
        events=len(events),
        mean_metrics=fmean(sizes) if sizes else None,
        at_most_three=fmean(size <= 3 for size in sizes) if sizes else None,
        flipped=fmean(event.flipped for event in events) if events else None,
    )
