"""Creates Kafka clients from the `kafka` config section."""

import ssl
from importlib.util import find_spec
from typing import Any

import msgspec
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer

from stream_explainer.errors import UserError
from stream_explainer.runtime.config import KafkaConfig
from stream_explainer.runtime.kafka.client.private_api import connect_client
from stream_explainer.settings import Secret
from stream_explainer.sinks.delivery.tls import create_tls_context

TIMEOUT_MS = 5_000
"""Timeout of a single broker call. It bounds the delay of a shutdown."""


class ClientFactory:
    """Creates connected clients. Raises UserError if the security options in `settings` are invalid."""

    def __init__(self, settings: KafkaConfig) -> None:
        self.settings = settings
        _check_security(settings)
        self._common_options: dict[str, Any] = {
            "bootstrap_servers": settings.servers,
            "client_id": "stream-explainer",
            "bootstrap_timeout_ms": TIMEOUT_MS,
            "reconnect_backoff_max_ms": 2_000,
        }
        for name, value in msgspec.structs.asdict(settings).items():
            if value is not None and name.startswith(("security_", "sasl_")):
                self._common_options[name] = value.read_value() if isinstance(value, Secret) else value
        if settings.security_protocol.endswith("SSL"):
            self._common_options["ssl_context"] = _build_tls_context(settings)

    def create_consumer(self, **options: Any) -> KafkaConsumer:
        """Return a consumer that never commits or resets offsets by itself, unless `options` say so."""
        defaults = {
            "enable_auto_commit": False,
            "auto_offset_reset": "none",
            "metrics_enabled": False,
            "max_poll_records": 20_000,
            "fetch_max_wait_ms": 100,
        }
        return connect_client(KafkaConsumer, **self._common_options | defaults | options)

    def create_producer(self, **options: Any) -> KafkaProducer:
        """Return an ordered, at-least-once producer. `options` are further `KafkaProducer` options."""
        # An idempotent producer treats one rejected write as fatal for every topic. Duplicates are harmless
        # here, and a single in-flight request preserves the order.
        return connect_client(
            KafkaProducer,
            enable_idempotence=False,
            acks=-1,
            max_in_flight_requests_per_connection=1,
            metrics_enabled=False,
            batch_size=2**18,
            linger_ms=5,
            max_block_ms=200,
            request_timeout_ms=10_000,
            delivery_timeout_ms=15_000,
            **self._common_options | options,
        )

    def create_admin(self) -> KafkaAdminClient:
        """Return an admin client."""
        return connect_client(KafkaAdminClient, **self._common_options, request_timeout_ms=2 * TIMEOUT_MS)


def _check_security(settings: KafkaConfig) -> None:
    """Reject options that kafka-python would ignore, and omissions that would only cause a timeout."""
    protocol = settings.security_protocol
    for name, value in msgspec.structs.asdict(settings).items():
        layer = name.partition("_")[0].upper()
        if value is not None and layer in ("SSL", "SASL") and layer not in protocol:
            raise UserError(
                f"kafka.{name} is set, but {protocol} does not use it. Set kafka.security_protocol to the "
                "listener's, such as SASL_SSL or SSL."
            )
    if settings.sasl_mechanism == "GSSAPI":
        if not find_spec("gssapi"):
            raise UserError("GSSAPI needs a package that is not installed. Run `pip install gssapi`.")
    elif "SASL" in protocol:
        login_options = "sasl_mechanism", "sasl_plain_username", "sasl_plain_password"
        if missing_options := [name for name in login_options if getattr(settings, name) is None]:
            raise UserError(f"{protocol} needs a login. Set kafka.{' and '.join(missing_options)}.")


def _build_tls_context(settings: KafkaConfig) -> ssl.SSLContext:
    password = settings.ssl_password.read_value() if settings.ssl_password else ""
    current_paths = [settings.ssl_cafile]  # the errors of `ssl` name no file
    try:
        context = create_tls_context(settings.ssl_cafile)
        if settings.ssl_certfile:
            current_paths = [settings.ssl_certfile, settings.ssl_keyfile]
            context.load_cert_chain(settings.ssl_certfile, settings.ssl_keyfile, password)
    except OSError as error:
        names = " or ".join(map(str, filter(None, current_paths)))
        raise UserError(
            f"Cannot load the TLS file {names} ({error.strerror}). "
            "Give PEM files, not a Java key store, and kafka.ssl_password if the key has one."
        ) from error
    return context
