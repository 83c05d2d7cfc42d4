"""HTML rendering of the incident list, of one incident, and of a single-file report with both."""

import base64
import functools
import hashlib
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import accumulate
from typing import Any

from markupsafe import Markup

from stream_explainer.incidents import summary_formatting
from stream_explainer.incidents.events import EventExplanation, encode_event
from stream_explainer.sinks.reference_formatting import describe_distractor_source, describe_reference_swap
from stream_explainer.telemetry.name_resolution import strip_sampler
from stream_explainer.text.tokenizer import split_highlighted
from stream_explainer.web.incident_cache import IncidentCache
from stream_explainer.web.plot_geometry import compute_plot_geometry
from stream_explainer.web.rendering import environment, render_template


def render_list_page(cache: IncidentCache, is_replay: bool = False) -> str:
    """Return the list of the incidents in `cache`.

    With `is_replay`, the timeline ends at the last event and the page does not poll for updates.
    """
    return render_template(
        "incidents.html",
        **_build_template_context(),
        listing_json=_encode_listing(cache),
        retention_days=None if is_replay else cache.config.days,
        embedded_incidents=None,
    )


def render_incident_page(cache: IncidentCache, incident_id: str) -> tuple[str, bool]:
    """Return the page for `incident_id`, and whether `cache` holds that incident."""
    incident = cache.get_incident(incident_id)
    html = render_template("incident.html", **_build_template_context(), incident=incident, cache=cache)
    return html, bool(incident)


def render_report(cache: IncidentCache) -> Iterator[str]:
    """Yield the chunks of one HTML file that holds the list and every incident in `cache`."""
    return environment.get_template("incidents.html").generate(
        **_build_template_context(),
        listing_json=_encode_listing(cache),
        retention_days=None,
        embedded_incidents=map(cache.get_incident, cache.list_incident_ids()),
    )


@functools.cache
def build_content_security_policy() -> str:
    """Return a Content-Security-Policy that allows only the page's inline script and stylesheet, by hash."""
    html = render_template("incident-shell.html", content_security_policy="")
    style_hash, script_hash = (
        base64.b64encode(hashlib.sha256(re.findall(f"(?s)<{tag}>(.*?)</{tag}>", html)[0].encode()).digest())
        for tag in ("style", "script")
    )
    return (
        f"default-src 'none'; style-src 'sha256-{style_hash.decode()}'; "
        f"script-src 'sha256-{script_hash.decode()}'; "
        "img-src data:; connect-src 'self'; base-uri 'none'; form-action 'none'"
    )


def format_percent(fraction: float) -> str:
    """Format `fraction` as a percentage. Only exactly 0 and 1 become 0% and 100%.

    >>> [format_percent(fraction) for fraction in (0, 0.0001, 0.0057, 0.42, 0.9971, 0.9999, 1)]
    ['0%', '<0.1%', '0.6%', '42%', '99.7%', '>99.9%', '100%']
    """
    if 0 < fraction < 0.001 or 0.999 < fraction < 1:
        return "<0.1%" if fraction < 0.5 else ">99.9%"
    return f"{fraction:.1%}" if 0 < fraction < 0.01 or 0.99 < fraction < 1 else f"{fraction:.0%}"


def _format_utc(time: datetime, time_format: str = "%Y-%m-%d %H:%M:%S") -> str:
    return time.astimezone(UTC).strftime(time_format)


def _accumulate_gains(explanation: EventExplanation) -> list[float]:
    """Return the target's probability as observed, and after each successive metric is swapped."""
    gains = (metric.gain for metric in explanation.metrics)
    probabilities = accumulate(gains, initial=explanation.probability_before)
    return [min(max(probability, 0), 1) for probability in probabilities]


def _encode_listing(cache: IncidentCache) -> Markup:
    """Return the listing as JSON with `<` escaped, so that no value can close the script element."""
    return Markup(encode_event(cache.build_listing()).decode().replace("<", "\\u003c"))


def _build_template_context() -> dict[str, Any]:
    return {
        "content_security_policy": build_content_security_policy(),
        "accumulate_gains": _accumulate_gains,
        "compute_plot_geometry": compute_plot_geometry,
        "describe_distractor_source": describe_distractor_source,
        "describe_reference_swap": describe_reference_swap,
        "format_duration": summary_formatting.format_duration,
        "format_percent": format_percent,
        "format_utc": _format_utc,
        "split_highlighted": split_highlighted,
        "strip_sampler": strip_sampler,
    }
