"""The page from the installed commands: daemons on a real broker, a replay and the demo."""

import json
import subprocess
import time
from contextlib import closing

import httpx
import pytest
from kafka import KafkaProducer

from stream_explainer.cli.demo import run_demo
from stream_explainer.errors import UserError
from stream_explainer.incidents.events import encode_event
from stream_explainer.incidents.state import NodeState, OpenAnomaly
from stream_explainer.runtime.config import KafkaConfig
from stream_explainer.runtime.kafka.client.factory import ClientFactory
from stream_explainer.runtime.kafka.event_consumer import EventConsumer
from stream_explainer.web.incident_cache import IncidentCache, PageConfig
from stream_explainer.web.incident_routes import build_page_routes
from stream_explainer.web.incident_views import render_incident_page
from stream_explainer.web.server import HttpServer
from tests.recording import CAPTURE, read_capture, run_command
from tests.services import find_free_port, wait_until
from tests.services.deployment import COMMAND
from tests.web.event_factories import START_TIME, build_opened_event, build_resolved_event


def fetch_resolved_flags(daemon):
    """Return whether each listed incident is resolved, by id. Empty until the topic has been read."""
    response = daemon.get_response("/incidents.json")
    listing = response.json() if response.status_code == 200 else {"notice": "not up"}
    return {} if listing["notice"] else {row[0]: bool(row[6]) for row in listing["rows"]}


def test_owner_and_standby_rebuild_page_from_topic(site):
    expired_ms = round(time.time() - 8 * 86_400) * 1000
    state_topic = f"{site.group_id}-state"
    site.admin.create_topics(
        {site.output_topic: {}, state_topic: {"num_partitions": 1}}, wait_for_metadata=True
    )
    with closing(KafkaProducer(bootstrap_servers=site.address)) as producer:
        for event in (
            build_opened_event("old"),
            build_resolved_event(build_opened_event("old")),
            build_opened_event("still_open"),
        ):
            producer.send(site.output_topic, encode_event(event), partition=0, timestamp_ms=expired_ms)
        producer.send(
            state_topic,
            encode_event(NodeState(anomaly=OpenAnomaly(build_opened_event("still_open"), START_TIME))),
            b"cn01",
        )
        malformed_values = [
            None,
            b"",
            b"\xff",
            b"{}",
            b'{"x":' + b"[" * 9000,
            encode_event(build_opened_event("a/b")),
        ]
        recent = build_opened_event("recent")
        for value in [*malformed_values, *map(encode_event, [recent, build_resolved_event(recent), recent])]:
            producer.send(site.output_topic, value, b"cn01")
    site.send_records(read_capture(last=170))
    owner = site.start_daemon()
    [leak] = wait_until(lambda: fetch_resolved_flags(owner).keys() - {"still_open", "recent"}, "the leak")
    assert fetch_resolved_flags(owner) == {"still_open": False, "recent": True, leak: False}

    standby = site.start_daemon().wait_until_ready()
    wait_until(
        lambda: fetch_resolved_flags(standby) == fetch_resolved_flags(owner),
        "the standby to rebuild the page",
    )
    site.send_records(read_capture(170, 270))
    wait_until(lambda: fetch_resolved_flags(standby)[leak], "the standby to see the end")
    page = standby.get_response(f"/incidents/{leak}")
    assert "memleak on node01 (job 4119)" in page.text
    assert page.headers["Content-Security-Policy"].startswith("default-src 'none'")
    assert "unsafe" not in page.headers["Content-Security-Policy"]
    assert standby.get_response("/incidents/old").status_code == 404
    assert standby.sum_metric("owner") == 0


def test_dry_run_lists_incidents(site):
    site.send_records(read_capture(last=170))
    daemon = site.start_daemon("--dry-run")
    [leak] = wait_until(lambda: fetch_resolved_flags(daemon), "the leak")
    assert "memleak" in daemon.get_response(f"/incidents/{leak}").text


def test_unreadable_topic_shows_notice(broker):
    cache = IncidentCache(PageConfig())
    with closing(
        EventConsumer(ClientFactory(KafkaConfig(bootstrap_servers=broker)), "absent", "absent-state", cache)
    ):
        wait_until(
            lambda: "Cannot read the topic absent" in render_incident_page(cache, "a")[0], "the notice"
        )


def test_listing_is_gzip_compressed():
    cache = IncidentCache(PageConfig())
    cache.publish_events([build_opened_event(f"{index:024x}", f"cn{index:03d}") for index in range(500)])
    with HttpServer(("127.0.0.1", 0), build_page_routes(cache)) as server:
        url = f"http://127.0.0.1:{server.server_port}/incidents.json"
        compressed, uncompressed = (
            httpx.get(url, headers={"Accept-Encoding": encoding}, trust_env=False)
            for encoding in ("br, gzip", "identity")
        )
    assert compressed.content == uncompressed.content
    assert (
        4 * compressed.num_bytes_downloaded < uncompressed.num_bytes_downloaded == len(uncompressed.content)
    )


@pytest.mark.parametrize("path", ["/absent", "/incidents/a/b"])
def test_unknown_path_is_not_found(path):
    with HttpServer(("127.0.0.1", 0), build_page_routes(IncidentCache(PageConfig()))) as server:
        response = httpx.get(f"http://127.0.0.1:{server.server_port}{path}", trust_env=False)
    assert (response.status_code, response.text) == (404, "not found\n")


def test_report_embeds_all_incidents(model_path, tmp_path):
    result = run_command(
        "replay", CAPTURE, "--model", model_path, "--json", "--report", tmp_path / "out.html"
    )
    incidents = {json.loads(line)["incident"] for line in result.stdout.splitlines()}
    page = (tmp_path / "out.html").read_text()
    assert len(incidents) == page.count('<script type="text/html"') > 0
    assert all(f'id="incidents/{incident}"' in page for incident in incidents)


@pytest.mark.parametrize("name", ["absent/out.html", "meminfo.csv"])
def test_invalid_report_path_fails_early(tmp_path, capsys, name):
    with pytest.raises(UserError, match="in an existing directory"):
        run_demo(tmp_path / name, None)
    assert capsys.readouterr() == ("", "")


def test_demo_serves_page_and_metrics(tmp_path):
    address, log_path = f"127.0.0.1:{find_free_port()}", tmp_path / "demo.log"
    options = "--serve", "--listen", address, "--report", tmp_path / "demo.html"
    with log_path.open("w") as output:
        process = subprocess.Popen([COMMAND, "demo", *options], stdout=output, stderr=output)
    try:
        wait_until(lambda: address in log_path.read_text() or process.poll() is not None, "the demo")
        with httpx.Client(base_url=f"http://{address}", trust_env=False) as client:
            assert "memleak" in client.get("/").text
            assert 'stream_explainer_events_total{state="opened"} 0' not in client.get("/metrics").text
            assert "stream_explainer_messages_total 8442" in client.get("/metrics").text
    finally:
        process.terminate()
    assert process.wait(30) == 0
    assert "memleak" in (tmp_path / "demo.html").read_text()
