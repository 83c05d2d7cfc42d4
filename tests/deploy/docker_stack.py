"""`make test-docker`: build the image, start the Compose stack and follow its first fault to every output."""

import contextlib
import subprocess

import httpx
import pytest

from tests.deploy import metrics_fixture
from tests.services import ROOT, wait_until
from tests.services.kafka import is_docker_available
from tests.services.monitoring import DEPLOY

COMPOSE_COMMAND = [
    "docker",
    "compose",
    "--project-name",
    "stream-explainer-test",
    "-f",
    DEPLOY / "compose/compose.yaml",
]
DAEMON_URL, PROMETHEUS_URL, ALERTMANAGER_URL, GRAFANA_URL = (
    f"http://127.0.0.1:{port}" for port in (9464, 9090, 9093, 3000)
)

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module", autouse=True)
def stack():
    if not is_docker_available():
        pytest.exit("make test-docker needs a running Docker engine.", returncode=2)
    try:
        subprocess.run([*COMPOSE_COMMAND, "build"], check=True)
        subprocess.run([*COMPOSE_COMMAND, "up", "--detach"], check=True)
        yield
    finally:
        subprocess.run([*COMPOSE_COMMAND, "logs", "--tail", "30"])
        subprocess.run([*COMPOSE_COMMAND, "down", "--volumes"])


def run_in_container(*command):
    exec_command = [*COMPOSE_COMMAND, "exec", "-T", "explainer", *command]
    return subprocess.run(exec_command, capture_output=True, text=True, check=True)


def wait_for_json(url, extract=lambda body: body, **parameters):
    """Poll the JSON at `url` until `extract` returns a truthy value from it, and return that value."""

    def fetch_json():
        with contextlib.suppress(httpx.HTTPError):
            return extract(httpx.get(url, params=parameters, trust_env=False).raise_for_status().json())

    return wait_until(fetch_json, url, timeout_seconds=400)


def test_leak_alert_links_to_page():
    def select_three_node_alerts(alerts):
        return [alert for alert in alerts if alert["annotations"].get("hosts") == "node[01-03]"]

    alert, *_ = wait_for_json(
        f"{ALERTMANAGER_URL}/api/v2/alerts", select_three_node_alerts, filter='fault="memleak"'
    )
    assert "healthy" in alert["annotations"]["description"]
    assert "memleak" in httpx.get(alert["generatorURL"], trust_env=False).text


def test_grafana_dashboards_data_and_regions():
    for dashboard in metrics_fixture.load_dashboards():
        wait_for_json(f"{GRAFANA_URL}/api/dashboards/uid/{dashboard['uid']}")
    query = f"{GRAFANA_URL}/api/datasources/proxy/uid/prometheus/api/v1/query"
    wait_for_json(query, lambda body: body["data"]["result"], query="stream_explainer_nodes_seen == 6")

    def select_ended_regions(regions):
        return any("ended after" in region["text"] for region in regions) and regions

    [region] = wait_for_json(
        f"{GRAFANA_URL}/api/annotations", select_ended_regions, tags=["node:node01", "fault:memleak"]
    )
    assert region["timeEnd"] - region["time"] >= 60_000


def test_prometheus_loads_rules():
    assert wait_for_json(f"{PROMETHEUS_URL}/api/v1/rules")["data"]["groups"]


def test_daemon_is_ready_and_not_root():
    assert httpx.get(f"{DAEMON_URL}/readyz", trust_env=False).is_success
    assert run_in_container("id", "-u").stdout.strip() == "10001"


def test_image_has_lz4_but_no_compiler():
    script = "import sys, lz4.frame; print(*sys.version_info[:2], sep='.')"
    assert run_in_container("python", "-c", script).stdout == (ROOT / ".python-version").read_text()
    assert run_in_container("sh", "-c", "command -v cc || command -v gcc || echo none").stdout == "none\n"
