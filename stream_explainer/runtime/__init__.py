"""Configuration, sources and the daemon."""
