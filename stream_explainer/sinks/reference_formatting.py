"""Sentences for alerts, pages and terminals about an explanation from a live reference."""

from stream_explainer.incidents.events import Distractor, EventExplanation

_SOURCE_BY_KIND = {
    "job_peers": "node {node} of the same job",
    "node_history": "this node's earlier readings",
    "node_devices": "the node's other devices",
    "cluster_peers": "another node, {node}",
}


def describe_distractor_source(distractor: Distractor) -> str:
    """Return where the values of `distractor` came from.

    >>> describe_distractor_source(Distractor("cn018", "7", None, "job_peers"))
    'node cn018 of the same job'
    """
    return _SOURCE_BY_KIND.get(distractor.kind or "", "node {node}").format(node=distractor.node)


def describe_reference_swap(explanation: EventExplanation) -> str:
    """Return a sentence on what `explanation` swapped, and on the prediction after the swap."""
    count = len(explanation.metrics)
    swapped = "this metric" if count == 1 else f"these {count} metrics"
    outcome = "is classified as healthy" if explanation.flipped else "is still classified as anomalous"
    return (
        f"With {swapped} taken from {describe_distractor_source(explanation.distractor)}, the node {outcome}."
    )
