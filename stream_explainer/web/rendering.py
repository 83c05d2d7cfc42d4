"""The Jinja environment of all HTML pages. Each page is self-contained and loads no external resource."""

from pathlib import Path
from typing import Any

import jinja2

environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "templates"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)


def render_template(template_name: str, /, **context: Any) -> str:
    """Render the file `template_name` in templates/. The values in `context` are HTML-escaped."""
    return environment.get_template(template_name).render(context)
