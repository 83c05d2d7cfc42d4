"""Parsers for CSV, Parquet and Kafka capture files."""
