"""Real Kafka, the daemon, real Prometheus and real Alertmanager, with the shipped rules and routing."""

from contextlib import ExitStack

from tests.deploy import metrics_fixture
from tests.recording import CAPTURE, START, merge_by_timestamp, read_capture, replay_events
from tests.services import receivers, wait_until
from tests.services.monitoring import AlertmanagerServer, PrometheusServer
from tests.sinks.event_factories import parse_epoch_seconds


def test_every_fault_fires_and_resolves_once(site, recording_model, tmp_path):
    events = replay_events(recording_model, CAPTURE)
    openings = [event for event in events if event["state"] == "opened"]
    assert [event["severity"] for event in openings] == ["critical"] * 6

    with ExitStack() as stack:
        receiver, rule_receiver, hanging_receiver = (
            stack.enter_context(receivers.WebhookReceiver()) for _ in range(3)
        )
        hanging_receiver.responding.clear()
        grafana = stack.enter_context(receivers.FakeGrafana())
        alertmanager = stack.enter_context(AlertmanagerServer(tmp_path, receiver.url, "1s", "500ms"))
        sent_seconds = metrics_fixture.FIRST_LEAK_OPEN_SECOND
        site.send_records(
            merge_by_timestamp(read_capture(last=sent_seconds), metrics_fixture.build_degraded_node_records())
        )
        daemon = site.start_daemon(
            time=metrics_fixture.TIME_CONFIG,
            alertmanager={"urls": [hanging_receiver.url, alertmanager.url], "silence_wait_seconds": 1},
            grafana={"url": grafana.url, "token": grafana.TOKEN},
        )
        # A site would alert by the sink or by the rules. Here the rules use a second Alertmanager.
        rule_alertmanager = stack.enter_context(AlertmanagerServer(tmp_path, rule_receiver.url))
        prometheus = stack.enter_context(
            PrometheusServer(tmp_path, [daemon], rule_alertmanager, ["incidents.rules.yml"])
        )

        for count, event in enumerate((event for event in events if event["state"] != "updated"), start=1):
            end_seconds = max(parse_epoch_seconds(event["window"]["end"]) - START + 12, sent_seconds)
            site.send_records(read_capture(sent_seconds, end_seconds))
            sent_seconds = end_seconds
            wait_until(lambda count=count: len(receiver.get_webhooks("pager")) >= count, event["summary"])
            if count == 1:
                check_dashboards_and_rules(prometheus, rule_receiver, event)
                assert (
                    wait_until(lambda: receiver.get_chat_messages("tickets"), "the silence")[0][0]
                    == "[FIRING] silent on node04"
                )

        wait_until(lambda: len(receiver.get_chat_messages("pager")) >= 12, "the last notification")
        wait_until(
            lambda: (
                sum("ended after" in region["text"] for region in list(grafana.annotations.values())) == 6
            ),
            "regions",
        )
        assert daemon.sum_metric("sink_failures_total", sink="grafana") == 0
        assert daemon.stop() == 0

    webhooks = receiver.get_webhooks("pager")
    assert [webhook["status"] for webhook in webhooks] == ["firing", "resolved"] * 6
    for index, (webhook, (title, text)) in enumerate(
        zip(webhooks, receiver.get_chat_messages("pager"), strict=True)
    ):
        opening = openings[index // 2]
        assert title == f"[{webhook['status'].upper()}] {opening['label']} on node01"
        [alert] = [alert for alert in webhook["alerts"] if alert["labels"]["incident"] == opening["incident"]]
        assert alert["status"] == webhook["status"]
        assert alert["generatorURL"] == f"{daemon.url}/incidents/{opening['incident']}"
        explained_events = [
            event for event in events if event["incident"] == opening["incident"] and event["explanation"]
        ]
        for content in (text, alert["annotations"]["description"]):
            assert any(
                all(
                    f"{metric['name']}: {metric['summary']}" in content
                    for metric in event["explanation"]["metrics"]
                )
                for event in explained_events
            )
    end_ms_by_incident = {
        event["incident"]: parse_epoch_seconds(event["ended"]) * 1000 for event in events if event["ended"]
    }
    regions = [region for region in grafana.annotations.values() if "anomaly" in region["tags"]]
    assert [(region["time"], region["timeEnd"]) for region in regions] == [
        (parse_epoch_seconds(event["started"]) * 1000, end_ms_by_incident[event["incident"]])
        for event in openings
    ]


def check_dashboards_and_rules(prometheus, rule_receiver, opening):
    queries = list(metrics_fixture.list_panel_queries())
    assert len(queries) > 40
    for title, query in queries:
        wait_until(lambda query=query: prometheus.run_query(query), f"data for the panel {title!r}")
    first_metric = opening["explanation"]["metrics"][0]
    [row] = prometheus.run_query(next(query for _, query in queries if "metric1" in query))
    assert (row["metric"]["node"], row["metric"]["metric1"]) == ("node01", first_metric["name"])
    assert float(row["value"][1]) == opening["probability"]

    [(title, text)] = wait_until(lambda: rule_receiver.get_chat_messages("pager"), "the alert from the rules")
    assert title == "[FIRING] memleak on node01"
    contrast = first_metric["contrast"]
    assert f"{first_metric['name']}: {contrast['statistic']} {contrast['observed']:.6g}" in text
    groups = prometheus.get_json("/api/v1/rules")["data"]["groups"]
    assert not [rule["name"] for group in groups for rule in group["rules"] if rule["health"] == "err"]
