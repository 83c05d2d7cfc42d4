"""The stage that opens and resolves incidents. incidents/tracker.py has the rules."""

from collections.abc import Iterator

import msgspec

from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.incidents.state import decode_node_states
from stream_explainer.incidents.tracker import IncidentTracker
from stream_explainer.pipeline.model_router import UnroutedRows
from stream_explainer.pipeline.stage import Tick
from stream_explainer.telemetry.batch import MAX_TIME_US
from stream_explainer.telemetry.windows import FeedGap, NodeActivation, NodeTimeout


class TrackingStage:
    """Follows each item with the outputs of `tracker` for it, whose states are this stage's snapshot."""

    state_name = "incidents"

    def __init__(self, tracker: IncidentTracker) -> None:
        self._tracker = tracker
        self._max_idle_us = MAX_TIME_US

    def process_item(self, item: object) -> Iterator[object]:
        """Apply predictions, node changes and the passing of time to the incidents."""
        yield item
        tracker = self._tracker
        match item:
            case ClassifiedWindows():
                yield from tracker.apply_predictions(item)
            case NodeTimeout():
                yield from tracker.open_silence(item)
            case NodeActivation():
                yield from tracker.resolve_silence(item.node, item.time_us)
            case UnroutedRows():
                yield from tracker.resolve_unrouted_nodes(item.nodes, item.event_times_us, self._max_idle_us)
            case FeedGap():
                yield from tracker.evict_all_nodes()
            case Tick():
                self._max_idle_us = item.max_idle_us
                yield from tracker.evict_idle_nodes(item.watermark_us, item.max_idle_us, item.is_sending)

    def create_snapshot(self) -> bytes:
        """Return the state of each node that has one, as a JSON object."""
        return msgspec.json.encode(self._tracker.states)

    def restore_snapshot(self, data: bytes) -> None:
        """Add the node states in `data`."""
        self._tracker.states |= decode_node_states(data)
