"""The incidents that appear, disappear or change label when one model replaces another."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from stream_explainer.evaluation.results import IncidentDiff, RelabelledIncident, ScoredIncident


def diff_incidents(before: Sequence[ScoredIncident], after: Sequence[ScoredIncident]) -> IncidentDiff:
    """Compare the incidents of the old model, `before`, with those of the new one, `after`.

    Incidents that overlap on a node count as the same, so a split or a merge is not a change.
    """
    matches = list(_match_incidents(after, before))
    relabelled = [
        RelabelledIncident(previous[0], incident)
        for incident, previous in matches
        if previous and all(other.label != incident.label for other in previous)
    ]
    appeared = [incident for incident, previous in matches if not previous]
    disappeared = [incident for incident, successors in _match_incidents(before, after) if not successors]
    return IncidentDiff(appeared, disappeared, relabelled, len(after) - len(appeared) - len(relabelled))


def _match_incidents(
    incidents: Sequence[ScoredIncident], candidates: Sequence[ScoredIncident]
) -> Iterator[tuple[ScoredIncident, list[ScoredIncident]]]:
    """Yield each of `incidents` with the `candidates` that overlap it on its node."""
    candidates_by_node = defaultdict(list)
    for candidate in candidates:
        candidates_by_node[candidate.node].append(candidate)
    for incident in incidents:
        overlapping = [
            candidate
            for candidate in candidates_by_node[incident.node]
            if candidate.started < incident.ended and incident.started < candidate.ended
        ]
        yield incident, overlapping
