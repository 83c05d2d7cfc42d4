"""Text events through the installed daemon, on a real broker."""

import json
import shutil
import signal

import pytest

from stream_explainer import train_text_model
from tests.recording import START, copy_as_node, merge_by_timestamp, read_capture, run_command
from tests.services import wait_until

MARKUP = "<img src=x onerror=alert(1)> \x1b[2J node01 is out of memory"


def build_text_record(second, text):
    timestamp_ms = 1000 * (START + second)
    return {
        "topic": "alerts",
        "partition": second % 2,
        "key": None,
        "timestamp_ms": timestamp_ms,
        "value": text,
    }


@pytest.fixture
def text_config(site, text_model_path, tmp_path):
    model = str(shutil.copy(text_model_path, tmp_path))
    output_topic = f"explained-{site.suffix}"
    return {
        "topic": site.get_topic_name("alerts"),
        "model": model,
        "output_topic": output_topic,
        "start": "earliest",
    }


def read_text_events(site, text_config):
    exists = text_config["output_topic"] in site.admin.list_topics()
    return (
        [json.loads(record.value) for record in site.read_records(text_config["output_topic"])]
        if exists
        else []
    )


def test_text_joins_incident_across_restart_and_shards(site, text_config):
    def build_keyed_records(first, last):
        rows = [copy_as_node(read_capture(first, last), node) for node in (1, 2)]
        return [row | {"key": str(node), "partition": node} for node in (1, 2) for row in rows[node - 1]]

    early_texts = [
        build_text_record(1, MARKUP),
        build_text_record(2, '{"host": "node02.hpc", "text": "low disk space"}'),
    ]
    site.send_records(
        merge_by_timestamp(
            build_keyed_records(0, 110), early_texts, [build_text_record(3, "node010 link down")]
        )
    )
    daemon = site.start_daemon(texts=text_config, input={"keyed": True})
    wait_until(
        lambda: daemon.sum_metric("texts_total") == 3 and daemon.sum_metric("windows_total") >= 8,
        "the backlog",
    )
    assert daemon.sum_metric("texts_total", label="memory") == 1
    assert daemon.stop() == 0

    site.send_records(
        merge_by_timestamp(build_keyed_records(110, 260), [build_text_record(170, "node01 is swapping")])
    )
    daemon = site.start_daemon(texts=text_config, input={"keyed": True})

    def read_resolved_events():
        return [event for event in site.read_events() if event["state"] == "resolved"]

    wait_until(lambda: len(read_resolved_events()) == 2, "both incidents to end")
    first_event, second_event = read_resolved_events()
    assert [text["text"] for text in first_event["texts"]] == [MARKUP, "node01 is swapping"]
    assert [text["pertinent_positives"] for text in second_event["texts"]] == [["disk", "space"]]
    assert [event["state"] for event in site.read_events() if event["reason"] == "text"] == ["updated"] * 3
    wait_until(lambda: len(read_text_events(site, text_config)) >= 4, "the text events")
    assert (
        len({event["id"] for event in read_text_events(site, text_config)})
        == len(read_text_events(site, text_config))
        == 4
    )

    page = wait_until(
        lambda: (
            "swapping" in (body := daemon.get_response(f"/incidents/{first_event['incident']}").text) and body
        ),
        "the page",
    )
    assert "&lt;img src=x" in page and "<img src=x" not in page and "<mark>memory</mark>" in page


def test_text_only_daemon_survives_kill_and_reloads_model(site, text_config):
    site.send_records(
        [build_text_record(1, "low disk space"), build_text_record(2, "zebra"), build_text_record(3, b"\xff")]
    )
    daemon = site.start_daemon(texts=text_config, model=None, input=None)
    wait_until(lambda: daemon.sum_metric("rejected_total", reason="not_text"), "the bad text")
    wait_until(lambda: daemon.sum_metric("texts_without_evidence_total") == 1, "the unknown text")
    daemon.stop(signal.SIGKILL)

    daemon = site.start_daemon(texts=text_config, model=None, input=None).wait_until_ready()
    wait_until(lambda: len({event["id"] for event in read_text_events(site, text_config)}) == 2, "both texts")
    # Until they are committed, the restarted daemon may read the texts again, and with the new model.
    wait_until(
        lambda: sum(filter(None, site.fetch_committed_offsets("alerts"))) == 3, "a commit of all texts"
    )
    train_text_model(["zebra", "oak"], ["animal", "tree"]).save(text_config["model"])
    wait_until(lambda: daemon.sum_metric("model_reloads_total"), "the new model")
    site.send_records([build_text_record(4, "a zebra")])
    wait_until(lambda: daemon.sum_metric("texts_total", label="animal") == 1, "the new class")
    assert daemon.stop() == 0
    labels = {event["text"]: event["label"] for event in read_text_events(site, text_config)}
    assert labels == {"low disk space": "disk", "zebra": None, "a zebra": "animal"}

    result = run_command("doctor", "-c", daemon.config_path)
    assert result.returncode == 0 and f"read from {text_config['topic']}" in result.stdout
