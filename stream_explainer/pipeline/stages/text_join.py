"""The stage that explains texts and joins them to incidents. text/incident_join.py has the rules."""

from collections.abc import Iterator, Mapping

from stream_explainer.incidents.state import NodeState
from stream_explainer.incidents.tracker import NodeProgress
from stream_explainer.pipeline.stage import Tick
from stream_explainer.pipeline.stages.decoding import TextRecords
from stream_explainer.telemetry.batch import PipelineCounters
from stream_explainer.text.incident_join import TextJoiner
from stream_explainer.time_conversion import SECOND_US


class TextJoinStage:
    """Adds text events, and the updates that attach texts to the incidents in `states`, the tracker's."""

    def __init__(
        self, joiner: TextJoiner, states: Mapping[str, NodeState], counters: PipelineCounters
    ) -> None:
        self._joiner, self._states, self._counters = joiner, states, counters
        self._last_second = 0

    def process_item(self, item: object) -> Iterator[object]:
        """Index `TextRecords`, and join texts whenever an incident opens or time advances."""
        yield item
        joiner = self._joiner
        match item:
            case TextRecords():
                yield from joiner.add_messages(item.messages, item.replaying, self._counters)
            case NodeProgress():
                yield from joiner.join_texts(item.state, item.time_us, item.opened)
            case Tick(watermark_us=watermark_us) if watermark_us // SECOND_US != self._last_second:
                self._last_second = watermark_us // SECOND_US
                for state in self._states.values():
                    yield from joiner.join_texts(state, joiner.compute_settled_time_us(watermark_us))
                joiner.evict_texts(watermark_us)
