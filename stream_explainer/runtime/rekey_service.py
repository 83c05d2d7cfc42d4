"""`rekey`: a consumer group that forwards unkeyed rows to a topic partitioned by node."""

import logging
import threading
from collections.abc import Callable, Collection
from contextlib import closing

from kafka import TopicPartition

from stream_explainer.errors import UserError
from stream_explainer.runtime.config import Config
from stream_explainer.runtime.config.schema_registry import RegistryUnavailableError
from stream_explainer.runtime.input_logging import InputLogger
from stream_explainer.runtime.kafka.client import topics
from stream_explainer.runtime.kafka.group.lease import GroupLease
from stream_explainer.runtime.kafka.rekey.forwarder import PeerProgress, RowForwarder
from stream_explainer.runtime.kafka.source.end_offset_monitor import EndOffsetMonitor
from stream_explainer.runtime.kafka.source.flow_control import format_partition
from stream_explainer.runtime.kafka.source.kafka_source import POLL_TIMEOUT_MS, KafkaSource, PartitionSelector
from stream_explainer.runtime.kafka.source.subscription import Subscription
from stream_explainer.runtime.model_loader import collect_samplers, compute_max_lateness_us, load_models
from stream_explainer.runtime.service import KafkaService
from stream_explainer.sinks.dead_letters import DeadLetterWriter
from stream_explainer.sinks.kafka_topic import TopicWriter
from stream_explainer.telemetry.batch import Batch, Rejection, Rows
from stream_explainer.telemetry.decoder import Decoder

log = logging.getLogger(__name__)


class RekeyService(KafkaService):
    """One `rekey` instance. Raises UserError if `config` has no `rekey` section."""

    def __init__(self, config: Config, stopping: threading.Event) -> None:
        super().__init__(config, stopping)
        if not config.rekey:
            raise UserError("The config has no rekey section. Add `rekey: {topic: ldms-by-node}`.")
        self._settings, self._group_id = config.rekey, self.clients.settings.rekey_group
        has_topic_patterns = all(topic_config.patterns for topic_config in config.input)
        models = [] if has_topic_patterns else load_models(config.model)
        self._subscription = Subscription(
            self.input_config, collect_samplers(models), config.reserved_topics, config.uses_live_references
        )
        self._lateness_us = compute_max_lateness_us(models, self.input_config.time)
        self._decoder = Decoder(self.input_config, self.status.counters)
        self._had_no_input = False

    def run(self) -> None:
        """Forward rows until `stopping` is set."""
        with self.start_http_server([], {}):
            log.info("Started", extra={"listen": self.config.http.listen})
            self.run_with_retries(self._run_session)
        log.info("Stopped")

    def _run_session(self) -> None:
        """Forward rows until a stop, or until the input's partitions change, which requires a new lease."""
        topics.create_missing_topics(self.clients, topics.build_rekey_topics(self.config))
        with closing(EndOffsetMonitor(self.clients, self._subscription.includes_topic)) as monitor:
            partitions = monitor.first_snapshot.end_offsets.keys()
            input_logger = InputLogger(self._subscription.find_unmatched_patterns)

            def is_session_valid() -> bool:
                input_logger.log_status(self.status, partitions)
                return self.should_continue() and monitor.latest_snapshot.end_offsets.keys() == partitions

            self.status.role_problem = None
            if partitions:
                self._forward_partitions(monitor, is_session_valid)
                return
            while is_session_valid():
                self.stopping.wait(POLL_TIMEOUT_MS / 1000)
            self._had_no_input = True

    def _forward_partitions(self, monitor: EndOffsetMonitor, is_session_valid: Callable[[], bool]) -> None:
        """Join the group, and forward each successive assignment while `is_session_valid` returns True."""
        topic, status = self._settings.topic, self.status
        input_topics = {partition.topic for partition in monitor.first_snapshot.end_offsets}
        with (
            closing(GroupLease(self.clients, self._group_id, input_topics)) as lease,
            closing(self.clients.create_admin()) as admin,
            self.open_producer(compression_type="lz4") as producer,
        ):
            writer = TopicWriter(producer, topic, status.create_failure_counter("rekeyed_topic"))
            dead_letters = self.create_dead_letter_writer(producer)
            partition_count = len(producer.partitions_for(topic))
            while is_session_valid():
                if not (terms := self._poll_assignment(lease)):
                    self.stopping.wait(POLL_TIMEOUT_MS / 1000)
                    continue
                log.info("Partitions held", extra={"partitions": sorted(map(format_partition, terms))})
                with closing(self._open_source(monitor, lease, terms)) as source:
                    status.feeds = [source.status]
                    peers = PeerProgress(admin, self._group_id, terms, self._settings.max_lead_seconds)
                    forwarder = RowForwarder(source, writer, partition_count, lease, peers, self._lateness_us)
                    while is_session_valid() and (current := self._poll_assignment(lease)) in (terms, None):
                        if current:
                            self._forward_batch(forwarder, monitor, dead_letters)
                    if self.stopping.is_set():
                        forwarder.flush_and_commit_offsets()
                status.feeds = []

    def _poll_assignment(self, lease: GroupLease) -> dict[TopicPartition, int] | None:
        terms = lease.poll_assignment()
        self.status.role_problem = "joining the group" if terms is None else None
        return terms

    def _open_source(
        self, monitor: EndOffsetMonitor, lease: GroupLease, owned_partitions: Collection[TopicPartition]
    ) -> KafkaSource:
        selector = PartitionSelector(
            is_owned=owned_partitions.__contains__,
            starts_at_end=self._starts_at_end,
            has_peers=len(owned_partitions) < len(monitor.first_snapshot.end_offsets),
        )
        return KafkaSource(
            self.clients,
            monitor,
            selector,
            lease.fetch_commits,
            self.input_config.time,
            self._lateness_us,
            self.status.add_lost_messages,
        )

    def _decode_batch(self, batch: Batch) -> tuple[list[Rows], list[Rejection]]:
        """Decode `batch`, retrying while the schema registry is unavailable."""
        while True:
            try:
                decoded = self._decoder.decode_batch(batch)
            except RegistryUnavailableError as error:
                if not self.should_continue():
                    raise
                self.wait_for_registry(error)
            else:
                self.status.role_problem = None
                return decoded

    def _forward_batch(
        self, forwarder: RowForwarder, monitor: EndOffsetMonitor, dead_letters: DeadLetterWriter | None
    ) -> None:
        if forwarder.needs_pause(self.config.output.buffer_mib * 2**20):
            self.stopping.wait(0.02)
            forwarder.send_rows([], monitor.latest_snapshot.end_offsets)
        else:
            blocks, rejections = self._decode_batch(forwarder.source.poll_batch())
            forwarder.send_rows(blocks, monitor.latest_snapshot.end_offsets)
            if dead_letters:
                dead_letters.collect_results()
                for rejection in rejections:
                    dead_letters.send_rejection(rejection)
        forwarder.commit_offsets_if_due(monitor.latest_snapshot.end_offsets)

    def _starts_at_end(self, partition: TopicPartition) -> bool:
        """If there was no input at start-up, all records are new, so `start: latest` skips none."""
        return not self._had_no_input and self._subscription.starts_at_end(partition.topic)
