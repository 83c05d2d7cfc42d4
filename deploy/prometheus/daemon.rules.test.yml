# promtool test rules daemon.rules.test.yml
# Each alert ignores a transient condition, fires on a persistent one, and resolves.
rule_files: [daemon.rules.yml]
evaluation_interval: 1m

tests:
  - name: a failover is quiet, and the loss of both daemons pages once
    interval: 1m
    input_series:
      - {series: 'up{job="stream-explainer", instance="a"}', values: 1x4 0x24 1x10}
      - {series: 'up{job="stream-explainer", instance="b"}', values: 1x19 0x9 1x10}
      - {series: 'stream_explainer_nodes_seen{job="stream-explainer", instance="a"}', values: 1x4 stale _x24 1x10}
      - {series: 'stream_explainer_ready{job="stream-explainer", instance="a"}', values: 1x4 stale _x24 1x10}
      - {series: 'stream_explainer_nodes_seen{job="stream-explainer", instance="b"}', values: _x7 1x12 stale}
      - {series: 'stream_explainer_ready{job="stream-explainer", instance="b"}', values: 1x19 stale _x9 1x10}
    alert_rule_test:
      - {eval_time: 7m, alertname: StreamExplainerUnavailable}
      - {eval_time: 12m, alertname: StreamExplainerNotJudging}
      - eval_time: 12m
        alertname: StreamExplainerUnavailable
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: The daemon at a is down or not ready
              description: Read its log and /readyz, or run `stream-explainer doctor`.
      - eval_time: 26m
        alertname: StreamExplainerNotJudging
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: &not_classifying
              summary: No daemon is classifying the cluster
              description: None is both ready and reading input, so no fault will be noticed. /readyz says why.
      - {eval_time: 31m, alertname: StreamExplainerNotJudging}
      - {eval_time: 31m, alertname: StreamExplainerUnavailable}

  - name: a daemon that is not ready classifies nothing, whatever `rekey` and another cluster do
    interval: 1m
    input_series:
      - {series: 'up{job="stream-explainer", instance="a", cluster="one"}', values: 1x10}
      - {series: 'stream_explainer_nodes_seen{job="stream-explainer", instance="a", cluster="one"}', values: 1x10}
      - {series: 'stream_explainer_ready{job="stream-explainer", instance="a", cluster="one"}', values: 0x10}
      - {series: 'stream_explainer_ready{job="stream-explainer", instance="rekey", cluster="one"}', values: 1x10}
      - {series: 'up{job="stream-explainer", instance="b", cluster="two"}', values: 1x10}
      - {series: 'stream_explainer_nodes_seen{job="stream-explainer", instance="b", cluster="two"}', values: 1x10}
      - {series: 'stream_explainer_ready{job="stream-explainer", instance="b", cluster="two"}', values: 1x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: StreamExplainerNotJudging
        exp_alerts: [{exp_labels: {severity: critical, cluster: one}, exp_annotations: *not_classifying}]

  - name: no target at all
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    alert_rule_test:
      - eval_time: 6m
        alertname: StreamExplainerNotJudging
        exp_alerts: [{exp_labels: {severity: critical}, exp_annotations: *not_classifying}]

  - name: the feed has stopped only when no daemon sees a node
    interval: 1m
    input_series:
      - {series: 'stream_explainer_nodes_seen{instance="texts", cluster="desk"}', values: 0x25}
      - {series: 'stream_explainer_model_info{instance="a"}', values: 1x25}
      - {series: 'stream_explainer_nodes_seen{instance="a"}', values: 0x25}
      - {series: 'stream_explainer_nodes_seen{instance="b"}', values: 500x9 0x9 500x5}
    alert_rule_test:
      - {eval_time: 12m, alertname: StreamExplainerFeedStopped}
      - eval_time: 13m
        alertname: StreamExplainerFeedStopped
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No node is sending telemetry
              description: Check the LDMS aggregators, and that the daemon reads the topics that they write.
      - {eval_time: 20m, alertname: StreamExplainerFeedStopped}

  - name: the slowest daemon's lag warns, and pages if it lasts
    interval: 1m
    input_series:
      - {series: 'stream_explainer_clock_timestamp_seconds{instance="a"}', values: 0+60x9 300+60x39 3000+60x5}
      - {series: 'stream_explainer_clock_timestamp_seconds{instance="b"}', values: 0+60x55}
    alert_rule_test:
      - {eval_time: 14m, alertname: StreamExplainerLagging}
      - eval_time: 15m
        alertname: StreamExplainerLagging
        exp_alerts:
          - &lag_warning
            exp_labels: {severity: warning}
            exp_annotations:
              summary: Predictions are 5m 0s behind the feed
              description: Alerts come late, and short incidents do not page. Check the daemon's CPU use, the broker and the clocks.
      - eval_time: 40m
        alertname: StreamExplainerLagging
        exp_alerts:
          - *lag_warning
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: Predictions are 5m 0s behind the feed
              description: The daemon has not caught up in half an hour.
      - {eval_time: 50m, alertname: StreamExplainerLagging}

  - name: nodes that are not classified, or only in part, are counted over all daemons
    interval: 1m
    input_series:
      - {series: 'stream_explainer_nodes_unjudged{instance="a", reason="no_model"}', values: 2x14 0x5}
      - {series: 'stream_explainer_nodes_unjudged{instance="b", reason="no_model"}', values: 3x14 0x5}
      - {series: 'stream_explainer_nodes_unjudged{instance="a", reason="incomplete"}', values: 9x3 0x16}
      - {series: 'stream_explainer_nodes_lacking_metrics{instance="a"}', values: 4x14 0x5}
      - {series: 'stream_explainer_metric_missing_nodes{instance="a", metric="pgfault::vmstat"}', values: 4x14}
      - {series: 'stream_explainer_metric_missing_nodes{instance="a", metric="MemFree::meminfo"}', values: 1x14}
    alert_rule_test:
      - {eval_time: 9m, alertname: StreamExplainerNodesUnjudged}
      - {eval_time: 9m, alertname: StreamExplainerNodesLackMetrics}
      - eval_time: 10m
        alertname: StreamExplainerNodesUnjudged
        exp_alerts:
          - exp_labels: {severity: warning, reason: no_model}
            exp_annotations:
              summary: "Nodes that send but cannot be classified: 5 (no_model)"
              description: A fault on them will not be noticed. The daemon's log names some.
      - eval_time: 10m
        alertname: StreamExplainerNodesLackMetrics
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "Nodes without metrics that detection needs: 4"
              description: >-
                Enable the sampler. If you use a model, you can instead train one for these nodes.
                Most often missing: MemFree::meminfo (1) pgfault::vmstat (4)
      - {eval_time: 15m, alertname: StreamExplainerNodesUnjudged}
      - {eval_time: 15m, alertname: StreamExplainerNodesLackMetrics}

  - name: rejections matter above 1%, at a limit always, and as repeats never
    interval: 1m
    input_series:
      - {series: 'stream_explainer_messages_total{instance="a"}', values: 0+10000x30}
      - {series: 'stream_explainer_rejected_total{instance="a", reason="not_json"}', values: 0+500x20 10000x9}
      - {series: 'stream_explainer_rejected_total{instance="a", reason="too_many_nodes"}', values: 0+10x20 200x9}
      - {series: 'stream_explainer_rejected_total{instance="a", reason="late"}', values: 0+50x30}
      - {series: 'stream_explainer_rejected_total{instance="a", reason="duplicate"}', values: 0+5000x30}
    alert_rule_test:
      - {eval_time: 9m, alertname: StreamExplainerInputRejected}
      - eval_time: 15m
        alertname: StreamExplainerInputRejected
        exp_alerts:
          - exp_labels: {severity: warning, reason: not_json}
            exp_annotations:
              summary: 5% of the input is rejected as not_json
              description: Run `stream-explainer doctor` for the cause and the fix.
          - exp_labels: {severity: warning, reason: too_many_nodes}
            exp_annotations:
              summary: 0.1% of the input is rejected as too_many_nodes
              description: Run `stream-explainer doctor` for the cause and the fix.
      - {eval_time: 26m, alertname: StreamExplainerInputRejected}

  - name: lost messages
    interval: 1m
    input_series:
      - {series: 'stream_explainer_lost_messages_total{instance="a"}', values: 0x4 70x20}
    alert_rule_test:
      - {eval_time: 4m, alertname: StreamExplainerMessagesLost}
      - eval_time: 5m
        alertname: StreamExplainerMessagesLost
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The broker deleted messages before they were read
              description: That time was never classified. Raise the retention of the input topics.
      - {eval_time: 21m, alertname: StreamExplainerMessagesLost}

  - name: a failing sink pages only if alerts or events are at stake, and one failure is quiet
    interval: 1m
    input_series:
      - {series: 'stream_explainer_sink_failures_total{instance="a", sink="alertmanager"}', values: 0+12x10 120x9}
      - {series: 'stream_explainer_sink_failures_total{instance="a", sink="grafana"}', values: 0+12x10 120x9}
      - {series: 'stream_explainer_sink_failures_total{instance="a", sink="output_topic"}', values: 0 1x19}
    alert_rule_test:
      - {eval_time: 5m, alertname: StreamExplainerSinkFailing}
      - eval_time: 6m
        alertname: StreamExplainerSinkFailing
        exp_alerts:
          - exp_labels: {severity: critical, sink: alertmanager}
            exp_annotations:
              summary: Writes to alertmanager keep failing
              description: The daemon retries, and its log has the error.
          - exp_labels: {severity: warning, sink: grafana}
            exp_annotations:
              summary: Writes to grafana keep failing
              description: The daemon retries, and its log has the error.
      - {eval_time: 14m, alertname: StreamExplainerSinkFailing}

  - name: a broken model file is one alert for all daemons
    interval: 1m
    input_series:
      - {series: 'stream_explainer_model_reload_failed{instance="a"}', values: 0 1x9 0x3}
      - {series: 'stream_explainer_model_reload_failed{instance="b"}', values: 0 1x9 0x3}
    alert_rule_test:
      - {eval_time: 5m, alertname: StreamExplainerReloadFailed}
      - eval_time: 6m
        alertname: StreamExplainerReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The model file cannot be loaded
              description: The daemon goes on with the previous model, but will not start again until the file is replaced.
      - {eval_time: 11m, alertname: StreamExplainerReloadFailed}
