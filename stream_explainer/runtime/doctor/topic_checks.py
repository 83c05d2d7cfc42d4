"""Checks of the subscribed topics, and of telemetry topics outside the subscription."""

import re
import time
from collections.abc import Iterator, Mapping, Sequence

from stream_explainer.message_formatting import format_count, format_sorted_list
from stream_explainer.pipeline.model_router import ModelAssignment
from stream_explainer.runtime.doctor.broker_checks import BrokerChecker
from stream_explainer.runtime.doctor.check_results import CheckResult, build_acl_result
from stream_explainer.runtime.kafka.source.subscription import ANY_CATALOG_SAMPLER, Subscription
from stream_explainer.telemetry.batch import Batch, Messages, PipelineCounters
from stream_explainer.telemetry.decoder import Decoder
from stream_explainer.telemetry.input_config import InputConfig
from stream_explainer.telemetry.name_resolution import strip_sampler
from stream_explainer.time_conversion import SECOND_US

_MAX_ACTIVE_TOPIC_IDLE_SECONDS = 86_400
_COMMON_SAMPLER_PREFIXES = "loadavg", "meminfo", "procdiskstats", "procnetdev", "procstat", "vmstat"
_LITERAL_PREFIX = re.compile(r"[\w-]*(?![*?{])")


def check_subscription(broker: BrokerChecker, subscription: Subscription) -> Iterator[CheckResult]:
    """Check that each pattern of `subscription` matches a topic on `broker`, and that all are readable."""
    subscribed_topics = list(filter(subscription.includes_topic, broker.topics))
    if unmatched_patterns := subscription.find_unmatched_patterns(subscribed_topics):
        matches = (_LITERAL_PREFIX.match(pattern) for pattern in unmatched_patterns if "|" not in pattern)
        prefixes = [match[0] for match in matches if match]
        if ANY_CATALOG_SAMPLER in unmatched_patterns:
            prefixes = sorted({*prefixes, *_COMMON_SAMPLER_PREFIXES})
        acl_command = broker.commands.format_add_acl(
            ["Read"], "topic", *filter(None, prefixes), prefixed=True
        )
        # A broker hides unauthorised topics. A user who may alter every visible topic is taken to see all.
        may_be_hidden = any(prefixes) and not (
            broker.topics and all(broker.is_authorized(topic, "ALTER") for topic in broker.topics)
        )
        yield CheckResult(
            "problem",
            "input",
            f"No topic matches {format_sorted_list(map(repr, unmatched_patterns))}.",
            "Have the aggregator store each sampler in Kafka (strgp_add plugin=store_kafka schema=SAMPLER), "
            "or correct input.topics. A pattern must match a topic's whole name."
            + (" If ACLs hide the topics from this user:" if may_be_hidden else ""),
            (acl_command,) * may_be_hidden,
        )
    if unreadable_topics := [topic for topic in subscribed_topics if not broker.is_authorized(topic, "READ")]:
        acl_command = broker.commands.format_add_acl(["Read"], "topic", *sorted(unreadable_topics))
        yield build_acl_result(
            "input", f"This user may not read {format_sorted_list(unreadable_topics)}.", acl_command
        )
    elif subscribed_topics:
        count_text = format_count(len(subscribed_topics), "topic")
        yield CheckResult(
            "ok", "input", f"The daemon reads {count_text}: {format_sorted_list(subscribed_topics)}."
        )


def check_unsubscribed_topics(
    tails: Mapping[str, Messages], input_config: InputConfig, assignments: Sequence[ModelAssignment]
) -> Iterator[CheckResult]:
    """Report telemetry on unsubscribed topics, whose last records are in `tails`, by topic.

    It is a problem if a topic has over half of the metrics that `assignments` need from one sampler.
    """
    metrics_by_sampler: dict[str, set[str]] = {}
    for metric in (metric for assignment in assignments for metric in assignment.model.schema.metrics):
        metrics_by_sampler.setdefault(metric.sampler, set()).update(
            map(strip_sampler, metric.sources or [metric.name])
        )
    counters, unused_topics = PipelineCounters(), []
    decoder = Decoder(input_config, counters)
    for topic, messages in sorted(tails.items()):
        if messages.timestamps_us.max() < (time.time() - _MAX_ACTIVE_TOPIC_IDLE_SECONDS) * SECOND_US:
            continue
        blocks, _ = decoder.decode_batch(Batch([messages], 0))
        metric_names = {strip_sampler(name) for rows in blocks for name in rows.columns if name}
        overlap = {
            sampler: len(metrics & metric_names) / len(metrics)
            for sampler, metrics in metrics_by_sampler.items()
        }
        sampler = max(overlap, key=overlap.__getitem__, default="")
        if overlap.get(sampler, 0) > 0.5:
            yield CheckResult(
                "problem",
                "input",
                f"{topic} carries the model's {sampler} metrics, but the daemon does not read it.",
                f"Add `{{topics: {topic}, sampler: {sampler}}}` to the list under `input`. If another "
                "deployment monitors its nodes, run doctor with --only-own-topics.",
            )
        elif metric_names or topic in counters.format_hints:
            unused_topics.append(topic)
    if unused_topics and not assignments:
        text = (
            f"Not read: {format_sorted_list(unused_topics)}. That is telemetry that `input` does not match."
        )
        yield CheckResult("note", "input", text, "To monitor it, list it under `input`, with its format.")
    elif unused_topics:
        text = (
            f"Not read: {format_sorted_list(unused_topics)}. "
            "That is telemetry in another format, or that the model does not use."
        )
        yield CheckResult("note", "input", text, "To monitor it, list it under `input` and train on it.")
