"""Kafka as a source of batches."""
