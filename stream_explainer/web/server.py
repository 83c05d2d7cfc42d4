"""The daemon's read-only HTTP server."""

import gzip
import logging
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import SplitResult, urlsplit

from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.exposition import gzip_accepted

from stream_explainer.errors import UserError

log = logging.getLogger(__name__)

_MAX_UNCOMPRESSED_BYTES = 1400  # fits in one packet


@dataclass(frozen=True)
class HttpResponse:
    """The result of a route. The server adds compression and the standard headers."""

    body: bytes
    status: int = 200
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)


type Route = Callable[[SplitResult], HttpResponse]


def build_metrics_route(registry: CollectorRegistry) -> Route:
    """Return a route that serves `registry` in Prometheus's text format."""
    return lambda url: HttpResponse(generate_latest(registry), content_type=CONTENT_TYPE_LATEST)


def build_health_route(get_problem: Callable[[], str | None]) -> Route:
    """Return a route that responds 503 with the text of `get_problem()`, or 200 if that is None."""
    return lambda url: (
        HttpResponse(f"{problem}\n".encode(), 503) if (problem := get_problem()) else HttpResponse(b"ok\n")
    )


class HttpServer(ThreadingHTTPServer):
    """Serves `address` from a thread until its `with` block exits.

    `routes` is keyed by the first segment of the request path, such as "/metrics".
    """

    def __init__(self, address: tuple[str, int], routes: Mapping[str, Route]) -> None:
        self.routes = routes
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        try:
            super().__init__(address, _RouteRequestHandler)
        except OSError as error:
            raise UserError(
                f"Cannot listen on {address[0]}:{address[1]}: {error.strerror}. Choose another address."
            ) from error
        threading.Thread(target=self.serve_forever, args=(0.1,), name="http", daemon=True).start()

    def __exit__(self, *error: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, request: object, client_address: object) -> None:
        if not isinstance(sys.exception(), OSError):  # a client disconnect is not a server error
            log.exception("A request failed")


class _RouteRequestHandler(BaseHTTPRequestHandler):
    server: HttpServer
    timeout = 10

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        route = self.server.routes.get("/" + url.path.lstrip("/").partition("/")[0])
        response = route(url) if route else HttpResponse(b"not found\n", 404)
        self.send_response(response.status)
        body = response.body
        if len(body) > _MAX_UNCOMPRESSED_BYTES and gzip_accepted(self.headers.get("Accept-Encoding", "")):
            body = gzip.compress(body, compresslevel=1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Vary", "Accept-Encoding")
        self.send_header("Content-Type", response.content_type)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("X-Content-Type-Options", "nosniff")
        for name, value in response.headers.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, format: str, *args: object) -> None:
        pass
