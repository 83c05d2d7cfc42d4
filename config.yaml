# Only the broker is required. docs/configuration.md lists every setting.
# Paths are relative to this file.

# Without a model, each node is compared with its job's other nodes and with its own past.
# model: model.sem # written by `stream-explainer train`

kafka:
  bootstrap_servers: localhost:9092
  group_id: stream-explainer

input:
  start: latest # where the group's very first start begins
  # By default the topics are those named after a known sampler, or the model's, with any hash suffix.
  # topics: ["meminfo_.*", "vmstat_.*", "procstat_.*"]

# LDMS's Kafka rows carry a component id but no host name.
# nodes:
#   template: "node{component_id:02d}"

output:
  topic: explained-anomalies

http:
  listen: 127.0.0.1:9464 # /metrics, /healthz, /readyz and the incident page
  # external_url: https://explainer.example.org

# alertmanager:
#   urls: [http://localhost:9093] # every replica

# grafana: # one annotation per incident
#   url: http://localhost:3000
#   token: {env: GRAFANA_TOKEN}
