"""Event outputs: Kafka topics, Alertmanager, Grafana annotations and Prometheus gauges."""
