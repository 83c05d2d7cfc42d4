"""The base class of the daemon and `rekey`: HTTP endpoints, Kafka clients and the retry loop."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping

from kafka import KafkaProducer
from kafka.errors import KafkaError
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.registry import Collector

from stream_explainer.errors import UserError
from stream_explainer.runtime.config import Config
from stream_explainer.runtime.config.schema_registry import RegistryUnavailableError
from stream_explainer.runtime.daemon_metrics import DaemonMetrics
from stream_explainer.runtime.kafka.client import topics
from stream_explainer.runtime.kafka.client.factory import ClientFactory
from stream_explainer.runtime.status import DaemonStatus
from stream_explainer.sinks.dead_letters import DeadLetterWriter
from stream_explainer.web.server import HttpServer, Route, build_health_route, build_metrics_route

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2.0
_REGISTRY_PROBLEM = "waiting for the schema registry"


class KafkaService:
    """A long-running process, configured by `config`, that exits once `stopping` is set."""

    def __init__(self, config: Config, stopping: threading.Event) -> None:
        if not config.kafka:
            raise UserError("The config names no broker. Add `kafka: {bootstrap_servers: HOST:9092}`.")
        self.config, self.stopping = config, stopping
        self.input_config = config.build_input_config()
        self.clients = ClientFactory(config.kafka)
        self.status = DaemonStatus()

    def start_http_server(self, collectors: Iterable[Collector], routes: Mapping[str, Route]) -> HttpServer:
        """Serve `routes`, the health endpoints, and `/metrics` with `collectors` added."""
        registry = CollectorRegistry()
        daemon_metrics = DaemonMetrics(self.status, self.config.http.url)
        for collector in (*collectors, daemon_metrics, ProcessCollector(registry=None)):
            registry.register(collector)
        standard_routes = {
            "/metrics": build_metrics_route(registry),
            "/healthz": build_health_route(self.status.get_liveness_problem),
            "/readyz": build_health_route(self.status.get_readiness_problem),
        }
        return HttpServer(self.config.http.address, {**routes, **standard_routes})

    def should_continue(self) -> bool:
        """Record a loop iteration for the liveness check, and return False once a stop is requested."""
        self.status.last_iteration_time = time.monotonic()
        return not self.stopping.is_set()

    def run_with_retries(self, run_session: Callable[[], None]) -> None:
        """Call `run_session` until a stop is requested, with a delay after each KafkaError."""
        while self.should_continue():
            try:
                run_session()
            except KafkaError as error:
                self.status.role_problem = f"waiting for Kafka: {type(error).__name__}"
                log.warning("Kafka failed; restarting from the last commit", extra={"error": repr(error)})
                self.stopping.wait(_RETRY_SECONDS)

    def wait_for_registry(self, error: RegistryUnavailableError) -> None:
        """Fail the readiness check, log `error` once per outage, and sleep for the retry interval."""
        if self.status.role_problem != _REGISTRY_PROBLEM:
            log.warning(f"{error} Reading is paused until it answers.")
        self.status.role_problem = _REGISTRY_PROBLEM
        self.stopping.wait(_RETRY_SECONDS)

    @contextlib.contextmanager
    def open_producer(self, **options: object) -> Iterator[KafkaProducer]:
        """Yield a producer with `options`, and flush it for up to 1 s on exit."""
        producer = self.clients.create_producer(**options)
        try:
            yield producer
        finally:
            with contextlib.suppress(KafkaError):  # unacknowledged records are sent again after a restart
                producer.flush(1)
            producer.close(0)

    def create_dead_letter_writer(self, producer: KafkaProducer) -> DeadLetterWriter | None:
        """Return a writer on `producer`, or None if dead letters are disabled or their topic is denied."""
        if not (topic_specs := topics.build_dead_letter_topics(self.config)):
            return None
        try:
            topics.create_missing_topics(self.clients, topic_specs)
        except UserError as error:
            log.warning("Rejected messages will be counted but not kept", extra={"error": str(error)})
            return None
        rate = self.config.output.dead_letters_per_second
        return DeadLetterWriter(producer, self.config.dead_letter_topic, rate, self.status.dead_letters)
