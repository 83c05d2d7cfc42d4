"""Config and client of the Avro schema registry."""

import time
from functools import cached_property

import httpx
import msgspec

from stream_explainer.errors import UserError
from stream_explainer.sinks.delivery.http_endpoint import HttpEndpointConfig, format_http_error

_MAX_CACHED_SCHEMAS = 4096
_NEGATIVE_CACHE_TTL_SECONDS = 60


class RegistryUnavailableError(UserError):
    """A schema lookup failed, so messages with that schema id can be neither decoded nor rejected."""


class SchemaRegistryConfig(HttpEndpointConfig, frozen=True, kw_only=True):
    """The `schema_registry` section."""

    url: str

    def __post_init__(self) -> None:
        self.validate_endpoint(self.url)


class _RegistryResponse(msgspec.Struct):
    schema: str = ""
    error_code: int = 0


class SchemaRegistryClient:
    """A caching schema lookup.

    Schemas are immutable, so they never expire. An unknown id may be registered later, so it is retried after
    `_NEGATIVE_CACHE_TTL_SECONDS`.
    """

    def __init__(self, config: SchemaRegistryConfig) -> None:
        self._config = config
        self._cache: dict[int, tuple[str | None, float]] = {}  # id -> (schema, monotonic fetch time)

    def __call__(self, schema_id: int) -> str | None:
        """Return the schema of `schema_id`, or None if unknown. Raises `RegistryUnavailableError`."""
        schema, fetch_time = self._cache.get(schema_id, (None, -float("inf")))
        if schema is None and time.monotonic() - fetch_time > _NEGATIVE_CACHE_TTL_SECONDS:
            schema = self._fetch_schema(schema_id)
            if len(self._cache) >= _MAX_CACHED_SCHEMAS:
                # Evict unknown ids first, so that invalid messages cannot displace the schemas in use.
                del self._cache[min(self._cache, key=lambda key: self._cache[key][0] is not None)]
            self._cache[schema_id] = schema, time.monotonic()
        return schema

    @cached_property
    def _client(self) -> httpx.Client:
        client = self._config.create_client(self._config.url)
        client.event_hooks = {}  # do not raise on error statuses: the body of a 404 is needed
        return client

    def _fetch_schema(self, schema_id: int) -> str | None:
        try:
            response = self._client.get(f"/schemas/ids/{schema_id}")
            # The registry reports an unknown schema as 404xx. A 404 from a proxy or a wrong path does not.
            if response.status_code == 404 and 40400 < _decode_response(response).error_code < 40500:
                return None
            if schema := _decode_response(response.raise_for_status()).schema:
                return schema
            reason = "the response contains no schema"
        except httpx.HTTPError as error:
            reason = format_http_error(error)
        raise RegistryUnavailableError(
            f"The schema registry at {self._config.url} is unavailable ({reason}). "
            "Check that it is running, and check the schema_registry settings."
        )


def _decode_response(response: httpx.Response) -> _RegistryResponse:
    try:
        return msgspec.json.decode(response.content, type=_RegistryResponse)
    except msgspec.DecodeError, UnicodeError, RecursionError:
        return _RegistryResponse()
