"""`train` and `feedback` on a real broker."""

import json
import re

import pytest
import yaml

from stream_explainer.detection.model_bundle import read_models
from stream_explainer.errors import UserError
from stream_explainer.training.feedback import store
from tests.node_factories import SyntheticNode, T, get_training_report, run_command, write_labels
from tests.recording import START, read_capture, write_capture
from tests.services import find_free_port, wait_until

SHIFT_SECONDS = 400 * 86_400  # the broker rejects records from the future


def write_config(site, **sections):
    path = site.directory / "config.yaml"
    path.write_text(yaml.safe_dump(site.build_config(**sections)))
    return path


def generate_records(node):
    for sampler, table in node.build_tables().items():
        for index, second in enumerate(node.seconds):
            values = {
                name: int(column if isinstance(column, int) else column[index])
                for name, column in table.items()
            }
            value = json.dumps({"timestamp": T + second, "host": node.name, "job_id": 7, **values})
            yield {
                "topic": sampler,
                "key": None,
                "partition": second % 4,
                "timestamp_ms": (T + second) * 1000 + 250,
                "value": value,
            }


def test_training_from_topics_matches_capture(site):
    site.send_records(read_capture(0, 400))
    config, directory = write_config(site), site.directory
    run_command("train", "-c", config, "--from", START, "--to", START + 300, "-o", directory / "topics.sem")
    run_command(
        "train",
        write_capture(directory / "capture", read_capture(0, 300)),
        "-c",
        config,
        "-o",
        directory / "file.sem",
    )
    assert (directory / "topics.sem").read_bytes() == (directory / "file.sem").read_bytes()
    assert site.group_id not in str(site.admin.list_groups())
    assert site.fetch_committed_offsets("meminfo") == [None] * 4

    with pytest.raises(UserError, match=r"no record in that time\. The oldest is from 2027-01-02"):
        run_command("train", "-c", config, "--to", START - 60, "-o", directory / "none.sem")
    with pytest.raises(UserError, match=r"Set input\.topics"):
        run_command(
            "train", "-c", write_config(site, input={"topics": "misspelt"}), "-o", directory / "none.sem"
        )
    with pytest.raises(UserError, match="looks like ldms-json"):
        run_command(
            "train",
            "-c",
            write_config(site, input={"format": "telegraf-influx"}),
            "-o",
            directory / "none.sem",
        )


def test_sampled_history_includes_labels(site):
    hogs = [(start - SHIFT_SECONDS, start - SHIFT_SECONDS + 90, 0) for start in (1234, 7777, 11_000)]
    site.send_records(
        list(
            generate_records(
                SyntheticNode(
                    "cn1", seconds=range(-SHIFT_SECONDS, 12_000 - SHIFT_SECONDS), cpu_hogs=tuple(hogs)
                )
            )
        )
    )
    labels = write_labels(
        site.directory / "labels.csv", *(("cn1", start, end, "hog") for start, end, _ in hogs)
    )
    model = site.directory / "model.sem"
    report = get_training_report(
        "-c", write_config(site), "--labels", labels, "--max-records", 4000, "-o", model
    )
    match = re.search(r"History ([\d,]+) of 24,000 records, in \d+ slices", report)
    assert 3000 < int(match[1].replace(",", "")) <= 4000
    assert re.search(r" hog (9|1[0-2]) 1.00 1.00", report)
    assert read_models(model)[0].classes == ("healthy", "hog", "unknown")


def test_feedback_finds_open_and_resolved_incidents(site):
    site.send_records(read_capture(0, 360))  # a leak, and then a CPU hog that is still running
    site.start_daemon()
    events = wait_until(
        lambda: len({event["incident"] for event in site.read_events()}) == 2 and site.read_events(),
        "incidents",
    )
    ids = list(dict.fromkeys(event["incident"] for event in events))

    def submit_feedback():
        run_command("feedback", *ids, "--false-alarm", "-c", write_config(site))
        feedback = [
            store.read_feedback_file(site.directory / "feedback" / f"{name}.feedback") for name in ids
        ]
        return feedback[1][0].end_us / 1e6 > START + 345 and feedback  # once the daemon has stored its state

    for (record, blocks), fault in zip(
        wait_until(submit_feedback, "the open incident's state"), (95, 280), strict=True
    ):
        assert (record.node, record.label) == ("node01", "healthy")
        assert abs(record.start_us / 1e6 - START - fault) < 45
        assert len(blocks) == 7
        assert {len(rows) for rows in blocks} == {(record.end_us - record.start_us) // 10**6 + 1}


def test_missing_broker_is_reported(tmp_path):
    (tmp_path / "config.yaml").write_text(f"kafka: {{bootstrap_servers: '127.0.0.1:{find_free_port()}'}}")
    with pytest.raises(UserError, match=r"Cannot read from Kafka at 127\.0\.0\.1"):
        run_command("train", "-c", tmp_path / "config.yaml", "-o", tmp_path / "model.sem")
    with pytest.raises(UserError, match="Name telemetry files, or give -c"):
        run_command("train", "-o", tmp_path / "model.sem")
