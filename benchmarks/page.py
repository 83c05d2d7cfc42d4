"""The incident page with a whole cluster's incidents open: python -m benchmarks.page [INCIDENTS]"""

import sys
import tempfile
import tracemalloc
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from benchmarks.timing import measure_cpu_seconds
from stream_explainer.cli.incident_report import write_report
from stream_explainer.web.incident_cache import IncidentCache, PageConfig
from stream_explainer.web.incident_routes import build_page_routes
from stream_explainer.web.server import HttpServer
from tests.services.browser import launch_browser
from tests.web.event_factories import build_metric, build_opened_event

# CPU time of the browser's main thread, which is independent of the machine's load.
BROWSER_CLOCK = "ThreadTime"


def measure_cpu_ms(function):
    return 1000 * measure_cpu_seconds(function, repeat_count=1)


def measure_browser_ms(page, function):
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def read_cpu_seconds():
        page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == BROWSER_CLOCK)

    start_seconds = read_cpu_seconds()
    function()
    return 1000 * (read_cpu_seconds() - start_seconds)


def main(incident_count):
    # A non-repeating series, because real telemetry compresses poorly.
    noisy_metric = build_metric(observed=[float(step**7 % 9_999_991) for step in range(45)])
    events = [
        build_opened_event(f"{index:024x}", f"cn{index:05d}", minute=index % 600, metrics=[noisy_metric])
        for index in range(incident_count)
    ]
    cache = IncidentCache(PageConfig())
    print(f"add {incident_count:,} events: {measure_cpu_ms(lambda: cache.publish_events(events)):,.0f} ms")
    tracemalloc.start()
    (traced_cache := IncidentCache(PageConfig())).publish_events(events)
    size_mib = tracemalloc.get_traced_memory()[0] / 2**20
    print(f"memory: {size_mib:.0f} MiB for {len(traced_cache.list_incident_ids()):,}")
    tracemalloc.stop()

    with HttpServer(("127.0.0.1", 0), build_page_routes(cache)) as server, launch_browser() as browser:
        url, page = f"http://127.0.0.1:{server.server_port}", browser.new_page()
        page.goto(f"{url}/incidents/{events[0].incident}")
        print(f"browser, open the list: {measure_browser_ms(page, lambda: page.goto(url)):.0f} ms")
        node_filter = page.get_by_label("Node")
        print(
            f"browser, filter: {measure_browser_ms(page, lambda: node_filter.fill('cn[00100-05000]')):.0f} ms"
        )
        for name, path in {
            "list": "/",
            "refresh": f"/incidents.json?cursor={cache.build_listing().cursor}",
            "incident": f"/incidents/{events[0].incident}",
        }.items():
            parsed_url, route = urlsplit(path), server.routes["/"]
            cpu_ms = min(measure_cpu_ms(partial(route, parsed_url)) for _ in range(5))
            print(f"daemon, {name}: {cpu_ms:.1f} ms, {len(route(parsed_url).body) / 1000:,.1f} kB")
    with tempfile.TemporaryDirectory() as directory:
        report_path = Path(directory, "report.html")
        cpu_ms = measure_cpu_ms(lambda: write_report(cache, report_path))
        print(f"report: {cpu_ms:,.0f} ms, {report_path.stat().st_size / 1e6:.0f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 12_000)
