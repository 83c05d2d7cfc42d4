"""HTTP client configuration: base URLs, credentials and error formatting."""

from pathlib import Path

import httpx

from stream_explainer.errors import UserError
from stream_explainer.settings import ConfigSection, DurationSeconds, PositiveInt, Secret
from stream_explainer.sinks.base import SinkConfig
from stream_explainer.sinks.delivery.tls import create_tls_context


class HttpEndpointConfig(ConfigSection, frozen=True, kw_only=True):
    """The authentication, TLS and timeout keys of any config section that names an HTTP server."""

    token: Secret | None = None
    username: str | None = None
    password: Secret | None = None
    ca_file: Path | None = None
    timeout_seconds: DurationSeconds = 10

    def validate_endpoint(self, *urls: str) -> None:
        """Raise `ValueError` if the credentials conflict or one of `urls` is not a base URL."""
        if (self.username is None) != (self.password is None) or (self.token and self.password):
            raise ValueError("Give either a token, or a username and a password")
        for url in urls:
            if "@" in url:  # the message must not quote the URL
                raise ValueError("A URL holds credentials. Give them as username and password instead")
            if not is_base_url(url) or "/api/" in url.partition("://")[2]:
                url_without_query = url.partition("?")[0]
                raise ValueError(f"{url_without_query!r} must be a base URL such as 'http://localhost:9093'")

    def create_client(self, url: str) -> httpx.Client:
        """Return a client for the base `url`, which raises `httpx.HTTPError` for any status but 2xx."""
        headers = {"User-Agent": "stream-explainer"}
        if self.token:
            token = self.token.read_value().strip()
            if not (token and token.isascii() and token.isprintable()):
                raise UserError(f"The token for {url} must be one line of printable ASCII, and not empty.")
            headers["Authorization"] = f"Bearer {token}"
        try:
            tls_context = create_tls_context(self.ca_file)
        except OSError as error:
            raise UserError(f"Cannot use {self.ca_file} as ca_file: {error.strerror}.") from error
        return httpx.Client(
            base_url=url,
            headers=headers,
            auth=(self.username or "", self.password.read_value()) if self.password else None,
            verify=tls_context,
            timeout=self.timeout_seconds,
            trust_env=False,  # a cluster's $http_proxy is for external hosts, and monitoring is internal
            event_hooks={"response": [httpx.Response.raise_for_status]},
        )


class HttpSinkConfig(HttpEndpointConfig, SinkConfig, frozen=True, kw_only=True):
    """Base of the sinks that write over HTTP. `max_ended` bounds the undelivered resolved incidents."""

    max_ended: PositiveInt = 50_000

    def __post_init__(self) -> None:
        self.validate_endpoint(*self.server_urls)

    @property
    def server_urls(self) -> tuple[str, ...]:
        """The base URL of each server."""
        raise NotImplementedError

    def probe_server(self, client: httpx.Client) -> None:
        """Send `doctor`'s request through `client`. It requires valid credentials and has no side effect."""
        raise NotImplementedError


def format_http_error(error: Exception) -> str:
    """Return a one-line description of `error` without credentials or query parameters."""
    if isinstance(error, httpx.HTTPStatusError):
        request, response = error.request, error.response
        return f"{request.method} {request.url.path}: HTTP {response.status_code} {response.reason_phrase}"
    return f"{type(error).__name__}: {error}"


def is_base_url(text: str) -> bool:
    """Return whether `text` is an absolute HTTP or HTTPS URL to which a path can be appended."""
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    ends_in_path = not (url.query or url.fragment or " " in text)
    return url.scheme in ("http", "https") and bool(url.host) and (url.port or 0) < 2**16 and ends_in_path
