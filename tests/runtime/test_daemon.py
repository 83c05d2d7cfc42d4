"""The installed daemon, as a process, on a real broker."""

import signal
import time

from tests.recording import (
    CAPTURE,
    copy_as_node,
    merge_by_timestamp,
    read_capture,
    replay_events,
    write_capture,
)
from tests.services import wait_until


def test_live_events_and_gauges_match_replay(site, recording_model):
    expected = replay_events(recording_model, CAPTURE)
    daemon = site.start_daemon().wait_until_ready()
    assert daemon.get_response("/healthz").status_code == 200

    site.send_records(read_capture(last=170))
    opened = site.wait_for_events(1)[0]
    assert daemon.scrape_samples("anomaly") == [
        ({"node": "node01", "label": "memleak", "job_id": "4119"}, opened["probability"])
    ]
    top_metric = opened["explanation"]["metrics"][0]
    series = {"node": "node01", "metric": top_metric["name"], "rank": "1"}
    assert daemon.sum_metric("metric_gain", **series) == top_metric["gain"]
    assert daemon.sum_metric("metric_observed", **series) == top_metric["contrast"]["observed"]
    assert daemon.sum_metric("metric_healthy", **series) == top_metric["contrast"]["healthy"]

    site.send_records(read_capture(first=170))
    assert site.wait_for_events(len(expected)) == expected
    for name in ("anomaly", "metric_gain", "metric_observed", "metric_healthy"):
        assert daemon.scrape_samples(name) == []
    assert daemon.sum_metric("rejected_total") == 0
    assert daemon.stop() == 0
    assert daemon.read_log_entries()[-1]["message"] == "Stopped"


def test_backlog_with_invalid_messages_matches_replay(site, recording_model, tmp_path):
    records = merge_by_timestamp(read_capture(last=500), copy_as_node(read_capture(last=500), 2))
    expected = replay_events(recording_model, write_capture(tmp_path / "capture", records))
    invalid = {
        "not_json": '{"timestamp":18',
        "not_text": b"\xff\xfe\x00",
        "no_node": '{"timestamp":1798881200}',
    }
    invalid_records = [records[2000] | {"value": value} for value in [*invalid.values(), b""]]
    site.send_records(merge_by_timestamp(records, invalid_records))

    daemon = site.start_daemon()
    assert site.wait_for_events(len(expected)) == expected
    rejected = {labels["reason"]: count for labels, count in daemon.scrape_samples("rejected_total") if count}
    assert rejected == dict.fromkeys([*invalid, "empty"], 1)


def test_incident_survives_sigkill_and_sigterm(site, recording_model, tmp_path):
    expected = replay_events(recording_model, write_capture(tmp_path / "capture", read_capture(last=500)))
    site.send_records(read_capture(last=140))
    daemon = site.start_daemon()
    wait_until(lambda: daemon.sum_metric("windows_total", result="anomalous"), "the first anomalous window")
    daemon.stop(signal.SIGKILL)

    site.send_records(read_capture(140, 200))
    daemon = site.start_daemon()
    site.wait_for_events(1)
    assert daemon.stop() == 0
    record_count = len(site.read_records(site.output_topic))

    daemon = site.start_daemon()
    wait_until(lambda: daemon.sum_metric("anomaly", label="memleak"), "the open incident to be restored")
    site.send_records(read_capture(200, 500))
    assert site.wait_for_events(len(expected)) == expected
    assert len(site.read_records(site.output_topic)) - record_count == len(expected) - 1, (
        "a clean stop repeats nothing"
    )


def test_burst_at_start_drops_no_rows(site, recording_model, tmp_path):
    records = read_capture(last=500)
    expected = replay_events(recording_model, write_capture(tmp_path / "capture", records))
    is_delayed = {record["topic"]: record["topic"].startswith(("meminfo", "vmstat")) for record in records}
    site.create_topics(is_delayed)
    site.send_records([record for record in records if not is_delayed[record["topic"]]])
    daemon = site.start_daemon(time={"lateness_seconds": 30})
    wait_until(lambda: daemon.sum_metric("lag_messages") or daemon.sum_metric("messages_total"), "a fetch")
    time.sleep(1)
    site.send_records([record for record in records if is_delayed[record["topic"]]])
    wait_until(lambda: daemon.sum_metric("messages_total") == len(records), "the burst to be read")
    assert daemon.sum_metric("rejected_total") == 0
    assert site.wait_for_events(len(expected)) == expected


def test_commits_advance_past_silent_node(site):
    records = merge_by_timestamp(read_capture(), copy_as_node(read_capture(last=60), 2))
    site.send_records(records)
    daemon = site.start_daemon()
    wait_until(lambda: daemon.sum_metric("messages_total") == len(records), "the backlog to be read")
    assert daemon.stop() == 0
    assert [event["label"] for event in site.read_events() if event["node"] == "node02"] == ["silent"]
    assert sum(site.fetch_committed_offsets("meminfo")) > len(read_capture()) / 7 + 60 - 120

    daemon = site.start_daemon().wait_until_ready()
    wait_until(
        lambda: daemon.sum_metric("messages_total") and not daemon.sum_metric("lag_messages"), "the replay"
    )
    assert daemon.sum_metric("messages_total") < 7 * 120
    assert daemon.sum_metric("nodes_silent") == 1


def test_standby_takes_over(site, recording_model, tmp_path):
    expected = replay_events(recording_model, write_capture(tmp_path / "capture", read_capture(last=500)))
    site.send_records(read_capture(last=170))
    first = site.start_daemon()
    site.wait_for_events(1)
    second = site.start_daemon().wait_until_ready()
    first.wait_until_ready()
    assert (first.sum_metric("owner"), second.sum_metric("owner")) == (1, 0)
    assert second.sum_metric("messages_total") == 0

    first.stop(signal.SIGKILL)
    site.send_records(read_capture(170, 500))
    assert site.wait_for_events(len(expected)) == expected


def test_latest_applies_only_to_first_start(site):
    site.send_records(read_capture(last=100))
    daemon = site.start_daemon(input={"start": "latest"}).wait_until_ready()
    daemon.stop(signal.SIGKILL)
    site.send_records(read_capture(100, 130))
    daemon = site.start_daemon(input={"start": "latest"})
    wait_until(
        lambda: daemon.sum_metric("messages_total") == len(read_capture(100, 130)), "what was sent in between"
    )


def test_dry_run_reads_samplers_and_writes_nothing(site):
    site.send_records(read_capture(last=170))
    daemon = site.start_daemon("--dry-run", input={"topics": []})
    wait_until(lambda: daemon.sum_metric("anomaly", label="memleak"), "the incident")
    assert daemon.stop() == 0
    assert not [
        topic for topic in site.admin.list_topics() if topic.startswith((site.output_topic, site.group_id))
    ]
    assert site.fetch_committed_offsets("meminfo") == [None] * 4


def test_stopped_feed_opens_silent_incident(site):
    site.send_records(read_capture(last=70))
    site.start_daemon(time={"silence_seconds": 4, "lateness_seconds": 1})
    [event] = site.wait_for_events(1)
    assert (event["label"], event["state"], event["severity"]) == ("silent", "opened", "warning")
