"""Decoding of telemetry messages and files into rows, and resampling of rows into windows."""
