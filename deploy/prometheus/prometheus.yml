# The Compose stack's Prometheus. A site copies the job and the rule file into its own.
global:
  evaluation_interval: 15s

rule_files:
  - daemon.rules.yml
  # - incidents.rules.yml # only if the daemon has no `alertmanager` section

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["alertmanager:9093"]

scrape_configs:
  - job_name: stream-explainer
    scrape_interval: 15s # the hop between windows
    honor_labels: true # or a target's own `node`, as Kubernetes sites add it, displaces the faulty node's
    static_configs:
      - targets: ["explainer:9464"] # every daemon, standbys included
