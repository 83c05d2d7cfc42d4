"""Model training from a telemetry history, labels and feedback."""
