"""Feature extraction from windows."""
