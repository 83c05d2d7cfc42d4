"""The stage that counts windows by result, and records which nodes could not be classified."""

import numpy as np

from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.coverage import NodeCoverage
from stream_explainer.pipeline.model_router import UnroutedRows
from stream_explainer.telemetry.batch import PipelineCounters
from stream_explainer.telemetry.windows import IncompleteWindows, NodeTimeout

_RESULTS = "unjudged", "healthy", "anomalous"  # values of a Prometheus label, by the sign of the prediction


class CoverageStage:
    """Updates `coverage` and `counters`, and passes every item on."""

    def __init__(self, coverage: NodeCoverage, counters: PipelineCounters) -> None:
        self._coverage, self._counters = coverage, counters

    def process_item(self, item: object) -> tuple[object]:
        """Record what `item` shows about its nodes."""
        match item:
            case ClassifiedWindows():
                counts = np.bincount(np.sign(item.predictions.label) + 1, minlength=len(_RESULTS)).tolist()
                self._counters.windows.update(dict(zip(_RESULTS, counts, strict=True)))
                self._coverage.record_predictions(item)
            case UnroutedRows():
                self._counters.rejected["no_model"] += len(item.nodes)
                self._coverage.mark_nodes_unclassified(item.nodes, "no_model")
            case IncompleteWindows():
                self._coverage.mark_nodes_unclassified(item.nodes, "incomplete")
            case NodeTimeout():
                self._coverage.remove_node(item.node)
        return (item,)
