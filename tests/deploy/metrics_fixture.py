"""Input for which the daemon exports every series, and the dashboards' queries."""

import json
import re

from tests.recording import copy_as_node, merge_by_timestamp, read_capture
from tests.services import wait_until
from tests.services.monitoring import DEPLOY

# Long enough that a pause in a test causes no node timeout.
TIME_CONFIG = {"silence_seconds": 120}
FIRST_LEAK_OPEN_SECOND = 170


def build_degraded_node_records():
    """Return records of node04, which stops after 10 s, and of node05, which sends only network counters."""
    network_records = [
        record
        for record in read_capture(last=FIRST_LEAK_OPEN_SECOND)
        if record["topic"].startswith("procnetdev")
    ]
    return merge_by_timestamp(copy_as_node(read_capture(last=10), 4), copy_as_node(network_records, 5))


def wait_for_all_series(daemon):
    for name in ("metric_gain", "silent_since_timestamp_seconds", "metric_missing_nodes", "lag_messages"):
        wait_until(lambda name=name: daemon.scrape_samples(name), name)


def load_dashboards():
    return [json.loads(path.read_text()) for path in sorted((DEPLOY / "grafana/dashboards").glob("*.json"))]


def list_panel_queries():
    """Yield the title and query of each panel and variable, with Grafana's variables substituted."""
    values = {"cluster": ".*", "metric": ".+", "__range": "1h", "__interval": "15s", "__rate_interval": "1m"}

    def substitute_variables(text):
        node = "node04" if "(stream_explainer_silent" in text else "node01"
        return re.sub(r"\$([a-z_]+)", lambda name: (values | {"node": node})[name[1]], text)

    for dashboard in load_dashboards():
        for panel in dashboard["panels"]:
            yield from ((panel["title"], substitute_variables(target["expr"])) for target in panel["targets"])
        for variable in dashboard["templating"]["list"]:
            if match := re.fullmatch(r"label_values\((.*), \w+\)", variable["query"]):
                yield variable["name"], substitute_variables(match[1])
