"""Bounded sampling of a telemetry history."""
