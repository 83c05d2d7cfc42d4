"""The daemon's health and counters."""

import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import or_

from prometheus_client import Histogram, disable_created_metrics

from stream_explainer.explain.counterfactual import Counterfactual
from stream_explainer.incidents.classified_windows import ClassifiedWindows
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.pipeline.stages.explanation import explain_row
from stream_explainer.runtime.kafka.source.kafka_source import SourceStatus
from stream_explainer.sinks.prometheus_gauges import METRIC_PREFIX
from stream_explainer.telemetry.batch import PipelineCounters

_LOOP_TIMEOUT_SECONDS = 300
_BACKLOG_SECONDS = 20


def _create_explanation_histogram() -> Histogram:
    disable_created_metrics()
    buckets = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.1, 1, 10)
    return Histogram(
        f"{METRIC_PREFIX}explanation_seconds", "Time per explanation.", buckets=buckets, registry=None
    )


def _get_result_label(result: Counterfactual | str) -> str:
    if isinstance(result, str):
        return result
    return "out_of_budget" if result.exhausted else "flipped" if result.flipped else "not_flipped"


@dataclass
class DaemonStatus:
    """The main loop writes this, and the HTTP threads read it."""

    counters: PipelineCounters = field(default_factory=PipelineCounters)
    pipelines: Sequence[Pipeline] = ()  # of the shards that this daemon holds
    feeds: Sequence[SourceStatus] = ()
    role_problem: str | None = "starting"
    last_iteration_time: float = field(default_factory=time.monotonic)
    dead_letters: Counter[str] = field(default_factory=Counter)  # by result
    lost_messages: int = 0
    reloads: int = 0
    reload_failed: bool = False
    events: Counter[str] = field(default_factory=Counter)  # by state
    text_counts: Counter[str | None] = field(default_factory=Counter)  # by class
    sink_failures: Counter[str] = field(default_factory=Counter)
    explanation_seconds: Histogram = field(default_factory=_create_explanation_histogram)

    def create_failure_counter(self, sink: str) -> Callable[[], None]:
        """Return a function that counts one failure of `sink`, whose counter starts at 0."""
        self.sink_failures[sink] += 0
        return partial(self.sink_failures.update, [sink])

    def add_lost_messages(self, count: int) -> None:
        """Record that retention deleted `count` unread messages."""
        self.lost_messages += count

    @property
    def active_node_count(self) -> int:
        """The number of nodes that are sending."""
        return sum(pipeline.active_node_count for pipeline in self.pipelines)

    @property
    def unclassified_nodes(self) -> dict[str, str]:
        """The reason for each node whose last window has no prediction."""
        return reduce(or_, (pipeline.coverage.unclassified for pipeline in self.pipelines), {})

    @property
    def missing_metrics_by_node(self) -> dict[str, tuple[str, ...]]:
        """The required metrics that each node's last window lacked."""
        return reduce(or_, (pipeline.coverage.missing_metrics for pipeline in self.pipelines), {})

    def is_in_backlog(self) -> bool:
        """Return whether a shard has not been at the end of its input recently."""
        caught_up_at = min((feed.caught_up_at for feed in self.feeds), default=-math.inf)
        return time.monotonic() - caught_up_at > _BACKLOG_SECONDS

    def is_feed_stopped(self) -> bool:
        """Return whether no node is sending."""
        return not self.active_node_count

    def measure_explanation(self, classified: ClassifiedWindows, row: int) -> Counterfactual | str:
        """Call `explain_row`, and record its duration and result."""
        with self.explanation_seconds.time():
            result = explain_row(classified, row)
        self.counters.explanations[_get_result_label(result)] += 1
        return result

    def get_liveness_problem(self) -> str | None:
        """Return why /healthz must fail, or None. A restart would not help against a broker that is down."""
        elapsed_seconds = time.monotonic() - self.last_iteration_time
        is_stuck = elapsed_seconds > _LOOP_TIMEOUT_SECONDS
        return f"the main loop has been stuck for {elapsed_seconds:.0f} s" if is_stuck else None

    def get_readiness_problem(self) -> str | None:
        """Return why /readyz must fail, or None."""
        return (
            self.role_problem
            or next((feed.problem for feed in self.feeds if feed.problem), None)
            or self.get_liveness_problem()
        )
