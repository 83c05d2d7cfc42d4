"""Runs every check, in dependency order."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import closing
from datetime import timedelta
from itertools import filterfalse

from kafka import KafkaConsumer, TopicPartition
from kafka.errors import KafkaError

from stream_explainer.detection.predictions import HEALTHY, UNKNOWN
from stream_explainer.detection.references.detector import ReferenceDetector
from stream_explainer.errors import UserError, format_suggestion
from stream_explainer.incidents.events import SILENT
from stream_explainer.incidents.summary_formatting import format_duration
from stream_explainer.message_formatting import format_count, format_sorted_list
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.runtime.config import Config, KafkaConfig
from stream_explainer.runtime.config.schema_registry import RegistryUnavailableError
from stream_explainer.runtime.doctor import feed_sampler
from stream_explainer.runtime.doctor.broker_checks import BrokerChecker
from stream_explainer.runtime.doctor.check_results import CheckResult
from stream_explainer.runtime.doctor.sample_duration import (
    compute_sample_duration_us,
    read_sample_without_model,
)
from stream_explainer.runtime.doctor.sink_checks import check_port, check_sinks
from stream_explainer.runtime.doctor.telemetry_checks import MAX_CLOCK_LEAD_US, TelemetryChecker
from stream_explainer.runtime.doctor.text_checks import check_text_model, check_text_topic
from stream_explainer.runtime.doctor.topic_checks import check_subscription, check_unsubscribed_topics
from stream_explainer.runtime.kafka.client.factory import ClientFactory
from stream_explainer.runtime.kafka.group.sharding import Sharding
from stream_explainer.runtime.kafka.source.subscription import Subscription
from stream_explainer.runtime.model_loader import collect_samplers, load_models
from stream_explainer.telemetry.name_resolution import parse_sampler_name
from stream_explainer.telemetry.schema import Schema
from stream_explainer.time_conversion import SECOND_US

_MAX_UNSUBSCRIBED_TOPICS = 200  # a shared broker may have thousands of topics
_AGGREGATOR_FIX = "Check that the aggregator is running, and its log for store_kafka's errors."


class CheckRunner:
    """Checks the models, broker, input and sinks of `config`.

    At most `max_messages` input messages are sampled, and `on_progress` receives the fraction read. With
    `inspect_unsubscribed_topics`, other readable topics are searched for telemetry that is not read.
    """

    def __init__(
        self,
        config: Config,
        max_messages: int,
        inspect_unsubscribed_topics: bool = True,
        on_progress: Callable[[float], None] = lambda fraction: None,
    ) -> None:
        self._config, self._input_config = config, config.build_input_config()
        self._max_messages, self._on_progress = max_messages, on_progress
        self._inspect_unsubscribed_topics = inspect_unsubscribed_topics
        self._assignments: list[ModelAssignment] = []

    def run_checks(self) -> Iterator[CheckResult]:
        """Yield each result as soon as it is known. Checks that depend on a failed one are skipped."""
        yield from self._check_models()
        if self._config.kafka:
            yield from self._check_kafka(self._config.kafka)
        else:
            fix = "Add `kafka: {bootstrap_servers: HOST:9092}`."
            yield CheckResult("problem", "broker", "The config names no broker.", fix)
        yield from check_sinks(self._config)
        yield from check_port(self._config.http)

    def _check_models(self) -> Iterator[CheckResult]:
        if texts := self._config.texts:
            yield check_text_model(texts)
        if self._config.uses_live_references:
            yield CheckResult(
                "ok", "model", "None is configured, so nodes are compared with live references."
            )
        elif not self._config.model:
            yield CheckResult(
                "ok", "model", "Only texts are read. To read telemetry too, add an `input` section."
            )
        try:
            self._assignments = load_models(self._config.model)
        except UserError as error:
            fix = "Set `model` to a file from `stream-explainer train`. Until then the input is not checked."
            yield CheckResult("problem", "model", str(error), fix)
        for assignment in self._assignments:
            schema = assignment.model.schema
            metrics = (
                f"{format_count(len(schema.metrics), 'metric')} of {format_sorted_list(schema.samplers)}"
            )
            text = f"{assignment.model.version} reads {metrics}, including correlated substitutes."
            yield CheckResult("ok", "model", text)
        classes = {name.lower() for assignment in self._assignments for name in assignment.model.classes}
        if self._config.uses_live_references:
            classes = set(ReferenceDetector.classes)
        for label in self._config.incidents.severity if classes else ():
            if label.lower() not in (known_labels := classes | {UNKNOWN, SILENT}):
                suggestion = format_suggestion(label, known_labels)
                text = f"incidents.severity has {label!r}, which no model predicts.{suggestion}"
                yield CheckResult(
                    "problem", "model", text, f"Use one of {', '.join(sorted(known_labels - {HEALTHY}))}."
                )

    def _check_kafka(self, kafka_config: KafkaConfig) -> Iterator[CheckResult]:
        broker = None
        try:
            clients = ClientFactory(kafka_config)
            with closing(clients.create_admin()) as admin:
                broker = BrokerChecker(admin, self._config, kafka_config)
                yield CheckResult("ok", "broker", f"Connected to {format_sorted_list(broker.addresses)}.")
                yield from self._check_topics_and_groups(clients, broker)
                if self._config.texts:
                    yield check_text_topic(self._config.texts, broker)
            if self._assignments or self._config.uses_live_references:
                with closing(clients.create_consumer(auto_offset_reset="earliest")) as consumer:
                    yield from self._check_input(clients, consumer, broker)
        except RegistryUnavailableError as error:
            yield CheckResult("problem", "registry", str(error), "Check the schema_registry section.")
        except UserError as error:
            yield CheckResult("problem", "broker", str(error), "Correct the kafka section.")
        except (KafkaError, OSError) as error:
            yield _diagnose_kafka_error(kafka_config, broker.addresses if broker else [], error)

    def _check_topics_and_groups(
        self, clients: ClientFactory, broker: BrokerChecker
    ) -> Iterator[CheckResult]:
        config, group_results = self._config, broker.check_groups()
        sharding = Sharding(self._create_subscription(config.reserved_topics), config)
        partitions = broker.list_partitions(filter(sharding.includes_topic, broker.topics))
        if all(result.level == "ok" for result in group_results):
            sharding.load_shard_count(clients, partitions)
        shard_count = sharding.update_shard_count(partitions)
        max_shard_count = sharding.compute_max_shard_count(partitions)
        yield from broker.check_topics(
            config.rekey.partitions if config.rekey and not max_shard_count else shard_count
        )
        yield from group_results
        if config.uses_live_references and (config.rekey or shard_count > 1):
            text = "The nodes are divided into shards, and each is compared only with peers in its own shard."
            fix = "If one daemon can process the feed, remove `rekey` and input.keyed."
            yield CheckResult("note", "group", text, fix)
        if shard_count < max_shard_count:
            text = (
                f"The group keeps {format_count(shard_count, 'shard')}, "
                f"although the input now allows {max_shard_count}."
            )
            yield CheckResult(
                "note", "group", text, "If more daemons must share the work, use a new kafka.group_id."
            )

    def _create_subscription(self, excluded_topics: Collection[str]) -> Subscription:
        samplers = collect_samplers(self._assignments)
        return Subscription(self._input_config, samplers, excluded_topics, self._config.uses_live_references)

    def _check_input(
        self, clients: ClientFactory, consumer: KafkaConsumer, broker: BrokerChecker
    ) -> Iterator[CheckResult]:
        reserved_topics = self._config.reserved_topics
        subscription = self._create_subscription(reserved_topics)
        yield from check_subscription(broker, subscription)
        offline_topics = set(filter(broker.is_offline, broker.topics))
        required_topics = {*filter(subscription.includes_topic, broker.topics), *reserved_topics}
        if affected_topics := offline_topics & required_topics:
            text = f"Partitions of {format_sorted_list(affected_topics)} have no leader."
            yield CheckResult("problem", "broker", text, "Start the brokers that hold them.")

        excluded_topics = offline_topics | {
            topic
            for topic in broker.topics
            if topic in reserved_topics or topic.startswith("__") or not broker.is_authorized(topic, "READ")
        }
        subscription = self._create_subscription(excluded_topics)
        # Topics with an LDMS hash suffix come first.
        unsubscribed_topics = sorted(
            filterfalse(subscription.includes_topic, broker.topics.keys() - excluded_topics),
            key=lambda topic: (parse_sampler_name(topic) == topic, topic),
        )[:_MAX_UNSUBSCRIBED_TOPICS]
        if unsubscribed_topics and self._inspect_unsubscribed_topics:
            tails = feed_sampler.read_tails(consumer, broker.list_partitions(unsubscribed_topics))
            yield from check_unsubscribed_topics(tails, self._input_config, self._assignments)
        if partitions := broker.list_partitions(filter(subscription.includes_topic, broker.topics)):
            yield from self._check_feed(clients, consumer, subscription, partitions)

    def _check_feed(
        self,
        clients: ClientFactory,
        consumer: KafkaConsumer,
        subscription: Subscription,
        partitions: Sequence[TopicPartition],
    ) -> Iterator[CheckResult]:
        tails = feed_sampler.read_tails(consumer, partitions)
        if not tails:
            yield CheckResult("problem", "feed", "The input topics are empty.", _AGGREGATOR_FIX)
            return
        time_config = self._input_config.time
        topic_ends_us = [int(messages.timestamps_us.max()) for messages in tails.values()]
        newest_us, now_us = max(topic_ends_us), time.time_ns() // 1000
        end_us = min(newest_us, now_us)

        def read_sample(required_duration_us: int) -> feed_sampler.FeedSample:
            start_offsets, duration_us = feed_sampler.find_start_offsets(
                consumer, partitions, end_us, required_duration_us, self._max_messages
            )

            def report_progress(watermark_us: int) -> None:
                self._on_progress(1 - (end_us - watermark_us) / max(duration_us, SECOND_US))

            sample = feed_sampler.FeedSample(duration_us, is_complete=duration_us == required_duration_us)
            batches = feed_sampler.read_batches(
                clients,
                subscription,
                time_config,
                start_offsets,
                newest_us,
                self._max_messages,
                report_progress,
            )
            feed_sampler.FeedSampler(self._assignments, self._input_config, sample).process_batches(batches)
            return sample

        def check_age(schemas: Sequence[Schema]) -> Iterator[CheckResult]:
            timeout_us = max(map(time_config.compute_node_timeout_us, schemas))
            return _check_record_age(now_us - newest_us, timeout_us)

        if schemas := [assignment.model.schema for assignment in self._assignments]:
            yield from check_age(schemas)
            sample = read_sample(max(map(compute_sample_duration_us, schemas)))
        else:
            sample = read_sample_without_model(read_sample, [end_us - time_us for time_us in topic_ends_us])
            yield from check_age(sample.inferred_schemas[:1] or [Schema(())])
        yield from TelemetryChecker(sample, self._input_config, self._assignments).check_sample()


def _check_record_age(age_us: int, node_timeout_us: int) -> Iterator[CheckResult]:
    """Check `age_us` of the newest record, which is negative if the record is dated in the future."""
    age_text = format_duration(timedelta(microseconds=abs(age_us)))
    if age_us < -MAX_CLOCK_LEAD_US:
        text = f"The newest record is dated {age_text} ahead of this machine's clock."
        yield CheckResult("problem", "clocks", text, "Synchronise the aggregator and this machine.")
    elif age_us > node_timeout_us:
        fix = f"{_AGGREGATOR_FIX} If it is sending, its clock is behind."
        yield CheckResult("problem", "feed", f"The newest record is {age_text} old.", fix)


def _diagnose_kafka_error(
    kafka_config: KafkaConfig, addresses: Sequence[str], error: Exception
) -> CheckResult:
    cause = str(error).removeprefix("KafkaTimeoutError: ")
    if "Sasl" in cause:
        fix = "Correct kafka.sasl_mechanism, sasl_plain_username and sasl_plain_password."
        return CheckResult("problem", "broker", f"The broker refuses this login ({cause}).", fix)
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        fix = "Set kafka.ssl_cafile to the authority that signed it, and use a host name that it lists."
        return CheckResult("problem", "broker", f"The broker's certificate is not trusted ({cause}).", fix)
    if addresses:
        fix = f"Check that this machine reaches the advertised addresses: {format_sorted_list(addresses)}."
        return CheckResult("problem", "broker", f"The broker stopped responding ({cause}).", fix)
    return CheckResult(
        "problem",
        "broker",
        f"No response from {kafka_config.bootstrap_servers} ({cause}).",
        f"Check kafka.bootstrap_servers, that the listener uses {kafka_config.security_protocol} and "
        "accepts this login, and that this machine reaches the broker's advertised.listeners.",
    )
