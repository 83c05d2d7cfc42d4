"""The synthetic texts of the demo."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from stream_explainer.cli.terminal import print_message
from stream_explainer.cli.text.printing import print_explanation
from stream_explainer.telemetry.batch import Batch, Messages
from stream_explainer.text.csv_reader import SAMPLE_ALERTS_PATH, read_labelled_texts
from stream_explainer.text.explainer import TextExplainer
from stream_explainer.text.incident_join import TextConfig, TextJoiner
from stream_explainer.text.training import train_text_model
from stream_explainer.time_conversion import SECOND_US

_TEXT_CONFIG = TextConfig(topic="alerts", model=SAMPLE_ALERTS_PATH, near_seconds=60)
_TEXT_BY_EPOCH_SECOND = {  # during the first two faults of the recording's test part
    1798881230: "[made up] node01.cluster.example: available memory keeps falling, possible leak in job 4119",
    1798881460: "[made up] A stray process on node01 is using 100% CPU",
}
_EXAMPLE_ALERT = (
    "[made up] VM7-PRD_Guest File System:/var|Partition 5b1f7c2e-90ad-4e11-8c3a-6d2f0e7a41b9/"
    "A guest of this virtual machine is running out of disk space"
)


class DemoTexts:
    """A text model trained on the bundled sample alerts, and its `joiner` for the demo's pipeline."""

    def __init__(self) -> None:
        self._model = train_text_model(*read_labelled_texts(SAMPLE_ALERTS_PATH))
        self.joiner = TextJoiner(_TEXT_CONFIG, self._model, publishes=False, compiled=False)

    @staticmethod
    def insert_messages(batches: Iterable[Batch]) -> Iterator[Batch]:
        """Yield `batches` with all the texts added to the first. The join depends only on timestamps."""
        values = [text.encode() for text in _TEXT_BY_EPOCH_SECOND.values()]
        timestamps_us = np.array(list(_TEXT_BY_EPOCH_SECOND)) * SECOND_US
        text_parts = [Messages(_TEXT_CONFIG.topic, values, timestamps_us)]
        for batch in batches:
            yield replace(batch, parts=[*batch.parts, *text_parts])
            text_parts = []

    def print_example_explanation(self) -> None:
        """Print the explanation of one example alert."""
        print_message("\nTexts are explained too, by the words that alone give their class:")
        print_explanation(TextExplainer(self._model).explain(_EXAMPLE_ALERT))
        sys.stdout.flush()  # keeps the order with later output on standard error
