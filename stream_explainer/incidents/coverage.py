"""Nodes that are sending, but that a model classifies on part of their metrics or not at all."""

from collections.abc import Iterable

import numpy as np

from stream_explainer.incidents.classified_windows import ClassifiedWindows


class NodeCoverage:
    """The gaps in each node's last window, for at most `max_nodes` unclassified nodes."""

    def __init__(self, max_nodes: int) -> None:
        self._max_nodes = max_nodes
        self.unclassified: dict[str, str] = {}  # node: why its last window has no prediction
        self.missing_metrics: dict[str, tuple[str, ...]] = {}  # node: required metrics that it lacked

    def mark_nodes_unclassified(self, nodes: Iterable[str], reason: str) -> None:
        """Record that the last windows of `nodes` have no prediction, for `reason`."""
        for node in nodes:
            if node in self.unclassified or len(self.unclassified) < self._max_nodes:
                self.unclassified[node] = reason

    def record_predictions(self, classified: ClassifiedWindows) -> None:
        """Replace the entries of the nodes in `classified`."""
        nodes, predictions = classified.windows.nodes, classified.predictions
        if self.unclassified or self.missing_metrics:
            for node in nodes:
                self.remove_node(node)
        self.mark_nodes_unclassified(nodes[predictions.label < 0], "missing_metrics")
        # Nodes of one type lack the same metrics, and share one tuple of names.
        names_by_mask: dict[bytes, tuple[str, ...]] = {}
        for row in np.flatnonzero(predictions.missing.any(axis=1)).tolist():
            mask = predictions.missing[row].tobytes()
            if mask not in names_by_mask:
                names_by_mask[mask] = tuple(classified.get_missing_metrics(row))
            self.missing_metrics[nodes[row]] = names_by_mask[mask]

    def remove_node(self, node: str) -> None:
        """Delete the entries of `node`, if any."""
        self.unclassified.pop(node, None)
        self.missing_metrics.pop(node, None)
