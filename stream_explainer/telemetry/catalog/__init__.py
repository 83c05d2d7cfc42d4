"""The metric catalog: the kind, unit, role and device that a metric name implies. See docs/catalog.md."""
