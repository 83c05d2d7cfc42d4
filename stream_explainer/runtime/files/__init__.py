"""Files as a source: tables and Kafka captures."""
