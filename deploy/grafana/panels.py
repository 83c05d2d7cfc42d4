"""Builders for the dashboards' panel types. `width` and `height` are in Grafana's grid units."""

from typing import Any

from grafana_foundation_sdk.builders import (
    bargauge,
    common,
    dashboard,
    prometheus,
    stat,
    statetimeline,
    table,
    timeseries,
)
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models.dashboard import (
    DataTransformerConfig,
    DynamicConfigValue,
    FieldColorModeId,
    Threshold,
    ThresholdsMode,
)
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

PROMETHEUS = options.DataSourceRef(type_val="prometheus", uid="${datasource}")


def _build_query(expression: str, ref_id: str = "A") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(PROMETHEUS).ref_id(ref_id).expr(expression)


def _configure_panel(panel: Any, title: str, description: str, width: int, height: int) -> Any:
    return panel.title(title).description(description).datasource(PROMETHEUS).span(width).height(height)


def _build_fixed_colour(colour: str) -> dashboard.FieldColor:
    return dashboard.FieldColor().mode(FieldColorModeId.FIXED).fixed_color(colour)


def build_colour_override(name: str) -> list[DynamicConfigValue]:
    """Return a field override that sets the fixed colour `name`."""
    return [DynamicConfigValue("color", _build_fixed_colour(name).build())]


def build_stat_panel(
    title: str, description: str, expression: str, colours: dict[float | None, str], unit: str = "none"
) -> Any:
    """Return one number from `expression`. `colours` maps thresholds to colours, ascending from None."""
    steps = [Threshold(value=value, color=name) for value, name in colours.items()]
    return (
        _configure_panel(stat.Panel(), title, description, 4, 4)
        .with_target(_build_query(expression).instant())
        .unit(unit)
        .no_value("no data")
        .graph_mode(options.BigValueGraphMode.NONE)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .color_scheme(dashboard.FieldColor().mode(FieldColorModeId.THRESHOLDS))
        .thresholds(dashboard.ThresholdsConfig().mode(ThresholdsMode.ABSOLUTE).steps(steps))
    )


def build_timeseries_panel(
    title: str, description: str, series: dict[str, str], unit: str = "short", width: int = 12
) -> Any:
    """Return a line chart. `series` maps each legend format to its query."""
    panel = _configure_panel(timeseries.Panel(), title, description, width, 8).unit(unit).line_width(2)
    for ref_id, (legend, expression) in zip("ABCD", series.items(), strict=False):
        panel.with_target(_build_query(expression, ref_id).legend_format(legend).range())
    legend_below = common.VizLegendOptions().show_legend(True).placement(options.LegendPlacement.BOTTOM)
    return panel.legend(legend_below.display_mode(options.LegendDisplayMode.LIST))


def build_state_timeline(title: str, description: str, series: dict[str, str], height: int) -> Any:
    """Return a timeline with one row per series. `series` maps each legend format to its query.

    A row is filled while its series exists: orange for `unknown`, blue for `silent`, and otherwise red.
    """
    panel = _configure_panel(statetimeline.Panel(), title, description, 24, height)
    for ref_id, (legend, expression) in zip("ABCD", series.items(), strict=False):
        panel.with_target(_build_query(expression, ref_id).legend_format(legend).range())
    return (
        panel.color_scheme(_build_fixed_colour("red"))
        .override_by_regexp("/(^| )unknown$/", build_colour_override("orange"))
        .override_by_regexp("/(^| )silent$/", build_colour_override("blue"))
        .merge_values(True)
        .show_value(options.VisibilityMode.NEVER)
        .fill_opacity(80)
        .legend(common.VizLegendOptions().show_legend(False))
    )


def build_bar_gauge(title: str, description: str, legend: str, expression: str, width: int) -> Any:
    """Return horizontal bars for the instant query `expression`, named by the format `legend`."""
    return (
        _configure_panel(bargauge.Panel(), title, description, width, 10)
        .with_target(_build_query(expression).legend_format(legend).instant())
        .orientation(options.VizOrientation.HORIZONTAL)
        .display_mode(options.BarGaugeDisplayMode.BASIC)
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .color_scheme(_build_fixed_colour("red"))
        .min(0)
        .decimals(0)
        .no_value("None")
    )


def build_table_panel(
    title: str, description: str, expression: str, columns: dict[str, str], width: int, height: int = 10
) -> Any:
    """Return a table of `expression`. `columns` maps each label, and `Value`, to its heading."""
    layout = {
        "excludeByName": {name: True for name in ("Time", "Value") if name not in columns},
        "indexByName": {name: index for index, name in enumerate(columns)},
        "renameByName": columns,
    }
    return (
        _configure_panel(table.Panel(), title, description, width, height)
        .with_target(_build_query(expression).instant().format(PromQueryFormat.TABLE))
        .with_transformation(DataTransformerConfig(id_val="organize", options=layout))
        .filterable(True)
    )
