import pytest

from stream_explainer.incidents.summary_formatting import SeriesSummary, compare_series
from stream_explainer.telemetry.catalog.lookup import get_metric_unit


@pytest.mark.parametrize(
    ("metric", "kind", "value", "expected"),
    [
        ("MemFree::meminfo", "gauge", 24_130_256, "23 GiB"),
        ("HugePages_Free::meminfo", "gauge", 12, "12 pages"),
        ("tx_bytes#lo::procnetdev2", "counter", 1.25e8, "119 MiB/s"),
        ("sect_written.rate#vda::procdiskstats", "gauge", 4096, "2 MiB/s"),
        ("user::procstat", "counter", 1930, "19.3 cores"),
        ("per_core_idle.min::procstat", "counter", 2.5, "2.5% of a core"),
        ("pgfault::vmstat", "counter", 48_200, "48k faults/s"),
        ("load1min::loadavg", "gauge", 0.037, "0.037"),
        ("level::tank", "gauge", 0, "0"),
        ("watts::power", "gauge", 0, "0 W"),
    ],
)
def test_format_value_scales_units(metric, kind, value, expected):
    assert get_metric_unit(metric, kind).format_value(value) == expected


@pytest.mark.parametrize(
    ("kind", "observed", "healthy", "expected"),
    [
        ("gauge", (900, 130, 10), (100, 1, 0), ("slope", "rising by 10/s", "steady")),
        ("counter", (900, 130, 10), (100, 1, 0), ("level", "900/s", "100/s")),
        ("gauge", (900, 40, 0.2), (100, 1, 0), ("level", "900", "100")),
        ("gauge", (102, 40, 0), (100, 0.1, 0), ("spread", "swinging by ±40", "steady")),
        ("gauge", (1.2341e9, 0, 0), (1.2348e9, 0, 0), ("level", "1.234G", "1.235G")),
    ],
)
def test_compare_series_selects_statistic(kind, observed, healthy, expected):
    difference = compare_series(
        SeriesSummary(*observed), SeriesSummary(*healthy), get_metric_unit("x::y", kind), 45
    )
    assert (difference.contrast.statistic, difference.observed, difference.healthy) == expected
