"""Resampling of rows onto a fixed time grid, and window extraction."""
