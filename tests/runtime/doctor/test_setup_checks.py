"""The doctor's checks of topics, ACLs, the config and the sinks."""

import shlex
import socket
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from kafka import KafkaConsumer
from kafka.admin import ACL, ACLOperation, ACLPermissionType, ResourcePattern, ResourceType
from kafka.admin import ACLResourcePatternType as Pattern
from kafka.errors import KafkaTimeoutError

from stream_explainer import train_text_model
from stream_explainer.cli.doctor import write_node_map
from stream_explainer.errors import UserError
from stream_explainer.runtime.config import load_config
from stream_explainer.runtime.doctor import feed_sampler
from stream_explainer.runtime.doctor.sink_checks import check_sinks
from tests.recording import RECORDING_DIRECTORY, read_capture, run_command
from tests.runtime.doctor.feed_factories import (
    build_recent_records,
    find_single_message,
    get_messages,
    run_doctor_checks,
)
from tests.services import find_free_port, wait_until
from tests.services.deployment import DeploymentFixture
from tests.services.kafka import LocalBroker


def create_topic(site, topic, **configs):
    configs = {name.replace("_", "."): value for name, value in configs.items()}
    site.admin.create_topics({topic: {"configs": configs}}, wait_for_metadata=True)


def test_wrong_cleanup_policy(site):
    create_topic(site, site.output_topic, cleanup_policy="compact")
    create_topic(site, f"{site.group_id}-state", cleanup_policy="compact,delete")
    problems = get_messages(run_doctor_checks(site, model=None))
    assert find_single_message(problems, "No topic matches")
    assert find_single_message(
        problems, "output topic", f"--entity-name {site.output_topic} --add-config cleanup.policy=delete"
    )
    assert find_single_message(
        problems, "state topic", f"{site.group_id}-state --add-config cleanup.policy=compact"
    )

    create_topic(site, f"short-{site.suffix}", retention_ms="3600000")
    results = run_doctor_checks(site, model=None, output={"topic": f"short-{site.suffix}"})
    assert find_single_message(get_messages(results, "note"), "for 1 h,", "retention.ms=604800000")
    rekey_messages = get_messages(
        run_doctor_checks(site, model=None, rekey={"topic": f"keyed-{site.suffix}"}), "ok"
    )
    assert find_single_message(rekey_messages, f"keyed-{site.suffix} does not exist yet")
    assert find_single_message(rekey_messages, f"{site.group_id}-rekey has 0")
    assert find_single_message(
        get_messages(run_doctor_checks(site, model=None, output={"state_topic": site.output_topic})),
        "is both",
    )


def test_texts_require_topic_but_no_telemetry_model(site):
    train_text_model(["disk full", "disk slow", "link down", "link flaps"], [*"aabb"]).save(
        site.directory / "t.sem"
    )
    texts = {
        "topic": site.get_topic_name("tickets"),
        "model": "t.sem",
        "output_topic": site.get_topic_name("labelled"),
    }
    problems = get_messages(run_doctor_checks(site, model=None, input=None, texts=texts))
    assert ["does not exist" in problem for problem in problems] == [True], problems
    site.create_topics(["tickets"])
    assert get_messages(run_doctor_checks(site, model=None, input=None, texts=texts)) == []


def test_group_shared_with_other_client(site):
    site.create_topics(["meminfo"])
    options = {"bootstrap_servers": site.address, "group_id": site.group_id, "client_id": "archiver"}
    with closing(KafkaConsumer(site.get_topic_name("meminfo"), **options)) as other_consumer:
        wait_until(
            lambda: other_consumer.poll(2000) or other_consumer.assignment(), "the other program to join"
        )
        assert find_single_message(
            get_messages(run_doctor_checks(site, model=None)), "Other programs", "archiver", "kafka.group_id"
        )


def test_unreachable_broker_does_not_mask_other_problems(site, tmp_path):
    (tmp_path / "broken.sem").write_text("no model")
    address = f"127.0.0.1:{find_free_port()}"
    problems = get_messages(run_doctor_checks(site, model="broken.sem", kafka={"bootstrap_servers": address}))
    assert find_single_message(problems, f"No response from {address}", "advertised.listeners")
    assert find_single_message(problems, "broken.sem")
    assert find_single_message(get_messages(run_doctor_checks(site, kafka=None)), "names no broker")
    assert find_single_message(
        get_messages(run_doctor_checks(site, kafka={"security_protocol": "SSL", "ssl_cafile": "none"})),
        "TLS file",
    )
    unset_secret_config = {"security_protocol": "SSL", "ssl_password": {"env": "NOT_SET_HERE"}}
    assert find_single_message(
        get_messages(run_doctor_checks(site, kafka=unset_secret_config)), "NOT_SET_HERE"
    )


def test_broker_timeout_after_connecting(site, monkeypatch):
    def raise_timeout(*arguments):
        raise KafkaTimeoutError("no answer")

    monkeypatch.setattr(feed_sampler, "read_tails", raise_timeout)
    site.create_topics(["meminfo"])
    assert find_single_message(
        get_messages(run_doctor_checks(site)), "stopped responding", "the advertised addresses"
    )


@pytest.fixture
def acl_deployment(tmp_path, model_path):
    """A deployment whose admin client is a super user, and the `kafka` section of a user with no ACLs."""
    login, client, controller = (f"127.0.0.1:{find_free_port()}" for _ in range(3))
    broker = LocalBroker(
        tmp_path,
        {
            "listeners": f"CLIENT://{client},CONTROLLER://{controller},LOGIN://{login}",
            "controller.quorum.voters": f"1@{controller}",
            "listener.security.protocol.map": "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT,LOGIN:SASL_PLAINTEXT",
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.login.plain.sasl.jaas.config": (
                'org.apache.kafka.common.security.plain.PlainLoginModule required user_ops="s3cret";'
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        },
    )
    broker.port = int(client.partition(":")[2])
    user = {"bootstrap_servers": login, "security_protocol": "SASL_PLAINTEXT", "sasl_mechanism": "PLAIN"}
    with broker, closing(DeploymentFixture(client, tmp_path, model_path)) as site:
        yield site, user | {"sasl_plain_username": "ops", "sasl_plain_password": "s3cret"}


def apply_admin_command(admin, command):
    """Apply `command`, a kafka-topics.sh or kafka-acls.sh command line, through the client `admin`."""
    tool, *arguments = shlex.split(command)

    def get_option_values(option):
        return [arguments[index + 1] for index, argument in enumerate(arguments) if argument == option]

    if tool == "kafka-topics.sh":
        configs = dict(setting.split("=") for setting in get_option_values("--config"))
        admin.create_topics({get_option_values("--topic")[0]: {"configs": configs}}, wait_for_metadata=True)
        return
    [principal] = get_option_values("--allow-principal")
    pattern = (
        Pattern.PREFIXED if get_option_values("--resource-pattern-type") == ["prefixed"] else Pattern.LITERAL
    )
    operations = {operation.name.replace("_", ""): operation for operation in ACLOperation}
    resources = [
        ResourcePattern(ResourceType[kind.upper()], name, pattern)
        for kind in ("topic", "group")
        for name in get_option_values(f"--{kind}")
    ]
    acls = [
        ACL(principal, "*", operations[operation.upper()], ACLPermissionType.ALLOW, resource)
        for operation in get_option_values("--operation")
        for resource in resources
    ]
    assert not admin.create_acls(acls)["failed"]


def test_printed_commands_satisfy_broker_acls(acl_deployment):
    site, user = acl_deployment
    site.send_records(build_recent_records())
    sections = {"kafka": user, "input": {"topics": []}}
    [login_problem] = get_messages(
        run_doctor_checks(site, kafka=user | {"sasl_plain_password": "wrong-secret"})
    )
    assert "refuses this login" in login_problem
    assert "wrong-secret" not in login_problem

    results = run_doctor_checks(site, **sections)
    assert find_single_message(
        get_messages(results), "refuses to create", f"{site.group_id}-state", "cleanup.policy=compact"
    )
    assert find_single_message(get_messages(results), "may not join")
    assert find_single_message(get_messages(results, "note"), "counted but not kept", "--create")
    assert "s3cret" not in str(results)
    commands = [command for result in results for command in result.commands]
    for command in commands:
        if command.startswith("kafka-topics.sh"):
            apply_admin_command(site.admin, command)
    for topic in (site.output_topic, site.get_topic_name("meminfo")):
        apply_admin_command(
            site.admin, f"kafka-acls.sh --allow-principal User:ops --operation Describe --topic {topic}"
        )
    problems = wait_until(
        lambda: [
            message for message in get_messages(run_doctor_checks(site, **sections)) if "meminfo_" in message
        ],
        "ACLs",
    )
    assert find_single_message(problems, "may not read", "--operation Read")
    assert find_single_message(
        get_messages(run_doctor_checks(site, model=None, **sections)),
        f"may not read or write {site.output_topic}",
    )

    for command in commands:
        if command.startswith("kafka-acls.sh"):
            apply_admin_command(site.admin, command)
    wait_until(lambda: not get_messages(run_doctor_checks(site, **sections)), "the problems to clear", 30)

    site.send_records(
        [
            record | {"value": record["value"].replace(':1,"job', ':2,"job')}
            for record in read_capture(last=170)
        ]
    )
    daemon = site.start_daemon(**sections)
    incident = site.wait_for_events(1)[0]["incident"]
    wait_until(lambda: daemon.get_response(f"/incidents/{incident}").status_code == 200, "the page")
    assert find_single_message(
        get_messages(run_doctor_checks(site, model=None, **sections), "ok"), "has 1 daemon running"
    )

    results = run_doctor_checks(
        site, kafka=user | {"group_id": "other"}, rekey={"topic": "by-node"}, model=None
    )
    assert find_single_message(get_messages(results), "other-state", "--partitions 12")
    results = run_doctor_checks(site, kafka=user, rekey={"topic": "by-node"}, model=None)
    assert find_single_message(
        get_messages(results), "each of 12 shards", f"--alter --topic {site.group_id}-state --partitions 12"
    )

    site.create_topics(["tickets", "labelled"])
    acl_template = "kafka-acls.sh --allow-principal User:ops --operation {} --topic {}"
    apply_admin_command(site.admin, acl_template.format("Describe", site.get_topic_name("tickets")))
    apply_admin_command(
        site.admin, acl_template.format("Read --operation Write", site.get_topic_name("labelled"))
    )
    texts = {
        "topic": site.get_topic_name("tickets"),
        "model": "absent.sem",
        "output_topic": site.get_topic_name("labelled"),
    }
    wait_until(
        lambda: (
            "may not see" in str(run_doctor_checks(site, kafka=user, model=None, input=None, texts=texts))
        ),
        "the ACLs",
    )
    results = run_doctor_checks(site, kafka=user, model=None, input=None, texts=texts)
    assert find_single_message(get_messages(results), "absent.sem", "text train")
    assert find_single_message(
        get_messages(results), f"may not read {site.get_topic_name('tickets')}", "--operation Read"
    )
    assert find_single_message(
        get_messages(results, "note"), f"may not see the settings of {site.get_topic_name('labelled')}"
    )


class SinkProbeHandler(BaseHTTPRequestHandler):
    """Alertmanager at the root and Grafana under /grafana, which requires a token."""

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path, body))
        is_known_path = self.path in ("/api/v2/alerts", "/grafana/api/annotations?limit=1")
        is_unauthorized = "grafana" in self.path and self.headers["Authorization"] != "Bearer valid-token"
        self.send_response(401 if is_unauthorized else 200 if is_known_path else 404)
        self.end_headers()
        self.wfile.write(b"[]")

    do_GET = do_POST = handle_request


def test_sink_probes_write_nothing(tmp_path):
    def run_sink_checks(text):
        (tmp_path / "config.yaml").write_text(text)
        return list(check_sinks(load_config(tmp_path / "config.yaml")))

    with HTTPServer(("127.0.0.1", 0), SinkProbeHandler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url, unreachable_url = (
            f"http://127.0.0.1:{server.server_port}",
            f"http://127.0.0.1:{find_free_port()}",
        )
        valid_results = run_sink_checks(
            f"alertmanager: {{urls: ['{url}']}}\ngrafana: {{url: '{url}/grafana', token: valid-token}}"
        )
        requests = server.requests.copy()
        urls = [f"{url}/x", unreachable_url]
        invalid_results = run_sink_checks(
            f"alertmanager: {{urls: {urls}}}\ngrafana: {{url: '{url}/grafana', token: wrong-secret}}"
        )
        server.shutdown()

    assert (len(get_messages(valid_results, "ok")), get_messages(valid_results)) == (2, [])
    assert requests == [("POST", "/api/v2/alerts", b"[]"), ("GET", "/grafana/api/annotations?limit=1", b"")]
    assert find_single_message(get_messages(valid_results, "note"), "http.external_url")
    assert find_single_message(get_messages(invalid_results), "404", "base URL")
    assert find_single_message(get_messages(invalid_results), unreachable_url, "is running")
    assert find_single_message(get_messages(invalid_results), "401", "grafana.token")
    assert "wrong-secret" not in str(invalid_results)
    unset_secret_config = f"grafana: {{url: '{unreachable_url}', token: {{env: NOT_SET_HERE}}}}"
    assert find_single_message(
        get_messages(run_sink_checks(unset_secret_config)), "NOT_SET_HERE", "Correct the grafana section"
    )
    assert find_single_message(get_messages(run_sink_checks(""), "note"), "sends no alerts")


def test_node_map_round_trips_without_shared_ids(tmp_path):
    rows = [("cn02", 2), ("gpu1", 700), ("gpu1", 701), ("a1", 0), ("a2", 0), ("cn02", 2)]
    lines = [
        f"{1800000000 + index}.0,0,{host},{component},9,0,5\n" for index, (host, component) in enumerate(rows)
    ]
    header = "#Time,Time_usec,ProducerName,component_id,job_id,app_id,MemFree\n"
    (tmp_path / "meminfo").write_text(header + "".join(lines))

    result = run_command(
        "doctor", "--node-map", tmp_path / "meminfo", "--node-map", RECORDING_DIRECTORY / "test/csv"
    )

    assert result.returncode == 1
    assert "component id 0, which a[1-2] share" in result.stderr
    (tmp_path / "nodes.csv").write_text(result.stdout)
    (tmp_path / "config.yaml").write_text("nodes: {map: nodes.csv}")
    names = load_config(tmp_path / "config.yaml").build_input_config().node_names
    assert names == {1: "node01", 2: "cn02", 700: "gpu1", 701: "gpu1"}


def test_invalid_options_errors():
    result = run_command("doctor")
    assert (result.returncode, result.stderr.count("\n"), "-c config.yaml" in result.stderr) == (2, 1, True)
    with pytest.raises(UserError, match="ProducerName"):
        write_node_map([RECORDING_DIRECTORY / "test/kafka.jsonl.gz"])


def test_unknown_severity_label_and_port_in_use(site):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        http = {"listen": f"127.0.0.1:{listener.getsockname()[1]}"}
        results = run_doctor_checks(
            site, http=http, incidents={"severity": {"memlek": "info", "MemEater": "info"}}
        )
    assert "Did you mean 'memleak'?" in find_single_message(get_messages(results), "incidents.severity")
    assert find_single_message(get_messages(results, "note"), f"Cannot listen on {http['listen']}")
