"""The choice between counter and gauge. No message states it, so it follows from names and readings."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from stream_explainer.telemetry.catalog.lookup import MetricCatalog, load_catalog
from stream_explainer.telemetry.schema import MetricKind

MIN_CHANGE_COUNT = 10
"""The number of increases or decreases from which a metric's readings determine its kind."""


def has_frequent_decreases(increase_count: int, decrease_count: int) -> bool:
    """Return whether a series decreases too often for its decreases to be counter resets."""
    return decrease_count >= MIN_CHANGE_COUNT and decrease_count * 4 >= increase_count


def infer_metric_kind(
    metric: str,
    increase_count: int,
    decrease_count: int,
    overrides: Mapping[str, MetricKind],
    catalog: MetricCatalog | None = None,
) -> MetricKind:
    """Return the kind of `metric`, given how often its successive readings increased and decreased.

    The config takes precedence: `overrides` (its `kinds` section), then the site's definitions in `catalog`.

    >>> infer_metric_kind("nr_dirtied::vmstat", 0, 0, {}), infer_metric_kind("level::tank", 40, 38, {})
    ('counter', 'gauge')
    """
    catalog = catalog or load_catalog()
    for pattern, kind in overrides.items():
        if pattern == metric or fnmatchcase(metric, pattern):
            return kind
    if configured_kind := catalog.get_configured_kind(metric):
        return configured_kind
    # A counter decreases only when it is reset, whatever its name: an aggregator may send its differences.
    if has_frequent_decreases(increase_count, decrease_count):
        return "gauge"
    if catalog_kind := catalog.describe_metric(metric).kind:
        return "counter" if catalog_kind == "counter" else "gauge"
    is_monotonic = increase_count >= MIN_CHANGE_COUNT and decrease_count * 100 <= increase_count
    return "counter" if is_monotonic else "gauge"
