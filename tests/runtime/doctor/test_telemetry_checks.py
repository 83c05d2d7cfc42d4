"""The doctor's checks of sampled input, on a real broker."""

from tests.recording import merge_by_timestamp, run_command
from tests.runtime.doctor.feed_factories import (
    build_recent_records,
    find_single_message,
    get_messages,
    run_doctor_checks,
    write_config,
)
from tests.services import find_free_port


def test_valid_deployment_passes_without_side_effects(site):
    site.send_records(merge_by_timestamp(build_recent_records(1), build_recent_records(2)))
    topics = set(site.admin.list_topics())

    result = run_command("doctor", "-c", write_config(site))

    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "No problems."), result.stdout
    assert "from 2 nodes" in result.stdout
    assert "Latest predictions: 2 healthy." in result.stdout
    assert set(site.admin.list_topics()) - {"__consumer_offsets"} == topics - {"__consumer_offsets"}
    assert site.group_id not in [group["group_id"] for group in site.admin.list_groups()]


def test_shared_component_id(site):
    site.send_records(
        merge_by_timestamp(
            *(build_recent_records(node, skew_seconds=skew) for node in (0, 7) for skew in (0, 0.002)),
            build_recent_records(1),
        )
    )
    problems = get_messages(run_doctor_checks(site))
    assert "component_id=N" in find_single_message(problems, "component id 0")
    assert find_single_message(problems, "More than one machine sends as node07,")
    assert len(problems) == 2


def test_duplicate_rows_and_unmapped_ids(site):
    site.send_records(merge_by_timestamp(*[build_recent_records(1)] * 2))
    results = run_doctor_checks(site, nodes={"template": "{component_id}"})
    assert get_messages(results) == []
    assert "--node-map" in find_single_message(get_messages(results, "note"), "1 node by component id: 1.")


def test_absent_sampler_slow_sampler_and_clock_skew(site):
    def downsample_meminfo(record):
        return "meminfo" not in record["topic"] or record["timestamp_ms"] // 1000 % 5 == 0

    records_without_meminfo = build_recent_records(
        2, record_filter=lambda record: "meminfo" not in record["topic"]
    )
    site.send_records(
        merge_by_timestamp(
            build_recent_records(1),
            records_without_meminfo,
            build_recent_records(3, record_filter=downsample_meminfo),
            build_recent_records(4, skew_seconds=30),
            build_recent_records(5, skew_seconds=-40),
        )
    )
    problems = get_messages(run_doctor_checks(site))
    assert find_single_message(problems, "needs meminfo, but node02 sent none")
    assert find_single_message(problems, "meminfo arrives every 5 s", "node03", "interval=1000000")
    assert find_single_message(problems, "node04 are dated up to 30 s ahead", "chrony")
    assert find_single_message(problems, "node05 are dated up to 40 s behind")
    assert len(problems) == 4


def test_missing_metrics_gaps_and_unrouted_nodes(site):
    def rename_loopback(row):
        return row | {"netdev_list.name": "lo0"} if row.get("netdev_list.name") == "lo" else row

    records_with_gaps = build_recent_records(
        3, record_filter=lambda record: record["timestamp_ms"] // 1000 % 20 < 10
    )
    site.send_records(
        merge_by_timestamp(
            build_recent_records(1),
            build_recent_records(2, transform_row=rename_loopback),
            records_with_gaps,
            build_recent_records(11),
        )
    )
    results = run_doctor_checks(site, model=[{"path": str(site.model_path), "nodes": "node0*"}])
    assert find_single_message(get_messages(results), "#lo::procnetdev2", "which node02 did not send")
    assert find_single_message(get_messages(results), "No model matches node11.")
    assert find_single_message(get_messages(results, "note"), "No complete window came from node03")
    assert len(get_messages(results)) == 2


def test_rejected_messages_are_escaped_and_reported(site):
    records = build_recent_records(1)
    malformed_records = [record | {"value": b"\x1b[2Jmem,host=a free=1"} for record in records[-40:]]
    site.send_records(
        merge_by_timestamp(
            records,
            malformed_records,
            build_recent_records(2, skew_seconds=86_400),
            [records[-1] | {"value": "[]"}],
        )
    )

    result = run_command("doctor", "-c", write_config(site))

    lines = result.stdout.splitlines()
    assert (result.returncode, lines[-1]) == (1, "2 problems to fix."), result.stdout
    assert find_single_message(lines, "problem", "40 of", "(not_json)", r"\x1b[2Jmem,host=a")
    assert find_single_message(lines, "problem", "(future)")
    assert find_single_message(lines, "note", "(not_a_row)")
    assert "\x1b" not in result.stdout


def test_absent_empty_stale_and_future_input(site):
    assert find_single_message(
        get_messages(run_doctor_checks(site)), "No topic matches", site.suffix, "strgp_add"
    )
    site.create_topics(["meminfo"])
    assert find_single_message(get_messages(run_doctor_checks(site)), "topics are empty")
    site.send_records(build_recent_records(age_seconds=1800))
    [problem] = get_messages(run_doctor_checks(site))
    assert "newest record is 30 min old" in problem
    site.send_records(build_recent_records(age_seconds=-1800)[-7:])
    assert find_single_message(
        get_messages(run_doctor_checks(site)), "dated 30 min ahead of this machine's clock"
    )


def test_unsubscribed_topics(site):
    def rename_meminfo_topic(record):
        return record | {"topic": "memory"} if "meminfo" in record["topic"] else record

    gpu_record = {"topic": "gpu", "value": '{"timestamp": 1798881113, "component_id": 1, "watts": 300}'}
    records = [*map(rename_meminfo_topic, build_recent_records())]
    site.send_records([*records, records[-1] | gpu_record, records[-1] | {"topic": "chat", "value": "hello"}])
    configured_input = {"topics": f"(?!memory|gpu|chat)[a-z0-9]+_{site.suffix}"}

    results = run_doctor_checks(site, input=configured_input)

    suggested_input = {"topics": site.get_topic_name("memory"), "sampler": "meminfo"}
    assert find_single_message(
        get_messages(results),
        "does not read it",
        "{{topics: {topics}, sampler: {sampler}}}".format(**suggested_input),
    )
    assert "chat" not in find_single_message(
        get_messages(results, "note"), f"Not read: {site.get_topic_name('gpu')}"
    )
    assert get_messages(run_doctor_checks(site, input=[configured_input, suggested_input])) == []


def test_format_mismatch_and_unavailable_registry(site):
    last_record = build_recent_records()[-1]
    site.send_records([last_record | {"topic": "meminfo", "value": b"\0\0\0\0\1\2\3"}] * 30)
    [problem] = get_messages(run_doctor_checks(site))
    assert "ldms-avro" in problem
    registry = {"url": f"http://127.0.0.1:{find_free_port()}"}
    [problem] = get_messages(run_doctor_checks(site, input={"format": "ldms-avro"}, schema_registry=registry))
    assert "Check the schema_registry section" in problem


def test_message_limit_truncates_sample(site):
    site.send_records(
        merge_by_timestamp(
            build_recent_records(1),
            build_recent_records(2, record_filter=lambda record: "meminfo" not in record["topic"]),
        )
    )
    results = run_doctor_checks(site, max_messages=200)
    assert int(find_single_message(get_messages(results, "ok"), "rows from 2 nodes").split()[0]) <= 200
    assert find_single_message(get_messages(results, "note"), "truncated the sample", "--messages")
    assert find_single_message(get_messages(results), "needs meminfo, but node02")


def test_mostly_anomalous_predictions_give_note(site):
    def inflate_network_counters(row):
        counters = ("netdev_list.rx_bytes", "netdev_list.tx_bytes")
        return row | {name: round(row["timestamp"]) % 10**6 * 10**8 for name in counters if name in row}

    site.send_records(build_recent_records(transform_row=inflate_network_counters))
    assert find_single_message(
        get_messages(run_doctor_checks(site), "note"), "classifies most nodes as anomalous", "recent history"
    )
