"""`check_port` agrees with the daemon's HTTP server on whether an address is usable."""

import socket

import pytest

from stream_explainer.errors import UserError
from stream_explainer.runtime.config import HttpConfig
from stream_explainer.runtime.doctor.sink_checks import check_port
from stream_explainer.web.server import HttpServer

# The IPv4-mapped address is usable only on a socket without IPV6_V6ONLY.
LOOPBACK_HOSTS = ["127.0.0.1", "[::1]", "[::ffff:127.0.0.1]"]


def get_server_error(http_config):
    try:
        with HttpServer(http_config.address, {}):
            return None
    except UserError as error:
        return error.__cause__.strerror


@pytest.mark.parametrize("host", LOOPBACK_HOSTS)
@pytest.mark.parametrize("port_state", ["free", "listening", "time_wait"])
def test_check_port_agrees_with_server(host, port_state):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        http_config = HttpConfig(listen=f"{host}:{listener.getsockname()[1]}")
        if port_state == "time_wait":
            with socket.create_connection(listener.getsockname()):
                listener.accept()[0].close()
        if port_state != "listening":
            listener.close()
        messages = [result.text for result in check_port(http_config)]
        server_error = get_server_error(http_config)

    assert messages == ([f"Cannot listen on {http_config.listen}: {server_error}."] if server_error else [])
    if host == "127.0.0.1":
        assert bool(messages) == (port_state == "listening")
