"""Kafka captures: one record per line, as JSON with `topic`, `timestamp_ms` and `value` or `value_base64`."""

from collections import Counter
from typing import Annotated

import msgspec
import numpy as np

from stream_explainer.telemetry.batch import Messages
from stream_explainer.telemetry.timestamp_correction import FileTimestampCorrector


class _CapturedRecord(msgspec.Struct, gc=False):
    topic: Annotated[str, msgspec.Meta(max_length=255)]
    timestamp_ms: Annotated[int, msgspec.Meta(ge=0, le=10**14)]
    value: str | None = None
    value_base64: bytes | None = None


_decode_record = msgspec.json.Decoder(_CapturedRecord, strict=False).decode


class CaptureReader:
    """Reads one capture file block by block, and corrects timestamp jumps of over `max_ahead_us`."""

    def __init__(self, max_ahead_us: int) -> None:
        self._corrector = FileTimestampCorrector(max_ahead_us)

    @staticmethod
    def is_capture(lines: list[str]) -> bool:
        """Return whether any of `lines` is a captured record with a value."""
        return any(record.value or record.value_base64 for record in _parse_records(lines, Counter()))

    def read_block(self, text: str, rejected: Counter[str]) -> list[Messages]:
        """Return the records in the lines of `text`, by topic. Count invalid lines in `rejected`."""
        records = _parse_records(text.split("\n"), rejected)
        times_us = np.array([record.timestamp_ms * 1000 for record in records], np.int64)
        timestamps_us = self._corrector.correct_timestamps(times_us)
        values = [record.value_base64 or (record.value or "").encode() for record in records]
        indices_by_topic: dict[str, list[int]] = {}
        for index, record in enumerate(records):
            indices_by_topic.setdefault(record.topic, []).append(index)
        return [
            Messages(topic, [values[index] for index in indices], timestamps_us[indices])
            for topic, indices in indices_by_topic.items()
        ]


def _parse_records(lines: list[str], rejected: Counter[str]) -> list[_CapturedRecord]:
    records = []
    for line in lines:
        try:
            records.append(_decode_record(line))
        except msgspec.DecodeError, RecursionError:
            if line.strip():
                rejected["bad_line"] += 1
    return records
