"""Checks of the sinks and the listen address. Their requests create no alert and no annotation."""

import socket
from collections.abc import Iterator
from urllib.parse import urlsplit

import httpx

from stream_explainer.errors import UserError
from stream_explainer.runtime.config import Config, HttpConfig
from stream_explainer.runtime.doctor.check_results import CheckResult
from stream_explainer.sinks.delivery.http_endpoint import HttpSinkConfig, format_http_error

_LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")


def check_sinks(config: Config) -> Iterator[CheckResult]:
    """Probe every HTTP sink of `config`, and check that alerts would link to a reachable URL."""
    if not config.alertmanager:
        fix = "Add `alertmanager: {urls: [http://HOST:9093]}`, unless Prometheus raises the alerts."
        yield CheckResult("note", "alertmanager", "None is configured, so the daemon sends no alerts.", fix)
    for section, sink_config in config.sinks.items():
        if isinstance(sink_config, HttpSinkConfig):
            yield from (_probe_sink(section, sink_config, url) for url in sink_config.server_urls)
    if config.sinks and urlsplit(config.http.url).hostname in _LOOPBACK_HOSTS:
        text = f"Alerts will link to {config.http.url}, which is reachable only from the daemon's host."
        yield CheckResult("note", "page", text, "Set http.external_url to the URL at which users reach it.")


def check_port(http_config: HttpConfig) -> Iterator[CheckResult]:
    """Yield a note if the daemon's HTTP server could not listen on `http_config.address`."""
    host, port = http_config.address
    try:
        # The same socket options as `HttpServer`. `socket.create_server` would also set IPV6_V6ONLY.
        with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
            listener.bind((host, port))
            listener.listen()
    except OSError as error:
        fix = "Unless the daemon is running there now, change http.listen."
        yield CheckResult("note", "page", f"Cannot listen on {http_config.listen}: {error.strerror}.", fix)


def _probe_sink(section: str, sink_config: HttpSinkConfig, url: str) -> CheckResult:
    try:
        with sink_config.create_client(url) as client:
            sink_config.probe_server(client)
    except UserError as error:
        return CheckResult("problem", section, str(error), f"Correct the {section} section.")
    except (httpx.HTTPError, ValueError) as error:
        text = f"A request to {url} failed: {format_http_error(error)}."
        return CheckResult("problem", section, text, _suggest_fix(section, error))
    return CheckResult("ok", section, f"{url} responds.")


def _suggest_fix(section: str, error: Exception) -> str:
    if isinstance(error, httpx.HTTPStatusError) and error.response.status_code in (401, 403):
        return f"Set {section}.token, or username and password, to an account with write permission."
    if not isinstance(error, httpx.TransportError):
        return f"Give the base URL of {section.title()} itself, with any path prefix that it is served under."
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return f"Set {section}.ca_file to the authority that signed its certificate."
    return f"Check the address, that {section.title()} is running, and that no firewall blocks it."
