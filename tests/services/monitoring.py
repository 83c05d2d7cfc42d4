"""Prometheus and Alertmanager: those on PATH, otherwise Debian's, unpacked into the cache."""

import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import httpx
import yaml

from tests.services import CACHE, ROOT, find_free_port, wait_until

DEPLOY = ROOT / "deploy"
UNPACKED = CACHE / "monitoring"
_BINARY_NAMES = {
    "prometheus": ["prometheus"],
    "promtool": ["promtool"],
    "alertmanager": ["prometheus-alertmanager", "alertmanager"],
    "amtool": ["amtool"],
}


def _find_binary(name):
    path = os.pathsep.join([os.environ["PATH"], str(UNPACKED / "usr/bin")])
    return next(filter(None, (shutil.which(binary, path=path) for binary in _BINARY_NAMES[name])), None)


def fetch_binaries():
    """Download and unpack the packages. This needs no root, installs nothing and starts nothing."""
    if all(map(_find_binary, _BINARY_NAMES)):
        return
    if not shutil.which("apt-get"):
        raise RuntimeError(f"The tests need these on PATH: {', '.join(_BINARY_NAMES)}.")
    CACHE.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as directory:
        staging = Path(directory)
        (staging / "lists/partial").mkdir(parents=True)
        # The system's package lists may be absent or stale, and only root can update them.
        options = [f"Dir::State::Lists={staging}/lists", f"Dir::Cache={staging}", "APT::Sandbox::User=root"]
        apt = ["apt-get", "-qq", *(f"--option={option}" for option in options)]
        subprocess.run([*apt, "update"], check=True)
        for package in ("prometheus", "prometheus-alertmanager", "promtool"):
            if (
                package != "promtool" or not (staging / "root/usr/bin/promtool").exists()
            ):  # a separate package since Debian 13
                subprocess.run([*apt, "download", package], cwd=staging, check=True)
                subprocess.run(
                    ["dpkg-deb", "-x", *staging.glob(f"{package}_*.deb"), staging / "root"], check=True
                )
        _relocate_templates(staging / "root/usr/bin/prometheus-alertmanager")
        with contextlib.suppress(OSError):  # another worker has already installed it
            (staging / "root").rename(UNPACKED)


def _relocate_templates(binary):
    """Debian's build has the directory of its default templates compiled in. Make that path relative."""
    absolute, relative = b"/usr/share/prometheus/alertmanager", b"usr/share/prometheus//alertmanager"
    binary.write_bytes(binary.read_bytes().replace(absolute, relative))


def get_binary_path(name):
    fetch_binaries()
    return _find_binary(name)


def run_tool(name, *arguments, **options):
    """Run promtool or amtool, which must succeed."""
    result = subprocess.run(
        [get_binary_path(name), *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


class _MonitoringServer:
    """A server process that can be restarted on the same port."""

    def __init__(self, name, directory, config, *options):
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.directory = Path(directory) / f"{name}-{self.port}"
        self.directory.mkdir()
        (self.directory / "config.yml").write_text(yaml.safe_dump(config))
        listen = f"--web.listen-address=127.0.0.1:{self.port}"
        self._command = [get_binary_path(name), "--config.file=config.yml", listen, *options]
        self._client = httpx.Client(base_url=self.url, trust_env=False, timeout=30)

    def start(self):
        log = self.directory / "log"
        with log.open("a") as output:
            self.process = subprocess.Popen(self._command, cwd=self.directory, stdout=output, stderr=output)

        def is_ready():
            assert self.process.poll() is None, log.read_text()
            with contextlib.suppress(httpx.TransportError):
                return self._client.get("/-/ready").is_success

        wait_until(is_ready, self._command[0])

    def stop(self):
        self.process.kill()
        self.process.wait()

    def get_json(self, path, **parameters):
        response = self._client.get(path, params=parameters)
        assert response.is_success, response.text
        return response.json()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()
        self._client.close()


class AlertmanagerServer(_MonitoringServer):
    """The shipped routing and templates, with short timers. Each receiver is a webhook and a chat room."""

    def __init__(self, directory, receiver_url, group_wait="1s", group_interval="1s"):
        config = yaml.safe_load((DEPLOY / "alertmanager/alertmanager.yml").read_text())
        config["global"] = {"resolve_timeout": "1m"}
        config["templates"] = [str(DEPLOY / "alertmanager" / name) for name in config["templates"]]
        for route in (config["route"], *config["route"]["routes"]):
            route |= {"group_wait": group_wait, "group_interval": group_interval}
        for receiver in config["receivers"]:
            texts = {part: f'{{{{ template "stream_explainer.{part}" . }}}}' for part in ("title", "text")}
            address = f"{receiver_url}/{receiver['name']}"
            receiver["webhook_configs"] = [{"url": address}]
            receiver["slack_configs"] = [{"api_url": f"{address}/chat", "send_resolved": True, **texts}]
        super().__init__(
            "alertmanager", directory, config, "--storage.path=data", "--cluster.listen-address="
        )
        (self.directory / "usr").symlink_to(UNPACKED / "usr")

    def get_alerts(self):
        return self.get_json("/api/v2/alerts")


class PrometheusServer(_MonitoringServer):
    """The shipped configuration, scraping `daemons` every second."""

    def __init__(self, directory, daemons, alertmanager, rules=()):
        config = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
        config["global"] = {"evaluation_interval": "1s"}
        config["rule_files"] = [str(DEPLOY / "prometheus" / name) for name in (*config["rule_files"], *rules)]
        targets = _build_targets(*daemons, labels={"node": "the-daemons-own-host"})
        config["scrape_configs"][0] |= {"scrape_interval": "1s", "static_configs": targets}
        config["alerting"]["alertmanagers"][0]["static_configs"] = _build_targets(alertmanager)
        super().__init__("prometheus", directory, config, "--storage.tsdb.path=data")

    def run_query(self, expression):
        return self.get_json("/api/v1/query", query=expression)["data"]["result"]


def _build_targets(*servers, **options):
    return [{"targets": [f"127.0.0.1:{server.port}" for server in servers], **options}]
