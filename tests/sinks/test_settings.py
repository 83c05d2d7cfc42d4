"""Validation of the sinks' config sections."""

from contextlib import closing

import pytest

from stream_explainer.errors import UserError
from stream_explainer.runtime.config import load_config
from tests.services import wait_until
from tests.services.receivers import WebhookReceiver
from tests.sinks.event_factories import FakeSinkContext


def load_sink_configs(tmp_path, text):
    (tmp_path / "config.yaml").write_text(text)
    return load_config(tmp_path / "config.yaml").sinks


@pytest.mark.parametrize(
    ("text", "pattern"),
    [
        ("alertmanager: {}", "urls"),
        ("alertmanager: {urls: []}", "length >= 1"),
        ("alertmanager: {urls: ['localhost:9093']}", "must be a base URL"),
        ("alertmanager: {urls: ['http://localhost:9093/api/v2/alerts']}", "must be a base URL"),
        ("alertmanager: {urls: ['http://localhost:port']}", "must be a base URL"),
        ("alertmanager: {urls: ['http://localhost?key=hunter2']}", "must be a base URL"),
        ("alertmanager: {urls: ['http://me:hunter2@localhost']}", "as username and password"),
        ("alertmanager: {urls: 'http://localhost', labels: {node: x}}", "sets the label 'node' itself"),
        ("alertmanager: {urls: 'http://localhost', labels: {a-b: x}}", "letters, digits and _"),
        ("alertmanager: {urls: 'http://localhost', expire_seconds: 30}", "three times"),
        ("grafana: {url: 'http://localhost', password: hunter2}", "a username and a password"),
        ("grafana: {url: 'http://localhost', tokne: hunter2}", "Did you mean 'token'"),
        ("grafana: {url: 'http://localhost', token: \"hunter2\\nx\"}", "one line"),
        ("grafana: {url: 'http://localhost', token: {env: NO_SUCH_TOKEN}}", "not set"),
        ("grafana: {url: 'https://localhost', ca_file: config.yaml}", "as ca_file"),
        (f"grafana: {{url: 'http://localhost', tags: [{'x' * 200}]}}", "shorter than"),
        ("grafana: {url: 'http://localhost', tags: ['cluster: fir']}", "would alter the tag"),
        ("grafana: {url: 'http://localhost', tags: ['a:b:c']}", "would alter the tag"),
    ],
)
def test_invalid_config_message_omits_secret(tmp_path, text, pattern):
    with pytest.raises(UserError, match=pattern) as raised:
        for config in load_sink_configs(tmp_path, text).values():
            config.create_client("http://localhost")
    assert "hunter2" not in str(raised.value)


def test_path_prefix_and_basic_auth_are_sent(tmp_path):
    class AuthorizationRecorder(WebhookReceiver):
        def handle_request(self, method, path, query, body, headers):
            return super().handle_request(method, path, query, headers["Authorization"], headers)

    (tmp_path / "password").write_text("pw\n")
    with AuthorizationRecorder() as receiver:
        text = f"alertmanager: {{urls: '{receiver.url}/am/', username: me, password: {{file: password}}}}"
        with closing(load_sink_configs(tmp_path, text)["alertmanager"].open_sink(FakeSinkContext(0).context)):
            assert wait_until(lambda: receiver.posts, "a request")[0] == (
                "/am/api/v2/alerts",
                "Basic bWU6cHc=",
            )
