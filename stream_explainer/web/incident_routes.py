"""URL routing for the incident pages."""

from urllib.parse import SplitResult, parse_qs, urlsplit

from stream_explainer.incidents.events import encode_event
from stream_explainer.web import incident_views
from stream_explainer.web.incident_cache import IncidentCache
from stream_explainer.web.server import HttpResponse, Route

_HTML_CONTENT_TYPE = "text/html; charset=utf-8"


def build_page_routes(
    cache: IncidentCache, external_url: str = "", is_replay: bool = False
) -> dict[str, Route]:
    """Return the routes that serve the incidents in `cache`. With `is_replay`, the list does not refresh.

    Links are relative and the path prefix of `external_url` is optional, so a proxy may strip it or not.
    """
    prefix = urlsplit(external_url).path.strip("/")
    policy = incident_views.build_content_security_policy()
    headers = {
        "Content-Security-Policy": f"{policy}; frame-ancestors 'self'",
        "Cache-Control": "no-cache",
        "Referrer-Policy": "no-referrer",
    }

    def handle_request(url: SplitResult) -> HttpResponse:
        cache.evict_expired_incidents()
        parent_path, _, last_segment = url.path.rpartition("/")
        if url.path.strip("/") in ("", prefix):
            html = incident_views.render_list_page(cache, is_replay)
            return HttpResponse(html.encode(), 200, _HTML_CONTENT_TYPE, headers)
        if last_segment == "incidents.json":
            listing = cache.build_listing(parse_qs(url.query).get("cursor", [""])[0])
            return HttpResponse(encode_event(listing), 200, "application/json", headers)
        if parent_path.endswith("/incidents"):
            html, is_found = incident_views.render_incident_page(cache, last_segment)
            return HttpResponse(html.encode(), 200 if is_found else 404, _HTML_CONTENT_TYPE, headers)
        return HttpResponse(b"not found\n", 404)

    return dict.fromkeys(
        ("/", "/incidents", "/incidents.json", f"/{prefix.partition('/')[0]}"), handle_request
    )
