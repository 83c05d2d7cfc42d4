"""The options that `train` and `feedback` share: the history, its time range and the feedback store."""

import contextlib
import re
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from stream_explainer.cli.inputs import open_files
from stream_explainer.cli.terminal import ProgressReporter
from stream_explainer.errors import UserError
from stream_explainer.runtime.config import Config
from stream_explainer.runtime.files.history import FileHistory
from stream_explainer.runtime.model_loader import collect_samplers, load_models
from stream_explainer.telemetry.catalog.lookup import load_catalog
from stream_explainer.telemetry.name_resolution import parse_sampler_name
from stream_explainer.time_conversion import SECOND_US, parse_time
from stream_explainer.training.feedback.store import FeedbackStore
from stream_explainer.training.history.read_plan import ALL_TIME, TelemetryHistory, TimeRange
lazy from stream_explainer.runtime.kafka.source.history import (
    KafkaHistory,
    find_telemetry_topics,
    open_consumer,
)

_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}
_RELATIVE_TIME = re.compile(r"(?:now)?-?(\d{1,9}(?:\.\d+)?) ?([smhdw])(?: ago)?")


def parse_time_range(start_time: str | None, end_time: str | None) -> TimeRange:
    """Convert the values of --from and --to into microseconds since the epoch.

    Each is `now`, a relative time such as `7d`, a date, or None for no bound.
    """
    now_us = time.time_ns() // 1000
    start_us = _parse_time_option(start_time, "--from", now_us) if start_time else ALL_TIME[0]
    end_us = _parse_time_option(end_time, "--to", now_us) if end_time else ALL_TIME[1]
    if end_us <= start_us:
        raise UserError(
            f"--to {end_time} is not after --from {start_time}. A time such as 7d means that long ago."
        )
    return start_us, end_us


def _parse_time_option(text: str, flag: str, now_us: int) -> int:
    normalized = text.strip().lower()
    if match := _RELATIVE_TIME.fullmatch(normalized):
        return max(0, now_us - round(float(match[1]) * _SECONDS_BY_UNIT[match[2]] * SECOND_US))
    try:
        return now_us if normalized == "now" else int(min(max(parse_time(text.strip()), 0), ALL_TIME[1]))
    except ValueError as error:
        raise UserError(f"{flag}: {error} Or write now, or a time ago such as 90m, 12h or 7d.") from error


def open_feedback_store(directory: Path | None, config: Config, config_path: Path | None) -> FeedbackStore:
    """Return the store in `directory`, or else in `config.feedback`, or else in `feedback/`.

    The last is relative to the directory of `config_path`, or with no config to the working directory.
    """
    default_directory = (config_path.parent if config_path else Path()) / "feedback"
    return FeedbackStore(directory or config.feedback or default_directory)


@contextlib.contextmanager
def open_history(
    paths: Sequence[Path], config: Config, time_range: TimeRange, progress: ProgressReporter
) -> Iterator[TelemetryHistory]:
    """Open `time_range` of the files `paths`, or of the Kafka topics of `config` if `paths` is empty."""
    if paths:
        yield FileHistory(open_files(paths, config.build_input_config(), progress), time_range)
        return
    samplers: set[str] = set()
    with contextlib.suppress(UserError):  # no model exists before the first training
        samplers = collect_samplers(load_models(config.model))
    with open_consumer(config) as consumer:
        if not config.model:  # include the topics that the daemon reads
            pattern = re.compile(load_catalog(config.metrics).topic_pattern)
            samplers = set(map(parse_sampler_name, filter(pattern.fullmatch, consumer.topics())))
        topics = find_telemetry_topics(consumer, config, samplers)
        history = KafkaHistory(consumer, topics, time_range, progress.update_fraction)
        history.require_records()
        yield history
