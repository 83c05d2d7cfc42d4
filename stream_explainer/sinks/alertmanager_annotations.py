"""The labels that identify an Alertmanager alert, and its human-readable annotations."""

from collections import Counter
from collections.abc import Sequence

from stream_explainer.hostlists import fold_hostnames
from stream_explainer.message_formatting import format_truncated_list
from stream_explainer.sinks.delivery.incident_store import IncidentSnapshot
from stream_explainer.time_conversion import convert_to_microseconds, format_rfc3339

ANOMALY_ALERT, SILENT_NODE_ALERT, ALL_SILENT_ALERT = "NodeAnomaly", "NodeSilent", "AllNodesSilent"
RESERVED_LABELS = ("alertname", "fault", "incident", "job_id", "node", "severity")

_MAX_LISTED_ITEMS = 5


def build_labels(incident: IncidentSnapshot) -> dict[str, str]:
    """Return the labels of the alert for `incident`. `job_id` is omitted if the node has no job."""
    return {
        "alertname": SILENT_NODE_ALERT if incident.is_silence else ANOMALY_ALERT,
        "fault": incident.fault,
        "incident": incident.id,
        "node": incident.node,
        "severity": incident.severity,
    } | ({"job_id": incident.job_id} if incident.job_id else {})


def build_annotations(incident: IncidentSnapshot, url: str) -> dict[str, str]:
    """Return the non-empty annotations of the alert for `incident`, whose page is at `url`."""
    annotations = {
        "summary": incident.summary,
        "description": "\n".join(incident.details),
        "diagnosis": incident.label,
        "probability": f"{incident.probability:.2f}",
        "metrics": ", ".join(incident.metrics),
        "started": format_rfc3339(convert_to_microseconds(incident.started)),
        "url": url,
    }
    return {name: text for name, text in annotations.items() if text}


def build_group_annotations(incidents: Sequence[IncidentSnapshot]) -> dict[str, str]:
    """Return the annotations common to the alerts of `incidents`, which have the same fault.

    `shared_metrics` lists the metrics that occur in at least half of the explanations.
    """
    node_counts = Counter(metric for incident in incidents for metric in incident.metrics)
    shared_metrics = [
        name if node_count == len(incidents) else f"{name} ({node_count:,} of {len(incidents):,} nodes)"
        for name, node_count in node_counts.most_common(_MAX_LISTED_ITEMS)
        if 2 * node_count >= len(incidents)
    ]
    job_ids = sorted({incident.job_id for incident in incidents if incident.job_id})
    annotations = {
        "hosts": fold_hostnames(incident.node for incident in incidents),
        "jobs": format_truncated_list(job_ids, _MAX_LISTED_ITEMS),
        "shared_metrics": ", ".join(shared_metrics),
    }
    return {name: text for name, text in annotations.items() if text}


def build_stopped_feed_annotations(silences: Sequence[IncidentSnapshot], url: str) -> dict[str, str]:
    """Return the annotations of the one alert that replaces all `silences`. `url` is the incident list."""
    last_row_time = max(silence.started for silence in silences)
    return {
        "summary": f"No node has sent anything since {last_row_time:%Y-%m-%d %H:%M:%S} UTC",
        "description": "Kafka answers, but no rows arrive. Check the LDMS aggregators.",
        "hosts": fold_hostnames(silence.node for silence in silences),
        "url": url,
    }
