"""The page in Chromium: served, behind a proxy, and as a file."""

import contextlib
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from stream_explainer.cli.incident_report import write_report
from stream_explainer.web.incident_cache import IncidentCache, PageConfig
from stream_explainer.web.incident_routes import build_page_routes
from stream_explainer.web.server import HttpResponse, HttpServer
from tests.services import browser as chromium
from tests.web.event_factories import (
    build_metric,
    build_opened_event,
    build_resolved_event,
    build_updated_event,
)

MARKUP = "</script><!--<script><img src=x onerror=\"document.title='owned'\">&amp;'"
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with chromium.launch_browser() as browser:
        yield browser


@pytest.fixture
def page(browser):
    """A tab that fails the test on a script error, a CSP violation or a request to another host."""
    page, errors = browser.new_page(), []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: "Security Policy" in message.text and errors.append(message.text))
    page.on(
        "request",
        lambda request: urlsplit(request.url).hostname not in (None, "127.0.0.1") and errors.append(request),
    )
    yield page
    page.close()
    assert errors == []


@pytest.fixture
def cache():
    cache = IncidentCache(PageConfig())
    leak = build_opened_event("a", "cn01", "memleak", "7", missing=["pgfault::vmstat"])
    relabelled = build_updated_event(
        leak, label="cpuoccupy", labels={"cpuoccupy": 0.8}, summary="now cpuoccupy"
    )
    cache.publish_events([leak, relabelled, build_resolved_event(relabelled)])
    cache.publish_events(
        [
            build_opened_event("b", "cn010", "memleak", "8", 10),
            build_opened_event("c", "gpu1", "netoccupy", "8", 20),
        ]
    )
    return cache


@contextlib.contextmanager
def serve_routes(routes):
    with HttpServer(("127.0.0.1", 0), routes) as server:
        yield f"http://127.0.0.1:{server.server_port}"


@pytest.fixture(params=["served", "file"])
def publish_cache(request, tmp_path):
    """A function that serves or saves a cache, and returns the URL of its list."""

    def save_report(cache):
        write_report(cache, tmp_path / "report.html")
        return (tmp_path / "report.html").as_uri()

    with contextlib.ExitStack() as servers:
        yield (
            save_report
            if request.param == "file"
            else lambda cache: servers.enter_context(serve_routes(build_page_routes(cache)))
        )


def expect_nodes(page, *nodes):
    expect(page.locator(".row .node-cell b")).to_have_text(list(nodes))


def test_filters_apply_and_survive_navigation(page, cache, publish_cache):
    page.goto(publish_cache(cache))
    expect_nodes(page, "gpu1", "cn010", "cn01")
    for text, nodes in {
        "cn01": ["cn01"],
        "CN": ["cn010", "cn01"],
        "cn[2-10],g*": ["gpu1", "cn010"],
        "(": [],
    }.items():
        page.get_by_label("Node").fill(text)
        expect_nodes(page, *nodes)
    expect(page.get_by_text("No incident matches")).to_be_visible()
    page.get_by_label("Node").fill("")
    page.get_by_label("Fault").select_option("memleak")
    expect_nodes(page, "cn010", "cn01")
    page.get_by_label("Job").fill("8")
    page.locator(".row").click()
    expect(page.locator("article h1")).to_have_text("memleak on cn010")
    page.go_back()
    expect_nodes(page, "cn010")
    page.locator(".track a").click()
    page.get_by_role("link", name="8", exact=True).click()
    expect_nodes(page, "gpu1", "cn010")


def test_incident_page_shows_all_sections(page, cache, publish_cache):
    page.goto(publish_cache(cache))
    page.get_by_label("State").select_option("resolved")
    page.locator(".row").click()
    expect(page.locator("article h1")).to_have_text("cpuoccupy on cn01")
    expect(page.locator(".probabilities b:visible")).to_have_text(["2%", "91%"])
    expect(page.locator(".history li > b")).to_have_text(["opened", "updated", "resolved"])
    expect(page.locator(".missing")).to_contain_text("pgfault::vmstat")
    expect(page.locator(".aliases:visible")).to_contain_text("nr_free_pages::vmstat")
    expect(page.locator(".y:visible span")).to_have_text(
        ["1 GiB", "896 MiB", "768 MiB", "640 MiB", "512 MiB"]
    )
    page.locator(".area:visible").hover()
    expect(page.locator(".tooltip b")).to_have_text(["804 MiB", "1 GiB"])
    page.locator(".area:visible").press("ArrowRight")
    expect(page.locator(".tooltip b")).to_have_text(["794 MiB", "1 GiB"])


def test_markup_in_names_is_escaped(page, publish_cache):
    cache, metric = (
        IncidentCache(PageConfig()),
        build_metric(MARKUP, aliases=[MARKUP], unit=MARKUP, summary=MARKUP),
    )
    cache.add_event(
        build_opened_event("a", MARKUP, MARKUP, MARKUP, metrics=[metric], missing=[MARKUP], model=MARKUP)
    )
    page.goto(publish_cache(cache))
    expect_nodes(page, MARKUP)
    assert page.locator("img").count() == 0
    page.locator(".row").click()
    expect(page).to_have_title(f"{MARKUP} on {MARKUP} · stream-explainer")
    expect(page.locator("figure h3")).to_have_text(MARKUP)
    page.locator(".area").hover()
    expect(page.locator(".tooltip")).to_contain_text("<img src=x")
    assert page.locator("img").count() == 0
    page.locator(".metadata a").first.click()
    expect(page.get_by_label("Node")).to_have_value(MARKUP)
    expect_nodes(page, MARKUP)


@pytest.mark.parametrize("strips_prefix", [True, False])
def test_links_work_under_proxy_prefix(page, cache, strips_prefix):
    routes = build_page_routes(cache, "https://example.org/ops/explainer")

    def proxy_request(url):
        if not url.path.startswith("/ops/explainer"):
            return HttpResponse(b"", 404)
        path = url.path.removeprefix("/ops/explainer") or "/" if strips_prefix else url.path
        return routes["/" + path.split("/")[1]](url._replace(path=path))

    with serve_routes({"/ops": proxy_request}) as url:
        page.goto(f"{url}/ops/explainer")
        page.locator(".row").first.click()
        expect(page).to_have_url(f"{url}/ops/explainer/incidents/c")
        page.get_by_role("link", name="All incidents").click()
        expect_nodes(page, "gpu1", "cn010", "cn01")


def test_pages_poll_and_report_outage(page, cache):
    def advance_clock_until_visible(locator):
        while not locator.is_visible():
            page.clock.fast_forward(5000)

    page.clock.install()
    with serve_routes(build_page_routes(cache)) as url:
        assert page.goto(f"{url}/incidents/d").status == 404
        cache.add_event(build_opened_event("d", "late"))
        advance_clock_until_visible(page.get_by_role("heading", name="memleak on late"))
        cache.add_event(build_resolved_event(build_opened_event("d", "late")))
        advance_clock_until_visible(page.get_by_text("resolved after 60 s"))

        page.goto(url)
        cache.add_event(build_opened_event("e", "later", minute=30))
        advance_clock_until_visible(page.get_by_text("later", exact=True))
        expect_nodes(page, "later", "gpu1", "cn010", "cn01", "late")
    advance_clock_until_visible(page.get_by_text("The daemon does not answer"))


def test_large_list_is_paginated_and_searchable(page):
    cache = IncidentCache(PageConfig())
    cache.publish_events(
        [build_opened_event(f"n{node}", f"cn{node:05d}", minute=node // 4000) for node in range(12_000)]
    )
    with serve_routes(build_page_routes(cache)) as url:
        page.goto(url)
        expect(page.locator("#stats b").first).to_have_text("12,000")
        assert page.locator("*").count() < 2000
        page.get_by_role("button", name="Show more").click()
        expect(page.locator(".row")).to_have_count(200)
        page.get_by_label("Node").fill("cn[00007,11999]")
        expect_nodes(page, "cn11999", "cn00007")


MEASURE_CONTRAST_JS = """(selector) => {
    const computeLuminance = (colour) => colour.match(/\\d+/g).slice(0, 3)
        .map((channel) => (channel / 255) ** 2.2)
        .reduce((sum, channel, index) => sum + channel * [0.2126, 0.7152, 0.0722][index], 0.05);
    const background = computeLuminance(getComputedStyle(document.body).backgroundColor);
    const ratios = [...document.querySelectorAll(selector)]
        .map((element) => computeLuminance(getComputedStyle(element).color))
        .map((foreground) => Math.max(foreground / background, background / foreground));
    return [background, Math.min(...ratios)];
}"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_mobile_width_and_contrast(page, cache, scheme):
    long_name = "x" * 200
    cache.add_event(
        build_opened_event(
            "long",
            long_name,
            long_name,
            metrics=[build_metric(long_name, aliases=[long_name] * 9), build_metric()],
        )
    )
    page.set_viewport_size({"width": 340, "height": 700})
    page.emulate_media(color_scheme=scheme)
    with serve_routes(build_page_routes(cache)) as url:
        for path in ("/", "/incidents/a", "/incidents/long"):
            page.goto(url + path)
            assert page.evaluate("document.documentElement.scrollWidth") == 340
            background, contrast = page.evaluate(MEASURE_CONTRAST_JS, "main *")
            assert (background > 0.5, contrast >= 4.5) == (scheme == "light", True), contrast
