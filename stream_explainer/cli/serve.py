"""Serving the incident page of a replay."""

import contextlib
import signal
import threading
from collections.abc import Iterable

from prometheus_client import CollectorRegistry

from stream_explainer.cli.terminal import print_message
from stream_explainer.errors import UserError
from stream_explainer.incidents.events import Event
from stream_explainer.pipeline.pipeline import Pipeline
from stream_explainer.runtime.config import HttpConfig
from stream_explainer.runtime.daemon_metrics import DaemonMetrics, ModelMetrics
from stream_explainer.runtime.status import DaemonStatus
from stream_explainer.sinks.prometheus_gauges import IncidentGauges
from stream_explainer.web.incident_cache import IncidentCache
from stream_explainer.web.incident_routes import build_page_routes
from stream_explainer.web.server import HttpServer, build_metrics_route


def parse_listen_option(listen_address: str) -> HttpConfig:
    """Return the HTTP config for `listen_address`, the HOST:PORT value of --listen."""
    try:
        return HttpConfig(listen=listen_address)
    except ValueError as error:
        raise UserError(f"--{error}.") from None


def serve_replay(
    incident_cache: IncidentCache, pipeline: Pipeline, events: Iterable[Event], http_config: HttpConfig
) -> None:
    """Serve `incident_cache`, and /metrics for the finished `pipeline` and `events`, until interrupted."""
    status = DaemonStatus(counters=pipeline.counters, pipelines=[pipeline], role_problem=None)
    status.events.update(event.state for event in events)
    gauges = IncidentGauges(http_config.max_incident_series)
    gauges.restore_incidents(pipeline.tracker.get_open_events())
    registry, url = CollectorRegistry(), http_config.url
    for collector in (gauges, DaemonMetrics(status, url), ModelMetrics(status)):
        registry.register(collector)
    routes = build_page_routes(incident_cache, is_replay=True) | {"/metrics": build_metrics_route(registry)}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with HttpServer(http_config.address, routes), contextlib.suppress(KeyboardInterrupt):
        print_message(f"\nThe incident page is at {url}/ and metrics at {url}/metrics. Ctrl-C stops.")
        threading.Event().wait()
