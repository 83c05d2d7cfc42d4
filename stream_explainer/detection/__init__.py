"""Features and detectors."""
