"""The deployment files, checked by the validators that run without Docker, Grafana or ldmsd."""

import gzip
import json
import os
import re
import shutil
import subprocess

import pytest
import yaml

from deploy.compose import feed
from deploy.grafana import generate
from stream_explainer.detection.model import Model
from stream_explainer.runtime.config import load_config
from tests.deploy import metrics_fixture
from tests.recording import RECORDING_DIRECTORY, replay_events, write_capture
from tests.services import ROOT
from tests.services.deployment import COMMAND
from tests.services.monitoring import DEPLOY, run_tool

RULE_PATHS = sorted(DEPLOY.glob("prometheus/*.rules.yml"))


def run_checked_command(*command, **options):
    """Run `command`, assert exit status 0, and return its stdout and stderr."""
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.mark.parametrize("path", RULE_PATHS, ids=lambda path: path.name)
def test_every_rule_fires_and_resolves(path):
    tests_path = path.with_suffix(".test.yml")
    run_tool("promtool", "check", "rules", "--lint-fatal", path)
    run_tool("promtool", "test", "rules", tests_path)

    manual = (ROOT / "docs/alerts.md").read_text()
    cases = [case["alert_rule_test"] for case in yaml.safe_load(tests_path.read_text())["tests"]]
    for name in re.findall(r"- alert: (\w+)", path.read_text()):
        state_sequences = [
            "".join("F" if "exp_alerts" in step else "q" for step in case if step["alertname"] == name)
            for case in cases
        ]
        assert any(re.fullmatch("q+F+q+", sequence) for sequence in state_sequences), name
        assert f"`{name}`" in manual


def test_monitoring_configs_are_valid():
    run_tool("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")
    routing = DEPLOY / "alertmanager/alertmanager.yml"
    run_tool("amtool", "check-config", routing)
    for severity, receiver in {"critical": "pager", "warning": "tickets", "info": "nobody"}.items():
        selected_receiver = run_tool(
            "amtool", "config", "routes", "test", f"--config.file={routing}", f"severity={severity}"
        )
        assert selected_receiver.strip() == receiver


def test_example_receivers_are_valid(tmp_path):
    text = (DEPLOY / "alertmanager/alertmanager.yml").read_text()
    (tmp_path / "alertmanager.yml").write_text(text.replace("\n    # ", "\n    "))
    assert "slack_configs" in yaml.safe_load((tmp_path / "alertmanager.yml").read_text())["receivers"][1]
    run_tool("amtool", "check-config", tmp_path / "alertmanager.yml")


def test_dashboards_match_generator():
    assert {
        path: path.read_text() for path in generate.OUTPUT_DIRECTORY.iterdir()
    } == generate.render_dashboards(), "make dashboards"


def test_panel_layout_and_variables():
    for dashboard in metrics_fixture.load_dashboards():
        cells = [
            (x, y)
            for position in (panel["gridPos"] for panel in dashboard["panels"])
            for x in range(position["x"], position["x"] + position["w"])
            for y in range(position["y"], position["y"] + position["h"])
        ]
        assert len(cells) == len(set(cells))
        assert max(cells)[0] == 23
        used = set(re.findall(r"\$\{?([a-z]\w*)", json.dumps(dashboard)))
        assert used == {variable["name"] for variable in dashboard["templating"]["list"]}


def test_timeline_shows_incident_shorter_than_step(tmp_path):
    query = next(
        query for title, query in metrics_fixture.list_panel_queries() if title == "Nodes by diagnosis"
    )
    series = {"series": 'stream_explainer_anomaly{node="n1", label="memleak"}', "values": "_ _ 1 1 stale"}
    step = {"expr": query.replace("[15s]", "[10m]"), "eval_time": "10m"}
    step["exp_samples"] = [{"labels": '{node="n1", label="memleak"}', "value": 1}]
    case = {"interval": "15s", "input_series": [series], "promql_expr_test": [step]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump({"tests": [case]}))
    run_tool("promtool", "test", "rules", tmp_path / "test.yml")


def test_compose_schema_and_mounts():
    path = DEPLOY / "compose/compose.yaml"
    run_checked_command(
        COMMAND.with_name("check-jsonschema"), "--builtin-schema", "vendor.compose-spec", path
    )
    services = yaml.safe_load(path.read_text())["services"]
    mounts = dict(
        mount.split(":")[1::-1] for service in services.values() for mount in service.get("volumes", ())
    )
    assert all((path.parent / source).exists() for source in mounts.values() if source.startswith("."))
    assert all(
        port.startswith("127.0.0.1:") for service in services.values() for port in service.get("ports", ())
    )
    [provider] = yaml.safe_load(next(DEPLOY.glob("grafana/provisioning/dashboards/*")).read_text())[
        "providers"
    ]
    assert (
        path.parent / mounts[provider["options"]["path"]]
    ).resolve() == generate.OUTPUT_DIRECTORY.resolve()


def test_compose_model_detects_feed_faults(tmp_path):
    path = f"{COMMAND.parent}{os.pathsep}{os.environ['PATH']}"
    run_checked_command(
        "sh", DEPLOY / "compose/train.sh", tmp_path / "model.sem", env=os.environ | {"PATH": path}
    )
    recording, start = feed.load_recording(), 1_800_000_000
    records = [
        {"topic": topic, "timestamp_ms": (start + elapsed) * 1000 + 250, "value": value.decode()}
        for elapsed in range(300)  # node06 wraps around to the start of the recording
        for topic, value in feed.generate_messages(recording, start, elapsed)
    ]
    input_config = load_config(DEPLOY / "compose/config.yaml").build_input_config()
    events = replay_events(
        Model.load(tmp_path / "model.sem"),
        write_capture(tmp_path / "feed", records),
        input_config=input_config,
    )
    leaks = [event for event in events if (event["state"], event["label"]) == ("opened", "memleak")]
    assert [event["node"] for event in leaks][:3] == ["node01", "node02", "node03"]
    assert len({(event["job_id"], event["started"]) for event in leaks[:3]}) == 1
    assert {event["node"] for event in events if event["state"] == "resolved"} == {
        f"node0{index}" for index in range(1, 7)
    }


def test_dockerfile_compiles_only_in_build_stage():
    _, build_stage, final_stage = (DEPLOY / "Dockerfile").read_text().split("\nFROM ")
    image = f"python:{(ROOT / '.python-version').read_text().strip()}-slim"
    assert build_stage.startswith(f"{image} AS build\n")
    assert final_stage.startswith(f"{image}\n")
    assert re.search(r"(?s)apt-get install [^\n]*\bgcc libc6-dev\b.*pip install", build_stage)
    assert not re.search(r"apt-get|pip install", final_stage)
    assert re.findall(r"(?m)^COPY .*", final_stage) == [
        "COPY --from=build /opt/stream-explainer /opt/stream-explainer"
    ]


@pytest.mark.parametrize("name", ["base", "group"])
def test_kubernetes_manifests_are_valid(name, tmp_path):
    directory = DEPLOY / "kubernetes" / name
    manifest = directory / yaml.safe_load((directory / "kustomization.yaml").read_text())["resources"][-1]
    objects = list(yaml.safe_load_all(manifest.read_text()))
    assert run_checked_command(COMMAND.with_name("kubernetes-validate"), "--strict", manifest).count(
        "passed"
    ) == len(objects)
    config, pod = load_config(directory / "config.yaml"), objects[0]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    assert bool(config.rekey) == (name == "group")
    assert container["ports"][0]["containerPort"] == config.http.address[1]
    assert config.uses_live_references
    (tmp_path / "config.yaml").write_text(
        (directory / "config.yaml").read_text().replace("# model:", "model:")
    )
    [model] = load_config(tmp_path / "config.yaml").model
    assert str(model.path.parent) in [mount["mountPath"] for mount in container["volumeMounts"]]
    assert f"\nUSER {pod['securityContext']['runAsUser']}\n" in (DEPLOY / "Dockerfile").read_text()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
@pytest.mark.parametrize("name", ["stream-explainer.service", "stream-explainer-rekey.service"])
def test_systemd_unit_is_valid_and_hardened(tmp_path, name):
    parts = [DEPLOY / "systemd/stream-explainer.service", *DEPLOY.glob(f"systemd/{name}.d/*")]
    text = "".join(part.read_text() for part in parts)
    (tmp_path / name).write_text(text.replace("/opt/stream-explainer/bin", str(COMMAND.parent)))
    assert name not in run_checked_command("systemd-analyze", "verify", tmp_path / name)
    run_checked_command("systemd-analyze", "security", "--offline=true", "--threshold=15", tmp_path / name)


def test_ldmsd_config_stores_required_samplers(recording_model):
    sampler, aggregator = (
        (DEPLOY / "ldmsd" / name).read_text() for name in ("sampler.conf", "aggregator.conf")
    )
    sampled = set(re.findall(r"^config .*schema=(\w+) .*component_id=", sampler, re.MULTILINE))
    assert sampled == set(re.findall(r"^start name=(\w+)", sampler, re.MULTILINE))
    assert sampled == set(re.findall(r"plugin=store_kafka schema=(\w+)", aggregator))
    history = re.findall(r"plugin=store_csv schema=(\w+) container=csv decomposition=", aggregator)
    assert sampled == set(history), "without a decomposition, nodes with other metrics are not stored"
    assert sampled >= set(recording_model.schema.samplers)
    for name in re.findall(r"/etc/ldms/(\S+)", aggregator):
        assert json.loads((DEPLOY / "ldmsd" / name).read_text())
    decomposition = json.loads((DEPLOY / "ldmsd/decomposition.json").read_text())
    assert decomposition["indices"], "an ldmsd from before March 2023 crashes without them"


def test_aggregator_files_give_node_map_and_same_events(recording_model, tmp_path):
    classic_directory = RECORDING_DIRECTORY / "test/csv"
    for directory in ("csv", "hosts"):
        (tmp_path / directory).mkdir()
    shutil.copy(classic_directory / "loadavg.gz", tmp_path / "hosts")
    for path in classic_directory.iterdir():
        text = gzip.decompress(path.read_bytes()).decode()
        text = text.replace("ProducerName,", "").replace("node01,", "")
        if "netdev_list" in text:
            text = re.sub(r"(?m)^((?:[^,]*,){5})[^,]*,", r"\1", text).replace("netdev_list_", "netdev_list.")
        (tmp_path / "csv" / f"{path.stem}_36fb676.1798881000").write_text(text)
    assert run_checked_command(COMMAND, "doctor", "--node-map", tmp_path / "hosts").startswith(
        "component_id,host\n1,node01\n"
    )
    assert (
        replay_events(recording_model, tmp_path / "csv")
        == replay_events(recording_model, classic_directory)
        != []
    )
