"""The topics that are read when there is no model."""

import pytest

from stream_explainer.runtime.config import load_config
from stream_explainer.runtime.kafka.source.subscription import ANY_CATALOG_SAMPLER, Subscription

TOPICS = ["meminfo_8980d42", "meminfo_backup", "orders", "pdu", "procstat2", "telegraf", "tickets"]
TEXTS = "texts: {topic: tickets, model: tickets.sem}"


@pytest.mark.parametrize(
    ("config_text", "expected_topics", "expected_unmatched"),
    [
        ("", ["meminfo_8980d42", "procstat2"], [ANY_CATALOG_SAMPLER]),
        ("metrics: {samplers: [pdu]}", ["meminfo_8980d42", "pdu", "procstat2"], [ANY_CATALOG_SAMPLER]),
        ("output: {topic: procstat2}", ["meminfo_8980d42"], [ANY_CATALOG_SAMPLER]),
        ("input: {format: telegraf-json}", ["telegraf"], ["telegraf"]),
        ("input: {topics: orders}", ["orders"], ["orders"]),
        (TEXTS, [], []),
        (TEXTS + "\ninput: {}", ["meminfo_8980d42", "procstat2"], [ANY_CATALOG_SAMPLER]),
    ],
)
def test_topics_without_model(tmp_path, config_text, expected_topics, expected_unmatched):
    (tmp_path / "config.yaml").write_text(config_text)
    config = load_config(tmp_path / "config.yaml")
    input_config = config.build_input_config()
    subscription = Subscription(input_config, (), config.reserved_topics, config.uses_live_references)
    assert list(filter(subscription.includes_topic, TOPICS)) == expected_topics
    assert subscription.find_unmatched_patterns(expected_topics) == []
    assert subscription.find_unmatched_patterns([]) == expected_unmatched
