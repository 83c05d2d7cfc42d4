"""The daemon: it waits for the broker, and processes the shards that its consumer group assigns to it.

Members subscribe to the state topic, and whoever is assigned its partition n owns shard n. Unkeyed input is
a single shard, because dividing its partitions would split every node's rows; the other members stand by.
"""

import logging
import threading
import time
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import NamedTuple

from kafka import KafkaProducer, TopicPartition

from stream_explainer.incidents.events import Event
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.runtime.config import Config
from stream_explainer.runtime.config.schema_registry import RegistryUnavailableError
from stream_explainer.runtime.daemon_metrics import ModelMetrics
from stream_explainer.runtime.input_logging import InputLogger
from stream_explainer.runtime.kafka.client import topics
from stream_explainer.runtime.kafka.client.commit_metadata import CommitMetadata
from stream_explainer.runtime.kafka.event_consumer import EventConsumer
from stream_explainer.runtime.kafka.group.checkpoints import BatchSource, Checkpointer
from stream_explainer.runtime.kafka.group.lease import GroupLease
from stream_explainer.runtime.kafka.group.sharding import Sharding
from stream_explainer.runtime.kafka.group.state_topic import load_shard_state
from stream_explainer.runtime.kafka.rekey.rekeyed_source import RekeyedSource
from stream_explainer.runtime.kafka.source.end_offset_monitor import EndOffsetMonitor
from stream_explainer.runtime.kafka.source.kafka_source import POLL_TIMEOUT_MS, KafkaSource
from stream_explainer.runtime.kafka.source.subscription import Subscription
from stream_explainer.runtime.model_loader import collect_samplers, compute_max_lateness_us
from stream_explainer.runtime.model_reloader import ModelReloader
from stream_explainer.runtime.service import KafkaService
from stream_explainer.runtime.shard import Shard
from stream_explainer.runtime.text_input import TextMetrics, include_text_topic
from stream_explainer.runtime.warm_up import precompile_kernels
from stream_explainer.sinks.base import Sink, SinkContext
from stream_explainer.sinks.dead_letters import DeadLetterWriter
from stream_explainer.sinks.prometheus_gauges import IncidentGauges
from stream_explainer.text.explainer import TextExplainer
from stream_explainer.text.incident_join import TextJoiner
from stream_explainer.web.incident_cache import IncidentCache
from stream_explainer.web.incident_routes import build_page_routes

log = logging.getLogger(__name__)

_CHECKPOINT_TIMEOUT_SECONDS = 10.0


class _ShardAssignment(NamedTuple):
    shard_index: int
    shard_count: int
    term: int = 0  # changes if another member may have owned the shard in between


@dataclass(frozen=True)
class _GroupResources:
    """What a daemon writes with. A dry run has none of it."""

    lease: GroupLease
    producer: KafkaProducer
    dead_letters: DeadLetterWriter | None


class Daemon(KafkaService):
    """`stream-explainer run`. A `dry_run` joins no group and writes nothing."""

    def __init__(self, config: Config, dry_run: bool, stopping: threading.Event) -> None:
        super().__init__(config, stopping)
        self._dry_run = dry_run
        self._models = ModelReloader(config.model, self.status, config.texts.model if config.texts else None)
        samplers = collect_samplers(self._models.assignments)
        self._subscription = Subscription(
            self.input_config, samplers, config.reserved_topics, config.uses_live_references
        )
        self._sharding = Sharding(self._subscription, config)
        self._gauges = IncidentGauges(config.http.max_incident_series)
        self._sinks: list[Sink] = [self._gauges]
        self._shards: dict[_ShardAssignment, Shard] = {}
        self._executor = ThreadPoolExecutor(1, "explain")

    def run(self) -> None:
        """Serve HTTP and process the input until `stopping` is set."""
        config, cache = self.config, IncidentCache(self.config.page)
        collectors = (
            self._gauges,
            TextMetrics(self._models, self.status),
            ModelMetrics(self.status, config.uses_live_references),
        )
        with (
            self.start_http_server(collectors, build_page_routes(cache, config.http.url)),
            ExitStack() as stack,
        ):
            stack.callback(self._executor.shutdown, wait=False, cancel_futures=True)
            if self._dry_run:
                self._sinks.append(cache)
            else:
                stack.callback(
                    EventConsumer(self.clients, config.output.topic, config.state_topic, cache).close
                )
                self._open_sinks(stack)
            log.info("Started", extra={"listen": config.http.listen, "dry_run": self._dry_run})
            if self._models.assignments or config.uses_live_references:
                precompile_kernels()
            if text_model := self._models.text_model:
                TextExplainer(text_model, compiled=True).explain("")
            self.run_with_retries(self._run_session)
        log.info("Stopped")

    def _open_sinks(self, stack: ExitStack) -> None:
        status = self.status
        for name, sink_config in self.config.sinks.items():
            count_failure = status.create_failure_counter(name)
            context = SinkContext(
                self.config.http.url, count_failure, status.is_in_backlog, status.is_feed_stopped
            )
            self._sinks.append(stack.enter_context(closing(sink_config.open_sink(context))))

    def _run_session(self) -> None:
        """Connect, and work until the daemon stops or the number of shards changes."""
        with ExitStack() as stack:
            monitor = stack.enter_context(
                closing(EndOffsetMonitor(self.clients, self._sharding.includes_topic))
            )
            shard_count = self._count_shards(monitor.latest_snapshot.end_offsets)
            group = None if self._dry_run else self._join_group(stack, shard_count)
            stack.callback(self._update_shards, set(), monitor, group)
            input_logger = InputLogger(self._sharding.find_unmatched_patterns)
            while (
                self.should_continue()
                and self._sharding.update_shard_count(monitor.latest_snapshot.end_offsets) == shard_count
            ):
                self._reload_models()
                assignments = _poll_assignments(group, shard_count)
                if assignments is None:
                    self.status.role_problem = "joining the group"
                    continue
                self._update_shards(assignments, monitor, group)
                self._process_batches()
                input_logger.log_status(self.status, monitor.latest_snapshot.end_offsets)
            self._finish_checkpoints()

    def _count_shards(self, partitions: Collection[TopicPartition]) -> int:
        if not self._dry_run:
            self._sharding.load_shard_count(self.clients, partitions)
        count = self._sharding.update_shard_count(partitions)
        if count < (max_count := self._sharding.compute_max_shard_count(partitions)):
            log.info(
                f"The group keeps {count} of {max_count} possible shards, so that no node changes its shard"
            )
        return count

    def _join_group(self, stack: ExitStack, shard_count: int) -> _GroupResources:
        config = self.config
        assert config.kafka
        topics.create_missing_topics(self.clients, topics.build_daemon_topics(config, shard_count))
        topics.ensure_partition_count(self.clients, config.state_topic, shard_count)
        lease = stack.enter_context(
            closing(GroupLease(self.clients, config.kafka.group_id, [config.state_topic]))
        )
        producer = stack.enter_context(self.open_producer())
        return _GroupResources(lease, producer, self.create_dead_letter_writer(producer))

    def _reload_models(self) -> None:
        if self._models.reload_changed_models():
            self._subscription.samplers |= collect_samplers(self._models.assignments)  # the old need theirs
            for shard in self._shards.values():
                shard.pipeline.replace_models(self._models.assignments)

    def _update_shards(
        self, assignments: set[_ShardAssignment], monitor: EndOffsetMonitor, group: _GroupResources | None
    ) -> None:
        """Close the shards that are not in `assignments`, and open new ones from their checkpoints."""
        if assignments == self._shards.keys():
            return
        self.status.role_problem = "loading state"
        for assignment in self._shards.keys() - assignments:
            self._shards.pop(assignment).source.close()
        for assignment in sorted(assignments - self._shards.keys()):
            self._shards[assignment] = shard = self._open_shard(assignment, monitor, group)
            if shard.checkpointer:  # so that `input.start` applies only once
                shard.checkpointer.complete_checkpoint(time.monotonic() + _CHECKPOINT_TIMEOUT_SECONDS)
        self.status.pipelines = [shard.pipeline for shard in self._shards.values()]
        self.status.feeds = [shard.source.status for shard in self._shards.values()]
        open_events = [
            event for pipeline in self.status.pipelines for event in pipeline.tracker.get_open_events()
        ]
        for sink in self._sinks:
            sink.restore_incidents(open_events)
        log.info(
            "Shards held", extra={"shards": sorted(assignment.shard_index for assignment in assignments)}
        )

    def _open_shard(
        self, assignment: _ShardAssignment, monitor: EndOffsetMonitor, group: _GroupResources | None
    ) -> Shard:
        config, status, models = self.config, self.status, self._models.assignments
        shard_index, shard_count, _ = assignment
        selector, joiner = self._sharding.build_selector(shard_index, shard_count), None
        if config.texts and self._models.text_model:
            joiner = TextJoiner(config.texts, self._models.text_model, publishes=shard_index == 0)
            selector = include_text_topic(selector, config.texts, joiner)
        pipeline = Pipeline(
            models,
            self.input_config,
            config.incidents,
            status.counters,
            status.measure_explanation,
            self._executor,
            joiner,
        )
        if group:
            commits = group.lease.fetch_commits(
                filter(selector.is_owned, monitor.latest_snapshot.end_offsets)
            )
            stored = load_shard_state(self.clients, config.state_topic, shard_index, shard_count)
            for snapshots in stored.select_snapshots(
                list(map(CommitMetadata.parse_commit, commits.values()))
            ):
                pipeline.restore_snapshots(snapshots)

        time_config = self.input_config.time
        fetch_commits = group.lease.fetch_commits if group else lambda partitions: {}
        lateness_us = compute_max_lateness_us(models, time_config)
        kafka_source = KafkaSource(
            self.clients, monitor, selector, fetch_commits, time_config, lateness_us, status.add_lost_messages
        )
        source: BatchSource = (
            RekeyedSource(kafka_source, config.rekey.topic) if config.rekey else kafka_source
        )
        if not group:
            return Shard(source, pipeline, None, None, status.text_counts)
        checkpointer = Checkpointer(
            source, pipeline, group.producer, group.lease, config, shard_index, stored.keys, status
        )
        return Shard(source, pipeline, checkpointer, group.dead_letters, status.text_counts)

    def _process_batches(self) -> None:
        shards = self._shards.values()
        try:
            for shard in shards:
                for events in shard.process_next_batch(POLL_TIMEOUT_MS // len(shards)):
                    self._publish_events(events)
        except RegistryUnavailableError as error:
            self.wait_for_registry(error)
            return
        blocked = [shard.is_blocked for shard in shards]
        self.status.role_problem = "paused: the output topic takes no events" if any(blocked) else None
        if all(blocked):
            self.stopping.wait(POLL_TIMEOUT_MS / 1000)

    def _publish_events(self, events: Sequence[Event]) -> None:
        for sink in self._sinks:
            sink.publish_events(events)
        for event in events:
            self.status.events[event.state] += 1
            log.info(
                event.summary, extra={"state": event.state, "node": event.node, "incident": event.incident}
            )

    def _finish_checkpoints(self) -> None:
        deadline = time.monotonic() + _CHECKPOINT_TIMEOUT_SECONDS
        if not all(shard.finish_checkpoints(deadline) for shard in self._shards.values()):
            log.warning("Stopping without a last commit; the next start repeats what it needs")


def _poll_assignments(group: _GroupResources | None, shard_count: int) -> set[_ShardAssignment] | None:
    """Return the shards that this daemon owns, or None during a rebalance."""
    if not group:
        return {_ShardAssignment(index, shard_count) for index in range(shard_count)}
    terms = group.lease.poll_assignment()
    if terms is None:
        return None
    return {
        _ShardAssignment(partition, shard_count, term)
        for (_, partition), term in terms.items()
        if partition < shard_count
    }
