"""Builders of recent input for the doctor, and accessors for its results."""

import json
import time

import yaml

from stream_explainer.runtime.config import load_config
from stream_explainer.runtime.doctor.check_runner import CheckRunner
from tests.recording import START, copy_as_node, read_capture
from tests.services import find_free_port

FEED_SECONDS = 70


def build_recent_records(
    node=1, age_seconds=0, skew_seconds=0.0, record_filter=lambda record: True, transform_row=lambda row: row
):
    """Return a healthy node's records that end `age_seconds` ago, with its clock ahead by `skew_seconds`."""
    shift_seconds = int(time.time()) - START - FEED_SECONDS - age_seconds
    records = []
    for record in filter(record_filter, copy_as_node(read_capture(last=FEED_SECONDS), node)):
        row = json.loads(record["value"])
        row["timestamp"] += shift_seconds + skew_seconds
        timestamp_ms = record["timestamp_ms"] + 1000 * shift_seconds
        records.append(record | {"value": json.dumps(transform_row(row)), "timestamp_ms": timestamp_ms})
    return records


def write_config(site, **sections):
    """Write the config of `site`, overridden by `sections`, and return its path."""
    path = site.directory / "config.yaml"
    # The long node timeout keeps a slow test run from being reported as a stopped feed.
    defaults = {"time": {"silence_seconds": 600}, "http": {"listen": f"127.0.0.1:{find_free_port()}"}}
    path.write_text(yaml.safe_dump(site.build_config(**defaults | sections)))
    return path


def run_doctor_checks(site, max_messages=100_000, **sections):
    """Return the results of all checks on the config of `site`, overridden by `sections`."""
    return list(CheckRunner(load_config(write_config(site, **sections)), max_messages).run_checks())


def get_messages(results, level="problem"):
    """Return the text, fix and commands of each of `results` at `level`. All but "ok" must have a fix."""
    selected = [result for result in results if result.level == level]
    assert level == "ok" or all(result.fix for result in selected)
    return [" ".join([result.text, result.fix, *result.commands]).strip() for result in selected]


def find_single_message(messages, *substrings):
    """Return the only one of `messages` that contains all of `substrings`."""
    [match] = [message for message in messages if all(substring in message for substring in substrings)]
    return match
