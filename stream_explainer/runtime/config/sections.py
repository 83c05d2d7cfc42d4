"""The sections of config.yaml. A section that belongs to one layer is defined in that layer."""

import re
import socket
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from stream_explainer.incidents.incident_config import IncidentConfig
from stream_explainer.runtime.config.node_map import read_node_map
from stream_explainer.runtime.config.schema_registry import SchemaRegistryClient, SchemaRegistryConfig
from stream_explainer.settings import ConfigSection, DurationSeconds, PositiveInt, Secret, TopicName
from stream_explainer.sinks.alertmanager import AlertmanagerConfig
from stream_explainer.sinks.base import SinkConfig
from stream_explainer.sinks.delivery.http_endpoint import is_base_url
from stream_explainer.sinks.grafana import GrafanaConfig
from stream_explainer.telemetry.catalog.config import MetricsConfig
from stream_explainer.telemetry.input_config import (
    DEFAULT_INPUT_CONFIG,
    InputConfig,
    InputLimits,
    TimeConfig,
    TopicConfig,
    WindowConfig,
)
from stream_explainer.telemetry.messages import FORMATS
from stream_explainer.telemetry.schema import MetricKind
from stream_explainer.text.incident_join import TextConfig
from stream_explainer.web.incident_cache import PageConfig

_DEFAULT_INPUTS = (TopicConfig(),)


class ModelEntry(ConfigSection, frozen=True):
    """One entry of `model`: a model file, and the pattern of the nodes that it applies to (default: all)."""

    path: Path
    nodes: str | None = None


class KafkaConfig(ConfigSection, frozen=True):
    """The `kafka` section. The `ssl_` and `sasl_` keys are those of kafka-python."""

    bootstrap_servers: str | tuple[str, ...]
    group_id: str = "stream-explainer"
    session_timeout_seconds: DurationSeconds = 10
    max_poll_interval_seconds: DurationSeconds = 300
    commit_interval_seconds: DurationSeconds = 5
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    ssl_cafile: Path | None = None
    ssl_certfile: Path | None = None
    ssl_keyfile: Path | None = None
    ssl_password: Secret | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI"] | None = None
    sasl_plain_username: str | None = None
    sasl_plain_password: Secret | None = None
    sasl_kerberos_service_name: str | None = None

    @property
    def servers(self) -> list[str]:
        """`bootstrap_servers` as a list of HOST:PORT addresses."""
        servers = self.bootstrap_servers
        return servers.replace(",", " ").split() if isinstance(servers, str) else list(servers)

    @property
    def rekey_group(self) -> str:
        """The consumer group id of the rekey service."""
        return f"{self.group_id}-rekey"


class NodeNamingConfig(ConfigSection, frozen=True):
    """The `nodes` section: hostnames for nodes whose rows carry only a component id."""

    template: str = "{component_id}"
    map: Path | None = None

    def __post_init__(self) -> None:
        try:
            is_too_wide = re.search(r"\{[^}]*\d{3}", self.template)
            is_valid = (
                not is_too_wide and len({self.template.format(component_id=number) for number in (1, 2)}) > 1
            )
        except LookupError, ValueError, AttributeError, TypeError:
            is_valid = False
        if not is_valid:
            raise ValueError(f"The node template {self.template!r} must look like 'node{{component_id:02d}}'")


class OutputConfig(ConfigSection, frozen=True):
    """The `output` section: the topics that the daemon writes, and the limits on writing."""

    topic: TopicName = "explained-anomalies"
    state_topic: TopicName | None = None
    dead_letter_topic: TopicName | None = None
    dead_letters_per_second: Annotated[float, msgspec.Meta(ge=0, le=100_000)] = 100
    buffer_mib: PositiveInt = 128


class RekeyConfig(ConfigSection, frozen=True):
    """The `rekey` section. If present, the rekey service reads the input and daemons read `topic`."""

    topic: TopicName
    partitions: PositiveInt = 12
    max_lead_seconds: DurationSeconds = 20


class HttpConfig(ConfigSection, frozen=True):
    """The `http` section: the server of the metrics, health checks and incident page."""

    listen: str = "127.0.0.1:9464"
    external_url: str | None = None
    max_incident_series: PositiveInt = 2000

    def __post_init__(self) -> None:
        if not re.fullmatch(r".*:\d{1,5}", self.listen) or self.address[1] > 65535:
            raise ValueError(f"listen is {self.listen!r}, but must look like '127.0.0.1:9464'")
        if self.external_url and not is_base_url(self.external_url):  # Alertmanager would reject it
            raise ValueError("external_url must be a whole URL, such as 'https://explainer.example.org'")

    @property
    def address(self) -> tuple[str, int]:
        """`listen` as (host, port), without the brackets of an IPv6 address."""
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)

    @property
    def url(self) -> str:
        """The base URL of links to the daemon's pages, without a trailing slash."""
        host, port = self.address
        is_wildcard = host in ("", "0.0.0.0", "::")
        default_url = f"http://{socket.gethostname()}:{port}" if is_wildcard else f"http://{self.listen}"
        return (self.external_url or default_url).rstrip("/")


class Config(ConfigSection, frozen=True):
    """The root of config.yaml. docs/configuration.md describes every key."""

    model: tuple[ModelEntry, ...] = ()
    feedback: Path | None = None
    kafka: KafkaConfig | None = None
    input: Annotated[tuple[TopicConfig, ...], msgspec.Meta(min_length=1)] = _DEFAULT_INPUTS
    nodes: NodeNamingConfig = NodeNamingConfig()
    schema_registry: SchemaRegistryConfig | None = None
    kinds: dict[str, MetricKind] = {}
    rename: dict[str, str] = {}
    metrics: MetricsConfig = MetricsConfig()
    time: TimeConfig = TimeConfig()
    window: WindowConfig = WindowConfig()
    incidents: IncidentConfig = IncidentConfig()
    limits: InputLimits = InputLimits()
    output: OutputConfig = OutputConfig()
    rekey: RekeyConfig | None = None
    http: HttpConfig = HttpConfig()
    alertmanager: AlertmanagerConfig | None = None
    grafana: GrafanaConfig | None = None
    page: PageConfig = PageConfig()
    texts: TextConfig | None = None

    def __post_init__(self) -> None:
        for topic_config in self.input:
            if topic_config.format not in FORMATS:
                raise ValueError(
                    f"input.format is {topic_config.format!r}, but must be one of {', '.join(FORMATS)}"
                )
            if topic_config.format == "ldms-avro" and not self.schema_registry:
                raise ValueError(
                    "input.format ldms-avro needs a registry. Add `schema_registry: {url: http://HOST:8081}`"
                )
        if self.texts and any(self.reserved_topics.count(topic) > 1 for topic in self.text_topics):
            raise ValueError(
                "texts.topic and texts.output_topic must each be a topic with no other use, "
                f"got {self.text_topics}"
            )
        for old_name, new_name in self.rename.items():
            if not (old_name and new_name) or not new_name.count("*") <= old_name.count("*") <= 1:
                raise ValueError(
                    f"rename has {old_name!r}: {new_name!r}. Give two names, with at most one * in each"
                )

    @property
    def uses_live_references(self) -> bool:
        """Whether telemetry is read from Kafka and classified with no model.

        A config that has `texts`, and none of `model`, `input` and `rekey`, reads only texts.
        """
        is_text_only = self.texts and self.input is _DEFAULT_INPUTS and not self.rekey
        return not (self.model or is_text_only)

    @property
    def state_topic(self) -> str:
        """`output.state_topic`, by default GROUP-state."""
        return self.output.state_topic or self._format_group_topic("state")

    @property
    def dead_letter_topic(self) -> str:
        """`output.dead_letter_topic`, by default GROUP-dead-letters."""
        return self.output.dead_letter_topic or self._format_group_topic("dead-letters")

    @property
    def reserved_topics(self) -> tuple[str, ...]:
        """The topics that the product writes or reads texts from. They never match an `input` pattern."""
        rekey_topics = [self.rekey.topic] if self.rekey else []
        return self.output.topic, self.state_topic, self.dead_letter_topic, *rekey_topics, *self.text_topics

    @property
    def text_topics(self) -> tuple[str, ...]:
        """The input and output topics of `texts`, if configured."""
        return (self.texts.topic, self.texts.output_topic) if self.texts else ()

    def _format_group_topic(self, suffix: str) -> str:
        """Return the topic name GROUP-`suffix`, so that two deployments never share a default topic."""
        return re.sub(r"[^A-Za-z0-9._-]", "_", f"{self.kafka.group_id if self.kafka else ''}-{suffix}")

    @property
    def sinks(self) -> dict[str, SinkConfig]:
        """The configured sinks, by section name."""
        sections = msgspec.structs.asdict(self)
        return {name: section for name, section in sections.items() if isinstance(section, SinkConfig)}

    def build_input_config(self) -> InputConfig:
        """Return the settings for decoding and windowing. Each call reads the node map again."""
        registry_client = SchemaRegistryClient(self.schema_registry) if self.schema_registry else None
        return InputConfig(
            inputs=self.input,
            node_template=self.nodes.template,
            node_names=read_node_map(self.nodes.map) if self.nodes.map else {},
            kinds=self.kinds,
            rename=self.rename,
            metrics=self.metrics,
            lookup_avro_schema=registry_client or DEFAULT_INPUT_CONFIG.lookup_avro_schema,
            time=self.time,
            window=self.window,
            limits=self.limits,
        )
