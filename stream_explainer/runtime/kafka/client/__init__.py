"""Kafka clients, and queries on topics and offsets."""
