"""Schema inference from a live stream, for running without a model. See docs/catalog.md."""
