"""The doctor's checks of the input when there is no model, on a real broker."""

import json
import time

from tests.recording import merge_by_timestamp
from tests.runtime.doctor.feed_factories import (
    build_recent_records,
    find_single_message,
    get_messages,
    run_doctor_checks,
)


def build_slow_records(interval_seconds, count):
    """Return `count` rows of node 1 with no job id, of which the last is half an interval old."""
    seconds = [int(time.time() - (index + 0.5) * interval_seconds) for index in reversed(range(count))]
    return [
        {
            "topic": "pdu",
            "partition": 0,
            "key": None,
            "timestamp_ms": 1000 * second,
            "value": json.dumps({"timestamp": second, "component_id": 1, "alpha": second % 7, "beta": 3}),
        }
        for second in seconds
    ]


def test_reports_schemas_exclusions_and_jobs(site):
    fast_records = merge_by_timestamp(build_recent_records(1), build_recent_records(2))
    site.send_records(merge_by_timestamp(fast_records, build_slow_records(300, 8)))
    results = run_doctor_checks(site, model=None, metrics={"exclude": ["Dirty"]})
    assert get_messages(results) == []
    messages = get_messages(results, "ok")
    assert find_single_message(messages, "every 1 s, in windows of 45 s", "meminfo", "with a role")
    assert find_single_message(messages, "2 metrics every 300 s", "from pdu", "with a role: 0")
    assert find_single_message(messages, "Excluded 1 metric", "Dirty::meminfo")
    assert find_single_message(messages, "The rows carry job ids", "2 of 2 nodes")


def test_slow_feed_without_roles_or_job_ids(site):
    site.send_records(build_slow_records(300, 30))
    results = run_doctor_checks(site, model=None, time={}, incidents={"severity": {"memleak": "info"}})
    [problem] = get_messages(results)
    assert "incidents.severity has 'memleak'" in problem
    notes = get_messages(results, "note")
    assert find_single_message(notes, "no role", "alpha::pdu", "metrics.definitions")
    assert find_single_message(notes, "No row has a job id,", "input.fields.job")


def test_shared_id_and_message_limit(site):
    site.send_records(
        merge_by_timestamp(*(build_recent_records(7, skew_seconds=skew) for skew in (0, 0.002)))
    )
    results = run_doctor_checks(site, max_messages=200, model=None)
    assert find_single_message(get_messages(results), "More than one machine sends as node07,")
    assert find_single_message(get_messages(results, "note"), "Raise --messages")
