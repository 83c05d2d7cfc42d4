"""SASL over TLS, on a real broker."""

import subprocess
from contextlib import closing, suppress

import pytest
from kafka.admin import UserScramCredentialUpsertion
from kafka.errors import KafkaError

from stream_explainer.errors import UserError
from stream_explainer.runtime.config import KafkaConfig
from stream_explainer.runtime.kafka.client.factory import ClientFactory
from stream_explainer.settings import Secret
from tests.recording import read_capture
from tests.runtime.doctor.feed_factories import find_single_message, get_messages, run_doctor_checks
from tests.services import find_free_port, wait_until
from tests.services.deployment import DeploymentFixture
from tests.services.kafka import LocalBroker

PASSWORD = "made-up-password-4711"


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    """A broker with a second, secured listener, and the settings that reach it."""
    directory, port = tmp_path_factory.mktemp("secured"), find_free_port()
    store = ["-keystore", directory / "broker.p12", "-storepass", "changeit", "-alias", "broker"]
    key = ["-genkeypair", "-keyalg", "RSA", "-dname", "CN=localhost", "-ext", "SAN=ip:127.0.0.1"]
    subprocess.run(["keytool", *key, *store], check=True, capture_output=True)
    export = ["-exportcert", "-rfc", "-file", directory / "ca.pem"]
    subprocess.run(["keytool", *export, *store], check=True, capture_output=True)
    login = f'org.apache.kafka.common.security.plain.PlainLoginModule required user_explainer="{PASSWORD}";'
    scram = "org.apache.kafka.common.security.scram.ScramLoginModule required;"
    settings = {
        "listener.name.secure.sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
        "listener.name.secure.scram-sha-256.sasl.jaas.config": scram,
        "listener.name.secure.scram-sha-512.sasl.jaas.config": scram,
        "listener.name.secure.plain.sasl.jaas.config": login,
        "ssl.keystore.location": directory / "broker.p12",
        "ssl.keystore.password": "changeit",
    }
    with LocalBroker(directory, settings, secure_port=port) as broker:
        yield (
            broker,
            {
                "bootstrap_servers": f"127.0.0.1:{port}",
                "security_protocol": "SASL_SSL",
                "ssl_cafile": str(directory / "ca.pem"),
                "sasl_mechanism": "PLAIN",
                "sasl_plain_username": "explainer",
            },
        )


def test_sasl_ssl_connects_without_leaking_password(secured, tmp_path, model_path, monkeypatch):
    broker, kafka = secured
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    with closing(DeploymentFixture(broker.address, tmp_path, model_path)) as site:
        site.send_records(read_capture(last=170))
        valid_daemon = site.start_daemon(kafka=kafka | {"sasl_plain_password": {"env": "KAFKA_PASSWORD"}})
        rejected_daemon = site.start_daemon(kafka=kafka | {"sasl_plain_password": f"not-{PASSWORD}"})
        [event] = site.wait_for_events(1)
        wait_until(
            lambda: "SaslAuthenticationFailed" in rejected_daemon.log_path.read_text(),
            "the wrong password to be reported",
        )
        pages = ["/", f"/incidents/{event['incident']}", "/metrics", "/readyz", "/healthz"]
        outputs = [valid_daemon.get_response(page).text for page in pages] + [
            valid_daemon.log_path.read_text(),
            rejected_daemon.log_path.read_text(),
        ]
        assert not [text for text in outputs if PASSWORD in text]


def can_connect(**settings):
    with suppress(KafkaError), closing(ClientFactory(KafkaConfig(**settings)).create_admin()) as admin:
        return bool(admin.describe_cluster())


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_scram_login_succeeds(secured, mechanism):
    broker, kafka = secured
    with closing(ClientFactory(KafkaConfig(bootstrap_servers=broker.address)).create_admin()) as admin:
        admin.alter_user_scram_credentials([UserScramCredentialUpsertion("explainer", mechanism, PASSWORD)])
    login = kafka | {"sasl_mechanism": mechanism, "sasl_plain_password": Secret(PASSWORD)}
    assert wait_until(lambda: can_connect(**login), "the login", 30)


def test_rejected_login_is_reported(secured):
    clients = ClientFactory(KafkaConfig(**secured[1] | {"sasl_plain_password": Secret("incorrect")}))
    with pytest.raises(KafkaError, match="Invalid username or password"):
        clients.create_admin()


def test_untrusted_certificate_is_rejected(secured, tmp_path, model_path):
    broker, kafka = secured
    with closing(DeploymentFixture(broker.address, tmp_path, model_path)) as site:
        results = run_doctor_checks(site, kafka=kafka | {"sasl_plain_password": PASSWORD, "ssl_cafile": None})
    assert find_single_message(get_messages(results), "certificate is not trusted", "kafka.ssl_cafile")


@pytest.mark.parametrize(
    ("settings", "pattern"),
    [
        ({"ssl_cafile": "ca.pem"}, "ssl_cafile is set, but PLAINTEXT"),
        ({"security_protocol": "SSL", "sasl_plain_username": "me"}, "sasl_plain_username is set, but SSL"),
        ({"security_protocol": "SASL_SSL", "sasl_mechanism": "PLAIN"}, "username and sasl_plain_password"),
        ({"security_protocol": "SSL", "ssl_cafile": "none.pem"}, "none.pem .No such file"),
        ({"security_protocol": "SSL", "ssl_certfile": __file__}, "test_security.py .*PEM"),
    ],
)
def test_invalid_security_options_are_rejected(settings, pattern):
    with pytest.raises(UserError, match=pattern):
        ClientFactory(KafkaConfig(bootstrap_servers="unused:1", **settings))
