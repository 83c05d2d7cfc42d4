"""The first stage: from a batch of records to rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from stream_explainer.pipeline.stage import DecodedBatch
from stream_explainer.telemetry.batch import Batch, Messages, PipelineCounters
from stream_explainer.telemetry.decoder import Decoder
from stream_explainer.telemetry.input_config import InputConfig


@dataclass(frozen=True)
class TextRecords:
    """Records of the text topic, which the text stage decodes."""

    messages: Messages
    replaying: bool


class DecodingStage:
    """Turns a `Batch` into `TextRecords` for `text_topic`, each `Rejection`, and one `DecodedBatch`."""

    def __init__(
        self, input_config: InputConfig, counters: PipelineCounters, text_topic: str | None = None
    ) -> None:
        self._decoder, self._text_topic = Decoder(input_config, counters), text_topic

    def process_item(self, item: object) -> Iterator[object]:
        """Decode the batch `item`. If a schema lookup raises, no stage has seen it, and it can be retried."""
        assert isinstance(item, Batch)
        texts = [part for part in item.parts if isinstance(part, Messages) and part.topic == self._text_topic]
        telemetry = [part for part in item.parts if not any(part is messages for messages in texts)]
        blocks, rejections = self._decoder.decode_batch(replace(item, parts=telemetry))
        yield from (TextRecords(messages, item.replaying) for messages in texts)
        if not item.replaying:
            yield from rejections
        yield DecodedBatch(blocks, item)
