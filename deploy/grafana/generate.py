"""The dashboard definitions. `make dashboards` writes their JSON to `OUTPUT_DIRECTORY`."""

import json
import re
from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders import dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import DataSourceRef
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    DashboardLinkType,
    DynamicConfigValue,
    VariableHide,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

from deploy.grafana.panels import (
    PROMETHEUS,
    build_bar_gauge,
    build_colour_override,
    build_stat_panel,
    build_state_timeline,
    build_table_panel,
    build_timeseries_panel,
)
from stream_explainer.sinks.grafana import PRODUCT_TAG
from stream_explainer.sinks.prometheus_gauges import METRIC_PREFIX

OUTPUT_DIRECTORY = Path(__file__).with_name("dashboards")

DEFAULT_SOURCE = VariableOption(
    text="default", value="default"
)  # otherwise Grafana selects the first by name

NO_THRESHOLDS = {None: "text"}
RED_IF_ANY = {None: "green", 1: "red"}
ORANGE_IF_ANY = {None: "green", 1: "orange"}


def expand_query(expression: str) -> str:
    """Expand `@name` and `@name{matchers}` in `expression` to selectors for the selected cluster."""

    def build_selector(match: re.Match[str]) -> str:
        return (
            METRIC_PREFIX + match[1] + "{" + ", ".join(filter(None, ['cluster=~"$cluster"', match[2]])) + "}"
        )

    return re.sub(r"@(\w+)(?:\{(.*?)\})?", build_selector, expression)


def build_presence_query(series: str, *labels: str) -> str:
    """Return a query that is 1, by `labels`, for each step in which `series` has a sample.

    An instant selector would miss most incidents, which are shorter than the steps of a long time range.
    """
    return expand_query(
        f"group by ({', '.join(labels)}) ({series} or present_over_time({series}[$__interval]))"
    )


def build_label_variable(name: str, series: str) -> dashboard.QueryVariable:
    """Return a variable with the values of the label `name` on `series` in the dashboard's time range."""
    return (
        dashboard.QueryVariable(name)
        .datasource(PROMETHEUS)
        .query(f"label_values({series}, {name})")
        .refresh(VariableRefresh.ON_TIME_RANGE_CHANGED)
        .sort(VariableSort.ALPHABETICAL_ASC)
    )


def add_all_option(variable: dashboard.QueryVariable) -> dashboard.QueryVariable:
    """Add the option All to `variable`, as its default."""
    return variable.include_all(True).current(VariableOption(text="All", value="$__all"))


def build_annotation_query(name: str, colour: str, *tags: str) -> dashboard.AnnotationQuery:
    """Return a query for the Grafana sink's annotations that have all of `tags`."""
    target = dashboard.AnnotationTarget().type("tags").tags([PRODUCT_TAG, *tags]).match_any(False).limit(200)
    source = DataSourceRef(type_val="grafana", uid="-- Grafana --")
    return dashboard.AnnotationQuery().name(name).icon_color(colour).datasource(source).target(target)


def build_dashboard(name: str, title: str, panels: list[Any], page: str = "/") -> dashboard.Dashboard:
    """Return a dashboard of `panels` with the common variables, and a link to the incident `page`."""
    built = (
        dashboard.Dashboard(f"stream-explainer: {title}")
        .uid(f"stream-explainer-{name}")
        .tags([PRODUCT_TAG])
        .time("now-1h", "now")
        .refresh("30s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(dashboard.DatasourceVariable("datasource").type("prometheus").current(DEFAULT_SOURCE))
        .with_variable(
            add_all_option(build_label_variable("cluster", f"{METRIC_PREFIX}info")).all_value(".*")
        )
        .with_variable(build_label_variable("url", expand_query("@info")).hide(VariableHide.HIDE_VARIABLE))
        .link(
            dashboard.DashboardLink("Dashboards")
            .type(DashboardLinkType.DASHBOARDS)
            .tags([PRODUCT_TAG])
            .keep_time(True)
            .include_vars(True)
        )
        .link(dashboard.DashboardLink("Incident page").type(DashboardLinkType.LINK).url("${url:raw}" + page))
    )
    for panel_id, panel in enumerate(panels, start=1):
        built.with_panel(panel.id(panel_id))
    return built


def build_overview_dashboard() -> dashboard.Dashboard:
    """Return the dashboard of all open incidents."""
    # Each join adds the metric of one rank. The `or` retains incidents that have no metric of that rank.
    open_incidents = "max by (cluster, node, label, job_id) (@anomaly)"
    joined = open_incidents
    for rank in (1, 2, 3):
        ranked = f'label_replace(@metric_gain{{rank="{rank}"}}, "metric{rank}", "$1", "metric", "(.*)")'
        named = f"topk by (cluster, node) (1, group by (cluster, node, metric{rank}) ({ranked}))"
        padded = f"{named} or on (cluster, node) group by (cluster, node) (@anomaly)"
        joined = f"({joined}) * on (cluster, node) group_left (metric{rank}) ({padded})"
    columns = {"node": "Node", "label": "Fault", "job_id": "Job", "Value": "Probability"}
    columns |= {"metric1": "First metric", "metric2": "Second", "metric3": "Third"}
    node = "${__value.raw:percentencode}"
    forwarded_parameters = "${datasource:queryparam}&${cluster:queryparam}&${__url_time_range}"
    links = [
        {"title": "Node view", "url": f"/d/stream-explainer-node?var-node={node}&{forwarded_parameters}"},
        {"title": "Incident page", "url": f"${{url:raw}}/?node={node}", "targetBlank": True},
    ]
    swapped_in_range = "group by (metric, node) (present_over_time(@metric_gain[$__range]))"
    panels = [
        build_stat_panel(
            "Open incidents", "Anomalies, on all nodes.", expand_query("sum(@incidents_open)"), RED_IF_ANY
        ),
        build_stat_panel("Nodes sending", "", expand_query("sum(@nodes_seen)"), NO_THRESHOLDS),
        build_stat_panel(
            "Silent", "Nodes that have stopped sending.", expand_query("sum(@nodes_silent)"), ORANGE_IF_ANY
        ),
        build_stat_panel(
            "Not classified",
            "Nodes that send but get no prediction.",
            expand_query("sum(@nodes_unjudged)"),
            ORANGE_IF_ANY,
        ),
        build_stat_panel(
            "Not shown",
            "Incidents past the cap on series.",
            expand_query("sum(@incidents_hidden)"),
            ORANGE_IF_ANY,
        ),
        build_lag_panel(),
        build_state_timeline(
            "Nodes by diagnosis",
            "Nodes with no row have had no incident.",
            {
                "{{node}} {{label}}": build_presence_query("@anomaly", "node", "label"),
                "{{node}} silent": build_presence_query("@silent_since_timestamp_seconds", "node"),
            },
            height=11,
        ).per_page(25),
        build_table_panel(
            "Open incidents", "With the metrics that explain each.", expand_query(joined), columns, width=16
        )
        .override_by_name("Node", [DynamicConfigValue("links", links)])
        .override_by_name("Probability", [DynamicConfigValue("unit", "percentunit")]),
        build_bar_gauge(
            "Metrics most blamed",
            "On how many nodes each was part of an explanation, in this time range.",
            "{{metric}}",
            expand_query(f"sort_desc(topk(10, count by (metric) ({swapped_in_range})))"),
            width=8,
        ),
        build_timeseries_panel(
            "Nodes per fault",
            "",
            {"{{label}}": f"count by (label) ({build_presence_query('@anomaly', 'label', 'node')})"},
            width=24,
        )
        .min(0)
        .decimals(0),
    ]
    return build_dashboard("overview", "cluster", panels).annotation(
        build_annotation_query("Incidents", "red", "anomaly").enable(False)
    )


def build_node_dashboard() -> dashboard.Dashboard:
    """Return the dashboard of one node's incidents and their metrics."""
    node_matcher, metric_matcher = 'node="$node"', 'node="$node", metric=~"$metric"'
    contrast = {
        f"{side} {{{{statistic}}}} {{{{unit}}}}": expand_query(
            f"max by (statistic, unit) (@metric_{side}{{{metric_matcher}}})"
        )
        for side in ("observed", "healthy")
    }
    states = {
        "{{label}}": build_presence_query(f"@anomaly{{{node_matcher}}}", "label"),
        "silent": build_presence_query(f"@silent_since_timestamp_seconds{{{node_matcher}}}"),
    }
    probability = {"{{label}}": expand_query(f"max by (label) (@anomaly{{{node_matcher}}})")}
    gains = {"{{metric}}": expand_query(f"max by (metric) (@metric_gain{{{node_matcher}}})")}
    panels = [
        build_state_timeline("Diagnosis", "", states, height=6),
        build_timeseries_panel(
            "Probability of the fault", "As of the incident's last event.", probability, "percentunit"
        )
        .min(0)
        .max(1),
        build_timeseries_panel(
            "Gain per metric", "How much swapping it raises the probability of healthy.", gains, "percentunit"
        ),
        build_timeseries_panel(
            "$metric: observed against healthy",
            "The statistic cited, with slopes per second. The incident page plots every step.",
            contrast,
        )
        .repeat("metric")
        .repeat_direction("h")
        .max_per_row(2)
        .override_by_query("A", build_colour_override("red"))
        .override_by_query("B", build_colour_override("green")),
    ]
    with_incidents = (
        f'{{__name__=~"{METRIC_PREFIX}(anomaly|silent_since_timestamp_seconds)", cluster=~"$cluster"}}'
    )
    return (
        build_dashboard("node", "node", panels, page="/?node=${node:percentencode}")
        .with_variable(build_label_variable("node", with_incidents))
        .with_variable(
            add_all_option(
                build_label_variable("metric", expand_query(f"@metric_gain{{{node_matcher}}}"))
            ).multi(True)
        )
        .annotation(build_annotation_query("Incidents", "red", "node:$node"))
    )


def build_lag_panel() -> Any:
    """Return a panel with the age of the oldest daemon watermark, in seconds."""
    seconds = expand_query("max(timestamp(@clock_timestamp_seconds) - @clock_timestamp_seconds)")
    colours = {None: "green", 30: "orange", 120: "red"}
    return build_stat_panel(
        "Behind", "The age of the newest input that has been classified.", seconds, colours, "s"
    )


def build_health_dashboard() -> dashboard.Dashboard:
    """Return the dashboard of the daemon's throughput, coverage and resource use."""

    def build_rate_panel(title: str, description: str, counter: str, label: str) -> Any:
        query = expand_query(f"sum by ({label}) (rate(@{counter}_total[$__rate_interval]))")
        return build_timeseries_panel(
            f"{title} per second", description, {f"{{{{{label}}}}}": query}, width=8
        ).min(0)

    def build_process_query(series: str) -> str:
        return expand_query(f"{series} and on (job, instance) @info")

    buckets = "sum by (le) (rate(@explanation_seconds_bucket[$__rate_interval]))"
    quantiles = {f"p{rank}": expand_query(f"histogram_quantile(0.{rank}, {buckets})") for rank in (50, 99)}
    coverage = {
        "sending": expand_query("sum(@nodes_seen)"),
        "silent": expand_query("sum(@nodes_silent)"),
        "not classified": expand_query("sum(@nodes_unjudged)"),
        "lacking metrics": expand_query("sum(@nodes_lacking_metrics)"),
    }
    active_daemons = expand_query("count(@ready == 1 and @nodes_seen) or vector(0)")
    standby_daemons = expand_query("sum((1 - @owner) * on (job, instance) @ready)")
    panels = [
        build_stat_panel(
            "Classifying",
            "Daemons that are ready and hold a share of the nodes.",
            active_daemons,
            {None: "red", 1: "green"},
        ),
        build_stat_panel("Standing by", "", standby_daemons, NO_THRESHOLDS),
        build_lag_panel(),
        build_stat_panel("Messages unread", "", expand_query("sum(@lag_messages)"), NO_THRESHOLDS, "short"),
        build_stat_panel(
            "Messages lost",
            "In this time range.",
            expand_query("round(sum(increase(@lost_messages_total[$__range])))"),
            RED_IF_ANY,
        ),
        build_stat_panel(
            "Failed reloads",
            "Daemons whose model file is unusable.",
            expand_query("sum(@model_reload_failed)"),
            RED_IF_ANY,
        ),
        build_rate_panel("Messages", "", "messages", "instance"),
        build_rate_panel("Windows", "", "windows", "result"),
        build_rate_panel("Rejections", "", "rejected", "reason"),
        build_timeseries_panel("Nodes", "", coverage, width=8).min(0),
        build_timeseries_panel(
            "Messages unread by topic",
            "",
            {"{{topic}}": expand_query("sum by (topic) (@lag_messages)")},
            width=8,
        ).min(0),
        build_rate_panel("Failed writes", "", "sink_failures", "sink"),
        build_rate_panel("Events", "", "events", "state"),
        build_rate_panel("Dead letters", "", "dead_letters", "result"),
        build_rate_panel("Explanations", "", "explanations", "result"),
        build_timeseries_panel("Time per explanation", "", quantiles, "s", width=8),
        build_timeseries_panel(
            "CPU",
            "In cores.",
            {"{{instance}}": build_process_query("rate(process_cpu_seconds_total[$__rate_interval])")},
            width=8,
        ),
        build_timeseries_panel(
            "Memory", "", {"{{instance}}": build_process_query("process_resident_memory_bytes")}, "bytes", 8
        ).min(0),
        build_table_panel(
            "Models",
            "With no model, the version of the reference detector.",
            expand_query("count by (version, nodes) (@model_info)"),
            {"version": "Version", "nodes": "For nodes", "Value": "Daemons"},
            width=12,
            height=7,
        ),
        build_table_panel(
            "Missing metrics",
            "Metrics that a model needs and nodes lack. With no model, those that nodes no longer send.",
            expand_query("sum by (metric) (@metric_missing_nodes)"),
            {"metric": "Metric", "Value": "Nodes"},
            width=12,
            height=7,
        ),
    ]
    return build_dashboard("health", "daemon", panels)


def encode_dashboard(builder: dashboard.Dashboard) -> str:
    """Return the dashboard of `builder` as JSON with sorted keys."""
    built = json.loads(JSONEncoder().encode(builder.build()))
    for control in (*built["links"], *built["annotations"].get("list", ())):
        del control["placement"]  # the SDK always sets it, which hides the control in a menu
    return json.dumps(built, sort_keys=True, indent=2) + "\n"


def render_dashboards() -> dict[Path, str]:
    """Return the JSON of each dashboard, by output path."""
    builders = {
        "overview": build_overview_dashboard(),
        "node": build_node_dashboard(),
        "health": build_health_dashboard(),
    }
    return {
        OUTPUT_DIRECTORY / f"{name}.json": encode_dashboard(builder) for name, builder in builders.items()
    }


if __name__ == "__main__":
    for path, text in render_dashboards().items():
        path.write_text(text)
