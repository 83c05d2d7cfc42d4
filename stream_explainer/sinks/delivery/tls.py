"""The TLS context of the HTTP and Kafka clients."""

import ssl
from pathlib import Path


def create_tls_context(ca_file: Path | None) -> ssl.SSLContext:
    """Return a context that verifies certificates and host names against `ca_file`, or the system's CAs."""
    # `create_default_context` sets VERIFY_X509_STRICT, which rejects a CA from a plain `openssl req -x509`.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if ca_file:
        context.load_verify_locations(ca_file)
    else:
        context.load_default_certs()
    return context
