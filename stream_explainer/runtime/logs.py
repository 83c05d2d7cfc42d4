"""Structured logging: one JSON object per line, on standard error."""

import logging
from datetime import UTC, datetime

import msgspec

_STANDARD_RECORD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class _JsonLineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        """Return `record` as JSON, with each of its `extra` fields as a top-level key."""
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **{key: value for key, value in vars(record).items() if key not in _STANDARD_RECORD_ATTRIBUTES},
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return msgspec.json.encode(entry, enc_hook=str).decode()


def configure_logging() -> None:
    """Log JSON lines to standard error: INFO and above for this package, WARNING and above for others."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonLineFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler])
    logging.getLogger("stream_explainer").setLevel(logging.INFO)
    # kafka-python logs every failed connection attempt. The daemon logs the outage once instead.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
    logging.captureWarnings(True)
