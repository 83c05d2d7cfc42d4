"""Kafka as the source of telemetry, the state store and the group coordinator."""
