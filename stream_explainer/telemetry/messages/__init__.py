"""Message formats, one per module. `FORMATS` registers each under its name in config.yaml."""

from stream_explainer.telemetry.messages import (
    ldms_avro,
    ldms_json,
    precomputed_windows,
    prometheus_json,
    telegraf_influx,
    telegraf_json,
)
from stream_explainer.telemetry.messages.base import MessageFormat

FORMATS: dict[str, type[MessageFormat]] = {
    "ldms-json": ldms_json.LdmsJsonFormat,
    "ldms-avro": ldms_avro.LdmsAvroFormat,
    "telegraf-json": telegraf_json.TelegrafJsonFormat,
    "telegraf-influx": telegraf_influx.TelegrafInfluxFormat,
    "prometheus-json": prometheus_json.PrometheusJsonFormat,
    "windows": precomputed_windows.PrecomputedWindowsFormat,
}


def detect_format(value: bytes) -> str | None:
    """Return the name of the format of the message `value`, or None. Later formats are more specific."""
    return next((name for name in reversed(FORMATS) if FORMATS[name].matches_message(value)), None)
