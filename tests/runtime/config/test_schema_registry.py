import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stream_explainer.runtime.config import schema_registry
from stream_explainer.runtime.config.schema_registry import (
    RegistryUnavailableError,
    SchemaRegistryClient,
    SchemaRegistryConfig,
)
from stream_explainer.settings import Secret
from stream_explainer.telemetry.batch import PipelineCounters
from stream_explainer.telemetry.decoder import Decoder
from tests.recording import START, read_capture, replay_events, write_capture
from tests.services import wait_until
from tests.telemetry.messages.message_writers import (
    SCHEMAS,
    build_batch,
    build_input_config,
    encode_ldms_avro,
    load_recorded_samples,
)

PASSWORD = "correct horse"


class SchemaRegistryHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        schema = SCHEMAS.get(int(self.path.removeprefix("/schemas/ids/")))
        status, body = (200, {"schema": schema}) if schema else (404, {"error_code": 40403})
        if self.headers["Authorization"] != f"Basic {base64.b64encode(f'me:{PASSWORD}'.encode()).decode()}":
            status, body = 401, {"error_code": 401}
        status, body = self.server.forced_response or (status, body)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def registry():
    with ThreadingHTTPServer(("127.0.0.1", 0), SchemaRegistryHandler) as server:
        server.request_count, server.forced_response, server.url = (
            0,
            None,
            f"http://127.0.0.1:{server.server_port}",
        )
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def build_decoder(registry, counters, password=PASSWORD):
    client = SchemaRegistryClient(
        SchemaRegistryConfig(url=registry.url, username="me", password=Secret(password))
    )
    return Decoder(build_input_config("ldms-avro", lookup_avro_schema=client), counters)


def test_lookups_are_cached_and_unknown_id_is_rejected(registry, monkeypatch):
    messages = list(encode_ldms_avro(load_recorded_samples(0, 3)))
    batch = build_batch([*messages, ("meminfo", START, b"\0\1\0\0\0abc")])
    decoder = build_decoder(registry, counters := PipelineCounters())
    for _ in range(2):
        assert sum(map(len, decoder.decode_batch(batch)[0])) == len(messages)
    assert (counters.rejected, registry.request_count) == ({"unknown_schema": 2}, 7)
    monkeypatch.setattr(schema_registry, "_NEGATIVE_CACHE_TTL_SECONDS", 0)
    decoder.decode_batch(batch)
    assert registry.request_count == 8


@pytest.mark.parametrize(
    "forced_response", [(503, ""), (404, "no such page"), (404, {"error_code": 404}), (200, "log in")]
)
def test_unavailable_registry_leaves_batch_retryable(registry, forced_response):
    batch = build_batch(messages := list(encode_ldms_avro(load_recorded_samples(0, 3))))
    decoder, registry.forced_response = (
        build_decoder(registry, counters := PipelineCounters()),
        forced_response,
    )
    with pytest.raises(RegistryUnavailableError, match=registry.url):
        decoder.decode_batch(batch)
    assert counters == PipelineCounters()
    registry.forced_response = None
    assert sum(map(len, decoder.decode_batch(batch)[0])) == len(messages)


def test_authentication_error_omits_password(registry):
    with pytest.raises(RegistryUnavailableError, match="HTTP 401") as raised:
        build_decoder(registry, PipelineCounters(), "hunter2").decode_batch(
            build_batch(encode_ldms_avro(load_recorded_samples(0, 1)))
        )
    assert "hunter2" not in str(raised.value)


def test_daemon_resumes_after_registry_outage(site, registry, recording_model, tmp_path):
    records = read_capture(60, 230)
    expected = replay_events(recording_model, write_capture(tmp_path / "json", records))
    values = [value for *_, value in encode_ldms_avro(load_recorded_samples(60, 230))]
    site.send_records([record | {"value": value} for record, value in zip(records, values, strict=True)])
    registry.forced_response = 503, ""
    sections = {
        "input": {"format": "ldms-avro"},
        "schema_registry": {"url": registry.url, "username": "me", "password": PASSWORD},
    }

    def start_blocked_daemon():
        daemon = site.start_daemon(**sections)
        wait_until(lambda: "schema registry" in daemon.get_response("/readyz").text, "the daemon to wait")
        assert daemon.get_response("/healthz").status_code == 200
        return daemon

    assert start_blocked_daemon().stop() == 0
    daemon = start_blocked_daemon()
    registry.forced_response = None
    assert site.wait_for_events(len(expected))[: len(expected)] == expected
    wait_until(lambda: daemon.sum_metric("messages_total") == len(records), "every message")
    assert daemon.sum_metric("rejected_total") == 0
    assert PASSWORD not in daemon.log_path.read_text()
