"""Logging of the input topics, rejected messages and unclassified nodes."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from itertools import islice

from kafka import TopicPartition

from stream_explainer.runtime.status import DaemonStatus

log = logging.getLogger(__name__)

_MIN_WARNING_INTERVAL_SECONDS = 60
_MAX_EXAMPLES = 5


class InputLogger:
    """Logs changes of the input topics, and warns about unusable input at most once a minute.

    `find_unmatched_patterns(topics)` returns the subscription's patterns that match none of `topics`.
    """

    def __init__(self, find_unmatched_patterns: Callable[[Collection[str]], list[str]]) -> None:
        self._find_unmatched_patterns = find_unmatched_patterns
        self._logged_topics: list[str] | None = None
        self._next_warning_time = 0.0
        self._logged_rejections: Counter[str] = Counter()

    def log_status(self, status: DaemonStatus, partitions: Iterable[TopicPartition]) -> None:
        """Log the topics of `partitions` if they have changed, and any warnings due from `status`."""
        topics = sorted({partition.topic for partition in partitions})
        if topics != self._logged_topics:
            self._logged_topics = topics
            log.info("Input topics", extra={"topics": topics})
            for pattern in self._find_unmatched_patterns(topics):
                log.warning(f"No topic matches {pattern!r} yet")
        if time.monotonic() >= self._next_warning_time:
            self._log_warnings(status)

    def _log_warnings(self, status: DaemonStatus) -> None:
        new_rejections = status.counters.rejected - self._logged_rejections
        unclassified_nodes, missing_metrics = status.unclassified_nodes, status.missing_metrics_by_node
        if not (new_rejections or unclassified_nodes or missing_metrics):
            return
        self._next_warning_time = time.monotonic() + _MIN_WARNING_INTERVAL_SECONDS
        self._logged_rejections = status.counters.rejected.copy()
        if new_rejections:
            log.warning("Some input was not used", extra={"rejected": dict(new_rejections)})
        for hint in islice(status.counters.format_hints.values(), _MAX_EXAMPLES):
            log.warning(hint)
        for detail_by_node, message in (
            (unclassified_nodes, "Some nodes cannot be classified"),
            (missing_metrics, "Some nodes lack metrics that the model needs"),
        ):
            if detail_by_node:
                examples = dict(islice(detail_by_node.items(), _MAX_EXAMPLES))
                log.warning(message, extra={"nodes": len(detail_by_node), "examples": examples})
