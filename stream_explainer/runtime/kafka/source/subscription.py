"""Selects the telemetry topics to read."""

import re
from collections.abc import Collection, Iterable

from stream_explainer.telemetry.catalog.lookup import load_catalog
from stream_explainer.telemetry.input_config import InputConfig, TopicConfig
from stream_explainer.telemetry.messages import FORMATS
from stream_explainer.telemetry.name_resolution import parse_sampler_name

ANY_CATALOG_SAMPLER = "meminfo, procstat, vmstat or another sampler of the metric catalog"
"""Stands for the catalog's topic pattern in messages."""


class Subscription:
    """Matches topic names against `input_config`. `reserved_topics`, the product's own, never match.

    An input without patterns matches the topics named after `samplers`, with any hash suffix, and its
    format's default topic, such as `telegraf`. With `uses_catalog`, a format that has no default topic also
    matches the topics of every sampler in the metric catalog.
    """

    def __init__(
        self,
        input_config: InputConfig,
        samplers: Iterable[str],
        reserved_topics: Collection[str],
        uses_catalog: bool = False,
    ) -> None:
        self.samplers = frozenset(samplers)
        self._input_config = input_config
        self._reserved_topics = reserved_topics
        inputs = input_config.inputs or (TopicConfig(),)
        default_input = next((config for config in inputs if not config.patterns), None)
        self._matches_samplers = default_input is not None
        self._default_topic = default_input and FORMATS[default_input.format].default_topic
        self._uses_catalog = uses_catalog
        self._catalog_pattern = None
        if uses_catalog and default_input and not self._default_topic:
            self._catalog_pattern = re.compile(load_catalog(input_config.metrics).topic_pattern)

    def includes_topic(self, topic: str) -> bool:
        """Return whether `topic` is telemetry input."""
        if topic in self._reserved_topics or topic.startswith("__"):
            return False
        if self._catalog_pattern and self._catalog_pattern.fullmatch(topic):
            return True
        return bool(self._input_config.get_topic_config(topic).patterns) or (
            self._matches_samplers
            and (parse_sampler_name(topic) in self.samplers or topic == self._default_topic)
        )

    def is_keyed(self, topic: str) -> bool:
        """Return whether the config declares that the records of `topic` are keyed by node."""
        return self._input_config.get_topic_config(topic).keyed

    def starts_at_end(self, topic: str) -> bool:
        """Return whether a new group skips the existing records of `topic`.

        A topic that is not an input, such as the output of `rekey`, uses the first input's `start`.
        """
        inputs = self._input_config.inputs
        if inputs and not self.includes_topic(topic):
            return inputs[0].start == "latest"
        return self._input_config.get_topic_config(topic).start == "latest"

    def find_unmatched_patterns(self, topics: Collection[str]) -> list[str]:
        """Return the configured patterns and the samplers that match none of `topics`."""
        patterns = [
            pattern
            for config in self._input_config.inputs
            for pattern in config.patterns
            if not any(map(TopicConfig(topics=pattern).matches_topic, topics))
        ]
        if self._catalog_pattern and not any(map(self._catalog_pattern.fullmatch, topics)):
            patterns.append(ANY_CATALOG_SAMPLER)
        missing_samplers = self.samplers - {
            self._input_config.get_topic_config(topic).sampler or parse_sampler_name(topic)
            for topic in topics
        }
        if self._default_topic:  # it carries every sampler
            is_missing = (missing_samplers or self._uses_catalog) and self._default_topic not in topics
            return [*patterns, self._default_topic] if is_missing else patterns
        return patterns + (sorted(missing_samplers) if self._matches_samplers else [])
