# Self-monitoring alerts. Every site needs these: a daemon cannot report its own absence.
# They expect the scrape job to be called stream-explainer. Where one Prometheus watches several
# deployments, give each one's targets a `cluster` label.
groups:
  - name: stream-explainer-daemon
    rules:
      # Only an active daemon exports nodes_seen. A standby and `rekey` do not.
      - alert: StreamExplainerNotJudging
        expr: |
          (group by (cluster) (up{job="stream-explainer"}) or group(absent(up{job="stream-explainer"})))
          unless on (cluster) (stream_explainer_ready == 1 and stream_explainer_nodes_seen)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No daemon is classifying the cluster
          description: None is both ready and reading input, so no fault will be noticed. /readyz says why.

      - alert: StreamExplainerUnavailable
        expr: group by (cluster, instance) (up{job="stream-explainer"} == 0 or stream_explainer_ready == 0)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The daemon at {{ $labels.instance }} is down or not ready
          description: Read its log and /readyz, or run `stream-explainer doctor`.

      # With no model, model_info names the reference detector.
      # A daemon that only explains texts has no model_info, and expects no nodes.
      - alert: StreamExplainerFeedStopped
        expr: sum by (cluster) (stream_explainer_nodes_seen) == 0 and on (cluster) stream_explainer_model_info
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No node is sending telemetry
          description: Check the LDMS aggregators, and that the daemon reads the topics that they write.

      - alert: StreamExplainerLagging
        expr: max by (cluster) (timestamp(stream_explainer_clock_timestamp_seconds) - stream_explainer_clock_timestamp_seconds) > 120
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Predictions are {{ $value | humanizeDuration }} behind the feed
          description: Alerts come late, and short incidents do not page. Check the daemon's CPU use, the broker and the clocks.

      - alert: StreamExplainerLagging
        expr: max by (cluster) (timestamp(stream_explainer_clock_timestamp_seconds) - stream_explainer_clock_timestamp_seconds) > 120
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: Predictions are {{ $value | humanizeDuration }} behind the feed
          description: The daemon has not caught up in half an hour.

      - alert: StreamExplainerNodesUnjudged
        expr: sum by (cluster, reason) (stream_explainer_nodes_unjudged) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nodes that send but cannot be classified: {{ $value }} ({{ $labels.reason }})"
          description: A fault on them will not be noticed. The daemon's log names some.

      - alert: StreamExplainerNodesLackMetrics
        expr: sum by (cluster) (stream_explainer_nodes_lacking_metrics) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Nodes without metrics that detection needs: {{ $value }}"
          description: >-
            Enable the sampler. If you use a model, you can instead train one for these nodes. Most often missing:
            {{- range printf "topk(5, sum by (metric) (stream_explainer_metric_missing_nodes{cluster=%q}))" $labels.cluster | query | sortByLabel "metric" }}
            {{ .Labels.metric }} ({{ .Value }}){{ end }}

      # Duplicates lose no data. Node and buffer limits exclude entire nodes, so any rate above 0 fires.
      - alert: StreamExplainerInputRejected
        expr: |
          max by (cluster, reason) (
            rate(stream_explainer_rejected_total{reason!="duplicate"}[5m])
            / ignoring (reason) group_left () (rate(stream_explainer_messages_total[5m]) > 0)
          ) > 0.01
          or
          max by (cluster, reason) (
            rate(stream_explainer_rejected_total{reason=~"too_many_nodes|buffer_full"}[5m])
            / ignoring (reason) group_left () (rate(stream_explainer_messages_total[5m]) > 0)
          ) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the input is rejected as {{ $labels.reason }}"
          description: Run `stream-explainer doctor` for the cause and the fix.

      - alert: StreamExplainerMessagesLost
        expr: sum by (cluster) (increase(stream_explainer_lost_messages_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The broker deleted messages before they were read
          description: That time was never classified. Raise the retention of the input topics.

      - alert: StreamExplainerSinkFailing
        expr: sum by (cluster, sink) (increase(stream_explainer_sink_failures_total[3m])) > 0
        for: 5m
        labels:
          severity: '{{ if match "^(alertmanager|.*_topic)$" $labels.sink }}critical{{ else }}warning{{ end }}'
        annotations:
          summary: Writes to {{ $labels.sink }} keep failing
          description: The daemon retries, and its log has the error.

      - alert: StreamExplainerReloadFailed
        expr: max by (cluster) (stream_explainer_model_reload_failed) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The model file cannot be loaded
          description: The daemon goes on with the previous model, but will not start again until the file is replaced.
