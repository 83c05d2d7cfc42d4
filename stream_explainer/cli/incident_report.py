"""Export of a replay's incident page to one HTML file."""

from pathlib import Path

from stream_explainer.cli.report_file import write_html
from stream_explainer.cli.terminal import print_message
from stream_explainer.web import incident_views
from stream_explainer.web.incident_cache import IncidentCache


def write_report(incident_cache: IncidentCache, path: Path) -> None:
    """Write the incidents in `incident_cache` to `path`, and warn if the cache has evicted any."""
    write_html(path, incident_views.render_report(incident_cache), "the incident page")
    if evicted_count := incident_cache.evicted_count:
        print_message(f"It lacks {evicted_count:,} earlier incidents. Raise page.memory_mib.", "yellow")
